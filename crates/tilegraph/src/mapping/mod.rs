//! Which tile each element lives on.

mod clone;
mod grouping;
mod linear;
mod variables;

use std::ops::Range;

pub use clone::CloneMethod;
pub use linear::LinearOptions;
pub(crate) use variables::positions_by_tile;

use crate::algebra::Set;
use crate::tensor::element_count;
use crate::{DebugName, Error, Region, Result};

/// A tile for each of a tensor's flat positions, as disjoint [`Region`]s.
///
/// It says nothing of variables, so one tensor's mapping can be given to any other of its length.
///
/// ```
/// # use tilegraph::{DType, Graph, Target, TileMapping};
/// let mut graph = Graph::new(Target::mk2());
/// let matrix = graph.add_variable(DType::F32, [4, 6], "matrix")?;
/// let columns = TileMapping::grid([4, 6], [vec![0, 4], vec![0, 2, 6]], |block| block[1])?;
/// graph.set_tile_mapping(&matrix, &columns)?;
/// let last_row = graph.tile_mapping(&matrix.index(0, 3)?)?;
/// assert_eq!((last_row.intervals(0), last_row.intervals(1)), (vec![0..2], vec![2..6]));
/// # Ok::<(), tilegraph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TileMapping {
    len: usize,
    /// In order of tile, then of first position.
    regions: Vec<(usize, Region)>,
}

impl TileMapping {
    /// Sorts disjoint canonical sets, and merges those that continue each other.
    pub(crate) fn new(len: usize, sets: impl IntoIterator<Item = (usize, Set)>) -> Self {
        let mut regions: Vec<_> = sets.into_iter().map(|(tile, set)| (tile, Region(set))).collect();
        regions.sort_by_key(|(tile, region)| (*tile, region.start()));
        regions.dedup_by(|(tile, next), (last_tile, last)| {
            tile == last_tile && last.0.extended_by(&next.0).map(|union| last.0 = union).is_some()
        });
        Self { len, regions }
    }

    /// A mapping of `len` positions from `(tile, interval)` pairs, which may leave gaps but may not
    /// overlap.
    pub fn from_intervals(
        len: usize,
        intervals: impl IntoIterator<Item = (usize, Range<usize>)>,
    ) -> Result<Self> {
        element_count(&[len], &DebugName::from("tile mapping"))?;
        let mut intervals: Vec<_> = intervals.into_iter().collect();
        intervals.retain(|(_, interval)| interval.start != interval.end);
        intervals.sort_by_key(|(_, interval)| interval.start);
        let mut end = 0;
        for (tile, interval) in &intervals {
            if interval.start < end || interval.start > interval.end || interval.end > len {
                let problem =
                    format!("{interval:?} on tile {tile} overlaps another or is out of range");
                return Err(Error::BadMapping { shape: vec![len], problem });
            }
            end = interval.end;
        }
        let run = |interval: Range<usize>| Set::run(interval.start as i64, interval.len() as i64);
        Ok(Self::new(len, intervals.into_iter().map(|(tile, interval)| (tile, run(interval)))))
    }

    /// A mapping of `shape` in blocks. For each dimension, `cuts` ascends from 0 to its size, and
    /// `tile_of` gets a block's index along each dimension.
    pub fn grid(
        shape: impl AsRef<[usize]>,
        cuts: impl AsRef<[Vec<usize>]>,
        mut tile_of: impl FnMut(&[usize]) -> usize,
    ) -> Result<Self> {
        let (shape, cuts) = (shape.as_ref(), cuts.as_ref());
        let len = element_count(shape, &DebugName::from("tile mapping"))?;
        let spans = |(cuts, size): (&Vec<usize>, &usize)| {
            cuts.first() == Some(&0) && cuts.last() == Some(size) && cuts.is_sorted()
        };
        if cuts.len() != shape.len() || !cuts.iter().zip(shape).all(spans) {
            let problem = format!("the cuts {cuts:?} must ascend from 0 to each dimension's size");
            return Err(Error::BadMapping { shape: shape.into(), problem });
        }
        let (mut sets, mut index) = (Vec::new(), vec![0; shape.len()]);
        let mut more = len > 0;
        while more {
            let (mut first, mut stride) = (0, len as i64);
            let loops = cuts.iter().zip(shape).zip(&index).map(|((cuts, &size), &i)| {
                stride /= size as i64;
                first += cuts[i] as i64 * stride;
                ((cuts[i + 1] - cuts[i]) as i64, [stride])
            });
            let loops: smallvec::SmallVec<[_; 8]> = loops.collect();
            if loops.iter().all(|&(count, _)| count > 0) {
                sets.push((tile_of(&index), Set::new([first], loops).simplified()));
            }
            more = index.iter_mut().zip(cuts).rev().any(|(i, cuts)| {
                *i = (*i + 1) % (cuts.len() - 1);
                *i > 0
            });
        }
        Ok(Self::new(len, sets))
    }

    /// Every region with its tile, in order of tile.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (usize, &Region)> {
        self.regions.iter().map(|(tile, region)| (*tile, region))
    }

    /// The tiles that hold something, in ascending order.
    pub fn used_tiles(&self) -> impl Iterator<Item = usize> {
        self.regions.chunk_by(|a, b| a.0 == b.0).map(|regions| regions[0].0)
    }

    /// The regions on one tile.
    pub fn regions(&self, tile: usize) -> impl Iterator<Item = &Region> {
        let from_tile = &self.regions[self.regions.partition_point(|entry| entry.0 < tile)..];
        from_tile.iter().take_while(move |entry| entry.0 == tile).map(|entry| &entry.1)
    }

    /// The positions on one tile, as the longest ascending runs. There may be very many.
    pub fn intervals(&self, tile: usize) -> Vec<Range<usize>> {
        let mut intervals: Vec<_> = self.regions(tile).flat_map(Region::intervals).collect();
        intervals.sort_unstable_by_key(|interval| interval.start);
        intervals
            .dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        intervals
    }

    /// The same regions on other tiles.
    pub fn map_tiles(&self, mut new_tile: impl FnMut(usize) -> usize) -> Self {
        Self::new(self.len, self.iter().map(|(tile, region)| (new_tile(tile), region.0.clone())))
    }

    fn is_complete(&self) -> bool {
        self.iter().map(|(_, region)| region.len()).sum::<usize>() == self.len
    }
}
