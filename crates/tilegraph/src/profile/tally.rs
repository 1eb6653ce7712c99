//! A count for each tile, kept as runs.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sum;

/// The first tile, the number of tiles, and the count that each has.
type Run = (u32, u32, u64);

/// A count for each tile, or for each chip. Zeros take no room, and equal neighbours little.
///
/// In JSON it is a list of `[first, how many, count]`, ascending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(Arc<[Run]>);

impl Tally {
    /// Adds up `(tile, count)` pairs that come in any order.
    pub(super) fn of(counts: impl IntoIterator<Item = (usize, u64)>) -> Self {
        let mut counts: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 0).collect();
        counts.sort_by_key(|&(tile, _)| tile);
        let mut runs = Vec::<Run>::new();
        for same_tile in counts.chunk_by(|a, b| a.0 == b.0) {
            let (tile, count) = (same_tile[0].0 as u32, sum(same_tile.iter().map(|entry| entry.1)));
            match runs.last_mut() {
                Some(run) if run.0 + run.1 == tile && run.2 == count => run.1 += 1,
                _ => runs.push((tile, 1, count)),
            }
        }
        Self(runs.into())
    }

    /// Each count's share among `parts`, rounded up.
    pub(super) fn divided(&self, parts: u64) -> Self {
        Self::of(self.iter().map(|(tile, count)| (tile, count.div_ceil(parts))))
    }

    /// The sum for each chip.
    pub(super) fn by_chip(&self, tiles_per_chip: usize) -> Self {
        Self::of(self.iter().map(|(tile, count)| (tile / tiles_per_chip, count)))
    }

    /// The lowest and the highest tile that have a count.
    pub(super) fn ends(&self) -> impl Iterator<Item = usize> {
        let last = self.0.last().map(|run| (run.0 + run.1).saturating_sub(1));
        self.0.first().map(|run| run.0).into_iter().chain(last).map(|tile| tile as usize)
    }

    /// The count of one tile.
    pub fn get(&self, tile: usize) -> u64 {
        let before = &self.0[..self.0.partition_point(|run| run.0 as usize <= tile)];
        before.last().filter(|run| tile - (run.0 as usize) < run.1 as usize).map_or(0, |run| run.2)
    }

    /// Each `(tile, count)` that is not zero, in order of tile.
    pub fn iter(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        self.0.iter().flat_map(|&(first, tiles, count)| {
            (0..tiles as usize).map(move |tile| (first as usize + tile, count))
        })
    }

    /// How many counts are not zero.
    pub fn count_nonzero(&self) -> usize {
        self.0.iter().map(|run| run.1 as usize).sum()
    }

    /// The greatest count.
    pub fn max(&self) -> u64 {
        self.0.iter().map(|run| run.2).max().unwrap_or(0)
    }

    /// The sum of the counts.
    pub fn total(&self) -> u64 {
        sum(self.0.iter().map(|run| run.2.saturating_mul(run.1.into())))
    }

    /// Whether the runs ascend and stay below `tiles`, as those from a file may not.
    pub(super) fn is_within(&self, tiles: usize) -> bool {
        let end = self.0.iter().try_fold(0, |end, &(first, tiles, _)| {
            first.checked_add(tiles).filter(|_| first >= end)
        });
        end.is_some_and(|end| end as usize <= tiles)
    }
}

impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0[..].serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tally {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|runs| Self(runs.into()))
    }
}
