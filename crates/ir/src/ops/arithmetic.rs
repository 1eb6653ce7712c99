//! The element-wise operators that are no single opcode, and arithmetic with plain numbers.

use ops_elementwise::{BinaryOp, Expr, Scalar};
use tilegraph::DType;

use crate::graph::op::exactly;
use crate::{Backward, Builder, Op, Result, Value};

/// Takes the operand and its two bounds.
#[derive(Debug)]
pub(crate) struct Clamp;

impl Op for Clamp {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].clamp(&x[1], &x[2]))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let ([x, low, high], grad) = (exactly(cx.inputs())?, cx.grad()?);
        (0..3).try_for_each(|i| cx.set(i, b.apply_one(ClampGrad(i), &[x, low, high, grad])?))
    }
}

/// The gradient of one input of a [`Clamp`]. Takes all three, and then the result's gradient.
#[derive(Debug)]
struct ClampGrad(usize);

impl Op for ClampGrad {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [x, low, high, grad] = x else { return None };
        let is_result = [x.ge(low) & x.le(high), x.lt(low) & low.le(high), x.max(low).gt(high)];
        Some(is_result[self.0].select(grad, 0.0))
    }
}

/// The power of signed integers. Unlike the opcode, it knows the negative powers of 1 and -1.
#[derive(Debug)]
pub(crate) struct SignedPower;

impl Op for SignedPower {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [base, exponent] = x else { return None };
        Some(base.pow(base.abs().eq(1).select(exponent & 1, exponent)))
    }
}

impl Builder {
    /// `min(max(x, low), high)`, where the three broadcast together.
    pub fn clamp(&mut self, x: Value, low: Value, high: Value) -> Result<Value> {
        self.apply_one(Clamp, &[x, low, high])
    }

    /// `op(x, number)`, where the number is cast to the type of `x`.
    pub(crate) fn with_number(
        &mut self,
        op: BinaryOp,
        x: Value,
        number: impl Into<Scalar>,
    ) -> Result<Value> {
        let number = self.scalar(self.info(x)?.dtype(), number)?;
        self.binary(op, x, number)
    }

    /// `compute` of `x` as type `dtype`, cast back to the type of `x`.
    pub(crate) fn computed_as(
        &mut self,
        dtype: DType,
        x: Value,
        compute: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let own = self.info(x)?.dtype();
        let y = self.cast(x, dtype).and_then(|x| compute(self, x))?;
        self.cast(y, own)
    }
}
