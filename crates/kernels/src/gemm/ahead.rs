//! What to prefetch while a strip is multiplied.
//!
//! The last few strips of a block share the next block of the right operand between them. Each of
//! the others fetches the rows of the left operand that follow its own.

use std::ops::Range;

use super::blocked::Block;
use super::matrix::Matrix;
use super::microkernel::{Ahead, Rows, prefetches};
use super::plan::FEW_STRIPS;
use super::vector::{LINE, Vector};

/// The most strips that share a prepacked block. Fetched any earlier, it would crowd the cache.
const SHARERS: usize = 8;

/// The prefetches of one block.
pub(super) struct Schedule {
    /// What a strip at row 0 would fetch of the left operand.
    lhs: Option<Ahead>,
    /// What the first of the sharers fetches of the right operand.
    rhs: Ahead,
    sharers: usize,
    /// Bytes from one sharer's part to the next.
    share: isize,
}

impl Schedule {
    #[inline(always)]
    pub(super) fn new<V: Vector>(lhs: &Matrix, rhs: &Matrix, block: &Block) -> Self {
        let Block { rows, inner, columns } = block;
        let (strips, depth) = (rows.len().div_ceil(V::TILE_ROWS), inner.len());
        let slots = prefetches::<V>(depth).max(1);
        let spread =
            |first, bytes: usize| Rows { first, stride: bytes.div_ceil(slots).min(LINE) as isize };
        let mut schedule = Self { lhs: None, rhs: Ahead::idle(lhs.at(0, 0)), sharers: 0, share: 0 };
        if strips == 1 {
            return schedule;
        }
        if lhs.has_dense_rows() {
            let addresses = spread(lhs.at(V::TILE_ROWS, inner.start), depth * lhs.dtype.size());
            schedule.lhs = Some(Ahead { addresses, panel_stride: lhs.row_stride });
        }

        let (row, column) = if inner.end < rhs.rows {
            (inner.end, columns.start)
        } else {
            (0, if rows.end < lhs.rows { columns.start } else { columns.end })
        };
        if column == rhs.columns || !rhs.has_dense_rows() {
            return schedule;
        }
        let (first, size) = (rhs.at(row, column), rhs.dtype.size());
        let panel_stride = rhs.stride_of_panels(V::WIDTH);
        if rhs.row_stride == (V::WIDTH * size) as isize {
            // Each tile fetches a part of the panel that follows its own.
            schedule.sharers = strips.min(SHARERS);
            let share = depth * V::WIDTH * size / schedule.sharers;
            schedule.share = share as isize;
            schedule.rhs = Ahead { addresses: spread(first, share), panel_stride };
        } else if rhs.panels.is_none() && strips <= FEW_STRIPS {
            // Each tile fetches its own columns of half of the rows.
            schedule.sharers = 2;
            schedule.share = rhs.row_stride.wrapping_mul(slots as isize);
            schedule.rhs = Ahead { addresses: rhs.rows_at(row, column), panel_stride };
        }
        schedule
    }

    /// What the strip of `rows` fetches, with `rows_left` of its block to come.
    #[inline(always)]
    pub(super) fn of_strip<V: Vector>(&self, rows: &Range<usize>, rows_left: usize) -> Ahead {
        let strips_left = rows_left.div_ceil(V::TILE_ROWS);
        if strips_left < self.sharers {
            return self
                .rhs
                .shift(self.share.wrapping_mul((self.sharers - 1 - strips_left) as isize));
        }
        match self.lhs {
            Some(lhs) if rows_left > 0 => lhs.skip(rows.start),
            _ => Ahead::idle(self.rhs.addresses.first),
        }
    }
}
