//! The element-wise operators in ONNX's terms.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_nn::Activation;
use tilegraph::DType;

use super::{Export, Wire, Writer};
use crate::ops::activation::{Activate, Curve};
use crate::ops::arithmetic::{Clamp, SignedPower};
use crate::ops::dropout::{Dropout, SplitStream};
use crate::ops::elementwise::{Binary, Cast, Gated, Select, Unary};
use crate::ops::uniform::Uniform;
use crate::{Error, Op, Result};

impl Export for Unary {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], dtype) = (w.inputs()?, w.input_info(0)?.dtype());
        Ok(vec![unary(w, self.0, x, dtype)?])
    }
}

impl Export for Gated {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Unary(self.0).export(w)
    }
}

impl Export for Binary {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let (operands, dtype) = (w.inputs()?, w.input_info(0)?.dtype());
        Ok(vec![binary(w, self.0, operands, dtype)?])
    }
}

impl Export for Select {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(vec![w.apply("Where", &w.all_inputs())])
    }
}

impl Export for Cast {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![w.cast(x, self.0)])
    }
}

impl Export for Activate {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![activation(w, self.0, x)?])
    }
}

impl Export for Curve {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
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

impl Export for Clamp {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x, low, high] = w.inputs()?;
        let raised = w.apply("Max", &[x, low]);
        Ok(vec![w.apply("Min", &[raised, high])])
    }
}

impl Export for SignedPower {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(vec![w.apply("Pow", &w.all_inputs())])
    }
}

impl Export for Dropout {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], ratio) = (w.inputs()?, w.scalar(DType::F32, self.probability)?);
        // Without a `training_mode` it passes its operand on.
        Ok(vec![w.apply("Dropout", &[x, ratio])])
    }
}

impl Export for SplitStream {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        // An exported dropout reads no stream, so any will do.
        Ok(w.inputs::<1>()?.into())
    }
}

impl Export for Uniform {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [positions] = w.inputs()?;
        let like = w.cast(positions, self.0);
        Ok(vec![w.apply("RandomUniformLike", &[like])])
    }
}

fn unary(w: &mut Writer<'_>, op: UnaryOp, x: Wire, dtype: DType) -> Result<Wire> {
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
        UnaryOp::NormalCdf => {
            let (root, half) = (w.scalar(dtype, 0.5f64.sqrt())?, w.scalar(dtype, 0.5)?);
            let scaled = w.apply("Mul", &[x, root]);
            let erf = w.apply("Erf", &[scaled]);
            ("Add", vec![w.apply("Mul", &[erf, half]), half])
        }
        UnaryOp::Trunc => {
            let zero = w.scalar(dtype, 0)?;
            let negative = w.apply("Less", &[x, zero]);
            ("Where", vec![negative, w.apply("Ceil", &[x]), w.apply("Floor", &[x])])
        }
        UnaryOp::Round => {
            let (whole, half) = (unary(w, UnaryOp::Trunc, x, dtype)?, w.scalar(dtype, 0.5)?);
            let (rest, sign) = (w.apply("Sub", &[x, whole]), w.apply("Sign", &[x]));
            let (rest, away) = (w.apply("Abs", &[rest]), w.apply("Add", &[whole, sign]));
            ("Where", vec![w.apply("GreaterOrEqual", &[rest, half]), away, whole])
        }
        UnaryOp::Cbrt => {
            let (size, third) = (w.apply("Abs", &[x]), w.scalar(dtype, 1.0 / 3.0)?);
            ("Mul", vec![w.apply("Sign", &[x]), w.apply("Pow", &[size, third])])
        }
        // `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels.
        UnaryOp::Expm1 => {
            let (one, half) = (w.scalar(dtype, 1)?, w.scalar(dtype, 0.5)?);
            let (halved, exp) = (w.apply("Mul", &[x, half]), w.apply("Exp", &[x]));
            ("Mul", vec![w.apply("Tanh", &[halved]), w.apply("Add", &[exp, one])])
        }
        // `log(1 + x)`, corrected by the share of `x` that survived the sum.
        UnaryOp::Log1p => {
            let one = w.scalar(dtype, 1)?;
            let sum = w.apply("Add", &[x, one]);
            let (log, kept) = (w.apply("Log", &[sum]), w.apply("Sub", &[sum, one]));
            let (ratio, exact) = (w.apply("Div", &[x, kept]), w.apply("Equal", &[x, kept]));
            let corrected = w.apply("Mul", &[log, ratio]);
            let large = w.apply("Where", &[exact, log, corrected]);
            ("Where", vec![w.apply("Equal", &[sum, one]), x, large])
        }
        _ => return Err(Error::NoExport),
    };
    Ok(w.apply(operator, &operands))
}

fn binary(w: &mut Writer<'_>, op: BinaryOp, xy: [Wire; 2], dtype: DType) -> Result<Wire> {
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
        _ => return composed_binary(w, op, xy, dtype),
    };
    Ok(w.apply(operator, &xy))
}

fn composed_binary(w: &mut Writer<'_>, op: BinaryOp, xy: [Wire; 2], dtype: DType) -> Result<Wire> {
    let [x, y] = xy;
    let (operator, operands) = match op {
        BinaryOp::NotEqual => ("Not", vec![w.apply("Equal", &xy)]),
        BinaryOp::BitXnor => ("BitwiseNot", vec![w.apply("BitwiseXor", &xy)]),
        BinaryOp::Mod => {
            let (rest, zero) = (binary(w, BinaryOp::Rem, xy, dtype)?, w.scalar(dtype, 0)?);
            let sign = w.apply("Sign", &[y]);
            let (signed, wrapped) = (w.apply("Mul", &[rest, sign]), w.apply("Add", &[rest, y]));
            ("Where", vec![w.apply("Less", &[signed, zero]), wrapped, rest])
        }
        BinaryOp::VarianceToInvStdDev => {
            let sum = w.apply("Add", &xy);
            ("Reciprocal", vec![w.apply("Sqrt", &[sum])])
        }
        BinaryOp::InvStdDevToVariance => {
            let square = w.apply("Mul", &[x, x]);
            ("Sub", vec![w.apply("Reciprocal", &[square]), y])
        }
        _ => return Err(Error::NoExport),
    };
    Ok(w.apply(operator, &operands))
}

/// An activation that has no opcode of its own.
fn activation(w: &mut Writer<'_>, function: Activation, x: Wire) -> Result<Wire> {
    let node = match function {
        Activation::LeakyRelu(alpha) => w.node("LeakyRelu", &[x]).float("alpha", alpha as f32),
        Activation::Elu(alpha) => w.node("Elu", &[x]).float("alpha", alpha as f32),
        Activation::HardSwish => w.node("HardSwish", &[x]),
        Activation::Softplus => w.node("Softplus", &[x]),
        _ => return Err(Error::NoExport),
    };
    Ok(node.output())
}
