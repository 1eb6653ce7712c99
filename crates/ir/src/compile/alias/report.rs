//! What was aliased and what was copied, for users.

use std::collections::{HashMap, HashSet};
use std::fmt;

use indexmap::{IndexMap, IndexSet};
use tilegraph::Tensor;

use super::{Obstacle, Outcome, Plan};
use crate::graph::control::Flow;
use crate::graph::{BodyId, NodeId};
use crate::{Graph, Value};

/// What lowering made of a plan.
pub(crate) struct Record {
    pub(crate) plan: Plan,
    /// The source and the destination of each move.
    pub(crate) ends: Vec<Option<[Tensor; 2]>>,
    pub(crate) misplaced: Vec<Misplaced>,
}

/// An output that its operator made somewhere other than in its destination.
pub(crate) struct Misplaced {
    pub(crate) node: NodeId,
    pub(crate) output: usize,
    pub(crate) ends: [Tensor; 2],
}

/// Which tensors share memory, which copies remain, and why. It prints as an explanation.
///
/// Figures are for one run of the graph. They count every round of a loop, and both branches of an
/// If. Values are named as in the listing of [`Session::graph`](crate::Session::graph).
#[derive(Clone, Debug)]
pub struct AliasReport {
    calls: u64,
    call_copy_bytes: u64,
    transfers: Vec<Transfer>,
    groups: Vec<Vec<String>>,
    in_place: usize,
    not_in_place: Vec<(String, String)>,
}

/// A value that has to get from one place to another, with a copy or without.
#[derive(Clone, Debug)]
pub struct Transfer {
    site: usize,
    title: String,
    kind: TransferKind,
    index: usize,
    value: Value,
    name: String,
    bytes: u64,
    runs: u64,
    why_copied: Option<String>,
    ends: [Tensor; 2],
}

/// Where a [`Transfer`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransferKind {
    /// From an argument to a subgraph's parameter.
    In,
    /// From a subgraph's result to the value that its caller gets.
    Out,
    /// From a subgraph's result to the weight that it updates.
    Back,
    /// From one round of a loop to the next.
    Carry,
    /// From where an operator left its output to the [destination](crate::Lowering::destination).
    Misplaced,
}

impl AliasReport {
    /// The number of calls that are run, nested ones included.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The bytes that calls copy in, out and back, and that operators copy into memory which they
    /// share with a call.
    pub fn call_copy_bytes(&self) -> u64 {
        self.call_copy_bytes
    }

    /// The bytes that all transfers copy, those of branches and loops included.
    pub fn copy_bytes(&self) -> u64 {
        self.transfers.iter().map(Transfer::copy_bytes).fold(0, u64::saturating_add)
    }

    /// Every transfer, the main graph's first, in the order of the schedule.
    pub fn transfers(&self) -> &[Transfer] {
        &self.transfers
    }

    /// The names of the values that alias zero copy put in one memory, for each such memory.
    pub fn groups(&self) -> &[Vec<String>] {
        &self.groups
    }

    /// The number of nodes that write over an operand, weight updates included.
    pub fn in_place(&self) -> usize {
        self.in_place
    }

    /// The output of each node that could have run in place but does not, and the reason.
    pub fn not_in_place(&self) -> impl Iterator<Item = (&str, &str)> {
        self.not_in_place.iter().map(|(name, reason)| (&**name, &**reason))
    }
}

impl Transfer {
    /// Tells the nodes apart that make transfers, and counts them from 0.
    #[doc(hidden)] // For our own tests: the numbering follows the schedule, which may change.
    pub fn site(&self) -> usize {
        self.site
    }

    /// Where it goes.
    pub fn kind(&self) -> TransferKind {
        self.kind
    }

    /// The value at the end that is outside the subgraph, or the one that a loop carries.
    pub fn value(&self) -> Value {
        self.value
    }

    /// That value's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes that it copies in one run of the graph.
    pub fn copy_bytes(&self) -> u64 {
        if self.why_copied.is_some() { self.bytes.saturating_mul(self.runs) } else { 0 }
    }

    /// Why it takes a copy, if it does.
    pub fn why_copied(&self) -> Option<&str> {
        self.why_copied.as_deref()
    }

    /// Its source and its destination in the lowered graph.
    #[doc(hidden)] // For our own tests: nothing else gives access to that graph.
    pub fn tensors(&self) -> (&Tensor, &Tensor) {
        (&self.ends[0], &self.ends[1])
    }
}

/// Names as the listing has them, except that a nameless slot says whose it is.
struct Names<F> {
    listed: F,
    slots: HashMap<Value, String>,
}

impl<F: FnMut(Value) -> String> Names<F> {
    fn new(graph: &Graph, listed: F) -> Self {
        let mut slots = HashMap::new();
        for body in graph.bodies().into_iter().filter(|&body| body != BodyId::MAIN) {
            for (what, values) in
                [("result", &graph[body].outputs), ("parameter", &graph[body].inputs)]
            {
                let own = values.iter().enumerate().filter(|(_, it)| graph[**it].body.is_some());
                slots.extend(own.map(|(i, &it)| (it, format!("{what} {i} of @{}", body.index()))));
            }
        }
        slots.retain(|&value, _| graph[value].name.is_none());
        Self { listed, slots }
    }

    fn of(&mut self, value: Value) -> String {
        self.slots.get(&value).cloned().unwrap_or_else(|| (self.listed)(value))
    }

