//! Following the control flow, to lay the steps out in time.

use std::collections::HashMap;

use super::steps::{Accountant, elements};
use super::{Block, BlockKind, Cycles, Event, Memory, Step, StepKind};
use crate::algebra::Set;
use crate::compile::{Compiled, Node, Op, Probe, Tiles, Time};

/// What makes two steps of the control program the same, as in two calls of one function.
type ControlKey = (StepKind, String, Vec<(usize, Set)>, Tiles);

pub(super) struct Timeline<'a> {
    compiled: &'a Compiled,
    pub(super) accountant: Accountant<'a>,
    pub(super) steps: Vec<Step>,
    control_steps: HashMap<ControlKey, usize>,
    /// The tiles that follow the control program here, and the label of the node being laid out.
    tiles: Tiles,
    label: Option<usize>,
    pub(super) events: Vec<Event>,
    pub(super) blocks: Vec<Block>,
    /// For each event, the time at which liveness sees it, and under which the engine clocks it.
    pub(super) event_times: Vec<(Time, Time)>,
    /// For each block, the time under which the engine clocks it.
    pub(super) block_times: Vec<Time>,
}

/// Where a node stands in the run.
#[derive(Clone, Copy)]
struct Position {
    start: u64,
    executions: u64,
    depth: usize,
}

impl Position {
    fn after(self, cycles: Cycles) -> Self {
        Self { start: self.start.saturating_add(cycles.total()), ..self }
    }
}

impl<'a> Timeline<'a> {
    pub(super) fn new(compiled: &'a Compiled) -> Self {
        let mut accountant = Accountant::new(compiled);
        let mut timeline = Self {
            compiled,
            steps: accountant.steps(compiled),
            accountant,
            control_steps: HashMap::new(),
            tiles: std::iter::once(0..compiled.target.tiles()).collect(),
            label: None,
            events: Vec::new(),
            blocks: Vec::new(),
            event_times: Vec::new(),
            block_times: Vec::new(),
        };
        let mut at = Position { start: 0, executions: 1, depth: 0 };
        for (number, entry) in compiled.entries.iter().enumerate() {
            let (name, root) = (format!("program {number}"), &entry.root);
            let body = |timeline: &mut Self, at| timeline.node(root, at);
            at = at.after(timeline.block(BlockKind::Program, name, root, at, body));
        }
        for event in &timeline.events {
            let executions = &mut timeline.steps[event.step].executions;
            *executions = executions.saturating_add(event.executions);
        }
        timeline
    }

    /// Lays a node out, and returns the cycles of one execution.
    fn node(&mut self, node: &Node, at: Position) -> Cycles {
        let compiled = self.compiled;
        let stream_name = |stream: &usize| compiled.streams[*stream].batch.name();
        self.label = node.label.map(|label| label as usize);
        match &node.op {
            Op::Parallel(branches) => {
                let body = |this: &mut Self, at| this.slowest(branches, at);
                self.block(BlockKind::Parallel, "side by side".into(), node, at, body)
            }
            Op::Collective(..) if compiled.replicas == 1 => Cycles::default(),
            Op::Collective(kind, tensors) => {
                let places = tensors.iter().flat_map(|it| it.places()).map(elements).collect();
                let key = (StepKind::Collective, format!("{kind:?}"), places, Tiles::new());
                let step = self
                    .control_step(key, |it, _, _| it.collective(*kind, tensors, compiled.replicas));
                self.event(step, (*node.times.end(), *node.times.end()), at)
            }
            Op::Sequence(parts) => parts
                .iter()
                .fold(Cycles::default(), |sum, part| sum.plus(self.node(part, at.after(sum)))),
            Op::Step(step) => self.event(*step, (*node.times.end(), *node.times.end()), at),
            Op::Repeat { count: 0, .. } | Op::Discard(_) | Op::Abort { predicate: None, .. } => {
                Cycles::default()
            }
            Op::Repeat { count, body } => {
                let count = *count as u64;
                self.block(
                    BlockKind::Repeat(count),
                    format!("repeat {count}"),
                    node,
                    at,
                    |this, at| {
                        let executions = at.executions.saturating_mul(count);
                        this.node(body, Position { executions, ..at }).times(count)
                    },
                )
            }
            Op::Call { name, body } => {
                let name = format!("call `{name}`");
                self.block(BlockKind::Call, name, node, at, |this, at| this.node(body, at))
            }
            Op::While { condition, predicate, while_true, body } => {
                let test = if *while_true { "while" } else { "until" };
                let name = format!("{test} `{}`", predicate.transfer.info.name());
                self.block(BlockKind::While, name, node, at, |this, at| {
                    let cycles = this.node(condition, at);
                    let cycles = cycles.plus(this.predicate(predicate, at.after(cycles)));
                    cycles.plus(this.node(body, at.after(cycles)))
                })
            }
            Op::Switch { selector, cases, default } => {
                let (name, test) = (selector.transfer.info.name(), self.predicate(selector, at));
                let cases =
                    cases.iter().map(|(value, case)| (format!("if `{name}` is {value}"), case));
                let default = default.as_deref().map(|case| ("otherwise".to_owned(), case));
                test.plus(self.dearest(cases.chain(default), at.after(test)))
            }
            Op::Abort { predicate: Some(predicate), .. } => self.predicate(predicate, at),
            Op::FromStream { stream, to } => {
                let name = format!("stream {} to {}", stream_name(stream), to.transfer.info.name());
                self.host(name, to, node, at)
            }
            Op::ToStream { from, stream } => {
                let name =
                    format!("{} to stream {}", from.transfer.info.name(), stream_name(stream));
                self.host(name, from, node, at)
            }
            Op::Print { tensor, .. } => {
                self.host(format!("print {}", tensor.transfer.info.name()), tensor, node, at)
            }
            Op::Sync => {
                let key = (StepKind::Sync, "sync".into(), Vec::new(), self.tiles.clone());
                let step =
                    self.control_step(key, |accountant, name, tiles| accountant.sync(name, tiles));
                self.event(step, (*node.times.end(), *node.times.end()), at)
            }
        }
    }

