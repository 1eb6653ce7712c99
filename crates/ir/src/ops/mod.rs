//! The built-in operators. Each file declares a family, and adds its methods to the builder.

pub(crate) mod control;
pub(crate) mod elementwise;
pub(crate) mod formula;
pub(crate) mod matmul;
pub(crate) mod reduce;
pub(crate) mod softmax;
pub(crate) mod view;
