//! Tests of the public API.

mod array;
mod atomic;
mod npy;
