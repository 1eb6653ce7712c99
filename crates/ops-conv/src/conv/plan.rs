//! How a convolution is spread over tiles and steps, and operands that lie where it wants them.

use std::array::from_fn;
use std::fmt;

use kernels::internal::ConvMethod;
use tilegraph::{DType, Graph, Tensor, TileMapping};

use super::operands::{grouped_activations, grouped_weights};
use super::problem::{
    BATCH, DIMS, FIELD, GROUPS, Geometry, INPUTS, KERNEL, OUTPUTS, PerDim, Problem, product,
};
use super::{geometry_of, host, methods, tiles};
use crate::layout::{add_activations, map_activations};
use crate::split::{Split, number_of};
use crate::{ConvOptions, Error, Result, Window};

/// What a planner decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Choice {
    pub(super) method: ConvMethod,
    /// Its parts are those of all the steps together.
    pub(super) split: Split<DIMS>,
    pub(super) steps: PerDim,
    /// Of exchange, of convolving, and of summing the partials.
    pub(super) cycles: [u64; 3],
    pub(super) temporary_bytes: usize,
}

impl Choice {
    pub(super) fn total_cycles(&self) -> u64 {
        self.cycles.into_iter().fold(0, u64::saturating_add)
    }

    /// The parts of each dimension in one step, each of which has a tile.
    pub(super) fn tiles(&self) -> PerDim {
        from_fn(|dim| self.split.parts[dim] / self.steps[dim])
    }

    /// How many tiles share each sum.
    pub(super) fn partials(&self) -> usize {
        product(&self.split.parts[INPUTS..])
    }

    /// The tile of a part, numbered among those of all the steps.
    pub(super) fn tile_of(&self, part: PerDim) -> usize {
        let tiles = self.tiles();
        number_of(from_fn(|dim| part[dim] % tiles[dim]), tiles)
    }

    /// A mapping for a tensor over `dims`. Each block is shared out along its longest side among the
    /// tiles that use it.
    pub(super) fn mapping(&self, dims: [usize; 6], grain: usize) -> Result<TileMapping> {
        let (mut sharers, block) = (self.tiles(), self.split.block());
        dims.iter().for_each(|&dim| sharers[dim] = 1);
        let grains: [usize; 6] = from_fn(|side| if side == 5 { grain } else { 1 });
        let (mut left, mut shares) = (product(&sharers), [1; 6]);
        for side in 0..6 {
            shares[side] = left.min(block[dims[side]].div_ceil(grains[side])).max(1);
            left /= shares[side];
        }
        let cuts: [Vec<usize>; 6] = from_fn(|side| {
            let (dim, count) = (dims[side], shares[side]);
            let starts = (0..self.split.parts[dim]).flat_map(|part| {
                let span = self.split.span(dim, part);
                let units = span.len().div_ceil(grains[side]);
                (0..count).map(move |share| span.start + share * units / count * grains[side])
            });
            starts.chain([self.split.sizes[dim]]).collect()
        });
        Ok(TileMapping::grid(dims.map(|dim| self.split.sizes[dim]), cuts, |index| {
            let (mut sharer, mut part) =
                (number_of(from_fn(|side| index[side] % shares[side]), shares), [0; DIMS]);
            for dim in (0..DIMS).rev() {
                (part[dim], sharer) = (sharer % sharers[dim], sharer / sharers[dim]);
            }
            (0..6).for_each(|side| part[dims[side]] = index[side] / shares[side]);
            self.tile_of(part)
        })?)
    }
}

/// The dimensions of the output and of the weights, in the order of [`super::operands`].
pub(super) const OF_OUTPUT: [usize; 6] = [BATCH, FIELD, FIELD + 1, FIELD + 2, GROUPS, OUTPUTS];
const OF_WEIGHTS: [usize; 6] = [GROUPS, KERNEL, KERNEL + 1, KERNEL + 2, INPUTS, OUTPUTS];

pub(super) fn choose(graph: &Graph, problem: &Problem, options: &ConvOptions) -> Choice {
    let search = |problem: &Problem| match problem.target.follows_cpu() {
        true => host::choose(problem),
        false => tiles::choose(graph, problem),
    };
    match &options.cache {
        Some(cache) => cache.get_or_insert_with(problem.clone(), search),
        None => search(problem),
    }
}

