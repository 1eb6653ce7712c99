//! When each variable holds values that something will read.
//!
//! One pass in program order keeps, for each variable, the latest time since which every path has
//! written all of it. A read makes the variable live from that time, and to the end of any loop
//! that began after it. A read with no such time may see an earlier run's values, so the variable
//! is persistent.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::effects::{Counts, Cover, Effects, add_counts};
use super::schedule::Schedule;
use super::{Node, Op, Probe, Step, Time};
use crate::Graph;
use crate::algebra::{Meter, RegionMap};
use crate::graph::Storage;
use crate::tensor::VariableId;

#[derive(Clone, Debug)]
pub(crate) enum Lifetime {
    /// Live in these ascending, disjoint spans; in none if nothing uses it.
    Spans(Vec<(Time, Time)>),
    Persistent,
}

pub(super) fn analyse(graph: &Graph, schedule: &Schedule) -> Vec<Lifetime> {
    let lifetimes = vec![Lifetime::Spans(Vec::new()); graph.variables().len()];
    let writes = vec![Default::default(); lifetimes.len()];
    let mut pass = Pass {
        graph,
        steps: &schedule.steps,
        lifetimes,
        loops: Vec::new(),
        paths: Vec::new(),
        writes,
    };
    for root in &schedule.roots {
        pass.paths = vec![HashMap::new()];
        pass.node(root);
    }
    pass.lifetimes
}

/// How far the writes on every path so far go towards setting a whole variable.
#[derive(Clone, Default)]
struct Coverage {
    /// The writes from this time on set all of it.
    since: Option<Time>,
    /// The writes from this time on set the elements in these layers, which may overlap. A branch
    /// adds a layer, so that it need not copy what came before it.
    partial: Option<(Time, Vec<Rc<RegionMap<()>>>)>,
}

impl Coverage {
    fn add(&mut self, cover: &Cover, time: Time, len: usize, meter: &Meter) {
        match cover {
            Cover::Whole => *self = Self { since: Some(time), partial: None },
            Cover::Parts(parts) if parts.is_empty() => {}
            Cover::Parts(parts) => {
                let (start, layers) = self.partial.get_or_insert_with(|| (time, Vec::new()));
                let mut own = layers.pop_if(|top| Rc::strong_count(top) == 1).unwrap_or_default();
                parts
                    .iter()
                    .for_each(|part| Rc::make_mut(&mut own).assign(part.clone(), (), meter));
                layers.push(own);
                let members = layers.iter().map(|layer| layer.members());
                if members.fold(0, i64::saturating_add) < len as i64 {
                    return;
                }
                for layer in layers.split_off(1) {
                    let all = Rc::make_mut(&mut layers[0]);
                    layer.iter().for_each(|(set, ())| all.assign(set.clone(), (), meter));
                }
                if layers[0].members() == len as i64 {
                    *self = Self { since: Some(*start), partial: None };
                }
            }
        }
    }
}

#[derive(Clone, Default)]
struct Definition {
    certain: Coverage,
    /// Counts writes under an extent in full, which is enough for reads under the same.
    live: Coverage,
}

type Path = HashMap<VariableId, Definition>;

struct Pass<'a> {
    graph: &'a Graph,
    steps: &'a [Step],
    lifetimes: Vec<Lifetime>,
    /// The enclosing loops, outermost first.
    loops: Vec<RangeInclusive<Time>>,
    /// What each enclosing branch has changed, outermost first.
    paths: Vec<Path>,
    /// For each variable, the extents of its writes so far, and the time of the latest.
    writes: Vec<(Counts, Time)>,
}

