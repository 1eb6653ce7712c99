//! Turning a plan into compute sets.

use std::array::from_fn;
use std::ops::Range;
use std::sync::Arc;

use kernels::internal::ConvMethod;
use kernels::{Gemm, MapProgram};
use ops_elementwise::{Expr, map_in_place, map_into};
use ops_reduce::{ReduceOp, ReduceOptions, reduce_into_with};
use tilegraph::{ComputeSet, DType, Graph, Sequence, Target, Tensor, TileMapping};

use super::codelet::{Convolve, Staged};
use super::operands::Operands;
use super::options::UNBOUNDED;
use super::plan::{self, Choice, OF_OUTPUT};
use super::problem::{
    BATCH, DIMS, FIELD, GROUPS, Geometry, INPUTS, KERNEL, OUTPUTS, PerDim, Problem,
};
use crate::split::{indices, number_of};
use crate::staging::Cast;
use crate::{ConvOptions, Result};

type Spans = [Range<usize>; DIMS];

/// Plans one convolution of grouped operands and adds its work. On a tile machine it maps the output.
pub(super) fn emit(
    graph: &mut Graph,
    geometry: Geometry,
    operands: &Operands,
    (options, epilogue): (&ConvOptions, Option<&MapProgram>),
    program: &mut Sequence,
) -> Result<()> {
    let problem = Problem::new(graph, geometry, options)?;
    if operands.output.is_empty() {
        return Ok(());
    }
    let operands =
        if problem.geometry == geometry { operands } else { &operands.as_depthwise(&geometry)? };
    let (choice, dtype) = (plan::choose(graph, &problem, options), geometry.dtype);
    if graph.target().has_exchange() {
        let mapping = choice.mapping(OF_OUTPUT, graph.target().vector_width(dtype))?;
        graph.set_tile_mapping(&operands.output, &mapping)?;
    }
    let finishes = choice.partials() == 1;
    let output_type = if finishes { dtype } else { problem.partials };
    let codelet = Arc::new(Convolve {
        geometry: problem.geometry,
        method: choice.method,
        output_type,
        partials: problem.partials,
        has_bias: finishes && operands.bias.is_some(),
        has_residual: finishes && operands.residual.is_some(),
        bounds: if finishes { options.bounds } else { UNBOUNDED },
        epilogue: epilogue.filter(|_| finishes).cloned(),
        widen: Cast::new(dtype, DType::F32)?,
        narrow: Cast::new(DType::F32, output_type)?,
    });
    for step in indices(choice.steps) {
        let step = Step { choice: &choice, codelet: &codelet, operands, step };
        if finishes {
            program.add(step.convolve(graph, None)?);
        } else {
            let partials = step.create_partials(graph)?;
            program.add(step.convolve(graph, Some(&partials))?);
            step.finish(graph, &partials, options, program)?;
        }
    }
    Ok(())
}

/// One of the steps that follow each other. Each makes its own part of the output.
struct Step<'a> {
    choice: &'a Choice,
    codelet: &'a Arc<Convolve>,
    operands: &'a Operands,
    step: PerDim,
}

