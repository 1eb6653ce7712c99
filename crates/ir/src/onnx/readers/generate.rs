//! Operators that make a tensor from a few numbers.

use ops_elementwise::{BinaryOp, Scalar};
use tilegraph::DType;

use super::axes::{dim_of, not_negative, sizes_of};
use crate::error::require;
use crate::graph::formula;
use crate::onnx::{Operator, Reader};
use crate::ops::elementwise::Cast;
use crate::ops::generate::Iota;
use crate::ops::integers;
use crate::{Data, Result, Size, Value, ValueInfo};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ConstantOfShape", 9, constant_of_shape).without_gradient(),
    Operator::new("EyeLike", 9, eye_like).without_gradient(),
    Operator::new("OneHot", 9, one_hot),
    Operator::new("Range", 11, range).without_gradient(),
    Operator::new("Trilu", 14, trilu),
];

fn constant_of_shape(r: &mut Reader<'_>) -> Result<Value> {
    let shape = not_negative("the shape", r.size_list("shape", 9, 0)?)?;
    let value = r.attribute_or("value", Data::scalar(DType::F32, 0)?)?;
    require!(value.info().len() == 1, "its value must be one element, not {}", value.info());
    let value = r.constant(value).and_then(|value| r.reshape(value, []))?;
    r.expand(value, shape)
}

fn one_hot(r: &mut Reader<'_>) -> Result<Value> {
    let [indices, _, values] = r.inputs()?;
    let depth = sizes_of("the depth", &[r.float(1)? as i64])?[0];
    require!(r.shape(values)?[..] == [2], "its values must be two, not {}", r.info(values)?);
    let rank = r.info(indices)?.rank() + 1;
    let dim = dim_of(r.attribute_or("axis", -1)?, rank)?;
    let mut shape = vec![1; rank - dim];
    shape[0] = depth;
    let classes = r.iota(DType::I64, shape)?;

    let mut indices = r.cast(indices, DType::I64)?;
    if r.opset() >= 11 {
        let negative = r.with_number(BinaryOp::Less, indices, 0)?;
        let wrapped = r.with_number(BinaryOp::Add, indices, depth as i64)?;
        indices = r.select(negative, wrapped, indices)?;
    }
    let indices = r.reshape_dims(indices, dim..dim, &[1])?;
    let hot = r.binary(BinaryOp::Equal, indices, classes)?;
    let (off, on) = (r.slice(values, 0, 0..1)?, r.slice(values, 0, 1..2)?);
    r.select(hot, on, off)
}

fn range(r: &mut Reader<'_>) -> Result<Value> {
    let dtype = r.info(r.input(0)?)?.dtype();
    let alike =
        r.graph().infos(&r.inputs::<3>()?).iter().all(|x| (x.dtype(), x.len()) == (dtype, 1));
    require!(alike && dtype != DType::Bool, "it takes three single numbers of one type");
    if r.opset() >= 27 {
        r.optional_attribute::<DType>("stash_type")?;
    }
    let wide = if dtype.is_float() { formula::computed_in(dtype) } else { dtype };
    let (len, [is_step_one, starts_at_zero]) = match varying_range(r)? {
        Some([start, limit, delta]) => {
            let len = ((limit - &start).max(0) + (&delta - 1)).divided_by(&delta);
            (len, [delta == 1, start == 0])
        }
        None => (fixed_range_len(r, wide)?.into(), [r.float(2)? == 1.0, r.float(0)? == 0.0]),
    };
    let mut y = r.apply_one(Iota(ValueInfo::sized(wide, [len])), &[])?;
    for (op, index, is_idle) in
        [(BinaryOp::Mul, 2, is_step_one), (BinaryOp::Add, 0, starts_at_zero)]
    {
        if !is_idle {
            let number = r.input(index).and_then(|number| r.reshape(number, []))?;
            y = r.cast(number, wide).and_then(|number| r.binary(op, y, number))?;
        }
    }
    r.cast(y, dtype)
}

/// The start, limit and step of a range that rises by whole numbers, if any of them varies.
fn varying_range(r: &Reader<'_>) -> Result<Option<[Size; 3]>> {
    // Whole numbers up to this are exact in `f32`.
    const EXACT: usize = 1 << 24;
    let graph = r.graph();
    let whole = |value: Value| match (graph[value].info.dtype(), graph.constant(value)) {
        (DType::F32 | DType::F64, Some(data)) => {
            let number = data.load().ok()?.to_f64()[0];
            (number.fract() == 0.0 && number.abs() < EXACT as f64)
                .then(|| Size::signed(number as i64))
        }
        (DType::F32 | DType::F64, None) => {
            let cast = graph.producer(value).filter(|node| node.op_as::<Cast>().is_some())?;
            graph
                .sizes_in(cast.inputs[0])?
                .pop()
                .filter(|it| !it.is_negative() && it.is_at_most(EXACT))
        }
        _ => graph.sizes_in(value)?.pop(),
    };
    let [Some(start), Some(limit), Some(delta)] = r.inputs()?.map(whole) else { return Ok(None) };
    let suits = (start.varies() || limit.varies()) && !delta.is_at_most(0);
    Ok(suits.then_some([start, limit, delta]))
}

fn fixed_range_len(r: &mut Reader<'_>, wide: DType) -> Result<usize> {
    let [start, limit, delta] = [r.float(0)?, r.float(1)?, r.float(2)?];
    require!(delta != 0.0, "its step cannot be 0");
    let mut exact = Vec::new();
    for index in 0..3 {
        exact.extend(integers::read(&*r.elements(index)?.load()?)?.unwrap_or_default());
    }
    let len = match exact[..] {
        [start, limit, delta] => ((limit - start + delta - delta.signum()) / delta) as f64,
        _ => (Scalar::from(limit - start).cast(wide).to_f64() / delta).ceil(),
    };
    require!(!len.is_nan(), "no number of steps of {delta} leads from {start} to {limit}");
    Ok(len as usize)
}

fn trilu(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let info = r.info(x)?.clone();
    require!(info.rank() >= 2, "{info} is not a matrix");
    let diagonal = diagonals(r, &info)?;
    let edge = r.optional_scalar(1)?.map_or_else(|| r.scalar(DType::I64, 0), Ok)?;
    let op = if r.flag("upper", 14, true)? { BinaryOp::GreaterEqual } else { BinaryOp::LessEqual };
    let (kept, zero) = (r.binary(op, diagonal, edge)?, r.scalar(info.dtype(), 0)?);
    r.select(kept, x, zero)
}

fn eye_like(r: &mut Reader<'_>) -> Result<Value> {
    let info = r.info(r.input(0)?)?.clone();
    require!(info.rank() == 2, "{info} is not a matrix");
    let (k, dtype) = (r.attribute_or("k", 0i64)?, r.attribute_or("dtype", info.dtype())?);
    let is_on = diagonals(r, &info).and_then(|it| r.with_number(BinaryOp::Equal, it, k))?;
    r.cast(is_on, dtype)
}

/// The column less the row, for each position of the last two dimensions of `matrices`.
fn diagonals(r: &mut Reader<'_>, matrices: &ValueInfo) -> Result<Value> {
    let last = matrices.rank() - 1;
    let (row, column) = (r.range(matrices.size(last - 1)?)?, r.range(matrices.size(last)?)?);
    r.reshape_dims(row, 1..1, &[1]).and_then(|row| r.sub(column, row))
}
