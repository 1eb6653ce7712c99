//! The greatest or least elements along a dimension, and where they are.

use std::sync::Arc;

use kernels::internal::{FoldOp, Ranking, TopK};
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::codelet::Select;
use crate::place::{IdleTiles, Placement, for_each_vertex, split_of};
use crate::plan::{Problem, Stage};
use crate::request::Dims;
use crate::{Error, Result};

/// The index that stands for no element, where an extent leaves too few. Its value is the type's
/// least if the greatest were asked for, and otherwise its greatest.
pub const NO_INDEX: u32 = TopK::NO_INDEX;

/// A split is worth making only if it discards all but one in this many of its elements.
const LEAST_THINNING: usize = 4;

/// Which elements [`top_k_with`] picks.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopKOptions {
    smallest: bool,
}

impl TopKOptions {
    /// The default: the greatest, in descending order.
    pub fn new() -> Self {
        Self::default()
    }

    /// Picks the least, in ascending order.
    pub fn smallest(self, smallest: bool) -> Self {
        Self { smallest }
    }
}

/// The `u32` index of the first greatest element along `dim`, or of the first NaN. The dimension
/// is removed.
pub fn argmax(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Ok(pick(graph, x, dim, 1, Ranking::Greatest, program, name)?.1.squeeze([dim])?)
}

/// The `u32` index of the first least element along `dim`, or of the first NaN. The dimension is
/// removed.
pub fn argmin(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Ok(pick(graph, x, dim, 1, Ranking::LeastOrNan, program, name)?.1.squeeze([dim])?)
}

/// The `k` greatest values along `dim`, in descending order, and their `u32` indices.
///
/// NaN counts as greater than any number, and of equal values the first comes first. With `k` the
/// size of the dimension this is a stable sort.
pub fn top_k(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    k: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<(Tensor, Tensor)> {
    top_k_with(graph, x, dim, k, &TopKOptions::new(), program, name)
}

/// Like [`top_k`], with a choice of end.
pub fn top_k_with(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    k: usize,
    options: &TopKOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<(Tensor, Tensor)> {
    let ranking = if options.smallest { Ranking::Least } else { Ranking::Greatest };
    pick(graph, x, dim, k, ranking, program, name)
}

fn pick(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    k: usize,
    ranking: Ranking,
    program: &mut Sequence,
    name: &str,
) -> Result<(Tensor, Tensor)> {
    let (full_name, dtype) = (graph.debug_name(name), x.dtype());
    graph.check_owns(x, format_args!("`{full_name}`"))?;
    let dims = Dims::new(x, &[dim], &full_name)?;
    if k > x.shape()[dim] {
        return Err(Error::TooFew { name: full_name, tensor: x.info(), dim, k });
    }
    if x.shape()[dim] > NO_INDEX as usize {
        return Err(Error::TooLong { name: full_name, tensor: x.info(), dim });
    }
    let (graph, shape) = (&mut *graph.scope(name), [&dims.kept_shape[..], &[k]].concat());
    if shape.contains(&0) {
        let mut empty =
            |dtype, name| graph.add_variable(dtype, &shape, name)?.move_dim(shape.len() - 1, dim);
        return Ok((empty(dtype, "values")?, empty(DType::U32, "indices")?));
    }
    // Only the extents of this view matter.
    let live = dims.passing_extents(x).slice(dim, 0..1)?.move_dim(dim, x.rank() - 1)?;
    let search = Search { ranking, k, live: live.reshape([dims.outputs(), 1, 1])? };
    let (mut values, mut indices, mut left) = (dims.arrange(x)?, None, dims.clone());
    let mut steps = Sequence::new();
    loop {
        let problem = Problem::new(&left, FoldOp::Max, dtype, dtype);
        let planned = problem.plan(graph).stages[0].reduced.blocks();
        let stage = problem.stage(graph, planned.min(values.shape()[1] / k / LEAST_THINNING));
        let [best, places] =
            search.add_stage(graph, &stage, &values, indices.as_ref(), &mut steps)?;
        if stage.reduced.blocks() == 1 {
            let finish = |result: Tensor| {
                let result = result.without_extents().reshape(&shape)?.with_extents_of(&live)?;
                result.move_dim(shape.len() - 1, dim)
            };
            let results = (finish(best)?, finish(places)?);
            program.add(steps);
            return Ok(results);
        }
        (left, values, indices) = (Dims::new(&best, &[1], &full_name)?, best, Some(places));
    }
}

struct Search {
    ranking: Ranking,
    k: usize,
    /// Of shape `[lines, 1, 1]`, with the extents of the results.
    live: Tensor,
}

impl Search {
    /// The best values of each split and their indices, both of shape `[lines, splits * k]`.
    fn add_stage(
        &self,
        graph: &mut Graph,
        stage: &Stage,
        values: &Tensor,
        indices: Option<&Tensor>,
        program: &mut Sequence,
    ) -> Result<[Tensor; 2]> {
        let (dtype, splits) = (values.dtype(), stage.reduced.blocks());
        let placement = Placement::new(graph, stage, values, &mut IdleTiles::default());
        let mapping = placement.of_results(self.k)?;
        let mut by_split = |dtype, name| {
            let result = graph.add_variable(dtype, [self.live.len(), splits, self.k], name)?;
            let result = result.with_extents_of(&self.live)?.move_dim(1, 0)?;
            graph.set_tile_mapping(&result, &mapping).map(|()| result)
        };
        let results = [by_split(dtype, "values")?, by_split(DType::U32, "indices")?];
        let codelet = Arc::new(Select { ranking: self.ranking, dtype, merges: indices.is_some() });
        let mut set = graph.compute_set("select");
        for split in 0..splits {
            let mut tensors = vec![results[0].index(0, split)?, results[1].index(0, split)?];
            for input in std::iter::once(values).chain(indices) {
                tensors.push(split_of(stage, input, split)?);
            }
            let first = stage.reduced.ranges(split)[0].start as i64;
            for_each_vertex(
                &placement.of_split(split)?,
                &Vec::from_iter(&tensors),
                |tile, views| set.add_vertex_with(tile, &codelet, views, &[first]),
            )?;
        }
        program.add(set);
        let [values, indices] = results.map(|result| result.move_dim(0, 1)?.flatten_dims(1..3));
        Ok([values?, indices?])
    }
}
