//! Copying a block of an operand into scratch, as `f32`s with dense rows.

use std::ops::Range;

use super::matrix::Matrix;
use super::microkernel::Rows;
use crate::DType;
use crate::vector::{Float, LINE, MOVER_LANES, Mover, prefetch_far, with_float};

/// Rows that are copied side by side, so that their cache misses overlap.
const GROUP: usize = 4;
/// How much is prefetched ahead of those rows, which covers the latency of memory.
const LEAD_BYTES: usize = 4096;

/// A block in scratch: panels of `f32`s side by side.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    /// The rows of the first panel.
    pub(crate) rows: Rows,
    /// Columns in a panel: a power of two, and at least a vector.
    pub(crate) width: usize,
    /// Bytes from one panel to the next.
    pub(crate) panel_stride: isize,
    /// Columns of no meaning follow the last, up to a multiple of this, itself a multiple of a vector.
    pub(crate) grain: usize,
}

impl Packed {
    #[inline(always)]
    fn column(&self, index: usize) -> Rows {
        let (panel, within) = (index >> self.width.trailing_zeros(), index & (self.width - 1));
        self.rows.shift(panel as isize * self.panel_stride + (within * size_of::<f32>()) as isize)
    }
}

/// Copies `rows` and `columns` of `source` to `to`.
///
/// # Safety
/// The CPU must have `V`'s instructions, the block must be readable, and `to` must have room for
/// it and its padding.
pub(crate) unsafe fn pack<V: Mover>(
    source: &Matrix,
    rows: Range<usize>,
    columns: Range<usize>,
    to: Packed,
) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        with_float!(source.dtype, T => {
            V::enter(#[inline(always)] || pack_as::<V, T>(*source, rows, columns, to))
        })
    }
}

#[inline(always)]
unsafe fn pack_as<V: Mover, T: Float>(
    source: Matrix,
    rows: Range<usize>,
    columns: Range<usize>,
    to: Packed,
) {
    let (mut done, padded) = (0, columns.len().next_multiple_of(to.grain));
    while done < padded {
        let left = columns.start + done..columns.end;
        let run = source.dense_run(left.clone()) / V::LANES * V::LANES;
        // SAFETY: both calls read only `rows` of the columns that are left, and write those rows
        // from column `done` to at most `padded`.
        unsafe {
            if run > 0 {
                let from = source.rows_at(rows.start, left.start);
                copy_run::<V, T>(from, rows.len(), to, done..done + run);
            } else {
                gather_columns::<V, T>(source, rows.clone(), left, to.column(done));
            }
        }
        done += run.max(V::LANES);
    }
}

/// Copies `count` dense rows into `columns` of `to`, which are whole vectors.
#[inline(always)]
unsafe fn copy_run<V: Mover, T: Float>(
    from: Rows,
    count: usize,
    to: Packed,
    columns: Range<usize>,
) {
    let mut from = from;
    let lead = (LEAD_BYTES / (columns.len() * size_of::<T>())).clamp(GROUP, 4 * GROUP);
    // SAFETY: every row is below `count`, and every vector within `columns`.
    unsafe {
        if to.panel_stride == (to.width * size_of::<f32>()) as isize {
            // The panels touch, so each row is one run.
            let to = to.column(columns.start);
            for row in 0..count {
                for line in 0..(columns.len() * size_of::<T>()).div_ceil(LINE) {
                    prefetch_far(from.row(row + lead).wrapping_add(line * LINE));
                }
                let (from, to) = (from.row(row).cast::<T>(), to.row(row).cast::<f32>());
                for vector in 0..columns.len() / V::LANES {
                    T::load::<V>(from.add(vector * V::LANES)).store(to.add(vector * V::LANES));
                }
            }
            return;
        }
        let (mut to, mut left) = (to, count);
        while left > 0 {
            let copied = if left >= GROUP {
                copy_rows::<V, T, GROUP>(from, to, columns.clone(), lead)
            } else {
                copy_rows::<V, T, 1>(from, to, columns.clone(), lead)
            };
            (from, to.rows, left) = (from.skip(copied), to.rows.skip(copied), left - copied);
        }
    }
}

/// Copies the first `ROWS` rows, prefetching those `lead` further on, and returns that number.
#[inline(always)]
unsafe fn copy_rows<V: Mover, T: Float, const ROWS: usize>(
    mut from: Rows,
    to: Packed,
    columns: Range<usize>,
    lead: usize,
) -> usize {
    let mut column = columns.start;
    while column < columns.end {
        let to = to.column(column);
        for row in 0..ROWS {
            prefetch_far(from.row(lead + row));
            // SAFETY: the caller vouches for these rows of `columns`.
            unsafe { T::load::<V>(from.row(row).cast()).store(to.row(row).cast()) };
        }
        from = from.shift((V::LANES * size_of::<T>()) as isize);
        column += V::LANES;
    }
    ROWS
}

/// Copies `rows` of the first `LANES` of `columns`, wherever they lie, and pads them to a vector.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn gather_columns<V: Mover, T: Float>(
    source: Matrix,
    rows: Range<usize>,
    columns: Range<usize>,
    to: Rows,
) {
    let count = rows.len();
    // Missing lanes repeat the last column, so that every load is in bounds.
    let mut tops = [std::ptr::null::<T>(); MOVER_LANES];
    for lane in 0..V::LANES {
        tops[lane] = source.at(rows.start, (columns.start + lane).min(columns.end - 1)).cast();
    }
    // SAFETY: only rows below `count` are read and written.
    unsafe {
        if source.has_dense_columns() && count >= V::LANES {
            for first in (0..count).step_by(V::LANES) {
                // The last square overlaps the one before it.
                let first = first.min(count - V::LANES);
                let mut square = [V::splat(0.0); MOVER_LANES];
                for lane in 0..V::LANES {
                    square[lane] = T::load(tops[lane].add(first));
                }
                let mut to = to.skip(first);
                V::transpose(&mut square);
                for row in 0..V::LANES {
                    square[row].store(to.first.cast());
                    to = to.skip(1);
                }
            }
        } else if source.dtype == DType::F32 && source.dense_run(columns.clone()) == columns.len() {
            let from = source.rows_at(rows.start, columns.start);
            for row in 0..count {
                V::load_first(from.row(row).cast(), columns.len()).store(to.row(row).cast());
            }
        } else {
            for row in 0..count {
                let mut lanes = [T::zeroed(); MOVER_LANES];
                for lane in 0..V::LANES {
                    lanes[lane] = tops[lane].byte_offset(row as isize * source.row_stride).read();
                }
                T::load::<V>(lanes.as_ptr()).store(to.row(row).cast());
            }
        }
    }
}
