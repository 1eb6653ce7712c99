//! A model of one node, from a line such as `13 Gather([3 2], {0 -1}) axis=0 -> f32[2 2]{…}`.
//!
//! That is the opset, the operator, its inputs, its attributes, and then its expected outputs or
//! their number. A tensor is one of these:
//!
//! - `i32[2 2]{1 2 3 4}`: a type, a shape and the elements. The type is `f32` if it is left off.
//! - `{1 2}`: a vector of `i64`.
//! - `[2 3]`: seeded `f64` from -2 to 2, or with `[2 3]1..3`, from 1 to 3.
//! - `_`: an omitted input.
//!
//! An input that starts with `=` is an initialiser. The attribute `@Sin` is a subgraph that applies
//! that operator to the last input, which the node itself then lacks.
//!
//! The fuzzer includes this file and the tables, for its seeds.

use ir::{Array, DType, Result, Scalar};
use tilegraph::with_element;

use crate::onnx::wire::{Proto, attribute, graph, header, model, node, port};

/// Each type at its number in ONNX.
const TYPES: &str = "_ f32 u8 i8 u16 i16 i32 i64 _ bool f16 f64 u32 u64 _ _ bf16";

#[derive(Clone)]
pub(super) struct Case {
    pub(super) operator: String,
    pub(super) outputs: Vec<Array>,
    pub(super) opset: i64,
    node: Proto,
    output_names: Vec<String>,
    /// Each with its name, and whether it is an initialiser.
    operands: Vec<(String, Array, bool)>,
}

impl Case {
    pub(super) fn parse(row: &str) -> Self {
        let (row, outputs) = row.rsplit_once(" -> ").unwrap_or((row, "1"));
        let (opset, row) = row.split_once(' ').unwrap();
        let (operator, row) = row.split_once('(').unwrap();
        let (inputs, attributes) = row.split_once(')').unwrap();
        let (count, outputs) = match outputs.parse() {
            Ok(count) => (count, Vec::new()),
            Err(_) => {
                (outputs.split(", ").count(), outputs.split(", ").map(|y| tensor(y, 0)).collect())
            }
        };

        let (mut names, mut operands) = (Vec::new(), Vec::new());
        for (index, text) in inputs.split(", ").enumerate() {
            names.push(if text == "_" { String::new() } else { format!("x{index}") });
            if text != "_" {
                let array = tensor(text.trim_start_matches('='), index as u64);
                operands.push((format!("x{index}"), array, text.starts_with('=')));
            }
        }
        let captured = if attributes.contains('@') { names.pop().unwrap() } else { String::new() };
        let output_names = Vec::from_iter((0..count).map(|index| format!("y{index}")));
        let (domain, name) = operator.rsplit_once('.').unwrap_or(("", operator));
        let call = format!("{} = {name}({})", output_names.join(","), names.join(","));
        let mut proto = node(&call).in_domain(domain);
        for (name, value) in attributes.split_whitespace().map(|a| a.split_once('=').unwrap()) {
            proto = if let Some(operator) = value.strip_prefix('@') {
                let inner = node(&format!("{name} = {operator}({captured})"));
                proto.with_graph(name, graph(&[], &[inner], name))
            } else if let Some(list) = value.strip_prefix('{') {
                let list = list.trim_end_matches('}').split(',').map(|n| n.parse().unwrap());
                proto.with_ints(name, &Vec::from_iter(list))
            } else if let Ok(int) = value.parse() {
                proto.with_int(name, int)
            } else if let Ok(float) = value.parse() {
                proto.with_float(name, float)
            } else {
                proto.with_string(name, value)
            };
        }
        let (operator, opset) = (operator.into(), opset.parse().unwrap());
        Self { operator, outputs, opset, node: proto, output_names, operands }
    }

