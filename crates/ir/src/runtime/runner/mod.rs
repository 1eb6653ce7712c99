//! Running a model at any shapes, from any number of threads.

mod cache;
mod held;
mod options;
mod prepared;
mod program;
mod source;
mod state;
mod trace;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cache::Cache;
use formats::{Array, ArrayView};
pub use options::RunnerOptions;
pub use prepared::PreparedRun;
use program::Program;
use source::{GraphSource, Views};
use state::Pairs;
pub use state::State;
use trace::Trace;

use crate::compile::lower::WeightStore;
use crate::error::require;
use crate::runtime::session::lock;
use crate::{Error, Graph, Model, NamedArrays, Result, SessionOptions, ValueInfo};

/// Runs a model on inputs of any shapes. Any number of threads can share one, and run at once.
///
/// ```no_run
/// use ir::{Array, Model, Runner, RunnerOptions};
///
/// let runner = Runner::new(&Model::load("model.onnx")?, &RunnerOptions::new())?;
/// let ids = Array::from_vec(&[1, 3], vec![101i64, 7592, 102])?;
/// let mask = Array::from_vec(&[1, 3], vec![1i64; 3])?;
/// let outputs = runner.run(&[("input_ids", &ids), ("attention_mask", &mask)])?;
/// println!("{:?}", outputs["logits"]);
/// # Ok::<(), ir::Error>(())
/// ```
///
/// # Shapes
///
/// A program is compiled when a run first needs it, and [some](RunnerOptions::max_programs) are
/// kept. They all use one copy of the weights.
///
/// On the host, the model is read once with a [symbol](crate::Size) for each dimension that may
/// vary, and is compiled with room to spare. Every shape that fits then shares that program, and
/// costs only its own work. Sizes of 0 and 1 get programs of their own, and so does each value of an
/// input that decides a shape, or of a size that an operator needs as a plain number.
pub struct Runner {
    source: GraphSource,
    options: RunnerOptions,
    /// The options for a simplified graph, whose fetched tensors are outputs already.
    after_simplifying: SessionOptions,
    /// Compiling holds this throughout, so that threads which need the same program make it once.
    weights: Mutex<WeightStore>,
    programs: Mutex<Cache<Arc<Program>>>,
    compilations: AtomicU64,
    /// The seed of the next run that draws random numbers.
    seed: AtomicU64,
}

/// A program, and the values of its symbols for one run.
type Fitting = (Arc<Program>, Vec<i64>);

impl Runner {
    /// A runner of an ONNX model. It compiles nothing yet.
    pub fn new(model: &Model, options: &RunnerOptions) -> Result<Self> {
        model.check_supported()?;
        Self::with_source(GraphSource::Model(model.clone()), options)
    }

    /// A runner of the graphs that `build` makes, given the name, type and shape of each input in
    /// order of name. Weights of one name must be the same in all of them.
    ///
    /// A graph that is built from the inputs' [sizes](crate::Size) serves many shapes. One that is
    /// built from their plain [shapes](ValueInfo::shape) serves only those.
    pub fn from_fn(
        build: impl Fn(&[(&str, ValueInfo)]) -> Result<Graph> + Send + Sync + 'static,
        options: &RunnerOptions,
    ) -> Result<Self> {
        Self::with_source(GraphSource::Builder(Arc::new(Box::new(build))), options)
    }

    fn with_source(source: GraphSource, options: &RunnerOptions) -> Result<Self> {
        require!(options.session.batches.is_none(), "several batches in a run need a `Session`");
        require!(
            !options.session.pipeline,
            "a pipeline needs a `Session`, with several batches in a run"
        );
        let mut after_simplifying = options.session.clone();
        after_simplifying.fetches.clear();
        Ok(Self {
            source,
            options: options.clone(),
            after_simplifying,
            weights: Mutex::default(),
            programs: Mutex::new(Cache::new(options.max_programs)),
            compilations: AtomicU64::new(0),
            seed: AtomicU64::new(0),
        })
    }

