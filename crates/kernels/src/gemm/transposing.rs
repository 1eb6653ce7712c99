//! One row times a matrix with dense columns, transposed in registers.
//!
//! Dot products would suit this layout, but they add in another order than the microkernel. Packing
//! would keep the order, but cost more than the product.

use super::microkernel::Rows;
use super::vector::{Float, MOVER_LANES, Mover, with_float};
use crate::DType;

/// A row of the left operand and the columns that it meets.
#[derive(Clone, Copy)]
pub(super) struct RowByColumns {
    pub(super) depth: usize,
    /// `depth` neighbouring `f32`s.
    pub(super) row: *const f32,
    /// Each is `depth` neighbouring elements.
    pub(super) columns: Rows,
    /// How many columns: whole panels.
    pub(super) count: usize,
    /// One `f32` for each column.
    pub(super) sums: *mut f32,
    /// Whether `sums` holds the sums so far.
    pub(super) carries: bool,
}

impl RowByColumns {
    /// # Safety
    /// The CPU must have `V`'s instructions, and the fields must be as described, with columns of
    /// type `dtype`.
    pub(super) unsafe fn run<V: Mover>(&self, dtype: DType) {
        // SAFETY: the caller's promise is the same.
        unsafe { with_float!(dtype, T => V::enter(#[inline(always)] || self.run_as::<V, T>())) }
    }

    /// One vector of sums at a time: a second would hide the latency of the multiply-adds, but
    /// that many streams defeat the hardware's prefetcher.
    #[inline(always)]
    unsafe fn run_as<V: Mover, T: Float>(self) {
        let whole = self.depth / V::LANES * V::LANES;
        for first in (0..self.count).step_by(V::LANES) {
            let from =
                |step: usize| self.columns.skip(first).shift((step * size_of::<T>()) as isize);
            // SAFETY: every lane is below `count` and every step below `depth`.
            unsafe {
                let to = self.sums.add(first);
                let mut sum = if self.carries { V::load(to) } else { V::splat(0.0) };
                for step in (0..whole).step_by(V::LANES) {
                    sum = add_square::<V, T>(sum, self.row.add(step), from(step));
                }
                for step in whole..self.depth {
                    let mut lanes = [T::zeroed(); MOVER_LANES];
                    for (index, element) in lanes[..V::LANES].iter_mut().enumerate() {
                        *element = from(step).row(index).cast::<T>().read();
                    }
                    sum = V::splat(self.row.add(step).read()).mul_add(T::load(lanes.as_ptr()), sum);
                }
                sum.store(to);
            }
        }
    }
}

/// Adds `LANES` steps of `LANES` columns to `sum`, in order.
#[inline(always)]
unsafe fn add_square<V: Mover, T: Float>(mut sum: V, row: *const f32, columns: Rows) -> V {
    // SAFETY: the caller vouches for the instructions, the square and the row.
    unsafe {
        let mut square = [V::splat(0.0); MOVER_LANES];
        for (index, column) in square[..V::LANES].iter_mut().enumerate() {
            *column = T::load(columns.row(index).cast());
        }
        V::transpose(&mut square);
        for (step, &right) in square[..V::LANES].iter().enumerate() {
            sum = V::splat(row.add(step).read()).mul_add(right, sum);
        }
    }
    sum
}
