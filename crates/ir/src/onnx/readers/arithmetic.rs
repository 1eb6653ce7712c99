//! Element-wise arithmetic, comparisons and casts.

use ops_elementwise::{BinaryOp, Scalar, UnaryOp};
use ops_reduce::ReduceOp;
use tilegraph::DType;

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::arithmetic::SignedPower;
use crate::ops::quantise::bounds;
use crate::{Builder, Result, Value};

/// Declares an operator that is one opcode.
macro_rules! opcode {
    ($name:literal, $since:literal, UnaryOp::$op:ident) => {
        Operator::new($name, $since, |r| unary(r, UnaryOp::$op))
    };
    ($name:literal, $since:literal, BinaryOp::$op:ident) => {
        Operator::new($name, $since, |r| binary(r, BinaryOp::$op))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    opcode!("Abs", 6, UnaryOp::Abs),
    opcode!("Acos", 7, UnaryOp::Acos),
    opcode!("Acosh", 9, UnaryOp::Acosh),
    opcode!("Add", 7, BinaryOp::Add),
    opcode!("And", 7, BinaryOp::And).without_gradient(),
    opcode!("Asin", 7, UnaryOp::Asin),
    opcode!("Asinh", 9, UnaryOp::Asinh),
    opcode!("Atan", 7, UnaryOp::Atan),
    opcode!("Atanh", 9, UnaryOp::Atanh),
    Operator::new("BitShift", 11, shift).without_gradient(),
    opcode!("BitwiseAnd", 18, BinaryOp::BitAnd).without_gradient(),
    opcode!("BitwiseNot", 18, UnaryOp::BitNot).without_gradient(),
    opcode!("BitwiseOr", 18, BinaryOp::BitOr).without_gradient(),
    opcode!("BitwiseXor", 18, BinaryOp::BitXor).without_gradient(),
    Operator::new("Cast", 6, |r| r.attribute("to").and_then(|dtype| cast(r, dtype)))
        .note("A float that an integer type cannot hold saturates, and NaN gives 0."),
    Operator::new("CastLike", 15, |r| {
        let dtype = r.info(r.input(1)?)?.dtype();
        cast(r, dtype)
    }),
    opcode!("Ceil", 6, UnaryOp::Ceil),
    Operator::new("Clip", 6, clip),
    opcode!("Cos", 7, UnaryOp::Cos),
    opcode!("Cosh", 9, UnaryOp::Cosh),
    opcode!("Div", 7, BinaryOp::Div).note("An integer divided by 0 gives 0."),
    opcode!("Equal", 7, BinaryOp::Equal).without_gradient(),
    Operator::new("Erf", 9, erf),
    opcode!("Exp", 6, UnaryOp::Exp),
    opcode!("Floor", 6, UnaryOp::Floor),
    opcode!("Greater", 7, BinaryOp::Greater).without_gradient(),
    opcode!("GreaterOrEqual", 12, BinaryOp::GreaterEqual).without_gradient(),
    Operator::new("IsInf", 10, is_inf).without_gradient(),
    opcode!("IsNaN", 9, UnaryOp::IsNan).without_gradient(),
    opcode!("Less", 7, BinaryOp::Less).without_gradient(),
    opcode!("LessOrEqual", 12, BinaryOp::LessEqual).without_gradient(),
    opcode!("Log", 6, UnaryOp::Log),
    Operator::new("Max", 6, |r| combine_all(r, BinaryOp::Max)),
    Operator::new("Mean", 6, mean),
    Operator::new("Min", 6, |r| combine_all(r, BinaryOp::Min)),
    Operator::new("Mod", 10, |r| {
        binary(r, if r.flag("fmod", 10, false)? { BinaryOp::Rem } else { BinaryOp::Mod })
    }),
    opcode!("Mul", 7, BinaryOp::Mul),
    opcode!("Neg", 6, UnaryOp::Neg),
    opcode!("Not", 1, UnaryOp::Not).without_gradient(),
    opcode!("Or", 7, BinaryOp::Or).without_gradient(),
    Operator::new("Pow", 7, pow).note("An integer to a negative power is rounded towards zero."),
    opcode!("Reciprocal", 6, UnaryOp::Reciprocal),
    opcode!("Round", 11, UnaryOp::RoundEven),
    Operator::new("Sign", 9, sign),
    opcode!("Sin", 7, UnaryOp::Sin),
    opcode!("Sinh", 9, UnaryOp::Sinh),
    opcode!("Sqrt", 6, UnaryOp::Sqrt),
    opcode!("Sub", 7, BinaryOp::Sub),
    Operator::new("Sum", 6, |r| combine_all(r, BinaryOp::Add)),
    opcode!("Tan", 7, UnaryOp::Tan),
    Operator::new("Where", 9, |r| {
        let [condition, then, otherwise] = r.inputs()?;
        r.select(condition, then, otherwise)
    }),
    opcode!("Xor", 7, BinaryOp::NotEqual).without_gradient(),
];

pub(super) fn unary(r: &mut Reader<'_>, op: UnaryOp) -> Result<Value> {
    let [x] = r.inputs()?;
    r.unary(op, x)
}

fn binary(r: &mut Reader<'_>, op: BinaryOp) -> Result<Value> {
    let [x, y] = r.inputs()?;
    r.binary(op, x, y)
}

fn combine_all(r: &mut Reader<'_>, op: BinaryOp) -> Result<Value> {
    let (first, all) = (r.input(0)?, r.all_inputs()?);
    all[1..].iter().try_fold(first, |x, &y| r.binary(op, x, y))
}

fn mean(r: &mut Reader<'_>) -> Result<Value> {
    let (first, all) = (r.input(0)?, r.all_inputs()?);
    let dtype = r.info(first)?.dtype();
    let suits = dtype.is_float() && r.graph().infos(&all).iter().all(|x| x.dtype() == dtype);
    require!(suits, "it takes floats of one type");
    let wide = crate::graph::formula::computed_in(dtype);
    r.computed_as(wide, first, |b, mut sum| {
        for &x in &all[1..] {
            sum = b.cast(x, wide).and_then(|x| b.add(sum, x))?;
        }
        b.with_number(BinaryOp::Div, sum, all.len() as f64)
    })
}

fn cast(r: &mut Reader<'_>, dtype: DType) -> Result<Value> {
    let saturates = r.flag("saturate", 19, true)?;
    // It concerns only a type that is refused.
    if r.opset() >= 24 {
        r.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())])?;
    }
    let [mut x] = r.inputs()?;
    if let Some([low, high]) = bounds(dtype).filter(|_| saturates && dtype.is_fp8()) {
        let wide = crate::graph::formula::computed_in(r.info(x)?.dtype());
        let (wide, low, high) = (r.cast(x, wide)?, r.scalar(wide, low)?, r.scalar(wide, high)?);
        x = r.clamp(wide, low, high)?;
    }
    r.cast(x, dtype)
}

