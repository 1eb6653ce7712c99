//! From a graph to a [`Sequence`].
//!
//! A step's symbol spells out the views under its operands, and it mentions only what lies under
//! those. So a body gets its own copy of each view that it needs: no view is returned, no
//! broadcast is copied, and a weight that is both transposed and updated is one argument.

use std::collections::HashMap;
use std::ops::Range;

use super::sequence::{ScheduledNode, Sequence};
use crate::compile::passes::views::{Views, memory_under};
use crate::graph::{BodyId, Node, NodeId, OpKey, Origin, Overwrite};
use crate::ops::conv::{Conv, ConvWeightGrad};
use crate::ops::matmul::MatMul;
use crate::ops::view::Slice;
use crate::{Graph, Value, ValueInfo};

pub(super) struct Encoding {
    pub(super) sequence: Sequence,
    /// The node of each step. The step that ends a body, and reads its outputs, has none.
    pub(super) nodes: Vec<Option<NodeId>>,
    /// The steps of each body, without that last one.
    pub(super) bodies: Vec<(BodyId, Range<usize>)>,
    /// The value of each mention.
    pub(super) values: Vec<Value>,
}

/// A step's symbol is a list of these, in prefix order.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Term {
    Apply(OpKey, usize),
    Operand(ValueInfo),
    /// Operators build such a number into their code, so steps with different ones differ.
    Literal(Value),
    /// The value that an earlier term stands for.
    Again(usize),
    Overwrite(Overwrite),
    Chip(usize),
}

struct Encoder<'a> {
    graph: &'a Graph,
    views: &'a Views,
    is_overwritten: Vec<bool>,
    /// The memory under views that are steps. Such a view can be an argument, so a call must not
    /// also overwrite that memory.
    is_under_step: Vec<bool>,
    /// For each value, the last step that met it, and at which term.
    met: Vec<Option<(usize, usize)>>,
    terms: Vec<Term>,
    operands: Vec<Value>,
    symbols: HashMap<Vec<Term>, ScheduledNode>,
    encoding: Encoding,
}

pub(super) fn encode(graph: &Graph, views: &Views) -> Encoding {
    let bodies = graph.bodies();
    let steps = |body: BodyId| graph[body].nodes.iter().filter(|&&id| views.is_step(graph, id));
    let nodes = || bodies.iter().flat_map(|&body| steps(body)).map(|&id| &graph[id]);
    let marked = |owners: Vec<Value>| {
        let mut marks = vec![false; graph.values().len()];
        owners.into_iter().for_each(|owner| marks[owner.index()] = true);
        marks
    };
    let step_views = nodes().filter(|node| node.is_view()).map(|node| node.outputs[0]);
    let mut encoder = Encoder {
        graph,
        views,
        is_overwritten: marked(memory_under(graph, nodes().flat_map(overwritten))),
        is_under_step: marked(memory_under(graph, step_views)),
        met: vec![None; graph.values().len()],
        terms: Vec::new(),
        operands: Vec::new(),
        symbols: HashMap::new(),
        encoding: Encoding {
            sequence: Sequence::default(),
            nodes: Vec::new(),
            bodies: Vec::new(),
            values: Vec::new(),
        },
    };
    for &body in &bodies {
        let start = encoder.encoding.nodes.len();
        steps(body).for_each(|&id| encoder.step(id));
        encoder.encoding.bodies.push((body, start..encoder.encoding.nodes.len()));
        encoder.spell_all(&graph[body].outputs);
        encoder.push(None, ScheduledNode::FIXED, &[]);
    }
    encoder.encoding
}

fn overwritten(node: &Node) -> impl Iterator<Item = Value> {
    node.overwrites.iter().map(|overwrite| node.inputs[overwrite.input])
}

/// How much code a node takes, on the scale of the threshold.
fn worth(graph: &Graph, node: &Node) -> f64 {
    let is_conv = node.op_as::<Conv>().is_some() || node.op_as::<ConvWeightGrad>().is_some();
    if is_conv || node.op_as::<MatMul>().is_some() {
        1000.0
    } else if node.is_elementwise(graph) || !node.bodies().is_empty() {
        0.1
    } else {
        1.0
    }
}

impl Encoder<'_> {
    fn step(&mut self, id: NodeId) {
        let (graph, node) = (self.graph, &self.graph[id]);
        self.spell_all(&node.inputs);
        self.terms.push(Term::Apply(node.key.clone(), node.inputs.len()));
        self.terms.extend(node.overwrites.iter().copied().map(Term::Overwrite));
        self.terms.extend(node.tags.chip.map(Term::Chip));

        let is_shown_elsewhere = |value: Value| {
            self.is_under_step[value.index()] || graph.producer(value).is_some_and(Node::is_view)
        };
        // No call may reach from one section of a pipeline into the next.
        let before = self.encoding.nodes.last().copied().flatten();
        let is_first = before.is_some_and(|it| graph[it].tags.section() != node.tags.section());
        // A sparse product is planned for its own weight's pattern, which an argument would hide.
        let is_sparse = node.op_as::<MatMul>().is_some_and(|it| it.sparse.is_some());
        let can_move =
            !(is_first || is_sparse || node.is_view() || overwritten(node).any(is_shown_elsewhere));
        let step = match self.symbols.get(&self.terms) {
            _ if !can_move => ScheduledNode::FIXED,
            Some(&step) => step,
            None => {
                let step = ScheduledNode {
                    symbol: Some(self.symbols.len() as u32),
                    worth: worth(graph, node),
                };
                self.symbols.insert(self.terms.clone(), step);
                step
            }
        };
        self.push(Some(id), step, &node.outputs);
    }

    fn push(&mut self, node: Option<NodeId>, step: ScheduledNode, results: &[Value]) {
        let Encoding { sequence, nodes, values, .. } = &mut self.encoding;
        nodes.push(node);
        sequence.push(step);
        let operands = self.operands.drain(..).map(|operand| (operand, false));
        for (value, is_result) in operands.chain(results.iter().map(|&result| (result, true))) {
            let bytes = self.graph[value].info.bytes() as u64;
            sequence.mention(value.index() as u32, bytes, is_result);
            values.push(value);
        }
        self.terms.clear();
    }

    fn spell_all(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.spell(value));
    }

    fn spell(&mut self, value: Value) {
        let (graph, step) = (self.graph, self.encoding.nodes.len());
        match self.met[value.index()] {
            Some((last, term)) if last == step => return self.terms.push(Term::Again(term)),
            _ => self.met[value.index()] = Some((step, self.terms.len())),
        }
        let (info, view) = (&graph[value].info, self.views.light(value).map(|view| &graph[view]));
        if let Some(view) = view.filter(|view| !self.is_fixed_slice(view)) {
            self.terms.push(Term::Apply(view.key.clone(), view.inputs.len()));
            self.spell_all(&view.inputs);
        } else if graph.constant(value).is_some() && info.len() == 1 && info.dtype().is_float() {
            self.terms.push(Term::Literal(value));
        } else {
            self.terms.push(Term::Operand(info.clone()));
            self.operands.push(value);
        }
    }

    /// Whether it takes a part of something that no step makes or changes, such as one time step
    /// of an input. That part is the argument, since each instance wants another.
    fn is_fixed_slice(&self, view: &Node) -> bool {
        let mut is_fixed = view.op_as::<Slice>().is_some();
        if is_fixed {
            self.views.sources(self.graph, &view.inputs, &mut |source| {
                let is_made = matches!(self.graph[source].origin, Origin::Node(_));
                is_fixed &= !is_made && !self.is_overwritten[source.index()];
            });
        }
        is_fixed
    }
}
