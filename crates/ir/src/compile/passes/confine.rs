//! Leaves only nodes that [capacities](super::capacity) can be given to.
//!
//! Those treat rows alone, only move elements, or allow for an extent along the first dimension. An
//! operator that sums along a varying dimension is given a longer, fixed one, padded with a number
//! that changes nothing. Any other operator pins the sizes that it meets.

use ops_elementwise::{BinaryOp, Scalar};
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::capacity::rounded_up;
use super::rows::RowLayout;
use super::rows::rules::Rule;
use super::{duplicates, prune};
use crate::graph::formula::computed_in;
use crate::graph::{BodyId, Node, Values};
use crate::ops::append::Append;
use crate::ops::attention::Attention;
use crate::ops::cumsum::CumSum;
use crate::ops::generate::Iota;
use crate::ops::live::TakeRows;
use crate::ops::lookup::{Gather, Scatter};
use crate::ops::matmul::MatMul;
use crate::ops::narrow::FirstRows;
use crate::ops::pad::Padding;
use crate::ops::quantise::ValueRange;
use crate::ops::reduce::{Mean, Reduce};
use crate::ops::sequences::EqualSequences;
use crate::ops::shape::Detach;
use crate::ops::sizes::SizeTensor;
use crate::ops::softmax::Softmax;
use crate::ops::view::{Broadcast, Concat, Permute, Reshape};
use crate::{Builder, Graph, Result, SessionOptions, Size, Value};

/// The least size that a dimension is padded to.
const LEAST_PADDED: usize = 64;

/// Sizes are pinned where padding, or room for a count, would multiply a tensor by more than this.
/// Tensors of up to the two numbers of elements below are too small for that to matter.
const MOST_GROWTH: usize = 8;
const FREE_PADDED_ELEMENTS: usize = 1 << 20;
const FREE_COUNTED_ELEMENTS: usize = 1 << 24;

pub(crate) fn run(graph: &mut Graph) -> Result<()> {
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        if !node.varies(b.graph()) {
            return Ok(None);
        }
        let first_new = b.graph().values().len();
        let may_vary = b.body() == BodyId::MAIN && has_room_for_counts(b.graph(), &node);
        let mut confined = if may_vary { confine(b, &node)? } else { Outcome::Pinned };
        if is_wasteful(b.graph(), &node, first_new) {
            confined = Outcome::Pinned;
        }
        Ok(match confined {
            Outcome::Kept => None,
            Outcome::Replaced(outputs) => Some(outputs),
            Outcome::Pinned => {
                tracing::debug!("{} pins its sizes", b.graph().describe_node(id));
                node.pin(b.graph());
                None
            }
        })
    })?;
    duplicates::run(graph, &SessionOptions::new())?;
    prune::run(graph, &SessionOptions::new())
}

fn most_elements(graph: &Graph, values: impl Iterator<Item = Value>) -> Size {
    values.fold(0.into(), |sum, value| sum + graph[value].info.elements().bound())
}

/// Whether it is worth keeping room for the most that the counts in a node's results could be.
fn has_room_for_counts(graph: &Graph, node: &Node) -> bool {
    let has_count = |&value: &Value| graph.sizes_of(value).iter().any(Size::has_count);
    let mut counted = node.outputs.iter().copied().filter(has_count).peekable();
    counted.peek().is_none() || {
        let given = most_elements(graph, graph.main().inputs.iter().copied());
        most_elements(graph, counted).is_at_most(given * MOST_GROWTH + FREE_COUNTED_ELEMENTS)
    }
}

/// Whether padding has made any of the values from `first_new` on far larger than the node's own.
fn is_wasteful(graph: &Graph, node: &Node, first_new: usize) -> bool {
    let new = || graph.values().skip(first_new);
    if !new().any(|value| graph.made_by::<Concat>(value).is_some()) {
        return false;
    }
    let own = most_elements(graph, node.inputs.iter().chain(&node.outputs).copied());
    let limit = own * MOST_GROWTH + FREE_PADDED_ELEMENTS;
    !new().all(|value| graph[value].info.elements().bound().is_at_most(&limit))
}

