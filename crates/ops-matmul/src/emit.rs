//! Turning a plan into compute sets.

use std::ops::Range;
use std::sync::Arc;

use kernels::Gemm;
use ops_elementwise::{Expr, map_in_place, map_into};
use ops_reduce::{ReduceOp, ReduceOptions, reduce_into_with};
use tilegraph::{ComputeSet, DType, Graph, Program, Sequence, Tensor, TileMapping};

use crate::codelet::MatMul;
use crate::fused::FusedEpilogue;
use crate::plan::{Dim, PerDim, Types};
use crate::{MatMulPlan, Result};

/// A checked product. Every tensor has a leading dimension of groups.
pub(crate) struct Product {
    pub(crate) plan: MatMulPlan,
    pub(crate) lhs: Tensor,
    pub(crate) rhs: Tensor,
    /// It has the extents that it inherits from the operands.
    pub(crate) output: Tensor,
    /// Present if the product is added to the output.
    pub(crate) scale: Option<Factor>,
    pub(crate) epilogue: Option<Expr>,
    /// The epilogue's tensors, with the output's shape and extents.
    pub(crate) operands: Vec<Tensor>,
    /// Which of those is the output itself.
    pub(crate) old_output: Option<usize>,
}

/// What an accumulating product is multiplied by.
pub(crate) enum Factor {
    Constant(f64),
    /// An `f32` of rank 0.
    Tensor(Tensor),
}

/// The indices of the groups, rows, inner dimension and columns that something covers.
type Spans = [Range<usize>; 4];

/// Where one step's vertices write.
enum Destination<'a> {
    Output,
    /// `[inner splits, groups, rows, columns]`, for the step's part of the output.
    Partials(&'a Tensor),
}

impl Product {
    pub(crate) fn emit(&mut self, graph: &mut Graph, name: &str) -> Result<Sequence> {
        let (graph, mut program) = (&mut *graph.scope(name), Sequence::new());
        // With partial sums the epilogue is a later step, by when the old values are gone.
        if self.plan.split.has_partials(&self.plan.problem)
            && let Some(index) = self.old_output.take()
        {
            let old = graph.clone_tensor(&self.output, "old")?.with_extents_of(&self.output)?;
            program.add(Program::copy(&self.output, &old)?);
            self.operands[index] = old;
        }
        let MatMulPlan { problem, split, .. } = &self.plan;
        if self.output.is_empty() {
            return Ok(program);
        }
        let constant_scale = match self.scale {
            None => Some(1.0),
            Some(Factor::Constant(scale)) => Some(scale),
            Some(Factor::Tensor(_)) => None,
        };
        let (transposed, interleaved) = (self.transposed_operands()?, self.is_interleaved());
        let widen = |dtype: DType| {
            dtype.is_fp8().then(|| Expr::input(0).cast(DType::F32).compile(&[dtype])).transpose()
        };
        let widen = [widen(problem.types.lhs)?, widen(problem.types.rhs)?];
        let codelet = |output, accumulate, epilogue| {
            Arc::new(MatMul {
                types: Types { output, ..problem.types },
                transposed,
                held: problem.held(),
                accumulate,
                interleaved,
                constant_scale,
                epilogue,
                widen: widen.clone(),
            })
        };

        if !split.has_partials(problem) {
            let epilogue = self.fused_epilogue(interleaved)?;
            let accumulate = self.scale.is_some() || epilogue.adds_old_output;
            let codelet = codelet(problem.types.output, accumulate, epilogue);
            for step in split.serial.indices() {
                program.add(self.multiply(graph, step, &codelet, Destination::Output)?);
            }
            return Ok(program);
        }
        let mut parts_of_output = split.serial;
        parts_of_output[Dim::Inner] = 1;
        for mut step in parts_of_output.indices() {
            let partials = self.create_partials(graph, step)?;
            for inner in 0..split.serial[Dim::Inner] {
                step[Dim::Inner] = inner;
                let codelet = codelet(problem.types.partials, inner > 0, FusedEpilogue::default());
                program.add(self.multiply(
                    graph,
                    step,
                    &codelet,
                    Destination::Partials(&partials),
                )?);
            }
            self.finish(graph, &partials, &self.output_of(step)?, &mut program)?;
        }
        if let Some(expr) = &self.epilogue {
            let tensors: Vec<&Tensor> =
                std::iter::once(&self.output).chain(&self.operands).collect();
            map_in_place(graph, expr, &tensors, &mut program, "epilogue")?;
        }
        Ok(program)
    }

