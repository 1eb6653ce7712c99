//! Orders each body's nodes so that few bytes are live, and so that equal layers run alike.
//!
//! This file turns a body into a [`Problem`]. `greedy` finds first orders and `shift` refines them.

mod greedy;
mod problem;
mod shift;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use problem::{Buffer, Problem, Task};

use super::views::{Views, memory_under};
use crate::graph::{BodyId, NodeId, Phase, Uses};
use crate::{Error, Graph, Result, SessionOptions, Value};

pub(super) fn run(graph: &mut Graph, _: &SessionOptions) -> Result<()> {
    let mut scheduler = Scheduler {
        views: Views::new(graph),
        uses: graph.uses(),
        task_of: vec![None; graph.node_bound()],
        buffer_of: vec![None; graph.values().len()],
    };
    for body in graph.bodies() {
        graph[body].nodes = scheduler.order(graph, body)?;
    }
    Ok(())
}

struct Scheduler {
    views: Views,
    uses: Uses,
    task_of: Vec<Option<u32>>,
    /// Only the results of steps have one. Weights, inputs and parameters are always live.
    buffer_of: Vec<Option<usize>>,
}

impl Scheduler {
    fn order(&mut self, graph: &Graph, body: BodyId) -> Result<Vec<NodeId>> {
        let mut steps = graph[body].nodes.clone();
        steps.retain(|&node| self.views.is_step(graph, node));
        (0..).zip(&steps).for_each(|(task, step)| self.task_of[step.index()] = Some(task));
        let mut buffers = Vec::new();
        let tasks = steps.iter().map(|&step| self.task(graph, step, &mut buffers)).collect();
        self.views.sources(graph, &graph[body].outputs, &mut |source| {
            self.buffer_of[source.index()].inspect(|&buffer| buffers[buffer].kept = true);
        });
        let problem = Problem::new(tasks, &buffers).map_err(|task| {
            let problem = "it lies on a cycle, as something needs a value both from before and \
                           from after an update; copy the old value first";
            Error::invalid(problem).in_node(graph.describe_node(steps[task as usize]))
        })?;

        let mut nodes = Vec::with_capacity(graph[body].nodes.len());
        let mut order =
            Vec::from_iter(problem.solve().into_iter().map(|task| steps[task as usize]));
        if body == BodyId::MAIN {
            order.sort_by_key(|&step| graph[step].tags.section());
        }
        for step in order {
            self.views.place(graph, &graph[step].inputs, &mut nodes);
            nodes.push(step);
        }
        self.views.place(graph, &graph[body].outputs, &mut nodes);
        Ok(nodes)
    }

    fn task(&mut self, graph: &Graph, id: NodeId, buffers: &mut Vec<Buffer>) -> Task {
        let (node, maker) = (&graph[id], self.task_of[id.index()].expect("a step is a task"));
        let mut task = Task { late: node.tags.phase == Phase::Recomputed, ..Task::default() };
        self.views.sources(graph, &node.inputs, &mut |source| {
            if let Some(buffer) = self.buffer_of[source.index()] {
                task.after.push(buffers[buffer].maker);
                task.reads.push(buffer as u32);
            }
        });
        let mut sizes = Vec::from_iter(node.outputs.iter().map(|&v| graph[v].info.bytes() as u64));
        if node.is_view() {
            sizes[0] = self.bytes_under(graph, &node.inputs, buffers);
        }
        for overwrite in &node.overwrites {
            let old = node.inputs[overwrite.input];
            sizes[overwrite.output] = self.bytes_under(graph, &[old], buffers);
            task.after.extend(self.readers_of_memory(graph, old).filter(|&other| other != maker));
        }
        for (output, bytes) in node.outputs.iter().zip(sizes) {
            self.buffer_of[output.index()] = Some(buffers.len());
            buffers.push(Buffer { bytes, maker, kept: false });
        }
        task
    }

    fn bytes_under(&self, graph: &Graph, values: &[Value], buffers: &[Buffer]) -> u64 {
        let mut under = Vec::new();
        self.views.sources(graph, values, &mut |v| under.extend(self.buffer_of[v.index()]));
        under.sort_unstable();
        under.dedup();
        under.iter().map(|&buffer| buffers[buffer].bytes).fold(0, u64::saturating_add)
    }

    /// The tasks that read the memory under `value`, through whatever views.
    fn readers_of_memory(&self, graph: &Graph, value: Value) -> impl Iterator<Item = u32> {
        let mut pending = memory_under(graph, [value]);
        let (mut readers, mut seen) = (Vec::new(), HashSet::new());
        while let Some(value) = pending.pop() {
            for &reader in self.uses.readers(value) {
                readers.extend(self.task_of[reader.index()]);
                if graph[reader].is_view() && seen.insert(reader) {
                    pending.push(graph[reader].outputs[0]);
                }
            }
        }
        readers.into_iter()
    }
}
