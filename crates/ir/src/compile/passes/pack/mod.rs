//! Splits a graph of one input shape around the part that can run on packed tokens.
//!
//! ```text
//! inputs ─▶ before ─▶ pack ─▶ core ─▶ unpack ─▶ after ─▶ outputs
//!           masks,            every layer,      pooling,
//!           positions         [capacity, ..]    a classifier
//! ```
//!
//! The core holds the attention, and every node around it that [`rules`] shows to treat each token
//! alone. Whatever else it reads is computed before it, on the padded batch, and packed as the tokens
//! are. So nothing in it depends on a token's position or on the batch's shape, and one compiled
//! core serves every shape that fits. Only the small parts at either end are compiled for each shape.

mod analysis;
mod core;
mod layout;
mod part;
mod rules;

use std::ops::Range;

use analysis::{Analysis, Condition};
use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
pub(crate) use layout::{BatchShape, TokenLayout};
use part::Part;
use rules::{Action, Rule};
use tilegraph::DType;

use self::core::Live;
pub(crate) use self::core::{Capacity, Core, MaskShape};
use crate::graph::{Node, Values};
use crate::ops::attention::Attention;
use crate::{Graph, Result, Value, ValueInfo};

pub(crate) struct Split {
    /// It has the inputs of the whole.
    pub(crate) before: Graph,
    pub(crate) core: Core,
    /// It has the inputs of the whole, and then the core's results.
    pub(crate) after: Graph,
    pub(crate) wiring: Wiring,
}

/// How tensors pass between the parts.
pub(crate) struct Wiring {
    pub(crate) batch: BatchShape,
    pub(crate) capacity: Capacity,
    /// The outputs of `before` that are masks. Each is `f32`, of rank 4.
    pub(crate) masks: Vec<MaskOutput>,
    /// The outputs of `before` that the core is fed.
    pub(crate) feeds: Vec<Tokens>,
    /// The outputs of the core, as they are once unpacked.
    pub(crate) results: Vec<Tokens>,
    /// Where each output of the whole is, among the core's results followed by those of `after`.
    pub(crate) outputs: Vec<usize>,
    /// What leaving out the padding takes, or why it would change the results.
    pub(crate) padding: Result<Padding, String>,
}

pub(crate) struct MaskOutput {
    pub(crate) output: usize,
    /// Whether some attention adds it to its scores. Otherwise it only says which are erased.
    pub(crate) is_added: bool,
}

/// An output of a part, in its padded form.
pub(crate) struct Tokens {
    pub(crate) output: usize,
    pub(crate) info: ValueInfo,
    /// `None` if it is passed whole.
    pub(crate) layout: Option<TokenLayout>,
}

/// What must hold of a batch if no result is to depend on its padding.
#[derive(Default)]
pub(crate) struct Padding {
    /// These places of each sequence hold real tokens.
    pub(crate) real: Vec<Range<usize>>,
    /// These outputs of `before` are zero throughout the padding.
    pub(crate) zero: Vec<Tokens>,
}

/// Splits a simplified graph, or says why it cannot be. The core's capacity is `rounded` up or exact.
pub(crate) fn split(graph: &Graph, rounded: bool) -> Result<Result<Split, String>> {
    match Analysis::new(graph) {
        Ok(analysis) => Splitter::new(&analysis, rounded).run().map(Ok),
        Err(why) => Ok(Err(why)),
    }
}

struct Splitter<'a> {
    analysis: &'a Analysis<'a>,
    graph: &'a Graph,
    capacity: Capacity,
    before: Part<'a>,
    core: Part<'a>,
    /// The core's inputs for the number of tokens, the offsets and the lengths.
    sequences: [Value; Core::FIRST_MASK],
    /// The core's input for each mask of the whole.
    masks: HashMap<Value, Value>,
    /// The core's form of each value of the whole.
    packed: HashMap<(Value, TokenLayout), Value>,
    feeds: Vec<Tokens>,
}

impl<'a> Splitter<'a> {
    fn new(analysis: &'a Analysis<'a>, rounded: bool) -> Self {
        let (graph, batch) = (analysis.graph, analysis.batch);
        let capacity = if rounded { Capacity::rounded(batch) } else { Capacity::exact(batch) };
        let (before, mut core) = (Part::with_inputs(graph), Part::new(graph));
        let each = [capacity.sequences];
        let sequences = [("tokens", &[][..]), ("offsets", &each), ("lengths", &each)]
            .map(|(name, shape)| core.input(Some(name), ValueInfo::new(DType::U32, shape)));
        let (masks, packed, feeds) = (HashMap::default(), HashMap::default(), Vec::new());
        Self { analysis, graph, capacity, before, core, sequences, masks, packed, feeds }
    }

