//! Writing finished sums to the output.
//!
//! Sums arrive here a strip at a time, complete, as dense `f32` rows that are still in the
//! first-level cache. That makes [`Output::write`] the one place for work fused after a product.

use std::ops::Range;

use super::matrix::Matrix;
use super::microkernel::Rows;
use super::vector::{Float, MOVER_LANES, Mover, with_float};
use crate::DType;

/// The output, and what happens to a sum on its way there.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub(super) matrix: Matrix,
    pub(super) scale: f32,
    pub(super) accumulate: bool,
}

impl Output {
    /// Whether [`Self::write`] would only copy, so that a microkernel may store here directly.
    pub(super) fn takes_raw_sums(&self) -> bool {
        let Self { matrix, scale, accumulate } = *self;
        matrix.dtype == DType::F32 && matrix.has_dense_rows() && scale == 1.0 && !accumulate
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
