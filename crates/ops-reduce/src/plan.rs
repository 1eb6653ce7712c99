//! Choosing the stages of a reduction, from its shape and types alone.

use std::fmt;

use kernels::internal::{FoldOp, FoldOrder};
use tilegraph::{DType, Graph, LinearOptions, Target};

use crate::cost::fold_cycles;
use crate::request::Dims;
use crate::{ReduceOp, ReduceOptions, Result};

const MAX_STAGES: usize = 4;
/// The cores that a host plan keeps busy, and the cycles that it reckons for waking them.
const HOST_CORES: usize = 64;
const HOST_STEP_CYCLES: u64 = 8000;
/// The fewest elements in a block, on the host and on a tile.
const LEAST_BLOCK: [usize; 2] = [16 << 10, 32];
/// The host reads columns in strips of this many, so that prefetching pays.
const HOST_STRIP: usize = 512;

/// The stages in which a reduction will run. Printing it lists them.
///
/// ```
/// use ops_reduce::{ReduceOp, ReduceOptions, ReducePlan};
/// use tilegraph::{DType, Graph, Target};
///
/// let (graph, options) = (Graph::new(Target::mk2()), ReduceOptions::new());
/// let plan = ReducePlan::new(&graph, ReduceOp::Add, DType::F16, [4, 25088, 8], [1], &options)?;
/// assert!(plan.stages() > 1);
/// println!("{plan}");
/// # Ok::<(), ops_reduce::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ReducePlan {
    pub(crate) stages: Vec<Stage>,
}

/// The modelled cycles of summing a stack of `partials` tensors of `shape`, for the planners of
/// operations that end so, and have no tensors yet.
///
/// The output has at most `share` elements on a tile, and each tile holds one partial of its own.
#[doc(hidden)] // Only for the planner of `ops-matmul`.
pub fn partial_sum_cycles(
    graph: &Graph,
    dtype: DType,
    partials: usize,
    shape: impl AsRef<[usize]>,
    share: usize,
) -> u64 {
    let (target, dims) = (graph.target(), Dims::stacked(partials, shape.as_ref()));
    let plan = Problem::new(&dims, FoldOp::Sum, dtype, dtype).plan(graph);
    match &plan.stages[..] {
        [earlier @ .., last] if last.suits(target, share) => {
            let held = if earlier.is_empty() { share } else { 0 };
            (plan.cycles() - last.cycles).saturating_add(last.cycles_with(target, share, held))
        }
        _ => plan.cycles().saturating_add(target.exchange_cycles(0, bytes(share, dtype))),
    }
}

impl ReducePlan {
    /// The plan that [`reduce_with`](crate::reduce_with) would follow for any view of this type and
    /// shape, with any tile mapping. For [`ReduceOp::LogAdd`] it is the plan of the sum alone.
    pub fn new(
        graph: &Graph,
        op: ReduceOp,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        dims: impl AsRef<[usize]>,
        options: &ReduceOptions,
    ) -> Result<Self> {
        // A stand-in lets the arguments be checked as those of a reduction are.
        let x = Graph::new(graph.target().clone()).add_variable(dtype, shape, "input")?;
        let (name, output) = (graph.debug_name("plan"), options.output_type.unwrap_or(dtype));
        op.check_types(&x, output, &name)?;
        let dims = Dims::new(&x, dims.as_ref(), &name)?;
        Ok(Problem::new(&dims, op.fold(), dtype, output).plan(graph))
    }

    /// The number of stages, each of which is one step of the program.
    pub fn stages(&self) -> usize {
        self.stages.len()
    }

    /// The modelled cycles, exchanges included, for an input that is mapped linearly.
    pub fn cycles(&self) -> u64 {
        self.stages.iter().fold(0, |sum, stage| sum.saturating_add(stage.cycles))
    }

    /// The cycles, and on tiles a price for the buffers that the first stage needs on the mean tile.
    fn score(&self, graph: &Graph) -> u64 {
        let (first, target) = (&self.stages[0], graph.target());
        let moved = (first.block().0 * first.block().1).saturating_sub(first.held(graph));
        let all = bytes(moved, first.problem.input)
            .saturating_mul((first.kept.blocks() * first.reduced.blocks()) as u64);
        let price = target.bytes_per_tile().map_or(0, |_| all / graph.tiles() as u64);
        self.cycles().saturating_add(price)
    }
}

impl fmt::Display for ReducePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, stage) in self.stages.iter().enumerate() {
            let (Problem { op, order, input, .. }, (outputs, depth)) =
                (&stage.problem, stage.block());
            writeln!(
                f,
                "stage {}: {op:?} of {input}, {order:?}; {} x {} blocks (outputs x splits) of \
                 {outputs} x {depth}; {} cycles",
                number + 1,
                stage.kept.blocks(),
                stage.reduced.blocks(),
                stage.cycles
            )?;
        }
        write!(f, "in all: {} cycles", self.cycles())
    }
}

