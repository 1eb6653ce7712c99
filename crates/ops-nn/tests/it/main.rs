//! Each function against `f64` loops, and each gradient against finite differences.

mod attention;
mod batch_norm;
mod case;
mod errors;
mod kernels;
mod losses;
mod norms;
mod pointwise;
mod recurrent;
mod scaling;
mod softmax;
