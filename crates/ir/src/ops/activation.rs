//! Activation functions.

use ops_elementwise::{Expr, UnaryOp};
use ops_nn::Activation;
use tilegraph::DType;

use crate::error::require;
use crate::graph::formula::{computed_in, widened};
use crate::{Backward, Builder, Op, Result, Value};

/// The activations that are one opcode. They are always [`Unary`](super::elementwise::Unary) nodes.
pub(super) const OPCODES: [(UnaryOp, Activation); 7] = [
    (UnaryOp::Relu, Activation::Relu),
    (UnaryOp::Sigmoid, Activation::Sigmoid),
    (UnaryOp::HardSigmoid, Activation::HardSigmoid),
    (UnaryOp::Tanh, Activation::Tanh),
    (UnaryOp::Swish, Activation::Swish),
    (UnaryOp::GeluErf, Activation::GeluErf),
    (UnaryOp::GeluTanh, Activation::GeluTanh),
];

#[derive(Debug)]
pub(crate) struct Activate(pub(crate) Activation);

impl Op for Activate {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        Some(self.0.expr(&x[0], types[0]))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let from_output = self.0.grad_expr_from_output(&0.into(), &0.into(), DType::F32).is_some();
        let point = if from_output { cx.output(0)? } else { cx.input(0)? };
        cx.set(0, b.apply_one(ActivationGrad(self.0), &[point, cx.grad()?])?)
    }
}

/// Takes the activation's output where that is enough, or else its input, and then the gradient.
#[derive(Debug)]
pub(crate) struct ActivationGrad(pub(crate) Activation);

impl Op for ActivationGrad {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let from_output = self.0.grad_expr_from_output(&x[0], &x[1], types[0]);
        Some(from_output.unwrap_or_else(|| self.0.grad_expr(&x[0], &x[1], types[0])))
    }
}

/// The rarer activations, which [`Activation`] lacks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Curve {
    Celu(f64),
    Mish,
    /// A line, clamped to 0..=1.
    Ramp {
        slope: f64,
        offset: f64,
    },
    Selu {
        alpha: f64,
        gamma: f64,
    },
    Softsign,
    /// `x * sigmoid(factor * x)`.
    Swish(f64),
    /// `x` above this number, and 0 elsewhere.
    Threshold(f64),
}

impl Curve {
    fn value_and_slope(self, x: &Expr, dtype: DType) -> [Expr; 2] {
        let (positive, one) = (x.gt(0.0), Expr::constant(dtype, 1));
        match self {
            Self::Celu(alpha) => [
                positive.select(x, alpha * (x / alpha).expm1()),
                positive.select(one, (x / alpha).exp()),
            ],
            Self::Mish => {
                let gate = Activation::Softplus.expr(x, dtype).tanh();
                [x * &gate, x * (1.0 - gate.square()) * x.sigmoid() + gate]
            }
            Self::Ramp { slope, offset } => {
                let line = slope * x + offset;
                [line.clamp(0.0, 1.0), (line.gt(0.0) & line.lt(1.0)).select(slope * one, 0.0)]
            }
            Self::Selu { alpha, gamma } => [
                gamma * positive.select(x, alpha * x.expm1()),
                gamma * positive.select(one, alpha * x.exp()),
            ],
            Self::Softsign => [x / (x.abs() + 1.0), (x.abs() + 1.0).square().recip()],
            Self::Swish(factor) => [
                x * (factor * x).sigmoid(),
                Activation::Swish.grad_expr(&(factor * x), &one, dtype),
            ],
            Self::Threshold(least) => [x.gt(least).select(x, 0.0), x.gt(least).select(one, 0.0)],
        }
    }
}

impl Op for Curve {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let [value, _] = self.value_and_slope(&widened(x, types[0])[0], computed_in(types[0]));
        Some(value.cast(types[0]))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, b.apply_one(CurveGrad(*self), &[cx.input(0)?, cx.grad()?])?)
    }
}

/// Takes the curve's input, and the gradient of its output.
#[derive(Debug)]
struct CurveGrad(Curve);

impl Op for CurveGrad {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let x = widened(x, types[0]);
        let [_, slope] = self.0.value_and_slope(&x[0], computed_in(types[0]));
        Some((slope * &x[1]).cast(types[0]))
    }
}

impl Builder {
    /// `function` of each element of `x`, which holds floats.
    pub fn activation(&mut self, function: Activation, x: Value) -> Result<Value> {
        let info = self.info(x)?;
        require!(info.dtype().is_float(), "{function:?} takes floats, not {info}");
        match OPCODES.iter().find(|pair| pair.1 == function) {
            Some(&(opcode, _)) => self.unary(opcode, x),
            None => self.apply_one(Activate(function), &[x]),
        }
    }
}
