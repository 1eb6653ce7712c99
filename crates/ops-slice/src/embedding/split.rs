//! How lookups in a table are divided among tiles.
//!
//! The groups are divided first. Then a tile has one block of the rows, one of the lookups and one
//! of the columns. Tiles that differ only in their lookups need the same block of the table, so
//! each is home to a share of its rows. Likewise those that differ only in their rows work on the
//! same slices, and each is home to a share of them.

use std::ops::Range;

use tilegraph::{DType, Target, TileMapping};

use crate::Result;
use crate::cost::WORD_BYTES;

/// What a vertex moves on the host, unless that would make more vertices than tiles.
const HOST_VERTEX_BYTES: usize = 64 << 10;
/// The shortest piece of a row that the host cuts off.
const HOST_COLUMN_BYTES: usize = 1024;

/// The sizes of a multi-slice or multi-update. Rows and lookups are those of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) dtype: DType,
    pub(crate) groups: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) lookups: usize,
}

impl Problem {
    /// The columns that stay together.
    pub(crate) fn grain(&self, target: &Target) -> usize {
        if target.follows_cpu() {
            target.vector_width(self.dtype)
        } else {
            WORD_BYTES.div_ceil(self.dtype.size())
        }
    }

    /// The type that sums and products are kept in.
    pub(crate) fn accumulator(&self) -> DType {
        if matches!(self.dtype, DType::F16 | DType::BF16) { DType::F32 } else { self.dtype }
    }
}

/// The number of parts along each axis. Rows are divided only if each group has tiles of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    pub(crate) groups: usize,
    pub(crate) rows: usize,
    pub(crate) lookups: usize,
    pub(crate) columns: usize,
    /// The lookups are done in this many rounds, one after another.
    pub(crate) passes: usize,
    /// Whether a tile updates a table of its own with its part of the lookups, to be joined with
    /// the others afterwards. If not, it looks through all of them for the rows that it is home to.
    pub(crate) partial_tables: bool,
    /// Whether costs assume that all the indices name one row.
    pub(crate) skewed: bool,
}

/// One block of groups, of rows and of lookups. It has a tile for each block of columns.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) group: usize,
    pub(crate) row: usize,
    pub(crate) lookup: usize,
}

/// Part `index` of `parts` that differ in length by one at most.
pub(crate) fn part(range: &Range<usize>, parts: usize, index: usize) -> Range<usize> {
    let cut = |index: usize| (range.len() as u128 * index as u128 / parts as u128) as usize;
    range.start + cut(index)..range.start + cut(index + 1)
}

/// The [`part`] of `0..len` that holds `position`.
pub(crate) fn part_of(position: u32, len: usize, parts: usize) -> usize {
    (((u64::from(position) + 1) * parts as u64 - 1) / len as u64) as usize
}

impl Split {
    pub(crate) const WHOLE: Self = Self {
        groups: 1,
        rows: 1,
        lookups: 1,
        columns: 1,
        passes: 1,
        partial_tables: false,
        skewed: false,
    };

    /// Where memory is shared, slices divide the lookups, and updates the rows that they write.
    pub(crate) fn on_host(problem: &Problem, tiles: usize, updates: bool) -> Self {
        let row_bytes = problem.columns * problem.dtype.size();
        let bytes = (problem.groups * problem.lookups).saturating_mul(row_bytes + 16);
        let wanted = (bytes / HOST_VERTEX_BYTES).clamp(1, tiles);
        let groups = wanted.min(problem.groups).max(1);
        let most = match updates {
            // Each part reads every index, which must cost less than its share of the rows.
            true => problem.rows.min((row_bytes / 16).clamp(2, 64)),
            false => problem.lookups,
        };
        let lookups = (wanted / groups).min(most).max(1);
        let columns = (wanted / groups / lookups).min(row_bytes / HOST_COLUMN_BYTES).max(1);
        Self { groups, lookups, columns, ..Self::WHOLE }
    }

    pub(crate) fn tiles(&self) -> usize {
        self.groups * self.rows * self.lookups * self.columns
    }

