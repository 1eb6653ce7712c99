//! Element-wise work that need not be done, or not at every position.

use ops_elementwise::{BinaryOp, UnaryOp};
use tilegraph::DType;

use crate::compile::passes::pattern::Trained;
use crate::graph::Values;
use crate::ops::elementwise::{Binary, Cast, Select, Unary};
use crate::ops::generate::Iota;
use crate::ops::view::Broadcast;
use crate::{Builder, Graph, Result, Value};

/// `value` without an operation that changes no bit.
pub(super) fn remove(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let (graph, info) = (b.graph(), b.graph()[value].info.clone());
    if let Some((_, &[input])) = graph.made_by::<Cast>(value)
        && let Some((&Cast(between), &[source])) = graph.made_by(input)
        && holds_all(between, graph[source].info.dtype())
    {
        return b.cast(source, info.dtype()).map(Some);
    }
    unchanged_operand(graph, value).map(|same| b.expand(same, info.sizes())).transpose()
}

fn unchanged_operand(graph: &Graph, value: Value) -> Option<Value> {
    if let Some((&Unary(op @ (UnaryOp::Neg | UnaryOp::Not)), inputs)) = graph.made_by(value) {
        return graph.unary_of(op, inputs[0]);
    }
    if let Some((Select, &[condition, then, otherwise])) = graph.made_by(value) {
        return graph.number(condition).map(|truth| if truth != 0.0 { then } else { otherwise });
    }
    let (&Binary(op), &[x, y]) = graph.made_by(value)? else { return None };
    // Adding the float +0 is no identity, since it turns -0 into +0.
    let additive = if graph[value].info.dtype().is_float() { -0.0 } else { 0.0f64 };
    let (identity, commutes) = match op {
        BinaryOp::Add => (additive, true),
        BinaryOp::Sub => (0.0, false),
        BinaryOp::Or => (0.0, true),
        BinaryOp::Mul | BinaryOp::And => (1.0, true),
        BinaryOp::Div | BinaryOp::Pow => (1.0, false),
        _ => return None,
    };
    let is_identity = |x| graph.number(x).is_some_and(|x| x.to_bits() == identity.to_bits());
    if is_identity(y) { Some(x) } else { (commutes && is_identity(x)).then_some(y) }
}

/// True throughout, for `positions >= 0`. Exporters spell a mask that hides nothing in that way.
pub(super) fn decide_sign_of_positions(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let holds = graph.binary_of(BinaryOp::GreaterEqual, value).is_some_and(|[positions, least]| {
        graph[positions].info.dtype() == DType::I64
            && graph.made_by::<Iota>(graph.unarranged(positions)).is_some()
            && graph.number(least).is_some_and(|least| least <= 0.0)
    });
    holds.then(|| b.full_like(value, 1)).transpose()
}

/// Whether every value of type `narrow` is also one of type `wide`, and is cast on in the same way.
fn holds_all(wide: DType, narrow: DType) -> bool {
    let both = |kind: fn(DType) -> bool| kind(wide) && kind(narrow);
    let keeps_sign = wide.is_signed_integer() || !narrow.is_signed_integer();
    narrow == DType::Bool
        || wide.size() > narrow.size()
            && (both(DType::is_float) || both(DType::is_integer) && keeps_sign)
}

/// `value`, computed before its operands are broadcast, and then broadcast itself.
pub(super) fn hoist_above_broadcasts(
    b: &mut Builder,
    value: Value,
    trained: &mut Trained,
) -> Result<Option<Value>> {
    let Some(node) = b.graph().producer(value) else { return Ok(None) };
    // Other formulas may depend on the position, and a gradient would be summed in another order.
    let is_plain = node.op_as::<Unary>().is_some()
        || node.op_as::<Binary>().is_some()
        || node.op_as::<Select>().is_some()
        || node.op_as::<Cast>().is_some();
    if !is_plain || trained.contains(b.graph(), value) {
        return Ok(None);
    }
    let (op, inputs, mut narrow) = (node.op.clone(), node.inputs.clone(), Values::new());
    for &input in &inputs {
        let (graph, info) = (b.graph(), &b.graph()[input].info);
        let number = (info.elements() != 1).then(|| graph.uniform(input)).flatten();
        narrow.push(match (graph.made_by::<Broadcast>(input), number) {
            (Some((_, source)), _) => source[0],
            (None, Some(number)) => b.scalar(info.dtype(), number)?,
            (None, None) => input,
        });
    }
    if narrow == inputs {
        return Ok(None);
    }
    let shape = b.graph().sizes_of(value);
    let small = b.apply_shared(op, &narrow)?[0];
    b.expand(small, shape).map(Some)
}
