//! Choosing how a tile machine shares a product.

use kernels::internal::{Bucket, BucketWriter};

use super::cost::{Work, sum_cycles};
use super::cuts::Cuts;
use super::problem::Request;

/// A spilled bucket's distance from home must fit one word.
const MAX_BUCKETS: usize = 1 << 15;
/// How many of the best splits for an even pattern are tried on the real one.
const SHORTLIST: usize = 3;

/// The bands of rows and of columns, whose every pair has a bucket, and the slices of the dense
/// columns, each of which has a tile for every bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Split {
    pub(super) bands: [usize; 2],
    pub(super) slices: usize,
}

/// The size of each bucket of a dynamic plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub(crate) slots: usize,
    pub(crate) words: usize,
    /// How many other buckets' overflows it takes in. With 0, no pattern overflows.
    pub(crate) guests: usize,
}

impl Room {
    /// Room that holds any pattern of the request's blocks in one bucket, within these cuts.
    pub(super) fn of_whole(request: &Request, cuts: &[Cuts; 2]) -> Self {
        let (slots, all) = (request.blocks, request.problem.blocks());
        let cells = |side: usize| cuts[side].len() + all[side] / Bucket::MAX_SECTION_SIDE;
        let words = BucketWriter::max_words(slots, cells(0) * cells(1), cuts[0].widest());
        Self { slots, words, guests: 0 }
    }

    /// Room that holds any pattern of the request's blocks in `buckets`, each of which is home to a
    /// part of at most `sides` blocks.
    pub(super) fn of_part(request: &Request, buckets: usize, sides: [usize; 2]) -> Self {
        let even = request.blocks.div_ceil(buckets);
        let most = request.blocks.min(sides[0] * sides[1]);
        let slots = most.min(even + (even * request.oversize.unwrap_or(0)).div_ceil(1000));
        // A bucket that is not full and takes no more guests has emptied that many overflows, whose
        // own buckets are full. With this many, they and it hold at least an even share each.
        let enough = if slots > even { even.div_ceil(slots - even) } else { slots };
        let guests = if slots == most { 0 } else { enough.min(buckets - 1) };
        let cells = |side: usize| match request.problem.blocks()[side] > Bucket::MAX_SECTION_SIDE {
            true => sides[side].div_ceil(Bucket::MAX_SECTION_SIDE) + 1,
            false => 1,
        };
        let words = BucketWriter::max_words(slots, cells(0) * cells(1) * (1 + guests), sides[0]);
        Self { slots, words, guests }
    }
}

/// What the busiest tile has to do. Sides count blocks.
#[derive(Clone, Copy, Default)]
struct Load {
    blocks: usize,
    words: usize,
    sides: [usize; 2],
    /// The sides of the smallest rectangle that holds the blocks.
    reach: [usize; 2],
    /// Whether buckets may overflow, and whether a random pattern probably will.
    spills: [bool; 2],
}

/// What a split is expected to cost.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub(super) cycles: u64,
    pub(super) temporary_bytes: u64,
}

impl Split {
    /// The best split for a pattern that is spread evenly.
    pub(super) fn for_any_pattern(request: &Request) -> (Self, Estimate) {
        Self::ranked(request)[0]
    }

    /// The best split for these sorted positions, whose rows and columns are also given sorted.
    pub(super) fn for_pattern(
        request: &Request,
        positions: &[[u32; 2]],
        indices: &[Vec<u32>; 2],
    ) -> (Self, Estimate) {
        let sides = request.problem.blocks();
        let ranked = Self::ranked(request).into_iter().map(|(split, _)| split);
        // An even pattern argues against whole rows, but a banded one needs little exchange for them.
        let rows = request.tiles_per_group().min(sides[0]).clamp(1, MAX_BUCKETS);
        let whole_rows = ranked.clone().find(|split| split.bands[1] == 1);
        let extras = whole_rows.into_iter().chain([Self { bands: [rows, 1], slices: 1 }]);
        let measured = ranked.take(SHORTLIST).chain(extras).map(|split| {
            let cuts =
                [0, 1].map(|side| Cuts::balanced(sides[side], split.bands[side], &indices[side]));
            (split, split.estimate(request, measure(&cuts, positions)))
        });
        measured.min_by_key(|(_, estimate)| estimate.rank(request)).expect("there is a split")
    }

    fn ranked(request: &Request) -> Vec<(Self, Estimate)> {
        let (tiles, [rows, columns]) = (request.tiles_per_group(), request.problem.blocks());
        let grains = request
            .problem
            .columns
            .div_ceil(request.target.vector_width(request.problem.float_type()));
        let mut splits = Vec::new();
        for slices in ladder(tiles.min(grains)) {
            let buckets = (tiles / slices).min(MAX_BUCKETS);
            for across in ladder(buckets.min(columns)) {
                for down in ladder((buckets / across).min(rows)) {
                    let split = Self { bands: [down, across], slices };
                    splits.push((split, split.estimate(request, split.even_load(request))));
                }
            }
        }
        splits.sort_by_key(|(_, estimate)| estimate.rank(request));
        splits
    }

