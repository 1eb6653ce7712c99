//! Dropout.

use ops_elementwise::BinaryOp;
use tilegraph::DType;

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::dropout::Dropout;
use crate::{Result, Value};

pub(super) const OPERATORS: &[Operator] = &[Operator::multiple("Dropout", 7, dropout).note(
    "Training can turn on a node that the file has off. One that is on cannot have a `seed`.",
)];

fn dropout(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let [x] = r.inputs()?;
    let mut op = Dropout { probability: 0.5, active: false };
    if r.opset() < 12 {
        op.probability = r.number("ratio", 0.5)?;
    } else {
        op.probability = if r.optional_input(1).is_some() { r.float(1)? } else { op.probability };
        op.active = r.optional_input(2).is_some() && r.int(2)? != 0;
        require!(
            !(r.has_attribute("seed") && op.active && op.probability > 0.0),
            "its `seed` asks for another runtime's masks; remove the attribute"
        );
    }
    let randomness = r.randomness()?;
    let mut outputs = vec![r.dropout_with(op, x, randomness)?];
    if r.wants(1) {
        let kept = r.full_like(x, 1).and_then(|ones| r.dropout_with(op, ones, randomness))?;
        let mask = r.with_number(BinaryOp::NotEqual, kept, 0)?;
        let dtype = if r.opset() < 10 { r.info(x)?.dtype() } else { DType::Bool };
        outputs.push(r.cast(mask, dtype)?);
    }
    Ok(outputs)
}
