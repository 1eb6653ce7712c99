//! Which nodes run together.
//!
//! A group runs where its last node, the root, did. Going backwards through a body, a node joins
//! the group that holds all its readers.

use crate::compile::passes::views::memory_under;
use crate::graph::info::{Shape, broadcast_shape};
use crate::graph::{BodyId, Node, NodeId, Origin, Phase, Uses};
use crate::ops::conv::Conv;
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::QuantisedProduct;
use crate::ops::view::Reshape;
use crate::{Aliasing, Graph, Value};

/// The most arguments of all the steps together. A map takes at most 127 inputs.
const MAX_ARGUMENTS: usize = 64;
/// A node that frees memory may be put off past this many others.
const MAX_DELAY: usize = 4;

pub(super) struct Group {
    /// Element-wise nodes and reshapes, from the root backwards.
    pub members: Vec<NodeId>,
    /// A product or convolution that only the members read.
    pub product: Option<NodeId>,
    /// The number of steps before the root.
    time: usize,
    steps: usize,
    arguments: usize,
}

impl Group {
    pub(super) fn root(&self) -> NodeId {
        self.members[0]
    }
}

/// The groups of more than one step.
pub(super) fn find(graph: &Graph, is_host: bool) -> Vec<Group> {
    let mut finder = Finder {
        graph,
        is_host,
        uses: graph.uses(),
        deadlines: vec![usize::MAX; graph.values().len()],
        group_of: vec![None; graph.node_bound()],
        groups: Vec::new(),
    };
    graph.bodies().into_iter().for_each(|body| finder.body(body));
    finder.groups.retain(|group| group.steps > 1);
    finder.groups
}

struct Finder<'a> {
    graph: &'a Graph,
    is_host: bool,
    uses: Uses,
    /// When the memory under each value is overwritten.
    deadlines: Vec<usize>,
    group_of: Vec<Option<usize>>,
    groups: Vec<Group>,
}