    /// The same node with `dtype` in place of each `f64`.
    pub(super) fn with_floats(&self, dtype: DType) -> Result<Self> {
        let mut case = self.clone();
        for (_, array, _) in case.operands.iter_mut().filter(|x| x.1.dtype() == DType::F64) {
            *array = array.convert(dtype)?;
        }
        Ok(case)
    }

    pub(super) fn inputs(&self) -> Vec<(&str, &Array)> {
        self.operands.iter().filter(|x| !x.2).map(|(name, array, _)| (&**name, array)).collect()
    }

    /// The model in which every operand is a `Constant` node.
    pub(super) fn constant_model(&self) -> Proto {
        let constant = |(name, array, _): &(String, Array, bool)| {
            let value = attribute("value", 4).bytes(5, stored("", array));
            node(&format!("{name} = Constant()")).bytes(5, value)
        };
        let nodes = Vec::from_iter(self.operands.iter().map(constant).chain([self.node.clone()]));
        model(self.opset, graph(&[], &nodes, &self.output_names.join(" ")))
    }

    /// The model that takes these of its operands as inputs, and holds the others.
    pub(super) fn model(&self, inputs: &[(&str, &Array)]) -> Proto {
        let declare = |&(name, array): &(&str, &Array)| {
            let dims = Vec::from_iter(array.shape().iter().map(usize::to_string));
            port(name, type_number(array.dtype()), &dims.join(" "))
        };
        let (ports, nodes) = (Vec::from_iter(inputs.iter().map(declare)), [self.node.clone()]);
        let held = self.operands.iter().filter(|x| inputs.iter().all(|input| input.0 != x.0));
        let graph = graph(&ports, &nodes, &self.output_names.join(" "));
        let model = model(self.opset, graph.each(5, held.map(|x| stored(&x.0, &x.1))));
        let domain = self.operator.rsplit_once('.').map(|(domain, _)| domain);
        model.each(8, domain.map(|domain| Proto::default().bytes(1, domain).int(2, 1)))
    }
}

/// The lines of a table that are not blank or comments.
pub(super) fn rows(table: &str) -> impl Iterator<Item = &str> {
    table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn type_number(dtype: DType) -> i64 {
    TYPES.split(' ').position(|name| name == dtype.name()).unwrap() as i64
}

fn stored(name: &str, array: &Array) -> Proto {
    let shape = Vec::from_iter(array.shape().iter().map(|&size| size as i64));
    header(name, type_number(array.dtype()), &shape).bytes(9, array.as_bytes())
}

pub(super) fn tensor(text: &str, seed: u64) -> Array {
    let (head, values) = text.trim_end_matches('}').split_once('{').unwrap_or((text, ""));
    let number = |text: &str| {
        text.parse::<i64>()
            .map_or_else(|_| Scalar::from(text.parse::<f64>().unwrap()), Scalar::from)
    };
    let mut values = Vec::from_iter(values.split_whitespace().map(number));
    let vector = format!("i64[{}]", values.len());
    let (dtype, rest) = if head.is_empty() { &vector } else { head }.split_once('[').unwrap();
    let (shape, range) = rest.split_once(']').unwrap();
    let shape = Vec::from_iter(shape.split_whitespace().map(|size| size.parse::<usize>().unwrap()));
    let mut default = DType::F32;
    if !text.ends_with('}') {
        let (low, high) = range.split_once("..").unwrap_or(("-2", "2"));
        let [low, high] = [low, high].map(|bound| bound.parse::<f64>().unwrap());
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        values.resize_with(shape.iter().product(), || {
            state =
                state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(0x1405_7b7e_f767_814f);
            Scalar::from(low + (high - low) * ((state >> 11) as f64 / (1u64 << 53) as f64))
        });
        default = DType::F64;
    }
    let dtype = DType::ALL.iter().copied().find(|own| own.name() == dtype).unwrap_or(default);
    with_element!(dtype, T => {
        Array::from_vec(&shape, values.into_iter().map(Scalar::to_element::<T>).collect()).unwrap()
    })
}
