//! Convolution and pooling against `f64` loops, on the host and on many tiles.

mod convolution;
mod plans;
mod pooling;
mod quantised;
mod support;
