//! The element-wise opcodes in ONNX's terms.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_nn::Activation;
use tilegraph::DType;

use super::{Wire, Writer, no_counterpart};
use crate::Result;

pub(crate) fn unary(w: &mut Writer<'_>, op: UnaryOp, x: Wire, dtype: DType) -> Result<Wire> {
    use UnaryOp::*;
    let operator = match op {
        Abs | Neg | Sign | Reciprocal | Not | IsInf | Ceil | Floor | Exp | Log | Sin | Cos
        | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Erf | Relu
        | Sigmoid | HardSigmoid => &format!("{op:?}"),
        Sqrt if dtype.is_float() => "Sqrt",
        BitNot => "BitwiseNot",
        IsNan => "IsNaN",
        RoundEven => "Round",
        GeluErf => "Gelu",
        GeluTanh => return Ok(w.node("Gelu", &[x]).string("approximate", "tanh").output()),
        _ => return composed_unary(w, op, x, dtype),
    };
    Ok(w.apply(operator, &[x]))
}

fn composed_unary(w: &mut Writer<'_>, op: UnaryOp, x: Wire, dtype: DType) -> Result<Wire> {
    let (operator, operands) = match op {
        UnaryOp::Square => ("Mul", vec![x, x]),
        UnaryOp::Swish => ("Mul", vec![x, w.apply("Sigmoid", &[x])]),
        UnaryOp::Rsqrt => ("Reciprocal", vec![w.apply("Sqrt", &[x])]),
        UnaryOp::Exp2 => ("Pow", vec![w.scalar(dtype, 2)?, x]),
        UnaryOp::IsFinite => ("Less", vec![w.apply("Abs", &[x]), w.scalar(dtype, f64::INFINITY)?]),
        UnaryOp::Trunc => {
            let zero = w.scalar(dtype, 0)?;
            let negative = w.apply("Less", &[x, zero]);
            ("Where", vec![negative, w.apply("Ceil", &[x]), w.apply("Floor", &[x])])
        }
        _ => return Err(no_counterpart()),
    };
    Ok(w.apply(operator, &operands))
}

pub(crate) fn binary(
    w: &mut Writer<'_>,
    op: BinaryOp,
    xy: [Wire; 2],
    dtype: DType,
) -> Result<Wire> {
    use BinaryOp::*;
    let operator = match op {
        Less | LessEqual | Greater | GreaterEqual if dtype == DType::Bool => {
            let numbers = xy.map(|operand| w.cast(operand, DType::I32));
            return binary(w, op, numbers, DType::I32);
        }
        Add | Sub | Mul | Div | Max | Min | Pow | Equal | Less | Greater | And | Or => {
            &format!("{op:?}")
        }
        LessEqual => "LessOrEqual",
        GreaterEqual => "GreaterOrEqual",
        BitAnd => "BitwiseAnd",
        BitOr => "BitwiseOr",
        BitXor => "BitwiseXor",
        Mod if dtype.is_integer() => "Mod",
        Rem => return Ok(w.node("Mod", &xy).int("fmod", 1).output()),
        ShiftLeft | ShiftRight
            if matches!(dtype, DType::U8 | DType::U16 | DType::U32 | DType::U64) =>
        {
            let direction = if op == ShiftLeft { "LEFT" } else { "RIGHT" };
            return Ok(w.node("BitShift", &xy).string("direction", direction).output());
        }
        NotEqual => {
            let equal = w.apply("Equal", &xy);
            return Ok(w.apply("Not", &[equal]));
        }
        _ => return Err(no_counterpart()),
    };
    Ok(w.apply(operator, &xy))
}

/// An activation that has no opcode of its own.
pub(crate) fn activation(w: &mut Writer<'_>, function: Activation, x: Wire) -> Result<Wire> {
    let node = match function {
        Activation::LeakyRelu(alpha) => w.node("LeakyRelu", &[x]).float("alpha", alpha as f32),
        Activation::Elu(alpha) => w.node("Elu", &[x]).float("alpha", alpha as f32),
        Activation::HardSwish => w.node("HardSwish", &[x]),
        Activation::Softplus => w.node("Softplus", &[x]),
        _ => return Err(no_counterpart()),
    };
    Ok(node.output())
}
