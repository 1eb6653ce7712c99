//! What a table is planned for.

use crate::Update;

/// Options for an [`EmbeddingPlan`](crate::EmbeddingPlan).
#[derive(Clone, Debug)]
#[must_use]
pub struct EmbeddingOptions {
    pub(super) groups: Option<usize>,
    pub(super) slice: bool,
    pub(super) update: Option<Update>,
    pub(super) memory_proportion: f64,
    pub(super) skewed: bool,
}

impl Default for EmbeddingOptions {
    fn default() -> Self {
        let update = Some(Update::Add);
        Self { groups: None, slice: true, update, memory_proportion: 0.6, skewed: false }
    }
}

impl EmbeddingOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self::default()
    }

    /// Plans for this many tables, each with lookups of its own. The plan's tensors gain a leading
    /// dimension, for [`SliceOptions::group_dims`](crate::SliceOptions::group_dims) of 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Whether the cost of a multi-slice counts. By default it does.
    pub fn used_for_slice(self, slice: bool) -> Self {
        Self { slice, ..self }
    }

    /// The multi-update whose cost counts, if any. The default is [`Update::Add`].
    pub fn used_for_update(self, update: Option<Update>) -> Self {
        Self { update, ..self }
    }

    /// The share of a tile's memory that temporaries may take, 0.6 by default. If no plan keeps to
    /// it, the nearest is chosen.
    pub fn memory_proportion(self, memory_proportion: f64) -> Self {
        Self { memory_proportion, ..self }
    }

    /// Whether to plan for the worst case, in which all the indices name one row. By default they
    /// are taken to be spread evenly.
    pub fn skewed(self, skewed: bool) -> Self {
        Self { skewed, ..self }
    }
}
