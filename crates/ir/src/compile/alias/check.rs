//! Replays a plan with symbols for values, to see that every read finds what the graph means.
//!
//! It takes only the plan's decisions: each buffer's home, the bound parameters, and the copies to
//! make. What views show it learns from tensors of its own, and it knows nothing of intervals.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexSet;
use tilegraph::{Target, Tensor};

use super::Plan;
use crate::error::require;
use crate::graph::control::Flow;
use crate::graph::{BodyId, NodeId, Origin};
use crate::{Aliasing, Error, Graph, Result, Value};

/// Nested calls and loops multiply the work, so the replay ends after this many nodes.
const BUDGET: usize = 1 << 22;

type Symbol = usize;
const GARBAGE: Symbol = 0;

/// What a home holds, and the view that it was written through.
type Holding = Option<(Symbol, Tensor)>;

struct Place {
    tensor: Tensor,
    homes: Vec<Value>,
    /// The values under any views.
    sources: Vec<Value>,
    /// Whether it shows its one source unchanged.
    is_source: bool,
}

struct Replay<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    scratch: tilegraph::Graph,
    variables: HashMap<Value, Tensor>,
    places: HashMap<Value, Rc<Place>>,
    /// The values that must be intact when the run ends.
    lasting: IndexSet<Value>,
    meanings: HashMap<Value, Symbol>,
    memory: HashMap<Value, Holding>,
    /// What each write replaced, so that a branch can be undone.
    journal: Vec<(Value, Holding)>,
    views: HashMap<(Value, Vec<Symbol>), Symbol>,
    symbols: Symbol,
    steps: usize,
}

/// An error unless running `graph` by `plan` gives every operator the operands that it should have.
pub(crate) fn check(graph: &Graph, plan: &Plan) -> Result<()> {
    let mut replay = Replay {
        graph,
        plan,
        scratch: tilegraph::Graph::new(Target::mk1()),
        variables: HashMap::new(),
        places: HashMap::new(),
        lasting: IndexSet::new(),
        meanings: HashMap::new(),
        memory: HashMap::new(),
        journal: Vec::new(),
        views: HashMap::new(),
        symbols: GARBAGE,
        steps: 0,
    };
    let ill_formed = |problem: String| Error::IllFormed { pass: "alias zero copy", problem };
    replay.run().map_err(|problem| ill_formed(problem.to_string()))
}

