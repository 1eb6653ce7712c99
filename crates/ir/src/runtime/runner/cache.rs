//! A small cache that forgets what was used longest ago.

use std::collections::VecDeque;

/// Entries are few, and are found by any test rather than by a key.
pub(super) struct Cache<T> {
    /// Each with its cost, and the most recently used first.
    entries: VecDeque<(T, usize)>,
    budget: usize,
}

impl<T: Clone> Cache<T> {
    pub(super) fn new(budget: usize) -> Self {
        Self { entries: VecDeque::new(), budget }
    }

    pub(super) fn find(&mut self, wanted: impl Fn(&T) -> bool) -> Option<T> {
        let entry = self.entries.remove(self.entries.iter().position(|entry| wanted(&entry.0))?)?;
        self.entries.push_front(entry);
        Some(self.entries[0].0.clone())
    }

    /// The new entry stays even if it alone is over the budget.
    pub(super) fn insert(&mut self, entry: T, cost: usize) {
        let mut total = cost;
        self.entries.retain(|(_, cost)| {
            total += cost;
            total <= self.budget
        });
        self.entries.push_front((entry, cost));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.0)
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }
}
