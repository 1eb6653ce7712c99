//! Plans already found.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tilegraph::Graph;

use super::problem::Problem;
use super::search::{Candidate, best_split};

/// Remembers plans, so that a model whose layers repeat searches for each once. Clones share one
/// store, and any graphs and threads can use it.
#[derive(Clone, Debug, Default)]
pub struct PlanCache(Arc<Mutex<HashMap<Problem, Candidate>>>);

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

    pub(super) fn get_or_search(&self, graph: &Graph, problem: &Problem) -> Candidate {
        if let Some(best) = self.plans().get(problem) {
            return *best;
        }
        let best = best_split(graph, problem);
        self.plans().insert(problem.clone(), best);
        best
    }

    fn plans(&self) -> MutexGuard<'_, HashMap<Problem, Candidate>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
