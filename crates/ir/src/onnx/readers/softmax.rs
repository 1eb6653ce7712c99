//! Softmax and its kin.

use crate::onnx::{Operator, Reader};
use crate::ops::softmax::Softmax;
use crate::{Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("LogSoftmax", 1, |r| softmax(r, true)),
    Operator::new("Softmax", 1, |r| softmax(r, false)),
];

fn softmax(r: &mut Reader<'_>, log: bool) -> Result<Value> {
    let ([x], is_old) = (r.inputs()?, r.opset() < 13);
    let (dim, shape) = (r.axis(x, if is_old { 1 } else { -1 })?, r.shape(x)?);
    // Before opset 13 the axis and all after it count as one.
    let rows = if is_old { r.flatten_dims(x, dim..shape.len())? } else { x };
    let y = r.apply_one(Softmax { dim, log }, &[rows])?;
    r.reshape(y, shape)
}
