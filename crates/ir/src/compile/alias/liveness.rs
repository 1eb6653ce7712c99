//! When each buffer holds something that will be read, and what that is.
//!
//! Time runs through the schedule with every call expanded, and through both branches of each If.
//! A copy hands on its source's *content*, and any other write makes a new one. So two buffers can
//! be one exactly if they never hold different contents at the same time.

use std::ops::Range;

use super::moves::carried;
use super::{Outcome, Plan};
use crate::error::require;
use crate::graph::control::Flow;
use crate::graph::{BodyId, Node, NodeId};
use crate::{Aliasing, Graph, Result, Value};

/// A program with more steps than this could not be compiled either.
const MAX_STEPS: u64 = 1 << 24;

pub(super) type Time = u64;

/// From a write to the last read of it, both included.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub(super) start: Time,
    pub(super) end: Time,
    /// The time at which these values were first made, in whichever buffer.
    pub(super) content: Time,
    /// What the buffer holds, for messages.
    pub(super) value: Value,
}

/// Each takes one tick of the clock.
#[derive(Clone, Copy)]
enum Event {
    Read { buffer: Value },
    Write { buffer: Value, value: Value },
    Copy { from: Value, buffer: Value, value: Value },
    Run(BodyId),
    EnterLoop,
    LeaveLoop,
}

/// For each value whose buffer is at an end of some move, its intervals in order.
pub(super) fn intervals(graph: &Graph, plan: &Plan) -> Result<Vec<Vec<Interval>>> {
    let mut tracked = vec![false; graph.values().len()];
    let ends = plan.moves.iter().flat_map(|it| [it.from, it.to]);
    ends.filter_map(|end| plan.memory.whole(end)).for_each(|it| tracked[it.index()] = true);

    let bodies = graph.bodies();
    let bound = bodies.iter().map(|body| body.index() + 1).max().unwrap_or(0);
    let (mut scripts, mut steps) = (vec![Vec::new(); bound], vec![0u64; bound]);
    for body in bodies {
        let mut script = Script { graph, plan, tracked: &tracked, events: Vec::new() };
        for &id in graph[body].nodes.iter().filter(|&&id| !graph[id].is_view()) {
            script.node(id);
            let inner = plan.passages(id).iter();
            let inner =
                inner.map(|it| steps[it.body.index()] + (it.after.end - it.before.start) as u64);
            steps[body.index()] += 1 + inner.sum::<u64>();
            require!(
                steps[body.index()] <= MAX_STEPS,
                "with its calls expanded, `{}` has over {MAX_STEPS} steps; use a loop",
                graph[body].name
            );
        }
        if body == BodyId::MAIN {
            graph[body].outputs.iter().for_each(|&output| script.read(output));
        }
        scripts[body.index()] = script.events;
    }

    let lasts = |value: &Value| graph[*value].origin.outlasts_run();
    let lasting = Vec::from_iter(graph.values().filter(|v| tracked[v.index()]).filter(lasts));
    let mut clock = Clock { now: 0, intervals: vec![Vec::new(); tracked.len()], loops: Vec::new() };
    clock.play(&Vec::from_iter(lasting.iter().map(|&v| Event::Write { buffer: v, value: v })), &[]);
    clock.play(&scripts[BodyId::MAIN.index()], &scripts);
    lasting.iter().for_each(|&buffer| clock.read(buffer));
    Ok(clock.intervals)
}

/// The events of one body, worked out once however often it is called.
struct Script<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    tracked: &'a [bool],
    events: Vec<Event>,
}

