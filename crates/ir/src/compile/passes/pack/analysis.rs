//! Finds the part of a graph that treats each token alone, apart from attention.

use std::ops::Range;

use ops_elementwise::BinaryOp;
use tilegraph::DType;

use super::layout::{BatchShape, TokenLayout};
use super::rules::{self, Action, Rule};
use crate::graph::{Node, NodeId};
use crate::ops::attention::Attention;
use crate::ops::elementwise::Binary;
use crate::ops::view::Slice;
use crate::{Graph, Value};

/// What is known of a value.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// Where its tokens lie, if it can be computed from packed tokens.
    layout: Option<TokenLayout>,
    /// Whether it depends on an input.
    varies: bool,
    /// Whether it depends on attention, so that it cannot be computed before the packed part.
    attended: bool,
}

pub(super) struct Analysis<'a> {
    pub(super) graph: &'a Graph,
    pub(super) batch: BatchShape,
    facts: Vec<Facts>,
    rules: Vec<Option<Rule>>,
}

/// Something that must hold if results are not to depend on the padding.
pub(super) enum Condition {
    /// These places of every sequence hold real tokens.
    Real(Range<usize>),
    /// This factor is zero throughout the padding.
    Zero(Value, TokenLayout),
}

impl<'a> Analysis<'a> {
    /// Or else why the graph cannot be packed.
    pub(super) fn new(graph: &'a Graph) -> Result<Self, String> {
        let nodes = || graph.main().nodes.iter().map(|&id| (id, &graph[id]));
        let is_plain = |node: &Node| node.bodies().is_empty() && node.overwrites.is_empty();
        if let Some((id, _)) = nodes().find(|(_, node)| !is_plain(node)) {
            return Err(format!("{} runs a subgraph or updates a weight", graph.describe_node(id)));
        }
        let batch = nodes().find_map(|(_, node)| rules::batch_of(graph, node));
        let batch = batch.ok_or("the model has no self-attention that is recognised")?;
        if batch.length < 2 {
            return Err("the sequences are shorter than two tokens".into());
        }
        let facts = vec![Facts::default(); graph.values().len()];
        let rules = Vec::from_iter((0..graph.node_bound()).map(|_| None));
        let mut this = Self { graph, batch, facts, rules };
        for &input in &graph.main().inputs {
            let info = &graph[input].info;
            let layout = match info.shape().strip_prefix(&[batch.sequences, batch.length]) {
                Some(rest) if !info.is_empty() => {
                    Some(TokenLayout::leading(batch, rest.iter().product()))
                }
                _ => None,
            };
            this.facts[input.index()] = Facts { layout, varies: true, attended: false };
        }

        let mut first_obstacle = None;
        for (id, node) in nodes() {
            let (rule, attends) = (this.find_rule(node), node.op_as::<Attention>().is_some());
            let varies = node.inputs.iter().any(|&input| this.varies(input));
            let attended = attends || node.inputs.iter().any(|&input| this.is_attended(input));
            if attended && rule.is_none() {
                let obstacle = graph.describe_node(*first_obstacle.get_or_insert(id));
                if attends {
                    return Err(format!(
                        "{obstacle} mixes tokens, and is not their self-attention"
                    ));
                }
            }
            for (index, output) in node.outputs.iter().enumerate() {
                let layout = rule.as_ref().and_then(|rule| rule.outputs.get(index).copied());
                this.facts[output.index()] = Facts { layout, varies, attended };
            }
            this.rules[id.index()] = rule;
        }
        Ok(this)
    }

    pub(super) fn layout(&self, value: Value) -> Option<TokenLayout> {
        self.facts[value.index()].layout
    }

    pub(super) fn varies(&self, value: Value) -> bool {
        self.facts[value.index()].varies
    }

    /// Whether only the packed part can give it.
    pub(super) fn is_packed_result(&self, value: Value) -> bool {
        self.is_attended(value) && self.layout(value).is_some()
    }

    pub(super) fn rule(&self, node: NodeId) -> Option<&Rule> {
        self.rules[node.index()].as_ref()
    }

    /// The conditions under which the padding can be left out and given zeros, or why it cannot.
    pub(super) fn conditions(&self) -> Result<Vec<Condition>, String> {
        let (graph, mut conditions) = (self.graph, Vec::new());
        for &id in &graph.main().nodes {
            let node = &graph[id];
            let refuse = |problem| Err(format!("{} {problem}", graph.describe_node(id)));
            match self.rule(id).map(|rule| &rule.action) {
                Some(Action::Attend(attention)) if !attention.masked => {
                    return refuse("has no mask, so nothing marks the padding");
                }
                Some(_) => continue,
                None => {}
            }
            for &input in node.inputs.iter().filter(|&&input| self.is_packed_result(input)) {
                match self.condition(node, input) {
                    Some(condition) => conditions.push(condition),
                    None => return refuse("reads the values of padded positions"),
                }
            }
        }
        Ok(conditions)
    }

    /// When `reader` gives the same result although `value` has zeros for padding.
    fn condition(&self, reader: &Node, mut value: Value) -> Option<Condition> {
        let graph = self.graph;
        if let Some(&Slice { dim, start, step: 1, len }) = reader.op_as()
            && self.layout(value)?.is_position(graph[value].info.shape(), dim)
        {
            return Some(Condition::Real(start..start + len));
        }
        while let Some(view) = graph.producer(value).filter(|n| n.is_view() && n.inputs.len() == 1)
        {
            value = view.inputs[0];
        }
        let product = graph.producer(value)?;
        let Some(Binary(BinaryOp::Mul)) = product.op_as() else { return None };
        let &factor = product.inputs.iter().find(|&&input| !self.is_attended(input))?;
        let (shape, own) = (graph[value].info.shape(), graph[factor].info.shape());
        Some(Condition::Zero(factor, self.layout(value)?.of_operand(shape, own)?))
    }

    fn is_attended(&self, value: Value) -> bool {
        self.facts[value.index()].attended
    }

    fn find_rule(&self, node: &Node) -> Option<Rule> {
        let graph = self.graph;
        if node.inputs.iter().chain(&node.outputs).any(|&value| graph[value].info.is_empty()) {
            return None;
        }
        let rule = if let Some(attention) = node.op_as::<Attention>() {
            let mut masks = node.inputs[attention.mask_inputs()].iter();
            if masks.any(|&m| self.is_attended(m) || graph[m].info.dtype() == DType::F64) {
                return None;
            }
            rules::attention(graph, node, self.batch)?
        } else {
            let first =
                |wanted: &dyn Fn(Value) -> bool| node.inputs.iter().position(|&x| wanted(x));
            let lead =
                first(&|x| self.is_attended(x)).or_else(|| first(&|x| self.layout(x).is_some()))?;
            rules::row_wise(graph, node, lead, self.layout(node.inputs[lead])?)?
        };
        // What does not depend on attention can be computed beforehand, and packed in any layout.
        let can_have =
            |(&input, &layout)| !self.is_attended(input) || self.layout(input) == Some(layout);
        node.inputs.iter().zip(&rule.inputs).all(can_have).then_some(rule)
    }
}