    fn run(mut self) -> Result<Split> {
        let (analysis, graph) = (self.analysis, self.graph);
        let (results, nodes) = self.needs();
        let masks = self.add_masks(&nodes)?;
        for (node, rule) in nodes {
            self.core.b.tags = node.tags.clone();
            self.add_node(node, rule)?;
        }

        let mut after = Part::with_inputs(graph);
        let mut unpacked = Vec::new();
        for &result in &results {
            let (info, layout) = (graph[result].info.clone(), analysis.layout(result));
            let packed = self.packed[&(result, layout.expect("a result has a layout"))];
            unpacked.push(Tokens { output: self.core.output(packed), info, layout });
            after.input_for(result);
        }
        let mut outputs = Vec::new();
        for output in &graph.main().outputs {
            outputs.push(match results.get_index_of(output) {
                Some(result) => result,
                None => after.copy(*output).map(|copy| results.len() + after.output(copy))?,
            });
        }
        let padding = match analysis.conditions() {
            Ok(conditions) => Ok(self.padding(conditions)?),
            Err(why) => Err(why),
        };
        let (batch, capacity, feeds) = (analysis.batch, self.capacity, self.feeds);
        Ok(Split {
            before: self.before.b.finish()?,
            core: Core::new(self.core.b.finish()?)?,
            after: after.b.finish()?,
            wiring: Wiring { batch, capacity, masks, feeds, results: unpacked, outputs, padding },
        })
    }

    /// The values that the core must return, and the nodes that it needs for them, in order.
    fn needs(&self) -> (IndexSet<Value>, Vec<(&'a Node, &'a Rule)>) {
        let (analysis, graph) = (self.analysis, self.graph);
        // Whether each value is needed in its padded form, and in its packed form.
        let mut needed = vec![[false; 2]; graph.values().len()];
        let (mut results, mut nodes) = (IndexSet::new(), Vec::new());
        let mut need_padded = |value: Value, needed: &mut [[bool; 2]]| {
            let is_result = analysis.is_packed_result(value);
            needed[value.index()][usize::from(is_result)] = true;
            results.extend(is_result.then_some(value));
        };
        graph.main().outputs.iter().for_each(|&output| need_padded(output, &mut needed));
        for &id in graph.main().nodes.iter().rev() {
            let node = &graph[id];
            let [padded, packed] =
                [0, 1].map(|form| node.outputs.iter().any(|output| needed[output.index()][form]));
            if padded {
                node.inputs.iter().for_each(|&input| need_padded(input, &mut needed));
            }
            if let Some(rule) = analysis.rule(id).filter(|_| packed) {
                for (&input, &layout) in node.inputs.iter().zip(&rule.inputs) {
                    needed[input.index()][1] |= analysis.layout(input) == Some(layout);
                }
                nodes.push((node, rule));
            }
        }
        nodes.reverse();
        (results, nodes)
    }

    /// The masks' shapes in the core are chosen later, by their values.
    fn add_masks(&mut self, nodes: &[(&Node, &Rule)]) -> Result<Vec<MaskOutput>> {
        let (mut masks, mut outputs) = (IndexMap::<Value, bool>::new(), Vec::new());
        for (node, attention) in
            nodes.iter().filter_map(|it| Some((it.0, it.0.op_as::<Attention>()?)))
        {
            for input in attention.mask_inputs() {
                *masks.entry(node.inputs[input]).or_default() |=
                    attention.mask_input() == Some(input);
            }
        }
        for (mask, is_added) in masks {
            let (shape, copy) = (self.graph[mask].info.shape(), self.before.copy(mask)?);
            let copy = self.before.b.reshape(copy, [&[1; 4][shape.len()..], shape].concat())?;
            let copy = self.before.b.cast(copy, DType::F32)?;
            outputs.push(MaskOutput { output: self.before.output(copy), is_added });
            self.masks
                .insert(mask, self.core.input(Some("mask"), ValueInfo::new(DType::F32, [1; 4])));
        }
        Ok(outputs)
    }

