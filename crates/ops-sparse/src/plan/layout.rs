//! Where each bucket lies, in the two tensors and on the tiles.

use std::ops::Range;

use kernels::internal::{Bucket, Spmm};

use super::arrange::Arrangement;
use super::cuts::{Cuts, scaled, shifted};
use super::host::Blocking;
use super::problem::Request;
use super::search::{Estimate, Room, Split};
use crate::Result;

/// The host cuts a bucket's gradient into this many tasks, of at least so many values.
const HOST_SHARES: usize = 64;
const LEAST_SHARE: usize = 4096;

/// The contents of a [`SparsePlan`](crate::SparsePlan).
///
/// The tensor of indices starts with one word: how many times the buckets must be passed on for
/// every spilled block to meet its own tiles. Then come the buckets, group by group and row by row.
pub(crate) struct Layout {
    pub(crate) request: Request,
    pub(crate) groups: Vec<Group>,
    /// Tiles for each bucket, each with a slice of the dense columns. It is 1 on the host.
    pub(crate) slices: usize,
    /// Whether a vertex can take a dense operand that is not `f32` with dense rows.
    pub(crate) packs: bool,
    /// Absent if the pattern is static.
    pub(crate) room: Option<Room>,
    /// The indices, if the pattern is static.
    pub(crate) pattern: Option<Vec<u16>>,
    pub(crate) words: usize,
    pub(crate) slots: usize,
    /// Absent on the host.
    pub(super) estimate: Option<Estimate>,
}

pub(crate) struct Group {
    /// The bands of rows and of columns, in blocks.
    pub(crate) cuts: [Cuts; 2],
    pub(crate) buckets: Vec<Place>,
}

pub(crate) struct Place {
    pub(crate) words: Range<usize>,
    pub(crate) slots: Range<usize>,
    /// The rows and columns that it may hold blocks in, in elements.
    pub(crate) reach: [Range<usize>; 2],
    /// Its tiles follow from this one, and wrap round.
    pub(crate) first_tile: usize,
}

/// A bucket's words, its slots and, if that is less than its whole part, its reach.
type Needs = (usize, usize, Option<[Range<usize>; 2]>);

/// What planning decides, before the buckets are laid out.
struct Choice {
    split: Split,
    packs: bool,
    estimate: Option<Estimate>,
}

impl Choice {
    fn new(request: &Request, search: impl FnOnce() -> (Split, Estimate)) -> Self {
        if request.target.follows_cpu() {
            let Blocking { bands, packs } = Blocking::new(request);
            return Self { split: Split { bands, slices: 1 }, packs, estimate: None };
        }
        let (split, estimate) = search();
        Self { split, packs: true, estimate: Some(estimate) }
    }
}

impl Layout {
    pub(super) fn dynamic(request: Request) -> Self {
        let choice = Choice::new(&request, || Split::for_any_pattern(&request));
        let sides = request.problem.blocks();
        let cuts = [0, 1].map(|side| Cuts::even(sides[side], choice.split.bands[side], 1));
        let mut layout = Self::empty(request, &choice);
        let buckets = layout.buckets_for(&cuts);
        let room = if layout.follows_cpu() {
            Room::of_whole(&layout.request, &cuts)
        } else {
            Room::of_part(&layout.request, buckets, cuts.each_ref().map(Cuts::widest))
        };
        for _ in 0..layout.request.problem.groups() {
            layout.add_group(cuts.clone(), vec![(room.words, room.slots, None); buckets]);
        }
        Self { room: Some(room), ..layout }
    }

    /// `patterns` has each group's sorted positions.
    pub(super) fn for_patterns(request: Request, patterns: &[Vec<[u32; 2]>]) -> Result<Self> {
        let largest =
            patterns.iter().max_by_key(|pattern| pattern.len()).map_or(&[][..], |largest| largest);
        let search =
            || Split::for_pattern(&request, largest, &[0, 1].map(|side| sorted(largest, side)));
        let choice = Choice::new(&request, search);
        let (sides, block) = (request.problem.blocks(), request.problem.block);
        let (mut layout, mut words) = (Self::empty(request, &choice), vec![0]);
        for positions in patterns {
            let cuts = [0, 1].map(|side| match (sides[side], choice.split.bands[side]) {
                // The host's bands of columns are sized for a cache, and are not tasks.
                (size, bands) if side == 1 && layout.follows_cpu() => Cuts::even(size, bands, 1),
                (size, bands) => Cuts::balanced(size, bands, &sorted(positions, side)),
            });
            let (contents, _) =
                Arrangement::new(positions, &cuts).fill(layout.buckets_for(&cuts), None, block)?;
            let mut buckets = Vec::new();
            for bucket in contents {
                let reach = [0, 1].map(|side| {
                    let used =
                        bucket.blocks.iter().map(|&at| positions[at as usize][side] as usize);
                    scaled(
                        &(used.clone().min().unwrap_or(0)..used.max().map_or(0, |last| last + 1)),
                        block,
                    )
                });
                buckets.push((bucket.words.len(), bucket.blocks.len(), Some(reach)));
                words.extend(bucket.words);
            }
            layout.add_group(cuts, buckets);
        }
        Ok(Self { pattern: Some(words), ..layout })
    }

