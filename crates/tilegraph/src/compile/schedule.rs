//! The programs with their calls expanded, and a time for every event.
//!
//! A function's steps exist once, but each call has its own times, so a variable that only the
//! function uses is dead between calls.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::effects::Effects;
use super::{Step, copy};
use crate::graph::Transfer;
use crate::program::Kind;
use crate::vertex::{Access, VertexSet};
use crate::{DebugName, Error, Graph, Program, Result, Tensor};

const MAX_DEPTH: usize = 200;
const MAX_EVENTS: usize = 1 << 24;

/// A place in the text of the expanded programs. A loop's body has its times once.
pub(crate) type Time = u32;

#[derive(Debug)]
pub(crate) struct Node {
    /// From the first event inside the node to its own, which comes last.
    pub(crate) times: RangeInclusive<Time>,
    pub(crate) op: Op,
}

#[derive(Debug)]
pub(crate) enum Op {
    Sequence(Vec<Node>),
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
}

pub(super) fn build(graph: &Graph, programs: &[Program]) -> Result<Schedule> {
    let mut builder = Builder { graph, steps: Vec::new(), step_numbers: HashMap::new(), now: 0 };
    let roots = programs.iter().map(|program| builder.node(program, 0)).collect::<Result<_>>()?;
    Ok(Schedule { roots, steps: builder.steps })
}

struct Builder<'a> {
    graph: &'a Graph,
    steps: Vec<Step>,
    /// By the address of the program, which the caller keeps alive.
    step_numbers: HashMap<*const Kind, usize>,
    now: Time,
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
        Ok(Node { times: start..=self.tick()?, op })
    }

    /// The nodes of a sequence. Those within it are spliced, so they may nest to any depth.
    fn sequence(&mut self, parts: &[Program], depth: usize) -> Result<Vec<Node>> {
        let (mut nodes, mut pending) = (Vec::new(), Vec::from_iter(parts.iter().rev()));
        while let Some(part) = pending.pop() {
            match &*part.0 {
                Kind::Sequence(inner) => pending.extend(inner.iter().rev()),
                _ => nodes.push(self.node(part, depth + 1)?),
            }
        }
        Ok(nodes)
    }

    /// The op of a program that holds no others.
    fn event(&mut self, program: &Program) -> Result<Op> {
        let graph = self.graph;
        Ok(match &*program.0 {
            Kind::Execute(set) => self.step(program, || Ok(set.clone()))?,
            Kind::Copy { from, to } => {
                self.step(program, || copy::lower(graph, from, to).map(Arc::new))?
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

    fn step(
        &mut self,
        program: &Program,
        set: impl FnOnce() -> Result<Arc<VertexSet>>,
    ) -> Result<Op> {
        let number = *self.step_numbers.entry(Arc::as_ptr(&program.0)).or_insert(self.steps.len());
        if number == self.steps.len() {
            self.steps.push(Step::new(self.graph, set()?)?);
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
