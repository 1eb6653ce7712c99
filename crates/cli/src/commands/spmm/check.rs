//! The reference in `f64`, and how far a result is from it.

use std::fmt;

use formats::Array;
use ops_sparse::Coo;
use tilegraph::{DType, bf16, f16};

use super::inputs::Inputs;
use crate::data;

/// The tolerance of PopLibs' own test, for each element.
const LOOSE: f64 = 0.1;
/// Columns that the reference works on at once, which bounds its memory.
const PANEL: usize = 8;

#[derive(Default)]
pub(super) struct Verdict {
    /// In the norm, over the elements that are finite.
    pub(super) relative_error: f64,
    tolerance: f64,
    /// Elements that fail PopLibs' test.
    misses: usize,
    /// Elements that are rightly not finite.
    pub(super) overflows: usize,
}

impl Verdict {
    pub(super) fn passed(&self) -> bool {
        self.relative_error <= self.tolerance && self.misses == 0
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { relative_error, tolerance, misses, .. } = self;
        write!(
            f,
            "{}: relative error {relative_error:.1e} against f64 (tolerance {tolerance:.1e}); \
             {misses} elements miss by over {LOOSE}",
            if self.passed() { "ok" } else { "inexact" },
        )
    }
}

/// A value of the reference, and the variance of the error that rounding may have given it.
#[derive(Clone, Copy, Default)]
struct Estimate {
    value: f64,
    variance: f64,
}

/// Compares `result` with the chain of products of the operands as they were rounded.
///
/// The tolerance follows the rounding of each sum's terms, not the size of the sum, so a product
/// that cancels, such as a Laplacian's with a constant, is not failed for that.
pub(super) fn compare(inputs: &Inputs, dense: &Array, result: &Array) -> Verdict {
    let (n, dense, result) = (inputs.n, dense.to_f64(), result.to_f64());
    let (mut verdict, [mut error, mut allowed, mut size]) = (Verdict::default(), [0.0; 3]);
    for first in (0..n).step_by(PANEL) {
        let width = PANEL.min(n - first);
        let exact = panel(&dense, n, first, width).map(|value| Estimate { value, variance: 0.0 });
        let mut expected = Vec::from_iter(exact);
        expected.resize(inputs.padded_shape()[1] * width, Estimate::default());
        for shard in 0..inputs.shards {
            expected = multiply(inputs.matrix(shard), &expected, width, inputs.dtype);
        }
        for (actual, Estimate { value, variance }) in panel(&result, n, first, width).zip(expected)
        {
            if !actual.is_finite() && !round(value * 1.001, inputs.dtype).is_finite() {
                verdict.overflows += 1;
                continue;
            }
            let difference = (actual - value).abs();
            let is_close = actual.abs().max(value.abs()) < LOOSE
                || difference <= LOOSE * actual.abs().min(value.abs())
                || difference <= 4.0 * variance.sqrt();
            verdict.misses += usize::from(!is_close);
            (error, allowed, size) =
                (error + difference.powi(2), allowed + variance, size + value * value);
        }
    }
    let relative = |square: f64| (square / if size > 0.0 { size } else { 1.0 }).sqrt();
    Verdict { relative_error: relative(error), tolerance: relative(allowed), ..verdict }
}

/// `width` columns from `first` on, of a row-major matrix with `n`.
fn panel(matrix: &[f64], n: usize, first: usize, width: usize) -> impl Iterator<Item = f64> {
    matrix.chunks(n).flat_map(move |row| row[first..][..width].iter().copied())
}

fn multiply(matrix: &Coo<f64>, dense: &[Estimate], width: usize, dtype: DType) -> Vec<Estimate> {
    let mut sums = vec![Estimate::default(); matrix.shape()[0] * width];
    let (wide, narrow) = (data::epsilon(DType::F32), data::epsilon(dtype));
    for (row, column, weight) in matrix.elements() {
        let weight = round(weight, dtype);
        for (sum, x) in sums[row * width..][..width].iter_mut().zip(&dense[column * width..]) {
            let term = weight * x.value;
            sum.value += term;
            sum.variance += weight * weight * x.variance
                + (2.0 * wide * (term.abs() + sum.value.abs())).powi(2);
        }
    }
    let least_normal =
        if dtype == DType::F16 { f16::MIN_POSITIVE.into() } else { f32::MIN_POSITIVE };
    for sum in &mut sums {
        let stored = round(sum.value, dtype);
        sum.value = if stored.is_finite() { sum.value } else { stored };
        sum.variance += (narrow * sum.value.abs().max(least_normal.into())).powi(2);
    }
    sums
}

fn round(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_f64(value).into(),
        DType::BF16 => bf16::from_f64(value).into(),
        _ => (value as f32).into(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::{Array, Inputs, compare};
    use crate::commands::Command;
    use crate::data::Random;

    #[test]
    fn wrong_results_fail_and_a_right_one_passes() {
        let flags = "tilegraph spmm --data-type f32 --right-matrix-cols 1 --density 0.5".split(' ');
        let Command::Spmm(flags) = crate::Cli::parse_from(flags).command else {
            panic!("not spmm")
        };
        let (mut inputs, mut random) = (Inputs::read(&flags, 1).unwrap(), Random::new(1));
        inputs.draw_matrices(&mut random).unwrap();
        let dense = inputs.dense(&mut random).unwrap();
        let right =
            crate::data::multiply(&inputs.matrix(0).to_dense().unwrap(), &dense.to_f64(), 16, 1);
        let passes = |change: fn(f32) -> f32| {
            let result =
                Array::from_vec(&[16, 1], right.iter().map(|&x| change(x as f32)).collect());
            compare(&inputs, &dense, &result.unwrap()).passed()
        };
        assert!(passes(|x| x));
        assert!(!passes(|x| x * 1.0001) && !passes(|_| 0.0) && !passes(|_| f32::NAN));
    }
}
