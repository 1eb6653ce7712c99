//! Activations, and products with what follows them.

use ops_nn::Activation;

use super::super::{convolution, products};
use super::{one, with_bias};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::activation::Curve;
use crate::{Error, Result, UnaryOp, Value};

pub(in crate::onnx::readers) const OPERATORS: &[Operator] = &[
    one("BiasGelu", |r| r.input(1).and_then(|bias| gelu(r, Activation::GeluErf, Some(bias)))),
    one("FastGelu", |r| gelu(r, Activation::GeluTanh, r.optional_input(1))),
    one("FusedConv", fused_convolution),
    one("FusedGemm", |r| {
        let parameters = [r.number("activation_alpha", 0.0)?, r.number("activation_beta", 0.0)?];
        products::gemm(r).and_then(|y| activate(r, y, parameters))
    }),
    one("FusedMatMul", fused_product),
    one("Gelu", |r| gelu(r, Activation::GeluErf, None)),
    one("QuickGelu", |r| match (r.input(0)?, r.number("alpha", 1.702)?) {
        (x, 1.0) => r.activation(Activation::Swish, x),
        (x, alpha) => r.apply_one(Curve::Swish(alpha), &[x]),
    }),
];

fn gelu(r: &mut Reader<'_>, form: Activation, bias: Option<Value>) -> Result<Value> {
    let [x] = r.inputs()?;
    with_bias(r, x, bias).and_then(|x| r.activation(form, x))
}

/// Applies the function that the attribute `activation` names.
fn activate(r: &mut Reader<'_>, x: Value, [alpha, beta]: [f64; 2]) -> Result<Value> {
    match r.attribute_or("activation", "")? {
        "" => Ok(x),
        "Clip" => {
            let dtype = r.info(x)?.dtype();
            let (low, high) = (r.scalar(dtype, alpha)?, r.scalar(dtype, beta)?);
            r.clamp(x, low, high)
        }
        "Elu" => r.activation(Activation::Elu(alpha), x),
        "HardSigmoid" => r.apply_one(Curve::Ramp { slope: alpha, offset: beta }, &[x]),
        "HardSwish" => r.activation(Activation::HardSwish, x),
        "LeakyRelu" => r.activation(Activation::LeakyRelu(alpha), x),
        "Relu" => r.relu(x),
        "Sigmoid" => r.unary(UnaryOp::Sigmoid, x),
        "Softplus" => r.activation(Activation::Softplus, x),
        "Tanh" => r.unary(UnaryOp::Tanh, x),
        other => Err(Error::invalid(format_args!(
            "its activation `{other}` is not supported; use the model before it was optimised"
        ))),
    }
}

fn fused_convolution(r: &mut Reader<'_>) -> Result<Value> {
    let given = r.attribute_or::<&[f32]>("activation_params", &[])?;
    let parameters = [0, 1].map(|index| given.get(index).map_or(0.0, |&it| it.into()));
    let y = convolution::convolution(r)?;
    let y = r.optional_input(3).map_or(Ok(y), |residual| r.add(y, residual))?;
    activate(r, y, parameters)
}

fn fused_product(r: &mut Reader<'_>) -> Result<Value> {
    let mut operands = r.inputs::<2>()?;
    for (operand, side) in operands.iter_mut().zip(["A", "B"]) {
        let rank = r.info(*operand)?.rank();
        if r.attribute_or(&format!("transBatch{side}"), false)? {
            require!(rank > 2, "`transBatch{side}` needs an operand of rank 3 or more, not {rank}");
            *operand = r.move_dim(*operand, 0, rank - 2)?;
        }
        if r.attribute_or(&format!("trans{side}"), false)? && rank > 1 {
            *operand = r.transpose(*operand)?;
        }
    }
    let (y, alpha) = (r.matmul(operands[0], operands[1])?, r.number("alpha", 1.0)?);
    if alpha == 1.0 { Ok(y) } else { r.scale(y, alpha) }
}
