//! Whether an output is the expected one.

use anyhow::{Result, bail, ensure};
use formats::Array;
use tilegraph::DType;

use crate::data;

const ABSOLUTE: f64 = 1e-5;
const RELATIVE: f64 = 1e-3;

/// Returns the relative error of the whole array. If that has a `limit`, it takes the place of the
/// tolerance for each float.
pub(super) fn compare(actual: &Array, expected: &Array, limit: Option<f64>) -> Result<f64> {
    let describe = |array: &Array| format!("{} {:?}", array.dtype(), array.shape());
    let (got, want) = (describe(actual), describe(expected));
    ensure!(got == want, "it is {got}, not {want}");
    let dtype = actual.dtype();
    if dtype.is_float() || dtype.is_fp8() {
        let (actual, expected) = (actual.to_f64(), expected.to_f64());
        let error = data::relative_error(actual.iter().copied().zip(expected.iter().copied()));
        match limit {
            Some(limit) => ensure!(error <= limit, "its relative error is {error:.2e}"),
            None => each(&actual, &expected, is_close)?,
        }
        return Ok(error);
    }
    if dtype == DType::U64 {
        each::<u64>(actual.as_slice()?, expected.as_slice()?, |a, e| a == e)?;
    } else {
        let (actual, expected) = (actual.convert(DType::I64)?, expected.convert(DType::I64)?);
        each::<i64>(actual.as_slice()?, expected.as_slice()?, |a, e| a == e)?;
    }
    Ok(0.0)
}

fn is_close(actual: f64, expected: f64) -> bool {
    if expected.is_finite() {
        (actual - expected).abs() <= ABSOLUTE + RELATIVE * expected.abs()
    } else {
        actual == expected || (actual.is_nan() && expected.is_nan())
    }
}

fn each<T: Copy + std::fmt::Debug>(
    actual: &[T],
    expected: &[T],
    agree: fn(T, T) -> bool,
) -> Result<()> {
    let mut wrong = (0..actual.len()).filter(|&i| !agree(actual[i], expected[i]));
    let Some(first) = wrong.next() else { return Ok(()) };
    let (count, len) = (wrong.count() + 1, actual.len());
    let (got, want) = (actual[first], expected[first]);
    bail!("element {first} is {got:?}, not {want:?} ({count} of {len} differ)")
}