impl Pass<'_> {
    fn node(&mut self, node: &Node) {
        match &node.op {
            Op::Sequence(parts) => parts.iter().for_each(|part| self.node(part)),
            Op::Parallel(branches) => branches.iter().for_each(|branch| self.node(&branch.0)),
            Op::Call { body, .. } => self.node(body),
            Op::Step(step) => self.apply(&self.steps[*step].effects, *node.times.end()),
            Op::Repeat { count: 0, .. } => {}
            Op::Repeat { count: 1, body } => self.node(body),
            Op::Repeat { body, .. } => {
                self.loops.push(node.times.clone());
                self.node(body);
                self.loops.pop();
            }
            Op::While { condition, predicate, body, .. } => {
                self.loops.push(node.times.clone());
                self.node(condition);
                self.probe(predicate);
                // The body may never run, so what it defines is forgotten.
                self.branch(body);
                self.loops.pop();
            }
            Op::Switch { selector, cases, default } => {
                self.probe(selector);
                let cases = cases.iter().map(|case| &case.1).chain(default.as_deref());
                let paths: Vec<Path> = cases.map(|case| self.branch(case)).collect();
                self.merge(&paths);
            }
            _ => node.probe().into_iter().for_each(|probe| self.probe(probe)),
        }
    }

    fn branch(&mut self, node: &Node) -> Path {
        self.paths.push(Path::new());
        self.node(node);
        self.paths.pop().unwrap_or_default()
    }

    /// Keeps what every one of the branches has defined.
    fn merge(&mut self, branches: &[Path]) {
        for &variable in branches.first().into_iter().flat_map(Path::keys) {
            // `None` is the least, so one branch without a definition leaves none.
            let since = |pick: fn(&Definition) -> Option<Time>| {
                branches.iter().map(|path| path.get(&variable).and_then(pick)).min().flatten()
            };
            let (certain, live) = (since(|d| d.certain.since), since(|d| d.live.since));
            let definition = self.definition(variable);
            definition.certain.since = certain.or(definition.certain.since);
            definition.live.since = live.or(definition.live.since);
        }
    }

    fn probe(&mut self, probe: &Probe) {
        self.apply(&probe.effects, probe.time);
    }

    fn apply(&mut self, effects: &Effects, time: Time) {
        let graph = self.graph;
        for effect in &effects.0 {
            let id = effect.variable;
            let (variable, meter) = (graph.variable(id), graph.identity().meter());
            if !matches!(
                (&variable.storage, &self.lifetimes[id.index()]),
                (Storage::Automatic, Lifetime::Spans(_))
            ) {
                continue;
            }
            let since = effect
                .read_under
                .as_ref()
                .map_or(Some(time), |counts| self.defined_since(id, counts));
            let Definition { certain, live } = self.definition(id);
            certain.add(&effect.defines, time, variable.len(), meter);
            live.add(&effect.defines_live, time, variable.len(), meter);
            self.keep_alive(id, since, time);
        }
        for effect in effects.0.iter().filter(|effect| effect.writes) {
            let (counts, latest) = &mut self.writes[effect.variable.index()];
            add_counts(counts, &effect.written_under);
            *latest = time;
        }
    }

    /// The time since which writes have set all that a read under these extents can see.
    fn defined_since(&mut self, variable: VariableId, read_under: &Counts) -> Option<Time> {
        let Definition { certain, live } = self.definition(variable);
        let (certain, live) = (certain.since, live.since);
        let same_rows = |&since: &Time| {
            let unchanged = |count: &VariableId| self.writes[count.index()].1 <= since;
            self.writes[variable.index()]
                .0
                .iter()
                .all(|count| read_under.contains(count) && unchanged(count))
        };
        certain.or(live.filter(same_rows))
    }

    fn keep_alive(&mut self, variable: VariableId, since: Option<Time>, time: Time) {
        let lifetime = &mut self.lifetimes[variable.index()];
        let (Some(mut start), Lifetime::Spans(spans)) = (since, &mut *lifetime) else {
            *lifetime = Lifetime::Persistent;
            return;
        };
        let later_loop = self.loops.iter().find(|times| *times.start() > start);
        let mut end = later_loop.map_or(time, |times| *times.end());
        while let Some(span) = spans.pop_if(|span| span.1 >= start) {
            (start, end) = (start.min(span.0), end.max(span.1));
        }
        spans.push((start, end));
    }

    /// The variable's definition on the innermost path, copied there on first use.
    fn definition(&mut self, variable: VariableId) -> &mut Definition {
        let (innermost, outer) = self.paths.split_last_mut().expect("a program is a path");
        let inherited = || outer.iter().rev().find_map(|path| path.get(&variable)).cloned();
        innermost.entry(variable).or_insert_with(|| inherited().unwrap_or_default())
    }
}
