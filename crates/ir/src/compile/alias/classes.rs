//! Joins buffers into classes that share memory, the costliest moves first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::liveness::{Interval, Time};
use super::{Obstacle, Outcome, Plan, TransferKind};
use crate::{Graph, Value};

/// Disjoint intervals by their starts.
#[derive(Default)]
struct Timeline(BTreeMap<Time, Interval>);

impl Timeline {
    fn overlapping(&self, other: Interval) -> impl Iterator<Item = &Interval> {
        let earlier = self.0.range(..=other.end).rev().map(|entry| entry.1);
        earlier.take_while(move |own| own.end >= other.start)
    }

    fn clash(&self, other: &Self) -> Option<Obstacle> {
        other.0.values().find_map(|theirs| {
            let own = self.overlapping(*theirs).find(|own| own.content != theirs.content)?;
            let (first, second) =
                if own.start < theirs.start { (own, theirs) } else { (theirs, own) };
            Some(Obstacle::Clash { needed: first.value, written: second.value })
        })
    }

    /// Adds an interval that overlaps only those of its own content.
    fn add(&mut self, mut new: Interval) {
        while let Some(&old) = { self.overlapping(new).next() } {
            self.0.remove(&old.start);
            let longer = if old.end >= new.end { old } else { new };
            new = Interval { start: new.start.min(old.start), ..longer };
        }
        self.0.insert(new.start, new);
    }
}

/// A forest of buffers. Each root has the timeline of its class.
struct Classes {
    parents: Vec<Value>,
    timelines: Vec<Timeline>,
    /// Classes only grow, so a clash is for ever. This spares each further call site the search.
    clashes: HashMap<(Value, Value), Obstacle>,
}

impl Classes {
    fn root(&mut self, mut buffer: Value) -> Value {
        while self.parents[buffer.index()] != buffer {
            let grandparent = self.parents[self.parents[buffer.index()].index()];
            self.parents[buffer.index()] = grandparent;
            buffer = grandparent;
        }
        buffer
    }

    /// The work follows the shorter timeline, so a slot with thousands of sites is seldom walked.
    fn join(&mut self, a: Value, b: Value) -> Result<(), Obstacle> {
        let mut roots = [self.root(a), self.root(b)];
        roots.sort_by_key(|&root| (self.timelines[root.index()].0.len(), root));
        let [short, long] = roots;
        if short == long {
            return Ok(());
        }
        let key = (short.min(long), short.max(long));
        let search = || self.timelines[long.index()].clash(&self.timelines[short.index()]);
        if let Some(clash) = self.clashes.get(&key).copied().or_else(search) {
            self.clashes.insert(key, clash);
            return Err(clash);
        }
        for interval in std::mem::take(&mut self.timelines[short.index()]).0.into_values() {
            self.timelines[long.index()].add(interval);
        }
        self.parents[short.index()] = long;
        Ok(())
    }
}

/// Decides the outcome of every move, and the home of every buffer.
pub(super) fn join(graph: &Graph, plan: &mut Plan, intervals: Vec<Vec<Interval>>) {
    let never_written = Vec::from_iter(intervals.iter().map(|it| it.len() == 1));
    let timeline =
        |list: Vec<Interval>| Timeline(list.into_iter().map(|it| (it.start, it)).collect());
    let mut classes = Classes {
        parents: graph.values().collect(),
        timelines: intervals.into_iter().map(timeline).collect(),
        clashes: HashMap::new(),
    };
    let mut order = Vec::from_iter(plan.moves.iter_mut().filter(|it| it.is_copied()));
    order.sort_by_key(|it| {
        let bytes = it.runs.saturating_mul(graph[it.from].info.bytes() as u64);
        (Reverse(bytes), it.kind == TransferKind::In)
    });
    for it in order {
        if let Some((from, to)) = plan.memory.whole(it.from).zip(plan.memory.whole(it.to)) {
            it.outcome = classes.join(from, to).map_or_else(Outcome::Copied, |()| Outcome::Aliased);
        }
    }

    // What outlasts a run has its memory already, so the rest of its class moves in with it. Each
    // such buffer starts with a content of its own, so no class has two.
    let lasts = |value: Value| graph[value].origin.outlasts_run();
    let mut hosts = Vec::from_iter(graph.values());
    graph.values().filter(|&it| lasts(it)).for_each(|it| hosts[classes.root(it).index()] = it);
    plan.homes = graph.values().map(|value| hosts[classes.root(value).index()]).collect();
    for it in plan.moves.iter_mut().filter(|it| it.is_copied()) {
        let home = plan.memory.whole(it.to).map(|buffer| plan.homes[buffer.index()]);
        if home.is_some_and(|home| lasts(home) && never_written[home.index()]) {
            it.outcome = Outcome::Needless;
        }
    }
}