    /// Lays out branches from the same start, and returns the cycles of the slowest.
    fn slowest(&mut self, branches: &[(Node, Tiles)], at: Position) -> Cycles {
        let (mut slowest, each) = (Cycles::default(), self.compiled.target.tiles_per_chip());
        for (branch, tiles) in branches {
            let (first, last) =
                (tiles.first().map_or(0, |it| it.start), tiles.last().map_or(0, |it| it.end - 1));
            let name = match (first / each, last / each) {
                (chip, other) if chip == other && self.compiled.target.chips() > 1 => {
                    format!("chip {chip}")
                }
                _ => format!("tiles {first} to {last}"),
            };
            let outer = std::mem::replace(&mut self.tiles, tiles.clone());
            let cycles =
                self.block(BlockKind::Branch, name, branch, at, |this, at| this.node(branch, at));
            self.tiles = outer;
            slowest = if cycles.total() > slowest.total() { cycles } else { slowest };
        }
        slowest
    }

    /// Lays out every case, and lets only the first of the dearest count.
    fn dearest<'n>(
        &mut self,
        cases: impl Iterator<Item = (String, &'n Node)>,
        at: Position,
    ) -> Cycles {
        let mut laid_out = Vec::new();
        for (name, case) in cases {
            let first = self.blocks.len();
            let cycles =
                self.block(BlockKind::Case, name, case, at, |this, at| this.node(case, at));
            laid_out.push((cycles, first..self.blocks.len()));
        }
        laid_out.sort_by_key(|(cycles, _)| std::cmp::Reverse(cycles.total()));
        for (_, blocks) in laid_out.iter().skip(1) {
            let events = self.blocks[blocks.start].events.clone();
            self.events[events].iter_mut().for_each(|event| event.executions = 0);
            self.blocks[blocks.clone()].iter_mut().for_each(|block| block.executions = 0);
        }
        laid_out.first().map_or(Cycles::default(), |dearest| dearest.0)
    }

    fn block(
        &mut self,
        kind: BlockKind,
        name: String,
        node: &Node,
        at: Position,
        body: impl FnOnce(&mut Self, Position) -> Cycles,
    ) -> Cycles {
        let (number, first) = (self.blocks.len(), self.events.len());
        let Position { start, executions, depth } = at;
        let (events, cycles) = (first..first, Cycles::default());
        self.blocks.push(Block {
            name,
            kind,
            depth,
            events,
            start,
            cycles,
            executions,
            measured: None,
        });
        self.block_times.push(*node.times.end());
        let cycles = body(self, Position { depth: depth + 1, ..at });
        (self.blocks[number].events.end, self.blocks[number].cycles) = (self.events.len(), cycles);
        cycles
    }

    fn predicate(&mut self, probe: &Probe, at: Position) -> Cycles {
        let name = format!("test {}", probe.transfer.info.name());
        let key = (
            StepKind::Predicate,
            name,
            probe.transfer.places().map(elements).collect(),
            self.tiles.clone(),
        );
        let step =
            self.control_step(key, |it, name, tiles| it.predicate(name, &probe.transfer, tiles));
        self.event(step, (probe.time, probe.time), at)
    }

    fn host(&mut self, name: String, probe: &Probe, node: &Node, at: Position) -> Cycles {
        let key =
            (StepKind::Host, name, probe.transfer.places().map(elements).collect(), Tiles::new());
        let step =
            self.control_step(key, |accountant, name, _| accountant.host(name, &probe.transfer));
        self.event(step, (probe.time, *node.times.end()), at)
    }

    fn control_step(
        &mut self,
        key: ControlKey,
        cost: impl FnOnce(&mut Accountant<'a>, String, &Tiles) -> Step,
    ) -> usize {
        *self.control_steps.entry(key).or_insert_with_key(|(_, name, _, tiles)| {
            self.steps.push(cost(&mut self.accountant, name.clone(), tiles));
            self.steps.len() - 1
        })
    }

    fn event(&mut self, step: usize, times: (Time, Time), at: Position) -> Cycles {
        let (Position { start, executions, .. }, memory) = (at, Memory::default());
        self.events.push(Event {
            step,
            start,
            executions,
            memory,
            max_tile_bytes: 0,
            label: self.label,
            measured: None,
        });
        self.event_times.push(times);
        self.steps[step].cycles
    }
}
