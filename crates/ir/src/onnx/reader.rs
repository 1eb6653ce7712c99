//! What a declaration sees of the node that it reads.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;
use tilegraph::DType;

use super::FromAttribute;
use super::attribute::{Attribute, Opaque};
use super::import::{Import, Selections};
use super::model::Loaded;
use super::prepare::{Body, Node, Slot};
use crate::error::require;
use crate::graph::BodyId;
use crate::graph::provenance::Provenance;
use crate::limits::MAX_SUBGRAPH_READS;
use crate::ops::narrow::FirstRows;
use crate::{Builder, Data, Error, Result, Size, Value};

/// One node of an ONNX model, and the [`Builder`] that it dereferences to.
///
/// A node is refused if it has an attribute or an input that its declaration never asks for. Any
/// error gets the node's name.
pub struct Reader<'a> {
    builder: &'a mut Builder,
    import: &'a Import<'a>,
    node: &'a Node,
    attributes_read: Marks,
    inputs_read: Marks,
}

type Marks = SmallVec<[Cell<bool>; 8]>;

/// The node's inputs and outputs.
impl Reader<'_> {
    /// The version of the operator's domain that the model imports.
    pub fn opset(&self) -> i64 {
        self.node.opset
    }

    /// The first `N` inputs, which must all be there.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        (0..N).try_for_each(|index| self.required(index).map(drop))?;
        Ok(std::array::from_fn(|index| self.optional_input(index).expect("it was just seen")))
    }

    /// An input that must be there.
    pub fn input(&self, index: usize) -> Result<Value> {
        Ok(self.import.value(self.required(index)?))
    }

    /// An input, unless it is left off or has an empty name.
    pub fn optional_input(&self, index: usize) -> Option<Value> {
        self.slot(index).map(|slot| self.import.value(slot))
    }

    /// Every input of an operator that takes any number.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.node.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// The number of outputs that the node lists.
    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    /// Whether the node gives this output a name.
    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    fn slot(&self, index: usize) -> Option<Slot> {
        self.inputs_read.get(index)?.set(true);
        self.node.inputs[index]
    }

    fn required(&self, index: usize) -> Result<Slot> {
        self.slot(index).ok_or_else(|| Error::invalid(format_args!("its input {index} is missing")))
    }
}

/// Inputs whose elements decide a shape.
///
/// If such an input depends on the model's inputs or weights, the graph is specialised on their
/// values. Where a constant is only a chance to do better, ask [`Builder::known`] instead.
impl<'a> Reader<'a> {
    /// The elements of an input.
    pub fn elements(&mut self, index: usize) -> Result<Data> {
        let slot = self.required(index)?;
        let known = self.builder.needed_ahead(self.import.value(slot))?;
        let known = known.or_else(|| self.import.borrow_source(self.builder.graph(), slot));
        known.ok_or_else(|| self.import.need(self.builder.graph(), vec![slot]))
    }

    /// One integer or bool that the node has computed, and that decides the shape of its result.
    /// It may depend on `only_input`, or else on all that the node uses.
    pub(super) fn computed_size(
        &mut self,
        size: Value,
        only_input: Option<usize>,
    ) -> Result<usize> {
        if let Some(size) = self.builder.needed_ahead(size)? {
            return Ok(size.load()?.to_f64()[0] as usize);
        }
        let slots = match only_input {
            Some(index) => vec![self.required(index)?],
            None => self.node.uses().collect(),
        };
        Err(self.import.need(self.builder.graph(), slots))
    }

    pub(super) fn selections(&self) -> &'a Selections {
        &self.import.selections
    }

    /// The first rows of each of `tensors`, as many as the integer `count` says, which is no more
    /// than `bound`. It may depend on `only_input`, or else on all that the node uses.
    pub(super) fn first_rows<const N: usize>(
        &mut self,
        mut tensors: [Value; N],
        (count, bound): (Value, Size),
        only_input: Option<usize>,
    ) -> Result<[Value; N]> {
        let is_open = self.body() == BodyId::MAIN && bound != 0 && self.known(count)?.is_none();
        let size = match self.import.counts.filter(|_| is_open) {
            Some(symbols) => symbols.count("count", &bound),
            None => self.computed_size(count, only_input)?.into(),
        };
        self.import.sizes_vary.set(self.sizes_vary() || size.varies());
        for tensor in &mut tensors {
            *tensor = match size.varies() {
                true => self.apply_one(FirstRows(size.clone()), &[*tensor, count])?,
                false => self.narrow(*tensor, 0, 0, &size)?,
            };
        }
        Ok(tensors)
    }

    /// The elements of an input of integers or bools, in row-major order.
    pub fn ints(&mut self, index: usize) -> Result<Vec<i64>> {
        let dtype = self.info(self.input(index)?)?.dtype();
        require!(!dtype.is_float(), "its input {index} must hold integers, not {dtype}");
        let data = self.elements(index)?;
        Ok(data.load()?.convert(DType::I64)?.as_slice()?.to_vec())
    }

    /// Like [`ints`](Self::ints), for an input that may be omitted.
    pub fn optional_ints(&mut self, index: usize) -> Result<Option<Vec<i64>>> {
        self.slot(index).map(|_| self.ints(index)).transpose()
    }

    /// The one element of an input of integers or bools.
    pub fn int(&mut self, index: usize) -> Result<i64> {
        self.check_single(index)?;
        Ok(self.ints(index)?[0])
    }

    /// The one element of an input of any type.
    pub fn float(&mut self, index: usize) -> Result<f64> {
        self.check_single(index)?;
        Ok(self.elements(index)?.load()?.to_f64()[0])
    }

    fn check_single(&self, index: usize) -> Result<()> {
        let info = self.info(self.input(index)?)?;
        require!(info.len() == 1, "its input {index} must have one element, but is {info}");
        Ok(())
    }
}

