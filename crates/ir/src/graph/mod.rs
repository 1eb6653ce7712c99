//! The graph: arenas of values, nodes and bodies behind typed ids.
//!
//! Passes only add to the arenas. A node exists while a reachable body lists it.

mod backward;
mod builder;
pub(crate) mod control;
pub(crate) mod data;
pub(crate) mod formula;
pub(crate) mod info;
mod node;
pub(crate) mod op;
pub(crate) mod provenance;
pub(crate) mod size;
mod text;
mod uses;
mod verify;

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use backward::Backward;
pub use builder::{Builder, Function};
pub use data::Data;
use indexmap::IndexMap;
pub use info::ValueInfo;
pub use node::Value;
pub(crate) use node::{
    Body, BodyId, Node, NodeId, NotInPlace, OpKey, Origin, Overwrite, Phase, Tags, ValueRecord,
    Values,
};
pub use op::{Aliasing, Op};
use provenance::{Provenance, Rebatch};
pub use size::Size;
pub(crate) use uses::Uses;

use crate::{Error, Result};

/// The name of the `u64` setting from which every random number is drawn. Give each step its own.
pub(crate) const SEED: &str = "dropout_seed";

/// Operators applied to tensors. It prints as a listing.
///
/// Make one with a [`Builder`](crate::Builder). Cloning it copies no weights.
#[derive(Clone)]
pub struct Graph {
    id: u32,
    values: Vec<ValueRecord>,
    nodes: Vec<Node>,
    bodies: Vec<Body>,
    /// The values that users know by name. Passes do not keep this up to date for nodes' outputs.
    pub(crate) names: IndexMap<Arc<str>, Value, foldhash::fast::RandomState>,
    /// One for each output of the main body.
    pub(crate) output_names: Vec<Arc<str>>,
    /// Only a graph from a file has it.
    pub(crate) provenance: Option<Arc<Provenance>>,
    /// Only a graph from a file has it, and only until a builder adds to the graph.
    pub(crate) rebatch: Option<Rebatch>,
    /// The weights that others were made from, so that writing them would have no effect.
    pub(crate) compiled_in: Vec<Arc<str>>,
    /// What in-placing turned down, for explanations.
    pub(crate) not_in_place: Vec<NotInPlace>,
    /// Whether the passes have fixed its order and its memory, which a second round would upset.
    pub(crate) is_finished: bool,
}