/// What is still to be reduced.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub op: FoldOp,
    pub order: FoldOrder,
    pub input: DType,
    /// The type of what one stage hands to the next.
    pub partials: DType,
    kept: Vec<usize>,
    reduced: Vec<usize>,
    /// Whether neighbouring outputs have neighbouring elements, in row-major order.
    kept_innermost: bool,
    /// Which of the input's dimensions go, unless it holds partial results.
    is_reduced: Option<Vec<bool>>,
}

/// One step: each block of outputs is reduced in one or more splits, each on a tile of its own.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub problem: Problem,
    pub kept: Cuts,
    pub reduced: Cuts,
    cycles: u64,
}

impl Problem {
    pub(crate) fn new(dims: &Dims, op: FoldOp, input: DType, output: DType) -> Self {
        let partials = match op {
            FoldOp::Max | FoldOp::Min => input,
            _ if !input.is_float() => output,
            _ if input == DType::F64 || output == DType::F64 => DType::F64,
            _ => DType::F32,
        };
        let (kept, reduced) = (dims.kept_shape.clone(), dims.reduced_shape.clone());
        let order = order_for(&kept, dims.innermost_reduced);
        Self {
            op,
            order,
            input,
            partials,
            kept,
            reduced,
            kept_innermost: dims.innermost_reduced == 1,
            is_reduced: Some(dims.is_reduced()),
        }
    }

    pub(crate) fn plan(&self, graph: &Graph) -> ReducePlan {
        self.cheapest(graph, MAX_STAGES)
    }

    /// The stage that makes at most `splits` splits, and gives the other tiles to the outputs.
    pub(crate) fn stage(&self, graph: &Graph, splits: usize) -> Stage {
        let (target, reduced) = (graph.target(), Cuts::new(&self.reduced, splits, 1));
        let grain = match (self.kept_innermost, target.follows_cpu()) {
            (true, true) => HOST_STRIP,
            (true, false) => target.vector_width(self.input),
            (false, _) => 1,
        };
        let kept = Cuts::new(&self.kept, self.most_blocks(graph) / reduced.blocks(), grain);
        let mut stage = Stage { problem: self.clone(), kept, reduced, cycles: 0 };
        stage.cycles = stage.cycles_with(target, stage.block().0, stage.held(graph));
        stage
    }

    fn len(&self) -> usize {
        self.kept.iter().chain(&self.reduced).product()
    }

    fn most_blocks(&self, graph: &Graph) -> usize {
        (self.len() / LEAST_BLOCK[usize::from(!graph.target().follows_cpu())])
            .clamp(1, graph.tiles())
    }

    fn cheapest(&self, graph: &Graph, stages: usize) -> ReducePlan {
        let mut best = ReducePlan { stages: vec![self.stage(graph, 1)] };
        let depth = self.reduced.iter().product::<usize>();
        let most = if stages > 1 { self.most_blocks(graph).min(depth / 2) } else { 0 };
        // Halving from the most leaves no tile idle for want of a power of two.
        for splits in (0..).map(|halvings| most >> halvings).take_while(|&splits| splits > 1) {
            let first = self.stage(graph, splits);
            let mut plan = self.after(first.reduced.blocks()).cheapest(graph, stages - 1);
            plan.stages.insert(0, first);
            if plan.score(graph) < best.score(graph) {
                best = plan;
            }
        }
        best
    }

    /// The problem of combining the partial results of `splits` splits.
    fn after(&self, splits: usize) -> Self {
        Self {
            op: if self.op == FoldOp::SumOfSquares { FoldOp::Sum } else { self.op },
            order: order_for(&self.kept, 1),
            input: self.partials,
            reduced: vec![splits],
            kept_innermost: true,
            is_reduced: None,
            ..self.clone()
        }
    }
}

/// The order that is fastest if the input is row-major.
fn order_for(kept: &[usize], innermost_reduced: usize) -> FoldOrder {
    if innermost_reduced >= 16 || kept.iter().product::<usize>() < 4 {
        FoldOrder::Interleaved
    } else {
        FoldOrder::Sequential
    }
}

impl Stage {
    /// The outputs of the largest block, and the elements that each has there.
    pub(crate) fn block(&self) -> (usize, usize) {
        (self.kept.largest(), self.reduced.largest())
    }

