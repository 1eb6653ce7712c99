//! Operators whose results have a size that depends on the data.

use super::axes::dim_of;
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::selection::distinct::DistinctRows;
use crate::ops::selection::suppression::Suppress;
use crate::{BinaryOp, Builder, DType, Op, Result, Value};

const SPECIALISED: &str = "The graph is specialised on the values that decide its size.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Compress", 9, compress).note(SPECIALISED),
    Operator::new("NonMaxSuppression", 10, suppress).note(SPECIALISED).without_gradient(),
    Operator::new("NonZero", 9, non_zero).note(SPECIALISED).without_gradient(),
    Operator::multiple("Unique", 11, unique).note(SPECIALISED).without_gradient(),
];

/// The row-major positions at which `mask` is not zero. It may depend on `only_input`, or on all.
fn positions(r: &mut Reader<'_>, mask: Value, only_input: Option<usize>) -> Result<Value> {
    let [positions, count] = r.true_positions(mask)?;
    let count = r.computed_size(count, only_input)?;
    r.slice(positions, 0, 0..count)
}

/// For each dimension of `shape`, a row with that coordinate of each position.
fn coordinates(b: &mut Builder, mut positions: Value, shape: &[usize]) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    positions = b.reshape_dims(positions, 0..0, &[1])?;
    for &size in shape.iter().rev() {
        rows.insert(0, b.with_number(BinaryOp::Rem, positions, size.max(1))?);
        positions = b.with_number(BinaryOp::Div, positions, size.max(1))?;
    }
    Ok(rows)
}

/// The outputs of `op`, as constants once the graph is specialised, so that it can be written out.
fn apply_ahead(b: &mut Builder, op: impl Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let outputs = b.apply(op, inputs)?.into_iter();
    outputs.map(|it| b.needed_ahead(it)?.map_or(Ok(it), |data| b.constant(data))).collect()
}

/// The first input and the dimension that `axis` names, or else that input as a vector.
fn along_axis(r: &mut Reader<'_>) -> Result<(Value, usize)> {
    let x = r.input(0)?;
    let info = r.info(x)?.clone();
    match r.optional_attribute("axis")? {
        Some(axis) => Ok((x, dim_of(axis, info.rank())?)),
        None => Ok((r.reshape(x, [info.len()])?, 0)),
    }
}

fn compress(r: &mut Reader<'_>) -> Result<Value> {
    let ((x, dim), mask) = (along_axis(r)?, r.input(1)?);
    let info = r.info(mask)?;
    require!((info.dtype(), info.rank()) == (DType::Bool, 1), "its condition is {info}, not bools");
    // As in onnxruntime, what passes the end of the axis is ignored.
    let len = info.len().min(r.info(x)?.dim(dim)?);
    let positions = r.slice(mask, 0, 0..len).and_then(|mask| positions(r, mask, Some(1)))?;
    r.gather(x, positions, dim)
}

fn non_zero(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let (shape, positions) = (r.shape(x)?, positions(r, x, Some(0))?);
    // As in onnxruntime, a scalar counts as a vector.
    let rows = coordinates(r, positions, if shape.is_empty() { &[1] } else { &shape })?;
    r.concat(&rows, 0)
}

fn unique(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let ((x, dim), is_sorted) = (along_axis(r)?, r.flag("sorted", 11, true)?);
    let info = r.info(x)?.clone();
    let dtype = match info.dtype() {
        DType::U64 => DType::U64,
        dtype if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let order = Vec::from_iter([dim].into_iter().chain((0..info.rank()).filter(|&it| it != dim)));
    let rows = r.permute(x, order).and_then(|rows| r.flatten_dims(rows, 1..info.rank()))?;
    let rows = r.cast(rows, dtype)?;
    let found = apply_ahead(r, DistinctRows { dtype, is_sorted }, &[rows])?;
    let count = r.computed_size(found[3], Some(0))?;
    let (firsts, sizes) = (r.slice(found[0], 0, 0..count)?, r.slice(found[2], 0, 0..count)?);
    Ok(vec![r.gather(x, firsts, dim)?, firsts, found[1], sizes])
}

fn suppress(r: &mut Reader<'_>) -> Result<Value> {
    let [boxes, scores] = r.inputs()?;
    let [most_boxes, most_overlap, least_score] =
        [2, 3, 4].map(|index| r.optional_input(index).map(|_| r.float(index)).transpose());
    let most_overlap = most_overlap?.unwrap_or(0.0) as f32;
    require!(
        (0.0..=1.0).contains(&most_overlap),
        "its `iou_threshold` is {most_overlap}, outside 0 to 1"
    );
    let op = Suppress {
        is_centred: r.flag("center_point_box", 10, false)?,
        most_boxes: most_boxes?.unwrap_or(0.0) as usize,
        most_overlap,
        least_score: least_score?.map(|score| score as f32),
    };
    let (found, shape) = (apply_ahead(r, op, &[boxes, scores])?, r.shape(scores)?);
    let (places, chosen) = (positions(r, found[1], None)?, r.flatten_dims(found[0], 0..3)?);
    let mut rows = coordinates(r, places, &shape)?;
    rows[2] = r.gather(chosen, places, 0).and_then(|boxes| r.reshape_dims(boxes, 0..0, &[1]))?;
    r.concat(&rows, 0).and_then(|rows| r.transpose(rows))
}