impl Finder<'_> {
    fn body(&mut self, body: BodyId) {
        let graph = self.graph;
        let mut time = self.set_deadlines(body);
        for &id in graph[body].nodes.iter().rev() {
            let node = &graph[id];
            time -= usize::from(!node.is_view());
            let is_step = is_element_wise(graph, node);
            let is_product = node.op_as::<MatMul>().is_some()
                || node.op_as::<Conv>().is_some()
                || node.op_as::<QuantisedProduct>().is_some();
            let may_join = is_step || is_product || node.op_as::<Reshape>().is_some();
            let joined = may_join.then(|| self.group_to_join(node, time, is_product)).flatten();
            let index = match joined {
                Some(index) => index,
                None if is_step => {
                    let members = Vec::new();
                    self.groups.push(Group {
                        members,
                        product: None,
                        time,
                        steps: 0,
                        arguments: 0,
                    });
                    self.groups.len() - 1
                }
                None => continue,
            };
            let group = &mut self.groups[index];
            group.steps += usize::from(!node.is_view());
            if is_product {
                group.product = Some(id);
            } else {
                group.members.push(id);
                group.arguments += node.inputs.len();
                self.group_of[id.index()] = Some(index);
            }
        }
    }

    /// Returns the number of steps in the body.
    fn set_deadlines(&mut self, body: BodyId) -> usize {
        let (graph, mut steps) = (self.graph, 0);
        let nodes = || graph[body].nodes.iter().map(|&id| &graph[id]);
        for node in nodes().filter(|node| !node.is_view()) {
            if !node.overwrites.is_empty() {
                let written = node.overwrites.iter().map(|overwrite| node.inputs[overwrite.input]);
                for owner in memory_under(graph, written) {
                    self.deadlines[owner.index()] = self.deadlines[owner.index()].min(steps);
                }
            }
            steps += 1;
        }
        for view in nodes().filter(|node| node.is_view()) {
            let earliest = view.inputs.iter().map(|input| self.deadlines[input.index()]).min();
            self.deadlines[view.outputs[0].index()] = earliest.unwrap_or(usize::MAX);
        }
        steps
    }

    fn group_to_join(&self, node: &Node, time: usize, is_product: bool) -> Option<usize> {
        let (graph, value) = (self.graph, node.outputs[0]);
        let mut readers = self.uses.readers(value).iter().map(|id| self.group_of[id.index()]);
        let index = readers.next()??;
        let group = &self.groups[index];
        let root = &graph[group.root()];
        let (info, result) = (&graph[value].info, &graph[root.outputs[0]].info);
        let is_free = readers.all(|other| other == Some(index))
            && !self.uses.is_returned(value)
            && node.overwrites.is_empty()
            && root.overwrites.iter().all(|overwrite| root.inputs[overwrite.input] != value)
            && node.tags.chip == root.tags.chip
            && (node.tags.phase == Phase::Forward) == (root.tags.phase == Phase::Forward)
            // A smaller value would be computed again for each position that it is broadcast to.
            && info.len() == result.len();

        // The root may overwrite only what is read an element at a time, where it is written.
        let survives = |&input: &Value| {
            let is_updated = || !is_product && root.inputs[0] == input && info == result;
            let deadline = self.deadlines[input.index()];
            deadline > group.time || deadline == group.time && !node.is_view() && is_updated()
        };
        let suits = if let Some(product) = node.op_as::<QuantisedProduct>() {
            let keeps_shape = product.window.is_none() || info.shape() == result.shape();
            group.product.is_none() && root.overwrites.is_empty() && keeps_shape
        } else if is_product {
            // A tile machine sums partial products elsewhere, and would need a copy of the weight.
            let may_write = self.is_host || root.overwrites.is_empty();
            // A convolution makes its own result, in which the channels lie side by side.
            let suits_conv = || root.overwrites.is_empty() && info == result;
            let may_write = if node.op_as::<Conv>().is_some() { suits_conv() } else { may_write };
            group.product.is_none() && info.dtype() == result.dtype() && may_write
        } else {
            let own = if node.is_view() { graph.shape_of(node.inputs[0]) } else { info.shape() };
            let fits = |&input: &Value| shape_within(graph, input, own, result.shape()).is_some();
            group.arguments + node.inputs.len() <= MAX_ARGUMENTS && node.inputs.iter().all(fits)
        };
        let is_near = (group.time - time).saturating_sub(group.steps) <= MAX_DELAY;
        let may_wait = || is_near || node.is_view() || self.temporary_bytes(node) <= info.bytes();
        (is_free && suits && node.inputs.iter().all(survives) && may_wait()).then_some(index)
    }

    /// What a node's inputs keep alive while it waits.
    fn temporary_bytes(&self, node: &Node) -> usize {
        let sources = node.inputs.iter().map(|&input| &self.graph[self.graph.unarranged(input)]);
        let made = sources.filter(|source| matches!(source.origin, Origin::Node(_)));
        made.map(|source| source.info.bytes()).fold(0, usize::saturating_add)
    }
}

fn is_element_wise(graph: &Graph, node: &Node) -> bool {
    let (&[output], false) = (&node.outputs[..], node.is_view()) else { return false };
    let (inputs, output) = (graph.infos(&node.inputs), &graph[output].info);
    (node.overwrites.is_empty() || node.op.aliasing() == Aliasing::Updates(1))
        && !output.is_empty()
        && node.op.formula_of(&inputs).is_some()
        && broadcast_shape(&inputs).is_ok_and(|shape| shape[..] == *output.shape())
}

/// The shape in which `operand` broadcasts to `root` as it does to `own`, which has as many
/// elements. There is none if that would take more than strides.
pub(super) fn shape_within(
    graph: &Graph,
    operand: Value,
    own: &[usize],
    root: &[usize],
) -> Option<Shape> {
    let shape = graph.shape_of(operand);
    let varying = &shape[shape.iter().take_while(|&&size| size == 1).count()..];
    if own == root {
        Some(shape.into())
    } else if root.ends_with(&own[own.len() - varying.len()..]) {
        Some(varying.into())
    } else {
        let source = graph.made_by::<Reshape>(operand).map_or(operand, |made| made.1[0]);
        let is_plain = graph.producer(source).is_none_or(|node| !node.is_view());
        (is_plain && graph[operand].info.len() == own.iter().product::<usize>())
            .then(|| root.into())
    }
}