    /// Whether tiles that hold up to `outputs` each can do the work about as fast as planned, given
    /// that nothing then has to be sent to them afterwards.
    pub(crate) fn suits(&self, target: &Target, outputs: usize) -> bool {
        if target.follows_cpu() {
            return outputs / 8 <= self.block().0;
        }
        let sending = target.exchange_cycles(0, bytes(outputs, self.problem.partials));
        self.cycles_with(target, outputs, 0)
            <= self.cycles.saturating_add(self.cycles / 2).saturating_add(sending)
    }

    /// The elements of its block that a tile is sure to hold already, if the input is mapped
    /// linearly and a block is one run of positions: all if the blocks are the tiles' shares, or else half a share.
    fn held(&self, graph: &Graph) -> usize {
        let Some(is_reduced) = &self.problem.is_reduced else { return 0 };
        let mut sides = [self.kept.dims.iter(), self.reduced.dims.iter()];
        let dims = is_reduced.iter().filter_map(|&side| sides[usize::from(side)].next());
        let mut inner = dims.skip_while(|(size, parts, _)| size == parts).skip(1);
        let is_one_run = inner.all(|&(_, parts, _)| parts == 1);
        let (len, blocks) = (self.problem.len(), self.kept.blocks() * self.reduced.blocks());
        let is_linear = || {
            let linear = graph.linear_mapping(self.problem.input, len, &LinearOptions::new());
            linear.is_ok_and(|it| it.used_tiles().count() == blocks)
        };
        match is_one_run {
            true if blocks * self.block().0 * self.block().1 == len
                && 2 * blocks > graph.tiles()
                && is_linear() =>
            {
                len / blocks
            }
            true => len / graph.tiles() / 2,
            false => 0,
        }
    }

    fn cycles_with(&self, target: &Target, outputs: usize, held: usize) -> u64 {
        let (Problem { op, order, input, .. }, depth) = (&self.problem, self.block().1);
        let compute = fold_cycles(target, *op, *order, *input, outputs, depth);
        if target.follows_cpu() {
            let turns = (self.kept.blocks() * self.reduced.blocks()).div_ceil(HOST_CORES);
            return compute.saturating_mul(turns as u64).saturating_add(HOST_STEP_CYCLES);
        }
        compute.saturating_add(
            target.exchange_cycles(0, bytes((outputs * depth).saturating_sub(held), *input)),
        )
    }
}

fn bytes(elements: usize, dtype: DType) -> u64 {
    (elements * dtype.size()) as u64
}

/// A shape cut into a grid of nearly equal blocks.
#[derive(Clone, Debug)]
pub(crate) struct Cuts {
    /// For each dimension, its size, its number of parts, and the multiple at which it is cut.
    dims: Vec<(usize, usize, usize)>,
}

impl Cuts {
    /// At most `blocks` blocks, cutting outer dimensions first and the innermost at `grain`.
    fn new(shape: &[usize], mut blocks: usize, grain: usize) -> Self {
        let innermost = shape.iter().rposition(|&size| size > 1);
        let dims = shape.iter().enumerate().map(|(dim, &size)| {
            let grain = if Some(dim) == innermost { grain } else { 1 };
            let grains = size.div_ceil(grain).max(1);
            // More parts than these would make the largest no smaller.
            let parts = grains.div_ceil(grains.div_ceil(blocks.max(1)));
            blocks /= parts;
            (size, parts, grain)
        });
        Self { dims: dims.collect() }
    }

    pub(crate) fn blocks(&self) -> usize {
        self.dims.iter().map(|&(_, parts, _)| parts).product()
    }

    fn largest(&self) -> usize {
        let largest = |&(size, parts, grain): &(usize, usize, usize)| {
            (size.div_ceil(grain).div_ceil(parts) * grain).min(size)
        };
        self.dims.iter().map(largest).product()
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.dims.iter().map(|&(size, ..)| size).collect()
    }

    /// For each dimension, where its parts start, and then its size.
    pub(crate) fn bounds(&self) -> Vec<Vec<usize>> {
        let bounds =
            |dim: usize| (0..=self.dims[dim].1).map(|part| self.bound(dim, part)).collect();
        (0..self.dims.len()).map(bounds).collect()
    }

    /// The range of each dimension in a block. Blocks are numbered in row-major order.
    pub(crate) fn ranges(&self, mut block: usize) -> Vec<std::ops::Range<usize>> {
        let mut ranges = vec![0..0; self.dims.len()];
        for (dim, &(_, parts, _)) in self.dims.iter().enumerate().rev() {
            ranges[dim] = self.bound(dim, block % parts)..self.bound(dim, block % parts + 1);
            block /= parts;
        }
        ranges
    }

    fn bound(&self, dim: usize, part: usize) -> usize {
        let (size, parts, grain) = self.dims[dim];
        let grains = part as u128 * size.div_ceil(grain) as u128 / parts as u128;
        (grains as usize * grain).min(size)
    }
}
