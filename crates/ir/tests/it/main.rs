//! The crate's integration tests.

mod building;
mod onnx;
mod outlining;
mod session;
mod support;
mod training;
