//! Products.

use crate::onnx::Operator;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("MatMul", 1, |r| {
    let [lhs, rhs] = r.inputs()?;
    r.matmul(lhs, rhs)
})];