fn clip(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let dtype = r.info(x)?.dtype();
    let both = |greatest: f64| [-greatest, greatest].map(Scalar::from);
    let (given, defaults) = match (r.opset(), dtype) {
        (..11, _) => {
            let bounds = [r.number("min", f32::MIN)?, r.number("max", f32::MAX)?];
            ([None; 2], bounds.map(Scalar::from))
        }
        (_, dtype) => (
            [r.optional_scalar(1)?, r.optional_scalar(2)?],
            match dtype {
                DType::F16 => both(65504.0),
                DType::BF16 => both(f32::from_bits(0x7f7f_0000).into()),
                DType::F32 => both(f32::MAX.into()),
                DType::F64 => both(f64::MAX),
                _ => [ReduceOp::Max, ReduceOp::Min].map(|op| op.identity(dtype)),
            },
        ),
    };
    let [low, high] = [0, 1].map(|i| given[i].map_or_else(|| r.scalar(dtype, defaults[i]), Ok));
    r.clamp(x, low?, high?)
}

fn erf(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let dtype = r.info(x)?.dtype();
    let float = if dtype.is_integer() { DType::F32 } else { dtype };
    r.computed_as(float, x, |b, x| b.unary(UnaryOp::Erf, x))
}

fn is_inf(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let infinite = r.unary(UnaryOp::IsInf, x)?;
    match [r.flag("detect_negative", 10, true)?, r.flag("detect_positive", 10, true)?] {
        [true, true] => Ok(infinite),
        [true, false] => r.with_number(BinaryOp::Equal, x, f64::NEG_INFINITY),
        [false, true] => r.with_number(BinaryOp::Equal, x, f64::INFINITY),
        [false, false] => r.full_like(infinite, 0),
    }
}

fn pow(r: &mut Reader<'_>) -> Result<Value> {
    let [x, y] = r.inputs()?;
    let (base, exponent) = (r.info(x)?.dtype(), r.info(y)?.dtype());
    let common = if base == exponent || holds_exactly(r, base, y)? {
        base
    } else if base.is_float() || exponent.is_float() {
        DType::F64
    } else if base.is_signed_integer() || exponent.is_signed_integer() {
        DType::I64
    } else {
        DType::U64
    };
    let y = r.cast(y, common)?;
    r.computed_as(common, x, |b, x| match common.is_signed_integer() {
        true => b.apply_one(SignedPower, &[x, y]),
        false => b.binary(BinaryOp::Pow, x, y),
    })
}

/// Whether `x` is one constant that the float type `dtype` holds.
fn holds_exactly(b: &Builder, dtype: DType, x: Value) -> Result<bool> {
    let constant = b.graph().constant(x).filter(|data| dtype.is_float() && data.info().len() == 1);
    let Some(data) = constant else { return Ok(false) };
    let number = data.load()?.to_f64()[0];
    Ok(Scalar::from(number).cast(dtype).to_f64() == number)
}

fn shift(r: &mut Reader<'_>) -> Result<Value> {
    r.attribute::<&str>("direction")?;
    let signed = r.info(r.input(0)?)?.dtype().is_signed_integer();
    let right = if signed { BinaryOp::ShiftRightSigned } else { BinaryOp::ShiftRight };
    binary(r, r.choice("direction", &[("LEFT", BinaryOp::ShiftLeft), ("RIGHT", right)])?)
}

fn sign(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let sign = r.unary(UnaryOp::Sign, x)?;
    if !r.info(x)?.dtype().is_float() {
        return Ok(sign);
    }
    // The opcode gives 0 for NaN.
    let is_nan = r.unary(UnaryOp::IsNan, x)?;
    r.select(is_nan, x, sign)
}
