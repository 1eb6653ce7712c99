//! Plans already found.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Plan;
use super::problem::Request;

/// Remembers dynamic plans, so that a model whose layers repeat searches for each once. Clones share
/// one store, and any graphs and threads can use it.
#[derive(Clone, Debug, Default)]
pub struct PlanCache(Arc<Mutex<HashMap<Request, Plan>>>);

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

    pub(super) fn get_or(&self, request: Request, search: fn(Request) -> Plan) -> Plan {
        if let Some(plan) = self.plans().get(&request) {
            return plan.clone();
        }
        let plan = search(request.clone());
        self.plans().insert(request, plan.clone());
        plan
    }

    fn plans(&self) -> MutexGuard<'_, HashMap<Request, Plan>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
