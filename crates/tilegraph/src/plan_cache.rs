//! Plans already found, for any operation library.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Remembers the plans of operations, so that a model whose layers repeat searches for each once.
///
/// Give it to an operation in its options. It saves time and changes no plan. Clones share one
/// store, and any libraries, graphs and threads can use it.
///
/// ```
/// let cache = tilegraph::PlanCache::new();
/// assert_eq!(cache.get_or_insert_with([3, 4], |[m, n]| m * n), 12);
/// assert_eq!(cache.get_or_insert_with([3, 4], |_| 0), 12);
/// assert_eq!(cache.get_or_insert_with([3, 4], |_| "another planner"), "another planner");
/// assert_eq!(cache.len(), 2);
/// ```
#[derive(Clone, Default)]
pub struct PlanCache(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    /// A map from problems to plans for each pair of their types.
    tables: HashMap<TypeId, Box<dyn Any + Send>>,
    len: usize,
}

impl PlanCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of plans held.
    pub fn len(&self) -> usize {
        self.store().len
    }

    /// Whether it holds no plan.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The plan for `problem`, from `search` if none is held.
    ///
    /// Planners are told apart by the types of their problems and plans, so use a type of your own.
    /// A problem must hold all that its plan depends on, the target included. The cache is not
    /// locked during a search.
    pub fn get_or_insert_with<K, V>(&self, problem: K, search: impl FnOnce(&K) -> V) -> V
    where
        K: Any + Eq + Hash + Send,
        V: Any + Clone + Send,
    {
        if let Some(plan) = self.store().table::<K, V>().get(&problem) {
            return plan.clone();
        }
        let (plan, mut store) = (search(&problem), self.store());
        store.len += usize::from(store.table().insert(problem, plan.clone()).is_none());
        plan
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    fn table<K: Any + Send, V: Any + Send>(&mut self) -> &mut HashMap<K, V> {
        let table = self.tables.entry(TypeId::of::<(K, V)>());
        let table = table.or_insert_with(|| Box::new(HashMap::<K, V>::new()));
        table.downcast_mut().expect("a table is filed under its own types")
    }
}

impl fmt::Debug for PlanCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PlanCache({} plans)", self.len())
    }
}
