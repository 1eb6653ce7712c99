//! Each function against `f64` loops, and each gradient against finite differences.

mod attention;
mod case;
mod errors;
mod kernels;
mod losses;
mod norms;
mod pointwise;
mod scaling;
mod softmax;
