//! The declarations of ONNX's operators, a list for each family.

mod constant;
mod control;
mod elementwise;
mod matmul;

use super::Operator;

pub(super) const FAMILIES: &[&[Operator]] =
    &[constant::OPERATORS, control::OPERATORS, elementwise::OPERATORS, matmul::OPERATORS];
