//! Writes a graph as an ONNX model. A user's operator says how it is written, in `Op::export`.

mod attention;
mod built_in;
mod control;
mod elementwise;
mod lookup;
mod norm;
mod quantise;
mod recurrent;
mod reduce;
mod views;
mod windows;
mod writer;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use built_in::Export;
use formats::Array;
use indexmap::IndexMap;
pub use writer::{NewNode, Wire, Writer};

use super::file::proto::{
    DimFields, FunctionFields, GraphFields, ModelFields, NodeFields, NodeProto, OpsetFields,
    ShapeFields, TensorProto, TensorTypeFields, TypeFields, ValueInfoFields, ValueInfoProto,
};
use super::file::{Elements, ModelWriter, element_type};
use super::save::{borrowed, check_weights};
use crate::error::require;
use crate::graph::{BodyId, NodeId, Origin, Phase};
use crate::{Aliasing, Error, Graph, Result, Value, ValueInfo};

/// The first with attention and RMS normalisation.
const OPSET: i64 = 23;
const IR_VERSION: i64 = 11;

impl Graph {
    /// Writes the graph as an ONNX model of opset 23, whole or not at all.
    ///
    /// Weights become initialisers, with their first values unless `weights` has others. Settings
    /// become constants. Nodes that no output needs are left out. Dropout is written as for
    /// inference.
    ///
    /// These are refused, with the node's name: most gradients, weight updates, an operator of your
    /// own that does not [export](crate::Op::export) itself, `atan2`, counts of bits, and shifts and
    /// square roots of integers where ONNX has none for their type.
    pub fn save_onnx(&self, path: impl AsRef<Path>, weights: &[(&str, &Array)]) -> Result<()> {
        let weights = check_weights(&self.weights().collect(), borrowed(weights))?;
        let mut exporter = Exporter {
            names: Vec::new(),
            reserved: self.names.keys().cloned().collect(),
            opsets: IndexMap::from([(String::new(), OPSET)]),
            functions: IndexMap::new(),
        };
        let mut plain = self.clone();
        crate::ops::quantise::DequantiseBlocks::spell_out_all(&mut plain)?;
        let graph = Some(exporter.main(&plain)?.into());
        let opset = |(domain, version)| OpsetFields { domain, version }.into();
        let opset_import = Vec::from_iter(exporter.opsets.into_iter().map(opset));
        let function =
            |function| FunctionFields { opset_import: opset_import.clone(), ..function }.into();
        let model = ModelFields {
            ir_version: Some(IR_VERSION),
            producer_name: Some("tilegraph".into()),
            producer_version: Some(env!("CARGO_PKG_VERSION").into()),
            graph,
            functions: exporter.functions.into_values().map(function).collect(),
            opset_import,
            ..Default::default()
        };
        let first = self.weights().map(|(name, data)| (name, Elements::Data(data.clone())));
        ModelWriter::new(model.into(), &first.chain(weights).collect(), None)?.write(path.as_ref())
    }
}

struct Exporter {
    /// The name of each wire.
    names: Vec<String>,
    /// The graph's own names.
    reserved: HashSet<Arc<str>>,
    opsets: IndexMap<String, i64>,
    functions: IndexMap<BodyId, FunctionFields>,
}

/// One body, as it is written.
#[derive(Default)]
struct Written {
    nodes: Vec<NodeProto>,
    wires: HashMap<Value, Wire>,
}

impl Exporter {
    fn main(&mut self, graph: &Graph) -> Result<GraphFields> {
        require!(!self.reserved.contains(""), "ONNX has no empty names; give every value one");
        let mut proto = GraphFields { name: "main".into(), ..Default::default() };
        let mut written = Written::default();
        for value in graph.values() {
            let name = graph[value].name.as_deref().unwrap_or_default();
            let info = &graph[value].info;
            match graph[value].origin {
                Origin::Input => proto.input.push(value_info(name, info)),
                Origin::Weight(_) => {
                    proto.initializer.push(TensorProto::without_elements(name, info))
                }
                _ => continue,
            }
            self.names.push(name.into());
            written.wires.insert(value, Wire(self.names.len() - 1));
        }
        let outputs = self.body(graph, BodyId::MAIN, &mut written)?;
        for ((name, info), wire) in graph.outputs().zip(outputs) {
            if self.names[wire.0] != name {
                written.nodes.push(identity(&self.names[wire.0], name));
            }
            proto.output.push(value_info(name, info));
        }
        Ok(GraphFields { node: written.nodes, ..proto })
    }

