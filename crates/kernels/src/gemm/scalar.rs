//! Plain loops, for `f64` and the integers.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use super::matrix::Matrix;
use super::output::Output;
use crate::{DType, Error, Result};

/// Multiplies matrices of one type that are not empty.
///
/// # Safety
/// The shapes must agree, the operands must be readable and the output writable, and the type
/// must be `f64` or an integer of 32 or 64 bits.
pub(super) unsafe fn multiply(lhs: Matrix, rhs: Matrix, output: Output, scale: f64) {
    // Wrapping arithmetic has the same bits for either sign.
    let whole = scale as i128;
    // SAFETY: the caller's promise is the same, and each arm has the elements' size.
    unsafe {
        match lhs.dtype {
            DType::F64 => multiply_as(lhs, rhs, output, scale),
            DType::I64 | DType::U64 => multiply_as(lhs, rhs, output, Wrapping(whole as u64)),
            _ => multiply_as(lhs, rhs, output, Wrapping(whole as u32)),
        }
    }
}

/// Refuses types and scales that [`multiply`] does not take.
pub(super) fn check(lhs: DType, rhs: DType, out: DType, scale: f64) -> Result<()> {
    let kernel = "gemm";
    if let Some(dtype) = [lhs, rhs, out].into_iter().find(|t| t.size() < 4 && !t.is_float()) {
        return Err(Error::UnsupportedType { kernel, dtype });
    }
    if let Some(found) = [rhs, out].into_iter().find(|&dtype| dtype != lhs) {
        return Err(Error::TypeMismatch { kernel, expected: lhs, found });
    }
    if lhs.is_integer() && !(scale.fract() == 0.0 && scale.abs() < 2f64.powi(53)) {
        return Err(Error::InexactScale { scale: scale.to_string(), dtype: lhs });
    }
    Ok(())
}

unsafe fn multiply_as<T>(lhs: Matrix, rhs: Matrix, output: Output, scale: T)
where
    T: Copy + Default + Add<Output = T> + Mul<Output = T>,
{
    /// Columns summed side by side, so that additions do not wait for each other.
    const GROUP: usize = 8;
    for first in (0..rhs.columns).step_by(GROUP) {
        let live = GROUP.min(rhs.columns - first);
        // A short group repeats its last column.
        let tops: [_; GROUP] = std::array::from_fn(|lane| rhs.at(0, first + lane.min(live - 1)));
        for row in 0..lhs.rows {
            let mut sums = [T::default(); GROUP];
            // SAFETY: every position is within its matrix.
            unsafe {
                for step in 0..lhs.columns {
                    let left = lhs.at(row, step).cast::<T>().read();
                    for (sum, top) in sums.iter_mut().zip(tops) {
                        *sum = *sum
                            + left * top.offset(step as isize * rhs.row_stride).cast::<T>().read();
                    }
                }
                for (lane, &sum) in sums[..live].iter().enumerate() {
                    let to = output.matrix.at(row, first + lane).cast::<T>();
                    to.write(if output.accumulate { to.read() + scale * sum } else { scale * sum });
                }
            }
        }
    }
}