    /// Runs the model on an array for each of its inputs, in any order. An ONNX model's integers
    /// and floats may have another width than it declares.
    pub fn run(&self, inputs: &[(&str, &Array)]) -> Result<NamedArrays> {
        self.run_borrowed(&views(inputs))
    }

    /// Like [`run`](Self::run), on the caller's own slices. One that has the type which the model
    /// declares is read where it lies.
    pub fn run_borrowed(&self, inputs: &[(&str, ArrayView<'_>)]) -> Result<NamedArrays> {
        let prepared = self.prepare_borrowed(inputs)?;
        if let Some(why) = prepared.why_padded() {
            tracing::info!("the batch runs padded: {why}");
        }
        prepared.run()
    }

    /// Checks the inputs, and compiles whatever they need, so that it can be examined or timed.
    pub fn prepare<'a>(&'a self, inputs: &[(&'a str, &'a Array)]) -> Result<PreparedRun<'a>> {
        self.prepare_borrowed(&views(inputs))
    }

    /// Like [`prepare`](Self::prepare), on the caller's own slices.
    pub fn prepare_borrowed<'a>(
        &'a self,
        inputs: &[(&'a str, ArrayView<'a>)],
    ) -> Result<PreparedRun<'a>> {
        let given = Vec::from_iter(inputs.iter().map(|&(name, array)| (name, Some(array))));
        PreparedRun::new(self, self.source.arrange(&given)?)
    }

    /// How many programs have been compiled so far. A shape that shares one adds none.
    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    /// Forgets every program, and keeps the weights.
    pub fn clear(&self) {
        lock(&self.programs).clear();
    }

    /// The shapes alone decide which program runs, so that no result depends on earlier runs.
    fn program_for(&self, inputs: &Views<'_>, pairs: &Pairs) -> Result<Fitting> {
        let fits = |program: &Arc<Program>| {
            let values = program.trace.bind(inputs, pairs)?;
            let is_same = program.trace.capacities(&values).eq(program.capacities.iter().copied());
            is_same.then(|| (program.clone(), values))
        };
        if let Some(fitting) = lock(&self.programs).find(fits) {
            return Ok(fitting);
        }
        let mut weights = lock(&self.weights);
        if let Some(fitting) = lock(&self.programs).find(fits) {
            return Ok(fitting);
        }
        let suits = |program: &Arc<Program>| {
            program.trace.bind(inputs, pairs).map(|_| program.trace.clone())
        };
        let known = lock(&self.programs).find(suits);
        // A tile machine's profile should be that of the shape asked for.
        let may_vary = self.after_simplifying.target.is_host();
        let mut fitting = self.compile(known, inputs, pairs, may_vary, &mut weights);
        if let (Err(error), true) = (&fitting, may_vary) {
            tracing::debug!("compiling with fixed sizes, since with symbols: {error}");
            fitting = self.compile(None, inputs, pairs, false, &mut weights);
        }
        let fitting = fitting?;
        self.compilations.fetch_add(1, Ordering::Relaxed);
        lock(&self.programs).insert(fitting.0.clone());
        Ok(fitting)
    }

    /// A program for exactly these inputs, which is not kept.
    fn compile_fixed(&self, inputs: &Views<'_>, pairs: &Pairs) -> Result<Fitting> {
        self.compile(None, inputs, pairs, false, &mut lock(&self.weights))
    }

    fn compile(
        &self,
        known: Option<Arc<Trace>>,
        inputs: &Views<'_>,
        pairs: &Pairs,
        may_vary: bool,
        weights: &mut WeightStore,
    ) -> Result<Fitting> {
        let trace = known
            .map_or_else(|| Trace::new(self, inputs, pairs, may_vary, weights).map(Arc::new), Ok)?;
        let values = trace.bind(inputs, pairs).ok_or_else(|| Error::invalid("a size overflows"))?;
        Ok((Arc::new(Program::new(trace, &values, &self.after_simplifying, weights)?), values))
    }
}

fn views<'a>(inputs: &[(&'a str, &'a Array)]) -> Vec<(&'a str, ArrayView<'a>)> {
    inputs.iter().map(|&(name, array)| (name, array.into())).collect()
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runner({} compilations)", self.compilations())
    }
}
