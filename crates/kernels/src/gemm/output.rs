//! Writing finished sums to an output that is narrower than `f32`, or has scattered rows.

use std::ops::Range;

use super::matrix::Matrix;
use super::microkernel::{Finish, Rows};
use crate::DType;
use crate::vector::{Float, MOVER_LANES, Mover, Vector, with_float};

/// The output, and what happens to a sum on its way there.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub(super) matrix: Matrix,
    pub(super) scale: f32,
    pub(super) accumulate: bool,
}

impl Output {
    /// Whether a microkernel can store here itself.
    #[inline(always)]
    pub(super) fn is_direct(&self) -> bool {
        self.matrix.dtype == DType::F32 && self.matrix.has_dense_rows()
    }

    /// Whether most lanes would be idle along the rows, and none down the columns.
    #[inline(always)]
    pub(super) fn is_narrow<V: Vector>(&self) -> bool {
        2 * self.matrix.columns <= V::LANES && self.matrix.rows > V::LANES
    }

    /// Whether vectors had better lie down the columns. Turning `lhs` round costs more than idle
    /// lanes do, unless all but one are idle.
    #[inline(always)]
    pub(super) fn prefers_columns<V: Vector>(&self, lhs: &Matrix) -> bool {
        self.is_narrow::<V>() && (lhs.has_dense_columns() || self.matrix.columns == 1)
    }

    /// The operands and the output of the transposed product, if strides can describe them.
    #[inline(always)]
    pub(super) fn of_transposed(
        &self,
        lhs: &Matrix,
        rhs: &Matrix,
    ) -> Option<(Matrix, Matrix, Self)> {
        let output = Self { matrix: self.matrix.transposed()?, ..*self };
        Some((rhs.transposed()?, lhs.transposed()?, output))
    }

    /// Finishes one element from the first lane of `sum`.
    ///
    /// # Safety
    /// The CPU must have `V`'s instructions, and `to` must be an element of an output of `f32`.
    #[inline(always)]
    pub(super) unsafe fn finish_one<V: Vector>(&self, sum: V, to: *mut f32) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            let old = if self.accumulate { to.read() } else { -0.0 };
            sum.mul_add(V::splat(self.scale), V::splat(old)).store_first(to, 1);
        }
    }

    /// What a microkernel must do to store tiles whose last vector has `dead_lanes` past the end.
    #[inline(always)]
    pub(super) fn finish_for<V: Vector>(&self, dead_lanes: usize) -> Option<Finish> {
        let Self { scale, accumulate, .. } = *self;
        let finish = Finish { scale, accumulate, last_lanes: V::LANES - dead_lanes };
        (scale != 1.0 || accumulate || dead_lanes > 0).then_some(finish)
    }

    /// Finishes `rows` and `columns` of the output from `sums`, which starts at their corner.
    ///
    /// # Safety
    /// The CPU must have `V`'s instructions, the block must be writable, and the rows of `sums`
    /// must be padded to whole vectors.
    pub(super) unsafe fn write<V: Mover>(
        &self,
        sums: Rows,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            with_float!(self.matrix.dtype, T => {
                V::enter(#[inline(always)] || self.write_as::<V, T>(sums, rows, columns))
            })
        }
    }

    #[inline(always)]
    unsafe fn write_as<V: Mover, T: Float>(
        self,
        sums: Rows,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let dense = self.matrix.dense_run(columns.clone()) / V::LANES * V::LANES;
        for (index, row) in rows.enumerate() {
            let sums = sums.row(index).cast::<f32>();
            let to = Rows {
                first: self.matrix.at(row, columns.start),
                stride: self.matrix.column_stride,
            };
            // SAFETY: whole vectors are accessed only in the dense run, in `sums` and in `staged`;
            // the rest of the row is accessed an element at a time.
            unsafe {
                for column in (0..dense).step_by(V::LANES) {
                    self.finish::<V, T>(sums.add(column), to.first.cast::<T>().add(column));
                }
                for column in (dense..columns.len()).step_by(V::LANES) {
                    let live = V::LANES.min(columns.len() - column);
                    let mut staged = [T::zeroed(); MOVER_LANES];
                    if self.accumulate {
                        for (lane, old) in staged[..live].iter_mut().enumerate() {
                            *old = to.row(column + lane).cast::<T>().read();
                        }
                    }
                    self.finish::<V, T>(sums.add(column), staged.as_mut_ptr());
                    for (lane, &new) in staged[..live].iter().enumerate() {
                        to.row(column + lane).cast::<T>().write(new);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<V: Mover, T: Float>(&self, sums: *const f32, to: *mut T) {
        // SAFETY: the caller vouches for the instructions and for a vector behind each pointer.
        unsafe {
            // Adding -0 changes no value, not even a zero.
            let old = if self.accumulate { T::load(to) } else { V::splat(-0.0) };
            T::store(V::load(sums).mul_add(V::splat(self.scale), old), to);
        }
    }
}
