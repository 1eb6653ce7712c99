//! How each of ONNX's operators is read: a file and a list for each family.

mod activation;
mod arithmetic;
mod attention;
mod axes;
mod batch_norm;
mod constant;
mod control;
mod cumsum;
mod dropout;
mod generate;
mod indexing;
mod loops;
mod loss;
mod norm;
mod pad;
mod products;
mod ranking;
mod reduce;
mod selection;
mod sequence;
mod shape;
mod softmax;

use super::Operator;

pub(super) const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    batch_norm::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    cumsum::OPERATORS,
    dropout::OPERATORS,
    generate::OPERATORS,
    indexing::OPERATORS,
    loops::OPERATORS,
    loss::OPERATORS,
    norm::OPERATORS,
    pad::OPERATORS,
    products::OPERATORS,
    ranking::OPERATORS,
    reduce::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    softmax::OPERATORS,
];
