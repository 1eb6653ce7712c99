//! What to prefetch while a strip is multiplied.
//!
//! The last few strips of a sweep share the next sweep of the right operand between them. Each of
//! the others fetches the rows of the left operand that follow its own.

use std::ops::Range;

use super::blocked::Block;
use super::matrix::Matrix;
use super::microkernel::{Ahead, FEW_LINES, Rows, UNROLL, many_lines};
use super::plan::FEW_STRIPS;
use crate::vector::{LINE, Vector};

/// The most strips that share a prepacked sweep. Fetched any earlier, it would crowd the cache.
const SHARERS: usize = 16;

/// The lines that each turn must fetch to cover `lines` in `turns`, or to come nearest.
#[inline(always)]
fn pace<V: Vector>(lines: usize, turns: usize) -> usize {
    if lines <= turns.saturating_mul(FEW_LINES) { FEW_LINES } else { many_lines::<V>() }
}

/// What fetches the strip of `lhs` from this row and column on, if its rows are dense.
#[inline(always)]
pub(super) fn strip_of(lhs: &Matrix, row: usize, column: usize) -> Option<Ahead> {
    let lines = FEW_LINES;
    let stride = (UNROLL * lhs.dtype.size()) as isize;
    let (addresses, spread) = (Rows { first: lhs.at(row, column), stride }, lhs.row_stride);
    let panel_stride = spread.wrapping_mul(lines as isize);
    lhs.has_dense_rows().then_some(Ahead { addresses, lines, spread, panel_stride })
}

/// The prefetches of one sweep.
pub(super) struct Schedule {
    /// What fetches the strip at row 0 of the left operand.
    lhs: Option<Ahead>,
    /// What the first of the sharers fetches of the right operand.
    rhs: Ahead,
    sharers: usize,
    /// Bytes from one sharer's part to the next.
    share: isize,
}

impl Schedule {
    /// For these `columns` of `block`, during which `lhs` itself is read if `reads_lhs`.
    #[inline(always)]
    pub(super) fn new<V: Vector>(
        lhs: &Matrix,
        rhs: &Matrix,
        block: &Block,
        columns: &Range<usize>,
        reads_lhs: bool,
    ) -> Self {
        let Block { rows, inner, .. } = block;
        let (strips, depth) = (rows.len().div_ceil(V::TILE_ROWS), inner.len());
        let turns = (depth / UNROLL).max(1);
        let mut schedule = Self { lhs: None, rhs: Ahead::idle(lhs.at(0, 0)), sharers: 0, share: 0 };
        if strips == 1 {
            return schedule;
        }
        schedule.lhs = strip_of(lhs, 0, inner.start).filter(|_| reads_lhs);

        let (row, column) = if columns.end < block.columns.end {
            (inner.start, columns.end)
        } else if inner.end < rhs.rows {
            (inner.end, block.columns.start)
        } else {
            (0, if rows.end < lhs.rows { block.columns.start } else { columns.end })
        };
        let size = rhs.dtype.size();
        if rhs.has_dense_rows() && rhs.row_stride == (V::WIDTH * size) as isize {
            // Each tile fetches a part of the panel that follows its own. The panels after the
            // last are fetched too: a larger product is mostly cut so that they come next.
            let whole = rhs.row_stride.wrapping_mul(rhs.rows as isize);
            let panel_stride = rhs.panels.map_or(whole, |panels| panels.stride);
            let first = Rows { first: rhs.at(row, 0), stride: panel_stride }.row(column / V::WIDTH);
            schedule.sharers = strips.min(SHARERS);
            let share = depth * V::WIDTH * size / schedule.sharers;
            schedule.share = share as isize;
            let lines = pace::<V>(share / LINE, turns);
            let spread = share.div_ceil(turns * lines).min(LINE) as isize;
            let addresses = Rows { first, stride: spread * lines as isize };
            schedule.rhs = Ahead { addresses, lines, spread, panel_stride };
        } else if rhs.panels.is_some() || column >= rhs.columns {
            return schedule;
        } else if strips > FEW_STRIPS && (rhs.has_dense_rows() || rhs.has_dense_columns()) {
            // Each tile fetches a few whole runs, slowly enough never to wait for memory.
            let (runs, len, spread) = match rhs.has_dense_rows() {
                true => (depth, columns.len(), rhs.row_stride),
                false => (columns.len(), depth, rhs.column_stride),
            };
            let (tiles, stride) = (columns.len().div_ceil(V::WIDTH), (len * size).div_ceil(turns));
            let addresses = Rows { first: rhs.at(row, column), stride: stride.min(LINE) as isize };
            let lines = pace::<V>(runs, tiles * strips);
            let panel_stride = spread.wrapping_mul(lines as isize);
            schedule.sharers = strips.min(runs.div_ceil(tiles * lines));
            schedule.share = panel_stride.wrapping_mul(tiles as isize);
            schedule.rhs = Ahead { addresses, lines, spread, panel_stride };
        } else if rhs.has_dense_rows() {
            // Each tile fetches its own columns of half of the rows.
            let (lines, spread) = (many_lines::<V>(), rhs.row_stride);
            let stride = spread.wrapping_mul(lines as isize);
            schedule.sharers = 2;
            schedule.share = stride.wrapping_mul(turns as isize);
            let addresses = Rows { first: rhs.at(row, column), stride };
            schedule.rhs =
                Ahead { addresses, lines, spread, panel_stride: rhs.stride_of_panels(V::WIDTH) };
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
            Some(lhs) if rows_left > 0 => lhs.shift(lhs.spread.wrapping_mul(rows.end as isize)),
            _ => Ahead::idle(self.rhs.addresses.first),
        }
    }
}
