//! The cycles of one vertex of each kind. Codelets and the planner both take theirs from here.
//!
//! The figures for tiles follow the estimators of Graphcore's PopLibs. Those for the host are rough
//! counts of CPU cycles for data that is not in the nearest caches.

use tilegraph::Target;

/// The bytes that a CPU core moves in a cycle.
const HOST_BYTES_PER_CYCLE: usize = 4;
/// The bytes that a tile's worker loads or stores at once.
const VECTOR_BYTES: usize = 8;
const WORD_BYTES: usize = 4;

/// A window of `rows` rows, whose workers share the columns.
pub(crate) fn window(target: &Target, rows: usize, row_bytes: usize) -> u64 {
    if target.is_host() {
        return (100 + rows * row_bytes / HOST_BYTES_PER_CYCLE) as u64;
    }
    let vectors = row_bytes.div_ceil(target.workers()) / VECTOR_BYTES;
    25 + (target.workers() as u64).saturating_mul((39 + rows * (24 + 2 * vectors)) as u64)
}

/// Runs of rows that hold `bytes` in all. A worker takes a whole entry.
pub(crate) fn sequence(target: &Target, entries: usize, bytes: usize) -> u64 {
    if target.is_host() {
        return (100 + 30 * entries + bytes / HOST_BYTES_PER_CYCLE) as u64;
    }
    let (workers, words) = (target.workers(), bytes.div_ceil(WORD_BYTES).div_ceil(entries.max(1)));
    60 + 60 * entries as u64 + (workers * entries.div_ceil(workers) * 2 * words) as u64
}

/// Setting `bytes` to one value.
pub(crate) fn fill(target: &Target, bytes: usize) -> u64 {
    if target.is_host() {
        return (bytes / (2 * HOST_BYTES_PER_CYCLE)) as u64;
    }
    (target.workers() * 26 + bytes / VECTOR_BYTES) as u64
}
