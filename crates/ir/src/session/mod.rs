//! A compiled graph, and running it.

mod options;

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;
pub use options::SessionOptions;
use tilegraph::{Engine, Executable, Profile, with_element};

use crate::error::require;
use crate::lower::{Lowered, Ports, WeightStore, lower};
use crate::{Error, Graph, Result, ValueInfo, passes};

/// A graph compiled for a target, with its weights.
pub struct Session {
    graph: Graph,
    executable: Executable,
    engine: Engine,
    ports: Ports,
    weights: WeightStore,
}

impl Session {
    /// Compiles `graph`.
    pub fn new(graph: &Graph, options: &SessionOptions) -> Result<Self> {
        let (mut ir, mut weights) = (graph.clone(), WeightStore::default());
        passes::run(&mut ir, options)?;
        let Lowered { graph, program, ports } = lower(&ir, &options.target, &mut weights)?;
        let executable = graph.compile_with([program.into()], &options.compile)?;
        let engine = match options.threads {
            Some(threads) => Engine::with_threads(&executable, threads)?,
            None => Engine::new(&executable)?,
        };
        Ok(Self { graph: ir, executable, engine, ports, weights })
    }

    /// Runs the graph on an array for each of its inputs.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<Outputs> {
        let mut ordered = Vec::new();
        for (name, info) in self.graph.inputs() {
            let missing = || Error::invalid(format_args!("the input `{name}` {info} is missing"));
            let array = inputs.iter().find(|input| input.0 == name).ok_or_else(missing)?.1;
            let given = ValueInfo::new(array.dtype(), array.shape());
            require!(given == *info, "the input `{name}` must be {info}, not {given}");
            ordered.push(array);
        }
        self.weights.load()?;
        let outputs = self.ports.run(&mut self.engine, &ordered)?;
        Ok(Outputs(self.graph.output_names.iter().cloned().zip(outputs).collect()))
    }

    /// A weight's present values.
    pub fn read_weight(&mut self, name: &str) -> Result<Array> {
        if let Some(array) = self.weights.read(name)? {
            return Ok(array);
        }
        let unused = self.graph.weights().find(|weight| weight.0 == name);
        Ok(unused.ok_or_else(|| self.unknown_weight(name))?.1.load()?.into_owned())
    }

    /// Replaces a weight's values.
    pub fn write_weight(&mut self, name: &str, values: &Array) -> Result<()> {
        if self.weights.write(name, values)? { Ok(()) } else { Err(self.unknown_weight(name)) }
    }

    /// Changes a [setting](crate::Builder::setting), from the next run on.
    pub fn set(&mut self, name: &str, values: &Array) -> Result<()> {
        let known = self.ports.settings.keys().map(|name| &**name);
        let port = self.ports.settings.get(name);
        let port = port.ok_or_else(|| Error::unknown_name("setting", name, known))?;
        Ok(with_element!(values.dtype(), T => self.engine.write(port, values.as_slice::<T>()?))?)
    }

    /// The graph after every pass.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The memory, exchange and cycles of one run on the target.
    pub fn profile(&self) -> &Profile {
        self.executable.profile()
    }

    fn unknown_weight(&self, name: &str) -> Error {
        Error::unknown_name("weight", name, self.graph.weights().map(|weight| weight.0))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({:?} on {})", self.graph, self.executable.target())
    }
}

/// The arrays that a run returned, by name. Indexing panics on an unknown name.
#[derive(Clone, Debug)]
pub struct Outputs(IndexMap<Arc<str>, Array>);

impl Outputs {
    /// The output with this name.
    pub fn get(&self, name: &str) -> Result<&Array> {
        let known = self.0.keys().map(|name| &**name);
        self.0.get(name).ok_or_else(|| Error::unknown_name("output", name, known))
    }

    /// Every output, in the graph's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.0.iter().map(|(name, array)| (&**name, array))
    }
}

impl Index<&str> for Outputs {
    type Output = Array;

    fn index(&self, name: &str) -> &Array {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}
