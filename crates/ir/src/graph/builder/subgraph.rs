//! Functions, branches and loops.

use indexmap::{IndexMap, IndexSet};
use tilegraph::DType;

use crate::error::require;
use crate::graph::control::{Control, Flow};
use crate::graph::{BodyId, Origin};
use crate::limits::MAX_NESTING;
use crate::{Builder, Error, Result, Value, ValueInfo};

/// A subgraph whose code exists once, however often it is [called](Builder::call).
#[derive(Clone, Debug)]
pub struct Function {
    body: BodyId,
    /// The outer values that the body uses. Each call passes them after its own arguments.
    captured: Vec<Value>,
    /// If the body draws random numbers, the place among those where a call passes a new stream.
    stream: Option<usize>,
    /// Any value of the graph, to tell it from others.
    witness: Value,
}

/// A body that is being built.
pub(super) struct Frame {
    body: BodyId,
    /// The parameter that stands for each value of the enclosing body that this one uses.
    captured: IndexMap<Value, Value>,
    runs: Runs,
    /// For a function that draws random numbers, the parameter for each call's stream, and the
    /// number of captured values before it.
    stream: Option<(Value, usize)>,
}

/// When a body runs.
#[derive(Clone, Copy)]
enum Runs {
    /// At most once for each run of the body around it.
    Once,
    EachRound,
    EachCall,
}

impl Frame {
    pub(super) fn new(body: BodyId) -> Self {
        Self { body, captured: IndexMap::new(), runs: Runs::Once, stream: None }
    }
}

