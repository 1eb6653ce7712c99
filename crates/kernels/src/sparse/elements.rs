//! Products whose blocks are single elements.

#![expect(clippy::needless_range_loop, reason = "the indices also make addresses")]

use super::bucket::{Run, Section};
use super::sweep::{Pass, broadcast, from_column, vector_at};
use crate::gemm::microkernel::Rows;
use crate::gemm::vector::{Float, LINE, Vector, prefetch};

/// How many turns ahead a pass prefetches its sums.
const LEAD: usize = 2;

/// What a product's pass works on. Both sets of rows start at the section's corner.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a, T> {
    pub(super) section: Section<'a>,
    /// The bucket's first slot.
    pub(super) values: *const T,
    pub(super) dense: Rows,
    pub(super) sums: Rows,
}

impl<T: Copy> Operands<'_, T> {
    #[inline(always)]
    pub(super) fn at_column(self, column: usize) -> Self {
        Self {
            dense: from_column(self.dense, column),
            sums: from_column(self.sums, column),
            ..self
        }
    }
}

/// `sums[row] += value × dense[column]`, with the sums in registers.
pub(super) struct Gather<'a, T>(pub(super) Operands<'a, T>);

impl<T: Float> Pass for Gather<'_, T> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize) {
        let operands = self.0.at_column(column);
        for run in operands.section.runs() {
            // SAFETY: the caller's promise is the same.
            unsafe {
                // A narrow pass takes several rows, to keep enough independent sums in flight.
                let done = match N {
                    8 => 0,
                    4 => gather::<V, T, N, 2>(&operands, &run, 0),
                    _ => gather::<V, T, N, 4>(&operands, &run, 0),
                };
                gather::<V, T, N, 1>(&operands, &run, done);
            }
        }
    }
}

/// Does the run's rows from `next` on, `ROWS` at a time, and returns the first that is left.
#[inline(always)]
unsafe fn gather<V: Vector, T: Float, const N: usize, const ROWS: usize>(
    &Operands { values, dense, sums: to, .. }: &Operands<'_, T>,
    run: &Run<'_>,
    mut next: usize,
) -> usize {
    while let Some(&rows) = run.rows[next..].first_chunk::<ROWS>() {
        // Sorting by length scatters the rows, so the hardware cannot foresee them.
        if let Some(later) = run.rows.get(next + LEAD * ROWS..).and_then(<[_]>::first_chunk::<ROWS>)
        {
            for &row in later {
                for vector in (0..N).step_by(LINE / size_of::<f32>() / V::LANES) {
                    prefetch(vector_at::<V>(to, row.into(), vector));
                }
            }
        }
        // SAFETY: the section's check proved that the run has `length` columns and slots for each
        // row, and that its indices are those for which the caller vouches.
        unsafe {
            let columns = run.columns.as_ptr().add(next * run.length);
            let values = values.add(run.first_slot + next * run.length);
            prefetch(values.wrapping_byte_add(8 * LINE));
            let mut sums = [[V::splat(0.0); N]; ROWS];
            for row in 0..ROWS {
                for vector in 0..N {
                    sums[row][vector] = V::load(vector_at::<V>(to, rows[row].into(), vector));
                }
            }
            for step in 0..run.length {
                for row in 0..ROWS {
                    let at = row * run.length + step;
                    let (value, column) = (broadcast::<V, T>(values.add(at)), *columns.add(at));
                    for vector in 0..N {
                        let factor = V::load(vector_at::<V>(dense, column.into(), vector));
                        sums[row][vector] = value.mul_add(factor, sums[row][vector]);
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..N {
                    sums[row][vector].store(vector_at::<V>(to, rows[row].into(), vector));
                }
            }
        }
        next += ROWS;
    }
    next
}

/// `sums[column] += value × dense[row]`, with the dense row in registers: the transposed product.
pub(super) struct Scatter<'a, T>(pub(super) Operands<'a, T>);

impl<T: Float> Pass for Scatter<'_, T> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize) {
        let Operands { section, values, dense, sums } = self.0.at_column(column);
        for run in section.runs() {
            for (index, &row) in run.rows.iter().enumerate() {
                // SAFETY: as in `gather`.
                unsafe {
                    let mut held = [V::splat(0.0); N];
                    for vector in 0..N {
                        held[vector] = V::load(vector_at::<V>(dense, row.into(), vector));
                    }
                    for at in index * run.length..(index + 1) * run.length {
                        let value = broadcast::<V, T>(values.add(run.first_slot + at));
                        let column = usize::from(*run.columns.get_unchecked(at));
                        for vector in 0..N {
                            let sum = vector_at::<V>(sums, column, vector);
                            value.mul_add(held[vector], V::load(sum)).store(sum);
                        }
                    }
                }
            }
        }
    }
}
