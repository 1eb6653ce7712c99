//! Keeping 16-bit values narrow on tiles, where a copy in `f32` would cost memory.

use ops_elementwise::UnaryOp;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use crate::graph::{Node, Values};
use crate::ops::elementwise::{Cast, Unary};
use crate::ops::reduce::{Mean, Reduce, WideSum};
use crate::{Graph, Result, SessionOptions, Value};

/// Sums read such a value as it is. Each element-wise reader gets a cast of its own, which will fuse with it.
pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    if options.target.follows_cpu() {
        return Ok(());
    }
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        if let Some((sum, narrow)) = as_wide_sum(b.graph(), &node) {
            return Ok(Some(Values::from_slice(&[b.apply_one(sum, &[narrow])?])));
        }
        for (at, &input) in node.inputs.iter().enumerate() {
            let is_read = node.overwrites.iter().all(|it| it.input != at);
            if is_read
                && node.is_elementwise(b.graph())
                && let Some(narrow) = narrow_source(b.graph(), input)
            {
                b.graph_mut()[id].inputs[at] = b.cast(narrow, DType::F32)?;
            }
        }
        Ok(None)
    })?;
    super::prune::run(graph, options)
}

/// The 16-bit value that `value` is the `f32` cast of.
pub(crate) fn narrow_source(graph: &Graph, value: Value) -> Option<Value> {
    let source = graph.producer(value).filter(|it| it.op_as::<Cast>().is_some())?.inputs[0];
    let is_widened = graph[value].info.dtype() == DType::F32
        && matches!(graph[source].info.dtype(), DType::F16 | DType::BF16);
    (is_widened && graph[source].body == graph[value].body).then_some(source)
}

fn as_wide_sum(graph: &Graph, node: &Node) -> Option<(WideSum, Value)> {
    let mut x = *node.inputs.first()?;
    let (mut op, dims, is_mean) = match (node.op_as::<Reduce>(), node.op_as::<Mean>()) {
        (Some(sum), _) if matches!(sum.op, ReduceOp::Add | ReduceOp::SquareAdd) => {
            (sum.op, &sum.dims, false)
        }
        (_, Some(mean)) => (ReduceOp::Add, &mean.dims, true),
        _ => return None,
    };
    let is_square = |it: &&Node| it.op_as::<Unary>().is_some_and(|it| it.0 == UnaryOp::Square);
    if let Some(square) = graph.producer(x).filter(is_square).filter(|_| op == ReduceOp::Add) {
        (op, x) = (ReduceOp::SquareAdd, square.inputs[0]);
    }
    Some((WideSum { op, dims: dims.clone(), is_mean }, narrow_source(graph, x)?))
}
