//! A small cache that forgets what was used longest ago.

use std::collections::VecDeque;

/// Entries are few, and are found by any test rather than by a key.
pub(super) struct Cache<T> {
    /// The most recently used first.
    entries: VecDeque<T>,
    limit: usize,
}

impl<T> Cache<T> {
    pub(super) fn new(limit: usize) -> Self {
        Self { entries: VecDeque::new(), limit }
    }

    /// The first answer that `test` gives. That entry counts as used.
    pub(super) fn find<A>(&mut self, test: impl Fn(&T) -> Option<A>) -> Option<A> {
        let (place, answer) =
            self.entries.iter().enumerate().find_map(|(i, it)| Some((i, test(it)?)))?;
        let entry = self.entries.remove(place)?;
        self.entries.push_front(entry);
        Some(answer)
    }

    /// The new entry stays even if the limit is 0.
    pub(super) fn insert(&mut self, entry: T) {
        self.entries.truncate(self.limit.saturating_sub(1));
        self.entries.push_front(entry);
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }
}