    fn fused_epilogue(&self, interleaved: bool) -> Result<FusedEpilogue> {
        /// Narrower and shallower products have kernels of their own, which add nothing.
        const LEAST_SIDE: usize = 32;
        let (Some(expr), problem) = (&self.epilogue, &self.plan.problem) else {
            return Ok(FusedEpilogue::default());
        };
        let kernel_adds = problem.target.follows_cpu()
            && problem.sizes[Dim::Inner].min(problem.sizes[Dim::Columns]) >= LEAST_SIDE
            && self.scale.is_none()
            && !(interleaved || self.lhs.has_extent_along(2) || self.rhs.has_extents());
        FusedEpilogue::new(expr.clone(), &self.output, &self.operands, self.old_output, kernel_adds)
    }

    /// Whether dot products suit the product. A tile's vertices read copies, which lie by rows.
    fn is_interleaved(&self) -> bool {
        let problem = &self.plan.problem;
        let step = |operand: &Tensor, inner: usize| {
            operand.strides().filter(|_| problem.target.follows_cpu()).map(|strides| strides[inner])
        };
        let dense =
            [step(&self.lhs, 2).is_none_or(|step| step == 1), step(&self.rhs, 1) == Some(1)];
        Gemm::gains_by_interleaving(problem.sizes[Dim::Rows], problem.sizes[Dim::Columns], dense)
    }

    /// Which operands lie by columns on a tile machine, going by the last block of each.
    fn transposed_operands(&self) -> Result<[bool; 2]> {
        let MatMulPlan { problem, split, .. } = &self.plan;
        let [groups, rows, inner, columns] =
            Dim::ALL.map(|dim| split.span(dim, split.parts(dim) - 1..split.parts(dim)));
        let lhs = self.lhs.block([groups.clone(), rows, inner.clone()])?;
        let rhs = self.rhs.block([groups, inner, columns])?;
        let by_columns = |block: Tensor| block.strides().is_some_and(|of| of[2].abs() > 1);
        Ok([lhs, rhs].map(|block| !problem.target.follows_cpu() && by_columns(block)))
    }

    fn output_of(&self, step: PerDim) -> Result<Tensor> {
        let spans =
            [Dim::Groups, Dim::Rows, Dim::Columns].map(|dim| self.plan.split.step_span(dim, step));
        Ok(self.output.block(spans)?)
    }

    /// Partial sums for one step's part of the output, each on the tile that computes it.
    fn create_partials(&self, graph: &mut Graph, step: PerDim) -> Result<Tensor> {
        let (split, output) = (&self.plan.split, self.output_of(step)?);
        let cuts = |dim: Dim| {
            let span = split.step_span(dim, step);
            let starts = (0..split.parallel[dim])
                .map(|part| split.block_span(dim, step, PerDim([part; 4])).start);
            starts.chain([span.end]).map(|cut| cut - span.start).collect::<Vec<_>>()
        };
        let shape = [&[split.parallel[Dim::Inner]], output.shape()].concat();
        let cuts =
            [(0..=shape[0]).collect(), cuts(Dim::Groups), cuts(Dim::Rows), cuts(Dim::Columns)];
        let mapping =
            TileMapping::grid(&shape, cuts, |i| split.tile(PerDim([i[1], i[2], i[0], i[3]])))?;
        let partials = graph.add_variable(self.plan.problem.types.partials, &shape, "partials")?;
        graph.set_tile_mapping(&partials, &mapping)?;
        Ok(partials.with_extents_of(&output)?)
    }

    /// Sums the partials into, or onto, their part of the output.
    fn finish(
        &self,
        graph: &mut Graph,
        partials: &Tensor,
        output: &Tensor,
        program: &mut Sequence,
    ) -> Result<()> {
        if partials.shape()[0] > 1 {
            let (add, options) =
                (ReduceOp::Add, ReduceOptions::new().accumulate(self.scale.is_some()));
            return Ok(reduce_into_with(
                graph,
                add,
                partials,
                [0],
                output,
                &options,
                program,
                "sum",
            )?);
        }
        let sums = partials.index(0, 0)?;
        if self.scale.is_none() {
            return Ok(map_into(
                graph,
                &Expr::input(0).cast(output.dtype()),
                &[&sums],
                output,
                program,
                "cast",
            )?);
        }
        let wide = self.plan.problem.types.arithmetic();
        let total = (Expr::input(0).cast(wide) + Expr::input(1).cast(wide)).cast(output.dtype());
        Ok(map_in_place(graph, &total, &[output, &sums], program, "accumulate")?)
    }

