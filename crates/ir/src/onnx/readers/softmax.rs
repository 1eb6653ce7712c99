//! Softmax and its kin.

use crate::onnx::{Operator, Reader};
use crate::ops::softmax::Softmax;
use crate::{BinaryOp, Builder, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Hardmax", 1, hardmax).without_gradient(),
    Operator::new("LogSoftmax", 1, |r| softmax(r, true)),
    Operator::new("Softmax", 1, |r| softmax(r, false)),
];

fn softmax(r: &mut Reader<'_>, log: bool) -> Result<Value> {
    along_axis(r, |b, x, dim| b.apply_one(Softmax { dim, log }, &[x]))
}

fn hardmax(r: &mut Reader<'_>) -> Result<Value> {
    along_axis(r, |b, x, dim| {
        let info = b.info(x)?.clone();
        if info.size(dim)?.is_known_zero() {
            return Ok(x);
        }
        let best = b.argmax(x, dim).and_then(|best| b.reshape_dims(best, dim..dim, &[1]))?;
        let places = b.range(info.size(dim)?)?;
        let places = b.reshape_dims(places, 1..1, &vec![1; info.rank() - dim - 1])?;
        b.binary(BinaryOp::Equal, places, best).and_then(|is_best| b.cast(is_best, info.dtype()))
    })
}

/// `function` of the input and of the dimension that the node names.
fn along_axis(
    r: &mut Reader<'_>,
    function: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let ([x], is_old) = (r.inputs()?, r.opset() < 13);
    let (dim, shape) = (r.axis(x, if is_old { 1 } else { -1 })?, r.sizes(x)?);
    // Before opset 13 the axis and all after it count as one.
    let rows = if is_old { r.flatten_dims(x, dim..shape.len())? } else { x };
    let y = function(r, rows, dim)?;
    r.reshape_to(y, shape)
}
