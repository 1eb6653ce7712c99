//! Lets a node write its output over an operand that nothing needs afterwards.
//!
//! The schedule is fixed by now, so one walk through each body decides. Callers go first, since a
//! parameter is free only if every caller has finished with its argument.

use std::collections::HashMap;

use crate::compile::alias::{Memory, Sight, arguments, carried};
use crate::graph::control::Flow;
use crate::graph::{BodyId, Node, NotInPlace, Origin, Overwrite};
use crate::{Aliasing, Graph, Result, SessionOptions, Value};

/// Why an operand is not overwritten. It reads on from the operand's name.
type Refusal = &'static str;

/// The place of a body's end. Its start is 0, and its nodes count from 1.
const END: usize = usize::MAX;

/// The life of a value and its views. A buffer's grows with each value that is written over it.
#[derive(Clone, Copy, Default)]
struct Life {
    first: usize,
    last: usize,
    /// Whether it enters or leaves a subgraph, so that alias zero copy may want it for a slot.
    crosses: bool,
}

/// Where the walk is.
#[derive(Clone, Copy)]
struct Position {
    body: BodyId,
    place: usize,
    /// The nearest places on either side at which a subgraph is entered or left.
    previous_border: Option<usize>,
    next_border: Option<usize>,
}

struct Pass {
    on_host: bool,
    memory: Memory,
    lives: Vec<Life>,
    needed_by_caller: Vec<bool>,
}

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    graph.not_in_place.clear();
    if !options.in_place {
        return Ok(());
    }
    let mut pass = Pass {
        on_host: !options.target.has_exchange(),
        memory: Memory::new(graph),
        lives: vec![Life::default(); graph.values().len()],
        needed_by_caller: vec![false; graph.values().len()],
    };
    graph.bodies().into_iter().rev().for_each(|body| pass.body(graph, body));
    Ok(())
}

impl Pass {
    fn body(&mut self, graph: &mut Graph, body: BodyId) {
        let mut borders = self.find_lives(graph, body);
        let mut previous_border = (body != BodyId::MAIN).then_some(0);
        for (place, id) in (1..).zip(graph[body].nodes.clone()) {
            previous_border = borders.pop_if(|border| *border == place).or(previous_border);
            let at =
                Position { body, place, previous_border, next_border: borders.last().copied() };
            let node = &graph[id];
            if node.flow().is_some() {
                self.hand_over(graph, node, place);
            } else if node.overwrites.is_empty() && !node.is_view() {
                match self.choose(graph, node, at) {
                    Ok(input) => graph[id].overwrites.push(Overwrite { output: 0, input }),
                    Err(refusals) => graph.not_in_place.extend(refusals),
                }
            }
            let node = &graph[id];
            self.memory.add(graph, node);
            for output in node.overwrites.iter().map(|it| node.outputs[it.output]) {
                let new = self.lives[output.index()];
                for buffer in self.memory.buffers(&output) {
                    let life = &mut self.lives[buffer.index()];
                    (life.last, life.crosses) = (new.last, life.crosses || new.crosses);
                }
            }
        }
    }

    /// Returns the body's borders, last first.
    fn find_lives(&mut self, graph: &Graph, body: BodyId) -> Vec<usize> {
        let is_subgraph = body != BodyId::MAIN;
        let mut borders = Vec::from_iter(is_subgraph.then_some(END));
        graph[body].inputs.iter().for_each(|input| self.lives[input.index()].crosses = true);
        for output in &graph[body].outputs {
            self.lives[output.index()] = Life { first: 0, last: END, crosses: is_subgraph };
        }
        for (index, node) in graph[body].nodes.iter().map(|&id| &graph[id]).enumerate().rev() {
            let mut used = Life { first: 0, last: index + 1, crosses: node.flow().is_some() };
            borders.extend(used.crosses.then_some(used.last));
            for output in &node.outputs {
                let life = &mut self.lives[output.index()];
                (life.first, life.last) = (index + 1, life.last.max(index + 1));
                life.crosses |= used.crosses;
            }
            if node.is_view() {
                used = self.lives[node.outputs[0].index()];
            }
            for input in &node.inputs {
                let life = &mut self.lives[input.index()];
                (life.last, life.crosses) =
                    (life.last.max(used.last), life.crosses || used.crosses);
            }
        }
        borders
    }

