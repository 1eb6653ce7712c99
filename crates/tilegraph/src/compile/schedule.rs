//! The programs with their calls expanded, and a time for every event.
//!
//! A function's steps exist once, but each call has its own times, so a variable that only the
//! function uses is dead between calls.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::effects::Effects;
use super::footprint::{Footprints, Tiles};
use super::{Step, copy, threads};
use crate::graph::Transfer;
use crate::profile::Label;
use crate::program::{Kind, Note, Relabel};
use crate::vertex::Access;
use crate::{Collective, DebugName, Error, Graph, Program, Result, Tensor};
use indexmap::IndexSet;

const MAX_DEPTH: usize = 200;
const MAX_EVENTS: usize = 1 << 24;

/// A place in the text of the expanded programs. A loop's body has its times once.
pub(crate) type Time = u32;

#[derive(Debug)]
pub(crate) struct Node {
    /// From the first event inside the node to its own, which comes last.
    pub(crate) times: RangeInclusive<Time>,
    pub(crate) op: Op,
    /// Its number among the schedule's labels.
    pub(crate) label: Option<u32>,
}

#[derive(Debug)]
pub(crate) enum Op {
    Sequence(Vec<Node>),
    /// Each branch, with the tiles that it uses.
    Parallel(Vec<(Node, Tiles)>),
    Collective(Collective, Vec<Transfer>),
    /// Runs the step of this number.
    Step(usize),
    Repeat {
        count: usize,
        body: Box<Node>,
    },
    While {
        condition: Box<Node>,
        predicate: Box<Probe>,
        while_true: bool,
        body: Box<Node>,
    },
    Switch {
        selector: Box<Probe>,
        cases: Vec<(i64, Node)>,
        default: Option<Box<Node>>,
    },
    Call {
        name: DebugName,
        body: Box<Node>,
    },
    FromStream {
        stream: usize,
        to: Box<Probe>,
    },
    ToStream {
        from: Box<Probe>,
        stream: usize,
    },
    Print {
        title: String,
        tensor: Box<Probe>,
    },
    Discard(Box<Probe>),
    Abort {
        predicate: Option<Box<Probe>>,
        message: String,
    },
    Sync,
}

/// A tensor that the control program itself reads or writes.
#[derive(Debug)]
pub(crate) struct Probe {
    pub(crate) time: Time,
    pub(crate) transfer: Transfer,
    pub(super) effects: Effects,
}

pub(super) struct Schedule {
    pub(super) roots: Vec<Node>,
    pub(super) steps: Vec<Step>,
    pub(super) labels: IndexSet<Label>,
}

pub(super) fn build(graph: &Graph, programs: &[Program]) -> Result<Schedule> {
    let mut builder = Builder {
        graph,
        steps: Vec::new(),
        step_numbers: HashMap::new(),
        prepared: prepare(graph, programs),
        now: 0,
        footprints: Footprints::new(graph),
        labels: IndexSet::new(),
        label: None,
        relabels: Vec::new(),
        is_sharded: false,
    };
    let roots = programs.iter().map(|program| builder.node(program, 0)).collect::<Result<_>>()?;
    Ok(Schedule { roots, steps: builder.steps, labels: builder.labels })
}

/// The step of each compute set and copy, by the address of its program.
fn prepare(graph: &Graph, programs: &[Program]) -> HashMap<*const Kind, Result<Step>> {
    let (mut pending, mut seen, mut found) = (Vec::from_iter(programs), HashSet::new(), Vec::new());
    while let Some(program) = pending.pop() {
        match &*program.0 {
            _ if !seen.insert(Arc::as_ptr(&program.0)) => {}
            Kind::Sequence(parts) | Kind::Parallel(parts) => pending.extend(parts.iter().rev()),
            Kind::Noted(_, body) | Kind::Repeat { body, .. } => pending.push(body),
            Kind::While { condition, body, .. } => pending.extend([body, condition]),
            Kind::Switch { cases, default, .. } => {
                pending.extend(cases.iter().map(|it| &it.1).chain(default))
            }
            Kind::Call(function) => pending.push(&function.body),
            kind @ (Kind::Execute(_) | Kind::Copy { .. }) => found.push(kind),
            _ => {}
        }
    }
    let step = |kind: &Kind| match kind {
        Kind::Copy { from, to } => Step::new(graph, Arc::new(copy::lower(graph, from, to)?)),
        Kind::Execute(set) => Step::new(graph, set.clone()),
        _ => unreachable!("only steps are found"),
    };
    let made = threads::share_out(graph.target(), found.len(), |numbers| {
        Vec::from_iter(numbers.map(|at| (at, step(found[at]))))
    });
    made.into_iter().flatten().map(|(at, step)| (std::ptr::from_ref(found[at]), step)).collect()
}

