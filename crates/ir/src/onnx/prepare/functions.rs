//! A model's local functions, and how large it becomes once they are inlined.

use std::collections::HashMap;

use prost::Message;

use super::canonical_domain;
use crate::limits::{MAX_NESTING, MAX_NODES};
use crate::onnx::OnnxError;
use crate::onnx::file::proto::{AttributeProto, FunctionProto, NodeProto};
use crate::{Error, Result};

/// A node in a function counts once more for each so many bytes, as each call copies them.
const BYTES_PER_NODE: usize = 1024;

type Key<'p> = (&'p str, &'p str, &'p str);

pub(super) struct Functions<'p>(HashMap<Key<'p>, &'p FunctionProto>);

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    depth: usize,
}

impl<'p> Functions<'p> {
    pub(super) fn new(functions: &'p [FunctionProto]) -> Result<Self, OnnxError> {
        let mut by_key = HashMap::new();
        for function in functions {
            let key = (canonical_domain(&function.domain), &*function.name, &*function.overload);
            if by_key.insert(key, function).is_some() {
                let name = function.name.clone();
                return Err(OnnxError::DuplicateName { definer: "a function".into(), name });
            }
        }
        Ok(Self(by_key))
    }

    pub(super) fn called_by(&self, node: &'p NodeProto) -> Option<&'p FunctionProto> {
        self.0.get(&key(node)).copied()
    }

    /// Refuses recursion and runaway expansion, before anything is expanded.
    pub(super) fn check_limits(&self, nodes: &'p [NodeProto]) -> Result<()> {
        self.size(nodes, 0, false, &mut HashMap::new()).map(drop)
    }

    fn size(
        &self,
        nodes: &'p [NodeProto],
        depth: usize,
        copied: bool,
        sizes: &mut HashMap<Key<'p>, Option<Size>>,
    ) -> Result<Size> {
        if depth > MAX_NESTING {
            return Err(OnnxError::too_deep().into());
        }
        let mut total = Size::default();
        for node in nodes {
            let mut include = |inner: Size| {
                total.nodes = total.nodes.saturating_add(inner.nodes);
                total.depth = total.depth.max(inner.depth + 1);
            };
            for graph in node.attribute.iter().filter_map(|attribute| attribute.graph.as_ref()) {
                include(self.size(&graph.node, depth + 1, copied, sizes)?);
            }
            if let Some(function) = self.called_by(node) {
                let size = match sizes.get(&key(node)) {
                    Some(&Some(size)) => size,
                    Some(None) => {
                        let message = format!("function `{}` calls itself", function.name);
                        return Err(Error::invalid(message));
                    }
                    None => {
                        sizes.insert(key(node), None);
                        let mut size = self.size(&function.node, depth + 1, true, sizes)?;
                        size.nodes += interface_weight(function);
                        sizes.insert(key(node), Some(size));
                        size
                    }
                };
                include(size);
            }
            let weight = if copied { 1 + node_bytes(node) / BYTES_PER_NODE } else { 1 };
            total.nodes = total.nodes.saturating_add(weight);
            if total.nodes > MAX_NODES {
                let what = "its number of nodes, with functions inlined,".into();
                return Err(OnnxError::Limit { what, limit: MAX_NODES }.into());
            }
        }
        if depth + total.depth > MAX_NESTING {
            Err(OnnxError::too_deep().into())
        } else {
            Ok(total)
        }
    }
}

fn key(node: &NodeProto) -> Key<'_> {
    (canonical_domain(&node.domain), &node.op_type, &node.overload)
}

/// About what a prepared copy of `node` takes. An entry of a list may be ten times its encoding.
fn node_bytes(node: &NodeProto) -> usize {
    let entries = |attribute: &AttributeProto| 8 + attribute.ints.len() + attribute.strings.len();
    let entries: usize = node.attribute.iter().map(entries).sum();
    node.encoded_len() + 16 * (entries + node.input.len() + node.output.len())
}

fn interface_weight(function: &FunctionProto) -> usize {
    let defaults: usize = function.attribute_proto.iter().map(|a| 64 + 8 * a.encoded_len()).sum();
    let names = function.input.len() + function.output.len() + function.attribute.len();
    (defaults + 16 * (names + function.opset_import.len())) / BYTES_PER_NODE
}
