//! Training, against a small model that is trained by plain loops in `f64`.

mod checkpoints;
mod control_flow;
mod deployment;
mod exports;
mod memory;
mod optimizers;
mod options;
mod reference;
mod refusals;
mod semantics;
mod state;
mod transformer;