    /// The cells in order of tile.
    pub(crate) fn cells(&self) -> impl Iterator<Item = Cell> + use<> {
        let Self { groups, rows, lookups, .. } = *self;
        (0..groups * rows * lookups).map(move |cell| Cell {
            group: cell / lookups / rows,
            row: cell / lookups % rows,
            lookup: cell % lookups,
        })
    }
}

/// A split of one problem. Rows and lookups are numbered through all the groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub(crate) problem: Problem,
    pub(crate) split: Split,
}

impl Grid {
    pub(crate) fn tile(&self, cell: Cell, column: usize) -> usize {
        let Split { rows, lookups, columns, .. } = self.split;
        ((cell.group * rows + cell.row) * lookups + cell.lookup) * columns + column
    }

    fn of_groups(&self, cell: Cell, each: usize) -> Range<usize> {
        let groups = part(&(0..self.problem.groups), self.split.groups, cell.group);
        groups.start * each..groups.end * each
    }

    /// The rows that a cell looks in.
    pub(crate) fn rows(&self, cell: Cell) -> Range<usize> {
        part(&self.of_groups(cell, self.problem.rows), self.split.rows, cell.row)
    }

    pub(crate) fn home_rows(&self, cell: Cell) -> Range<usize> {
        part(&self.rows(cell), self.split.lookups, cell.lookup)
    }

    /// All the lookups of a cell's groups in one pass.
    pub(crate) fn pass(&self, cell: Cell, pass: usize) -> Range<usize> {
        part(&self.of_groups(cell, self.problem.lookups), self.split.passes, pass)
    }

    pub(crate) fn lookups(&self, cell: Cell, pass: usize) -> Range<usize> {
        part(&self.pass(cell, pass), self.split.lookups, cell.lookup)
    }

    pub(crate) fn home_lookups(&self, cell: Cell, pass: usize) -> Range<usize> {
        part(&self.lookups(cell, pass), self.split.rows, cell.row)
    }

    /// How many of `lookups` are expected to fall in `rows` of the rows of a block of groups.
    pub(crate) fn hits(&self, lookups: usize, rows: usize) -> usize {
        let all = self.problem.groups.div_ceil(self.split.groups) * self.problem.rows;
        let even = (lookups as u128 * rows as u128).div_ceil(all.max(1) as u128) as usize;
        if self.split.skewed { lookups } else { even.min(lookups) }
    }

    /// Where each block of columns starts, and where the last ends.
    fn column_cuts(&self, target: &Target) -> Vec<usize> {
        let (columns, grain, parts) =
            (self.problem.columns, self.problem.grain(target), self.split.columns);
        let start = |block| part(&(0..columns.div_ceil(grain)), parts, block).start * grain;
        (0..=parts).map(|block| start(block).min(columns)).collect()
    }

    /// The positions of one row, with the number of their block for a tile.
    pub(crate) fn columns(&self, target: &Target) -> Result<TileMapping> {
        let cuts = [self.column_cuts(target)];
        Ok(TileMapping::grid([self.problem.columns], cuts, |block| block[0])?)
    }

    /// The home of each element of the table.
    pub(crate) fn table_mapping(&self, target: &Target) -> Result<TileMapping> {
        let homes = self.split.cells().map(|cell| (self.home_rows(cell), cell));
        self.mapping(target, homes.collect())
    }

    /// The home of each element of the slices, as a matrix with a row for each lookup.
    pub(crate) fn slices_mapping(&self, target: &Target) -> Result<TileMapping> {
        let passes =
            |cell| (0..self.split.passes).map(move |pass| (self.home_lookups(cell, pass), cell));
        self.mapping(target, self.split.cells().flat_map(passes).collect())
    }

    fn mapping(
        &self,
        target: &Target,
        mut homes: Vec<(Range<usize>, Cell)>,
    ) -> Result<TileMapping> {
        homes.retain(|(rows, _)| !rows.is_empty());
        homes.sort_by_key(|(rows, _)| rows.start);
        let cuts: Vec<usize> =
            [0].into_iter().chain(homes.iter().map(|(rows, _)| rows.end)).collect();
        let shape = [cuts[homes.len()], self.problem.columns];
        let tile = |block: &[usize]| self.tile(homes[block[0]].1, block[1]);
        Ok(TileMapping::grid(shape, [cuts, self.column_cuts(target)], tile)?)
    }
}
