//! Views as parts of their readers, which is how scheduling and outlining see them.

use std::collections::HashSet;

use crate::graph::NodeId;
use crate::{Graph, Value};

/// The most views and sources under one operand. It bounds the work for each reader, and the depth
/// of the recursion here.
const MAX_SIZE: usize = 128;

/// Tells the *light* views, which go wherever their readers go, from the *steps*: all other nodes,
/// including the rare view that stands on too many others.
pub(super) struct Views {
    light: Vec<Option<NodeId>>,
    placed: Vec<bool>,
}

impl Views {
    pub(super) fn new(graph: &Graph) -> Self {
        let count = graph.values().len();
        let (mut light, mut sizes) = (vec![None; count], vec![1; count]);
        for body in graph.bodies() {
            for &id in graph[body].nodes.iter().filter(|&&id| graph[id].is_view()) {
                let (inputs, output) = (graph[id].inputs.iter(), graph[id].outputs[0].index());
                let size = 1 + inputs.map(|input| sizes[input.index()]).sum::<usize>();
                if size <= MAX_SIZE {
                    (light[output], sizes[output]) = (Some(id), size);
                }
            }
        }
        Self { light, placed: vec![false; count] }
    }

    /// The light view that makes `value`.
    pub(super) fn light(&self, value: Value) -> Option<NodeId> {
        self.light[value.index()]
    }

    pub(super) fn is_step(&self, graph: &Graph, node: NodeId) -> bool {
        self.light(graph[node].outputs[0]).is_none()
    }

    /// Visits what lies under the light views of `values`, in order, and perhaps more than once.
    pub(super) fn sources(&self, graph: &Graph, values: &[Value], visit: &mut impl FnMut(Value)) {
        for &value in values {
            match self.light(value) {
                Some(view) => self.sources(graph, &graph[view].inputs, visit),
                None => visit(value),
            }
        }
    }

    /// Appends the light views that `values` need, unless they have been placed before.
    pub(super) fn place(&mut self, graph: &Graph, values: &[Value], nodes: &mut Vec<NodeId>) {
        for &value in values {
            if let Some(view) = self.light(value)
                && !std::mem::replace(&mut self.placed[value.index()], true)
            {
                self.place(graph, &graph[view].inputs, nodes);
                nodes.push(view);
            }
        }
    }
}

/// The values that own the memory which `values` show, through light and other views alike.
pub(crate) fn memory_under(graph: &Graph, values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let (mut pending, mut seen, mut owners) = (Vec::from_iter(values), HashSet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        match graph.producer(value).filter(|node| node.is_view()) {
            Some(view) => pending.extend(view.inputs.iter().filter(|&&input| seen.insert(input))),
            None => owners.push(value),
        }
    }
    owners
}
