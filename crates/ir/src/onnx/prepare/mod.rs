//! Everything about a model that does not depend on the shapes of its inputs, worked out once.
//!
//! Names become slots, functions are inlined, nodes are sorted and each finds its declaration.

mod attributes;
mod functions;
mod sort;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use functions::Functions;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::attribute::Attribute;
use super::file::proto::{
    FunctionProto, GraphProto, ModelProto, NodeProto, OpsetProto, SparseTensorProto, TensorProto,
};
use super::file::{ExternalFiles, FileReader, StoredTensor};
use super::operator::{Registry, qualified};
use super::{OnnxError, Operator, Unsupported};
use crate::{Data, Error, Result};

/// The place of a value during an import. Each definition of a name has its own.
pub(super) type Slot = usize;
/// The error is the name of a type that is not supported.
pub(super) type Stored = Result<Data, String>;
pub(super) type Attributes = Vec<(Arc<str>, Arc<Attribute>)>;

#[derive(Debug)]
pub(super) struct Prepared {
    pub main: Body,
    /// The name of each slot.
    pub names: Vec<Arc<str>>,
    /// How many nodes have each operator.
    pub operators: IndexMap<String, usize>,
    pub unsupported: Vec<Unsupported>,
}

/// The main graph, or one that an attribute holds.
#[derive(Debug)]
pub(super) struct Body {
    /// The inputs that have no initialiser.
    pub inputs: Vec<Slot>,
    pub initialisers: Vec<(Slot, Stored)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Slot>,
    /// The values of enclosing graphs that it uses.
    pub captures: Vec<Slot>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub name: Arc<str>,
    pub op_type: Box<str>,
    pub opset: i64,
    pub operator: Option<Operator>,
    pub inputs: SmallVec<[Option<Slot>; 3]>,
    pub outputs: SmallVec<[Option<Slot>; 1]>,
    pub attributes: Attributes,
}

impl Node {
    /// Its inputs, and what its subgraphs capture.
    pub(super) fn uses(&self) -> impl Iterator<Item = Slot> {
        let captures = self.attributes.iter().flat_map(|(_, attribute)| match &**attribute {
            Attribute::Graph(body) => &body.captures[..],
            _ => &[],
        });
        self.inputs.iter().flatten().chain(captures).copied()
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node `{}` ({})", self.name, self.op_type)
    }
}

/// Lets a model with a type that is not supported be described. Only an import refuses it.
fn excuse_type(data: Result<Data>) -> Result<Stored> {
    match data {
        Err(Error::Onnx(OnnxError::UnsupportedType { kind, .. })) => Ok(Err(kind)),
        other => other.map(Ok),
    }
}

/// An initialiser's data, unless its type is not supported.
pub(super) fn data_of(name: &str, data: &Stored) -> Result<Data> {
    let what = || format!("initialiser `{name}`");
    data.clone().map_err(|kind| OnnxError::UnsupportedType { what: what(), kind }.into())
}

/// Hands an inlined function's results to the names that its caller gave them.
const RETURN: Operator = Operator::multiple("Return", 1, |r| r.all_inputs());

pub(super) fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

pub(super) fn prepare(
    model: &ModelProto,
    source: &Arc<FileReader>,
    external: &mut ExternalFiles,
    own_operators: &[Operator],
) -> Result<Prepared> {
    let graph = model.graph.as_ref().expect("a decoded model has a graph");
    let mut preparer = Preparer {
        source,
        external,
        registry: Registry::new(own_operators),
        functions: Functions::new(&model.functions)?,
        model_opsets: &model.opset_import,
        names: Vec::new(),
        operators: IndexMap::new(),
        unsupported: IndexMap::new(),
    };
    preparer.functions.check_limits(&graph.node)?;
    let main = preparer.body(graph, &Scope::default())?;
    let Preparer { names, mut operators, unsupported, .. } = preparer;
    operators.sort_keys();
    Ok(Prepared { main, names, operators, unsupported: unsupported.into_values().collect() })
}

struct Preparer<'p> {
    source: &'p Arc<FileReader>,
    external: &'p mut ExternalFiles,
    registry: Registry<'p>,
    functions: Functions<'p>,
    model_opsets: &'p [OpsetProto],
    names: Vec<Arc<str>>,
    operators: IndexMap<String, usize>,
    unsupported: IndexMap<(String, i64), Unsupported>,
}

