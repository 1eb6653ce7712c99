//! A compiled graph, and running it.

mod compiled;
mod fetch;
mod fit;
mod lookups;
mod run;
mod streamed;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) use compiled::Compiled;
use fetch::Collector;
pub use fit::{Fit, fewest_chips};
use formats::Array;
use indexmap::IndexMap;
pub(crate) use lookups::{Lookups, is_of_index};
pub use run::BoundRun;
use tilegraph::{Engine, Executable, Profile, with_element};

use crate::compile::lower::WeightStore;
use crate::compile::passes;
use crate::error::require;
use crate::graph::{Origin, SEED};
use crate::{
    AliasReport, DType, Error, Graph, NamedArrays, Result, SessionOptions, ValueInfo, WeightType,
};

/// A graph of fixed shapes, compiled for a target, with its weights.
///
/// Weights are loaded by the first run, so a session that is only profiled needs no memory for them.
pub struct Session {
    compiled: Compiled,
    engine: Engine,
    weights: Arc<Mutex<WeightStore>>,
    /// What the caller gives to each run.
    inputs: IndexMap<Arc<str>, ValueInfo>,
    outputs: IndexMap<Arc<str>, Collector>,
    states: IndexMap<Arc<str>, ValueInfo>,
    /// The types that its weights were given, which a session beside it must give too.
    fewer_bits: (Option<WeightType>, Option<DType>),
    batches: usize,
    lookups: Lookups,
    /// The seed of the next batch, if the graph draws random numbers and no trainer seeds it.
    seed: Option<u64>,
    /// A trainer's seed for each batch of a program that streams them.
    pub(crate) seeds: Vec<u64>,
}

impl Session {
    /// Compiles `graph`.
    pub fn new(graph: &Graph, options: &SessionOptions) -> Result<Self> {
        Self::with_weights(graph, options, Arc::default())
    }

    /// Compiles another graph on this session's weights, for instance to evaluate while training.
    /// A weight that both graphs use under one name exists once, and each sees the other's changes.
    pub fn beside(&self, graph: &Graph, options: &SessionOptions) -> Result<Self> {
        require!(
            [(None, None), self.fewer_bits].contains(&(options.weights, options.precision)),
            "weights in fewer bits are copies, which would miss the other session's changes; use `Session::new`, \
             or give both sessions the same `weights` and `precision`"
        );
        lock(&self.weights).check_suits(graph)?;
        Self::with_weights(graph, &options.clone().shard(false), self.weights.clone())
    }

    /// Like [`beside`](Self::beside), for a graph whose nodes are placed with those weights.
    pub(crate) fn placed_beside(&self, graph: &Graph, options: &SessionOptions) -> Result<Self> {
        Self::with_weights(graph, options, self.weights.clone())
    }

    fn with_weights(
        graph: &Graph,
        options: &SessionOptions,
        weights: Arc<Mutex<WeightStore>>,
    ) -> Result<Self> {
        let batches = options.batches.unwrap_or(1);
        require!(batches > 0, "a run needs at least one batch");
        let (lookups, mut graph) = (Lookups::of(graph), graph.clone());
        let seed = (graph.draws_numbers() && !options.is_training).then_some(0);
        passes::run(&mut graph, options, &mut |_, _, _| {})?;
        let (mut inputs, mut outputs) = (IndexMap::new(), IndexMap::new());
        let states =
            IndexMap::from_iter(graph.states().map(|(name, it)| (Arc::from(name), it.clone())));
        for (name, batch) in graph.inputs().filter(|input| !states.contains_key(input.0)) {
            inputs.insert(name.into(), fetch::stack(batch, options.batches)?);
        }
        for (name, batch) in graph.outputs() {
            outputs.insert(name.into(), Collector::new(name, batch, options)?);
        }
        let compiled = Compiled::new(graph, options, &mut lock(&weights))?;
        Ok(Self {
            engine: compiled.engine(options)?,
            compiled,
            weights,
            inputs,
            outputs,
            states,
            fewer_bits: (options.weights, options.precision),
            batches,
            lookups,
            seed,
            seeds: Vec::new(),
        })
    }

    /// Runs the passes that [`new`](Self::new) would, and compiles nothing. After each, `show` gets
    /// its name, the graph that it left and the time that it took.
    pub fn show_passes(
        graph: &Graph,
        options: &SessionOptions,
        mut show: impl FnMut(&str, &Graph, Duration),
    ) -> Result<()> {
        passes::run(&mut graph.clone(), options, &mut show)
    }

