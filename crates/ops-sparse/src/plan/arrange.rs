//! Putting the positions of a pattern into buckets.

use std::collections::VecDeque;
use std::ops::Range;

use kernels::internal::{Bucket, BucketWriter};

use super::cuts::{Cuts, shifted};
use super::search::Room;
use crate::Result;

/// What one bucket holds.
pub(crate) struct Contents {
    pub(crate) words: Vec<u16>,
    /// For each slot, the index of its block among the sorted positions.
    pub(crate) blocks: Vec<u32>,
}

/// A pattern's blocks, ordered by the part of the matrix that they lie in, and within it by cell.
pub(crate) struct Arrangement<'a> {
    positions: &'a [[u32; 2]],
    cuts: &'a [Cuts; 2],
    order: Vec<u32>,
}

impl<'a> Arrangement<'a> {
    /// `positions` ascend.
    pub(crate) fn new(positions: &'a [[u32; 2]], cuts: &'a [Cuts; 2]) -> Self {
        let mut arrangement = Self { positions, cuts, order: Vec::new() };
        let mut order = Vec::from_iter(0..positions.len() as u32);
        let mut rest = &mut order[..];
        for band in cuts[0].bands() {
            let len =
                rest.partition_point(|&block| (positions[block as usize][0] as usize) < band.end);
            let own = rest.split_off_mut(..len).unwrap_or_default();
            own.sort_by_cached_key(|&block| arrangement.cell_in_band(block));
        }
        arrangement.order = order;
        arrangement
    }

    /// The band of columns, and then the rectangle small enough for one section, that holds a block.
    fn cell_in_band(&self, block: u32) -> (u32, [u32; 2]) {
        let at = self.positions[block as usize];
        (self.cuts[1].band_of(at[1]) as u32, at.map(|at| at / Bucket::MAX_SECTION_SIDE as u32))
    }

    fn part(&self, block: u32) -> usize {
        let [row, column] = self.positions[block as usize];
        self.cuts[0].band_of(row) * self.cuts[1].len() + self.cuts[1].band_of(column)
    }

    /// Fills `buckets`, which is one or else one for each part, and says how far the furthest
    /// overflow went. There is none without `room`.
    pub(crate) fn fill(
        &self,
        buckets: usize,
        room: Option<Room>,
        block: usize,
    ) -> Result<(Vec<Contents>, usize)> {
        let end = |bucket| match buckets {
            1 => self.order.len(),
            _ => self.order.partition_point(|&block| self.part(block) <= bucket),
        };
        let own =
            (0..buckets).map(|bucket| if bucket == 0 { 0 } else { end(bucket - 1) }..end(bucket));
        let mut pieces = Vec::from_iter(own.map(|own| vec![own]));
        let distance = room.map_or(0, |room| spill(&mut pieces, room));
        let contents = pieces.iter().map(|pieces| self.write(pieces, block));
        Ok((contents.collect::<Result<_>>()?, distance))
    }

    fn write(&self, pieces: &[Range<usize>], block: usize) -> Result<Contents> {
        let (mut writer, mut positions) = (BucketWriter::new(block), Vec::new());
        let mut blocks = Vec::with_capacity(pieces.iter().map(Range::len).sum());
        for piece in pieces {
            let mut rest = &self.order[piece.clone()];
            while let Some(&first) = rest.first() {
                let cell_of = |block| (self.part(block), self.cell_in_band(block).1);
                let cell = cell_of(first);
                let section;
                (section, rest) =
                    rest.split_at(rest.partition_point(|&block| cell_of(block) == cell));
                positions.clear();
                positions.extend(section.iter().map(|&block| self.positions[block as usize]));
                writer.add_section(&positions, &mut |range| blocks.extend(&section[range]))?;
            }
        }
        Ok(Contents { words: writer.finish(), blocks })
    }
}

/// Moves what each bucket's one piece has beyond its room to the next buckets that have some, round
/// the ring, and returns the longest distance. The oldest overflow goes first, to keep that short.
fn spill(buckets: &mut [Vec<Range<usize>>], room: Room) -> usize {
    let (count, mut waiting, mut distance) = (buckets.len(), VecDeque::new(), 0);
    for step in 0..2 * count {
        let pieces = &mut buckets[step % count];
        if pieces[0].len() > room.slots {
            waiting.push_back((step, pieces[0].start + room.slots..pieces[0].end));
            pieces[0] = shifted(0..room.slots, pieces[0].start);
        }
        let mut free = room.slots - pieces.iter().map(Range::len).sum::<usize>();
        while free > 0
            && pieces.len() <= room.guests
            && let Some((home, overflow)) = waiting.front_mut()
        {
            let taken = free.min(overflow.len());
            pieces.push(shifted(0..taken, overflow.start));
            (overflow.start, free) = (overflow.start + taken, free - taken);
            distance = distance.max(step - *home);
            if overflow.start == overflow.end {
                waiting.pop_front();
            }
        }
    }
    assert!(waiting.is_empty(), "a room holds any pattern within the capacity");
    distance
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tilegraph::{DType, Graph, Target};

    use super::{Range, Room, spill};
    use crate::plan::problem::Request;
    use crate::{SparseOptions, SparseProblem};

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: prop::test_runner::RngSeed::Fixed(5),
            failure_persistence: None,
            ..Default::default()
        })]

        /// Many buckets that just overflow, beside a few empty ones, need the most guests.
        #[test]
        fn any_counts_within_the_capacity_fit(
            counts in prop::collection::vec(prop_oneof![2 => Just(0usize), 6 => 20..24usize, 1 => 0..200usize], 1..40),
            oversize in prop_oneof![Just(0usize), Just(300), 0..1000usize],
        ) {
            let problem = SparseProblem::new(DType::F32, [1000, 1000], 1);
            let request = Request::new(&Graph::new(Target::mk2()), &problem, &SparseOptions::new()).unwrap();
            let request = Request { blocks: counts.iter().sum(), oversize: Some(oversize), ..request };
            let room = Room::of_part(&request, counts.len(), [100, 100]);
            let mut buckets = Vec::from_iter(counts.iter().map(|&count| Vec::from_iter(Some(0..count))));
            prop_assert!(spill(&mut buckets, room) < counts.len());
            let held = buckets.iter().map(|pieces| pieces.iter().map(Range::len).sum::<usize>());
            prop_assert!(held.clone().all(|held| held <= room.slots));
            prop_assert_eq!(held.sum::<usize>(), request.blocks);
        }
    }
}
