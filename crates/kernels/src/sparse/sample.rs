//! A dense product, taken only at the positions of a sparse matrix.

#![expect(clippy::needless_range_loop, reason = "the indices also make addresses")]

use std::ops::Range;

use super::bucket::Section;
use super::sweep::{MAX_LANES, Pass, from_column, vector_at};
use crate::gemm::microkernel::Rows;
use crate::vector::Vector;

/// `sums[slot] += left[row] · right[column]`. Both sets of rows start at the section's corner.
pub(super) struct Sample<'a> {
    pub(super) section: Section<'a>,
    pub(super) block: usize,
    pub(super) left: Rows,
    pub(super) right: Rows,
    /// The slots that `sums` holds. Others are skipped.
    pub(super) slots: Range<usize>,
    pub(super) sums: *mut f32,
}

impl Pass for Sample<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            // A constant block size removes the two loops within a block.
            match self.block {
                1 => self.add::<V, N>(column, 1),
                block => self.add::<V, N>(column, block),
            }
        }
    }
}

impl Sample<'_> {
    #[inline(always)]
    unsafe fn add<V: Vector, const N: usize>(&self, column: usize, block: usize) {
        let (left, right) = (from_column(self.left, column), from_column(self.right, column));
        let (wanted, sums) = (self.slots.clone(), self.sums);
        for run in self.section.runs() {
            for (index, &row) in run.rows.iter().enumerate() {
                let first = run.first_slot + index * run.length;
                let slots = first.max(wanted.start)..(first + run.length).min(wanted.end);
                for line in (0..block).filter(|_| !slots.is_empty()) {
                    // SAFETY: the slots are both the run's and those of `sums`, and the section's
                    // check proved that its indices are those for which the caller vouches.
                    unsafe {
                        let (row, mut held) = (usize::from(row) * block + line, [V::splat(0.0); N]);
                        for vector in 0..N {
                            held[vector] = V::load(vector_at::<V>(left, row, vector));
                        }
                        for slot in slots.clone() {
                            let column = *run.columns.get_unchecked(slot - run.first_slot);
                            let right = right.skip(usize::from(column) * block);
                            let sums = sums.add(((slot - wanted.start) * block + line) * block);
                            for within in 0..block {
                                *sums.add(within) += dot(&held, right.skip(within));
                            }
                        }
                    }
                }
            }
        }
    }
}

/// The dot product of `held` and the first of `rows`.
#[inline(always)]
unsafe fn dot<V: Vector, const N: usize>(held: &[V; N], rows: Rows) -> f32 {
    let mut lanes = [0.0; MAX_LANES];
    // SAFETY: the caller vouches for the instructions and the row, and `lanes` holds any vector.
    unsafe {
        let mut sum = V::splat(0.0);
        for vector in 0..N {
            sum = held[vector].mul_add(V::load(vector_at::<V>(rows, 0, vector)), sum);
        }
        sum.store(lanes.as_mut_ptr());
    }
    for half in [8, 4, 2, 1] {
        if half < V::LANES {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
        }
    }
    lanes[0]
}