enum Outcome {
    Kept,
    Replaced(Values),
    Pinned,
}

impl From<Value> for Outcome {
    fn from(output: Value) -> Self {
        Self::Replaced(Values::from_slice(&[output]))
    }
}

fn confine(b: &mut Builder, node: &Node) -> Result<Outcome> {
    let (graph, x) = (b.graph(), &node.inputs[..]);
    let is_empty = |&value: &Value| graph.sizes_of(value).iter().any(|size| *size == 0);
    if node.outputs.iter().all(is_empty) && node.overwrites.is_empty() {
        let outputs = node.outputs.iter().map(|&output| b.full_like(output, 0));
        return outputs.collect::<Result<_>>().map(Outcome::Replaced);
    }
    if let Some(&Concat { dim }) = node.op_as() {
        let parts = Vec::from_iter(x.iter().copied().filter(|part| !is_empty(part)));
        return Ok(if parts.len() < x.len() {
            b.concat(&parts, dim)?.into()
        } else {
            Outcome::Kept
        });
    }
    if x.iter().chain(&node.outputs).any(is_empty) {
        return Ok(Outcome::Pinned);
    }
    let is_rule = |lead: usize| {
        graph[x[lead]].info.varies()
            && Rule::find(graph, node, lead, &RowLayout::of_varying(&graph.sizes_of(x[lead])))
                .is_some()
    };
    if only_moves(node)
        || super::rows::rules::is_row_wise_formula(graph, node)
        || node.op_as::<Iota>().is_some()
        || node.op_as::<SizeTensor>().is_some()
        || node.op_as::<FirstRows>().is_some()
        || node.op_as::<TakeRows>().is_some()
        || node.op_as::<Append>().is_some()
        || node.op_as::<ValueRange>().is_some()
            && !graph.sizes_of(x[0]).iter().skip(1).any(Size::varies)
        || (0..x.len()).any(is_rule)
    {
        return Ok(Outcome::Kept);
    }
    if let Some(EqualSequences([count, length])) = node.op_as() {
        let offsets =
            b.range(count).and_then(|numbers| b.with_size(BinaryOp::Mul, numbers, length))?;
        let lengths = b.size_value(length).and_then(|length| b.expand(length, [count.clone()]))?;
        Ok(Outcome::Replaced(Values::from_slice(&[offsets, lengths])))
    } else if let Some(&attention) = node.op_as() {
        flatten_masks(b, attention, x)
    } else if let Some(Reduce { op, dims }) = node.op_as() {
        reduce(b, *op, x[0], dims).map(Into::into)
    } else if let Some(Mean { dims }) = node.op_as() {
        let (wide, sizes) = (computed_in(b.info(x[0])?.dtype()), b.sizes(x[0])?);
        let count = Size::product(dims.iter().map(|&dim| &sizes[dim]));
        let mean = |b: &mut Builder, x| {
            reduce(b, ReduceOp::Add, x, dims)
                .and_then(|sum| b.with_size(BinaryOp::Div, sum, &count))
        };
        b.computed_as(wide, x[0], mean).map(Into::into)
    } else if let Some(&Softmax { dim, .. }) = node.op_as() {
        along_padded(b, node, dim, f64::NEG_INFINITY.into())
    } else if let Some(&CumSum { dim, .. }) = node.op_as() {
        along_padded(b, node, dim, 0.into())
    } else if let Some(&product) = node.op_as() {
        multiply(b, product, [x[0], x[1]]).map(Into::into)
    } else if let Some(&gather) = node.op_as() {
        look_up(b, gather, node, None)
    } else if let Some(&scatter @ Scatter { at, .. }) = node.op_as() {
        look_up(b, at, node, Some(scatter))
    } else {
        Ok(Outcome::Pinned)
    }
}

/// Whether a copy by loops can stand for the node.
pub(super) fn only_moves(node: &Node) -> bool {
    node.as_slice().is_some()
        || node.op_as::<Broadcast>().is_some()
        || node.op_as::<Concat>().is_some()
        || node.op_as::<Reshape>().is_some()
        || node.op_as::<Permute>().is_some()
        || node.op_as::<Detach>().is_some()
}

