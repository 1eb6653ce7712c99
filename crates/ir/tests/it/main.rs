//! The crate's integration tests.

mod building;
mod fusion;
mod onnx;
mod outlining;
mod runner;
mod session;
mod support;
mod training;