/// The names that a graph or function defines.
#[derive(Default)]
struct Scope<'s, 'p> {
    /// A function's omitted inputs have no slot.
    names: HashMap<&'p str, Option<Slot>>,
    outer: Option<&'s Scope<'s, 'p>>,
    /// The innermost call that is being inlined.
    call: Option<&'s Call<'p>>,
}

struct Call<'p> {
    /// What the names inside it start with.
    prefix: String,
    attributes: Attributes,
    opsets: &'p [OpsetProto],
}

impl Scope<'_, '_> {
    fn find(&self, name: &str, user: impl Fn() -> String) -> Result<Option<Slot>, OnnxError> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.names.get(name).copied());
        found.ok_or_else(|| OnnxError::UnknownName { user: user(), name: name.into() })
    }

    fn find_given(&self, name: &str, user: impl Fn() -> String) -> Result<Slot, OnnxError> {
        let slot = self.find(name, &user)?;
        slot.ok_or_else(|| OnnxError::UnknownName { user: user(), name: name.into() })
    }

    fn full_name(&self, name: &str) -> Arc<str> {
        self.call.map_or_else(|| name.into(), |call| format!("{}/{name}", call.prefix).into())
    }

    fn node_name(&self, node: &NodeProto, index: usize) -> Arc<str> {
        match &*node.name {
            "" => self.full_name(&format!("#{index}")),
            name => self.full_name(name),
        }
    }
}

impl<'p> Preparer<'p> {
    fn define(
        &mut self,
        scope: &mut Scope<'_, 'p>,
        name: &'p str,
        definer: impl FnOnce(&Scope<'_, 'p>) -> String,
    ) -> Result<Slot, OnnxError> {
        let slot = self.names.len();
        self.names.push(scope.full_name(name));
        match scope.names.insert(name, Some(slot)) {
            None => Ok(slot),
            Some(_) => Err(OnnxError::DuplicateName { definer: definer(scope), name: name.into() }),
        }
    }

    fn body(&mut self, graph: &'p GraphProto, outer: &Scope<'_, 'p>) -> Result<Body> {
        let first = self.names.len();
        let mut scope = Scope { names: HashMap::new(), outer: Some(outer), call: outer.call };
        let mut initialisers = Vec::new();
        for tensor in &graph.initializer {
            let slot = self.define(&mut scope, &tensor.fields.name, |_| "an initialiser".into())?;
            initialisers.push((slot, self.tensor(tensor)?));
        }
        for sparse in &graph.sparse_initializer {
            let slot = self.define(&mut scope, sparse.name(), |_| "an initialiser".into())?;
            initialisers.push((slot, self.sparse_tensor(sparse)?));
        }
        let first_input = self.names.len();
        let mut inputs = Vec::new();
        for input in &graph.input {
            if !matches!(scope.names.get(&*input.name), Some(&Some(slot)) if slot < first_input) {
                inputs.push(self.define(&mut scope, &input.name, |_| "an input".into())?);
            }
        }
        let mut nodes = Vec::with_capacity(graph.node.len());
        self.add_nodes(&graph.node, &mut scope, &mut nodes)?;
        let nodes = sort::sort(nodes, first..self.names.len())?;
        let user = || format!("an output of graph `{}`", graph.name);
        let outputs = graph.output.iter().map(|output| scope.find_given(&output.name, user));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let used = nodes.iter().flat_map(Node::uses).chain(outputs.iter().copied());
        let mut captures: Vec<_> = used.filter(|&slot| slot < first).collect();
        captures.sort_unstable();
        captures.dedup();
        Ok(Body { inputs, initialisers, nodes, outputs, captures })
    }

    fn tensor(&mut self, proto: &TensorProto) -> Result<Stored> {
        let stored = StoredTensor::new(proto, self.source, self.external);
        excuse_type(stored.map_err(Error::from).and_then(StoredTensor::into_data))
    }

    fn sparse_tensor(&mut self, proto: &SparseTensorProto) -> Result<Stored> {
        excuse_type(proto.to_data(self.source, self.external))
    }