    fn empty(request: Request, choice: &Choice) -> Self {
        let Choice { split: Split { slices, .. }, packs, estimate } = *choice;
        let groups = Vec::new();
        Self {
            request,
            groups,
            slices,
            packs,
            room: None,
            pattern: None,
            words: 1,
            slots: 0,
            estimate,
        }
    }

    fn buckets_for(&self, cuts: &[Cuts; 2]) -> usize {
        if self.follows_cpu() { 1 } else { cuts[0].len() * cuts[1].len() }
    }

    fn add_group(&mut self, cuts: [Cuts; 2], buckets: Vec<Needs>) {
        let (problem, follows_cpu) = (&self.request.problem, self.follows_cpu());
        let first_tile = self.groups.len() * self.request.tiles_per_group();
        let mut places = Vec::new();
        for (index, (words, slots, reach)) in buckets.into_iter().enumerate() {
            let bands = [index / cuts[1].len(), index % cuts[1].len()];
            let part = |side: usize| match follows_cpu {
                true => 0..problem.sides()[side],
                false => scaled(&cuts[side].band(bands[side]), problem.block),
            };
            places.push(Place {
                words: shifted(0..words, self.words),
                slots: shifted(0..slots, self.slots),
                // The host exchanges nothing, and must see the dense rows that meet only zeros.
                reach: reach.filter(|_| !follows_cpu).unwrap_or_else(|| [0, 1].map(part)),
                first_tile: first_tile + index * self.slices,
            });
            (self.words, self.slots) = (self.words + words, self.slots + slots);
        }
        self.groups.push(Group { cuts, buckets: places });
    }

    /// The length of the tensor of values.
    pub(crate) fn values(&self) -> usize {
        self.slots.saturating_mul(self.request.problem.area())
    }

    pub(crate) fn follows_cpu(&self) -> bool {
        self.request.target.follows_cpu()
    }

    pub(crate) fn spills(&self) -> bool {
        self.room.is_some_and(|room| room.guests > 0) && !self.groups.is_empty()
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = &Place> {
        self.groups.iter().flat_map(|group| &group.buckets)
    }

    pub(crate) fn tile(&self, place: &Place, offset: usize) -> usize {
        (place.first_tile + offset) % self.request.tiles
    }

    /// `range`, which is a bucket's words or slots, cut among the tiles that store it.
    pub(crate) fn shares(&self, place: &Place, range: &Range<usize>) -> Vec<(usize, Range<usize>)> {
        let values = place.slots.len() * self.request.problem.area();
        let count =
            if self.follows_cpu() { HOST_SHARES.min(values / LEAST_SHARE) } else { self.slices };
        let cuts = Cuts::even(range.len(), count, 1);
        let shares = cuts.bands().enumerate().filter(|(_, share)| !share.is_empty());
        shares
            .map(|(index, share)| (self.tile(place, index), shifted(share, range.start)))
            .collect()
    }

    /// `n` dense columns in at most `slices`.
    pub(crate) fn slice_columns(&self, n: usize, slices: usize) -> Cuts {
        let Request { target, problem, .. } = &self.request;
        let grain = match self.follows_cpu() {
            true => Spmm::panel_width(target.simd()),
            false => target.vector_width(problem.float_type()),
        };
        Cuts::even(n, slices, grain)
    }

    /// The height and width in elements of the largest section that a vertex has scratch to pack.
    pub(crate) fn section_limit(&self) -> [usize; 2] {
        [0, 1].map(|side| {
            let widest =
                self.groups.iter().map(|group| group.cuts[side].widest()).max().unwrap_or(0);
            let blocks = if self.packs { widest.min(Bucket::MAX_SECTION_SIDE) } else { 0 };
            blocks * self.request.problem.block
        })
    }
}

/// Every position's index along `side`, in ascending order.
fn sorted(positions: &[[u32; 2]], side: usize) -> Vec<u32> {
    let mut indices = Vec::from_iter(positions.iter().map(|at| at[side]));
    indices.sort_unstable();
    indices
}
