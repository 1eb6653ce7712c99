//! Working on images in the order of their memory, in which convolutions put the channels last.

use ops_reduce::{ReduceOp, ReduceOptions};
use tilegraph::{DType, Tensor};

use crate::graph::op::exactly;
use crate::{Lowering, Op, Result, ValueInfo};

/// On the host, the dimension of `x` whose elements are neighbours, if a later one has several.
pub(super) fn displaced_inner_dim(cx: &Lowering<'_>, x: &Tensor) -> Option<usize> {
    let strides = x.strides().filter(|_| cx.graph.target().follows_cpu() && !x.has_extents())?;
    let last = x.shape().iter().rposition(|&size| size > 1)?;
    (0..last).find(|&dim| strides[dim] == 1 && x.shape()[dim] > 1)
}

/// `x`, and the `dims` to reduce, arranged so that the planner sees which elements are neighbours.
/// The dimensions that are kept stay in order.
pub(super) fn arranged_for_reducing(
    cx: &Lowering<'_>,
    x: Tensor,
    dims: &[usize],
) -> Result<(Tensor, Vec<usize>)> {
    let is_last_kept =
        |&inner: &usize| (inner..x.rank()).all(|it| dims.contains(&it) == (it > inner));
    Ok(match displaced_inner_dim(cx, &x).filter(is_last_kept) {
        Some(inner) => (
            x.move_dim(inner, x.rank() - 1)?,
            dims.iter().map(|&dim| dim - usize::from(dim > inner)).collect(),
        ),
        None => (x, dims.into()),
    })
}

/// The sum and the sum of squares of each channel of `[batch, channels, ..]`. They are in `f64`, so
/// the variance that follows from them survives any mean that an `f32` can vary about.
#[derive(Debug)]
pub(crate) struct ChannelSums;

impl Op for ChannelSums {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        Ok(vec![ValueInfo::new(DType::F64, [x.dim(0)?, x.dim(1)?]); 2])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, options) = (cx.input(0)?, ReduceOptions::new().output_type(DType::F64));
        let (x, dims) = arranged_for_reducing(cx, x.clone(), &Vec::from_iter(2..x.rank()))?;
        for (output, op) in [ReduceOp::Add, ReduceOp::SquareAdd].into_iter().enumerate() {
            let sums =
                ops_reduce::reduce_with(cx.graph, op, &x, &dims, &options, cx.program, cx.name)?;
            cx.set_output(output, sums)?;
        }
        Ok(())
    }
}