    /// The vertices of one step.
    fn multiply(
        &self,
        graph: &Graph,
        step: PerDim,
        codelet: &Arc<MatMul>,
        destination: Destination<'_>,
    ) -> Result<ComputeSet> {
        let (split, mut set) = (&self.plan.split, graph.compute_set("multiply"));
        let width = Gemm::new(graph.target().simd()).panel_width();
        let origin = Dim::ALL.map(|dim| split.step_span(dim, step).start);
        let packed = if self.rhs.has_extents() { None } else { self.as_panels(&self.rhs, width)? };
        for place in split.parallel.indices() {
            let block = Dim::ALL.map(|dim| split.block_span(dim, step, place));
            for (spans, rhs) in self.pieces(block, width, packed.as_ref())? {
                let [groups, rows, inner, columns] = spans;
                let lhs = self.lhs.block([groups.clone(), rows.clone(), inner])?;
                let of_output = [groups, rows, columns];
                let mut fields = vec![lhs, rhs];
                fields.push(match destination {
                    Destination::Output => self.output.block(&of_output)?,
                    Destination::Partials(partials) => {
                        let within = |i: usize, dim: usize| {
                            of_output[i].start - origin[dim]..of_output[i].end - origin[dim]
                        };
                        partials.index(0, place[Dim::Inner])?.block([
                            within(0, 0),
                            within(1, 1),
                            within(2, 3),
                        ])?
                    }
                });
                if let Some(Factor::Tensor(scale)) = &self.scale {
                    fields.push(scale.clone());
                }
                for &(index, _) in &codelet.epilogue.fields {
                    fields.push(self.operands[index].block(&of_output)?);
                }
                set.add_vertex(split.tile(place), codelet, &fields.iter().collect::<Vec<_>>())?;
            }
        }
        Ok(set)
    }

    /// Cuts a tile's block into vertices, each with its right operand in the form that strides
    /// describe: a matrix, or else panels of `width` columns. `packed` is all of those, if there are any.
    fn pieces(
        &self,
        [groups, rows, inner, columns]: Spans,
        width: usize,
        packed: Option<&Tensor>,
    ) -> Result<Vec<(Spans, Tensor)>> {
        // Each group may have extents of its own.
        let ragged = [&self.lhs, &self.rhs, &self.output].iter().any(|tensor| tensor.has_extents());
        let (at_once, mut pieces) = (if ragged { 1 } else { groups.len() }, Vec::new());
        for first in groups.step_by(at_once) {
            let spans = |columns| [first..first + at_once, rows.clone(), inner.clone(), columns];
            let whole = columns.len() / width * width;
            if let Some(packed) = packed.filter(|_| whole == columns.len() && whole > width)
                && columns.start % width == 0
            {
                let panels = columns.start / width..columns.end / width;
                let panels = packed.block([first..first + at_once, panels, inner.clone()])?;
                pieces.push((spans(columns.clone()), panels));
                continue;
            }
            let rhs = self.rhs.block([first..first + at_once, inner.clone(), columns.clone()])?;
            match self.as_panels(&rhs, width)? {
                Some(panels) => {
                    let boundary = columns.start + whole;
                    pieces.push((spans(columns.start..boundary), panels));
                    if boundary < columns.end {
                        pieces.push((
                            spans(boundary..columns.end),
                            rhs.slice(2, whole..columns.len())?,
                        ));
                    }
                }
                None => pieces.push((spans(columns.clone()), rhs)),
            }
        }
        Ok(pieces)
    }

    /// The whole panels of some of the right operand, if strides describe those and not the matrix.
    fn as_panels(&self, rhs: &Tensor, width: usize) -> Result<Option<Tensor>> {
        // Panels follow this CPU's vectors, which a tile machine's vertices must not.
        if !self.plan.problem.target.follows_cpu() || rhs.strides().is_some() {
            return Ok(None);
        }
        // The output's extent says how many columns are live.
        let count = rhs.dim(2)? / width;
        let panels = rhs.without_extents_along(2).slice(2, 0..count * width)?;
        let panels = panels.reshape_partial(2..3, [count, width])?.move_dim(2, 1)?;
        Ok(panels.strides().is_some().then_some(panels))
    }
}
