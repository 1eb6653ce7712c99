//! Rearrangements that are made of [views](super::view).

use std::ops::Range;

use formats::Array;
use tilegraph::{Graph, Tensor};

use crate::graph::info::Shape;
use crate::{Aliasing, Backward, Builder, Op, Result, Size, Value, ValueInfo};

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

    pub(crate) fn sizes(&self, x: Value) -> Result<Vec<Size>> {
        Ok(self.info(x)?.sizes())
    }

    /// Replaces the dimensions `dims` by `sizes`, which have the same product.
    pub(crate) fn reshape_dims(
        &mut self,
        x: Value,
        dims: Range<usize>,
        sizes: &[usize],
    ) -> Result<Value> {
        let mut all = self.sizes(x)?;
        all.splice(dims, Size::list(sizes));
        self.reshape_to(x, all)
    }

    /// Merges the dimensions `dims` into one. If there are none, that has size 1.
    pub(crate) fn flatten_dims(&mut self, x: Value, dims: Range<usize>) -> Result<Value> {
        let mut all = self.sizes(x)?;
        all.splice(dims.clone(), [Size::product(&all[dims])]);
        self.reshape_to(x, all)
    }

    /// Sends dimension `from` to place `to`. The others keep their order.
    pub(crate) fn move_dim(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut order = Shape::from_iter((0..self.info(x)?.rank()).filter(|&dim| dim != from));
        order.insert(to, from);
        self.permute(x, order)
    }

    /// `x` with its positions along `dim` in the opposite order.
    pub fn reverse(&mut self, x: Value, dim: usize) -> Result<Value> {
        match self.info(x)?.size(dim)? {
            len if len.is_at_most(1) => Ok(x),
            len => self.narrow_in_steps(x, dim, &len - 1, -1, len),
        }
    }

    /// Broadcasts dimension `dim`, which has size 1, to `size`.
    pub(crate) fn stretch(&mut self, x: Value, dim: usize, size: impl Into<Size>) -> Result<Value> {
        let mut sizes = self.sizes(x)?;
        sizes[dim] = size.into();
        self.expand(x, sizes)
    }

    /// Lays `times` copies end to end along `dim`: `[a, b]` gives `[a, b, a, b]`.
    pub(crate) fn tile(&mut self, x: Value, dim: usize, times: impl Into<Size>) -> Result<Value> {
        self.copies(x, dim, dim, times.into())
    }

    /// Shows each position of `dim` `times` over: `[a, b]` gives `[a, a, b, b]`.
    pub(crate) fn upsample(&mut self, x: Value, dim: usize, times: usize) -> Result<Value> {
        self.copies(x, dim, dim + 1, times.into())
    }

    fn copies(&mut self, x: Value, dim: usize, place: usize, times: Size) -> Result<Value> {
        if times == 1 {
            return Ok(x);
        }
        let single = self.reshape_dims(x, place..place, &[1])?;
        let copies = self.stretch(single, place, times)?;
        self.flatten_dims(copies, dim..dim + 2)
    }
}