    /// Marks the parameters that must outlast the bodies of `node`.
    fn hand_over(&mut self, graph: &Graph, node: &Node, place: usize) {
        let mut mentions = HashMap::<Value, usize>::new();
        for &buffer in node.inputs.iter().flat_map(|input| self.memory.buffers(input)) {
            *mentions.entry(buffer).or_default() += 1;
        }
        let carried = carried(graph, node).len();
        for &body in node.bodies() {
            for (argument, index, parameter) in arguments(graph, node, body) {
                let free = match node.flow() {
                    Some(Flow::Call(_)) => self.memory.whole(argument).is_some_and(|buffer| {
                        mentions[&buffer] == 1 && self.spent(graph, argument, place).is_ok()
                    }),
                    Some(Flow::Loop { .. }) => index <= carried,
                    _ => false,
                };
                self.needed_by_caller[parameter.index()] |= !free;
            }
        }
        if let Some(Flow::Loop { body, .. }) = node.flow() {
            self.needed_by_caller[graph[body].inputs[0].index()] = true;
        }
    }

    /// The operand to write over, or why none of those that would fit will do.
    fn choose(&self, graph: &Graph, node: &Node, at: Position) -> Result<usize, Vec<NotInPlace>> {
        let output = node.outputs[0];
        let fits = |&index: &usize| graph[node.inputs[index]].info == graph[output].info;
        let mut candidates = Vec::from_iter((0..node.inputs.len()).filter(fits));
        if candidates.is_empty() || graph[output].info.is_empty() {
            return Err(Vec::new());
        }
        let (elementwise, alone) = (node.is_elementwise(graph), candidates.len() == 1);
        candidates
            .retain(|&index| elementwise || node.op.aliasing() == Aliasing::MayOverwrite(index));
        candidates.sort_by_key(|&index| self.memory.sight(node.inputs[index]));
        let mut refusals = Vec::new();
        for index in candidates {
            let operand = node.inputs[index];
            let verdict = self.spent(graph, operand, at.place).and_then(|buffer| {
                self.is_safe(node, index, buffer, elementwise)?;
                self.is_worthwhile(operand, buffer, output, alone, at)
            });
            match verdict {
                Ok(()) => return Ok(index),
                Err(reason) => refusals.push(NotInPlace { output, operand, reason }),
            }
        }
        Err(refusals)
    }

    /// The buffer that `operand` is the whole of, if that is free after `place`.
    fn spent(&self, graph: &Graph, operand: Value, place: usize) -> Result<Value, Refusal> {
        let buffer = match self.memory.sight(operand) {
            Sight::Repeated => return Err("shows some elements more than once"),
            // The result would keep the rest alive, and lie scattered.
            Sight::Partial => return Err("is not the whole of one tensor"),
            Sight::InOrder | Sight::Reordered => self.memory.buffers(&operand)[0],
        };
        match graph[buffer].origin {
            Origin::Input => Err("is an input"),
            Origin::Constant(_) => Err("is a constant"),
            Origin::Setting(_) => Err("is a setting"),
            Origin::Weight(_) => Err("is a weight"),
            _ if self.needed_by_caller[buffer.index()] => Err("is needed outside its subgraph"),
            _ if self.lives[buffer.index()].last > place => Err("is needed later"),
            _ => Ok(buffer),
        }
    }

    fn is_safe(
        &self,
        node: &Node,
        index: usize,
        buffer: Value,
        elementwise: bool,
    ) -> Result<(), Refusal> {
        let (memory, operand) = (&self.memory, node.inputs[index]);
        let in_step = |other: Value| {
            elementwise
                && (other == operand || memory.whole(other).and(memory.whole(operand)).is_some())
        };
        let mut others = node.inputs.iter().enumerate().filter(|other| other.0 != index);
        if others.any(|(_, &other)| memory.shows(other, buffer) && !in_step(other)) {
            return Err("is also read through another operand");
        }
        Ok(())
    }

    /// Running in place saves only memory, so it must not cost a copy. `alone` says that no other
    /// operand could lend the output its layout.
    fn is_worthwhile(
        &self,
        operand: Value,
        buffer: Value,
        output: Value,
        alone: bool,
        at: Position,
    ) -> Result<(), Refusal> {
        let (old, new) = (self.lives[buffer.index()], self.lives[output.index()]);
        if self.on_host && at.body == BodyId::MAIN && new.last == END {
            return Err("would then have to be copied to the output");
        }
        if self.memory.sight(operand) == Sight::Reordered && (new.crosses || self.on_host && !alone)
        {
            return Err("would leave the result out of order");
        }
        if old.crosses && at.next_border.is_some_and(|border| new.last >= border)
            || new.crosses && at.previous_border.is_some_and(|border| old.first <= border)
        {
            return Err("would then live too long to share a slot");
        }
        Ok(())
    }
}
