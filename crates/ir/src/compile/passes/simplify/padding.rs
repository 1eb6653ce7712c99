//! Zeros around a convolution's input become its window's padding, which costs no copy.

use crate::graph::{NodeId, Values};
use crate::ops::conv::Conv;
use crate::ops::view::Concat;
use crate::{Builder, Graph, Result, Value};

pub(super) fn absorb(b: &mut Builder, id: NodeId) -> Result<Option<Value>> {
    let (graph, node) = (b.graph(), &b.graph()[id]);
    let Some(conv @ Conv { transposed: None, .. }) = node.op_as() else { return Ok(None) };
    let (.., padding, rounds_up) = conv.window.parts();
    let (mut inputs, mut padding): (Values, _) = (node.inputs.clone(), padding.clone());
    while let Some((inner, dim, zeros)) = zeros_around(graph, inputs[0]) {
        inputs[0] = inner;
        padding.iter_mut().zip(zeros).for_each(|(end, zeros)| end[dim - 2] += zeros);
    }
    // Rounding up tells padding from input.
    if rounds_up || inputs == node.inputs {
        return Ok(None);
    }
    let window = conv.window.clone().padding(&padding[0], &padding[1]);
    let padded = Conv { window, ..conv.clone() };
    Ok(b.apply_one(padded, &inputs).ok())
}

/// If `x` is another value between zeros along a spatial dimension: that value, the dimension, and
/// the zeros at each end.
fn zeros_around(graph: &Graph, x: Value) -> Option<(Value, usize, [i64; 2])> {
    let (&Concat { dim }, parts) = graph.made_by::<Concat>(x).filter(|made| made.0.dim >= 2)?;
    let is_zero = |part: &Value| graph.uniform(*part).is_some_and(|it| it.to_f64() == 0.0);
    let place = parts.iter().position(|part| !is_zero(part))?;
    let len = |parts: &[Value]| parts.iter().map(|&part| graph.shape_of(part)[dim] as i64).sum();
    let (before, after) = (&parts[..place], &parts[place + 1..]);
    after.iter().all(is_zero).then(|| (parts[place], dim, [len(before), len(after)]))
}
