//! Finds the part of a graph that treats each token alone, apart from attention.

use ops_elementwise::BinaryOp;
use tilegraph::DType;

use crate::compile::passes::rows::RowLayout;
use crate::compile::passes::rows::rules::{Operand, Rule};
use crate::graph::{Node, NodeId};
use crate::ops::attention::Attention;
use crate::ops::elementwise::Binary;
use crate::ops::loss::CrossEntropy;
use crate::{Graph, Size, Value};

/// What is known of a value.
#[derive(Clone, Default)]
struct Facts {
    /// Where its tokens lie, if it can be computed from packed tokens.
    layout: Option<RowLayout>,
    /// Whether it depends on attention, so that only its real tokens are computed.
    attended: bool,
}

/// How a node runs on packed tokens.
pub(super) enum TokenRule {
    Alone(Rule),
    /// Attention, with what its queries, keys and values must be.
    Attend(Vec<Operand>),
}

pub(super) struct Analysis<'a> {
    graph: &'a Graph,
    /// The number of sequences, and their length with padding.
    pub(super) batch: [Size; 2],
    facts: Vec<Facts>,
    rules: Vec<Option<TokenRule>>,
}

/// Something that must hold if results are not to depend on the padding.
pub(super) enum Condition {
    /// From this start and for this length, every sequence holds real tokens.
    Real([Size; 2]),
    /// This factor, with a row for each token, is zero throughout the padding.
    Zero(Value, Operand),
    /// These labels, which have that layout in these sizes, give no loss throughout the padding.
    Ignored(Value, Vec<Size>, RowLayout),
}

impl TokenRule {
    pub(super) fn inputs(&self) -> &[Operand] {
        match self {
            Self::Alone(rule) => &rule.inputs,
            Self::Attend(operands) => operands,
        }
    }
}

impl<'a> Analysis<'a> {
    /// Or else why the graph cannot be packed.
    pub(super) fn new(graph: &'a Graph) -> Result<Self, String> {
        let nodes = || graph.main().nodes.iter().map(|&id| (id, &graph[id]));
        let is_plain = |node: &Node| node.bodies().is_empty() && node.overwrites.is_empty();
        if let Some((id, _)) = nodes().find(|(_, node)| !is_plain(node)) {
            return Err(format!("{} runs a subgraph or updates a weight", graph.describe_node(id)));
        }
        let batch = nodes().find_map(|(_, node)| batch_of(graph, node));
        let batch = batch.ok_or("the model has no self-attention that is recognised")?;
        if batch[1].is_at_most(1) {
            return Err("the sequences are shorter than two tokens".into());
        }
        let facts = vec![Facts::default(); graph.values().len()];
        let rules = Vec::from_iter((0..graph.node_bound()).map(|_| None));
        let mut this = Self { graph, batch, facts, rules };
        for &input in &graph.main().inputs {
            let sizes = graph.sizes_of(input);
            let is_tokens = sizes.starts_with(&this.batch) && !sizes[2..].iter().any(Size::varies);
            this.facts[input.index()].layout =
                (is_tokens && !graph[input].info.is_empty()).then(|| RowLayout::leading(&sizes, 2));
        }
        let mut first_obstacle = None;
        for (id, node) in nodes() {
            let (rule, attends) = (this.find_rule(node), node.op_as::<Attention>().is_some());
            let attended = attends || node.inputs.iter().any(|&input| this.is_attended(input));
            if attended && rule.is_none() {
                let obstacle = graph.describe_node(*first_obstacle.get_or_insert(id));
                if attends {
                    return Err(format!(
                        "{obstacle} mixes tokens, and is not their self-attention"
                    ));
                }
            }
            for (index, &output) in node.outputs.iter().enumerate() {
                let layout = rule.as_ref().map(|rule| match rule {
                    TokenRule::Alone(rule) => rule.outputs[index].clone(),
                    TokenRule::Attend(_) => RowLayout::leading(&graph.sizes_of(output), 1),
                });
                this.facts[output.index()] = Facts { layout, attended };
            }
            this.rules[id.index()] = rule;
        }
        Ok(this)
    }

    pub(super) fn layout(&self, value: Value) -> Option<&RowLayout> {
        self.facts[value.index()].layout.as_ref()
    }

    /// Whether only packed tokens can give it.
    pub(super) fn is_packed_result(&self, value: Value) -> bool {
        self.is_attended(value) && self.layout(value).is_some()
    }

