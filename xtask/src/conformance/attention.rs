//! Packed attention, against the output that Graphcore recorded for PopLibs' `BertSlicing` test.

use std::process::Command;

use anyhow::{Result, bail, ensure};
use formats::{Array, DType, npy};

use super::Case;
use crate::process;

/// The recording kept its intermediates in `f32`, so half precision is held to it only in norm.
const HALF_WHOLE: f64 = 1e-3;
const HALF_ROW: f64 = 2e-3;
/// Upstream's tolerance for each element.
const FLOAT_ELEMENT: f64 = 0.01;

pub(super) fn check(case: &Case<'_>, dtype: DType, target: &str) -> Result<String> {
    let read = |name| npy::read(case.data.join(name));
    let expected = read("expected.npy")?;
    let (offsets, lengths) = (read("offsets.npy")?, read("lengths.npy")?);
    let sequences: Vec<_> = offsets.to_f64().into_iter().zip(lengths.to_f64()).collect();
    let is_live = |row| sequences.iter().any(|&(at, len)| (at..at + len).contains(&(row as f64)));

    let output = case.scratch.join("output.npy");
    let mut command = Command::new(case.program);
    command.args(["attention", "--input"]).arg(case.data).arg("--output").arg(&output);
    command.args(["--data-type", if dtype == DType::F16 { "half" } else { "float" }]);
    process::stdout(command.args(["--target", target]))?;

    let actual = npy::read(output)?;
    ensure!(actual.dtype() == dtype, "the output is {}, not {dtype}", actual.dtype());
    compare(&actual, &expected, is_live)
}

fn compare(actual: &Array, expected: &Array, is_live: impl Fn(usize) -> bool) -> Result<String> {
    let shape = expected.shape();
    let &[_, width @ (1..)] = shape else { bail!("the recording has shape {shape:?}") };
    ensure!(actual.shape() == shape, "the output has shape {:?}, not {shape:?}", actual.shape());
    let is_half = actual.dtype() == DType::F16;
    let (actual, expected) = (actual.to_f64(), expected.to_f64());

    let mut worst_row = 0f64;
    for (row, (actual, expected)) in actual.chunks(width).zip(expected.chunks(width)).enumerate() {
        ensure!(actual.iter().all(|x| x.is_finite()), "row {row} is not finite");
        if is_live(row) {
            worst_row = worst_row.max(relative_error(actual, expected));
        } else {
            ensure!(actual.iter().all(|&x| x == 0.0), "row {row} is in no sequence, yet not zero");
        }
    }
    let whole = relative_error(&actual, &expected);
    let errors = format!("relative error {whole:.2e} overall, {worst_row:.2e} in the worst row");
    if is_half {
        let passed = whole <= HALF_WHOLE && worst_row <= HALF_ROW;
        ensure!(passed, "{errors}; the limits are {HALF_WHOLE:e} and {HALF_ROW:e}");
        return Ok(errors);
    }
    let misses = actual.iter().zip(&expected).filter(|&(&a, &e)| !is_close(a, e)).count();
    let percent = 100.0 * FLOAT_ELEMENT;
    let errors = format!("{errors}; {misses} of {} elements miss by over {percent}%", actual.len());
    ensure!(misses == 0, errors);
    Ok(errors)
}

/// ‖actual − expected‖ / ‖expected‖, which is zero for equal vectors even if they are zero.
pub(super) fn relative_error(actual: &[f64], expected: &[f64]) -> f64 {
    let difference: f64 = actual.iter().zip(expected).map(|(a, e)| (a - e).powi(2)).sum();
    let size: f64 = expected.iter().map(|e| e * e).sum();
    if difference == 0.0 { 0.0 } else { (difference / size).sqrt() }
}

/// Upstream's check: both values are small, or they differ by a small part of each.
fn is_close(a: f64, b: f64) -> bool {
    (a.abs() < FLOAT_ELEMENT && b.abs() < FLOAT_ELEMENT)
        || (a - b).abs() <= FLOAT_ELEMENT * a.abs().min(b.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares 100 live rows of `[1, 0.001]` and one dead row with a changed copy of themselves.
    fn verdict(dtype: DType, change: fn(&mut [f64])) -> Result<String, String> {
        let mut values = [[1.0, 0.001].repeat(100), vec![0.0; 2]].concat();
        let expected = Array::from_vec(&[101, 2], values.clone()).unwrap();
        change(&mut values);
        let actual = Array::from_vec(&[101, 2], values).unwrap().convert(dtype).unwrap();
        compare(&actual, &expected, |row| row < 100).map_err(|why| why.to_string())
    }

    #[test]
    fn half_is_held_to_both_norms() {
        assert!(verdict(DType::F16, |v| v[1] += 0.0019).is_ok());
        let one_row = verdict(DType::F16, |v| v[1] += 0.0021).unwrap_err();
        assert!(one_row.contains("2.10e-4 overall, 2.10e-3 in the worst row"), "{one_row}");
        let all_rows = |v: &mut [f64]| v[..200].chunks_mut(2).for_each(|row| row[1] += 0.0011);
        assert!(verdict(DType::F16, all_rows).unwrap_err().contains("1.10e-3 overall"));
    }

    #[test]
    fn float_is_held_to_each_element() {
        assert!(verdict(DType::F32, |v| v[..2].copy_from_slice(&[1.009, -0.009])).is_ok());
        let why = verdict(DType::F32, |v| v[..2].copy_from_slice(&[0.99005, 0.011])).unwrap_err();
        assert!(why.ends_with("2 of 202 elements miss by over 1%"), "{why}");
    }

    #[test]
    fn nan_and_anything_outside_the_sequences_fail() {
        for dtype in [DType::F16, DType::F32] {
            assert_eq!(verdict(dtype, |v| v[3] = f64::NAN).unwrap_err(), "row 1 is not finite");
            assert!(verdict(dtype, |v| v[201] = 1e-7).unwrap_err().starts_with("row 100 is in no"));
        }
    }
}
