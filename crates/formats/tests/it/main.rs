//! Tests of the public API.

mod array;
mod atomic;
mod mtx;
mod npy;
mod npz;
mod texts;
