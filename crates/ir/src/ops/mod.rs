//! The built-in operators. Each file declares a family, and adds its methods to the builder.

pub(crate) mod activation;
pub(crate) mod arithmetic;
pub(crate) mod attention;
pub(crate) mod batch_norm;
pub(crate) mod cumsum;
mod derivative;
pub(crate) mod dropout;
pub(crate) mod elementwise;
pub(crate) mod fused;
pub(crate) mod generate;
pub(crate) mod indexing;
pub(crate) mod integers;
pub(crate) mod lookup;
pub(crate) mod loss;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod pad;
pub(crate) mod products;
pub(crate) mod ranking;
pub(crate) mod reduce;
mod scan;
pub(crate) mod selection;
pub(crate) mod shape;
pub(crate) mod softmax;
pub(crate) mod sparse;
pub(crate) mod view;
