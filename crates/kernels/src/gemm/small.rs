//! Products of `f32` that are too small or too shallow to repay a tile of sums.

use super::matrix::Matrix;
use super::microkernel::{Rows, Strip, finish};
use super::output::Output;
use crate::DType;
use crate::vector::Vector;

/// Up to this many multiply-adds of vectors cost less than starting a microkernel.
const FEW: usize = 48;
/// Up to this many scalar steps cost less than packing an operand. A sum costs three more.
const FEW_SCALARS: usize = 256;

/// Computes a product if it is one of these, and says whether it was.
///
/// # Safety
/// As for [`super::blocked::multiply`], except that the matrices may have any types.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(lhs: &Matrix, rhs: &Matrix, output: &Output) -> bool {
    if [lhs.dtype, rhs.dtype, output.matrix.dtype] != [DType::F32; 3] || rhs.panels.is_some() {
        return false;
    }
    macro_rules! run {
        ($kernel:ident, $lhs:expr, $rhs:expr, $output:expr) => {
            // SAFETY: the caller's promise is the same, and the kernel's conditions were tested.
            unsafe {
                V::enter(
                    #[inline(always)]
                    || match $rhs.rows {
                        1 => $kernel::<V>($lhs, $rhs, $output, 1),
                        2 => $kernel::<V>($lhs, $rhs, $output, 2),
                        3 => $kernel::<V>($lhs, $rhs, $output, 3),
                        depth => $kernel::<V>($lhs, $rhs, $output, depth),
                    },
                )
            }
        };
    }
    let (rows, depth, columns) = (lhs.rows, rhs.rows, rhs.columns);
    let is_line = depth <= 3 && rows.min(columns) == 1;
    let is_tiny = (rows * columns).saturating_mul(depth + 3) <= FEW_SCALARS;
    if suits_rows::<V>(lhs, rhs, output) {
        run!(by_rows, lhs, rhs, output);
    } else if columns == 1
        && rows > V::LANES
        && let Some((lhs, rhs, output)) = &output.of_transposed(lhs, rhs)
        && suits_rows::<V>(lhs, rhs, output)
    {
        run!(by_rows, lhs, rhs, output);
    } else if is_line || is_tiny {
        run!(by_elements, lhs, rhs, output);
    } else {
        return false;
    }
    true
}

#[inline(always)]
fn suits_rows<V: Vector>(lhs: &Matrix, rhs: &Matrix, output: &Output) -> bool {
    let (depth, vectors) = (rhs.rows, rhs.columns.div_ceil(V::LANES));
    let is_shallow = (depth <= 2 || depth == 3 && lhs.rows == 1) && !output.is_narrow::<V>();
    (is_shallow || (lhs.rows * depth).saturating_mul(vectors) <= FEW)
        && rhs.columns > 1
        && rhs.has_dense_rows()
        && output.is_direct()
}

/// Writes one element at a time, along the longer side.
#[inline(always)]
unsafe fn by_elements<V: Vector>(lhs: &Matrix, rhs: &Matrix, output: &Output, depth: usize) {
    let (output, out) = (*output, &output.matrix);
    let rows = (lhs.strip_at(0, 0), out.row_stride, out.rows);
    let columns = Rows { first: rhs.rows_at(0, 0).first, stride: rhs.column_stride };
    let columns = (Strip { rows: columns, step: rhs.row_stride }, out.column_stride, out.columns);
    let ((short, down, outer), (long, along, inner)) =
        if out.rows > out.columns { (columns, rows) } else { (rows, columns) };
    let to = Rows { first: out.rows_at(0, 0).first, stride: down };
    for line in 0..outer {
        let left = Rows { first: short.rows.row(line), stride: short.step };
        let to = Rows { first: to.row(line), stride: along };
        for place in 0..inner {
            let right = Rows { first: long.rows.row(place), stride: long.step };
            // SAFETY: every position is within its matrix.
            unsafe {
                let mut sum = V::splat(0.0);
                for step in 0..depth {
                    let factor = |of: Rows| of.row(step).cast::<f32>().read();
                    sum = V::splat(factor(left)).mul_add(V::splat(factor(right)), sum);
                }
                output.finish_one(sum, to.row(place).cast());
            }
        }
    }
}

/// Writes the output in the order of its memory, one vector at a time.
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