    /// Whether the packed form of `value` is what a rule asks for.
    pub(super) fn suits(&self, value: Value, operand: &Operand) -> bool {
        matches!(operand, Operand::Rows(sizes, layout)
            if self.layout(value) == Some(layout) && self.graph[value].info.elements() == Size::product(sizes))
    }

    pub(super) fn rule(&self, node: NodeId) -> Option<&TokenRule> {
        self.rules[node.index()].as_ref()
    }

    /// The conditions under which the padding can be left out and given zeros, or why it cannot.
    pub(super) fn conditions(&self) -> Result<Vec<Condition>, String> {
        let (graph, mut conditions) = (self.graph, Vec::new());
        for &id in &graph.main().nodes {
            let node = &graph[id];
            let refuse = |problem| Err(format!("{} {problem}", graph.describe_node(id)));
            if node.op_as::<Attention>().is_some_and(|attention| !attention.masked) {
                return refuse("has no mask, so nothing marks the padding");
            }
            let inputs = node.inputs.iter().filter(|_| self.rule(id).is_none());
            for &input in inputs.filter(|&&input| self.is_packed_result(input)) {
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
        if let Some((dim, places)) = reader.run_of_positions()
            && let [position] = &self.layout(value)?.dims(&graph.sizes_of(value))?[dim][..]
            && (position.stride == 1 && position.count == self.batch[1])
        {
            return Some(Condition::Real(places));
        }
        if reader.op_as::<CrossEntropy>().is_some() {
            let (logits, labels) = (graph.sizes_of(value), reader.inputs[1]);
            let sizes = [graph.sizes_of(labels), vec![1.into()]].concat();
            return match Operand::broadcast(self.layout(value)?, &logits, sizes)? {
                Operand::Rows(sizes, layout) if layout.rows() == Size::product(&sizes) => {
                    Some(Condition::Ignored(labels, sizes, layout))
                }
                _ => None,
            };
        }
        while let Some(view) = graph.producer(value).filter(|n| n.is_view() && n.inputs.len() == 1)
        {
            value = view.inputs[0];
        }
        let product = graph.producer(value)?;
        let Some(Binary(BinaryOp::Mul)) = product.op_as() else { return None };
        let &factor = product.inputs.iter().find(|&&input| !self.is_attended(input))?;
        let rows = Operand::broadcast(
            self.layout(value)?,
            &graph.sizes_of(value),
            graph.sizes_of(factor),
        )?;
        (rows != Operand::Shared).then_some(Condition::Zero(factor, rows))
    }

    fn is_attended(&self, value: Value) -> bool {
        self.facts[value.index()].attended
    }

    fn find_rule(&self, node: &Node) -> Option<TokenRule> {
        let graph = self.graph;
        if node.inputs.iter().chain(&node.outputs).any(|&value| graph[value].info.is_empty()) {
            return None;
        }
        let rule = if let Some(attention) = node.op_as::<Attention>() {
            let mut masks = node.inputs[attention.mask_inputs()].iter();
            if masks.any(|&m| self.is_attended(m) || graph[m].info.dtype() == DType::F64)
                || batch_of(graph, node).as_ref() != Some(&self.batch)
            {
                return None;
            }
            let rows = |&x: &Value| {
                Operand::Rows(graph.sizes_of(x), RowLayout::leading(&graph.sizes_of(x), 1))
            };
            TokenRule::Attend(node.inputs[..3].iter().map(rows).collect())
        } else {
            let first =
                |wanted: &dyn Fn(Value) -> bool| node.inputs.iter().position(|&x| wanted(x));
            let lead =
                first(&|x| self.is_attended(x)).or_else(|| first(&|x| self.layout(x).is_some()))?;
            TokenRule::Alone(Rule::find(graph, node, lead, self.layout(node.inputs[lead])?)?)
        };
        // What does not depend on attention can be computed with its padding, and packed in any layout.
        let can_have = |(&input, operand)| !self.is_attended(input) || self.suits(input, operand);
        node.inputs.iter().zip(rule.inputs()).all(can_have).then_some(rule)
    }
}

/// The padded batch, if `node` is attention within each of its sequences.
fn batch_of(graph: &Graph, node: &Node) -> Option<[Size; 2]> {
    node.op_as::<Attention>().filter(|attention| !attention.cross)?;
    graph.padded_batch(node.inputs[0], [node.inputs[3], node.inputs[4]])
}
