//! Calls become local functions, and branches and loops become `If` and `Loop`.

use tilegraph::DType;

use super::writer::attribute;
use super::{Export, Wire, Writer, Written, identity, value_info};
use crate::graph::BodyId;
use crate::graph::control::{Control, Flow};
use crate::onnx::file::proto::{
    AttributeFields, FunctionFields, GraphFields, ValueInfoProto, attribute_kind,
};
use crate::{Result, ValueInfo};

impl Export for Control {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        control(w, self.flow)
    }
}

const FUNCTION_DOMAIN: &str = "tilegraph";

fn control(w: &mut Writer<'_>, flow: Flow) -> Result<Vec<Wire>> {
    let (inputs, count) = (w.all_inputs(), w.node.outputs.len());
    let node = match flow {
        Flow::Call(body) => {
            let name = function(w, body)?;
            w.node(&name, &inputs).domain(FUNCTION_DOMAIN, 1)
        }
        Flow::If([then, otherwise]) => {
            let then = graph_attribute("then_branch", subgraph(w, then, &inputs[1..])?);
            let otherwise = graph_attribute("else_branch", subgraph(w, otherwise, &inputs[1..])?);
            w.node("If", &inputs[..1]).with(then).with(otherwise)
        }
        Flow::Loop { body, count: rounds } => {
            let body = graph_attribute("body", round(w, body, &inputs[count..], rounds.is_none())?);
            let control = match rounds {
                Some(rounds) => {
                    [w.scalar(DType::I64, rounds as i64)?, w.scalar(DType::Bool, true)?]
                }
                None => [w.scalar(DType::I64, i64::MAX)?, inputs[0]],
            };
            w.node("Loop", &[&control, &inputs[..count]].concat()).with(body)
        }
    };
    Ok(node.outputs(count))
}

/// Writes `body` as a function, unless an earlier call has, and returns its name.
fn function(w: &mut Writer<'_>, body: BodyId) -> Result<String> {
    if !w.exporter.functions.contains_key(&body) {
        let parameters =
            Vec::from_iter(w.graph[body].inputs.iter().map(|_| w.exporter.fresh_wire()));
        let GraphFields { node, output, name, .. } = subgraph(w, body, &parameters)?;
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let function = FunctionFields {
            name: format!("{name}_{}", body.index()),
            domain: FUNCTION_DOMAIN.into(),
            input: w.exporter.names_of(&parameters),
            output: output.into_iter().map(|output| output.name.clone()).collect(),
            node,
            ..Default::default()
        };
        w.exporter.functions.insert(body, function);
    }
    Ok(w.exporter.functions[&body].name.clone())
}

/// A loop's body, which takes the round's number, a condition and the carried values.
fn round(
    w: &mut Writer<'_>,
    body: BodyId,
    invariants: &[Wire],
    is_conditional: bool,
) -> Result<GraphFields> {
    let parameters = &w.graph[body].inputs[..=w.graph[body].outputs.len()];
    let wires = Vec::from_iter(parameters.iter().map(|_| w.exporter.fresh_wire()));
    let mut proto = subgraph(w, body, &[&wires, invariants].concat())?;
    for (&wire, &value) in wires.iter().zip(parameters) {
        proto.input.push(port(w, wire, &w.graph[value].info));
    }
    let [go, go_on] = [(); 2].map(|()| {
        let wire = w.exporter.fresh_wire();
        port(w, wire, &ValueInfo::new(DType::Bool, []))
    });
    let condition = if is_conditional { &proto.output[0] } else { &go };
    let passed_on = identity(&condition.name, &go_on.name);
    proto.node.push(passed_on);
    proto.input.insert(1, go);
    proto.output.insert(0, go_on);
    Ok(proto)
}

/// `body` as a graph with no inputs, which reads these wires for its parameters.
fn subgraph(w: &mut Writer<'_>, body: BodyId, parameters: &[Wire]) -> Result<GraphFields> {
    let graph = w.graph;
    let wires = graph[body].inputs.iter().copied().zip(parameters.iter().copied()).collect();
    let mut written = Written { nodes: Vec::new(), wires };
    let results = w.exporter.body(graph, body, &mut written)?;
    // Each output must be a different value of the subgraph's own.
    let mut output = Vec::new();
    for (result, &value) in results.into_iter().zip(&graph[body].outputs) {
        let own = w.exporter.fresh_wire();
        written.nodes.push(identity(&w.exporter.names[result.0], &w.exporter.names[own.0]));
        output.push(port(w, own, &graph[value].info));
    }
    let name = graph[body].name.to_string();
    Ok(GraphFields { name, node: written.nodes, output, ..Default::default() })
}

fn port(w: &Writer<'_>, wire: Wire, info: &ValueInfo) -> ValueInfoProto {
    value_info(&w.exporter.names[wire.0], info)
}

fn graph_attribute(name: &str, graph: GraphFields) -> AttributeFields {
    AttributeFields {
        graph: Some(Box::new(graph.into())),
        ..attribute(name, attribute_kind::GRAPH)
    }
}
