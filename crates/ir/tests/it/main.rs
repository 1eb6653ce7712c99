//! The crate's integration tests.

mod aliasing;
mod api;
mod building;
mod depth;
mod extents;
mod fusion;
mod lent_rows;
mod losses;
mod onnx;
mod outlining;
mod precompute;
mod random;
mod runner;
mod session;
mod sizes;
mod state;
mod support;
mod threads;
mod training;