impl Script<'_> {
    fn node(&mut self, id: NodeId) {
        let (graph, node) = (self.graph, &self.graph[id]);
        let Some(flow) = node.flow() else { return self.operator(node) };
        if let Flow::If(_) = flow {
            self.read(node.inputs[0]);
        }
        for passage in self.plan.passages(id) {
            self.moves(passage.before.clone());
            if let Flow::Loop { body, count } = flow {
                // One round stands for all, so what it starts and ends with is like nothing else.
                let (counter, carried) = (graph[body].inputs[0], carried(graph, node));
                self.write(counter);
                self.renew(carried);
                self.events.push(Event::EnterLoop);
                graph[body].inputs[..=carried.len()].iter().for_each(|&it| self.write(it));
                let condition = count.is_none().then(|| carried[0]);
                condition.into_iter().for_each(|it| self.read(it));
                self.events.push(Event::Run(body));
                self.moves(passage.between.clone());
                condition.into_iter().for_each(|it| self.read(it));
                self.renew(&[counter]);
                self.events.push(Event::LeaveLoop);
                self.renew(carried);
            } else {
                self.events.push(Event::Run(passage.body));
            }
            self.moves(passage.after.clone());
            if let Flow::If(_) = flow {
                self.plan.moves[passage.after.clone()].iter().for_each(|it| self.read(it.to));
            }
        }
        if let (Flow::If(_), Some(last)) = (flow, self.plan.passages(id).last()) {
            self.renew(&Vec::from_iter(self.plan.moves[last.after.clone()].iter().map(|it| it.to)));
        }
    }

    /// An operand is read after the outputs are written, unless the operator may write over it.
    fn operator(&mut self, node: &Node) {
        let (graph, memory) = (self.graph, &self.plan.memory);
        let buffers = node.inputs.iter().chain(&node.outputs).flat_map(|it| memory.buffers(it));
        if !buffers.into_iter().any(|buffer| self.tracked[buffer.index()]) {
            return;
        }
        let (first, elementwise) = (node.outputs[0], node.is_elementwise(graph));
        let may_go = |index: usize| {
            let input = node.inputs[index];
            let lined_up = memory.whole(input).and(memory.whole(first)).is_some();
            let (info, result) = (&graph[input].info, &graph[first].info);
            node.overwrites.iter().any(|it| it.input == index)
                || lined_up && elementwise && info.len() == result.len()
                || lined_up && node.op.aliasing() == Aliasing::MayOverwrite(index) && info == result
        };
        let (early, late): (Vec<usize>, Vec<usize>) =
            (0..node.inputs.len()).partition(|&i| may_go(i));
        let replaces = |&i: &usize| i == 0 || node.overwrites.iter().any(|it| it.output == i);
        let (replacing, fresh): (Vec<usize>, Vec<usize>) =
            (0..node.outputs.len()).partition(replaces);
        fresh.iter().for_each(|&index| self.write(node.outputs[index]));
        early.iter().for_each(|&index| self.read(node.inputs[index]));
        replacing.iter().for_each(|&index| self.write(node.outputs[index]));
        late.iter().for_each(|&index| self.read(node.inputs[index]));
        // Even outputs that nothing reads must not meet each other.
        node.outputs.iter().for_each(|&output| self.read(output));
    }

    fn moves(&mut self, moves: Range<usize>) {
        let memory = &self.plan.memory;
        for it in self.plan.moves[moves].iter().filter(|it| it.outcome != Outcome::Aliased) {
            match (memory.whole(it.from), memory.whole(it.to)) {
                (Some(from), Some(buffer)) => {
                    self.events.push(Event::Copy { from, buffer, value: it.to });
                }
                (_, whole) => {
                    if whole.is_none() {
                        self.read(it.to);
                    }
                    self.write(it.to);
                    self.read(it.from);
                }
            }
        }
    }

    /// Keeps `values` alive up to here, and from here on counts their contents as new.
    fn renew(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.read(value));
        values.iter().for_each(|&value| self.write(value));
        values.iter().for_each(|&value| self.read(value));
    }

    fn read(&mut self, value: Value) {
        self.each_buffer(value, |buffer| Event::Read { buffer });
    }

    fn write(&mut self, value: Value) {
        self.each_buffer(value, |buffer| Event::Write { buffer, value });
    }

    fn each_buffer(&mut self, value: Value, event: impl Fn(Value) -> Event) {
        let buffers = self.plan.memory.buffers(&value).iter().copied();
        self.events.extend(buffers.filter(|buffer| self.tracked[buffer.index()]).map(event));
    }
}

struct Clock {
    now: Time,
    intervals: Vec<Vec<Interval>>,
    /// For each loop being played, outermost first: its start, and the older buffers that it reads.
    loops: Vec<(Time, Vec<Value>)>,
}

impl Clock {
    fn play(&mut self, events: &[Event], scripts: &[Vec<Event>]) {
        for &event in events {
            self.now += 1;
            match event {
                Event::Read { buffer } => self.read(buffer),
                Event::Write { buffer, value } => self.write(buffer, value, self.now),
                Event::Copy { from, buffer, value } => {
                    self.read(from);
                    self.now += 1;
                    let source = self.intervals[from.index()].last();
                    self.write(buffer, value, source.map_or(self.now, |it| it.content));
                }
                Event::Run(body) => self.play(&scripts[body.index()], scripts),
                Event::EnterLoop => self.loops.push((self.now, Vec::new())),
                // The next round would read them again. That is all that a second round could show,
                // and playing one would double the work at each level of nesting.
                Event::LeaveLoop => {
                    let needed = self.loops.pop().into_iter().flat_map(|it| it.1);
                    needed.for_each(|buffer| self.read(buffer));
                }
            }
        }
    }

    fn read(&mut self, buffer: Value) {
        let Some(interval) = self.intervals[buffer.index()].last_mut() else { return };
        if let Some((_, needed)) = self.loops.iter_mut().find(|it| it.0 > interval.end) {
            needed.push(buffer);
        }
        interval.end = self.now;
    }

    fn write(&mut self, buffer: Value, value: Value, content: Time) {
        let interval = Interval { start: self.now, end: self.now, content, value };
        self.intervals[buffer.index()].push(interval);
    }
}
