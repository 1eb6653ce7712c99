//! Has the backward pass compute forward values again, so that they need not be kept.
//!
//! Forward nodes are grouped into segments, by the user or by `cuts`. A value that a later segment
//! reads is kept. Any other value that a gradient needs comes from copies of its segment's nodes.

mod cuts;

use std::collections::HashMap;

use super::views::memory_under;
use crate::graph::{BodyId, Node, NodeId, Phase, Tags};
use crate::{Graph, Result, SessionOptions, Value};

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    let nodes = graph.main().nodes.clone();
    let is_marked = nodes.iter().any(|&node| graph[node].tags.segment.is_some());
    if !is_marked && !options.recompute {
        return Ok(());
    }
    let is_step = |node: &Node| node.tags.phase == Phase::Forward && !node.is_view();
    let forward = Vec::from_iter(nodes.iter().copied().filter(|&node| is_step(&graph[node])));
    if !is_marked {
        let stage = |node: NodeId| graph[node].tags.stage.unwrap_or(0);
        let mut sorted = forward.clone();
        sorted.sort_by_key(|&node| stage(node));
        let turn = sorted.last().map_or(0, |&node| stage(node));
        let stages = sorted.chunk_by(|&a, &b| stage(a) == stage(b));
        let segments = Vec::from_iter(
            stages.flat_map(|nodes| cuts::choose(graph, nodes, 2 * (turn - stage(nodes[0])))),
        );
        sorted
            .into_iter()
            .zip(segments)
            .for_each(|(node, segment)| graph[node].tags.segment = segment);
    }
    let mut copier = Copier { repeats: repeatable(graph, &forward), again: HashMap::new() };
    graph[BodyId::MAIN].nodes.clear();
    for id in nodes {
        if graph[id].tags.phase == Phase::Backward {
            let inputs = graph[id].inputs.clone();
            graph[id].inputs = inputs.into_iter().map(|x| copier.again(graph, x)).collect();
        }
        graph[BodyId::MAIN].nodes.push(id);
    }
    super::prune::run(graph, options)
}

/// For each node, whether it is in a segment and nothing keeps its results anyway.
fn repeatable(graph: &Graph, forward: &[NodeId]) -> Vec<bool> {
    let mut repeats = vec![false; graph.node_bound()];
    for &id in forward {
        let node = &graph[id];
        repeats[id.index()] =
            node.tags.segment.is_some() && node.bodies().is_empty() && node.overwrites.is_empty();
    }
    let read = forward.iter().map(|&id| (segment_of(&graph[id]), &graph[id].inputs[..]));
    for (segment, values) in read.chain([(None, &graph.main().outputs[..])]) {
        for value in memory_under(graph, values.iter().copied()) {
            if let Some(maker) = graph.maker(value).filter(|&it| segment_of(&graph[it]) != segment)
            {
                repeats[maker.index()] = false;
            }
        }
    }
    repeats
}

/// No segment reaches across the stages of a pipeline.
fn segment_of(node: &Node) -> Option<(u32, Option<u32>)> {
    Some((node.tags.segment?, node.tags.stage))
}

struct Copier {
    repeats: Vec<bool>,
    /// What the backward pass reads in place of each value, which may be the value itself.
    again: HashMap<Value, Value>,
}

impl Copier {
    /// Appends to the main body the copies that `value` needs.
    fn again(&mut self, graph: &mut Graph, value: Value) -> Value {
        let mut pending = vec![value];
        while let Some(&value) = pending.last() {
            let is_forward_view = |it: &Node| it.is_view() && it.tags.phase == Phase::Forward;
            let copied = |id: &NodeId| self.repeats[id.index()] || is_forward_view(&graph[*id]);
            match graph.maker(value).filter(copied) {
                _ if self.again.contains_key(&value) => {}
                None => _ = self.again.insert(value, value),
                Some(id) => {
                    let (node, waiting) = (graph[id].clone(), pending.len());
                    pending
                        .extend(node.inputs.iter().rev().filter(|x| !self.again.contains_key(x)));
                    if pending.len() > waiting {
                        continue;
                    }
                    self.copy(graph, node);
                }
            }
            pending.pop();
        }
        self.again[&value]
    }

    fn copy(&mut self, graph: &mut Graph, node: Node) {
        let inputs = node.inputs.iter().map(|input| self.again[input]).collect();
        let mut outputs = node.outputs.clone();
        if !node.is_view() || inputs != node.inputs {
            let infos = graph.infos(&node.outputs).into_iter().cloned().collect();
            let tags = Tags { phase: Phase::Recomputed, ..node.tags };
            let copy = graph.add_node(BodyId::MAIN, node.op, inputs, infos, tags);
            outputs = graph[copy].outputs.clone();
        }
        self.again.extend(node.outputs.into_iter().zip(outputs));
    }
}
