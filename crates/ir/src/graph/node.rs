//! The records that a graph is made of.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;
pub(crate) use tilegraph::profile::Phase;

use crate::graph::control;
use crate::{Aliasing, Data, Graph, Op, Size, ValueInfo};

/// A tensor in a [`Graph`](crate::Graph): an input, a weight, a constant or a node's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub(super) index: u32,
    /// Tells the values of different graphs apart.
    pub(super) graph: u32,
}

pub(crate) type Values = SmallVec<[Value; 3]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BodyId(pub(super) u32);

impl Value {
    pub(crate) fn index(self) -> usize {
        self.index as usize
    }
}

impl NodeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl BodyId {
    pub(crate) const MAIN: Self = Self(0);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ValueRecord {
    pub(crate) info: ValueInfo,
    pub(crate) origin: Origin,
    pub(crate) name: Option<Arc<str>>,
    /// The only body that may use it. Constants and settings have none, and any body may.
    pub(crate) body: Option<BodyId>,
}

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The caller lends it to each run. Nothing writes it.
    Input,
    /// The caller lends it to each run, as one of the inputs, and a node updates it.
    State,
    /// It keeps its value between runs, and starts with this one. Optimiser state is a weight too.
    Weight(Data),
    Constant(Data),
    /// The caller may change it between runs, as with a learning rate. Nothing writes it.
    Setting(Data),
    /// An input of a subgraph.
    Parameter,
    /// An output of a node.
    Node(NodeId),
}

impl Origin {
    /// Whether the value is there before a run starts, and must still be after it ends.
    pub(crate) fn outlasts_run(&self) -> bool {
        !matches!(self, Self::Node(_) | Self::Parameter)
    }
}

/// A label and a phase.
pub(crate) type Site = (Arc<str>, Phase);

/// What a node inherits from the node that it replaces, or from the builder's open scope.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tags {
    /// A name for messages and profiles. It need not be unique, and may be empty.
    pub(crate) label: Arc<str>,
    pub(crate) phase: Phase,
    /// The chip that runs the node, if it is not spread over the whole machine.
    pub(crate) chip: Option<usize>,
    /// The place in the forward pass of this node, or of the one that it was derived from.
    pub(crate) position: Option<u32>,
    /// The stage of the pipeline that runs the node, if there is a pipeline.
    pub(crate) stage: Option<u32>,
    /// In an outlined subgraph, where `label` is the first instance's: one that suits them all.
    pub(crate) common_label: Option<Arc<str>>,
    /// For the call of such a subgraph: what each node of the first instance is in this one.
    pub(crate) instance: Option<Arc<HashMap<Site, Site>>>,
    /// The forward nodes of one segment are recomputed together.
    pub(crate) segment: Option<u32>,
}

impl Tags {
    /// The nodes of one stage on one chip run together, and sections run in this order.
    pub(crate) fn section(&self) -> Option<(u32, usize)> {
        self.stage.zip(self.chip)
    }
}

/// Equal for operators that are the same function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OpKey {
    kind: TypeId,
    pub(crate) text: Arc<str>,
    /// Where the text is not enough, the operator's address, which only its own clones share.
    address: Option<usize>,
}

impl OpKey {
    pub(crate) fn of(op: &dyn Op) -> Self {
        // Room for the usual text saves growing it piece by piece.
        let mut text = String::with_capacity(128);
        _ = std::fmt::write(&mut text, format_args!("{op:?}"));
        let address = (!op.is_identified_by_text()).then(|| std::ptr::from_ref(op).addr());
        Self { kind: (op as &dyn Any).type_id(), text: text.into(), address }
    }
}

/// An output that takes over the memory of an input, so that other readers must run first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Overwrite {
    pub(crate) output: usize,
    pub(crate) input: usize,
}

/// An operand that in-placing left alone, although the operator could have written over it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NotInPlace {
    pub(crate) output: Value,
    pub(crate) operand: Value,
    /// It reads on from the operand's name.
    pub(crate) reason: &'static str,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) op: Arc<dyn Op>,
    pub(crate) key: OpKey,
    pub(crate) inputs: Values,
    pub(crate) outputs: Values,
    /// Weight updates have these from the start, and other nodes once in-placing has run.
    pub(crate) overwrites: Vec<Overwrite>,
    pub(crate) tags: Tags,
}

impl Node {
    pub(crate) fn op_as<T: Op>(&self) -> Option<&T> {
        (&*self.op as &dyn Any).downcast_ref()
    }

    pub(crate) fn is_view(&self) -> bool {
        self.op.aliasing() == Aliasing::View
    }

    pub(crate) fn is_elementwise(&self, graph: &Graph) -> bool {
        self.op.formula_of(&graph.infos(&self.inputs)).is_some()
    }

    /// Whether a size of its operands, results or parameters varies from run to run.
    pub(crate) fn varies(&self, graph: &Graph) -> bool {
        self.inputs.iter().chain(&self.outputs).any(|&value| graph[value].info.varies())
            || self.op.sizes().iter().any(Size::varies)
    }

    /// Pins each of those sizes.
    pub(crate) fn pin(&self, graph: &Graph) {
        self.inputs.iter().chain(&self.outputs).for_each(|&value| _ = graph[value].info.shape());
        self.op.sizes().iter().for_each(|size| _ = size.pin());
    }

    pub(crate) fn flow(&self) -> Option<control::Flow> {
        self.op_as::<control::Control>().map(|control| control.flow)
    }

    /// The most times that it runs each of its subgraphs. A loop without a count is modelled as one round.
    pub(crate) fn rounds(&self) -> u64 {
        if let Some(control::Flow::Loop { count: Some(count), .. }) = self.flow() {
            count as u64
        } else {
            1
        }
    }

    /// The subgraphs that it runs.
    pub(crate) fn bodies(&self) -> &[BodyId] {
        self.op_as::<control::Control>().map_or(&[], control::Control::bodies)
    }
}

/// The main graph or a subgraph. It uses only its own values, constants and settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Body {
    pub(crate) name: Arc<str>,
    /// The main graph's inputs, or a subgraph's parameters.
    pub(crate) inputs: Vec<Value>,
    /// In the order in which they run.
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) outputs: Vec<Value>,
}