impl Replay<'_> {
    fn run(&mut self) -> Result<()> {
        let graph = self.graph;
        graph.bodies().into_iter().rev().try_for_each(|body| self.place_all(body))?;
        for value in self.lasting.clone() {
            let (symbol, place) = (self.mean_anew(value), self.places[&value].clone());
            self.memory.insert(place.homes[0], Some((symbol, place.tensor.clone())));
        }
        self.body(BodyId::MAIN)?;
        for node in graph.main().nodes.iter().map(|&node| &graph[node]) {
            for overwrite in &node.overwrites {
                for old in &self.places[&node.inputs[overwrite.input]].sources {
                    if self.lasting.swap_remove(old) {
                        self.lasting.insert(node.outputs[overwrite.output]);
                    }
                }
            }
        }
        self.lasting.clone().iter().chain(&graph.main().outputs).try_for_each(|&it| self.read(it))
    }

    fn place_all(&mut self, body: BodyId) -> Result<()> {
        let graph = self.graph;
        for &parameter in &graph[body].inputs {
            if let Some(argument) = self.plan.bound(parameter) {
                self.place_over(parameter, argument)?;
            }
            self.place(parameter)?;
        }
        for node in graph[body].nodes.iter().map(|&node| &graph[node]) {
            let inputs =
                node.inputs.iter().map(|&it| self.place(it)).collect::<Result<Vec<_>>>()?;
            if node.is_view() {
                let tensors = Vec::from_iter(inputs.iter().map(|it| it.tensor.clone()));
                let tensor = node.op.view(&mut self.scratch, &tensors)?;
                let all = |of: fn(&Place) -> &Vec<Value>| {
                    Vec::from_iter(
                        inputs.iter().flat_map(|it| of(it)).copied().collect::<IndexSet<_>>(),
                    )
                };
                let (homes, sources) = (all(|it| &it.homes), all(|it| &it.sources));
                let is_source = matches!(sources[..], [only] if tensor.is_same_view(&self.places[&only].tensor));
                self.places
                    .insert(node.outputs[0], Place { tensor, homes, sources, is_source }.into());
            }
            for overwrite in &node.overwrites {
                self.place_over(node.outputs[overwrite.output], node.inputs[overwrite.input])?;
            }
            node.outputs.iter().try_for_each(|&output| self.place(output).map(drop))?;
        }
        graph[body].outputs.iter().try_for_each(|&output| self.place(output).map(drop))
    }

    fn place_over(&mut self, value: Value, other: Value) -> Result<()> {
        let under = self.place(other)?;
        let (tensor, homes) = (under.tensor.clone(), under.homes.clone());
        self.places
            .insert(value, Place { tensor, homes, sources: vec![value], is_source: true }.into());
        Ok(())
    }

    /// A value that has no place yet lies in its home's variable.
    fn place(&mut self, value: Value) -> Result<Rc<Place>> {
        if !self.places.contains_key(&value) {
            let (record, home) = (&self.graph[value], self.plan.home(value));
            let (info, own) = (&self.graph[home].info, &record.info);
            require!(
                (info.dtype(), info.len()) == (own.dtype(), own.len()),
                "{own} shares memory with {info}"
            );
            if !self.variables.contains_key(&home) {
                let variable = self.scratch.add_variable(info.dtype(), info.shape(), "home")?;
                self.variables.insert(home, variable);
            }
            if record.origin.outlasts_run() {
                require!(home == value, "{} lives elsewhere", self.graph.describe_value(value));
                self.lasting.insert(value);
            }
            let tensor = self.variables[&home].reshape(own.shape())?;
            let place = Place { tensor, homes: vec![home], sources: vec![value], is_source: true };
            self.places.insert(value, place.into());
        }
        Ok(self.places[&value].clone())
    }

    fn body(&mut self, body: BodyId) -> Result<()> {
        let graph = self.graph;
        for &id in graph[body].nodes.iter().filter(|&&id| !graph[id].is_view()) {
            self.steps += 1;
            let outcome = match graph[id].flow() {
                _ if self.steps > BUDGET => break,
                None => self.operator(id),
                Some(Flow::Call(_)) => self.pass_through(id, 0),
                Some(Flow::If(_)) => self.branch(id),
                Some(Flow::Loop { body, count }) => self.repeat(id, body, count),
            };
            outcome.map_err(|error| error.in_node(graph.describe_node(id)))?;
        }
        Ok(())
    }

    fn operator(&mut self, id: NodeId) -> Result<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        node.inputs.iter().try_for_each(|&input| self.read(input))?;
        for (o, &output) in node.outputs.iter().enumerate() {
            for (i, &input) in node.inputs.iter().enumerate().filter(|it| self.meet(*it.1, output))
            {
                let permitted = match node.op.aliasing() {
                    Aliasing::Updates(count) if i == o && i < count => true,
                    Aliasing::MayOverwrite(index) if (i, o) == (index, 0) => true,
                    _ => node.op.formula_of(&graph.infos(&node.inputs)).is_some(),
                };
                require!(
                    permitted
                        && self.places[&input].tensor.is_same_view(&self.places[&output].tensor),
                    "it writes over its operand {}",
                    graph.describe_value(input)
                );
            }
            let twice = node.outputs[..o].iter().any(|&other| self.meet(other, output));
            require!(!twice, "two of its outputs share memory");
            let symbol = self.mean_anew(output);
            self.write(output, symbol)?;
        }
        Ok(())
    }

    /// Runs a call, or one branch.
    fn pass_through(&mut self, id: NodeId, which: usize) -> Result<()> {
        let (graph, node, passage) = (self.graph, &self.graph[id], &self.plan.passages(id)[which]);
        let body = &graph[node.bodies()[which]];
        self.assign(&body.inputs, &node.inputs[node.inputs.len() - body.inputs.len()..]);
        self.copy(passage.before.clone())?;
        self.body(node.bodies()[which])?;
        self.assign(&node.outputs, &body.outputs);
        self.copy(passage.after.clone())
    }

    /// Runs each branch from the same state, and keeps what both leave behind.
    fn branch(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        self.read(node.inputs[0])?;
        let (mark, mut delivered) = (self.journal.len(), vec![true; node.outputs.len()]);
        let mut changes = [BTreeMap::new(), BTreeMap::new()];
        for (which, changed) in changes.iter_mut().enumerate() {
            self.pass_through(id, which)?;
            for (delivered, &result) in delivered.iter_mut().zip(&node.outputs) {
                *delivered &= self.read(result).is_ok();
            }
            for (home, old) in self.journal.split_off(mark).into_iter().rev() {
                let new = self.memory.insert(home, old).flatten();
                changed.entry(home).or_insert(new);
            }
        }
        for &home in changes.iter().flat_map(BTreeMap::keys).collect::<IndexSet<_>>() {
            let left = |changed: &BTreeMap<Value, Holding>| {
                changed.get(&home).or(self.memory.get(&home)).cloned().flatten()
            };
            let both = left(&changes[0]).zip(left(&changes[1]));
            let same = both.filter(|(a, b)| a.0 == b.0 && a.1.is_same_view(&b.1));
            self.store(home, same.map(|both| both.0));
        }
        for (&result, delivered) in node.outputs.iter().zip(delivered) {
            let symbol = self.mean_anew(result);
            if delivered {
                self.write(result, symbol)?;
            }
        }
        Ok(())
    }

    /// Runs two rounds, so that the second meets what the first has left.
    fn repeat(&mut self, id: NodeId, body: BodyId, count: Option<usize>) -> Result<()> {
        let (node, passage) = (&self.graph[id], &self.plan.passages(id)[0]);
        let (counter, parameters) = (self.graph[body].inputs[0], &self.graph[body].inputs[1..]);
        let count_on = |replay: &mut Self| {
            if count.is_none() {
                replay.read(parameters[0])?;
            }
            let symbol = replay.mean_anew(counter);
            replay.write(counter, symbol)
        };
        self.assign(parameters, &node.inputs);
        self.copy(passage.before.clone())?;
        count_on(self)?;
        for _ in 0..count.unwrap_or(2).min(2) {
            self.body(body)?;
            self.assign(parameters, &self.graph[body].outputs);
            self.copy(passage.between.clone())?;
            self.read(counter)?;
            count_on(self)?;
        }
        self.assign(&node.outputs, parameters);
        self.copy(passage.after.clone())
    }

    /// Has each of `values` mean what its partner in `others` does now.
    fn assign(&mut self, values: &[Value], others: &[Value]) {
        let symbols = Vec::from_iter(others.iter().map(|&other| self.symbol(other, Self::meaning)));
        self.meanings.extend(values.iter().copied().zip(symbols));
    }

    fn copy(&mut self, moves: Range<usize>) -> Result<()> {
        for it in self.plan.moves[moves].iter().filter(|it| it.is_copied()) {
            let name = || self.graph.describe_value(it.from);
            require!(!self.meet(it.from, it.to), "{} is copied over itself", name());
            let symbol = self.symbol(it.from, Self::content);
            self.write(it.to, symbol)?;
        }
        Ok(())
    }

    fn read(&mut self, value: Value) -> Result<()> {
        require!(
            self.steps > BUDGET
                || self.graph[value].info.is_empty()
                || self.symbol(value, Self::content) == self.symbol(value, Self::meaning),
            "{} is not in its memory when it is needed",
            self.graph.describe_value(value)
        );
        Ok(())
    }

    fn write(&mut self, value: Value, symbol: Symbol) -> Result<()> {
        let place = self.places[&value].clone();
        require!(
            place.tensor.is_writable(),
            "{} is no destination",
            self.graph.describe_value(value)
        );
        for &home in &place.homes {
            let origin = &self.graph[home].origin;
            let read_only =
                matches!(origin, Origin::Input | Origin::Constant(_) | Origin::Setting(_));
            require!(!read_only, "{} is written", self.graph.describe_value(home));
            self.store(home, Some((symbol, place.tensor.clone())));
        }
        Ok(())
    }

    fn store(&mut self, home: Value, holding: Holding) {
        self.journal.push((home, self.memory.insert(home, holding).flatten()));
    }

    fn meet(&self, a: Value, b: Value) -> bool {
        let (a, b) = (&self.places[&a], &self.places[&b]);
        a.homes.iter().any(|home| b.homes.contains(home)) && a.tensor.intersects(&b.tensor)
    }

    fn mean_anew(&mut self, value: Value) -> Symbol {
        self.symbols += 1;
        self.meanings.insert(value, self.symbols);
        self.symbols
    }

    /// The symbol of a value, given those of its sources. Empty ones make no difference.
    fn symbol(&mut self, value: Value, of: fn(&mut Self, Value) -> Symbol) -> Symbol {
        let (graph, place) = (self.graph, self.places[&value].clone());
        if place.is_source {
            return of(self, place.sources[0]);
        }
        let sources = place.sources.iter().filter(|&&source| !graph[source].info.is_empty());
        let key = (value, sources.map(|&source| of(self, source)).collect());
        self.symbols += 1;
        *self.views.entry(key).or_insert(self.symbols)
    }

    fn meaning(&mut self, source: Value) -> Symbol {
        self.meanings.get(&source).copied().unwrap_or(Symbol::MAX)
    }

    fn content(&mut self, source: Value) -> Symbol {
        if let Some(argument) = self.plan.bound(source) {
            return self.symbol(argument, Self::content);
        }
        let place = &self.places[&source];
        let held = place.homes.iter().map(|home| match self.memory.get(home) {
            Some(Some((symbol, view))) if view.is_same_view(&place.tensor) => *symbol,
            _ => GARBAGE,
        });
        held.reduce(|a, b| if a == b { a } else { GARBAGE }).unwrap_or(GARBAGE)
    }
}
