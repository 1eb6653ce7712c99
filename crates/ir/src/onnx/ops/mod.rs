//! The declarations of ONNX's operators, a list for each family. Most lie with their IR operators.

mod constant;
mod control;

use super::Operator;
use crate::ops;

pub(super) const FAMILIES: &[&[Operator]] = &[
    constant::OPERATORS,
    control::OPERATORS,
    ops::activation::ONNX,
    ops::arithmetic::ONNX,
    ops::batch_norm::ONNX,
    ops::cumsum::ONNX,
    ops::dropout::ONNX,
    ops::generate::ONNX,
    ops::heads::ONNX,
    ops::indexing::ONNX,
    ops::likelihood::ONNX,
    ops::norm::ONNX,
    ops::pad::ONNX,
    ops::products::ONNX,
    ops::ranking::ONNX,
    ops::reduce::ONNX,
    ops::sequence::ONNX,
    ops::shape::ONNX,
    ops::softmax::ONNX,
];
