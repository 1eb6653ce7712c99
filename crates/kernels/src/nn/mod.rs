//! Softmax, norms, cross-entropy and attention.
//!
//! Each is written once, over `arithmetic`, which is either SIMD on `f32` or plain `f64`. `staging`
//! brings strided and 16-bit operands into that form.

mod arithmetic;
mod attention;
mod rows;
mod staging;

pub use attention::{Attention, Band, FewQueries, FutureKeys, MergeParts, NanRows, ScoreRules};
pub use rows::{RowFn, RowOperands};
