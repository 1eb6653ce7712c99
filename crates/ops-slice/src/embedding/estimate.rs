//! What a split costs on its busiest tile.

use tilegraph::Target;

use super::split::Grid;
use crate::cost::{self, Lookups};
use crate::lookup::{PAIR_BYTES, ROW_NUMBER_BYTES};

/// The cycles and the temporary bytes of one operation.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub(super) cycles: u64,
    pub(super) bytes: usize,
}

/// The largest blocks of a grid.
pub(super) struct Tile<'a> {
    target: &'a Target,
    grid: Grid,
    pub(super) columns: usize,
    pub(super) rows: usize,
    home_rows: usize,
    /// All the lookups of the tile's groups in one pass.
    pass: usize,
    pub(super) lookups: usize,
    home_lookups: usize,
    /// The indices that a tile checks and sends.
    indices: usize,
}

impl<'a> Tile<'a> {
    pub(super) fn new(target: &'a Target, grid: Grid, indices: usize) -> Self {
        let Grid { problem, split } = grid;
        let (groups, grain) = (problem.groups.div_ceil(split.groups), problem.grain(target));
        let columns =
            (problem.columns.div_ceil(grain).div_ceil(split.columns) * grain).min(problem.columns);
        let rows = (groups * problem.rows).div_ceil(split.rows);
        let pass = (groups * problem.lookups).div_ceil(split.passes);
        let (home_rows, lookups) = (rows.div_ceil(split.lookups), pass.div_ceil(split.lookups));
        let home_lookups = lookups.div_ceil(split.rows);
        Self { target, grid, columns, rows, home_rows, pass, lookups, home_lookups, indices }
    }

    fn bytes(&self, rows: usize) -> usize {
        rows * self.columns * self.grid.problem.dtype.size()
    }

    pub(super) fn table_bytes(&self) -> usize {
        self.bytes(self.home_rows)
    }

    pub(super) fn slices_bytes(&self) -> usize {
        self.bytes(self.home_lookups) * self.grid.split.passes
    }

    /// An exchange in which row numbers travel too.
    fn exchange(&self, sent: usize, received: usize, lookups: usize) -> u64 {
        if !self.target.has_exchange() || self.grid.split.tiles() == 1 && lookups <= self.indices {
            return 0;
        }
        let sent = sent + self.indices.min(lookups) * ROW_NUMBER_BYTES;
        self.target.exchange_cycles(sent as u64, (received + lookups * ROW_NUMBER_BYTES) as u64)
    }

    fn lookups(&self, count: usize, hits: usize) -> Lookups {
        Lookups { count, hits, columns: self.columns, dtype: self.grid.problem.dtype }
    }

    /// Checking the indices, and then every pass.
    fn total(&self, pass: u64) -> u64 {
        let passes = pass.saturating_mul(self.grid.split.passes as u64);
        passes.saturating_add(cost::resolve(self.target, self.indices))
    }

    pub(super) fn slice(&self) -> Cost {
        let (split, lookups) = (self.grid.split, self.lookups);
        let borrowed = self.bytes(self.rows - self.home_rows);
        let mut cycles = self.exchange(self.table_bytes().min(borrowed), borrowed, lookups);
        let gather = self.lookups(lookups, self.grid.hits(lookups, self.rows));
        cycles = cycles.saturating_add(cost::gather(self.target, gather));
        let mut bytes = borrowed + lookups * ROW_NUMBER_BYTES;
        if split.rows > 1 {
            let (own, candidates) =
                (self.home_lookups, self.bytes(self.home_lookups) * (split.rows - 1));
            cycles =
                cycles.saturating_add(self.exchange(self.bytes(lookups - own), candidates, own));
            cycles = cycles.saturating_add(cost::gather(self.target, self.lookups(own, own)));
            bytes = self.bytes(lookups) + bytes.max(candidates + own * ROW_NUMBER_BYTES);
        }
        Cost { cycles: self.total(cycles), bytes }
    }

    pub(super) fn update(&self, combines: bool) -> Cost {
        let Grid { problem, split } = self.grid;
        let (rows, lookups) = if split.partial_tables {
            (self.rows, self.lookups)
        } else {
            (self.home_rows, self.pass)
        };
        let borrowed = self.bytes(lookups - self.home_lookups);
        let exchange =
            self.exchange(self.bytes(self.home_lookups).min(borrowed), borrowed, lookups);
        let scatter = self.lookups(lookups, self.grid.hits(lookups, rows));
        let mut cycles =
            self.total(exchange.saturating_add(cost::scatter(self.target, scatter, combines)));
        let (mut bytes, wide) = (borrowed + lookups * ROW_NUMBER_BYTES, problem.accumulator());
        if split.partial_tables {
            let (partial, home) =
                (rows * self.columns * wide.size(), self.home_rows * self.columns);
            let others = home * wide.size() * (split.lookups - 1);
            let sent = partial - home * wide.size();
            cycles = cycles
                .saturating_add(cost::fill(self.target, partial))
                .saturating_add(self.target.exchange_cycles(sent as u64, others as u64))
                .saturating_add(cost::fold(self.target, split.lookups, home, wide));
            bytes = partial + bytes.max(others);
        } else if combines && wide != problem.dtype {
            bytes += lookups * PAIR_BYTES;
        }
        Cost { cycles, bytes }
    }
}