struct Builder<'a> {
    graph: &'a Graph,
    steps: Vec<Step>,
    /// By the address of the program, which the caller keeps alive.
    step_numbers: HashMap<*const Kind, usize>,
    prepared: HashMap<*const Kind, Result<Step>>,
    now: Time,
    footprints: Footprints<'a>,
    labels: IndexSet<Label>,
    /// What the notes around the present node say.
    label: Option<u32>,
    relabels: Vec<Relabel>,
    is_sharded: bool,
}

impl Builder<'_> {
    fn node(&mut self, program: &Program, depth: usize) -> Result<Node> {
        if depth > MAX_DEPTH {
            return Err(Error::ProgramTooLarge { what: "levels of nesting", limit: MAX_DEPTH });
        }
        let start = self.now;
        let inner = |builder: &mut Self, program| builder.node(program, depth + 1).map(Box::new);
        let op = match &*program.0 {
            Kind::Sequence(parts) => Op::Sequence(self.sequence(parts, depth)?),
            Kind::Noted(note, body) => return self.noted(note, |it| it.node(body, depth + 1)),
            Kind::Parallel(branches) => {
                let branches = branches.iter().map(|branch| self.node(branch, depth + 1));
                let branches = branches.collect::<Result<Vec<_>>>()?;
                let tiles = self.footprints.of_branches(&branches, &self.steps)?;
                Op::Parallel(branches.into_iter().zip(tiles).collect())
            }
            Kind::Repeat { count, body } => Op::Repeat { count: *count, body: inner(self, body)? },
            Kind::While { condition, predicate, while_true, body } => Op::While {
                condition: inner(self, condition)?,
                predicate: self.probe("a loop's predicate", predicate, Access::In)?,
                while_true: *while_true,
                body: inner(self, body)?,
            },
            Kind::Switch { selector, cases, default } => Op::Switch {
                selector: self.probe("a branch", selector, Access::In)?,
                cases: cases
                    .iter()
                    .map(|(value, case)| Ok((*value, *inner(self, case)?)))
                    .collect::<Result<_>>()?,
                default: default.as_ref().map(|default| inner(self, default)).transpose()?,
            },
            Kind::Call(function) => {
                Op::Call { name: function.name.clone(), body: inner(self, &function.body)? }
            }
            _ => self.event(program)?,
        };
        Ok(Node { times: start..=self.tick()?, op, label: self.label })
    }

    fn noted<T>(&mut self, note: &Note, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.label, self.relabels.len(), self.is_sharded);
        match note {
            Note::Label(label) => {
                let label =
                    self.relabels.iter().rfold(label.clone(), |label, change| change(&label));
                self.label = Some(self.labels.insert_full(label).0 as u32);
            }
            Note::Relabel(relabel) => self.relabels.push(relabel.clone()),
            Note::Sharded => self.is_sharded = true,
        }
        let result = inside(self);
        self.relabels.truncate(outer.1);
        (self.label, self.is_sharded) = (outer.0, outer.2);
        result
    }

    /// The nodes of a sequence. Those within it are spliced, so they may nest to any depth.
    fn sequence(&mut self, parts: &[Program], depth: usize) -> Result<Vec<Node>> {
        let (mut nodes, mut pending) = (Vec::new(), Vec::from_iter(parts.iter().rev()));
        while let Some(part) = pending.pop() {
            match &*part.0 {
                Kind::Sequence(inner) => pending.extend(inner.iter().rev()),
                Kind::Noted(note, body) if depth < MAX_DEPTH => {
                    let body = std::slice::from_ref(body);
                    nodes.extend(self.noted(note, |it| it.sequence(body, depth + 1))?);
                }
                _ => nodes.push(self.node(part, depth + 1)?),
            }
        }
        Ok(nodes)
    }

    /// The op of a program that holds no others.
    fn event(&mut self, program: &Program) -> Result<Op> {
        let graph = self.graph;
        Ok(match &*program.0 {
            Kind::Execute(_) | Kind::Copy { .. } => self.step(program)?,
            Kind::Collective(kind, tensors) => {
                tensors.iter().try_for_each(|tensor| graph.check_mapped(tensor, "a collective"))?;
                Op::Collective(*kind, tensors.iter().map(Transfer::new).collect::<Result<_>>()?)
            }
            Kind::FromStream { stream, to } => Op::FromStream {
                stream: stream.number,
                to: self.probe("a stream", to, Access::Out)?,
            },
            Kind::ToStream { from, stream } => Op::ToStream {
                from: self.probe("a stream", from, Access::In)?,
                stream: stream.number,
            },
            Kind::Print { title, tensor } => {
                Op::Print { title: title.clone(), tensor: self.probe("print", tensor, Access::In)? }
            }
            Kind::Discard(tensor) => {
                tensor.check_writable("discard")?;
                Op::Discard(self.probe("discard", tensor, Access::Out)?)
            }
            Kind::Abort { predicate, message } => Op::Abort {
                predicate: predicate
                    .as_ref()
                    .map(|p| self.probe("abort_if", p, Access::In))
                    .transpose()?,
                message: message.clone(),
            },
            _ => Op::Sync,
        })
    }

    fn step(&mut self, program: &Program) -> Result<Op> {
        let number = *self.step_numbers.entry(Arc::as_ptr(&program.0)).or_insert(self.steps.len());
        if number == self.steps.len() {
            let mut step =
                self.prepared.remove(&Arc::as_ptr(&program.0)).expect("every step is prepared")?;
            step.is_sharded = self.is_sharded;
            self.steps.push(step);
        }
        Ok(Op::Step(number))
    }

    fn probe(&mut self, op: &str, tensor: &Tensor, access: Access) -> Result<Box<Probe>> {
        self.graph.check_owns(tensor, op)?;
        let transfer = Transfer::new(tensor)?;
        let effects = Effects::of_transfer(self.graph, op, &transfer, access)?;
        Ok(Box::new(Probe { time: self.tick()?, transfer, effects }))
    }

    fn tick(&mut self) -> Result<Time> {
        if self.now as usize >= MAX_EVENTS {
            return Err(Error::ProgramTooLarge {
                what: "steps once calls are expanded",
                limit: MAX_EVENTS,
            });
        }
        self.now += 1;
        Ok(self.now - 1)
    }
}

impl Node {
    /// Calls `visit` with this node and every node inside it.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        match &self.op {
            Op::Sequence(parts) => parts.iter().for_each(|part| part.walk(visit)),
            Op::Parallel(branches) => branches.iter().for_each(|branch| branch.0.walk(visit)),
            Op::Repeat { body, .. } | Op::Call { body, .. } => body.walk(visit),
            Op::While { condition, body, .. } => {
                [condition, body].iter().for_each(|part| part.walk(visit))
            }
            Op::Switch { cases, default, .. } => {
                cases
                    .iter()
                    .map(|case| &case.1)
                    .chain(default.as_deref())
                    .for_each(|part| part.walk(visit));
            }
            _ => {}
        }
    }

    /// The tensor that this node itself reads or writes, other than through a step.
    pub(crate) fn probe(&self) -> Option<&Probe> {
        match &self.op {
            Op::While { predicate: probe, .. }
            | Op::Switch { selector: probe, .. }
            | Op::FromStream { to: probe, .. }
            | Op::ToStream { from: probe, .. }
            | Op::Print { tensor: probe, .. }
            | Op::Discard(probe)
            | Op::Abort { predicate: Some(probe), .. } => Some(probe),
            _ => None,
        }
    }
}
