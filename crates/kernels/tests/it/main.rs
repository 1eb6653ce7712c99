//! Tests of the public API.

mod copy;
mod dtype;
mod gemm;
mod map;
mod rows;
mod sparse;
mod strided;
mod view;
