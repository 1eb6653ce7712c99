//! Adding the vertices of planned reductions to compute sets that they share.

use std::sync::Arc;

use tilegraph::{ComputeSet, Graph, Sequence, Tensor, TileMapping};

use crate::codelet::Reduce;
use crate::place::{IdleTiles, Placement, for_each_vertex, heads, split_of};
use crate::plan::{Problem, Stage};
use crate::request::Dims;
use crate::{ReduceRequest, Result};

/// One compute set for each stage of the longest plan so far.
#[derive(Default)]
pub(crate) struct Steps(Vec<Step>);

pub(crate) struct Step {
    set: ComputeSet,
    idle: IdleTiles,
}

impl Steps {
    /// Adds a checked reduction other than a log-add, and returns its result.
    pub(crate) fn add(
        &mut self,
        graph: &mut Graph,
        reduction: &ReduceRequest,
        dims: &Dims,
        name: &str,
    ) -> Result<Tensor> {
        let (x, dtype) = (&reduction.input, reduction.output_type());
        let output = match &reduction.output {
            Some(output) => output.reshape(&dims.kept_shape)?,
            None => graph.add_variable(dtype, &dims.kept_shape, name)?,
        };
        let output = dims.live_result(&output, x)?;
        if output.is_empty() {
            return Ok(output);
        }
        let graph = &mut *graph.scope(name);
        let plan = Problem::new(dims, reduction.op.fold(), x.dtype(), dtype).plan(graph);
        let (mut input, flat) = (dims.arrange(x)?, output.flatten());
        for (number, stage) in plan.stages.iter().enumerate() {
            if number == self.0.len() {
                self.0.push(Step::new(graph, &format!("stage {}", number + 1)));
            }
            if number + 1 < plan.stages.len() {
                input = self.0[number].add_partials(graph, stage, &input, &flat)?;
            } else {
                self.0[number].add_last(graph, stage, &input, &flat, reduction)?;
            }
        }
        Ok(output)
    }

    pub(crate) fn finish(self, program: &mut Sequence) {
        self.0.into_iter().for_each(|step| step.finish(program));
    }
}

impl Step {
    pub(crate) fn new(graph: &Graph, name: &str) -> Self {
        Self { set: graph.compute_set(name), idle: IdleTiles::default() }
    }

    /// Reduces each split on its own. The result is `[outputs, splits]`, live where `live` is.
    pub(crate) fn add_partials(
        &mut self,
        graph: &mut Graph,
        stage: &Stage,
        input: &Tensor,
        live: &Tensor,
    ) -> Result<Tensor> {
        let (dtype, splits) = (stage.problem.partials, stage.reduced.blocks());
        let placement = Placement::new(graph, stage, input, &mut self.idle);
        let partials = graph.add_variable(dtype, [splits, live.len()], "partials")?;
        graph.set_tile_mapping(&partials, &placement.of_results(1)?)?;
        let (partials, codelet) = (partials.with_extents_of(live)?, Arc::new(plain(stage, dtype)));
        for split in 0..splits {
            let tensors = [&partials.index(0, split)?, &split_of(stage, input, split)?];
            for_each_vertex(&placement.of_split(split)?, &tensors, |tile, views| {
                self.set.add_vertex(tile, &codelet, views)
            })?;
        }
        Ok(partials.transpose()?)
    }

    fn add_last(
        &mut self,
        graph: &mut Graph,
        stage: &Stage,
        input: &Tensor,
        output: &Tensor,
        reduction: &ReduceRequest,
    ) -> Result<()> {
        // An output that has tiles gets the work. One that has none goes where its elements are.
        let is_mapped = graph.is_mapped(output);
        let model = if is_mapped || input.is_empty() { output.clone() } else { heads(input)? };
        let found = graph.tile_mapping(&model).ok();
        let mapping = match found.filter(|found| stage.suits(graph.target(), largest_share(found)))
        {
            Some(mapping) => mapping,
            None => Placement::new(graph, stage, input, &mut self.idle).of_split(0)?,
        };
        if !is_mapped {
            graph.set_tile_mapping(output, &mapping)?;
        }
        let scale = reduction
            .scale_tensor()
            .map(|scale| scale.without_extents().reshape([]))
            .transpose()?;
        let number = reduction.options.scale.as_ref().and_then(|scale| scale.number());
        let codelet = Arc::new(Reduce {
            scale: number.map_or(1.0, |number| number.to_f64()),
            scale_field: scale.as_ref().map(Tensor::dtype),
            update: reduction.options.accumulate,
            ..plain(stage, output.dtype())
        });
        for_each_vertex(&mapping, &[output, input], |tile, views| {
            self.set.add_vertex(
                tile,
                &codelet,
                &Vec::from_iter(views.iter().copied().chain(&scale)),
            )
        })
    }

    pub(crate) fn finish(self, program: &mut Sequence) {
        program.add(self.set);
    }
}

fn plain(stage: &Stage, output: tilegraph::DType) -> Reduce {
    let Problem { op, order, input, .. } = stage.problem;
    Reduce { op, order, input, output, scale: 1.0, scale_field: None, update: false }
}

/// The most positions on any one tile.
fn largest_share(mapping: &TileMapping) -> usize {
    let share = |tile| mapping.regions(tile).map(|region| region.len()).sum();
    mapping.used_tiles().map(share).max().unwrap_or(0)
}
