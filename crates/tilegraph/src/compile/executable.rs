//! The result of compiling.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Home, Lifetime, MemoryMap, Node, Op, Step, Use};
use crate::arena::Buffer;
use crate::graph::{Identity, StreamInfo, Transfer, Variable};
use crate::profile::{Analysis, Label};
use crate::tensor::VariableId;
use crate::vertex::Source;
use crate::{Profile, Target, Tensor};

/// Compiled programs. It is immutable and cheap to clone, and any number of
/// [`Engine`](crate::Engine)s on any threads can run it at once.
///
/// It prints as a listing of its programs and of where each variable is kept.
#[derive(Clone)]
pub struct Executable(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub(crate) graph: Identity,
    pub(crate) target: Arc<Target>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) initial_values: Vec<(Arc<Transfer>, Arc<Buffer>)>,
    /// How many host reads and writes the graph had.
    pub(crate) ports: usize,
    pub(crate) streams: Vec<StreamInfo>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) steps: Vec<Step>,
    pub(crate) labels: Vec<Label>,
    pub(crate) replicas: usize,
    pub(crate) lifetimes: Vec<Lifetime>,
    pub(crate) memory: MemoryMap,
    /// What each thread needs for the most demanding vertex.
    pub(crate) scratch_bytes: usize,
    /// Made when it is first wanted.
    pub(super) analysis: OnceLock<Analysis>,
    /// Likewise: for each variable, whether anything reaches it with no regard to extents.
    pub(super) is_used_whole: OnceLock<Vec<bool>>,
}

impl Compiled {
    /// Whether only vertices use the variable, directly and under extents.
    pub(crate) fn takes_prefix(&self, variable: VariableId) -> bool {
        let find = || {
            let mut is_whole = vec![false; self.variables.len()];
            let mut mark = |variable: VariableId| is_whole[variable.index()] = true;
            for set in self.steps.iter().map(Step::set) {
                for connection in set.vertices.iter().flat_map(|vertex| set.connections(vertex)) {
                    connection.limits().iter().for_each(|limit| mark(limit.variable));
                    if connection.limits.is_none()
                        || !matches!(connection.source, Source::Direct { .. })
                    {
                        set.places(connection).for_each(|place| mark(place.variable));
                    }
                }
            }
            for entry in &self.entries {
                entry.root.walk(&mut |node| {
                    node.probe()
                        .into_iter()
                        .flat_map(|probe| probe.transfer.variables())
                        .for_each(&mut mark);
                });
            }
            is_whole
        };
        self.is_used_whole.get_or_init(find).get(variable.index()) == Some(&false)
    }
}

/// A program that can be run, and what a run of it needs.
pub(crate) struct Entry {
    pub(crate) root: Node,
    /// The variables with buffers of their own.
    pub(crate) uses: Vec<Use>,
    pub(crate) streams: Vec<usize>,
    /// The bytes of the largest tensor printed.
    pub(crate) print_bytes: usize,
}

impl Entry {
    pub(super) fn new(root: Node, steps: &[Step], memory: &MemoryMap) -> Self {
        let (mut uses, mut streams, mut print_bytes) = (BTreeMap::new(), BTreeSet::new(), 0);
        root.walk(&mut |node| {
            let mut effects = node.probe().map(|probe| &probe.effects);
            match &node.op {
                Op::Step(step) => effects = Some(&steps[*step].effects),
                Op::FromStream { stream, .. } | Op::ToStream { stream, .. } => {
                    _ = streams.insert(*stream)
                }
                Op::Print { tensor, .. } => print_bytes = tensor.transfer.bytes().max(print_bytes),
                _ => {}
            }
            for (variable, writes) in effects.into_iter().flat_map(|effects| effects.variables()) {
                if memory.addresses[variable.index()].home == Home::Own {
                    *uses.entry(variable.index()).or_insert(false) |= writes;
                }
            }
        });
        let uses = uses.into_iter().map(|(variable, writes)| Use { variable, writes }).collect();
        Self { root, uses, streams: streams.into_iter().collect(), print_bytes }
    }
}

impl Executable {
    /// The machine that it was planned for.
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// Its memory, exchange and cycles on the target. On the host this is worked out at the first
    /// call; on a target that can overflow, compiling has already done so.
    pub fn profile(&self) -> &Profile {
        &self.analysis().profile
    }

    pub(crate) fn analysis(&self) -> &Analysis {
        self.0.analysis.get_or_init(|| Analysis::new(&self.0))
    }

    /// The number of vertices, those of copies included. A loop or function counts once.
    pub fn vertices(&self) -> usize {
        self.0.steps.iter().map(|step| step.set().vertices.len()).sum()
    }

    /// [`Graph::enumerated_runs`](crate::Graph::enumerated_runs) of the graph that it was compiled
    /// from.
    #[doc(hidden)]
    pub fn enumerated_runs(&self) -> u64 {
        self.0.graph.meter().total()
    }

    /// Whether a run may be lent [only the live part](crate::Input::bind_prefix) of a bound
    /// `tensor`. That holds if every vertex uses it under an extent, with no gather.
    pub fn takes_prefix_of(&self, tensor: &Tensor) -> bool {
        *tensor.graph() == self.0.graph
            && tensor.leaves().iter().all(|leaf| self.0.takes_prefix(leaf.variable))
    }

    /// The bytes of host memory that each concurrent run needs for temporaries.
    pub fn arena_bytes(&self) -> usize {
        self.0.memory.arena_bytes
    }

    /// The bytes of host memory that each engine keeps between runs.
    pub fn state_bytes(&self) -> usize {
        self.0.memory.state_bytes
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executable({} vertices on {})", self.vertices(), self.target())
    }
}