    /// Writes a body whose inputs have wires, and returns those of its outputs.
    fn body(&mut self, graph: &Graph, body: BodyId, written: &mut Written) -> Result<Vec<Wire>> {
        for id in needed_nodes(graph, body) {
            self.node(graph, id, written)
                .map_err(|error| error.in_node(graph.describe_node(id)))?;
        }
        graph[body].outputs.iter().map(|&output| self.wire(graph, output, written)).collect()
    }

    fn node(&mut self, graph: &Graph, id: NodeId, written: &mut Written) -> Result<()> {
        let node = &graph[id];
        require!(
            !matches!(node.op.aliasing(), Aliasing::Updates(_)),
            "it updates a weight, which ONNX cannot; export the graph for inference"
        );
        let inputs = node.inputs.iter().map(|&input| self.wire(graph, input, written));
        let inputs = inputs.collect::<Result<_>>()?;
        let first_new = self.names.len();
        let mut writer = Writer { exporter: self, graph, node, inputs, nodes: Vec::new() };
        let outputs = built_in::export(node, &mut writer).map_err(|error| match error {
            Error::NoExport if node.tags.phase == Phase::Backward => {
                Error::invalid("ONNX lacks this part of a gradient; export the graph for inference")
            }
            other => other,
        })?;
        let nodes = writer.nodes;
        for (&value, wire) in node.outputs.iter().zip(outputs) {
            // Only in the main graph is a name sure to be written once.
            if let Some(name) = &graph[value].name
                && graph.names.get(name) == Some(&value)
                && graph[value].body == Some(BodyId::MAIN)
                && wire.0 >= first_new
            {
                self.names[wire.0] = name.to_string();
            }
            written.wires.insert(value, wire);
        }
        for (proto, inputs, outputs) in nodes {
            let [input, output] = [inputs, outputs].map(|wires| self.names_of(&wires));
            // Names of nodes must differ, as those of wires do.
            let name = match (&*node.tags.label, output.first().map_or("", String::as_str)) {
                ("", wire) => wire.into(),
                (label, wire) => format!("{label}/{wire}"),
            };
            written.nodes.push(NodeFields { name, input, output, ..proto }.into());
        }
        Ok(())
    }

    /// The wire of `value`. A constant is written when a body first uses it.
    fn wire(&mut self, graph: &Graph, value: Value, written: &mut Written) -> Result<Wire> {
        if let Some(&wire) = written.wires.get(&value) {
            return Ok(wire);
        }
        let (Origin::Constant(data) | Origin::Setting(data)) = &graph[value].origin else {
            let value = graph.describe_value(value);
            return Err(Error::invalid(format_args!("{value} has no counterpart in ONNX")));
        };
        let wire = self.fresh_wire();
        written.nodes.push(
            NodeFields {
                op_type: "Constant".into(),
                attribute: vec![writer::tensor_attribute(&*data.load()?).into()],
                output: self.names_of(&[wire]),
                ..Default::default()
            }
            .into(),
        );
        written.wires.insert(value, wire);
        Ok(wire)
    }

    fn fresh_wire(&mut self) -> Wire {
        let mut name = format!("v{}", self.names.len());
        while self.reserved.contains(&*name) {
            name.push('_');
        }
        self.names.push(name);
        Wire(self.names.len() - 1)
    }

    fn names_of(&self, wires: &[Wire]) -> Vec<String> {
        wires.iter().map(|wire| self.names[wire.0].clone()).collect()
    }
}

fn needed_nodes(graph: &Graph, body: BodyId) -> Vec<NodeId> {
    let mut needed: HashSet<Value> = graph[body].outputs.iter().copied().collect();
    let mut nodes = Vec::new();
    for &id in graph[body].nodes.iter().rev() {
        if graph[id].outputs.iter().any(|output| needed.contains(output)) {
            needed.extend(&graph[id].inputs);
            nodes.push(id);
        }
    }
    nodes.reverse();
    nodes
}

fn identity(input: &str, output: &str) -> NodeProto {
    let (input, output) = (vec![input.into()], vec![output.into()]);
    NodeFields { op_type: "Identity".into(), input, output, ..Default::default() }.into()
}

fn value_info(name: &str, info: &ValueInfo) -> ValueInfoProto {
    let dim = |&size: &usize| DimFields { value: Some(size as i64), ..Default::default() }.into();
    let shape = Some(ShapeFields { dim: info.shape().iter().map(dim).collect() }.into());
    let tensor = TensorTypeFields { elem_type: element_type::to_code(info.dtype()), shape };
    let kind = TypeFields { tensor: Some(tensor.into()), ..Default::default() };
    ValueInfoFields { name: name.into(), kind: Some(kind.into()), ..Default::default() }.into()
}
