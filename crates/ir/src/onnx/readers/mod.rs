//! How each of ONNX's operators is read: a file and a list for each family.

mod activation;
mod arithmetic;
mod attention;
mod audio;
mod axes;
mod batch_norm;
mod blocks;
mod constant;
mod control;
mod convolution;
mod cumsum;
mod dropout;
mod fourier;
mod generate;
mod indexing;
mod loops;
mod loss;
mod microsoft;
mod norm;
mod pad;
mod pooling;
mod products;
mod quantised_products;
mod quantize;
mod random;
mod ranking;
mod recurrent;
mod reduce;
mod regions;
mod rescale;
mod resize;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod softmax;
mod tables;
mod windows;

use super::Operator;

pub(super) const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    audio::OPERATORS,
    batch_norm::OPERATORS,
    blocks::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    cumsum::OPERATORS,
    dropout::OPERATORS,
    fourier::OPERATORS,
    generate::OPERATORS,
    indexing::OPERATORS,
    loops::OPERATORS,
    loss::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::blocks::OPERATORS,
    microsoft::fused::OPERATORS,
    microsoft::grouped_queries::OPERATORS,
    microsoft::norms::OPERATORS,
    microsoft::quantised::OPERATORS,
    norm::OPERATORS,
    pad::OPERATORS,
    pooling::OPERATORS,
    products::OPERATORS,
    quantised_products::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    ranking::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    regions::OPERATORS,
    rescale::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    softmax::OPERATORS,
];
