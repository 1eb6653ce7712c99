//! Cumulative sums.

use std::sync::Arc;

use kernels::internal::{FoldOp, RunningSum};
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::codelet::Cumsum;
use crate::place::{IdleTiles, Placement, for_each_vertex, split_of};
use crate::plan::{Problem, Stage};
use crate::request::Dims;
use crate::stages::Step;
use crate::{ReduceOp, Result};

/// Which elements each result of [`cumsum_with`] sums.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CumsumOptions(RunningSum);

impl CumsumOptions {
    /// The default: those from the start, up to and including its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves each element out of its own sum.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self(self.0.exclusive(exclusive))
    }

    /// Sums from the last live element backwards.
    pub fn reverse(self, reverse: bool) -> Self {
        Self(self.0.reverse(reverse))
    }
}

/// The running sums of floats or integers along `dim`, with the shape, type and tiles of `x`.
pub fn cumsum(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    cumsum_with(graph, x, dim, &CumsumOptions::new(), program, name)
}

/// Like [`cumsum`], but exclusive or in reverse.
pub fn cumsum_with(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    options: &CumsumOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (full_name, dtype) = (graph.debug_name(name), x.dtype());
    graph.check_owns(x, format_args!("`{full_name}`"))?;
    let dims = Dims::new(x, &[dim], &full_name)?;
    ReduceOp::Add.check_types(x, dtype, &full_name)?;
    let output = graph.clone_tensor(x, name)?;
    if x.is_empty() {
        return Ok(output);
    }
    if x.contains_aliases() {
        graph.map_linearly(&output)?;
    }
    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    let stage = Problem::new(&dims, FoldOp::Sum, dtype, dtype).plan(graph).stages.remove(0);
    let (input, results) = (dims.arrange(x)?, dims.arrange(&output)?);
    // A line that is split over tiles needs the sum of the splits before each one.
    let mut starts = None;
    if stage.reduced.blocks() > 1 {
        let (mut step, live) =
            (Step::new(graph, "totals"), dims.arrange(&dims.passing_extents(x))?);
        let totals = step.add_partials(graph, &stage, &input, &live.slice(1, 0..1)?.flatten())?;
        step.finish(&mut steps);
        let sums = graph.clone_tensor(&totals, "starts")?;
        let (whole, totals_type) = (Dims::new(&totals, &[1], &full_name)?, totals.dtype());
        let unsplit = Problem::new(&whole, FoldOp::Sum, totals_type, totals_type).stage(graph, 1);
        scan(graph, &unsplit, options.0.exclusive(true), [&sums, &totals], None, &mut steps)?;
        starts = Some(sums);
    }
    scan(graph, &stage, options.0, [&results, &input], starts.as_ref(), &mut steps)?;
    program.add(steps);
    Ok(output)
}

fn scan(
    graph: &Graph,
    stage: &Stage,
    sum: RunningSum,
    [output, input]: [&Tensor; 2],
    starts: Option<&Tensor>,
    program: &mut Sequence,
) -> Result<()> {
    let starts_type: Option<DType> = starts.map(Tensor::dtype);
    let codelet = Arc::new(Cumsum { sum, dtype: input.dtype(), starts: starts_type });
    let placement = Placement::new(graph, stage, input, &mut IdleTiles::default());
    let mut set = graph.compute_set("scan");
    for split in 0..stage.reduced.blocks() {
        let mut tensors = vec![split_of(stage, output, split)?, split_of(stage, input, split)?];
        tensors.extend(starts.map(|starts| starts.transpose()?.index(0, split)).transpose()?);
        for_each_vertex(&placement.of_split(split)?, &Vec::from_iter(&tensors), |tile, views| {
            set.add_vertex(tile, &codelet, views)
        })?;
    }
    program.add(set);
    Ok(())
}
