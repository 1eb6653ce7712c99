//! Finding the best split.

use tilegraph::Target;

use super::EmbeddingOptions;
use super::estimate::{Cost, Tile};
use super::split::{Grid, Problem, Split};
use crate::Update;
use crate::lookup::BATCH;

/// Each pass has vertices of its own, so the graph grows with them.
pub(crate) const MAX_PASSES: usize = 64;
/// A share of the table that is never too large.
const SMALL_SHARE_BYTES: usize = 64;

/// On a tile, a plan may take a cycle more for every so many temporary bytes that it saves.
const BYTES_FOR_A_CYCLE: u64 = 2;

pub(super) struct Search<'a> {
    pub(super) target: &'a Target,
    pub(super) tiles: usize,
    pub(super) problem: Problem,
    pub(super) options: &'a EmbeddingOptions,
    /// The indices on a tile.
    pub(super) indices: usize,
    pub(super) most_passes: usize,
}

/// Lower is better: the bytes by which a tile has more than its share of the table, then those by
/// which it overflows, then the cycles.
type Rank = (usize, usize, u64);

impl Search<'_> {
    pub(super) fn best(&self) -> Split {
        let Problem { groups, rows, columns, lookups, .. } = self.problem;
        let (grains, skewed) =
            (columns.div_ceil(self.problem.grain(self.target)), self.options.skewed);
        let mut best = ((usize::MAX, 0, 0), Split::WHOLE);
        for g in counts(groups, self.tiles) {
            for c in counts(grains, self.tiles / g) {
                for r in counts(if g == groups { rows } else { 1 }, self.tiles / (g * c)) {
                    for l in counts(lookups, self.tiles / (g * c * r)) {
                        let split = Split {
                            groups: g,
                            columns: c,
                            rows: r,
                            lookups: l,
                            skewed,
                            ..Split::WHOLE
                        };
                        self.consider(split, &mut best);
                        if self.combines() && (2..=BATCH).contains(&l) {
                            self.consider(Split { partial_tables: true, ..split }, &mut best);
                        }
                    }
                }
            }
        }
        best.1
    }

    fn combines(&self) -> bool {
        self.options.update.is_some_and(|update| update != Update::Replace)
    }

    /// Tries `split` with ever more passes, until it fits.
    fn consider(&self, mut split: Split, best: &mut (Rank, Split)) {
        let Problem { dtype, groups, rows, columns, lookups } = self.problem;
        let even = (groups * rows * columns * dtype.size()).div_ceil(self.tiles);
        let memory = self.target.bytes_per_tile().unwrap_or(usize::MAX);
        let allowed = (memory as f64 * self.options.memory_proportion) as usize;
        let fair = SMALL_SHARE_BYTES.max(even + even.min(memory / 128));
        loop {
            let tile = self.tile(split);
            let uneven = tile.table_bytes().saturating_sub(fair);
            if uneven > best.0.0 {
                return;
            }
            let [slice, update] = self.costs(&tile).map(Option::unwrap_or_default);
            let (bytes, kept) =
                (slice.bytes.max(update.bytes), tile.table_bytes() + tile.slices_bytes());
            let excess = bytes
                .saturating_sub(allowed)
                .max(bytes.saturating_add(kept).saturating_sub(memory));
            let rent = self.target.bytes_per_tile().map_or(0, |_| bytes as u64 / BYTES_FOR_A_CYCLE);
            let rank =
                (uneven, excess, slice.cycles.saturating_add(update.cycles).saturating_add(rent));
            if rank < best.0 {
                *best = (rank, split);
            }
            split.passes += split.passes.div_ceil(3);
            if excess == 0 || split.passes > self.most_passes.min(lookups) {
                return;
            }
        }
    }

    pub(super) fn tile(&self, split: Split) -> Tile<'_> {
        Tile::new(self.target, Grid { problem: self.problem, split }, self.indices)
    }

    /// A slice and an update, if the options ask for them.
    pub(super) fn costs(&self, tile: &Tile<'_>) -> [Option<Cost>; 2] {
        let update = self.options.update.map(|_| tile.update(self.combines()));
        [self.options.slice.then(|| tile.slice()), update]
    }
}

/// Numbers of parts for `size` things, up to `most`: all the small ones, then ever fewer.
fn counts(size: usize, most: usize) -> impl Iterator<Item = usize> {
    let last = size.min(most).max(1);
    std::iter::successors(Some(1), move |&count| {
        (count < last).then(|| (count + 1 + count / 6).min(last))
    })
}
