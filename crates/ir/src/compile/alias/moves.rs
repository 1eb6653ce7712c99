//! The copies that calls, branches and loops would make if nothing were aliased.
//!
//! A body is lowered once, so each of its parameters and results has one place: its *slot*.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Plan, TransferKind};
use crate::graph::control::Flow;
use crate::graph::{BodyId, Node, NodeId};
use crate::{Graph, Value};

/// A value on its way into a body, out of it, or to its next round.
pub(crate) struct Move {
    pub(crate) site: NodeId,
    pub(crate) body: BodyId,
    pub(crate) kind: TransferKind,
    /// The number of the body's parameter or result.
    pub(crate) index: usize,
    pub(crate) from: Value,
    pub(crate) to: Value,
    /// How often it happens in one run, if every branch is taken.
    pub(crate) runs: u64,
    pub(crate) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// Both ends are the same memory.
    Aliased,
    /// The destination always holds these values already.
    Needless,
    Copied(Obstacle),
}

/// What stops the two ends of a move from being the same memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    SwitchedOff,
    /// One end is not simply the whole of a buffer.
    View,
    Clash {
        needed: Value,
        written: Value,
    },
}

/// The moves around one body of one node.
pub(crate) struct Passage {
    pub(crate) body: BodyId,
    pub(crate) before: Range<usize>,
    /// At the end of each round of a loop.
    pub(crate) between: Range<usize>,
    pub(crate) after: Range<usize>,
}

impl Move {
    pub(crate) fn is_copied(&self) -> bool {
        matches!(self.outcome, Outcome::Copied(_))
    }
}

/// Each argument of a node that runs `body`, with its parameter's number and the parameter.
pub(crate) fn arguments<'a>(
    graph: &'a Graph,
    node: &'a Node,
    body: BodyId,
) -> impl Iterator<Item = (Value, usize, Value)> + 'a {
    // A branch has a condition with no parameter, and a loop a counter with no argument.
    let parameters = graph[body].inputs.iter().enumerate().rev();
    let pairs = node.inputs.iter().rev().zip(parameters).rev();
    pairs.map(|(&argument, (index, &parameter))| (argument, index, parameter))
}

/// The parameters that a loop carries from round to round. Other nodes carry none.
pub(crate) fn carried<'a>(graph: &'a Graph, node: &Node) -> &'a [Value] {
    match node.flow() {
        Some(Flow::Loop { body, .. }) => &graph[body].inputs[1..=node.outputs.len()],
        _ => &[],
    }
}

/// For each parameter, the one value that it always is, if it has one and is only read. Such a
/// parameter needs no slot, even if that value is a view.
pub(super) fn bind(graph: &Graph, bind_calls: bool) -> Vec<Option<Value>> {
    let count = graph.values().len();
    let (mut bound, mut barred) = (vec![None; count], vec![false; count]);
    let nodes = graph.bodies().into_iter().flat_map(|body| graph[body].nodes.iter().rev());
    for node in nodes.map(|&id| &graph[id]) {
        node.overwrites.iter().for_each(|it| barred[node.inputs[it.input].index()] = true);
        if node.is_view() && barred[node.outputs[0].index()] {
            node.inputs.iter().for_each(|input| barred[input.index()] = true);
        }
        carried(graph, node).iter().for_each(|parameter| barred[parameter.index()] = true);
        // A call that changes one argument might change what another shows.
        let allowed = node.overwrites.is_empty()
            && (bind_calls || !matches!(node.flow(), Some(Flow::Call(_))));
        for &body in node.bodies() {
            for (argument, _, parameter) in arguments(graph, node, body) {
                let first = *bound[parameter.index()].get_or_insert(argument);
                barred[parameter.index()] |= !allowed || first != argument;
            }
        }
    }
    bound.into_iter().zip(barred).map(|(argument, barred)| argument.filter(|_| !barred)).collect()
}

