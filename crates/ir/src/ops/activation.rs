//! Activation functions.

use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use ops_nn::Activation;
use tilegraph::DType;

use super::arithmetic::unary;
use super::formula::{computed_in, widened};
use crate::error::require;
use crate::onnx::{Operator, Reader, Wire, Writer, export};
use crate::{Backward, Builder, Op, Result, Value};

pub(crate) const ONNX: &[Operator] = &[
    Operator::new("Celu", 12, |r| curve(r, Curve::Celu(r.number("alpha", 1.0)?))),
    Operator::new("Elu", 6, |r| activation(r, Activation::Elu(r.number("alpha", 1.0)?))),
    Operator::new("Gelu", 20, |r| {
        let forms = [("none", Activation::GeluErf), ("tanh", Activation::GeluTanh)];
        activation(r, r.choice("approximate", &forms)?)
    }),
    Operator::new("HardSigmoid", 6, |r| {
        curve(r, Curve::Ramp { slope: r.number("alpha", 0.2)?, offset: r.number("beta", 0.5)? })
    }),
    Operator::new("HardSwish", 14, |r| activation(r, Activation::HardSwish)),
    Operator::new("LeakyRelu", 6, |r| {
        activation(r, Activation::LeakyRelu(r.number("alpha", 0.01)?))
    }),
    Operator::new("Mish", 18, |r| curve(r, Curve::Mish)),
    Operator::new("PRelu", 7, prelu),
    Operator::new("Relu", 6, |r| unary(r, UnaryOp::Relu)),
    Operator::new("Selu", 6, |r| {
        let (alpha, gamma) = (r.number("alpha", 1.673_263_2)?, r.number("gamma", 1.050_701)?);
        curve(r, Curve::Selu { alpha, gamma })
    }),
    Operator::new("Sigmoid", 6, |r| unary(r, UnaryOp::Sigmoid)),
    Operator::new("Softplus", 1, |r| activation(r, Activation::Softplus)),
    Operator::new("Softsign", 1, |r| curve(r, Curve::Softsign)),
    Operator::new("Swish", 24, |r| match r.number("alpha", 1.0)? {
        1.0 => activation(r, Activation::Swish),
        alpha => curve(r, Curve::Swish(alpha)),
    }),
    Operator::new("Tanh", 6, |r| unary(r, UnaryOp::Tanh)),
    Operator::new("ThresholdedRelu", 10, |r| curve(r, Curve::Threshold(r.number("alpha", 1.0)?))),
];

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

    fn export(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![export::elementwise::activation(w, self.0, x)?])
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

/// The activations that ONNX has and [`Activation`] lacks.
#[derive(Clone, Copy, Debug)]
enum Curve {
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

    fn export(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        let (operator, attributes) = match *self {
            Self::Celu(alpha) => ("Celu", vec![("alpha", alpha)]),
            Self::Mish => ("Mish", vec![]),
            Self::Ramp { slope, offset } => {
                ("HardSigmoid", vec![("alpha", slope), ("beta", offset)])
            }
            Self::Selu { alpha, gamma } => ("Selu", vec![("alpha", alpha), ("gamma", gamma)]),
            Self::Softsign => ("Softsign", vec![]),
            Self::Threshold(alpha) => ("ThresholdedRelu", vec![("alpha", alpha)]),
            Self::Swish(factor) => {
                let factor = w.scalar(w.input_info(0)?.dtype(), factor)?;
                let scaled = w.apply("Mul", &[x, factor]);
                let gate = w.apply("Sigmoid", &[scaled]);
                return Ok(vec![w.apply("Mul", &[x, gate])]);
            }
        };
        let node = w.node(operator, &[x]);
        Ok(attributes
            .into_iter()
            .fold(node, |node, (name, x)| node.float(name, x as f32))
            .outputs(1))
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

fn activation(r: &mut Reader<'_>, function: Activation) -> Result<Value> {
    let [x] = r.inputs()?;
    r.activation(function, x)
}

fn curve(r: &mut Reader<'_>, curve: Curve) -> Result<Value> {
    let [x] = r.inputs()?;
    require!(r.info(x)?.dtype().is_float(), "it takes floats, not {}", r.info(x)?);
    r.apply_one(curve, &[x])
}

fn prelu(r: &mut Reader<'_>) -> Result<Value> {
    let [x, slope] = r.inputs()?;
    let (negative, leak) = (r.with_number(BinaryOp::Less, x, 0)?, r.mul(x, slope)?);
    require!(r.info(leak)? == r.info(x)?, "the slope must broadcast to {}", r.info(x)?);
    r.select(negative, leak, x)
}
