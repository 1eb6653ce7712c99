//! A compute set that has been proved safe and cut into tasks for threads.

use std::ops::Range;
use std::sync::Arc;

use super::effects::{Counts, Effects, Touch};
use super::{is_copy, race};
use crate::algebra::Set;
use crate::tensor::VariableId;
use crate::vertex::{Access, VertexRecord, VertexSet};
use crate::{Error, Graph, Result};

/// Tiles are claimed together until they hold this many cycles, which dwarfs the cost of a claim.
const TASK_CYCLES: u64 = 8_000;
/// What dispatching a vertex costs, in cycles, however little it does.
const DISPATCH_CYCLES: u64 = 150;

/// Holding one is the proof that its vertices can run at once: only [`Step::new`] makes it.
#[derive(Debug)]
pub(crate) struct Step {
    set: Arc<VertexSet>,
    /// The vertices' numbers in order of tile.
    order: Vec<usize>,
    /// Ranges of `order` that hold whole tiles. A step of one task runs on the calling thread.
    tasks: Vec<Range<usize>>,
    pub(super) effects: Effects,
    /// The most scratch that any vertex needs.
    pub(super) scratch_bytes: usize,
    /// Whether the replicas share it out.
    pub(crate) is_sharded: bool,
}

impl Step {
    pub(super) fn new(graph: &Graph, set: Arc<VertexSet>) -> Result<Self> {
        let op = format!("`{}`", set.name);
        graph.identity().check_same(&set.graph, "compile", format_args!("compute set {op}"))?;
        let (touches, owners) = touches(&set);
        let effects = Effects::new(graph, op, touches.iter())?;
        if let Some(variable) = effects
            .variables()
            .map(|it| graph.variable(it.0))
            .find(|it| it.is_off_chip && !is_copy(&set))
        {
            return Err(Error::OffChipOperand {
                set: set.name.clone(),
                variable: variable.info.clone(),
            });
        }
        if let Some((writer, other)) = race::find_conflict(&touches, graph.identity().meter()) {
            let describe = |touch: usize| {
                let (vertex, field, is_extent) = owners[touch];
                let (record, extent) =
                    (&set.vertices[vertex], if is_extent { "the extent of " } else { "" });
                let (field, codelet) =
                    (&set.fields(record)[field].name, set.codelet(record).name());
                format!(
                    "{extent}field `{field}` of vertex {vertex} ({codelet} on tile {})",
                    record.tile
                )
            };
            return Err(Error::Race {
                set: set.name.clone(),
                variable: graph.variable(touches[writer].variable).info.clone(),
                writer: describe(writer),
                other: describe(other),
            });
        }
        let mut order: Vec<usize> = (0..set.vertices.len()).collect();
        order.sort_by_key(|&vertex| set.vertices[vertex].tile);
        let tasks = tasks(&order, &set.vertices);
        let scratch_bytes = set.vertices.iter().map(|vertex| vertex.scratch.end).max().unwrap_or(0);
        Ok(Self { set, order, tasks, effects, scratch_bytes, is_sharded: false })
    }

    /// The variables that it uses.
    pub(crate) fn variables(&self) -> impl Iterator<Item = VariableId> {
        self.effects.variables().map(|used| used.0)
    }

    pub(crate) fn set(&self) -> &VertexSet {
        &self.set
    }

    pub(crate) fn tasks(&self) -> usize {
        self.tasks.len()
    }

    /// The vertices of one task. Each vertex is in exactly one.
    #[inline]
    pub(crate) fn task(&self, task: usize) -> impl Iterator<Item = &VertexRecord> {
        self.order[self.tasks[task].clone()].iter().map(|&vertex| &self.set.vertices[vertex])
    }
}

/// Every use of memory in the set, and for each its vertex, its field, and whether it is the
/// reading of an extent.
fn touches(set: &VertexSet) -> (Vec<Touch>, Vec<(usize, usize, bool)>) {
    let fields = set.vertices.iter().map(|record| set.connections(record).len()).sum();
    let (mut touches, mut owners) = (Vec::with_capacity(fields), Vec::with_capacity(fields));
    let mut last_count = None;
    for (vertex, record) in set.vertices.iter().enumerate() {
        for (field, connection) in set.connections(record).iter().enumerate() {
            let access = set.fields(record)[field].access;
            let counts: Counts = connection.limits().iter().map(|limit| limit.variable).collect();
            for place in set.places(connection) {
                touches.push(Touch {
                    variable: place.variable,
                    elements: place.elements(),
                    access,
                    counts: counts.clone(),
                });
                owners.push((vertex, field, false));
            }
            for limit in connection.limits() {
                // Most fields of a step share one count, and a second read of it proves nothing new.
                let count = Some((limit.variable, limit.offset));
                if std::mem::replace(&mut last_count, count) == count {
                    continue;
                }
                let elements = Set::run(limit.offset as i64, 1);
                touches.push(Touch {
                    variable: limit.variable,
                    elements,
                    access: Access::In,
                    counts: Counts::new(),
                });
                owners.push((vertex, field, true));
            }
        }
    }
    (touches, owners)
}

fn tasks(order: &[usize], vertices: &[VertexRecord]) -> Vec<Range<usize>> {
    let (mut tasks, mut task, mut cycles) = (Vec::<Range<usize>>::new(), 0..0, 0u64);
    for tile in order.chunk_by(|&a, &b| vertices[a].tile == vertices[b].tile) {
        task.end += tile.len();
        for &vertex in tile {
            cycles = cycles.saturating_add(vertices[vertex].cycles).saturating_add(DISPATCH_CYCLES);
        }
        if cycles >= TASK_CYCLES {
            tasks.push(task.clone());
            (task.start, cycles) = (task.end, 0);
        }
    }
    match tasks.last_mut() {
        Some(last) => last.end = task.end,
        None => tasks.push(task),
    }
    tasks
}