/// `x` with a fixed size along `dim`. Each size has one padded size, whichever run came first, so
/// that no result depends on earlier runs.
fn padded(b: &mut Builder, x: Value, dim: usize, filler: Scalar) -> Result<Value> {
    let (size, dtype) = (b.info(x)?.size(dim)?, b.info(x)?.dtype());
    if !size.varies() {
        return Ok(x);
    }
    let bound = size.bound();
    let mut room = LEAST_PADDED;
    while bound.current() as usize > room {
        room = rounded_up(room + 1);
    }
    let below = (LEAST_PADDED..room).rev().find(|&less| rounded_up(less) == less);
    let room = match bound.fixed() {
        Some(bound) => bound,
        None => {
            [Some(room), below].into_iter().flatten().for_each(|edge| _ = bound.is_at_most(edge));
            room
        }
    };
    let filler = b.scalar(dtype, filler)?;
    b.pad(x, dim, [0.into(), Size::from(room) - size], Padding::Constant(filler))
}

fn reduce(b: &mut Builder, op: ReduceOp, x: Value, dims: &[usize]) -> Result<Value> {
    let identity = op.identity(b.info(x)?.dtype());
    let x = dims.iter().try_fold(x, |x, &dim| padded(b, x, dim, identity))?;
    b.reduce(op, x, dims)
}

fn along_padded(b: &mut Builder, node: &Node, dim: usize, filler: Scalar) -> Result<Outcome> {
    let x = padded(b, node.inputs[0], dim, filler)?;
    let (y, size) = (b.apply_shared(node.op.clone(), &[x])?[0], b.info(node.inputs[0])?.size(dim)?);
    b.narrow(y, dim, 0, size).map(Into::into)
}

fn multiply(b: &mut Builder, product: MatMul, mut operands: [Value; 2]) -> Result<Value> {
    for (operand, _) in operands.iter_mut().zip(product.transposed).filter(|side| side.1) {
        *operand = b.transpose(*operand)?;
    }
    let [lhs, rhs] = operands;
    let (last, right) = (b.info(lhs)?.rank() - 1, b.info(rhs)?.rank() - 1);
    let (rows, columns) = (b.info(lhs)?.size(last - 1)?, b.info(rhs)?.size(right)?);
    let mut lhs = padded(b, lhs, last, 0.into())?;
    let rhs =
        [right - 1, right].into_iter().try_fold(rhs, |rhs, dim| padded(b, rhs, dim, 0.into()))?;
    if right > 1 {
        lhs = padded(b, lhs, last - 1, 0.into())?;
    }
    let y = b.apply_one(MatMul { transposed: [false; 2], ..product }, &[lhs, rhs])?;
    b.narrow(y, last - 1, 0, rows).and_then(|y| b.narrow(y, last, 0, columns))
}