/// For each value, whether anything reads it. Being passed to a parameter that nothing reads is no
/// use.
pub(super) fn used(graph: &Graph) -> Vec<bool> {
    let mut used = vec![false; graph.values().len()];
    for body in graph.bodies() {
        graph[body].outputs.iter().for_each(|output| used[output.index()] = true);
        for node in graph[body].nodes.iter().map(|&id| &graph[id]) {
            let always = match node.flow() {
                None => node.inputs.len(),
                Some(Flow::If(_)) => 1,
                Some(_) => carried(graph, node).len(),
            };
            node.inputs[..always].iter().for_each(|input| used[input.index()] = true);
            for &inner in node.bodies() {
                for (argument, _, parameter) in arguments(graph, node, inner) {
                    used[argument.index()] |= used[parameter.index()];
                }
            }
        }
    }
    used
}

/// A move's kind, index, source and destination.
type Route = (TransferKind, usize, Value, Value);

impl Plan {
    /// Lists the moves of a node that runs bodies, and itself runs `runs` times.
    pub(super) fn add_site(&mut self, graph: &Graph, used: &[bool], site: NodeId, runs: u64) {
        let node = &graph[site];
        let is_used = |value: Value| used[value.index()];
        let carried = carried(graph, node);
        let mut passages = SmallVec::new();
        for &body in node.bodies() {
            let entering = arguments(graph, node, body)
                .enumerate()
                .filter(|&(place, (.., parameter))| place < carried.len() || is_used(parameter))
                .map(|(_, (argument, i, parameter))| (TransferKind::In, i, argument, parameter));

            let sources = if carried.is_empty() { &graph[body].outputs[..] } else { carried };
            let mut leaving =
                Vec::from_iter(sources.iter().zip(&node.outputs).enumerate().map(
                    |(i, (&from, &to))| is_used(to).then_some((TransferKind::Out, i, from, to)),
                ));
            for overwrite in &node.overwrites {
                let (i, to) = (overwrite.output, node.inputs[overwrite.input]);
                leaving[i] = Some((TransferKind::Back, i, sources[i], to));
            }

            let carrying = self.carries(carried, &graph[body].outputs, &node.outputs);
            let rounds = runs.saturating_mul(node.rounds());
            passages.push(Passage {
                body,
                before: self.add_moves(graph, site, body, runs, entering),
                between: self.add_moves(graph, site, body, rounds, carrying),
                after: self.add_moves(graph, site, body, runs, leaving.into_iter().flatten()),
            });
        }
        self.passages.insert(site, passages);
    }

    /// Replaces all the carried values as if at once. A next value that shows one of them is first
    /// saved in the loop's result, which is idle until the loop ends.
    fn carries(&self, carried: &[Value], next: &[Value], results: &[Value]) -> Vec<Route> {
        let mut sorted = carried.to_vec();
        sorted.sort_unstable();
        let (mut saves, mut replacements) = (Vec::new(), Vec::new());
        for (index, &parameter) in carried.iter().enumerate() {
            let mut from = next[index];
            if self.memory.whole(from) != Some(parameter)
                && self.memory.buffers(&from).iter().any(|it| sorted.binary_search(it).is_ok())
            {
                saves.push((TransferKind::Carry, index, from, results[index]));
                from = results[index];
            }
            replacements.push((TransferKind::Carry, index, from, parameter));
        }
        [saves, replacements].concat()
    }

    fn add_moves(
        &mut self,
        graph: &Graph,
        site: NodeId,
        body: BodyId,
        runs: u64,
        routes: impl IntoIterator<Item = Route>,
    ) -> Range<usize> {
        let start = self.moves.len();
        for (kind, index, from, to) in routes {
            let ends = self.memory.whole(from).zip(self.memory.whole(to));
            let outcome = match ends {
                _ if kind == TransferKind::In && self.bound(to).is_some() => Outcome::Aliased,
                _ if graph[from].info.is_empty() => Outcome::Needless,
                Some((source, destination)) if source == destination => Outcome::Aliased,
                Some(_) => Outcome::Copied(Obstacle::SwitchedOff),
                None => Outcome::Copied(Obstacle::View),
            };
            self.moves.push(Move { site, body, kind, index, from, to, runs, outcome });
        }
        start..self.moves.len()
    }
}
