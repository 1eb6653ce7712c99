//! The graph as text, for people and snapshots.

use std::collections::HashMap;
use std::fmt;

use super::{BodyId, Graph, NodeId, Origin, Phase, Value};
use crate::{Op, ValueInfo};

/// A constant of up to this many elements is shown where it is used.
const INLINE_ELEMENTS: usize = 4;

impl Graph {
    /// A value as messages name it.
    pub(crate) fn describe_value(&self, value: Value) -> String {
        let record = &self[value];
        match (&record.name, self.producer(value)) {
            (Some(name), _) => format!("`{name}` {}", record.info),
            (None, Some(node)) => format!("the {} from {}", record.info, node.op.name()),
            (None, None) => record.info.to_string(),
        }
    }

    /// Gives the name that a value has in the listing.
    pub(crate) fn listed_names(&self) -> impl FnMut(Value) -> String {
        let mut printer = Printer { graph: self, numbers: HashMap::new() };
        self.bodies().into_iter().for_each(|body| _ = printer.body(body, &mut String::new()));
        move |value| printer.value(value)
    }

    /// A node as messages name it.
    pub(crate) fn describe_node(&self, id: NodeId) -> String {
        let node = &self[id];
        self.describe_application(&node.tags.label, id.index(), &*node.op, &node.inputs)
    }

    pub(crate) fn describe_application(
        &self,
        label: &str,
        number: usize,
        op: &dyn Op,
        inputs: &[Value],
    ) -> String {
        let operand = |&input: &Value| match &self[input].name {
            Some(name) => format!("`{name}` {}", self[input].info),
            None => self[input].info.to_string(),
        };
        let operands = Vec::from_iter(inputs.iter().map(operand)).join(", ");
        let node = if label.is_empty() { number.to_string() } else { format!("`{label}`") };
        format!("node {node}, {}({operands})", op.name())
    }
}

/// Numbers unnamed values in order of appearance, so that dead ones leave no gaps.
struct Printer<'a> {
    graph: &'a Graph,
    numbers: HashMap<Value, usize>,
}

impl Printer<'_> {
    fn value(&mut self, value: Value) -> String {
        let record = &self.graph[value];
        let small = |info: &ValueInfo| info.current().len() <= INLINE_ELEMENTS;
        match (&record.name, self.graph.constant(value)) {
            (_, Some(data)) => match small(&record.info).then(|| data.load().ok()).flatten() {
                Some(array) if record.info.rank() == 0 => format!("{:?}", array.to_f64()[0]),
                Some(array) => format!("{:?}", array.to_f64()),
                None => format!("constant {}", record.info),
            },
            (Some(name), _) => format!("%{name}"),
            (None, _) => {
                let next = self.numbers.len();
                format!("%{}", self.numbers.entry(value).or_insert(next))
            }
        }
    }

    fn list(&mut self, values: &[Value]) -> String {
        Vec::from_iter(values.iter().map(|&value| self.value(value))).join(", ")
    }

    fn declare(&mut self, values: &[Value]) -> String {
        let graph = self.graph;
        let declared = values.iter().map(|&v| format!("{}: {}", self.value(v), graph[v].info));
        Vec::from_iter(declared).join(", ")
    }

    fn body(&mut self, id: BodyId, f: &mut dyn fmt::Write) -> fmt::Result {
        let graph = self.graph;
        let body = &graph[id];
        if id == BodyId::MAIN {
            writeln!(f, "main({}) {{", self.declare(&body.inputs))?;
            for value in graph.values() {
                match graph[value].origin {
                    Origin::Weight(_) => writeln!(f, "  weight {}", self.declare(&[value]))?,
                    Origin::Setting(_) => writeln!(f, "  setting {}", self.declare(&[value]))?,
                    _ => {}
                }
            }
        } else {
            writeln!(f, "@{} {}({}) {{", id.index(), body.name, self.declare(&body.inputs))?;
        }
        for node in body.nodes.iter().map(|&node| &graph[node]) {
            let inputs = self.list(&node.inputs);
            write!(f, "  {} = {} ({inputs})", self.declare(&node.outputs), node.key.text)?;
            for overwrite in &node.overwrites {
                write!(f, " over {}", self.value(node.inputs[overwrite.input]))?;
            }
            if node.tags.phase == Phase::Recomputed {
                f.write_str(" recomputed")?;
            }
            if let Some(chip) = node.tags.chip {
                write!(f, " on chip {chip}")?;
            }
            if let Some(stage) = node.tags.stage.filter(|_| id == BodyId::MAIN) {
                write!(f, " in stage {stage}")?;
            }
            writeln!(f)?;
        }
        writeln!(f, "  return {}\n}}", self.list(&body.outputs))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { graph: self, numbers: HashMap::new() };
        self.bodies().into_iter().try_for_each(|body| printer.body(body, f))
    }
}
