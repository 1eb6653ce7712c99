//! The crate's integration tests.

mod building;
mod onnx;
mod outlining;
mod runner;
mod session;
mod support;
mod training;
