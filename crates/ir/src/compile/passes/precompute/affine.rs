//! A batch norm, or any other scale and shift of each channel, folded into the convolution before it.

use ops_elementwise::BinaryOp;
use tilegraph::DType;

use crate::compile::passes::fixed::{deferred, fixed_values, sources};
use crate::graph::Values;
use crate::ops::conv::Conv;
use crate::ops::elementwise::Binary;
use crate::{Graph, Result, Value};

/// Larger factors could make a weight overflow where the result does not.
const GREATEST_FACTOR: f64 = 1e6;

pub(super) fn fold_into_convolutions(graph: &mut Graph) -> Result<()> {
    let (is_fixed, uses) = (fixed_values(graph, &[]), graph.uses());
    let is_private = |value| uses.readers(value).len() == 1 && !uses.is_returned(value);
    // Each has one reader, and fixed weights and bias.
    let mut foldable = foldhash::HashSet::default();
    graph.rewrite(|b, id| {
        let (graph, node) = (b.graph(), b.graph()[id].clone());
        let is_fixed = |value: &Value| is_fixed.get(value.index()) == Some(&true);
        if let Some(Conv { transposed: None, .. }) = node.op_as()
            && graph[node.outputs[0]].info.dtype() == DType::F32
            && node.inputs[1..].iter().all(is_fixed)
            && !graph.is_quantised_matrix(node.inputs[1])
            && is_private(node.outputs[0])
        {
            foldable.insert(node.outputs[0]);
        }
        let Some(&Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul))) = node.op_as()
        else {
            return Ok(None);
        };
        let swaps = op != BinaryOp::Sub && foldable.contains(&node.inputs[1]);
        let [y, numbers] = [swaps, !swaps].map(|second| node.inputs[usize::from(second)]);
        if !foldable.contains(&y)
            || !is_fixed(&numbers)
            || !is_by_channel(graph, numbers, y)
            || op == BinaryOp::Mul && !is_moderate(graph, numbers)?
        {
            return Ok(None);
        }
        let conv = graph.producer(y).expect("a convolution made it").clone();
        let (x, mut weights, outputs) = (conv.inputs[0], conv.inputs[1], graph.shape_of(y)[1]);
        let numbers = b.flatten_dims(numbers, 0..b.info(numbers)?.rank())?;
        let mut bias = match conv.inputs.get(2) {
            Some(&bias) => bias,
            None => b.filled(&b.info(y)?.with_shape([outputs]), 0)?,
        };
        bias = b.binary(op, bias, numbers)?;
        if op == BinaryOp::Mul {
            let ones = vec![1; b.info(weights)?.rank() - 1];
            weights = b.reshape_dims(numbers, 1..1, &ones).and_then(|it| b.mul(weights, it))?;
        }
        let folded = b.apply_shared(conv.op, &[x, weights, bias])?[0];
        if is_private(node.outputs[0]) {
            foldable.insert(folded);
        }
        Ok(Some(Values::from_slice(&[folded])))
    })
}

/// Whether `numbers` broadcast to the image `y` along all but its channels.
fn is_by_channel(graph: &Graph, numbers: Value, y: Value) -> bool {
    let (own, image) = (graph.shape_of(numbers), graph.shape_of(y));
    let Some(skipped) = image.len().checked_sub(own.len()) else { return false };
    own.iter().zip(skipped..).all(|(&size, dim)| size == 1 || dim == 1 && size == image[1])
}

/// Whether no factor is huge or NaN.
fn is_moderate(graph: &Graph, factors: Value) -> Result<bool> {
    let Some(sources) = sources(graph, factors) else { return Ok(false) };
    let factors = deferred(graph, &sources).load()?.to_f64();
    Ok(factors.iter().all(|factor| factor.abs() <= GREATEST_FACTOR))
}
