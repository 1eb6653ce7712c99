//! The built-in operators. Each file declares a family, and adds its methods to the builder.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod control;
mod derivative;
pub(crate) mod dropout;
pub(crate) mod elementwise;
pub(crate) mod formula;
pub(crate) mod generate;
pub(crate) mod lookup;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod reduce;
pub(crate) mod softmax;
pub(crate) mod view;