impl Step<'_> {
    /// The number of a tile's part among those of all the steps.
    fn part(&self, tile: PerDim) -> PerDim {
        let tiles = self.choice.tiles();
        from_fn(|dim| self.step[dim] * tiles[dim] + tile[dim])
    }

    fn spans(&self, tile: PerDim) -> Spans {
        let part = self.part(tile);
        from_fn(|dim| self.choice.split.span(dim, part[dim]))
    }

    fn output_spans(&self) -> [Range<usize>; 6] {
        let (first, last) =
            (self.spans([0; DIMS]), self.spans(self.choice.tiles().map(|count| count - 1)));
        from_fn(|dim| first[dim].start..last[dim].end)
    }

    /// `[partials, …]` for this step's part of the output, each on the tile that computes it.
    fn create_partials(&self, graph: &mut Graph) -> Result<Tensor> {
        let (tiles, spans, count) =
            (self.choice.tiles(), self.output_spans(), self.choice.partials());
        let shape = Vec::from_iter([count].into_iter().chain(spans.iter().map(Range::len)));
        let cuts = (0..6).map(|dim| {
            let all = self.choice.split.cuts(dim);
            all[self.step[dim] * tiles[dim]..][..=tiles[dim]]
                .iter()
                .map(|cut| cut - spans[dim].start)
                .collect()
        });
        let cuts = Vec::from_iter([(0..=count).collect()].into_iter().chain(cuts));
        let blocks: [usize; 6] = from_fn(|dim| tiles[dim]);
        let mapping = TileMapping::grid(&shape, cuts, |index| {
            number_of(from_fn(|dim| index[1 + dim]), blocks) * count + index[0]
        })?;
        let partials = graph.add_variable(self.codelet.partials, &shape, "partials")?;
        graph.set_tile_mapping(&partials, &mapping)?;
        Ok(partials)
    }

    /// Sums the partials, and does all that follows the sum.
    fn finish(
        &self,
        graph: &mut Graph,
        partials: &Tensor,
        options: &ConvOptions,
        program: &mut Sequence,
    ) -> Result<()> {
        let spans = self.output_spans();
        let Operands { output, bias, residual, of_epilogue, .. } =
            self.operands.viewing_output(|x| Ok(x.block(&spans)?))?;
        let bias = bias.map(|bias| bias.block(&spans[GROUPS..])).transpose()?;
        let addends = Vec::from_iter(bias.iter().chain(&residual));
        let is_plain = addends.is_empty() && options.bounds == UNBOUNDED;
        let sums = if is_plain {
            output.clone()
        } else {
            graph.clone_as(&output, DType::F32, <_>::default(), "sums")?
        };
        reduce_into_with(
            graph,
            ReduceOp::Add,
            partials,
            [0],
            &sums,
            &ReduceOptions::new(),
            program,
            "sum",
        )?;
        if !is_plain {
            let total = (1..=addends.len())
                .fold(Expr::input(0), |sum, it| sum + Expr::input(it).cast(DType::F32));
            let (result, inputs) =
                (options.bounded(total).cast(output.dtype()), [&[&sums], &addends[..]].concat());
            map_into(graph, &result, &inputs, &output, program, "finish")?;
        }
        if let Some(expr) = options.epilogue.expr() {
            map_in_place(
                graph,
                expr,
                &Vec::from_iter([&output].into_iter().chain(&of_epilogue)),
                program,
                "epilogue",
            )?;
        }
        Ok(())
    }

    fn convolve(&self, graph: &Graph, partials: Option<&Tensor>) -> Result<ComputeSet> {
        let (mut set, target, origin) =
            (graph.compute_set("convolve"), graph.target(), self.output_spans());
        let width = Gemm::new(target.simd()).panel_width();
        for (tile, place) in indices(self.choice.tiles()).enumerate() {
            let spans = self.spans(place);
            // Panels follow this CPU's vectors, which a tile machine's vertices must not.
            let Range { start, end } = spans[OUTPUTS];
            let panels = if target.follows_cpu() { (end - start) / width } else { 0 };
            let boundary = start + panels * width;
            for (columns, panels) in [(start..boundary, panels), (boundary..end, 1)] {
                if columns.is_empty() {
                    continue;
                }
                let mut spans = spans.clone();
                spans[OUTPUTS] = columns;
                let output = match partials {
                    None => self.operands.output.block(&spans[..INPUTS])?,
                    Some(partials) => {
                        let within = |dim: usize| {
                            spans[dim].start - origin[dim].start..spans[dim].end - origin[dim].start
                        };
                        partials
                            .index(0, tile % self.choice.partials())?
                            .block(from_fn::<_, 6, _>(within))?
                    }
                };
                self.add_vertex(&mut set, target, tile, &spans, panels, output)?;
            }
        }
        Ok(set)
    }

    fn add_vertex(
        &self,
        set: &mut ComputeSet,
        target: &Target,
        tile: usize,
        spans: &Spans,
        panels: usize,
        output: Tensor,
    ) -> Result<()> {
        let (codelet, operands, axes) = (self.codelet, self.operands, self.codelet.geometry.axes);
        let span = |dim: usize| spans[dim].clone();
        let [depth, height, width] =
            from_fn(|dim| axes[dim].halo(&spans[FIELD + dim], &spans[KERNEL + dim]));
        let mut arguments =
            [depth.start, height.start, width.start, 0].map(|start| -(start as i64));
        for dim in 0..3 {
            arguments[dim] +=
                axes[dim].position(spans[FIELD + dim].start, spans[KERNEL + dim].start);
        }
        let input = operands.input.block([
            span(BATCH),
            depth,
            height,
            width,
            span(GROUPS),
            span(INPUTS),
        ])?;
        let weights = operands
            .weights
            .block([GROUPS, KERNEL, KERNEL + 1, KERNEL + 2, INPUTS, OUTPUTS].map(span))?;
        let weights = weights
            .reshape_partial(5..6, [panels, span(OUTPUTS).len() / panels])?
            .move_dim(5, 1)?;
        let mut fields = vec![input, weights, output];
        if let Some(bias) = operands.bias.as_ref().filter(|_| codelet.has_bias) {
            fields.push(bias.block(&spans[GROUPS..INPUTS])?);
        }
        let residual = operands.residual.iter().filter(|_| codelet.has_residual);
        for operand in
            residual.chain(operands.of_epilogue.iter().filter(|_| codelet.epilogue.is_some()))
        {
            fields.push(operand.block(&spans[..INPUTS])?);
        }
        if codelet.method == ConvMethod::Depthwise {
            for (place, field) in fields.iter_mut().enumerate() {
                *field = if place == 1 {
                    field.move_dims([0, 6], [6, 0])?
                } else {
                    field.transpose()?
                };
            }
        }
        let is_staged =
            |field: &Tensor, dims: usize| !(target.follows_cpu() && is_dense_f32(field, dims));
        let is_whole_vectors = codelet.method == ConvMethod::Depthwise
            || fields[1].shape()[6] % target.simd().lanes() == 0;
        let staged = Staged {
            input: is_staged(&fields[0], 1),
            weights: is_staged(&fields[1], 2) || !is_whole_vectors,
            output: is_staged(&fields[2], 1),
            residual: codelet.has_residual
                && is_staged(&fields[3 + usize::from(codelet.has_bias)], 1),
        };
        arguments[3] = staged.to_argument();
        Ok(set.add_vertex_with(tile, codelet, &Vec::from_iter(&fields), &arguments)?)
    }
}

/// Whether a field holds `f32`s that lie side by side along its last `dims` dimensions. One that has
/// no strides is gathered by the engine, and then does.
fn is_dense_f32(field: &Tensor, dims: usize) -> bool {
    let is_dense = |strides: Vec<isize>| {
        let mut inner = field.shape().iter().zip(strides).rev().take(dims);
        inner
            .try_fold(1, |len, (&size, stride)| {
                (size == 1 || stride == len).then_some(len * size as isize)
            })
            .is_some()
    };
    field.dtype() == DType::F32 && field.strides().is_none_or(is_dense)
}
