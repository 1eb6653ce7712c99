//! Random numbers.

use std::f64::consts::TAU;

use super::axes::sizes_of;
use super::tables::float_type;
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::{BinaryOp, DType, Result, Size, UnaryOp, Value, ValueInfo};

const SEEDED: &str = "Its numbers follow from its `seed` and the setting `dropout_seed`, which \
                      starts at 0 and grows with each run. They are not another runtime's.";

const fn random(
    name: &'static str,
    since: i64,
    read: fn(&mut Reader<'_>) -> Result<Value>,
) -> Operator {
    Operator::new(name, since, read).note(SEEDED).without_gradient()
}

pub(super) const OPERATORS: &[Operator] = &[
    random("Bernoulli", 15, bernoulli),
    random("Multinomial", 7, multinomial),
    random("RandomNormal", 1, |r| normal(r, &stated(r)?)),
    random("RandomNormalLike", 1, |r| normal(r, &like(r)?)),
    random("RandomUniform", 1, |r| uniform(r, &stated(r)?)),
    random("RandomUniformLike", 1, |r| uniform(r, &like(r)?)),
];

/// The result that the attributes describe.
fn stated(r: &Reader<'_>) -> Result<ValueInfo> {
    let shape = sizes_of("the shape", r.attribute("shape")?)?;
    Ok(ValueInfo::new(r.attribute_or("dtype", DType::F32)?, shape))
}

/// The result that is shaped like the input.
fn like(r: &Reader<'_>) -> Result<ValueInfo> {
    let info = r.info(r.input(0)?)?;
    Ok(info.with_dtype(r.attribute_or("dtype", info.dtype())?))
}

/// New numbers from 0 up to 1, with the shape of `info` and the type that it is computed in.
fn draw(r: &mut Reader<'_>, info: &ValueInfo) -> Result<Value> {
    require!(info.dtype().is_float(), "it draws floats, not {info}; set its `dtype`");
    info.check_size()?;
    let seed = r.attribute_or("seed", 0f32)?;
    r.uniform(computed_in(info.dtype()), &info.sizes(), seed.to_bits())
}

/// `x * factor + offset`, as type `dtype`.
fn stretched(
    r: &mut Reader<'_>,
    x: Value,
    [factor, offset]: [f64; 2],
    dtype: DType,
) -> Result<Value> {
    let y = r.scale(x, factor).and_then(|y| r.with_number(BinaryOp::Add, y, offset))?;
    r.cast(y, dtype)
}

fn uniform(r: &mut Reader<'_>, info: &ValueInfo) -> Result<Value> {
    let (low, high) = (r.number("low", 0.0)?, r.number("high", 1.0)?);
    require!(low <= high, "its `low` of {low} must not be above its `high` of {high}");
    draw(r, info).and_then(|unit| stretched(r, unit, [high - low, low], info.dtype()))
}

/// Box and Muller's transform.
fn normal(r: &mut Reader<'_>, info: &ValueInfo) -> Result<Value> {
    let (mean, deviation) = (r.number("mean", 0.0)?, r.number("scale", 1.0)?);
    let above_zero = draw(r, info)?;
    let above_zero = stretched(r, above_zero, [-1.0, 1.0], computed_in(info.dtype()))?;
    let square = r.unary(UnaryOp::Log, above_zero).and_then(|log| r.scale(log, -2.0))?;
    let angle = draw(r, info).and_then(|turns| r.scale(turns, TAU))?;
    let (radius, cosine) = (r.unary(UnaryOp::Sqrt, square)?, r.unary(UnaryOp::Cos, angle)?);
    r.mul(radius, cosine).and_then(|y| stretched(r, y, [deviation, mean], info.dtype()))
}

fn bernoulli(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], result) = (r.inputs()?, like(r)?);
    let wide = computed_in(float_type(r, x)?);
    let (drawn, probability) = (draw(r, &result.with_dtype(wide))?, r.cast(x, wide)?);
    r.binary(BinaryOp::Less, drawn, probability).and_then(|y| r.cast(y, result.dtype()))
}

/// Finds each draw among the running sums of the probabilities, by bisection.
fn multinomial(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], samples) = (r.inputs()?, r.attribute_or("sample_size", 1usize)?);
    let (dtype, info) = (r.attribute_or("dtype", DType::I32)?, r.info(x)?.clone());
    float_type(r, x)?;
    require!(matches!(dtype, DType::I32 | DType::I64), "its `dtype` is {dtype}, not i32 or i64");
    require!(
        info.rank() == 2 && info.dim(1)? > 0,
        "it takes log-probabilities [batch, classes] with at least one class, not {info}"
    );
    let (classes, result) =
        (info.dim(1)?, ValueInfo::sized(DType::F64, [info.size(0)?, Size::from(samples)]));
    let probabilities = r.cast(x, DType::F64).and_then(|x| r.softmax(x, 1))?;
    let sums = r.cumsum(probabilities, 1)?;
    let (drawn, total) = (draw(r, &result)?, r.narrow(sums, 1, classes - 1, 1)?);
    let target = r.mul(drawn, total)?;

    // The answer is among the `candidates` classes from `first` on.
    let (mut first, mut candidates) = (r.filled(&result.with_dtype(DType::I64), 0)?, classes);
    while candidates > 1 {
        let half = candidates / 2;
        let probe = r.with_number(BinaryOp::Add, first, half - 1)?;
        let sum = r.gather_elements(sums, probe, 1)?;
        let is_later = r.binary(BinaryOp::LessEqual, sum, target)?;
        first = r
            .with_number(BinaryOp::Add, first, half)
            .and_then(|it| r.select(is_later, it, first))?;
        candidates -= half;
    }
    r.cast(first, dtype)
}
