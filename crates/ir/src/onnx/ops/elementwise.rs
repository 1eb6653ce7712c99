//! Operators that work on each element alone.

use crate::onnx::Operator;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Add", 7, |r| {
        let [x, y] = r.inputs()?;
        r.add(x, y)
    }),
    Operator::new("Relu", 6, |r| {
        let [x] = r.inputs()?;
        r.relu(x)
    }),
];
