//! Products with few rows or columns, with each sum dealt to several chains.
//!
//! Step `i` goes to chain `i % LANES`, and the chains are then added from the first to the last.
//! At best that is a dot product. Other layouts follow the same order, to get the same bits.

#![expect(clippy::needless_range_loop, reason = "the indices also make addresses")]

use std::ops::Range;

use super::blocked;
use super::dots::{self, add_in_order};
use super::matrix::Matrix;
use super::microkernel::Rows;
use super::output::Output;
use super::plan::Limits;
use crate::vector::{LINE, MOVER_LANES, Mover, Vector};
use crate::{DType, bf16, f16};

/// Fewer steps than this stay in one chain.
pub(super) const LEAST_DEPTH: usize = 16;
/// The most rows that are summed before they are written.
const BATCH: usize = 4096;

/// The `f32`s of scratch that [`multiply`] needs beyond those of a blocked product.
#[inline(always)]
pub(super) fn scratch(m: usize, n: usize) -> usize {
    // Whole lines hold whole vectors, and keep what follows them aligned.
    const { assert!(LINE.is_multiple_of(MOVER_LANES * size_of::<f32>())) };
    m.max(n).min(BATCH).next_multiple_of(LINE / size_of::<f32>())
}

/// # Safety
/// As for [`blocked::multiply`], with at least [`LEAST_DEPTH`] steps.
#[inline(never)]
pub(super) unsafe fn multiply<V: Vector>(
    limits: Limits,
    lhs: &Matrix,
    rhs: &Matrix,
    output: &Output,
    scratch: &mut [f32],
) {
    let turned = (lhs.rows < rhs.columns).then(|| output.of_transposed(lhs, rhs)).flatten();
    let (lhs, rhs, output) = match &turned {
        Some((lhs, rhs, output)) => (lhs, rhs, output),
        None => (lhs, rhs, output),
    };
    // SAFETY: the caller's promise is the same, and each column is within the matrices.
    unsafe {
        if dots::suits(lhs, rhs, output) {
            return dots::multiply::<V::Mover>(lhs, rhs, output);
        }
        for column in 0..rhs.columns {
            let part = |of: &Matrix| of.every(0..of.rows, 1, column..column + 1, 1);
            let output = Output { matrix: part(&output.matrix), ..*output };
            one_column::<V>(limits, lhs, &part(rhs), &output, scratch);
        }
    }
}

#[inline(always)]
unsafe fn one_column<V: Vector>(
    limits: Limits,
    lhs: &Matrix,
    rhs: &Matrix,
    output: &Output,
    scratch: &mut [f32],
) {
    let (sums, scratch) = scratch.split_at_mut(self::scratch(lhs.rows, 1));
    let (sums, lanes) = (sums.as_mut_ptr(), V::Mover::LANES);
    let column = rhs.rows_at(0, 0);
    let dense = match scratch.get_mut(..rhs.rows) {
        _ if !lhs.has_dense_rows() => None,
        _ if rhs.dtype == DType::F32 && rhs.has_dense_columns() => Some(*rhs),
        Some(copy) => {
            for (step, to) in copy.iter_mut().enumerate() {
                // SAFETY: the column has this step.
                *to = unsafe { widen(column.row(step), rhs.dtype) };
            }
            Some(Matrix::column(copy.as_mut_ptr(), rhs.rows))
        }
        None => None,
    };
    let mut first = 0;
    while first < lhs.rows {
        let rows = first..lhs.rows.min(first + BATCH);
        let matrix = Matrix::column(sums, rows.len());
        let staged = Output { matrix, scale: 1.0, accumulate: false };
        // SAFETY: the caller vouches for the matrices, and the sums hold whole vectors of a batch.
        unsafe {
            if let Some(column) = dense {
                let lhs = lhs.every(rows.clone(), 1, 0..lhs.columns, 1);
                dots::multiply::<V::Mover>(&lhs, &column, &staged);
            } else if [lhs.dtype, rhs.dtype] == [DType::F32; 2]
                && lhs.has_dense_columns()
                && (limits.fits_l2(lhs) || lhs.rows <= 4 * lanes)
            {
                V::Mover::enter(
                    #[inline(always)]
                    || down_columns::<V::Mover>(lhs, &rows, column, sums),
                );
            } else {
                for chain in 0..lanes {
                    let lhs = lhs.every(rows.clone(), 1, chain..lhs.columns, lanes);
                    let rhs = rhs.every(chain..rhs.rows, lanes, 0..1, 1);
                    let output = Output { accumulate: chain > 0, ..staged };
                    blocked::multiply::<V>(limits, lhs, rhs, &[], output, scratch);
                }
            }
            let matrix = output.matrix.transposed().expect("an output has no panels");
            let sums = Rows { first: sums.cast(), stride: 0 };
            Output { matrix, ..*output }.write::<V::Mover>(sums, 0..1, rows.clone());
        }
        first = rows.end;
    }
}

/// # Safety
/// `from` must hold a float of type `dtype`, of at most 32 bits.
#[inline(always)]
unsafe fn widen(from: *const u8, dtype: DType) -> f32 {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match dtype {
            DType::F16 => from.cast::<f16>().read().to_f32(),
            DType::BF16 => from.cast::<bf16>().read().to_f32(),
            _ => from.cast::<f32>().read(),
        }
    }
}

/// Sums `rows` of a matrix with dense columns, a vector of them at a time. Both hold `f32`.
#[inline(always)]
unsafe fn down_columns<V: Mover>(lhs: &Matrix, rows: &Range<usize>, column: Rows, sums: *mut f32) {
    for first in rows.clone().step_by(V::LANES) {
        let live = V::LANES.min(rows.end - first);
        let (mut left, mut right) =
            (Rows { first: lhs.at(first, 0), stride: lhs.column_stride }, column);
        // SAFETY: only the live rows of each step are read.
        unsafe {
            let mut chains = [V::splat(0.0); MOVER_LANES];
            for step in (0..lhs.columns).step_by(V::LANES) {
                for chain in 0..V::LANES {
                    if step + chain < lhs.columns {
                        let factor = V::splat(right.first.cast::<f32>().read());
                        chains[chain] =
                            V::load_first(left.first.cast(), live).mul_add(factor, chains[chain]);
                        (left, right) = (left.skip(1), right.skip(1));
                    }
                }
            }
            add_in_order(chains).store(sums.add(first - rows.start));
        }
    }
}
