//! Activation functions.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_nn::Activation;

use super::arithmetic::unary;
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::ops::activation::Curve;
use crate::{DType, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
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
    Operator::new("Shrink", 9, shrink),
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

fn shrink(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], bias, threshold) = (r.inputs()?, r.number("bias", 0.0)?, r.number("lambd", 0.5)?);
    let dtype = r.info(x)?.dtype();
    let wide = if dtype.is_float() { computed_in(dtype) } else { DType::F64 };
    r.computed_as(wide, x, |b, x| {
        let sides = [(BinaryOp::Greater, threshold, -bias), (BinaryOp::Less, -threshold, bias)];
        sides.into_iter().try_fold(b.scalar(wide, 0)?, |otherwise, (passes, edge, shift)| {
            let moved = b.with_number(BinaryOp::Add, x, shift)?;
            b.with_number(passes, x, edge).and_then(|is_past| b.select(is_past, moved, otherwise))
        })
    })
}
