//! Makes a graph of a prepared model, for inputs whose sizes may vary.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use formats::ArrayView;

use super::Reader;
use super::attribute::Attribute;
use super::model::Loaded;
use super::prepare::{Body, Node, Prepared, Slot, data_of};
use crate::error::require;
use crate::graph::provenance::Role;
use crate::graph::size::Symbols;
use crate::graph::{BodyId, Origin, Tags};
use crate::{Builder, Data, Error, Graph, Result, Value, ValueInfo};

/// What is known of one of a model's inputs.
pub(crate) struct Given<'a> {
    /// Its place among the model's inputs.
    pub port: usize,
    /// Whether its values are built into the graph, which then lacks the input.
    pub is_constant: bool,
    pub info: ValueInfo,
    /// Its elements, of that type and shape. They are used only if a shape depends on them.
    pub values: Option<ArrayView<'a>>,
}

pub(crate) struct Imported {
    /// It has every input that is given and not constant, in order, even those that it does not read.
    pub graph: Graph,
    /// The numbers of the inputs whose values are built into the graph, ascending.
    pub specialised: Vec<usize>,
}

/// A scalar that is a constant can be folded and recognised, but not trained or written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scalars {
    AreConstants,
    MayBeWeights,
}

impl Loaded {
    /// Whether an initialiser of the main graph is a weight, rather than a constant.
    pub(super) fn is_weight(&self, name: &str, data: &Data, scalars: Scalars) -> bool {
        let may_be_parameter =
            || self.provenance.weights.get(name).is_some_and(|it| it.role != Role::Buffer);
        data.info().dtype().is_float()
            && (data.info().rank() > 0 || scalars == Scalars::MayBeWeights && may_be_parameter())
    }
}

/// Reads the nodes. Whenever one needs the elements of inputs or weights, those become constants
/// and the reading starts again. With `counts`, a size that the data decide is a symbol there.
pub(super) fn import(
    loaded: &Loaded,
    inputs: &[Given<'_>],
    scalars: Scalars,
    counts: Option<&Symbols>,
) -> Result<Imported> {
    let (model, mut fixed) = (&loaded.prepared, BTreeSet::new());
    let slots = Vec::from_iter(inputs.iter().map(|given| loaded.input_slots[given.port]));
    loop {
        let (values, needed) = (vec![Cell::new(None); model.names.len()], RefCell::default());
        let attempt = Import {
            loaded,
            model,
            inputs,
            slots: &slots,
            fixed: &fixed,
            values,
            needed,
            subgraph_reads: Cell::new(0),
            sizes_vary: Cell::new(inputs.iter().any(|given| given.info.varies())),
            counts,
            selections: Selections::default(),
        };
        let graph = attempt.main(scalars);
        let needed = attempt.needed.into_inner();
        if needed.is_empty() {
            let specialised = (0..inputs.len()).filter(|&i| fixed.contains(&slots[i]));
            return Ok(Imported { graph: graph?, specialised: specialised.collect() });
        }
        fixed.extend(needed);
    }
}

/// Names `node` in `error`, where the builder's own mention of its label would only repeat it.
fn blame(node: &Node, mut error: Error) -> Error {
    if let Error::InNode { node: inner, .. } = &mut error
        && let Some(operands) = inner.strip_prefix(&format!("node `{}`, ", node.name))
    {
        *inner = operands.into();
    }
    error.in_node(node)
}

/// One attempt.
pub(super) struct Import<'a> {
    pub(super) loaded: &'a Loaded,
    model: &'a Prepared,
    inputs: &'a [Given<'a>],
    /// The slot of each of those.
    slots: &'a [Slot],
    /// The inputs and weights that are constants this time.
    fixed: &'a BTreeSet<Slot>,
    values: Vec<Cell<Option<Value>>>,
    /// Those that must be constants next time.
    needed: RefCell<Vec<Slot>>,
    /// How many nodes of subgraphs have been read.
    pub(super) subgraph_reads: Cell<usize>,
    pub(super) sizes_vary: Cell<bool>,
    pub(super) counts: Option<&'a Symbols>,
    pub(super) selections: Selections,
}