    fn add_nodes(
        &mut self,
        protos: &'p [NodeProto],
        scope: &mut Scope<'_, 'p>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        // All outputs are defined first, since a node may come before those that it uses.
        for (index, proto) in protos.iter().enumerate() {
            for name in proto.output.iter().filter(|name| !name.is_empty()) {
                self.define(scope, name, |scope| {
                    format!("node `{}` ({})", scope.node_name(proto, index), proto.op_type)
                })?;
            }
        }
        for (index, proto) in protos.iter().enumerate() {
            let mut node = self.node(proto, scope.node_name(proto, index), scope)?;
            match self.functions.called_by(proto) {
                Some(function) if node.operator.is_none() => {
                    self.inline(function, &mut node, nodes)?;
                }
                _ => self.count(&node, canonical_domain(&proto.domain)),
            }
            nodes.push(node);
        }
        Ok(())
    }

    fn node(
        &mut self,
        proto: &'p NodeProto,
        name: Arc<str>,
        scope: &Scope<'_, 'p>,
    ) -> Result<Node> {
        let title = || format!("node `{name}` ({})", proto.op_type);
        let slot = |name: &String| if name.is_empty() { Ok(None) } else { scope.find(name, title) };
        let domain = canonical_domain(&proto.domain);
        // Where a domain is imported more than once, nodes bind to the highest version.
        let version = |imports: &[OpsetProto]| {
            let imports = imports.iter().filter(|it| canonical_domain(&it.domain) == domain);
            imports.map(|import| import.version).max()
        };
        let opset =
            match scope.call.and_then(|call| version(call.opsets)).or(version(self.model_opsets)) {
                Some(version) => version,
                None if domain.is_empty() => {
                    let message =
                        format!("{}: the model does not say which opset it uses", title());
                    return Err(Error::invalid(message));
                }
                None => 1,
            };
        Ok(Node {
            op_type: proto.op_type.as_str().into(),
            opset,
            operator: self.registry.find(domain, &proto.op_type, opset),
            inputs: proto.input.iter().map(slot).collect::<Result<_, _>>()?,
            outputs: proto.output.iter().map(slot).collect::<Result<_, _>>()?,
            attributes: self
                .attributes(&proto.attribute, scope)
                .map_err(|cause| cause.in_node(title()))?,
            name,
        })
    }

    fn count(&mut self, node: &Node, domain: &str) {
        let operator = qualified(domain, &node.op_type);
        if node.operator.is_none() {
            let entry = self.unsupported.entry((operator.clone(), node.opset));
            let entry = entry.or_insert_with(|| Unsupported {
                operator: operator.clone(),
                opset: node.opset,
                nodes: Vec::new(),
                supported: self.registry.supported(domain, &node.op_type),
            });
            entry.nodes.push(node.name.to_string());
        }
        *self.operators.entry(operator).or_default() += 1;
    }

    /// Adds the nodes of `function`, and turns `caller` into the node that takes its results.
    fn inline(
        &mut self,
        function: &'p FunctionProto,
        caller: &mut Node,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        /// Without a limit, names would grow with both the nesting and the number of nodes.
        const PREFIX_BYTES: usize = 128;

        let (inputs, outputs) = (function.input.len(), function.output.len());
        if caller.inputs.len() > inputs || caller.outputs.len() > outputs {
            let has = format!("only {inputs} inputs and {outputs} outputs");
            return Err(Error::invalid(format_args!("{caller}: its function has {has}")));
        }
        let cut = caller.name.ceil_char_boundary(caller.name.len().saturating_sub(PREFIX_BYTES));
        let call = Call {
            prefix: caller.name[cut..].into(),
            attributes: self.arguments(function, caller)?,
            opsets: &function.opset_import,
        };
        let arguments = caller.inputs.iter().copied().chain(std::iter::repeat(None));
        let names = function.input.iter().map(String::as_str).zip(arguments).collect();
        let mut scope = Scope { names, outer: None, call: Some(&call) };
        self.add_nodes(&function.node, &mut scope, nodes)?;

        let user = || format!("an output of function `{}`", function.name);
        let results = function.output[..caller.outputs.len()].iter();
        let results = results.map(|name| scope.find_given(name, user).map(Some));
        caller.inputs = results.collect::<Result<_, _>>()?;
        caller.operator = Some(RETURN);
        Ok(())
    }
}
