//! What an operator uses to write itself as ONNX nodes.

use std::fmt;

use formats::Array;
use ops_elementwise::Scalar;
use tilegraph::DType;

use super::Exporter;
use crate::graph::Node;
use crate::onnx::file::element_type;
use crate::onnx::file::proto::{AttributeFields, NodeFields, TensorProto, attribute_kind as kind};
use crate::{Data, Error, Result, ValueInfo};

/// A value of the ONNX graph that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wire(pub(super) usize);

/// Writes one node of a graph as nodes of ONNX's opset 23, for [`Op::export`](crate::Op::export).
pub struct Writer<'a> {
    pub(super) exporter: &'a mut Exporter,
    pub(super) graph: &'a crate::Graph,
    pub(super) node: &'a Node,
    pub(super) inputs: Vec<Wire>,
    /// Each new node, without its names, and its inputs and outputs.
    pub(super) nodes: Vec<(NodeFields, Vec<Wire>, Vec<Wire>)>,
}

impl<'a> Writer<'a> {
    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[Wire; N]> {
        crate::graph::op::exactly(&self.inputs[..N.min(self.inputs.len())])
    }

    /// Every input.
    pub fn all_inputs(&self) -> Vec<Wire> {
        self.inputs.clone()
    }

    /// The type and shape of an input.
    pub fn input_info(&self, index: usize) -> Result<&'a ValueInfo> {
        let missing = || Error::invalid(format_args!("it has no input {index}"));
        Ok(&self.graph[*self.node.inputs.get(index).ok_or_else(missing)?].info)
    }

    /// The type and shape of an output.
    pub fn output_info(&self, index: usize) -> Result<&'a ValueInfo> {
        let missing = || Error::invalid(format_args!("it has no output {index}"));
        Ok(&self.graph[*self.node.outputs.get(index).ok_or_else(missing)?].info)
    }

    /// Starts a node, which may then be given attributes.
    pub fn node(&mut self, operator: &str, inputs: &[Wire]) -> NewNode<'_, 'a> {
        let proto = NodeFields { op_type: operator.into(), ..Default::default() };
        NewNode { writer: self, proto, inputs: inputs.into() }
    }

    /// Adds a node with no attributes and one output.
    pub fn apply(&mut self, operator: &str, inputs: &[Wire]) -> Wire {
        self.node(operator, inputs).output()
    }

    /// A constant.
    pub fn constant(&mut self, values: &Array) -> Wire {
        self.node("Constant", &[]).with(tensor_attribute(values)).output()
    }

    /// A constant of rank 0: `value`, cast to `dtype`.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Result<Wire> {
        Ok(self.constant(&*Data::scalar(dtype, value)?.load()?))
    }

    /// A constant list of `i64`, such as axes.
    pub fn ints(&mut self, values: &[i64]) -> Wire {
        self.node("Constant", &[]).ints("value_ints", values).output()
    }

    /// A constant list of `i64`, such as a shape.
    pub fn sizes(&mut self, values: &[usize]) -> Wire {
        self.ints(&Vec::from_iter(values.iter().map(|&value| value as i64)))
    }

    pub(crate) fn cast(&mut self, x: Wire, dtype: DType) -> Wire {
        self.node("Cast", &[x]).int("to", element_type::to_code(dtype).into()).output()
    }

    pub(crate) fn reshape(&mut self, x: Wire, shape: &[usize]) -> Wire {
        let sizes = self.sizes(shape);
        // Some runtimes will not rewrite a reshape that has this attribute.
        match self.node("Reshape", &[x, sizes]) {
            node if shape.contains(&0) => node.int("allowzero", 1).output(),
            node => node.output(),
        }
    }

    pub(crate) fn expand(&mut self, x: Wire, shape: &[usize]) -> Wire {
        let sizes = self.sizes(shape);
        self.apply("Expand", &[x, sizes])
    }

    pub(crate) fn permute(&mut self, x: Wire, order: &[usize]) -> Wire {
        let order = Vec::from_iter(order.iter().map(|&dim| dim as i64));
        self.node("Transpose", &[x]).ints("perm", &order).output()
    }

    /// Reduces along `dims`, and removes them.
    pub(crate) fn reduce(&mut self, operator: &str, x: Wire, dims: &[usize]) -> Wire {
        let axes = self.sizes(dims);
        self.node(operator, &[x, axes]).int("keepdims", 0).int("noop_with_empty_axes", 1).output()
    }

    /// The `i64`s from 0 up to `len`.
    pub(crate) fn range(&mut self, len: usize) -> Result<Wire> {
        let [start, limit, step] = [0, len as i64, 1].map(|n| self.scalar(DType::I64, n));
        Ok(self.apply("Range", &[start?, limit?, step?]))
    }
}

impl fmt::Debug for Writer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Writer({:?})", self.node.op)
    }
}

pub(super) fn tensor_attribute(values: &Array) -> AttributeFields {
    let tensor = Some(Box::new(TensorProto::new("", values)));
    AttributeFields { tensor, ..attribute("value", kind::TENSOR) }
}

pub(super) fn attribute(name: &str, kind: i32) -> AttributeFields {
    AttributeFields { name: name.into(), kind, ..Default::default() }
}

/// An ONNX node that is added once its outputs are asked for.
#[derive(Debug)]
#[must_use]
pub struct NewNode<'w, 'a> {
    writer: &'w mut Writer<'a>,
    proto: NodeFields,
    inputs: Vec<Wire>,
}

impl NewNode<'_, '_> {
    /// The operator's domain and its version, if that is not ONNX's own.
    pub fn domain(mut self, domain: &str, version: i64) -> Self {
        self.writer.exporter.opsets.entry(domain.into()).or_insert(version);
        self.proto.domain = domain.into();
        self
    }

    /// An integer attribute.
    pub fn int(self, name: &str, value: i64) -> Self {
        self.with(AttributeFields { int: Some(value), ..attribute(name, kind::INT) })
    }

    /// An attribute that is a list of integers.
    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.with(AttributeFields { ints: values.into(), ..attribute(name, kind::INTS) })
    }

    /// A float attribute.
    pub fn float(self, name: &str, value: f32) -> Self {
        self.with(AttributeFields { float: Some(value), ..attribute(name, kind::FLOAT) })
    }

    /// A string attribute.
    pub fn string(self, name: &str, value: &str) -> Self {
        self.with(AttributeFields { string: Some(value.into()), ..attribute(name, kind::STRING) })
    }

    /// Adds the node, with one output.
    pub fn output(self) -> Wire {
        self.outputs(1)[0]
    }

    /// Adds the node, with this many outputs.
    pub fn outputs(self, count: usize) -> Vec<Wire> {
        let outputs = Vec::from_iter((0..count).map(|_| self.writer.exporter.fresh_wire()));
        self.writer.nodes.push((self.proto, self.inputs, outputs.clone()));
        outputs
    }

    pub(super) fn with(mut self, attribute: AttributeFields) -> Self {
        self.proto.attribute.push(attribute.into());
        self
    }
}
