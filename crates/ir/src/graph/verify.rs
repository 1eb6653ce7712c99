//! What makes a graph well formed.

use smallvec::SmallVec;

use super::{BodyId, Graph, NodeId, Origin, Value};
use crate::error::require;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unmade,
    Readable,
    Overwritten,
}

struct Verifier<'a> {
    graph: &'a Graph,
    states: Vec<State>,
    /// The views made so far of each value.
    views: Vec<SmallVec<[Value; 2]>>,
}

impl Graph {
    /// Checks that each value is made once, in the body that uses it, before it is read and with the
    /// type that its operator infers, and that nothing reads what has been overwritten.
    pub(crate) fn verify(&self, pass: &'static str) -> Result<()> {
        let state = |value: Value| match self[value].origin {
            Origin::Node(_) | Origin::Parameter | Origin::Input | Origin::State => State::Unmade,
            _ => State::Readable,
        };
        let states = self.values().map(state).collect();
        let mut verifier =
            Verifier { graph: self, states, views: vec![SmallVec::new(); self.values.len()] };
        let verdict = self.bodies().into_iter().try_for_each(|body| verifier.body(body));
        verdict.map_err(|problem| Error::IllFormed { pass, problem: problem.to_string() })
    }
}

impl Verifier<'_> {
    fn body(&mut self, id: BodyId) -> Result<()> {
        let graph = self.graph;
        graph[id].inputs.iter().try_for_each(|&input| self.make(input, id))?;
        for &node in &graph[id].nodes {
            self.node(node, id).map_err(|error| error.in_node(graph.describe_node(node)))?;
        }
        graph[id].outputs.iter().try_for_each(|&output| self.read(output, id))
    }

    fn node(&mut self, id: NodeId, body: BodyId) -> Result<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        node.inputs.iter().try_for_each(|&input| self.read(input, body))?;
        let (inputs, outputs) = (graph.infos(&node.inputs), graph.infos(&node.outputs));
        let inferred = node.op.infer(&inputs)?;
        require!(
            inferred.iter().eq(outputs.iter().copied()),
            "it gives {inferred:?}, but its outputs are {outputs:?}"
        );
        if let Some(control) = node.op_as::<crate::graph::control::Control>() {
            control.check_bodies(graph, &inputs)?;
        }
        for overwrite in &node.overwrites {
            let (input, output) = (inputs.get(overwrite.input), outputs.get(overwrite.output));
            require!(input.is_some() && input == output, "it writes {output:?} over {input:?}");
            self.overwrite(node.inputs[overwrite.input])?;
        }
        for &output in &node.outputs {
            require!(
                matches!(graph[output].origin, Origin::Node(origin) if origin == id),
                "an output names another origin"
            );
            self.make(output, body)?;
            if node.is_view() {
                node.inputs.iter().for_each(|input| self.views[input.index()].push(output));
            }
        }
        Ok(())
    }

    fn make(&mut self, value: Value, body: BodyId) -> Result<()> {
        let name = || self.graph.describe_value(value);
        require!(self.graph[value].body == Some(body), "{} belongs to another body", name());
        require!(self.states[value.index()] == State::Unmade, "{} is made twice", name());
        self.states[value.index()] = State::Readable;
        Ok(())
    }

    fn read(&self, value: Value, body: BodyId) -> Result<()> {
        let (name, state) = (|| self.graph.describe_value(value), self.states[value.index()]);
        let visible = self.graph[value].body.is_none_or(|own| own == body);
        require!(visible, "{} belongs to another body", name());
        require!(state != State::Unmade, "{} is read before it is made", name());
        require!(state != State::Overwritten, "{} is read after it is overwritten", name());
        Ok(())
    }

    /// Spoils the memory under `value`, and so every view of that memory.
    fn overwrite(&mut self, value: Value) -> Result<()> {
        let (mut sources, mut spoiled) = (vec![value], Vec::new());
        while let Some(value) = sources.pop() {
            match (self.graph.producer(value), &self.graph[value].origin) {
                (Some(node), _) if node.is_view() => sources.extend(&node.inputs),
                (_, Origin::Input | Origin::Constant(_) | Origin::Setting(_)) => {
                    let name = self.graph.describe_value(value);
                    return Err(Error::invalid(format_args!("{name} may not be overwritten")));
                }
                _ => spoiled.push(value),
            }
        }
        while let Some(value) = spoiled.pop() {
            self.states[value.index()] = State::Overwritten;
            spoiled.extend(std::mem::take(&mut self.views[value.index()]));
        }
        Ok(())
    }
}