    fn obstacle(&mut self, obstacle: Obstacle) -> String {
        match obstacle {
            Obstacle::SwitchedOff => "alias zero copy is off".into(),
            Obstacle::View => "it is a view, and not all of one tensor in order".into(),
            Obstacle::Clash { needed, written } => {
                format!("{} is still needed when {} is written", self.of(needed), self.of(written))
            }
        }
    }
}

impl Record {
    /// `graph` is the one that was lowered.
    pub(crate) fn report(&self, graph: &Graph) -> AliasReport {
        let (plan, mut names) = (&self.plan, Names::new(graph, graph.listed_names()));
        let is_call = |node: NodeId| matches!(graph[node].flow(), Some(Flow::Call(_)));
        let (mut calls, mut in_place) = (0u64, 0);
        for body in graph.bodies() {
            let nodes = || graph[body].nodes.iter().copied();
            let sites = nodes().filter(|&node| is_call(node)).count() as u64;
            calls = calls.saturating_add(sites.saturating_mul(plan.runs[&body]));
            in_place +=
                nodes().filter(|&id| !is_call(id) && !graph[id].overwrites.is_empty()).count();
        }

        let (mut sites, mut transfers) = (IndexSet::new(), Vec::new());
        let (mut call_copy_bytes, mut of_calls) = (0u64, HashSet::new());
        let mut groups = IndexMap::<Value, IndexSet<Value>>::new();
        let home = |value: Value| plan.memory.whole(value).map(|buffer| plan.home(buffer));
        for (it, ends) in plan.moves.iter().zip(&self.ends) {
            let Some(ends) = ends.clone() else { continue };
            let outgoing = matches!(it.kind, TransferKind::Out | TransferKind::Back);
            let value = if outgoing { it.to } else { it.from };
            let transfer = Transfer {
                site: sites.insert_full(it.site).0,
                title: format!(
                    "{} @{} {}",
                    graph[it.site].op.name(),
                    it.body.index(),
                    graph[it.body].name
                ),
                kind: it.kind,
                index: it.index,
                value,
                name: names.of(value),
                bytes: graph[value].info.bytes() as u64,
                runs: it.runs,
                why_copied: match it.outcome {
                    Outcome::Copied(obstacle) => Some(names.obstacle(obstacle)),
                    _ => None,
                },
                ends,
            };
            if it.outcome == Outcome::Aliased {
                groups
                    .entry(home(it.from).unwrap_or(it.from))
                    .or_default()
                    .extend([it.from, it.to]);
                of_calls.extend(home(it.from).filter(|_| is_call(it.site)));
            } else if is_call(it.site) {
                call_copy_bytes = call_copy_bytes.saturating_add(transfer.copy_bytes());
            }
            transfers.push(transfer);
        }
        for it in &self.misplaced {
            let (node, value) = (&graph[it.node], graph[it.node].outputs[it.output]);
            let transfer = Transfer {
                site: sites.insert_full(it.node).0,
                title: node.op.name().into(),
                kind: TransferKind::Misplaced,
                index: it.output,
                value,
                name: names.of(value),
                bytes: graph[value].info.bytes() as u64,
                runs: graph[value].body.map_or(1, |body| plan.runs[&body]),
                why_copied: Some("the operator does not write its destination".into()),
                ends: it.ends.clone(),
            };
            if home(value).is_some_and(|home| of_calls.contains(&home)) {
                call_copy_bytes = call_copy_bytes.saturating_add(transfer.copy_bytes());
            }
            transfers.push(transfer);
        }

        let groups = groups.into_values().filter(|group| group.len() > 1);
        let groups =
            groups.map(|group| group.into_iter().map(|it| names.of(it)).collect()).collect();
        let refusals = graph.not_in_place.chunk_by(|a, b| a.output == b.output).map(|refusals| {
            let reasons =
                refusals.iter().map(|it| format!("{} {}", names.of(it.operand), it.reason));
            let reasons = Vec::from_iter(reasons.collect::<IndexSet<_>>()).join("; ");
            (names.of(refusals[0].output), reasons)
        });
        let not_in_place = refusals.collect();
        AliasReport { calls, call_copy_bytes, transfers, groups, in_place, not_in_place }
    }
}

impl fmt::Display for AliasReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "calls: {}", self.calls)?;
        writeln!(
            f,
            "bytes copied: {} by calls, {} in all",
            self.call_copy_bytes,
            self.copy_bytes()
        )?;
        for site in self.transfers.chunk_by(|a, b| (a.site, &a.title) == (b.site, &b.title)) {
            writeln!(f, "site {}: {}", site[0].site, site[0].title)?;
            site.iter().try_for_each(|transfer| writeln!(f, "  {transfer}"))?;
        }
        if !self.groups.is_empty() {
            writeln!(f, "sharing memory:")?;
            self.groups.iter().try_for_each(|group| writeln!(f, "  {}", group.join(", ")))?;
        }
        writeln!(f, "nodes in place: {}; turned down: {}", self.in_place, self.not_in_place.len())?;
        self.not_in_place().try_for_each(|(name, reason)| writeln!(f, "  {name}: {reason}"))
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = format!("{:?}", self.kind).to_lowercase();
        write!(f, "{kind} {}, {}, {} bytes", self.index, self.name, self.bytes)?;
        if self.runs != 1 {
            write!(f, " {} times", self.runs)?;
        }
        match &self.why_copied {
            Some(reason) => write!(f, ": copied, as {reason}"),
            None if self.ends[0].is_same_view(&self.ends[1]) => f.write_str(": aliased"),
            None => f.write_str(": already there"),
        }
    }
}
