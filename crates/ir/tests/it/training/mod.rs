//! Training, against a small model that is trained by plain loops in `f64`.

mod control_flow;
mod optimizers;
mod options;
mod reference;
mod refusals;
mod state;
mod transformer;
