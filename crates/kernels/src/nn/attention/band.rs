//! Which keys a query sees in causal attention.

use std::ops::Range;

/// Query `i` sees the `window` keys that end with key `i + diagonal`. The others are hidden from it.
///
/// ```text
/// diagonal 2, window 3     keys
///              query 0     x x x . .
///              query 1     . x x x .
///              query 2     . . x x x
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    diagonal: isize,
    window: isize,
}

impl Band {
    /// Without a window, a query sees every key up to the diagonal.
    pub fn new(diagonal: isize, window: Option<usize>) -> Self {
        let window = window.and_then(|keys| keys.try_into().ok()).unwrap_or(isize::MAX);
        Self { diagonal, window }
    }

    /// The keys that any of `queries` sees, among the first `keys`.
    #[inline(always)]
    pub(super) fn keys_of(self, queries: &Range<usize>, keys: usize) -> Range<usize> {
        let own_key = |query: usize| (query as isize).saturating_add(self.diagonal);
        let start = own_key(queries.start + 1).saturating_sub(self.window);
        within(start..own_key(queries.end), keys)
    }

    /// The queries that see any of `keys`, among the first `queries`.
    #[inline(always)]
    pub(super) fn queries_of(self, keys: &Range<usize>, queries: usize) -> Range<usize> {
        let own_query = |key: isize| key.saturating_sub(self.diagonal);
        let end = own_query(keys.end as isize - 1).saturating_add(self.window);
        within(own_query(keys.start as isize)..end, queries)
    }
}

#[inline(always)]
fn within(range: Range<isize>, len: usize) -> Range<usize> {
    let [start, end] = [range.start, range.end].map(|at| (at.max(0) as usize).min(len));
    start.min(end)..end
}

/// The parts of `0..len` after and before `seen`.
#[inline(always)]
pub(super) fn outside(seen: &Range<usize>, len: usize) -> [Range<usize>; 2] {
    [seen.end..len, 0..seen.start]
}
