//! Operators whose results have a size that depends on the data.

use super::axes::dim_of;
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::selection::distinct::DistinctRows;
use crate::ops::selection::suppression::Suppress;
use crate::{BinaryOp, Builder, DType, Op, Result, Size, Value};

const COUNTED: &str = "The data [decide its size](running-a-model.md#sizes-that-the-data-decide).";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Compress", 9, compress).note(COUNTED),
    Operator::new("NonMaxSuppression", 10, suppress).note(COUNTED).without_gradient(),
    Operator::new("NonZero", 9, non_zero).note(COUNTED).without_gradient(),
    Operator::multiple("Unique", 11, unique).note(COUNTED).without_gradient(),
];

/// The row-major positions at which `mask` is not zero. It may depend on `only_input`, or on all.
fn positions(r: &mut Reader<'_>, mask: Value, only_input: Option<usize>) -> Result<Value> {
    // Selections by one mask then have one count, and so are known to be equally long.
    let (key, selections) = ((r.body(), mask), r.selections());
    if let Some(&known) = selections.borrow().get(&key) {
        return Ok(known);
    }
    let ([positions, count], bound) = (r.true_positions(mask)?, r.info(mask)?.elements());
    let [positions] = r.first_rows([positions], (count, bound), only_input)?;
    selections.borrow_mut().insert(key, positions);
    Ok(positions)
}

/// For each dimension of `shape`, a row with that coordinate of each position.
fn coordinates(b: &mut Builder, mut positions: Value, shape: &[Size]) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    positions = b.reshape_dims(positions, 0..0, &[1])?;
    for size in shape.iter().rev() {
        rows.insert(0, b.with_size(BinaryOp::Rem, positions, &size.max(1))?);
        positions = b.with_size(BinaryOp::Div, positions, &size.max(1))?;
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
        None => Ok((r.reshape_to(x, [info.elements()])?, 0)),
    }
}

fn compress(r: &mut Reader<'_>) -> Result<Value> {
    let ((x, dim), mask) = (along_axis(r)?, r.input(1)?);
    let info = r.info(mask)?;
    require!((info.dtype(), info.rank()) == (DType::Bool, 1), "its condition is {info}, not bools");
    // As in onnxruntime, what passes the end of the axis is ignored.
    let len = info.elements().min(r.info(x)?.size(dim)?);
    let positions = r.narrow(mask, 0, 0, len).and_then(|mask| positions(r, mask, Some(1)))?;
    r.gather(x, positions, dim)
}

fn non_zero(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let (shape, positions) = (r.sizes(x)?, positions(r, x, Some(0))?);
    // As in onnxruntime, a scalar counts as a vector.
    let rows = coordinates(r, positions, &if shape.is_empty() { vec![1.into()] } else { shape })?;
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
    let [firsts, sizes] =
        r.first_rows([found[0], found[2]], (found[3], info.size(dim)?), Some(0))?;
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
    let (found, shape) = (apply_ahead(r, op, &[boxes, scores])?, r.sizes(scores)?);
    let (places, chosen) = (positions(r, found[1], None)?, r.flatten_dims(found[0], 0..3)?);
    let mut rows = coordinates(r, places, &shape)?;
    rows[2] = r.gather(chosen, places, 0).and_then(|boxes| r.reshape_dims(boxes, 0..0, &[1]))?;
    r.concat(&rows, 0).and_then(|rows| r.transpose(rows))
}
