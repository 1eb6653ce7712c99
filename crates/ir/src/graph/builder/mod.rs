//! Making graphs. Each operator's own file adds its method to [`Builder`].

mod known;
mod marks;
mod rewrite;
mod subgraph;

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use ops_elementwise::Scalar;
use subgraph::Frame;
pub use subgraph::Function;
use tilegraph::DType;

use crate::error::require;
use crate::graph::{BodyId, Origin, Tags, Values};
use crate::{Aliasing, Data, Error, Graph, Op, Result, Value, ValueInfo};

/// Makes a [`Graph`], checking types and shapes as each operator is added.
///
/// Small results that depend only on constants are worked out at once, and add no node.
pub struct Builder {
    graph: Graph,
    /// The bodies being built, outermost first.
    frames: Vec<Frame>,
    /// What new nodes get.
    pub(crate) tags: Tags,
    /// The values of nodes that [`known`](Self::known) has worked out.
    evaluated: HashMap<Value, Data>,
    /// How deep the subgraphs under each finished subgraph go.
    depths: HashMap<BodyId, usize>,
}

impl Builder {
    /// A builder of an empty graph.
    pub fn new() -> Self {
        Self::from_graph(Graph::new())
    }

    /// A builder that adds to `graph`, for instance to put a loss on an imported model.
    pub fn from_graph(mut graph: Graph) -> Self {
        graph.rebatch = None;
        Self {
            graph,
            frames: vec![Frame::new(BodyId::MAIN)],
            tags: Tags::default(),
            evaluated: HashMap::default(),
            depths: HashMap::default(),
        }
    }

    /// The finished graph.
    pub fn finish(self) -> Result<Graph> {
        Ok(self.graph)
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// A tensor that the caller gives to each run.
    pub fn input(&mut self, name: &str, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.input_like(name, &ValueInfo::new(dtype, shape))
    }

    /// Like [`input`](Self::input), with [sizes](crate::Size) that may vary.
    pub fn input_like(&mut self, name: &str, info: &ValueInfo) -> Result<Value> {
        let input = self.add_named(name, info.clone(), Origin::Input, Some(BodyId::MAIN))?;
        self.graph[BodyId::MAIN].inputs.push(input);
        Ok(input)
    }

    /// An input that a run changes where it lies, with [`write_rows`](Self::write_rows), such as a cache of
    /// keys. It is the caller's, who [lends](crate::BoundRun::state) it to each run of a [`Session`](crate::Session).
    pub fn state(&mut self, name: &str, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Value> {
        let state =
            self.add_named(name, ValueInfo::new(dtype, shape), Origin::State, Some(BodyId::MAIN))?;
        self.graph[BodyId::MAIN].inputs.push(state);
        Ok(state)
    }

    /// A tensor that keeps its value between runs. Training changes it, and so can the caller.
    pub fn weight(&mut self, name: &str, values: impl Into<Data>) -> Result<Value> {
        let data = values.into();
        self.add_named(name, data.info().clone(), Origin::Weight(data), Some(BodyId::MAIN))
    }

    /// A small tensor that the caller can change between runs, and that is never trained.
    pub fn setting(&mut self, name: &str, values: impl Into<Data>) -> Result<Value> {
        let data = values.into();
        self.add_named(name, data.info().clone(), Origin::Setting(data), None)
    }

    /// A tensor that never changes.
    pub fn constant(&mut self, values: impl Into<Data>) -> Result<Value> {
        let data = values.into();
        data.info().check_size()?;
        Ok(self.graph.add_value(data.info().clone(), Origin::Constant(data), None))
    }

    /// A constant of rank 0: `value`, cast to `dtype`.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Result<Value> {
        self.constant(Data::scalar(dtype, value)?)
    }

    /// Has each run return `value` under this name.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        require!(self.frames.len() == 1, "the output `{name}` is made inside a subgraph");
        let value = self.localise(value)?;
        if self.graph.output_names.iter().any(|output| **output == *name) {
            return Err(Error::DuplicateName { name: name.into() });
        }
        if self.graph.names.get(name) != Some(&value) {
            self.name(name, value)?;
        }
        self.graph.output_names.push(name.into());
        self.graph[BodyId::MAIN].outputs.push(value);
        Ok(())
    }

