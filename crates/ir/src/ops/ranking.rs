//! The greatest or least elements along a dimension, and where they are.

use ops_reduce::TopKOptions;
use ops_slice::Update;
use tilegraph::DType;

use super::indexing::Reduction;
use crate::error::require;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Lowering, Op, Result, Size, Value, ValueInfo};

/// The `u32` index of the first greatest or least element, or of the first NaN.
#[derive(Debug)]
pub(crate) struct ArgExtreme {
    pub(crate) dim: usize,
    pub(crate) least: bool,
}

impl Op for ArgExtreme {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        require!(
            !x.size(self.dim)?.is_at_most(0),
            "dimension {} has no element to choose",
            self.dim
        );
        let mut sizes = x.sizes();
        sizes.remove(self.dim);
        Ok(vec![ValueInfo::sized(DType::U32, sizes)])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, find) =
            (cx.input(0)?, if self.least { ops_reduce::argmin } else { ops_reduce::argmax });
        let indices = find(cx.graph, &x, self.dim, cx.program, cx.name)?;
        cx.set_output(0, indices)
    }
}

/// Gives the values in order, and their `u32` indices.
#[derive(Debug)]
pub(crate) struct TopK {
    pub(crate) dim: usize,
    pub(crate) k: usize,
    pub(crate) least: bool,
}

impl Op for TopK {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let ([x], &Self { dim, k, .. }) = (exactly(inputs)?, self);
        require!(
            Size::from(k).is_at_most(x.size(dim)?),
            "dimension {dim} has fewer than {k} elements"
        );
        let values = x.with_size(dim, k);
        Ok(vec![values.clone(), values.with_dtype(DType::U32)])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, options) = (cx.input(0)?, TopKOptions::new().smallest(self.least));
        let (values, indices) =
            ops_reduce::top_k_with(cx.graph, &x, self.dim, self.k, &options, cx.program, cx.name)?;
        cx.set_output(0, values)?;
        cx.set_output(1, indices)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let inputs = [b.full_like(cx.input(0)?, 0)?, cx.output(1)?, cx.grad()?];
        cx.set(0, b.scatter_elements(Reduction::Update(Update::Add), inputs, self.dim)?)
    }
}

/// Searches along a dimension. Indices are `i64`, and of equal elements the first comes first.
impl Builder {
    /// The index of the greatest element along `dim`, which is removed. NaN is the greatest.
    pub fn argmax(&mut self, x: Value, dim: usize) -> Result<Value> {
        let indices = self.apply_one(ArgExtreme { dim, least: false }, &[x])?;
        self.cast(indices, DType::I64)
    }

    /// The `k` greatest elements along `dim` in descending order, and their indices.
    pub fn top_k(&mut self, x: Value, dim: usize, k: usize) -> Result<(Value, Value)> {
        let found = self.apply(TopK { dim, k, least: false }, &[x])?;
        Ok((found[0], self.cast(found[1], DType::I64)?))
    }
}
