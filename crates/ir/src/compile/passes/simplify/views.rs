//! Shorter chains of views.

use crate::compile::passes::strides::{Walk, by_stride, counts};
use crate::graph::info::Shape;
use crate::ops::matmul::MatMul;
use crate::ops::view::{Broadcast, Permute};
use crate::{Builder, Graph, Result, Size, Value};

/// The same view as `value`, by fewer nodes or by a reshape in place of something else.
pub(super) fn shorten(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let Some(input) = graph.rearranged_from(value) else { return Ok(None) };
    let sizes = graph.sizes_of(value);
    if graph.made_by::<Broadcast>(value).is_some() {
        return match graph.made_by::<Broadcast>(input) {
            Some((_, &[source])) => b.expand(source, sizes).map(Some),
            _ if graph[input].info.elements() != graph[value].info.elements() => Ok(None),
            _ => {
                let reshaped = b.reshape_to(input, sizes)?;
                Ok(Some(shorten(b, reshaped)?.unwrap_or(reshaped)))
            }
        };
    }
    let walk = Walk::of(graph, value, false);
    let (&Walk { source, views, ref factors }, permute) = (&walk, graph.made_by::<Permute>(value));
    if factors.len() <= 1 {
        let is_shorter =
            views > 1 || views == 1 && (permute.is_some() || graph.sizes_of(source) == sizes);
        return is_shorter.then(|| b.reshape_to(source, sizes)).transpose();
    }
    let reshapes = usize::from(graph.sizes_of(source) != counts(factors, &by_stride(factors)))
        + usize::from(!factors.iter().map(|factor| &factor.count).eq(&sizes));
    if let (Some((outer, _)), Some((Permute(inner), &[under]))) = (permute, graph.made_by(input))
        && views <= reshapes + 2
    {
        let order = Shape::from_iter(outer.0.iter().map(|&dim| inner[dim]));
        return b.permute(under, order).map(Some);
    }
    (views > reshapes + 1).then(|| walk.without_repeats(b, sizes)).transpose()
}

/// The product `value`, with transposes of its operands in its flags, and a right operand that is
/// the same for the whole batch as one matrix.
pub(super) fn absorb_into_product(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((&op, &[lhs, rhs])) = b.graph().made_by::<MatMul>(value) else { return Ok(None) };
    let (mut op, mut operands) = (op, [lhs, rhs]);
    if let Some((_, &[source])) = b.graph().made_by::<Broadcast>(rhs)
        && let Some(matrix) = b.graph().sizes_of(rhs).last_chunk::<2>().cloned()
        && b.graph().sizes_of(source).ends_with(&matrix)
        && b.graph()[source].info.elements() == Size::product(&matrix)
    {
        operands[1] = b.reshape_to(source, matrix)?;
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
