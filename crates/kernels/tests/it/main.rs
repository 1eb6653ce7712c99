//! Tests of the public API.

mod copy;
mod dtype;
mod gemm;
mod strided;
mod view;
