//! One row times a matrix with dense columns, transposed in registers.
//!
//! Dot products would suit this layout, but they add in another order than the microkernel. Packing
//! would keep the order, but cost more than the product.

use super::microkernel::Rows;
use crate::DType;
use crate::vector::{Float, LINE, MOVER_LANES, Mover, prefetch, with_float};

/// A row of the left operand and the columns that it meets.
#[derive(Clone, Copy)]
pub(super) struct RowByColumns {
    pub(super) depth: usize,
    /// The `f32` of each step.
    pub(super) row: Rows,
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

    /// Two vectors of sums at a time, which hides half the latency of the multiply-adds.
    #[inline(always)]
    unsafe fn run_as<V: Mover, T: Float>(self) {
        let whole = self.depth / V::LANES * V::LANES;
        for first in (0..self.count).step_by(2 * V::LANES) {
            let from = |half: usize, step: usize| {
                self.columns.skip(first + half * V::LANES).shift((step * size_of::<T>()) as isize)
            };
            // SAFETY: every lane is below `count` and every step below `depth`.
            unsafe {
                let to = [self.sums.add(first), self.sums.add(first + V::LANES)];
                let mut sums = [V::splat(0.0); 2];
                if self.carries {
                    sums = [V::load(to[0]), V::load(to[1])];
                }
                for step in (0..whole).step_by(V::LANES) {
                    sums[0] = add_square::<V, T>(sums[0], self.row.skip(step), from(0, step));
                    sums[1] = add_square::<V, T>(sums[1], self.row.skip(step), from(1, step));
                }
                for step in whole..self.depth {
                    let left = V::splat(self.row.row(step).cast::<f32>().read());
                    for (half, sum) in sums.iter_mut().enumerate() {
                        let mut lanes = [T::zeroed(); MOVER_LANES];
                        for (index, element) in lanes[..V::LANES].iter_mut().enumerate() {
                            *element = from(half, step).row(index).cast::<T>().read();
                        }
                        *sum = left.mul_add(T::load(lanes.as_ptr()), *sum);
                    }
                }
                sums[0].store(to[0]);
                sums[1].store(to[1]);
            }
        }
    }
}

/// Adds `LANES` steps of `LANES` columns to `sum`, in order.
#[inline(always)]
unsafe fn add_square<V: Mover, T: Float>(mut sum: V, row: Rows, columns: Rows) -> V {
    // SAFETY: the caller vouches for the instructions, the square and the row.
    unsafe {
        let mut square = [V::splat(0.0); MOVER_LANES];
        for (index, column) in square[..V::LANES].iter_mut().enumerate() {
            // So many streams defeat the hardware's prefetcher.
            prefetch(columns.row(index).wrapping_add(2 * LINE));
            *column = T::load(columns.row(index).cast());
        }
        V::transpose(&mut square);
        for (step, &right) in square[..V::LANES].iter().enumerate() {
            sum = V::splat(row.row(step).cast::<f32>().read()).mul_add(right, sum);
        }
    }
    sum
}
