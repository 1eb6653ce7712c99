//! The cycles of one vertex of each kind. Codelets and the planner both take theirs from here.
//!
//! The figures for tiles follow the estimators of Graphcore's PopLibs. Those for the host are rough
//! counts of CPU cycles for data that is not in the nearest caches.

use tilegraph::{DType, Target};

/// The bytes that a CPU core moves in a cycle.
const HOST_BYTES_PER_CYCLE: usize = 4;
/// The smallest store of a tile, and so the grain of its columns.
pub(crate) const WORD_BYTES: usize = 4;

/// A window of `rows` rows, whose workers share the columns.
pub(crate) fn window(target: &Target, rows: usize, row_bytes: usize) -> u64 {
    if target.follows_cpu() {
        return (100 + rows * row_bytes / HOST_BYTES_PER_CYCLE) as u64;
    }
    let vectors = row_bytes.div_ceil(target.workers()) / target.vector_width(DType::U8);
    25 + (target.workers() as u64).saturating_mul((39 + rows * (24 + 2 * vectors)) as u64)
}

/// Runs of rows that hold `bytes` in all. A worker takes a whole entry.
pub(crate) fn sequence(target: &Target, entries: usize, bytes: usize) -> u64 {
    if target.follows_cpu() {
        return (100 + 30 * entries + bytes / HOST_BYTES_PER_CYCLE) as u64;
    }
    let (workers, words) = (target.workers(), bytes.div_ceil(WORD_BYTES).div_ceil(entries.max(1)));
    60 + 60 * entries as u64 + (workers * entries.div_ceil(workers) * 2 * words) as u64
}

/// Setting `bytes` to one value.
pub(crate) fn fill(target: &Target, bytes: usize) -> u64 {
    if target.follows_cpu() {
        return (bytes / (2 * HOST_BYTES_PER_CYCLE)) as u64;
    }
    (target.workers() * 26 + bytes / target.vector_width(DType::U8)) as u64
}

/// Checking `indices`, and turning them into row numbers.
pub(crate) fn resolve(target: &Target, indices: usize) -> u64 {
    if target.follows_cpu() {
        return (100 + 3 * indices) as u64;
    }
    let workers = target.workers();
    (12 + workers * (37 + 4 * indices.div_ceil(workers))) as u64
}

/// What a vertex of a multi-slice or multi-update works on.
#[derive(Clone, Copy)]
pub(crate) struct Lookups {
    pub(crate) count: usize,
    /// How many of them name a row that the vertex has.
    pub(crate) hits: usize,
    pub(crate) columns: usize,
    pub(crate) dtype: DType,
}

impl Lookups {
    fn on_host(&self, passes: usize) -> u64 {
        let row = 10 + passes * self.columns * self.dtype.size() / HOST_BYTES_PER_CYCLE;
        (self.hits as u64).saturating_mul(row as u64).saturating_add(200 + 2 * self.count as u64)
    }
}

/// Copying rows out of a table. One worker does it all, as in PopLibs, and so has a sixth of the tile.
pub(crate) fn gather(target: &Target, lookups: Lookups) -> u64 {
    if target.follows_cpu() {
        return lookups.on_host(1);
    }
    let (hits, misses) = (lookups.hits, lookups.count - lookups.hits);
    on_workers(target, 30 + 8 * misses, hits, 19 + 2 * lookups.columns.div_ceil(2))
}

/// Copying rows into a table, or joining them to it. Two lookups may name one row, so this too
/// has one worker.
pub(crate) fn scatter(target: &Target, lookups: Lookups, combines: bool) -> u64 {
    if target.follows_cpu() {
        return lookups.on_host(2);
    }
    let hits = lookups.hits;
    let (misses, words) =
        (lookups.count - hits, (lookups.columns * lookups.dtype.size()).div_ceil(WORD_BYTES));
    match combines {
        true => on_workers(target, 35 + 5 * misses, hits, 9 + 3 * words),
        false => on_workers(target, 30 + 8 * misses, hits, 19 + 2 * lookups.columns.div_ceil(2)),
    }
}

/// Joining `partials` blocks of `len` elements to one.
pub(crate) fn fold(target: &Target, partials: usize, len: usize, dtype: DType) -> u64 {
    let vectors =
        (len * dtype.size()).div_ceil(2 * target.vector_width(DType::U8) * target.workers());
    33 + on_workers(target, 20, vectors, 2 * partials + 8)
}

/// The tile's cycles while each worker spends `fixed` of its own, and `each` on `items` things.
fn on_workers(target: &Target, fixed: usize, items: usize, each: usize) -> u64 {
    let worker = (items as u64).saturating_mul(each as u64).saturating_add(fixed as u64);
    worker.saturating_mul(target.workers() as u64)
}
