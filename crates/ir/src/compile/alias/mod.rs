//! Alias zero copy: lets a value and a body's slot be the same memory, so that no copy is needed.
//!
//! `moves` lists the copies, `liveness` finds when each buffer is in use, and `classes` joins the
//! ends of each copy unless they clash. `check` replays the outcome, and `report` explains it.

mod check;
mod classes;
mod liveness;
mod memory;
mod moves;
mod report;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub(crate) use check::check;
pub(crate) use memory::{Memory, Sight};
use moves::{Move, Obstacle};
pub(crate) use moves::{Outcome, Passage, arguments, carried};
pub use report::{AliasReport, Transfer, TransferKind};
pub(crate) use report::{Misplaced, Record};
use smallvec::SmallVec;

use crate::graph::{BodyId, NodeId};
use crate::{Graph, Result, Value};

/// Where every value lives, and which copies remain.
pub(crate) struct Plan {
    pub(crate) memory: Memory,
    /// Those of callers come first, in the order of the schedule.
    pub(crate) moves: Vec<Move>,
    passages: HashMap<NodeId, SmallVec<[Passage; 1]>>,
    bound: Vec<Option<Value>>,
    homes: Vec<Value>,
    /// How often each body runs in one run of the graph, if every branch is taken.
    runs: HashMap<BodyId, u64>,
}

impl Plan {
    /// Without `zero_copy`, every buffer has memory of its own.
    pub(crate) fn new(graph: &Graph, zero_copy: bool) -> Result<Self> {
        let _span = tracing::debug_span!("alias zero copy").entered();
        let mut plan = Self {
            memory: Memory::new(graph),
            moves: Vec::new(),
            passages: HashMap::new(),
            bound: moves::bind(graph, zero_copy),
            homes: graph.values().collect(),
            runs: HashMap::from([(BodyId::MAIN, 1)]),
        };
        let mut sites = Vec::new();
        for body in graph.bodies().into_iter().rev() {
            for &parameter in &graph[body].inputs {
                if let Some(argument) = plan.bound(parameter) {
                    plan.memory.share(parameter, argument);
                }
            }
            let runs = plan.runs[&body];
            for &id in &graph[body].nodes {
                plan.memory.add(graph, &graph[id]);
                sites.extend(graph[id].flow().map(|_| (id, runs)));
                for &inner in graph[id].bodies() {
                    let total = plan.runs.entry(inner).or_default();
                    *total = total.saturating_add(runs.saturating_mul(graph[id].rounds()));
                }
            }
        }
        if sites.is_empty() {
            return Ok(plan);
        }
        let used = moves::used(graph);
        sites.into_iter().for_each(|(site, runs)| plan.add_site(graph, &used, site, runs));
        if zero_copy {
            let intervals = liveness::intervals(graph, &plan)?;
            classes::join(graph, &mut plan, intervals);
        }
        Ok(plan)
    }

    /// The buffer that stands for all those that share memory with `buffer`. It is the weight,
    /// input, constant or setting among them, if there is one.
    pub(crate) fn home(&self, buffer: Value) -> Value {
        self.homes[buffer.index()]
    }

    /// The value that a parameter with no slot stands for.
    pub(crate) fn bound(&self, parameter: Value) -> Option<Value> {
        self.bound[parameter.index()]
    }

    /// One for each body that `node` runs.
    pub(crate) fn passages(&self, node: NodeId) -> &[Passage] {
        self.passages.get(&node).map_or(&[], |passages| passages)
    }
}