    fn even_load(self, request: &Request) -> Load {
        let sides = [0, 1].map(|side| request.problem.blocks()[side].div_ceil(self.bands[side]));
        let buckets = self.bands[0] * self.bands[1];
        let Room { slots, words, guests } = Room::of_part(request, buckets, sides);
        let even = request.blocks.div_ceil(buckets);
        let may_spill = guests > 0 && request.oversize.is_some();
        let spills = [may_spill, may_spill && (slots - even).pow(2) < 9 * even];
        Load { blocks: slots, words, sides, reach: sides, spills }
    }

    fn estimate(self, request: &Request, load: Load) -> Estimate {
        let (problem, target) = (&request.problem, &request.target);
        let (block, size) = (problem.block, problem.float_type().size());
        let grain = target.vector_width(problem.float_type());
        let columns =
            problem.columns.min(problem.columns.div_ceil(self.slices).next_multiple_of(grain));
        let bytes = |lines: usize, size: usize| {
            (lines as u64 * block as u64).saturating_mul((columns * size) as u64)
        };
        let bucket = (load.blocks * problem.area() * size + 2 * load.words) as u64;
        let (fetched, ring) =
            (if self.slices > 1 { bucket } else { 0 }, bucket / self.slices as u64);
        let work = |rows| {
            Work { dtype: problem.dtype, block, blocks: load.blocks, rows, columns }.cycles(target)
        };
        let exchange = |bytes| target.exchange_cycles(bytes, bytes);
        let total =
            |parts: &[u64]| parts.iter().fold(0, |sum: u64, &part| sum.saturating_add(part));

        // One visit to each bucket, which receives `dense` bytes, and then a sum of `splits` partials.
        let pass = |dense: u64, rows: usize, partials: u64, splits: usize| {
            let visit = total(&[exchange(total(&[dense, fetched])), work(rows)]);
            let rotation = if load.spills[1] { total(&[visit, exchange(ring)]) } else { 0 };
            let summed = splits > 1 || load.spills[0];
            let sum = sum_cycles(target, splits, (partials / 4).div_ceil(splits as u64) as usize);
            let finish = if summed { total(&[exchange(partials), sum]) } else { 0 };
            let rings = if load.spills[0] { 2 * ring } else { 0 };
            let held = total(&[dense, fetched, rings]).max(if summed { partials } else { 0 });
            let cycles = total(&[visit, rotation, rotation, finish]);
            Estimate { cycles, temporary_bytes: total(&[held, partials]) }
        };
        let product = |side: usize| {
            let (dense, partials) = (bytes(load.reach[1 - side], size), bytes(load.sides[side], 4));
            pass(dense, load.sides[side] * block, partials, self.bands[1 - side])
        };
        if !request.gradients {
            return product(0);
        }
        let (dense, partials) =
            (bytes(load.reach[0] + load.reach[1], size), load.blocks * problem.area() * 4);
        let passes = [product(0), product(1), pass(dense, 0, partials as u64, self.slices)];
        Estimate {
            cycles: total(&passes.map(|pass| pass.cycles)),
            temporary_bytes: passes.iter().fold(0, |most, pass| pass.temporary_bytes.max(most)),
        }
    }
}

impl Estimate {
    /// Splits that fit come first, by time, and then the others, by memory.
    fn rank(&self, request: &Request) -> (u64, u64) {
        (self.temporary_bytes.saturating_sub(request.memory as u64), self.cycles)
    }
}

fn measure(cuts: &[Cuts; 2], positions: &[[u32; 2]]) -> Load {
    let mut parts = vec![(0, [u32::MAX; 2], [0; 2]); cuts[0].len() * cuts[1].len()];
    for row in positions.chunk_by(|a, b| a[0] == b[0]) {
        let first = cuts[0].band_of(row[0][0]) * cuts[1].len();
        for at in row {
            let (blocks, low, high) = &mut parts[first + cuts[1].band_of(at[1])];
            *blocks += 1;
            for side in 0..2 {
                (low[side], high[side]) = (low[side].min(at[side]), high[side].max(at[side] + 1));
            }
        }
    }
    let mut load = Load { sides: cuts.each_ref().map(Cuts::widest), ..Load::default() };
    for (blocks, low, high) in parts {
        load.blocks = load.blocks.max(blocks);
        load.reach =
            [0, 1].map(|side| load.reach[side].max(high[side].saturating_sub(low[side]) as usize));
    }
    Load { words: BucketWriter::max_words(load.blocks, 1, load.reach[0]), ..load }
}

/// Counts from `most` down to 1, each about three quarters of the last.
fn ladder(most: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(most.max(1)), |&count| (count > 1).then_some(count * 3 / 4))
}
