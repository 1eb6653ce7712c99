//! Running sums.

use formats::Array;
use ops_reduce::CumsumOptions;
use tilegraph::DType;

use super::integers;
use crate::error::require;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Lowering, Op, Result, Value, ValueInfo};

#[derive(Clone, Copy, Debug)]
pub(crate) struct CumSum {
    pub(crate) dim: usize,
    /// Whether each element is left out of its own sum.
    pub(crate) exclusive: bool,
    /// Whether the sums start at the end.
    pub(crate) reverse: bool,
}

impl Op for CumSum {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        x.size(self.dim)?;
        require!(x.dtype() != DType::Bool, "it sums numbers; cast the bools");
        Ok(vec![x.clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = cx.input(0)?;
        let options = CumsumOptions::new().exclusive(self.exclusive).reverse(self.reverse);
        let y = ops_reduce::cumsum_with(cx.graph, &x, self.dim, &options, cx.program, cx.name)?;
        cx.set_output(0, y)
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let Some(terms) = integers::read(x[0])? else { return Ok(None) };
        let (size, stride) =
            (y.shape()[self.dim], y.shape()[self.dim + 1..].iter().product::<usize>());
        let mut sums = terms.clone();
        for first in (0..terms.len()).filter(|position| position / stride % size == 0) {
            let mut sum = 0;
            for step in 0..size {
                let at = first + stride * if self.reverse { size - 1 - step } else { step };
                sums[at] = if self.exclusive { sum } else { sum + terms[at] };
                sum += terms[at];
            }
        }
        integers::write(y, &sums).map(Some)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, b.apply_one(Self { reverse: !self.reverse, ..*self }, &[cx.grad()?])?)
    }
}

impl Builder {
    /// The sums along `dim` from the start, up to and including each element.
    pub fn cumsum(&mut self, x: Value, dim: usize) -> Result<Value> {
        self.apply_one(CumSum { dim, exclusive: false, reverse: false }, &[x])
    }
}
