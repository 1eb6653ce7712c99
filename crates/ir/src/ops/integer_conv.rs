//! Exact convolution of `i32`s. It is the slow, general form of what a [quantised
//! product](super::quantised_product) does for stored bytes.

use tilegraph::{DType, Tensor};

use super::conv::Conv;
use crate::graph::op::exactly;
use crate::{Lowering, Op, Result, ValueInfo};

#[derive(Debug)]
pub(crate) struct IntegerConv(pub(crate) Conv);

impl Op for IntegerConv {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x, w] = exactly(inputs)?;
        Ok(vec![x.with_shape(self.0.output_shape(x.shape(), w.shape())?)])
    }

    /// A product with a view that has each tap's inputs in turn.
    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (mut x, w, shape) = (cx.input(0)?, cx.input(1)?, cx.output_info(0)?.shape());
        let (kernel, (strides, dilations, padding, _)) =
            (self.0.window.kernel(), self.0.window.parts());
        let zero = cx.graph.add_constant([], &[0i32], "zero")?;
        if x.is_empty() || w.is_empty() {
            return cx.set_output(0, zero.broadcast_to(shape)?);
        }
        let (groups, rank) = (self.0.groups, kernel.len());
        for axis in (0..rank).rev() {
            let dim = 2 + axis;
            let zeros = |end: usize| {
                let mut shape = x.shape().to_vec();
                shape[dim] = padding[end][axis].max(0) as usize;
                zero.broadcast_to(shape)
            };
            let padded = Tensor::concat([&zeros(0)?, &x, &zeros(1)?], dim)?;
            let tap = |tap: usize| {
                let first = tap * dilations[axis] + padding[0][axis].min(0).unsigned_abs() as usize;
                let reach = first..first + (shape[dim] - 1) * strides[axis] + 1;
                padded.slice(dim, reach)?.subsample(dim, strides[axis])
            };
            let taps = (0..kernel[axis]).map(tap).collect::<Result<Vec<_>, _>>()?;
            // The taps join the channels, outside those of the later axes.
            let later: usize = kernel[axis + 1..].iter().product();
            let split =
                taps.iter().map(|it| it.reshape_partial(1..2, [it.shape()[1] / later, later]));
            x = Tensor::concat(&split.collect::<Result<Vec<_>, _>>()?, 2)?.flatten_dims(1..3)?;
        }
        let (inner, outputs) = (x.dim(1)? / groups, shape[1] / groups);
        let patches = x.move_dim(0, 1)?.reshape([groups, inner, x.len() / groups / inner])?;
        let copy = cx.graph.add_mapped_variable(DType::I32, patches.shape(), "patches")?;
        cx.program.add(tilegraph::Program::copy(&patches, &copy)?);
        let sums = ops_matmul::matmul(
            cx.graph,
            &w.reshape([groups, outputs, inner])?,
            &copy,
            cx.program,
            cx.name,
        )?;
        cx.set_output(
            0,
            sums.reshape([&[shape[1], shape[0]], &shape[2..]].concat())?.move_dim(0, 1)?,
        )
    }
}