    /// What a run takes: the graph's inputs, each with a first dimension of
    /// [batches](SessionOptions::batches_per_run) if those are set.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &ValueInfo)> {
        self.inputs.iter().map(|(name, info)| (&**name, info))
    }

    /// What a run returns: the graph's outputs, then the other tensors that are
    /// [fetched](SessionOptions::fetch).
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &ValueInfo)> {
        self.outputs.iter().map(|(name, collector)| (&**name, &collector.info))
    }

    /// Runs the graph on an array for each of its [inputs](Self::inputs), in any order.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<NamedArrays> {
        let mut given = Vec::new();
        for &(name, array) in inputs {
            let (index, wanted) = run::find("input", name, &self.inputs)?;
            check_array("input", name, wanted, array)?;
            given.push((index, array.as_bytes()));
        }
        self.run_on_bytes(given)
    }

    /// Runs on the bytes of each input, by its number.
    pub(crate) fn run_on_bytes(&mut self, given: Vec<(usize, &[u8])>) -> Result<NamedArrays> {
        let mut outputs =
            self.outputs.values().map(Collector::zeros).collect::<Result<Vec<_>>>()?;
        {
            let mut run = self.bind();
            given.into_iter().try_for_each(|(index, bytes)| run.set_input(index, bytes))?;
            for (index, array) in outputs.iter_mut().enumerate() {
                run.set_output(index, array.as_mut_bytes());
            }
            run.run()?;
        }
        Ok(NamedArrays::new(&self.graph().output_names, outputs))
    }

    /// Starts a run on the caller's own slices, which copies nothing. Once the first run has loaded
    /// the weights, it allocates nothing either.
    pub fn bind(&mut self) -> BoundRun<'_> {
        BoundRun::new(self)
    }

    /// Reads the weights now, which the first run would otherwise do.
    pub fn load_weights(&self) -> Result<()> {
        lock(&self.weights).load(self.engine.threads())
    }

    /// A weight's present values.
    pub fn read_weight(&self, name: &str) -> Result<Array> {
        let stored = lock(&self.weights).read(name)?;
        match stored {
            Some(array) => Ok(array),
            None => Ok(self.weight(name)?.load()?.into_owned()),
        }
    }

    /// A weight's values, which are read a part at a time, as they are then.
    pub(crate) fn weight_data(&self, name: &str) -> Result<crate::Data> {
        let stored = lock(&self.weights).data(name)?;
        stored.map_or_else(|| self.weight(name).cloned(), Ok)
    }

    /// Replaces a weight's values.
    pub fn write_weight(&mut self, name: &str, values: &Array) -> Result<()> {
        check_array("weight", name, self.weight(name)?.info(), values)?;
        require!(
            !self.graph().compiled_in.iter().any(|it| **it == *name),
            "the weight `{name}` is compiled in with fewer bits, so it cannot be written; make a new session, \
             or one without `SessionOptions::weights`, `precision` and `fusion`"
        );
        if !lock(&self.weights).write(name, values)? {
            // No node reads it, so the graph alone keeps it.
            let value = self.graph().value(name)?;
            self.compiled.graph[value].origin = Origin::Weight(values.clone().into());
        }
        Ok(())
    }

    /// Changes a [setting](crate::Builder::setting), from the next run on.
    pub fn write_setting(&mut self, name: &str, values: &Array) -> Result<()> {
        let graph = &self.compiled.graph;
        let is_setting =
            |value: &&crate::Value| matches!(graph[**value].origin, Origin::Setting(_));
        let &setting = graph.names.get(name).filter(is_setting).ok_or_else(|| {
            let known = graph.names.iter().filter(|(_, value)| is_setting(value));
            Error::unknown_name("setting", name, known.map(|(name, _)| &**name))
        })?;
        check_array("setting", name, &graph[setting].info, values)?;
        if let Some(seed) = self.seed.as_mut().filter(|_| name == SEED) {
            *seed = values.as_slice()?[0];
        }
        if self.compiled.ports.streams.is_some() {
            self.compiled.graph[setting].origin = Origin::Setting(values.clone().into());
            return Ok(());
        }
        // One that no node reads has no port.
        let own_name = graph[setting].name.as_deref().unwrap_or(name);
        if let Some(port) = self.compiled.ports.settings.get(own_name) {
            with_element!(values.dtype(), T => self.engine.write(port, values.as_slice::<T>()?))?;
        }
        Ok(())
    }

    /// The graph after every pass, for reading. It cannot be compiled again.
    pub fn graph(&self) -> &Graph {
        &self.compiled.graph
    }

    /// The compiled program. It prints as a listing of its steps and of where each variable is kept.
    pub fn executable(&self) -> &Executable {
        &self.compiled.executable
    }

    /// The memory, exchange and cycles of one batch on the target, or in a [pipeline](SessionOptions::pipeline)
    /// of a whole run.
    pub fn profile(&self) -> &Profile {
        self.executable().profile()
    }

    /// Which tensors share memory, which copies remain in one batch, and why.
    pub fn alias_report(&self) -> AliasReport {
        self.compiled.aliases.report(self.graph())
    }

    /// Has runs ask `is_cancelled` before each step and each round of a loop, and fail with [`Error::Cancelled`]
    /// if it says so. It may read a flag that another thread sets, or a clock.
    pub fn cancel_when(&mut self, is_cancelled: impl FnMut() -> bool + Send + 'static) {
        self.engine.cancel_when(is_cancelled);
    }

    /// Whether runs measure the time of each step, for [`timed_profile`](Self::timed_profile).
    /// Either value forgets the measurements so far.
    pub fn set_timing(&mut self, timing: bool) {
        self.engine.set_timing(timing);
    }

    /// The [profile](Self::profile), with the times that runs have measured on this CPU.
    pub fn timed_profile(&self) -> Profile {
        self.engine.profile()
    }

    /// The values that the graph holds for a weight.
    fn weight(&self, name: &str) -> Result<&crate::Data> {
        let graph = self.graph();
        if let Some(record) = graph.names.get(name).map(|&value| &graph[value])
            && let Origin::Weight(data) = &record.origin
            && record.name.as_deref() == Some(name)
        {
            return Ok(data);
        }
        Err(Error::unknown_name("weight", name, graph.weights().map(|weight| weight.0)))
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check_array(kind: &str, name: &str, wanted: &ValueInfo, array: &Array) -> Result<()> {
    require!(
        (array.dtype(), array.shape()) == (wanted.dtype(), wanted.shape()),
        "the {kind} `{name}` must be {wanted}, not {}",
        ValueInfo::new(array.dtype(), array.shape())
    );
    Ok(())
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({:?} on {})", self.graph(), self.executable().target())
    }
}
