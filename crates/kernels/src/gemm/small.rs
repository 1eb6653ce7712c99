//! Products of `f32` that are too small or too shallow to repay a tile of sums.

use super::matrix::Matrix;
use super::microkernel::{Rows, finish};
use super::output::Output;
use super::vector::Vector;
use crate::DType;

/// Up to this many multiply-adds of vectors cost less than starting a microkernel.
const FEW: usize = 48;

/// Whether a product is one for [`multiply`].
#[inline(always)]
pub(super) fn suits<V: Vector>(lhs: &Matrix, rhs: &Matrix, output: &Output) -> bool {
    let (depth, vectors) = (rhs.rows, rhs.columns.div_ceil(V::LANES));
    let is_shallow = depth <= 2 && !output.is_narrow::<V>();
    (is_shallow || (lhs.rows * depth).saturating_mul(vectors) <= FEW)
        && [lhs.dtype, rhs.dtype] == [DType::F32; 2]
        && rhs.has_dense_rows()
        && rhs.panels.is_none()
        && output.is_direct()
}

/// Writes the output in the order of its memory, one vector at a time.
///
/// # Safety
/// As for [`super::blocked::multiply`], on a product that this [`suits`].
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(lhs: &Matrix, rhs: &Matrix, output: &Output) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        V::enter(
            #[inline(always)]
            || match rhs.rows {
                1 => by_rows::<V>(lhs, rhs, output, 1),
                2 => by_rows::<V>(lhs, rhs, output, 2),
                depth => by_rows::<V>(lhs, rhs, output, depth),
            },
        );
    }
}

#[inline(always)]
unsafe fn by_rows<V: Vector>(lhs: &Matrix, rhs: &Matrix, output: &Output, depth: usize) {
    let (Output { matrix, scale, accumulate }, columns) = (*output, rhs.columns);
    let (left, right, out) = (lhs.strip_at(0, 0), rhs.rows_at(0, 0), matrix.rows_at(0, 0));
    let whole = columns / V::LANES * V::LANES;
    for row in 0..matrix.rows {
        let (left, to) = (Rows { first: left.rows.row(row), stride: left.step }, out.row(row));
        let at = |first: *mut u8, column| first.cast::<f32>().wrapping_add(column);
        // SAFETY: every access is to this row, or to a step below `depth`, and ends by `columns`.
        unsafe {
            for column in (0..whole).step_by(V::LANES) {
                let mut sum = V::splat(0.0);
                for step in 0..depth {
                    let right = V::load(at(right.row(step), column));
                    sum = V::splat(at(left.row(step), 0).read()).mul_add(right, sum);
                }
                finish(sum, scale, accumulate, at(to, column), V::LANES);
            }
            if whole < columns {
                let mut sum = V::splat(0.0);
                for step in 0..depth {
                    let right = V::load_first(at(right.row(step), whole), columns - whole);
                    sum = V::splat(at(left.row(step), 0).read()).mul_add(right, sum);
                }
                finish(sum, scale, accumulate, at(to, whole), columns - whole);
            }
        }
    }
}
