//! A partial function on the integers, kept as disjoint strided sets.

use std::sync::OnceLock;

use super::{Index, Join, Meter, Part, Set, intersects};

/// A batch this small is searched without an index.
const SCAN_LIMIT: usize = 8;

/// Disjoint, separated sets, each with a value. A later assignment overrides earlier ones.
///
/// An [`Index`] is fixed once built, so the entries are kept in batches of geometrically falling
/// size, each indexed when first searched. Assigning and searching can then alternate freely at a
/// logarithmic cost.
#[derive(Clone, Debug)]
pub(crate) struct RegionMap<T> {
    batches: Vec<Batch<T>>,
    members: i64,
    /// One past the greatest member so far.
    end: i64,
}

#[derive(Clone, Debug)]
struct Batch<T> {
    /// An overridden entry loses its value and stays until the batch is merged.
    entries: Vec<(Set, Option<T>)>,
    index: OnceLock<Index>,
}

impl<T> Default for RegionMap<T> {
    fn default() -> Self {
        Self { batches: Vec::new(), members: 0, end: 0 }
    }
}

impl<T: Copy> RegionMap<T> {
    /// How many integers have a value.
    pub(crate) fn members(&self) -> i64 {
        self.members
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Set, T)> {
        let entries = self.batches.iter().flat_map(|batch| &batch.entries);
        entries.filter_map(|(set, value)| Some((set, (*value)?)))
    }

    /// The entries that a canonical set may meet.
    pub(crate) fn candidates<'a>(&'a self, query: &Set) -> impl Iterator<Item = (&'a Set, T)> {
        self.batches.iter().flat_map(|batch| {
            let entries = batch.candidates(query).into_iter().map(|at| &batch.entries[at]);
            entries.filter_map(|(set, value)| Some((set, (*value)?)))
        })
    }

    /// Gives a value to the members of a canonical set.
    pub(crate) fn assign(&mut self, set: Set, value: T, meter: &Meter) {
        for set in set.separated() {
            let mut entries = self.remove(&set, meter);
            entries.push((set, value));
            self.extend_disjoint(entries);
        }
    }

    /// Adds canonical, separated sets that meet neither each other nor any entry.
    pub(crate) fn extend_disjoint(&mut self, new: impl IntoIterator<Item = (Set, T)>) {
        let mut entries: Vec<_> = new.into_iter().map(|(set, value)| (set, Some(value))).collect();
        for (set, _) in &entries {
            self.members += set.len();
            self.end = self.end.max(set.bounds(0).1 + 1);
        }
        while let Some(mut batch) = self.batches.pop_if(|b| b.entries.len() <= 2 * entries.len()) {
            batch.entries.retain(|entry| entry.1.is_some());
            batch.entries.append(&mut entries);
            entries = batch.entries;
        }
        self.batches.push(Batch { entries, index: OnceLock::new() });
    }

    /// Takes out every entry that meets a separated set, and returns their parts outside it.
    fn remove(&mut self, set: &Set, meter: &Meter) -> Vec<(Set, T)> {
        let mut remnants = Vec::new();
        if set.base[0] >= self.end {
            return remnants;
        }
        let removed = set.identity();
        for batch in &mut self.batches {
            for at in batch.candidates(set) {
                let (old, value) = &mut batch.entries[at];
                if let Some(value) = value.take_if(|_| intersects(old, set, meter)) {
                    self.members -= old.len();
                    for part in Join::new(&old.identity(), &removed, meter) {
                        if let Part::Outside(rest) = part {
                            remnants.push((rest.simplified(), value));
                        }
                    }
                }
            }
        }
        remnants
    }
}

impl<T> Batch<T> {
    fn candidates(&self, query: &Set) -> smallvec::SmallVec<[usize; 8]> {
        if self.entries.len() <= SCAN_LIMIT {
            let (low, high) = query.bounds(0);
            let near = |set: &Set| set.base[0] <= high && low <= set.bounds(0).1;
            return (0..self.entries.len()).filter(|&at| near(&self.entries[at].0)).collect();
        }
        let build = || Index::new(self.entries.iter().map(|entry| &entry.0));
        self.index.get_or_init(build).candidates(query)
    }
}
