//! Plans already found.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::problem::Problem;
use super::split::Split;

/// Remembers plans, so that a model whose layers repeat searches for each once. Clones share one
/// store, and any graphs and threads can use it.
#[derive(Clone, Debug, Default)]
pub struct PlanCache(Arc<Mutex<HashMap<Problem, Split>>>);

impl PlanCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of plans held.
    pub fn len(&self) -> usize {
        self.plans().len()
    }

    /// Whether it holds no plan.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn get_or_search(&self, problem: &Problem) -> Split {
        if let Some(split) = self.plans().get(problem) {
            return *split;
        }
        let split = super::search::best_split(problem);
        self.plans().insert(problem.clone(), split);
        split
    }

    fn plans(&self) -> MutexGuard<'_, HashMap<Problem, Split>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
