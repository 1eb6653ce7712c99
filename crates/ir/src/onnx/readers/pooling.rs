//! Pools over a window or over the whole field, and the reverse of max pooling.

use ops_conv::{Pooling, Window};

use super::windows::{Sliding, field_of, sizes};
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::ops::pool::Pool;
use crate::{BinaryOp, Builder, DType, ReduceOp, Result, UnaryOp, Update, Value};

const NOTE: &str =
    "One to three spatial dimensions, and no `f64`. `auto_pad` never pads by less than 0.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("AveragePool", 1, average).note(NOTE),
    Operator::new("GlobalAveragePool", 1, |r| global(r, |b, x, dims| b.mean(x, dims))),
    Operator::new("GlobalLpPool", 2, global_norm),
    Operator::new("GlobalMaxPool", 1, |r| global(r, |b, x, dims| b.reduce(ReduceOp::Max, x, dims))),
    Operator::new("LpPool", 2, norm).note(NOTE),
    Operator::multiple("MaxPool", 1, maximum).note(NOTE),
    Operator::new("MaxUnpool", 9, unpool),
];

/// The two opsets are those that brought `ceil_mode` and `dilations`.
pub(super) fn window(r: &Reader<'_>, [rounds_since, dilates_since]: [i64; 2]) -> Result<Window> {
    let sliding = Sliding::read(r, None, r.opset() >= dilates_since)?;
    let window = sliding.with_padding(sliding.padding_of(&field_of(r)?));
    Ok(window.round_up(r.flag("ceil_mode", rounds_since, false)?))
}

fn exponent(r: &Reader<'_>) -> Result<f64> {
    let p: i64 = r.attribute_or("p", 2)?;
    require!(p > 0, "its attribute `p` is {p}, but must be at least 1");
    Ok(p as f64)
}

fn average(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], window) = (r.inputs()?, window(r, [10, 19])?);
    let counts_padding = r.flag("count_include_pad", 7, false)?;
    r.pool(if counts_padding { Pooling::AverageWithPadding } else { Pooling::Average }, x, &window)
}

fn norm(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], window, p) = (r.inputs()?, window(r, [18, 18])?, exponent(r)?);
    r.pool(Pooling::Lp(p), x, &window)
}

fn maximum(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let ([x], window) = (r.inputs()?, window(r, [10, 10])?);
    let (by_columns, dtype) = (r.flag("storage_order", 8, false)?, r.info(x)?.dtype());
    let floats = if matches!(dtype, DType::I8 | DType::U8) { r.cast(x, DType::F32)? } else { x };
    let op = Pool { pooling: Pooling::Max, window, has_positions: r.wants(1) };
    let mut outputs = r.apply(op, &[floats])?.to_vec();
    outputs[0] = r.cast(outputs[0], dtype)?;
    let Some(&(mut positions)) = outputs.get(1) else { return Ok(outputs) };

    let shape = r.shape(x)?;
    if by_columns {
        let (mut rest, field) = (positions, &shape[2..]);
        positions = r.full_like(rest, 0)?;
        for &size in field.iter().rev() {
            let (size, coordinate) =
                (size as i64, r.with_number(BinaryOp::Rem, rest, size.max(1) as i64)?);
            positions = r
                .with_number(BinaryOp::Mul, positions, size)
                .and_then(|it| r.add(it, coordinate))?;
            rest = r.with_number(BinaryOp::Div, rest, size.max(1))?;
        }
    }
    // ONNX counts from the start of the whole tensor.
    let planes = r.iota(DType::I64, [&shape[..2], &vec![1; shape.len() - 2]].concat())?;
    let starts =
        r.with_number(BinaryOp::Mul, planes, shape[2..].iter().product::<usize>() as i64)?;
    Ok(vec![outputs[0], r.add(positions, starts)?])
}

fn global(
    r: &mut Reader<'_>,
    reduce: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let [x] = r.inputs()?;
    let info = r.info(x)?.clone();
    require!(
        info.dtype().is_float() && info.rank() >= 2,
        "it takes a batch of channels of floats, not {info}"
    );
    let pooled = reduce(r, x, &Vec::from_iter(2..info.rank()))?;
    r.reshape_dims(pooled, 2..2, &vec![1; info.rank() - 2])
}

fn global_norm(r: &mut Reader<'_>) -> Result<Value> {
    let p = exponent(r)?;
    global(r, |b, x, dims| {
        b.computed_as(computed_in(b.info(x)?.dtype()), x, |b, x| {
            let powers =
                b.unary(UnaryOp::Abs, x).and_then(|it| b.with_number(BinaryOp::Pow, it, p))?;
            b.reduce(ReduceOp::Add, powers, dims)
                .and_then(|sum| b.with_number(BinaryOp::Pow, sum, 1.0 / p))
        })
    })
}

/// As in onnxruntime and PyTorch, the indices count within the result, whatever its shape.
fn unpool(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, indices], field) = (r.inputs()?, field_of(r)?);
    let (info, rank) = (r.info(x)?.clone(), field.len());
    require!(r.info(indices)?.shape() == info.shape(), "the indices must have the shape of {info}");
    let kernel = sizes(r, "kernel_shape", rank, 1)?;
    require!(kernel.is_some(), "it needs the attribute `kernel_shape`");
    let (kernel, strides) =
        (kernel.unwrap_or_default(), sizes(r, "strides", rank, 1)?.unwrap_or(vec![1; rank]));
    let pads = sizes(r, "pads", 2 * rank, 0)?.unwrap_or(vec![0; 2 * rank]);
    let side = |dim: usize| {
        (field[dim] as i64 - 1) * strides[dim] as i64 + kernel[dim] as i64
            - (pads[dim] + pads[rank + dim]) as i64
    };
    let inferred = info.shape()[..2].iter().map(|&size| size as i64).chain((0..rank).map(side));
    let shape = r.optional_ints(2)?.unwrap_or(inferred.collect());
    require!(
        shape.len() == info.rank() && shape.iter().all(|&size| size >= 0),
        "the result would have the shape {shape:?}, which must be {} sizes",
        info.rank()
    );
    let shape = Vec::from_iter(shape.iter().map(|&size| size as usize));
    let zeros = r.filled(&info.with_shape(&shape), 0)?;
    let [zeros, indices, x] = [zeros, indices, x].map(|it| r.flatten_dims(it, 0..info.rank()));
    let placed = r.scatter(Update::Replace, zeros?, indices?, x?, 0)?;
    r.reshape(placed, shape)
}
