//! The logits under a model that ends in a softmax or a sigmoid, which cross-entropy must not apply again.

use crate::graph::Node;
use crate::ops::arithmetic::Clamp;
use crate::ops::elementwise::{Binary, Cast, Unary};
use crate::ops::lookup::Gather;
use crate::ops::reduce::Reduce;
use crate::ops::softmax::Softmax;
use crate::ops::view::{Broadcast, Reshape};
use crate::{BinaryOp, Builder, Graph, ReduceOp, Result, UnaryOp, Value};

/// `output` as it would be without the softmax that it is a rearrangement of, if there is one. If the classes
/// are `independent`, that is a sigmoid.
pub(super) fn of(b: &mut Builder, output: Value, independent: bool) -> Result<Value> {
    let (mut steps, mut value) = (Vec::<Node>::new(), output);
    while let Some(node) = b.graph().producer(value).cloned() {
        let logits = match independent {
            true => matches!(node.op_as(), Some(Unary(UnaryOp::Sigmoid))).then(|| node.inputs[0]),
            false => operand_of_softmax(b.graph(), &node),
        };
        if let Some(logits) = logits {
            return steps.into_iter().rev().try_fold(logits, |x, mut step| {
                step.inputs[0] = x;
                Ok(b.apply_shared(step.op, &step.inputs)?[0])
            });
        }
        value = node.inputs.first().copied().unwrap_or(value);
        if node.is_view() && node.inputs.len() == 1
            || node.op_as::<Gather>().is_some()
            || node.op_as::<Cast>().is_some()
        {
            steps.push(node);
        } else if node.op_as::<Clamp>().is_none() {
            // Probabilities are clipped only to keep their logarithms finite.
            break;
        }
    }
    Ok(output)
}

/// `x`, if the node is `softmax(x)` or `exp(x) / sum(exp(x))`.
fn operand_of_softmax(graph: &Graph, node: &Node) -> Option<Value> {
    if let Some(Softmax { log: false, .. }) = node.op_as() {
        return Some(node.inputs[0]);
    }
    let Binary(BinaryOp::Div) = node.op_as()? else { return None };
    let (powers, mut sum) = (graph.producer(node.inputs[0])?, graph.producer(node.inputs[1])?);
    while sum.op_as::<Reshape>().is_some() || sum.op_as::<Broadcast>().is_some() {
        sum = graph.producer(sum.inputs[0])?;
    }
    let is_softmax = matches!(powers.op_as(), Some(Unary(UnaryOp::Exp)))
        && matches!(sum.op_as(), Some(Reduce { op: ReduceOp::Add, .. }))
        && sum.inputs[0] == node.inputs[0];
    is_softmax.then(|| powers.inputs[0])
}