    /// Names `value`, so that it prints so and a session can fetch it. Returns it.
    pub fn name(&mut self, name: &str, value: Value) -> Result<Value> {
        self.graph.check_owns(value)?;
        self.check_unused(name)?;
        let name = Arc::<str>::from(name);
        self.graph.names.insert(name.clone(), value);
        self.graph[value].name.get_or_insert(name);
        Ok(value)
    }

    /// Runs `build` with `label` added to the names that its nodes have in messages and profiles.
    pub fn scope<T>(
        &mut self,
        label: &str,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let label = match &*self.tags.label {
            "" => label.into(),
            outer => format!("{outer}/{label}").into(),
        };
        self.tagged(Tags { label, ..self.tags.clone() }, build)
    }

    /// The type and shape of `value`.
    pub fn info(&self, value: Value) -> Result<&ValueInfo> {
        self.graph.check_owns(value)?;
        Ok(&self.graph[value].info)
    }

    /// Adds a node, and returns its outputs.
    pub fn apply(&mut self, op: impl Op, inputs: &[Value]) -> Result<Vec<Value>> {
        self.apply_shared(Arc::new(op), inputs).map(Values::into_vec)
    }

    /// Adds a node, and returns its first output.
    pub fn apply_one(&mut self, op: impl Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.apply_shared(Arc::new(op), inputs)?[0])
    }

    pub(crate) fn apply_shared(&mut self, op: Arc<dyn Op>, inputs: &[Value]) -> Result<Values> {
        let inputs =
            inputs.iter().map(|&input| self.localise(input)).collect::<Result<Values>>()?;
        let checked = self.infer(&*op, &inputs).and_then(|outputs| {
            let folded = self.fold_small(&*op, &inputs, &outputs)?;
            Ok((outputs, folded))
        });
        let (outputs, folded) = checked.map_err(|error| {
            let (label, number) = (&self.tags.label, self.graph.node_bound());
            error.in_node(self.graph.describe_application(label, number, &*op, &inputs))
        })?;
        if let Some(array) = folded {
            return Ok(Values::from_slice(&[self.constant(array)?]));
        }
        let node = self.graph.add_node(self.body(), op, inputs, outputs, self.tags.clone());
        Ok(self.graph[node].outputs.clone())
    }

    /// Runs `build` with these tags on its nodes.
    pub(crate) fn tagged<T>(&mut self, tags: Tags, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.tags, tags);
        let result = build(self);
        self.tags = outer;
        result
    }

    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }

    fn infer(&self, op: &dyn Op, inputs: &[Value]) -> Result<Vec<ValueInfo>> {
        let infos = self.graph.infos(inputs);
        if let Some(stored) = infos.iter().find(|info| info.dtype().is_stored_only()) {
            let takes_it = op.aliasing() == Aliasing::View
                || op.takes_stored_types()
                || op.formula_of(&infos).is_some();
            require!(takes_it, "{stored} has no arithmetic; cast or dequantise it first");
        }
        let outputs = op.infer(&infos)?;
        require!(!outputs.is_empty(), "it has no output");
        outputs.iter().try_for_each(ValueInfo::check_size)?;
        let sound = match op.aliasing() {
            Aliasing::None => true,
            Aliasing::View => outputs.len() == 1,
            Aliasing::MayOverwrite(input) => input < infos.len(),
            Aliasing::Updates(count) => {
                (0..count).all(|i| i < infos.len() && outputs.get(i) == Some(infos[i]))
            }
        };
        require!(sound, "{:?} does not suit its inputs and outputs {outputs:?}", op.aliasing());
        Ok(outputs)
    }

    fn check_unused(&self, name: &str) -> Result<()> {
        if self.graph.names.contains_key(name) {
            return Err(Error::DuplicateName { name: name.into() });
        }
        Ok(())
    }

    fn add_named(
        &mut self,
        name: &str,
        info: ValueInfo,
        origin: Origin,
        body: Option<BodyId>,
    ) -> Result<Value> {
        self.check_unused(name)?;
        info.check_size()?;
        let value = self.graph.add_value(info, origin, body);
        self.name(name, value)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Builder({:?})", self.graph)
    }
}