/// How a convolution is cut into blocks for the tiles of a graph. It prints as a short report.
///
/// A convolution makes its own plan, and the same shapes and options always give the same one. Make
/// one yourself to read it, or to create operands that lie where it wants them.
///
/// ```
/// use ops_conv::{ConvOptions, ConvPlan, Window};
/// use tilegraph::{DType, Graph, Target};
///
/// let (mut graph, window) = (Graph::new(Target::mk2()), Window::new([3, 3]));
/// let (input, weights) = ([4, 64, 30, 30], [64, 64, 3, 3]);
/// let plan = ConvPlan::new(&graph, DType::F16, input, weights, &window, &ConvOptions::new())?;
/// assert!(plan.tiles() > 500);
/// println!("{}\n{plan}", plan.create_weights(&mut graph, "weights")?);
/// # Ok::<(), ops_conv::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvPlan {
    problem: Problem,
    choice: Choice,
    /// As the caller gave them.
    input: Vec<usize>,
    weights: Vec<usize>,
}

impl ConvPlan {
    /// Plans a [`convolution`](crate::convolution) of these shapes for `graph`'s tiles.
    pub fn new(
        graph: &Graph,
        dtype: DType,
        input_shape: impl AsRef<[usize]>,
        weights_shape: impl AsRef<[usize]>,
        window: &Window,
        options: &ConvOptions,
    ) -> Result<Self> {
        let (input, weights) = (input_shape.as_ref(), weights_shape.as_ref());
        let problem = Problem::new(
            graph,
            geometry_of(dtype, input, weights, window, options.groups)?,
            options,
        )?;
        Ok(Self {
            choice: choose(graph, &problem, options),
            problem,
            input: input.into(),
            weights: weights.into(),
        })
    }

    /// The number of tiles that have work.
    pub fn tiles(&self) -> usize {
        product(&self.choice.tiles())
    }

    /// The number of steps, one after another, that the work is split into to save memory.
    pub fn steps(&self) -> usize {
        product(&self.choice.steps)
    }

    /// An estimate of the cycles that a profile will show. On the host it is a rough count for one
    /// core to each tile.
    pub fn cycles(&self) -> u64 {
        self.choice.total_cycles()
    }

    /// An estimate of the most temporary memory on any tile.
    pub fn temporary_bytes(&self) -> usize {
        self.choice.temporary_bytes
    }

    /// An input whose channels lie side by side, spread over the tiles that use it.
    pub fn create_input(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let Geometry { dtype, groups, inputs, axes, .. } = self.geometry_for(graph)?;
        let input = add_activations(graph, dtype, &self.input, name)?;
        if !graph.target().has_exchange() || input.is_empty() || self.input[1] != groups * inputs {
            map_activations(graph, &input)?;
            return Ok(input);
        }
        // Each tile's share of the input's field lies under its share of the output's.
        let mut choice = self.choice.clone();
        (0..3).for_each(|dim| choice.split.sizes[FIELD + dim] = axes[dim].input);
        let dims = [BATCH, FIELD, FIELD + 1, FIELD + 2, GROUPS, INPUTS];
        let mapping = choice.mapping(dims, graph.target().vector_width(dtype))?;
        graph.set_tile_mapping(&grouped_activations(&input, groups)?, &mapping)?;
        Ok(input)
    }

