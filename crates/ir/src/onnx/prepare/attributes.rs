//! Decodes attributes, and gives those of a function the values that its caller chose.

use std::sync::Arc;

use super::{Attributes, Node, Preparer, Scope};
use crate::limits::MAX_ATTRIBUTES;
use crate::onnx::OnnxError;
use crate::onnx::attribute::Attribute;
use crate::onnx::file::proto::{AttributeProto, FunctionProto, attribute_kind as kind};
use crate::{Error, Result};

impl<'p> Preparer<'p> {
    pub(super) fn attributes(
        &mut self,
        protos: &'p [AttributeProto],
        scope: &Scope<'_, 'p>,
    ) -> Result<Attributes> {
        if protos.len() > MAX_ATTRIBUTES {
            let what = "the number of one node's attributes".into();
            return Err(OnnxError::Limit { what, limit: MAX_ATTRIBUTES }.into());
        }
        let mut attributes = Attributes::with_capacity(protos.len());
        for proto in protos {
            let invalid =
                |defect| Error::invalid(format_args!("its attribute `{}` {defect}", proto.name));
            if find(&attributes, &proto.name).is_some() {
                return Err(invalid("is given twice"));
            }
            let value = match (&*proto.ref_attr_name, scope.call) {
                ("", _) => Some(Arc::new(self.attribute(proto, scope)?)),
                (name, Some(call)) => find(&call.attributes, name).cloned(),
                (_, None) => return Err(invalid("refers to a call, but is in no function")),
            };
            attributes.extend(value.map(|value| (proto.name.as_str().into(), value)));
        }
        Ok(attributes)
    }

    /// Takes the attributes of a call, and adds the function's defaults.
    pub(super) fn arguments(
        &mut self,
        function: &'p FunctionProto,
        caller: &mut Node,
    ) -> Result<Attributes> {
        let defaults = &function.attribute_proto;
        let mut arguments = std::mem::take(&mut caller.attributes);
        // Each use of such a graph would be imported anew, which the limits do not count.
        let is_graph = |argument: &Attribute| matches!(argument, Attribute::Graph(_));
        if arguments.iter().any(|(_, value)| is_graph(value))
            || defaults.iter().any(|default| default.graph.is_some())
        {
            let message = format!("{caller}: a graph as a function's attribute is not supported");
            return Err(Error::invalid(message));
        }
        for (name, _) in &arguments {
            let mut known = function.attribute.iter().chain(defaults.iter().map(|a| &a.name));
            if !known.any(|known| **known == **name) {
                let message = format!("{caller}: its attribute `{name}` is unknown");
                return Err(Error::invalid(message));
            }
        }
        // A search finds the caller's value first.
        arguments.extend(self.attributes(defaults, &Scope::default())?);
        Ok(arguments)
    }

    fn attribute(&mut self, proto: &'p AttributeProto, scope: &Scope<'_, 'p>) -> Result<Attribute> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let tensor = |stored| match stored {
            Ok(data) => Attribute::Tensor(data),
            Err(kind) => Attribute::Unsupported(format!("a tensor of type {kind}")),
        };
        Ok(match (kind_of(proto), &proto.tensor, &proto.graph) {
            (kind::INT, ..) => Attribute::Int(proto.int.unwrap_or_default()),
            (kind::FLOAT, ..) => Attribute::Float(proto.float.unwrap_or_default()),
            (kind::STRING, ..) => Attribute::String(proto.string.iter().map(text).collect()),
            (kind::INTS, ..) => Attribute::Ints(proto.ints.clone()),
            (kind::FLOATS, ..) => Attribute::Floats(proto.floats.clone()),
            (kind::STRINGS, ..) => Attribute::Strings(proto.strings.iter().map(text).collect()),
            (kind::TENSOR, Some(proto), _) => tensor(self.tensor(proto)?),
            (kind::GRAPH, _, Some(graph)) => Attribute::Graph(self.body(graph, scope)?),
            (kind::TENSOR | kind::GRAPH, ..) => Attribute::Unsupported("empty".into()),
            (kind::SPARSE_TENSOR, ..) => match &proto.sparse_tensor {
                Some(proto) => tensor(self.sparse_tensor(proto)?),
                None => Attribute::Unsupported("empty".into()),
            },
            (other, ..) => Attribute::Unsupported(format!("of kind {other}")),
        })
    }
}

fn find<'a>(attributes: &'a Attributes, name: &str) -> Option<&'a Arc<Attribute>> {
    attributes.iter().find(|entry| &*entry.0 == name).map(|entry| &entry.1)
}

/// The oldest files leave the kind to be told from the field that is set.
fn kind_of(proto: &AttributeProto) -> i32 {
    let kinds = [
        (proto.kind != 0, proto.kind),
        (proto.int.is_some(), kind::INT),
        (proto.float.is_some(), kind::FLOAT),
        (proto.string.is_some(), kind::STRING),
        (proto.tensor.is_some(), kind::TENSOR),
        (proto.graph.is_some(), kind::GRAPH),
        (!proto.ints.is_empty(), kind::INTS),
        (!proto.floats.is_empty(), kind::FLOATS),
        (!proto.strings.is_empty(), kind::STRINGS),
    ];
    kinds.iter().find(|entry| entry.0).map_or(0, |entry| entry.1)
}