impl Graph {
    /// The inputs, in the order in which they were made.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &ValueInfo)> {
        let inputs = self.main().inputs.iter().map(|&input| &self[input]);
        inputs.map(|input| (input.name.as_deref().unwrap_or_default(), &input.info))
    }

    /// The samples in a run: the first dimension of the inputs, if all that have one agree.
    pub fn samples(&self) -> Option<usize> {
        let mut leading = self.inputs().filter_map(|input| input.1.shape().first().copied());
        leading.next().filter(|&first| leading.all(|other| other == first))
    }

    /// Those of the inputs that are [states](crate::Builder::state).
    pub fn states(&self) -> impl Iterator<Item = (&str, &ValueInfo)> {
        let is_state =
            self.main().inputs.iter().map(|&it| matches!(self[it].origin, Origin::State));
        self.inputs().zip(is_state).filter(|it| it.1).map(|it| it.0)
    }

    /// The outputs, in the order in which they were made.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &ValueInfo)> {
        let outputs = self.output_names.iter().zip(&self.main().outputs);
        outputs.map(|(name, &value)| (&**name, &self[value].info))
    }

    /// The weights, with their first values.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Data)> {
        self.values.iter().filter_map(|value| match &value.origin {
            Origin::Weight(data) => Some((value.name.as_deref()?, data)),
            _ => None,
        })
    }

    /// The value or output with this name.
    pub fn value(&self, name: &str) -> Result<Value> {
        let output = || self.output_names.iter().position(|output| **output == *name);
        let found = self.names.get(name).or_else(|| self.main().outputs.get(output()?));
        let known = self.names.keys().chain(&self.output_names).map(|name| &**name);
        found.copied().ok_or_else(|| Error::unknown_name("value", name, known))
    }

    /// The number of nodes. Those of a subgraph count once, however often it runs.
    pub fn node_count(&self) -> usize {
        self.bodies().into_iter().map(|body| self[body].nodes.len()).sum()
    }

    pub(crate) fn new() -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            values: Vec::new(),
            nodes: Vec::new(),
            bodies: vec![Body { name: "main".into(), ..Body::default() }],
            names: IndexMap::default(),
            output_names: Vec::new(),
            provenance: None,
            rebatch: None,
            compiled_in: Vec::new(),
            not_in_place: Vec::new(),
            is_finished: false,
        }
    }

    pub(crate) fn main(&self) -> &Body {
        &self[BodyId::MAIN]
    }

    /// The bodies that the main one reaches, each after all that it runs, and so the main one last.
    pub(crate) fn bodies(&self) -> Vec<BodyId> {
        let (mut order, mut seen) = (Vec::new(), vec![false; self.bodies.len()]);
        let mut pending = vec![(BodyId::MAIN, false)];
        while let Some((body, expanded)) = pending.pop() {
            if expanded {
                order.push(body);
            } else if !std::mem::replace(&mut seen[body.index()], true) {
                pending.push((body, true));
                let inner = self[body].nodes.iter().flat_map(|&node| self[node].bodies());
                pending.extend(inner.rev().map(|&inner| (inner, false)));
            }
        }
        order
    }

    /// Every value ever made, used or not. Their indices count from 0.
    pub(crate) fn values(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        self.values_from(0)
    }

    /// The values whose indices are at least `first`.
    pub(crate) fn values_from(&self, first: usize) -> impl ExactSizeIterator<Item = Value> + use<> {
        let graph = self.id;
        (first as u32..self.values.len() as u32).map(move |index| Value { index, graph })
    }

    /// A bound on the indices of nodes.
    pub(crate) fn node_bound(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn check_owns(&self, value: Value) -> Result<()> {
        let owned = value.graph == self.id && value.index() < self.values.len();
        if owned { Ok(()) } else { Err(Error::ForeignValue) }
    }

    pub(crate) fn maker(&self, value: Value) -> Option<NodeId> {
        match self[value].origin {
            Origin::Node(node) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn producer(&self, value: Value) -> Option<&Node> {
        self.maker(value).map(|node| &self[node])
    }

    pub(crate) fn constant(&self, value: Value) -> Option<&Data> {
        match &self[value].origin {
            Origin::Constant(data) => Some(data),
            _ => None,
        }
    }

    /// Whether `node` changes a weight.
    pub(crate) fn updates_weight(&self, node: &Node) -> bool {
        matches!(node.op.aliasing(), Aliasing::Updates(_))
            && !node.inputs.first().is_some_and(|&it| matches!(self[it].origin, Origin::State))
    }

    /// Whether any size in it varies from run to run.
    pub(crate) fn varies(&self) -> bool {
        let mut nodes = self.bodies().into_iter().flat_map(|body| &self[body].nodes);
        self.inputs().any(|input| input.1.varies()) || nodes.any(|&node| self[node].varies(self))
    }

    pub(crate) fn infos(&self, values: &[Value]) -> Vec<&ValueInfo> {
        values.iter().map(|&value| &self[value].info).collect()
    }

    pub(crate) fn add_body(&mut self, name: &str) -> BodyId {
        self.bodies.push(Body { name: name.into(), ..Body::default() });
        BodyId(self.bodies.len() as u32 - 1)
    }

    pub(crate) fn add_value(
        &mut self,
        info: ValueInfo,
        origin: Origin,
        body: Option<BodyId>,
    ) -> Value {
        self.values.push(ValueRecord { info, origin, name: None, body });
        Value { index: self.values.len() as u32 - 1, graph: self.id }
    }

    /// Adds a node with new outputs, unchecked, to the end of `body`.
    pub(crate) fn add_node(
        &mut self,
        body: BodyId,
        op: Arc<dyn Op>,
        inputs: Values,
        outputs: Vec<ValueInfo>,
        tags: Tags,
    ) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        let output = |info| self.add_value(info, Origin::Node(id), Some(body));
        let outputs = outputs.into_iter().map(output).collect();
        let updated = if let Aliasing::Updates(count) = op.aliasing() { count } else { 0 };
        let overwrites = (0..updated).map(|i| Overwrite { output: i, input: i }).collect();
        self.nodes.push(Node { key: OpKey::of(&*op), op, inputs, outputs, overwrites, tags });
        self[body].nodes.push(id);
        id
    }
}

/// An id in one of the arenas. The trait is private, so only this crate can index a graph.
pub(crate) trait Id {
    type Record;

    fn record(self, graph: &Graph) -> &Self::Record;
    fn record_mut(self, graph: &mut Graph) -> &mut Self::Record;
}

#[doc(hidden)]
impl<I: Id<Record = R>, R> Index<I> for Graph {
    type Output = R;

    fn index(&self, id: I) -> &R {
        id.record(self)
    }
}

#[doc(hidden)]
impl<I: Id<Record = R>, R> IndexMut<I> for Graph {
    fn index_mut(&mut self, id: I) -> &mut R {
        id.record_mut(self)
    }
}

macro_rules! arenas {
    ($($field:ident: $Id:ty => $Record:ty),*) => {$(
        impl Id for $Id {
            type Record = $Record;

            fn record(self, graph: &Graph) -> &$Record {
                &graph.$field[self.index()]
            }

            fn record_mut(self, graph: &mut Graph) -> &mut $Record {
                &mut graph.$field[self.index()]
            }
        }
    )*};
}

arenas!(values: Value => ValueRecord, nodes: NodeId => Node, bodies: BodyId => Body);

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} nodes)", self.node_count())
    }
}
