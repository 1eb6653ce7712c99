//! Normalisations that have no weights.

use super::axes::dims_of;
use super::tables::float_type;
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::ops::pad::Padding;
use crate::ops::reduce::kept_shape;
use crate::{BinaryOp, Builder, ReduceOp, Result, UnaryOp, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("LRN", 1, local_response),
    Operator::new("LpNormalization", 1, lp_norm),
    Operator::new("MeanVarianceNormalization", 9, mean_variance),
];

fn local_response(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], size) = (r.inputs()?, r.attribute::<usize>("size")?);
    let [alpha, beta, bias] =
        [r.number("alpha", 1e-4)?, r.number("beta", 0.75)?, r.number("bias", 1.0)?];
    require!(size > 0, "its `size` is 0, but must be at least 1");
    let (wide, channels) = (computed_in(float_type(r, x)?), r.info(x)?.dim(1)?);
    let reach = [(size - 1) / 2, size / 2].map(|reach| reach.min(channels.saturating_sub(1)));
    r.computed_as(wide, x, |b, x| {
        let (squares, zero) = (b.unary(UnaryOp::Square, x)?, b.scalar(wide, 0)?);
        let squares = b.pad(squares, 1, reach.map(Into::into), Padding::Constant(zero))?;
        let sums = running_sums(b, squares, reach[0] + 1 + reach[1])?;
        let base = b.scale(sums, alpha / size as f64)?;
        let base = b.with_number(BinaryOp::Add, base, bias)?;
        b.with_number(BinaryOp::Pow, base, -beta).and_then(|factor| b.mul(x, factor))
    })
}

/// The sum of every run of `len` channels, in a number of steps that is logarithmic in `len`.
fn running_sums(b: &mut Builder, x: Value, len: usize) -> Result<Value> {
    if len == 1 {
        return Ok(x);
    }
    let (count, halves) = (b.info(x)?.dim(1)? + 1 - len, running_sums(b, x, len / 2)?);
    let (first, second) = (b.narrow(halves, 1, 0, count)?, b.narrow(halves, 1, len / 2, count)?);
    let sums = b.add(first, second)?;
    match len % 2 {
        0 => Ok(sums),
        _ => b.narrow(x, 1, len - 1, count).and_then(|last| b.add(sums, last)),
    }
}

fn lp_norm(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], p) = (r.inputs()?, r.attribute_or("p", 2i64)?);
    require!(matches!(p, 1 | 2), "its attribute `p` is {p}, but must be 1 or 2");
    let (dim, wide) = (r.axis(x, -1)?, computed_in(float_type(r, x)?));
    r.computed_as(wide, x, |b, x| {
        let powers = b.unary(if p == 1 { UnaryOp::Abs } else { UnaryOp::Square }, x)?;
        let sums = b.reduce(ReduceOp::Add, powers, [dim])?;
        // A vector of zeros stays as it is.
        let [sums, _] = b.zeros_apart(sums)?;
        let norms = if p == 1 { sums } else { b.unary(UnaryOp::Sqrt, sums)? };
        b.reshape_dims(norms, dim..dim, &[1]).and_then(|norms| b.div(x, norms))
    })
}

fn mean_variance(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let (info, wide) = (r.info(x)?.clone(), computed_in(float_type(r, x)?));
    let dims = match r.attribute_or::<&[i64]>("axes", &[0, 2, 3])? {
        [] => (0..info.rank()).collect(),
        axes => dims_of(axes, info.rank())?,
    };
    let epsilon = if r.opset() < 29 { 1e-9 } else { r.number("epsilon", 1e-9)? };
    let mean = |b: &mut Builder, x| {
        b.mean(x, &dims).and_then(|mean| b.reshape_to(mean, kept_shape(&info, &dims)))
    };
    r.computed_as(wide, x, |b, x| {
        let centred = mean(b, x).and_then(|mean| b.sub(x, mean))?;
        let variance = b.unary(UnaryOp::Square, centred).and_then(|squares| mean(b, squares))?;
        let deviation = b.unary(UnaryOp::Sqrt, variance)?;
        b.with_number(BinaryOp::Add, deviation, epsilon).and_then(|it| b.div(centred, it))
    })
}
