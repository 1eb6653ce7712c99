//! Kernels that combine the elements along some dimensions: folds, running sums and the best few.
//!
//! `axes` walks the views, `block` presents any part of one as rows of a wide type and stores
//! results, and `rule` holds the arithmetic of each fold.

mod axes;
mod block;
mod fold;
mod rule;
mod scan;
mod top;

pub use fold::{Fold, FoldOp, FoldOrder};
pub use scan::RunningSum;
pub use top::{Ranking, TopK};

use rten_simd::{Isa, SimdOp};

use crate::{DType, Error, Result, SimdLevel};

/// Runs `work` compiled for `level`, unless its elements `S` have 64 bits: those are too rare to repay
/// a copy for each level. It must be `#[inline(always)]`.
#[inline(always)]
fn vectorised<S, R>(level: SimdLevel, work: impl FnOnce() -> R) -> R {
    struct Work<F>(F);
    impl<R, F: FnOnce() -> R> SimdOp for Work<F> {
        type Output = R;
        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> R {
            (self.0)()
        }
    }
    if const { size_of::<S>() == 8 } { work() } else { level.dispatch(Work(work)) }
}

/// An error unless both types are floats, or neither is.
fn check_same_kind(kernel: &'static str, input: DType, output: DType) -> Result<()> {
    if let Some(dtype) = [input, output].into_iter().find(|dtype| dtype.is_stored_only()) {
        return Err(Error::UnsupportedType { kernel, dtype });
    }
    if input.is_float() == output.is_float() {
        return Ok(());
    }
    Err(Error::TypeMismatch { kernel, expected: input, found: output })
}

fn check_shape(kernel: &'static str, holds: bool, left: &[usize], right: &[usize]) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::ShapeMismatch { kernel, left: left.into(), right: right.into() })
}
