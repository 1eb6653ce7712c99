//! Interleaved sums as dot products, for operands that are both dense along the inner dimension.

#![expect(clippy::needless_range_loop, reason = "the indices also make addresses")]

use super::matrix::Matrix;
use super::microkernel::finish;
use super::output::Output;
use crate::DType;
use crate::vector::{Float, MOVER_LANES, Mover, with_float};

/// Whether a product is one for [`multiply`].
#[inline(always)]
pub(super) fn suits(lhs: &Matrix, rhs: &Matrix, output: &Output) -> bool {
    [rhs.dtype, output.matrix.dtype] == [DType::F32; 2]
        && lhs.has_dense_rows()
        && rhs.has_dense_columns()
        && rhs.panels.is_none()
}

/// Reads `lhs` once, and `rhs` once for every few rows, so `rhs` should be the smaller.
///
/// # Safety
/// As for [`super::blocked::multiply`], on a product that this [`suits`].
#[inline(always)]
pub(super) unsafe fn multiply<V: Mover>(lhs: &Matrix, rhs: &Matrix, output: &Output) {
    // A tile that is two columns wide loads less, even if it has to repeat the only one.
    let is_tall = rhs.columns == 1 && 2 * lhs.rows > V::LANES;
    // SAFETY: the caller's promise is the same.
    unsafe {
        with_float!(lhs.dtype, T => match is_tall {
            true => V::enter(#[inline(always)] || in_tiles::<V, T, 1>(lhs, rhs, output)),
            false => V::enter(#[inline(always)] || in_tiles::<V, T, 2>(lhs, rhs, output)),
        })
    }
}

/// A tile has as many sums as a vector has lanes, so that one transposition finishes them all.
#[inline(always)]
unsafe fn in_tiles<V: Mover, T: Float, const COLUMNS: usize>(
    lhs: &Matrix,
    rhs: &Matrix,
    output: &Output,
) {
    let (Output { matrix: out, scale, accumulate }, height) = (*output, V::LANES / COLUMNS);
    let (left, first_column) = (lhs.rows_at(0, 0), rhs.at(0, 0));
    let to = out.rows_at(0, 0);
    for top in (0..lhs.rows).step_by(height) {
        let live_rows = height.min(lhs.rows - top);
        // Missing rows and columns repeat the last.
        let mut rows = [std::ptr::null::<T>(); MOVER_LANES];
        for row in 0..height {
            rows[row] = left.row(top + row.min(live_rows - 1)).cast();
        }
        for first in (0..rhs.columns).step_by(COLUMNS) {
            let live_columns = COLUMNS.min(rhs.columns - first);
            let columns: [*const f32; COLUMNS] = std::array::from_fn(|column| {
                let column = (first + column.min(live_columns - 1)) as isize;
                first_column
                    .wrapping_offset(column.wrapping_mul(rhs.column_stride))
                    .cast_const()
                    .cast()
            });
            let at = |row: usize, column: usize| {
                let across = ((first + column) as isize).wrapping_mul(out.column_stride);
                to.row(top + row).wrapping_offset(across).cast::<f32>()
            };
            // SAFETY: the rows and columns are within the operands, and only live sums are stored.
            unsafe {
                let sums = tile::<V, T, COLUMNS>(rows, columns, lhs.columns);
                if COLUMNS == 1 && out.has_dense_columns() {
                    finish(sums, scale, accumulate, at(0, 0), live_rows);
                    continue;
                }
                let mut lanes = [0.0; MOVER_LANES];
                sums.store(lanes.as_mut_ptr());
                for column in 0..live_columns {
                    for row in 0..live_rows {
                        output.finish_one::<V>(
                            V::splat(lanes[column * height + row]),
                            at(row, column),
                        );
                    }
                }
            }
        }
    }
}

/// The sums of `depth` steps, column by column.
#[inline(always)]
unsafe fn tile<V: Mover, T: Float, const COLUMNS: usize>(
    rows: [*const T; MOVER_LANES],
    columns: [*const f32; COLUMNS],
    depth: usize,
) -> V {
    let (height, whole) = (V::LANES / COLUMNS, depth / V::LANES * V::LANES);
    // SAFETY: the caller vouches for the instructions, and no load passes `depth`.
    unsafe {
        let mut chains = [V::splat(0.0); MOVER_LANES];
        macro_rules! add {
            (|$row:ident| $left:expr, |$column:ident| $right:expr) => {
                let mut right = [V::splat(0.0); COLUMNS];
                for $column in 0..COLUMNS {
                    right[$column] = $right;
                }
                for $row in 0..height {
                    let left: V = $left;
                    for column in 0..COLUMNS {
                        let chain = &mut chains[column * height + $row];
                        *chain = left.mul_add(right[column], *chain);
                    }
                }
            };
        }
        for step in (0..whole).step_by(V::LANES) {
            add!(|row| T::load(rows[row].add(step)), |column| V::load(columns[column].add(step)));
        }
        if whole < depth {
            // The idle lanes add 0 × -0, which changes no sum, not even a zero.
            let rest = depth - whole;
            let signs = V::load(SIGNS.as_ptr().add(MOVER_LANES - rest));
            add!(|row| T::load_first(rows[row].add(whole), rest), |column| V::load_first(
                columns[column].add(whole),
                rest
            )
            .mul_add(signs, V::splat(-0.0)));
        }
        V::transpose(&mut chains);
        add_in_order(chains)
    }
}

/// A window on this keeps its first lanes and negates the others.
const SIGNS: [f32; 2 * MOVER_LANES] = {
    let mut signs = [1.0; 2 * MOVER_LANES];
    let mut lane = MOVER_LANES;
    while lane < signs.len() {
        signs[lane] = -1.0;
        lane += 1;
    }
    signs
};

/// Adds up the first `LANES` vectors, from the first to the last.
#[inline(always)]
pub(super) unsafe fn add_in_order<V: Mover>(chains: [V; MOVER_LANES]) -> V {
    let mut sum = chains[0];
    for chain in 1..V::LANES {
        // SAFETY: the caller vouches for the instructions.
        sum = unsafe { chains[chain].mul_add(V::splat(1.0), sum) };
    }
    sum
}
