//! Reductions.

use ops_reduce::ReduceOp;

use crate::error::require;
use crate::info::Shape;
use crate::op::exactly;
use crate::{Backward, Builder, Error, Lowering, Op, Result, Value, ValueInfo};

/// Combines the elements along `dims`, which ascend, and removes those dimensions.
#[derive(Debug)]
pub(crate) struct Reduce {
    pub(crate) op: ReduceOp,
    pub(crate) dims: Shape,
}

impl Op for Reduce {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        require!(
            self.dims.is_sorted_by(|a, b| a < b) && self.dims.iter().all(|&dim| dim < x.rank()),
            "{:?} must be different dimensions of {x}",
            self.dims
        );
        let kept = (0..x.rank()).filter(|dim| !self.dims.contains(dim));
        Ok(vec![x.with_shape(Shape::from_iter(kept.map(|dim| x.shape()[dim])))])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, dims, op) = (cx.input(0)?, &self.dims, self.op);
        let y = match cx.destination(0) {
            Some(y) => {
                ops_reduce::reduce_into(cx.graph, &x, dims, op, &y, cx.program, cx.name)?;
                y
            }
            None => ops_reduce::reduce(cx.graph, &x, dims, op, cx.program, cx.name)?,
        };
        cx.set_output(0, y)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let x = b.info(cx.input(0)?)?.clone();
        let mut kept = Shape::from(x.shape());
        self.dims.iter().for_each(|&dim| kept[dim] = 1);
        let grad = b.reshape(cx.grad()?, kept)?;
        match self.op {
            ReduceOp::Add => cx.set(0, b.broadcast_to(grad, x.shape())?),
            _ => Err(Error::NoGradient),
        }
    }
}

impl Builder {
    /// Combines the elements of `x` along `dims`, and removes those dimensions.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, dims: impl AsRef<[usize]>) -> Result<Value> {
        let mut dims = Shape::from(dims.as_ref());
        dims.sort_unstable();
        self.apply_one(Reduce { op, dims }, &[x])
    }

    /// Undoes a broadcast from `shape` by summing over the dimensions that it added or stretched.
    pub(crate) fn sum_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let full = self.info(x)?.clone();
        require!(full.rank() >= shape.len(), "{full} is not a broadcast of {shape:?}");
        let added = full.rank() - shape.len();
        let size = |dim: usize| dim.checked_sub(added).map_or(1, |dim| shape[dim]);
        let dims = Shape::from_iter((0..full.rank()).filter(|&dim| size(dim) != full.shape()[dim]));
        let sum = if dims.is_empty() { x } else { self.reduce(ReduceOp::Add, x, dims)? };
        self.reshape(sum, shape)
    }
}