impl Builder {
    /// Makes a function. `build` gets its parameters and returns its results, and may also use any
    /// value made outside it so far.
    pub fn function(
        &mut self,
        name: &str,
        parameters: &[ValueInfo],
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Function> {
        self.subgraph(name, Runs::EachCall, parameters, build)
    }

    fn subgraph(
        &mut self,
        name: &str,
        runs: Runs,
        parameters: &[ValueInfo],
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Function> {
        parameters.iter().try_for_each(ValueInfo::check_size)?;
        if self.frames.len() > MAX_NESTING {
            return Err(Error::TooDeep { limit: MAX_NESTING });
        }
        let body = self.graph.add_body(name);
        let parameters =
            Vec::from_iter(parameters.iter().map(|info| self.add_parameter(body, info.clone())));
        self.frames.push(Frame { runs, ..Frame::new(body) });
        let outputs = build(self, &parameters).and_then(|outputs| {
            outputs.into_iter().map(|output| self.localise(output)).collect::<Result<Vec<_>>>()
        });
        let frame = self.frames.pop().expect("the frame was pushed above");
        self.graph[body].outputs = outputs?;
        require!(!self.graph[body].outputs.is_empty(), "the subgraph `{name}` returns nothing");

        let nodes = || self.graph[body].nodes.iter().map(|&node| &self.graph[node]);
        require!(
            nodes().all(|node| node.overwrites.is_empty()),
            "the subgraph `{name}` updates a weight; do that in the main graph"
        );
        let inner = nodes().flat_map(|node| node.bodies()).filter_map(|b| self.depths.get(b));
        let depth = inner.max().map_or(1, |depth| depth + 1);
        if depth > MAX_NESTING {
            return Err(Error::TooDeep { limit: MAX_NESTING });
        }
        self.depths.insert(body, depth);
        Ok(Function {
            body,
            captured: frame.captured.into_keys().collect(),
            stream: frame.stream.map(|(_, place)| place),
            witness: self.graph[body].outputs[0],
        })
    }

    /// Calls a function, and returns its results.
    pub fn call(&mut self, function: &Function, arguments: &[Value]) -> Result<Vec<Value>> {
        self.graph.check_owns(function.witness)?;
        let mut inputs = [arguments, &function.captured].concat();
        if let Some(place) = function.stream {
            inputs.insert(arguments.len() + place, self.new_stream()?);
        }
        self.apply_control(Flow::Call(function.body), &inputs)
    }

    /// Runs `then` if the one `bool` in `condition` is true, and `otherwise` if it is not. Their
    /// results must have the same types and shapes.
    pub fn if_else(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
        otherwise: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let then = self.subgraph("then", Runs::Once, &[], |b, _| then(b))?;
        let otherwise = self.subgraph("otherwise", Runs::Once, &[], |b, _| otherwise(b))?;
        let arguments: IndexSet<Value> =
            then.captured.iter().chain(&otherwise.captured).copied().collect();
        for branch in [&then, &otherwise] {
            let own = std::mem::take(&mut self.graph[branch.body].inputs);
            let own: IndexMap<Value, Value> = branch.captured.iter().copied().zip(own).collect();
            for argument in &arguments {
                match own.get(argument) {
                    Some(&parameter) => self.graph[branch.body].inputs.push(parameter),
                    None => _ = self.add_parameter(branch.body, self.graph[*argument].info.clone()),
                }
            }
        }
        let inputs = Vec::from_iter(std::iter::once(condition).chain(arguments));
        self.apply_control(Flow::If([then.body, otherwise.body]), &inputs)
    }

    /// Runs `body` `count` times, and returns the values that it carried out of the last round.
    ///
    /// `body` gets the round's number, an `i64` that counts from 0, and the carried values, which
    /// start as `initial`. It returns their next values.
    pub fn repeat(
        &mut self,
        count: usize,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.add_loop(Some(count), initial, body)
    }

    /// The parameters of a loop's body: the round's number, and the carried values.
    pub(crate) fn round_parameters(&self, initial: &[Value]) -> Result<Vec<ValueInfo>> {
        let carried = initial.iter().map(|&value| self.info(value).cloned());
        std::iter::once(Ok(ValueInfo::new(DType::I64, []))).chain(carried).collect()
    }

    /// The types and shapes of what a function returns.
    pub(crate) fn results_of(&self, function: &Function) -> Vec<ValueInfo> {
        self.graph.infos(&self.graph[function.body].outputs).into_iter().cloned().collect()
    }

    /// Like [`repeat`](Self::repeat). Without a count, it runs while the first carried value is true.
    pub(crate) fn add_loop(
        &mut self,
        count: Option<usize>,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let parameters = self.round_parameters(initial)?;
        let round = self.subgraph("round", Runs::EachRound, &parameters, |b, given| {
            body(b, given[0], &given[1..])
        })?;
        let returned = self.graph[round.body].outputs.len();
        require!(
            returned == initial.len(),
            "a loop carries {} values, but its body returns {returned}",
            initial.len()
        );
        let flow = Flow::Loop { body: round.body, count };
        self.apply_control(flow, &[initial, &round.captured].concat())
    }

    /// The body that new nodes go in.
    pub(crate) fn body(&self) -> BodyId {
        self.frames.last().map_or(BodyId::MAIN, |frame| frame.body)
    }

    /// Integers that between them tell each run of the innermost body from its others: the round
    /// of every loop around it, out to the nearest function, and the stream of that one's call.
    pub(crate) fn run_numbers(&mut self) -> Vec<Value> {
        let mut numbers = Vec::new();
        for depth in (0..self.frames.len()).rev() {
            let Frame { body, runs, stream, ref captured } = self.frames[depth];
            match runs {
                Runs::Once => {}
                Runs::EachRound => numbers.push(self.graph[body].inputs[0]),
                Runs::EachCall => {
                    let place = captured.len();
                    let stream = stream.unwrap_or_else(|| {
                        (self.add_parameter(body, ValueInfo::new(DType::U64, [])), place)
                    });
                    self.frames[depth].stream = Some(stream);
                    numbers.push(stream.0);
                    break;
                }
            }
        }
        numbers
    }

    /// Adds a node that runs finished bodies.
    pub(crate) fn apply_control(&mut self, flow: Flow, inputs: &[Value]) -> Result<Vec<Value>> {
        let control = Control::new(&self.graph, flow)?;
        self.apply(control, inputs)
    }

    /// `value` as the innermost body sees it, passed in through new parameters if need be.
    pub(super) fn localise(&mut self, mut value: Value) -> Result<Value> {
        self.graph.check_owns(value)?;
        let Some(home) = self.graph[value].body else { return Ok(value) };
        let Some(depth) = self.frames.iter().rposition(|frame| frame.body == home) else {
            return Err(Error::OutOfScope { value: self.graph.describe_value(value) });
        };
        for depth in depth + 1..self.frames.len() {
            value = match self.frames[depth].captured.get(&value) {
                Some(&parameter) => parameter,
                None => {
                    let (body, info) = (self.frames[depth].body, self.graph[value].info.clone());
                    let parameter = self.add_parameter(body, info);
                    self.frames[depth].captured.insert(value, parameter);
                    parameter
                }
            };
        }
        Ok(value)
    }

    fn add_parameter(&mut self, body: BodyId, info: ValueInfo) -> Value {
        let parameter = self.graph.add_value(info, Origin::Parameter, Some(body));
        self.graph[body].inputs.push(parameter);
        parameter
    }
}