impl Import<'_> {
    fn main(&self, scalars: Scalars) -> Result<Graph> {
        let (mut b, Prepared { main, names, .. }) = (Builder::new(), self.model);
        for (&slot, Given { info, values, is_constant, .. }) in self.slots.iter().zip(self.inputs) {
            let input = (!is_constant).then(|| b.input_like(&names[slot], info));
            let value = match values.filter(|_| *is_constant || self.fixed.contains(&slot)) {
                Some(values) => input
                    .transpose()
                    .and_then(|_| b.constant(values.to_array()?.reshape(info.shape())?)),
                None => input.expect("a constant input has values"),
            }?;
            self.define(&b, slot, value)?;
        }
        let is_weight = |slot: Slot, data: &Data| {
            !self.fixed.contains(&slot) && self.loaded.is_weight(&names[slot], data, scalars)
        };
        let outputs = self.body(&mut b, main, is_weight)?;
        self.name_values(b.graph_mut());
        let mut seen = BTreeSet::new();
        for (&slot, value) in main.outputs.iter().zip(outputs) {
            if seen.insert(slot) {
                // A specialised input that is also an output has its name already.
                let named = b.graph().names.get(&names[slot]).copied();
                b.output(&names[slot], named.unwrap_or(value))?;
            }
        }
        b.finish()
    }

    /// Adds the nodes of a graph whose inputs have their values, and returns its outputs.
    pub(super) fn body(
        &self,
        b: &mut Builder,
        body: &Body,
        is_weight: impl Fn(Slot, &Data) -> bool,
    ) -> Result<Vec<Value>> {
        for (slot, data) in body.initialisers.iter().filter(|it| !self.slots.contains(&it.0)) {
            let name = &self.model.names[*slot];
            let data = data_of(name, data)?;
            let value =
                if is_weight(*slot, &data) { b.weight(name, data) } else { b.constant(data) }?;
            self.define(b, *slot, value)?;
        }
        for node in &body.nodes {
            let tags = Tags { label: node.name.clone(), ..b.tags.clone() };
            b.tagged(tags, |b| self.node(b, node)).map_err(|error| blame(node, error))?;
        }
        Ok(body.outputs.iter().map(|&slot| self.value(slot)).collect())
    }

    fn node(&self, b: &mut Builder, node: &Node) -> Result<()> {
        let operator = node.operator.as_ref().expect("a model with unsupported nodes is refused");
        let mut reader = Reader::new(b, self, node);
        let outputs = operator.read(&mut reader)?;
        reader.check_all_read()?;
        for (index, slot) in node.outputs.iter().enumerate() {
            if let &Some(slot) = slot {
                require!(index < outputs.len(), "its output {index} is not supported");
                self.define(b, slot, outputs[index])?;
                if self.sizes_vary.get() {
                    self.values[slot].set(Some(b.fold_sizes(outputs[index])?));
                }
            }
        }
        Ok(())
    }

    pub(super) fn define(&self, b: &Builder, slot: Slot, value: Value) -> Result<()> {
        // A user's operator may return anything.
        b.graph().check_owns(value)?;
        self.values[slot].set(Some(value));
        Ok(())
    }

    pub(super) fn value(&self, slot: Slot) -> Value {
        self.values[slot].get().expect("nodes are sorted")
    }

    /// The main graph's own names have the lowest slots, so they win over those of inlined code.
    fn name_values(&self, graph: &mut Graph) {
        graph.names.reserve(self.values.len());
        for (value, name) in self.values.iter().zip(&self.model.names) {
            if let Some(value) = value.get()
                && graph[value].body.is_none_or(|body| body == BodyId::MAIN)
                && *graph.names.entry(name.clone()).or_insert(value) == value
            {
                graph[value].name.get_or_insert_with(|| name.clone());
            }
        }
    }

    pub(super) fn will_restart(&self) -> bool {
        !self.needed.borrow().is_empty()
    }

    /// The elements of a weight or an input, which the next attempt fixes. This one can then go on
    /// and find the others, so that a thousand of them do not take a thousand attempts.
    pub(super) fn borrow_source(&self, graph: &Graph, slot: Slot) -> Option<Data> {
        let (initialisers, input) =
            (&self.model.main.initialisers, self.slots.iter().position(|&it| it == slot));
        let data = match (&graph[self.value(slot)].origin, input) {
            (Origin::Input, Some(input)) => self.inputs[input].values?.to_array().ok()?.into(),
            // The first slots are the initialisers'.
            (Origin::Weight(data), _) if slot < initialisers.len() => data.clone(),
            _ => return None,
        };
        self.needed.borrow_mut().push(slot);
        Some(data)
    }

    /// Has the next attempt fix the inputs and weights that `slots` depend on, if that can be done.
    /// Returns the error that ends this attempt.
    pub(super) fn need(&self, graph: &Graph, slots: Vec<Slot>) -> Error {
        let names = &self.model.names;
        let what = match slots[..] {
            [slot] => format!("`{}`", names[slot]),
            _ => "the size of its result".into(),
        };
        let mut sources = self.sources(graph, slots);
        sources.retain(|source| !self.fixed.contains(source));
        let lacking = |(slot, given): &(_, &Given<'_>)| {
            given.values.is_none() && sources.binary_search(*slot).is_ok()
        };
        if let Some((&input, _)) = self.slots.iter().zip(self.inputs).find(lacking) {
            let input = &names[input];
            return Error::invalid(format_args!(
                "a shape depends on the values of input `{input}`; give those, not only its shape"
            ));
        }
        self.needed.borrow_mut().extend(sources);
        Error::invalid(format_args!("{what} cannot be worked out before the model runs"))
    }

    /// The slots without a node that these are computed from, in order, leaving out constants.
    fn sources(&self, graph: &Graph, mut pending: Vec<Slot>) -> Vec<Slot> {
        let mut producers = vec![None; self.values.len()];
        let mut bodies = vec![&self.model.main];
        while let Some(body) = bodies.pop() {
            for node in &body.nodes {
                node.outputs.iter().flatten().for_each(|&slot| producers[slot] = Some(node));
                for (_, attribute) in &node.attributes {
                    if let Attribute::Graph(body) = &**attribute {
                        // What an unrolled round starts with comes from all that its loop uses.
                        body.inputs.iter().for_each(|&slot| producers[slot] = Some(node));
                        bodies.push(body);
                    }
                }
            }
        }
        let (mut sources, mut seen) = (vec![], vec![false; producers.len()]);
        while let Some(slot) = pending.pop() {
            // No input can fix a parameter. Its loop is unrolled instead.
            let origin = self.values[slot].get().map(|value| &graph[value].origin);
            let varies = !matches!(origin, None | Some(Origin::Constant(_) | Origin::Parameter));
            if varies && !std::mem::replace(&mut seen[slot], true) {
                match producers[slot] {
                    Some(node) => pending.extend(node.uses()),
                    None => sources.push(slot),
                }
            }
        }
        sources.sort_unstable();
        sources
    }
}

/// For each mask that has been read in a body, the positions at which it holds.
pub(super) type Selections = RefCell<foldhash::HashMap<(BodyId, Value), Value>>;