    fn add_node(&mut self, node: &Node, rule: &Rule) -> Result<()> {
        let shape = self.packed_shape(node.outputs[0], rule.outputs[0]);
        let aligns = matches!(rule.action, Action::ApplyAligned(_) | Action::Broadcast);
        let mut inputs = Values::new();
        for (&input, &layout) in node.inputs.iter().zip(&rule.inputs) {
            let mut operand = self.operand(input, layout)?;
            if aligns && layout != TokenLayout::SHARED {
                let mut own = self.packed_shape(input, layout);
                own.splice(1..1, std::iter::repeat_n(1, shape.len() - own.len()));
                operand = self.core.b.reshape(operand, own)?;
            }
            inputs.push(operand);
        }
        let b = &mut self.core.b;
        let outputs = match &rule.action {
            Action::Apply(op) | Action::ApplyAligned(op) => b.apply_shared(op.clone(), &inputs)?,
            Action::Multiply(op) => match shape[1..shape.len() - 1].iter().product() {
                1 => b.apply_shared(op.clone(), &inputs)?,
                // A product has one dimension of rows, and its extent must count them all.
                per_token => {
                    let (tokens, factor) = (self.sequences[0], b.scalar(DType::U32, per_token)?);
                    let (count, rows) = (b.mul(tokens, factor)?, shape[0] * per_token);
                    let matrix = b.reshape(inputs[0], [rows, b.info(inputs[0])?.len() / rows])?;
                    inputs[0] = b.apply_one(Live, &[matrix, count])?;
                    let product = b.apply_shared(op.clone(), &inputs)?[0];
                    let product = b.reshape(product, shape)?;
                    Values::from_slice(&[b.apply_one(Live, &[product, tokens])?])
                }
            },
            Action::Reshape => Values::from_slice(&[b.reshape(inputs[0], shape)?]),
            Action::Broadcast => Values::from_slice(&[b.broadcast_to(inputs[0], shape)?]),
            Action::Attend(attention) => {
                for input in &mut inputs {
                    let own = b.info(*input)?.shape();
                    *input = b.reshape(*input, [own[0], own[2], own[3]])?;
                }
                inputs.extend_from_slice(&self.sequences[1..]);
                inputs.extend(attention.mask_inputs().map(|mask| self.masks[&node.inputs[mask]]));
                let attention = Attention { max_length: Some(self.capacity.length), ..*attention };
                let output = b.apply_one(attention, &inputs)?;
                Values::from_slice(&[b.reshape(output, shape)?])
            }
        };
        let keys = node.outputs.iter().copied().zip(rule.outputs.iter().copied());
        self.packed.extend(keys.zip(outputs));
        Ok(())
    }

    /// `value` in the core. If no packed node makes it, the core is fed it or, if it is the same for
    /// all tokens and all runs, has a copy of its nodes.
    fn operand(&mut self, value: Value, layout: TokenLayout) -> Result<Value> {
        if let Some(&packed) = self.packed.get(&(value, layout)) {
            return Ok(packed);
        }
        let is_shared = layout == TokenLayout::SHARED;
        if is_shared && !self.analysis.varies(value) {
            return self.core.copy(value);
        }
        let feed = self.feed(value, (!is_shared).then_some(layout))?;
        let name = self.graph[value].name.as_deref();
        let packed = if is_shared {
            self.core.input(name, feed.info.clone())
        } else {
            let input =
                self.core.input(name, feed.info.with_shape(self.packed_shape(value, layout)));
            self.core.b.apply_one(Live, &[input, self.sequences[0]])?
        };
        self.feeds.push(feed);
        self.packed.insert((value, layout), packed);
        Ok(packed)
    }

    fn feed(&mut self, value: Value, layout: Option<TokenLayout>) -> Result<Tokens> {
        let copy = self.before.copy(value)?;
        Ok(Tokens {
            output: self.before.output(copy),
            info: self.graph[value].info.clone(),
            layout,
        })
    }

    fn packed_shape(&self, value: Value, layout: TokenLayout) -> Vec<usize> {
        let own = layout.token_shape(self.graph[value].info.shape());
        [&[self.capacity.tokens], &own.expect("a rule's layouts suit their tensors")[..]].concat()
    }

    fn padding(&mut self, conditions: Vec<Condition>) -> Result<Padding> {
        let mut padding = Padding::default();
        for condition in conditions {
            match condition {
                Condition::Real(places) => padding.real.push(places),
                Condition::Zero(factor, layout) => {
                    padding.zero.push(self.feed(factor, Some(layout))?)
                }
            }
        }
        Ok(padding)
    }
}