/// A gather or a scatter, on a table that varies only in its rows and on a vector of indices. The
/// table's groups, and its other dimensions that vary, are stacked along those rows.
fn look_up(b: &mut Builder, at: Gather, node: &Node, scatter: Option<Scatter>) -> Result<Outcome> {
    let (Gather { dim, groups }, table, mut indices) = (at, node.inputs[0], node.inputs[1]);
    if b.info(indices)?.dtype() == DType::U64 {
        return Ok(Outcome::Pinned);
    }
    let (sizes, lookups) = (b.sizes(table)?, b.sizes(indices)?.split_off(groups));
    let others = (0..sizes.len()).filter(|&other| other != dim);
    let (stacked, inner): (Vec<_>, Vec<_>) =
        others.partition(|&other| other < groups || sizes[other].varies());
    if sizes[dim].varies() || !stacked.is_empty() {
        indices = within(b, indices, &sizes[dim])?;
    }
    if !stacked.is_empty() {
        let (stack, ones) = (stacked.iter().map(|&it| sizes[it].clone()), |n| vec![1.into(); n]);
        let stack = Vec::from_iter(stack);
        let tables = b.range(Size::product(&stack))?;
        let starts = b.with_size(BinaryOp::Mul, tables, &sizes[dim])?;
        let starts = b.reshape_to(starts, [&stack[..], &ones(lookups.len())].concat())?;
        let spread = [&stack[..groups], &ones(stack.len() - groups), &lookups].concat();
        indices = b.reshape_to(indices, spread).and_then(|indices| b.add(starts, indices))?;
    }
    let indices = b.flatten_dims(indices, 0..b.info(indices)?.rank())?;
    // The order of the dimensions of a tensor that has `count` of them in place of `dim`.
    let order = |count: usize| {
        let moved = |&other: &usize| if other > dim { other + count - 1 } else { other };
        let front = stacked.iter().map(moved).chain(dim..dim + count);
        Vec::from_iter(front.chain(inner.iter().map(moved)))
    };
    let as_rows = |b: &mut Builder, x: Value, count: usize| {
        b.permute(x, order(count)).and_then(|x| b.flatten_dims(x, 0..stacked.len() + count))
    };
    let (table, at) = (as_rows(b, table, 1)?, Gather { dim: 0, groups: 0 });
    let (rows, order) = match scatter {
        Some(scatter) => {
            let slices = as_rows(b, node.inputs[2], lookups.len())?;
            (b.apply_one(Scatter { at, ..scatter }, &[table, indices, slices])?, order(1))
        }
        None => (b.apply_one(at, &[table, indices])?, order(lookups.len())),
    };
    let (sizes, mut back) = (b.sizes(node.outputs[0])?, Vec::from_iter(0..order.len()));
    back.sort_by_key(|&place| order[place]);
    let moved = b.reshape_to(rows, Vec::from_iter(order.iter().map(|&it| sizes[it].clone())))?;
    b.permute(moved, back).map(Into::into)
}

/// Counts negative `indices` from the end of `rows`. One that is out of range goes beyond any
/// capacity, so that it still fails the run.
fn within(b: &mut Builder, indices: Value, rows: &Size) -> Result<Value> {
    let indices = b.cast(indices, DType::I64)?;
    let (is_negative, wrapped) =
        (b.with_number(BinaryOp::Less, indices, 0)?, b.with_size(BinaryOp::Add, indices, rows)?);
    let positions = b.select(is_negative, wrapped, indices)?;
    let low = b.with_number(BinaryOp::GreaterEqual, positions, 0)?;
    let is_inside = b
        .with_size(BinaryOp::Less, positions, rows)
        .and_then(|high| b.binary(BinaryOp::And, low, high))?;
    b.scalar(DType::I64, 1i64 << 62).and_then(|outside| b.select(is_inside, positions, outside))
}

/// Attention whose masks, if any of them varies, are vectors with strides.
fn flatten_masks(b: &mut Builder, attention: Attention, x: &[Value]) -> Result<Outcome> {
    let (places, mut inputs, mut strides) = (attention.mask_inputs(), x.to_vec(), Vec::new());
    if x[..3].iter().any(|&operand| b.graph().sizes_of(operand)[1..].iter().any(Size::varies)) {
        return Ok(Outcome::Pinned);
    }
    if !x[places.clone()].iter().any(|&mask| b.graph()[mask].info.varies()) {
        return Ok(Outcome::Kept);
    }
    if !attention.fits_masks {
        return Ok(Outcome::Pinned);
    }
    for mask in &mut inputs[places.clone()] {
        let sizes = [vec![1.into(); 4 - b.info(*mask)?.rank()], b.sizes(*mask)?].concat();
        let stride =
            |dim: usize| if sizes[dim] == 1 { 0.into() } else { Size::product(&sizes[dim + 1..]) };
        strides.push(b.size_vector((0..4).map(stride).collect())?);
        *mask = b.reshape_to(*mask, [Size::product(&sizes)])?;
    }
    inputs.splice(places.end..places.end, strides);
    Ok(Outcome::Replaced(b.apply(Attention { has_strides: true, ..attention }, &inputs)?.into()))
}
