//! Shorter chains of views.

use std::cmp::Reverse;

use super::strides::Walk;
use crate::graph::info::Shape;
use crate::ops::matmul::MatMul;
use crate::ops::view::{Broadcast, Permute};
use crate::{Builder, Graph, Result, Value};

/// The same view as `value`, by fewer nodes or by a reshape in place of something else.
pub(super) fn shorten(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let Some(input) = graph.rearranged_from(value) else { return Ok(None) };
    let shape = Shape::from(graph.shape_of(value));
    if graph.made_by::<Broadcast>(value).is_some() {
        return match graph.made_by::<Broadcast>(input) {
            Some((_, &[source])) => b.broadcast_to(source, shape).map(Some),
            _ if graph[input].info.len() < graph[value].info.len() => Ok(None),
            _ => {
                let reshaped = b.reshape(input, shape)?;
                Ok(Some(shorten(b, reshaped)?.unwrap_or(reshaped)))
            }
        };
    }

    let Walk { source, views, factors } = Walk::of(graph, value, false);
    let permute = graph.made_by::<Permute>(value).map(|made| made.0);
    if factors.len() <= 1 {
        let is_shorter = views > 1 || permute.is_some() || graph.shape_of(source) == &shape[..];
        return is_shorter.then(|| b.reshape(source, shape)).transpose();
    }
    let mut in_memory = factors.clone();
    in_memory.sort_by_key(|factor| Reverse(factor.stride));
    let before = Shape::from_iter(in_memory.iter().map(|factor| factor.count));
    let reshapes = usize::from(graph.shape_of(source) != &before[..])
        + usize::from(!factors.iter().map(|factor| factor.count).eq(shape.iter().copied()));
    if let (Some(outer), Some((Permute(inner), &[under]))) = (permute, graph.made_by(input))
        && views <= reshapes + 2
    {
        let order = Shape::from_iter(outer.0.iter().map(|&dim| inner[dim]));
        return b.permute(under, order).map(Some);
    }
    if views <= reshapes + 1 {
        return Ok(None);
    }
    let order = factors.iter().filter_map(|factor| in_memory.iter().position(|f| f == factor));
    let split = b.reshape(source, before)?;
    let permuted = b.permute(split, Shape::from_iter(order))?;
    b.reshape(permuted, shape).map(Some)
}

/// The product `value`, with transposes of its operands in its flags, and a right operand that is
/// the same for the whole batch as one matrix.
pub(super) fn absorb_into_product(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((&op, &[lhs, rhs])) = b.graph().made_by::<MatMul>(value) else { return Ok(None) };
    let (mut op, mut operands) = (op, [lhs, rhs]);
    if let Some((_, &[source])) = b.graph().made_by::<Broadcast>(rhs)
        && let Some(&matrix) = b.graph().shape_of(rhs).last_chunk::<2>()
        && b.graph().shape_of(source).ends_with(&matrix)
        && b.graph()[source].info.len() == matrix[0] * matrix[1]
    {
        operands[1] = b.reshape(source, matrix)?;
    }
    for (operand, transposed) in operands.iter_mut().zip(&mut op.transposed) {
        if let Some(source) = transposed_from(b.graph(), *operand) {
            (*operand, *transposed) = (source, !*transposed);
        }
    }
    (operands != [lhs, rhs]).then(|| b.apply_one(op, &operands)).transpose()
}

fn transposed_from(graph: &Graph, value: Value) -> Option<Value> {
    let (Permute(order), inputs) = graph.made_by(value)?;
    let lead = order.len().checked_sub(2)?;
    order.iter().copied().eq((0..lead).chain([lead + 1, lead])).then(|| inputs[0])
}
