//! The notes that the dynamo exporter leaves about the FX graph that it translated.

use indexmap::IndexMap;

use crate::onnx::file::proto::{GraphFields, NodeProto, Property, PropertyFields, property};

const FX_NODE: &str = "pkg.torch.onnx.fx_node";

/// The inputs and outputs of the exported program, by their names in the FX graph.
pub(super) struct Signature {
    pub(super) tensors: IndexMap<String, ModuleTensor>,
    pub(super) user_inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
}

/// A parameter, a buffer or a constant of the module.
pub(super) struct ModuleTensor {
    /// Such as `layers.0.norm.weight`.
    pub(super) name: String,
    pub(super) is_parameter: bool,
}

impl Signature {
    /// Reads lines such as `p_a_weight: PARAMETER target='a.weight'`.
    pub(super) fn of(graph: &GraphFields) -> Option<Self> {
        let text =
            property(&graph.metadata_props, "pkg.torch.export.ExportedProgram.graph_signature")?;
        let (mut tensors, mut user_inputs, mut outputs) = (IndexMap::new(), Vec::new(), Vec::new());
        for (placeholder, spec) in text.lines().filter_map(|line| line.trim().split_once(": ")) {
            match (spec.split(' ').next()?, spec.split('\'').nth(1)) {
                (kind @ ("PARAMETER" | "BUFFER" | "CONSTANT_TENSOR"), Some(name)) => {
                    let tensor =
                        ModuleTensor { name: name.into(), is_parameter: kind == "PARAMETER" };
                    tensors.insert(placeholder.to_owned(), tensor);
                }
                ("USER_INPUT", _) => user_inputs.push(placeholder.into()),
                ("USER_OUTPUT", _) => outputs.push(placeholder.into()),
                _ => {}
            }
        }
        (!tensors.is_empty()).then_some(Self { tensors, user_inputs, outputs })
    }
}

/// The FX node that an ONNX node is a part of.
pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    /// The ATen operator without its overload, such as `linear`.
    pub(super) operator: &'a str,
    /// The innermost module that made the call.
    pub(super) module: &'a str,
    /// Its positional arguments as text, with each list run in.
    pub(super) arguments: Vec<&'a str>,
    /// The FX values among all its arguments.
    pub(super) operands: Vec<&'a str>,
}

impl<'a> Call<'a> {
    /// Reads text such as
    /// `%y : [..] = call_function[target=torch.ops.aten.mul.Tensor](args = (%x, 2.0), kwargs = {})`.
    pub(super) fn of(node: &'a NodeProto) -> Option<Self> {
        let text = property(&node.metadata_props, FX_NODE)?;
        let (head, rest) = text.strip_prefix('%')?.split_once("](args = (")?;
        let target = head.split_once("target=")?.1;
        let positional = rest.split("), kwargs").next()?;
        let word = |text: &'a str| text.split(|c: char| !c.is_alphanumeric() && c != '_').next();
        Some(Self {
            name: word(head)?,
            operator: target.rsplit('.').nth(1).unwrap_or(target),
            module: module_of(node).unwrap_or_default(),
            arguments: positional.split(", ").collect(),
            operands: rest.split('%').skip(1).filter_map(word).collect(),
        })
    }
}

/// The note from which [`Call::of`] reads `name = detach(operand)`.
pub(super) fn detach_note(name: &str, operand: &str) -> Property {
    let call = "call_function[target=torch.ops.aten.detach.default]";
    let value = format!("%{name} : [num_users=1] = {call}(args = (%{operand},), kwargs = {{}})");
    PropertyFields { key: FX_NODE.into(), value: value.into() }.into()
}

/// The innermost module whose forward pass made the node.
pub(super) fn module_of(node: &NodeProto) -> Option<&str> {
    let scopes = strings(&node.metadata_props, "pkg.torch.onnx.name_scopes");
    scopes.into_iter().nth_back(1)
}

/// The names of all the values, intermediate ones too, from which a tensor was worked out.
pub(super) fn folded_from(properties: &[Property]) -> Vec<&str> {
    strings(properties, "pkg.onnxscript.optimizer.folded_from")
}

/// The entries of a Python list of strings.
fn strings<'a>(properties: &'a [Property], key: &str) -> Vec<&'a str> {
    property(properties, key).unwrap_or_default().split('\'').skip(1).step_by(2).collect()
}