    /// Weights that are spread over the tiles that use them.
    ///
    /// On the host they are stored in the panels that the kernel reads, so they are packed once, when
    /// they are written. That order depends only on their shape, the groups and the SIMD level.
    pub fn create_weights(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let geometry @ Geometry { dtype, groups, inputs, outputs, .. } =
            self.geometry_for(graph)?;
        let (taps, is_host) = (product(&self.weights[2..]), graph.target().follows_cpu());
        let rows = product(&[taps, inputs]);
        let stored = match geometry.is_depthwise() {
            true => graph.add_variable(dtype, [rows, groups, 1], name)?,
            false => graph.add_variable(dtype, [groups, rows, outputs], name)?,
        };
        let matrices = match (geometry.is_depthwise(), is_host) {
            (true, _) => stored.move_dim(1, 0)?,
            (false, true) => in_panels(&stored, self.choice.split.grains[OUTPUTS])?,
            (false, false) => stored.clone(),
        };
        let weights = matrices.reshape([groups, taps, inputs, outputs])?.permute([0, 3, 2, 1])?;
        let weights = weights.reshape(&self.weights)?;
        if is_host || weights.is_empty() {
            graph.map_linearly(&stored)?;
        } else {
            let mapping = self.choice.mapping(OF_WEIGHTS, graph.target().vector_width(dtype))?;
            graph.set_tile_mapping(&grouped_weights(&weights, groups)?, &mapping)?;
        }
        Ok(weights)
    }

    fn geometry_for(&self, graph: &Graph) -> Result<Geometry> {
        let Problem { target, tiles, geometry, .. } = &self.problem;
        if (graph.target(), graph.tiles()) != (target, *tiles) {
            let planned = format!("{tiles} tiles of {target}");
            let found = format!("{} tiles of {}", graph.tiles(), graph.target());
            return Err(Error::WrongTarget { planned, found });
        }
        Ok(*geometry)
    }
}

/// A view of `[groups, rows, columns]` in which each group holds its whole panels, and then any
/// columns that are left over.
fn in_panels(stored: &Tensor, width: usize) -> Result<Tensor> {
    let [groups, rows, columns] = from_fn(|dim| stored.shape()[dim]);
    let (flat, packed) = (stored.flatten_dims(1..3)?, columns / width * width * rows);
    let whole = flat.slice(1, 0..packed)?.reshape([groups, columns / width, rows, width])?;
    let rest = flat.slice(1, packed..rows * columns)?.reshape([groups, rows, columns % width])?;
    Ok(Tensor::concat([&whole.move_dim(1, 2)?.flatten_dims(2..4)?, &rest], 2)?)
}

impl fmt::Display for ConvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { problem: Problem { geometry, target, tiles, .. }, choice, input, weights } =
            self;
        let (dtype, rank, block) = (geometry.dtype, input.len() - 2, choice.split.block());
        writeln!(f, "{dtype}{input:?} with weights {dtype}{weights:?}")?;
        write!(f, "on {} of {tiles} tiles of {}, by ", self.tiles(), target.name())?;
        match choice.method {
            _ if !target.follows_cpu() => {
                writeln!(
                    f,
                    "{}",
                    methods::fastest(target, geometry, self.problem.partials, &block).1
                )
            }
            ConvMethod::Direct => writeln!(f, "plain sums"),
            ConvMethod::Winograd => writeln!(f, "Winograd's F(4x4, 3x3)"),
            ConvMethod::Depthwise => writeln!(f, "vectors of groups"),
        }?;
        write!(
            f,
            "{:8}{:>7}{:>12}{:>8}{:>9}{:>8}{:>10}",
            "", "batch", "field", "groups", "outputs", "inputs", "kernel"
        )?;
        for (label, sizes) in [("tiles", choice.tiles()), ("steps", choice.steps), ("block", block)]
        {
            let [field, kernel] = [GROUPS, DIMS].map(|end| {
                Vec::from_iter(sizes[end - rank..end].iter().map(usize::to_string)).join("x")
            });
            let [batch, groups, outputs, inputs] =
                [BATCH, GROUPS, OUTPUTS, INPUTS].map(|dim| sizes[dim]);
            write!(
                f,
                "\n{label:8}{batch:7}{field:>12}{groups:8}{outputs:9}{inputs:8}{kernel:>10}"
            )?;
        }
        if target.follows_cpu() {
            return Ok(());
        }
        let ([exchange, convolve, sum], total) = (choice.cycles, self.cycles());
        writeln!(
            f,
            "\nmodelled cycles: {total} ({exchange} to exchange, {convolve} to convolve, {sum} to sum and cast)"
        )?;
        write!(f, "temporary bytes on a tile: {}", choice.temporary_bytes)
    }
}