/// The node's attributes.
impl<'a> Reader<'a> {
    /// An attribute that must be there.
    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.optional_attribute(name)?.ok_or_else(|| missing(name))
    }

    /// An attribute, or else `default`.
    pub fn attribute_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional_attribute(name)?.unwrap_or(default))
    }

    /// An attribute, if the node has it.
    pub fn optional_attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let value = self.find(name).map(|attribute| T::from_attribute(Opaque(attribute)));
        value.transpose().map_err(|defect| unsuitable(name, &defect))
    }

    /// Whether the node has an attribute. Asking this counts as reading it.
    pub fn has_attribute(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// An attribute that holds a graph.
    pub fn subgraph(&self, name: &str) -> Result<Subgraph<'a>> {
        match self.find(name).ok_or_else(|| missing(name))? {
            Attribute::Graph(body) => Ok(Subgraph { import: self.import, body }),
            other => Err(unsuitable(name, &other.mismatch("a graph"))),
        }
    }

    fn find(&self, name: &str) -> Option<&'a Attribute> {
        let index = self.node.attributes.iter().position(|entry| &*entry.0 == name)?;
        self.attributes_read[index].set(true);
        Some(&self.node.attributes[index].1)
    }

    pub(super) fn new(builder: &'a mut Builder, import: &'a Import<'a>, node: &'a Node) -> Self {
        let marks = |len| Marks::from_elem(Cell::new(false), len);
        let (attributes_read, inputs_read) =
            (marks(node.attributes.len()), marks(node.inputs.len()));
        Self { builder, import, node, attributes_read, inputs_read }
    }

    pub(crate) fn provenance(&self) -> &'a Provenance {
        &self.import.loaded.provenance
    }

    /// The number of inputs that the node lists, with those that it leaves empty.
    pub(super) fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    /// Whether the node stands for PyTorch's `detach`.
    pub(super) fn was_detached(&self) -> bool {
        let Loaded { prepared, provenance, .. } = self.import.loaded;
        self.node
            .outputs
            .iter()
            .flatten()
            .any(|&it| provenance.detached.contains(&*prepared.names[it]))
    }

    /// Whether any size so far varies from run to run.
    pub(super) fn sizes_vary(&self) -> bool {
        self.import.sizes_vary.get()
    }

    /// Whether an error only ends this attempt, so that the next can be specialised.
    pub(super) fn will_restart(&self) -> bool {
        self.import.will_restart()
    }

    pub(super) fn check_all_read(&self) -> Result<()> {
        let opset = self.opset();
        for ((name, _), read) in self.node.attributes.iter().zip(&self.attributes_read) {
            require!(read.get(), "its attribute `{name}` is unknown at opset {opset}");
        }
        for (index, (slot, read)) in self.node.inputs.iter().zip(&self.inputs_read).enumerate() {
            require!(read.get() || slot.is_none(), "it takes no input {index} at opset {opset}");
        }
        Ok(())
    }
}

fn missing(attribute: &str) -> Error {
    unsuitable(attribute, "is missing")
}

fn unsuitable(attribute: &str, defect: &str) -> Error {
    Error::invalid(format_args!("its attribute `{attribute}` {defect}"))
}

impl Deref for Reader<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Reader<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reader({})", self.node)
    }
}

/// A graph that is a node's attribute. It may use any name of the graphs around it.
#[derive(Clone, Copy)]
pub struct Subgraph<'a> {
    import: &'a Import<'a>,
    body: &'a Body,
}

impl Subgraph<'_> {
    /// Adds its nodes to `builder`, and returns its outputs.
    pub fn build(&self, builder: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        let (wanted, given) = (self.body.inputs.len(), inputs.len());
        require!(wanted == given, "its subgraph has {wanted} inputs, but is given {given}");
        let reads = &self.import.subgraph_reads;
        reads.set(reads.get() + self.body.nodes.len().max(1));
        require!(
            reads.get() <= MAX_SUBGRAPH_READS,
            "with their rounds written out, the model's subgraphs pass the limit of {MAX_SUBGRAPH_READS} nodes"
        );
        for (&slot, &value) in self.body.inputs.iter().zip(inputs) {
            self.import.define(builder, slot, value)?;
        }
        self.import.body(builder, self.body, |_, _| false)
    }
}

impl fmt::Debug for Subgraph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Subgraph({} nodes)", self.body.nodes.len())
    }
}
