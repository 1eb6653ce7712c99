//! Operators that work on each element alone, and broadcast their inputs.

use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use tilegraph::DType;

use super::derivative;
use crate::graph::formula;
use crate::graph::info::broadcast_sizes;
use crate::{Backward, Builder, Op, Result, Value, ValueInfo};

#[derive(Debug)]
pub(crate) struct Unary(pub(crate) UnaryOp);

impl Op for Unary {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].unary(self.0))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        derivative::of_unary(self.0, b, cx)
    }
}

/// GELU or SiLU as the product that a model spells out, which is NaN at minus infinity.
#[derive(Debug)]
pub(crate) struct Gated(pub(crate) UnaryOp);

impl Op for Gated {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].unary(match self.0 {
            UnaryOp::GeluErf => UnaryOp::GeluErfProduct,
            UnaryOp::GeluTanh => UnaryOp::GeluTanhProduct,
            _ => UnaryOp::SwishProduct,
        }))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        Unary(self.0).grad(b, cx)
    }
}

#[derive(Debug)]
pub(crate) struct Binary(pub(crate) BinaryOp);

impl Op for Binary {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        // Most nodes of a model come this way, so the formula is made only to explain a refusal.
        match inputs {
            [x, y] if x.dtype() == y.dtype() => self.0.result_type(x.dtype()).ok(),
            _ => None,
        }
        .map(|dtype| Ok(vec![ValueInfo::sized(dtype, broadcast_sizes(inputs)?)]))
        .unwrap_or_else(|| formula::infer((self as &dyn Op).formula_of(inputs), inputs))
    }

    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].binary(self.0, &x[1]))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        derivative::of_binary(self.0, b, cx)
    }
}

/// Takes the condition, and the values for true and for false.
#[derive(Debug)]
pub(crate) struct Select;

impl Op for Select {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].select(&x[1], &x[2]))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (condition, grad) = (cx.input(0)?, cx.grad()?);
        let zero = b.scalar(b.info(grad)?.dtype(), 0)?;
        cx.set(1, b.select(condition, grad, zero)?)?;
        cx.set(2, b.select(condition, zero, grad)?)
    }
}

#[derive(Debug)]
pub(crate) struct Cast(pub(crate) DType);

impl Op for Cast {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].cast(self.0))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let dtype = b.info(cx.input(0)?)?.dtype();
        cx.set(0, b.cast(cx.grad()?, dtype)?)
    }
}

/// Element-wise operators. Their operands broadcast together, and must have one type.
impl Builder {
    /// `op(x)`.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.apply_one(Unary(op), &[x])
    }

    /// `op(x, y)`.
    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
        self.apply_one(Binary(op), &[x, y])
    }

    /// `x + y`.
    pub fn add(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(BinaryOp::Add, x, y)
    }

    /// `x - y`.
    pub fn sub(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(BinaryOp::Sub, x, y)
    }

    /// `x * y`.
    pub fn mul(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(BinaryOp::Mul, x, y)
    }

    /// `x / y`.
    pub fn div(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(BinaryOp::Div, x, y)
    }

    /// `x * factor`, where the factor is cast to the type of `x`.
    pub fn scale(&mut self, x: Value, factor: f64) -> Result<Value> {
        let factor = self.scalar(self.info(x)?.dtype(), factor)?;
        self.mul(x, factor)
    }

    /// `max(x, 0)`.
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Relu, x)
    }

    /// `then` where the `bool` in `condition` is true, and `otherwise` elsewhere.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Result<Value> {
        self.apply_one(Select, &[condition, then, otherwise])
    }

    /// `x` as another type, by the rules of [`Expr::cast`].
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.info(x)?.dtype() == dtype { Ok(x) } else { self.apply_one(Cast(dtype), &[x]) }
    }
}
