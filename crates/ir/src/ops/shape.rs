//! Rearrangements that are made of [views](super::view).

use formats::Array;
use tilegraph::{Graph, Tensor};

use super::view::Slice;
use crate::graph::info::Shape;
use crate::{Aliasing, Backward, Builder, Op, Result, Value, ValueInfo};

/// Its operand, with no gradient.
#[derive(Debug)]
pub(crate) struct Detach;

impl Op for Detach {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].clone())
    }

    fn invert_view(&self, y: &Tensor, _: &[&ValueInfo]) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(vec![y.clone()]))
    }

    fn evaluate(&self, x: &[&Array], _: &ValueInfo) -> Result<Option<Array>> {
        Ok(Some(x[0].clone()))
    }

    fn grad(&self, _: &mut Builder, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Builder {
    /// `x` as a value through which no gradient passes.
    pub fn detach(&mut self, x: Value) -> Result<Value> {
        self.apply_one(Detach, &[x])
    }

    pub(crate) fn shape(&self, x: Value) -> Result<Shape> {
        Ok(self.info(x)?.shape().into())
    }

    /// Replaces the dimensions `dims` by `sizes`, which have the same product.
    pub(crate) fn reshape_dims(
        &mut self,
        x: Value,
        dims: std::ops::Range<usize>,
        sizes: &[usize],
    ) -> Result<Value> {
        let shape = self.shape(x)?;
        self.reshape(x, [&shape[..dims.start], sizes, &shape[dims.end..]].concat())
    }

    /// Merges the dimensions `dims` into one. If there are none, that has size 1.
    pub(crate) fn flatten_dims(&mut self, x: Value, dims: std::ops::Range<usize>) -> Result<Value> {
        let size = self.shape(x)?[dims.clone()].iter().product();
        self.reshape_dims(x, dims, &[size])
    }

    /// Sends dimension `from` to place `to`. The others keep their order.
    pub(super) fn move_dim(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut order = Shape::from_iter((0..self.info(x)?.rank()).filter(|&dim| dim != from));
        order.insert(to, from);
        self.permute(x, order)
    }

    pub(crate) fn reverse(&mut self, x: Value, dim: usize) -> Result<Value> {
        match self.info(x)?.dim(dim)? {
            0 | 1 => Ok(x),
            len => self.apply_one(Slice { dim, start: len - 1, step: -1, len }, &[x]),
        }
    }

    /// Broadcasts dimension `dim`, which has size 1, to `size`.
    pub(super) fn stretch(&mut self, x: Value, dim: usize, size: usize) -> Result<Value> {
        let mut shape = self.shape(x)?;
        shape[dim] = size;
        self.broadcast_to(x, shape)
    }

    /// Lays `times` copies end to end along `dim`: `[a, b]` gives `[a, b, a, b]`.
    pub(crate) fn tile(&mut self, x: Value, dim: usize, times: usize) -> Result<Value> {
        self.copies(x, dim, dim, times)
    }

    /// Shows each position of `dim` `times` over: `[a, b]` gives `[a, a, b, b]`.
    pub(crate) fn upsample(&mut self, x: Value, dim: usize, times: usize) -> Result<Value> {
        self.copies(x, dim, dim + 1, times)
    }

    fn copies(&mut self, x: Value, dim: usize, place: usize, times: usize) -> Result<Value> {
        if times == 1 {
            return Ok(x);
        }
        let single = self.reshape_dims(x, place..place, &[1])?;
        let copies = self.stretch(single, place, times)?;
        self.flatten_dims(copies, dim..dim + 2)
    }
}
