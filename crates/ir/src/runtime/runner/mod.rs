//! Running a model at any shapes, from any number of threads.

mod cache;
mod masks;
mod options;
mod packed;
mod prepared;
mod program;
mod source;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cache::Cache;
use formats::{Array, ArrayView};
pub use options::RunnerOptions;
use packed::{Buffer, Parts};
pub use prepared::PreparedRun;
use program::Program;
use source::{GraphSource, Inputs};

use crate::compile::lower::WeightStore;
use crate::compile::passes;
use crate::compile::passes::pack::{self, Core, MaskShape, Split};
use crate::error::require;
use crate::onnx::Imported;
use crate::runtime::session::{Lookups, lock};
use crate::{Graph, Model, NamedArrays, Result, SessionOptions, ValueInfo};

/// The cache entries taken by a shape that has a program of its own. One that shares a program takes one.
const SHAPES_PER_PROGRAM: usize = 16;

/// A shape that shares a program takes one more cache entry for every 64 KiB of its own constants,
/// such as masks.
const CONSTANT_BYTES_PER_SHAPE: usize = 64 << 10;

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
/// On the host, a transformer's layers are compiled for a capacity of tokens, and the number of
/// tokens is a run-time extent. Every batch size and length that fits then shares that program. Any
/// other model gets a program for each shape, and for each value of an input that decides a shape.
pub struct Runner {
    source: GraphSource,
    options: RunnerOptions,
    /// The options for a simplified graph, whose fetched tensors are outputs already.
    after_simplifying: SessionOptions,
    /// Compiling holds this throughout, so that threads which need the same program make it once.
    weights: Mutex<WeightStore>,
    shapes: Mutex<Cache<Arc<ShapeEntry>>>,
    cores: Mutex<Cache<CompiledCore>>,
    /// A set for each run that has ever overlapped another.
    buffers: Mutex<Vec<Vec<Buffer>>>,
    compilations: AtomicU64,
}

/// How inputs of one shape are run.
struct ShapeEntry {
    inputs: Vec<(Box<str>, ValueInfo)>,
    /// The inputs whose values are built in, by number.
    values: Vec<(usize, Box<[u8]>)>,
    output_names: Vec<Arc<str>>,
    lookups: Lookups,
    form: Form,
}

enum Form {
    Whole { program: Arc<Program>, why_padded: Option<String> },
    Split(Box<Parts>),
}

#[derive(Clone)]
struct CompiledCore {
    core: Arc<Core>,
    masks: Arc<[MaskShape]>,
    program: Arc<Program>,
}

impl Runner {
    /// A runner of an ONNX model. It compiles nothing yet.
    pub fn new(model: &Model, options: &RunnerOptions) -> Result<Self> {
        model.check_supported()?;
        Self::with_source(GraphSource::Model(model.clone()), options)
    }

    /// A runner of the graphs that `build` makes, given the name, type and shape of each input in
    /// order of name. Weights of one name must be the same in all of them.
    pub fn from_fn(
        build: impl Fn(&[(&str, ValueInfo)]) -> Result<Graph> + Send + Sync + 'static,
        options: &RunnerOptions,
    ) -> Result<Self> {
        Self::with_source(GraphSource::Builder(Box::new(build)), options)
    }

    fn with_source(source: GraphSource, options: &RunnerOptions) -> Result<Self> {
        require!(options.session.batches.is_none(), "several batches in a run need a `Session`");
        let mut after_simplifying = options.session.clone();
        after_simplifying.fetches.clear();
        Ok(Self {
            source,
            options: options.clone(),
            after_simplifying,
            weights: Mutex::default(),
            shapes: Mutex::new(Cache::new(options.max_programs.saturating_mul(SHAPES_PER_PROGRAM))),
            cores: Mutex::new(Cache::new(options.max_programs)),
            buffers: Mutex::default(),
            compilations: AtomicU64::new(0),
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
        PreparedRun::new(self, self.source.arrange(inputs)?)
    }

    /// How many programs have been compiled so far. A shape that shares one adds none.
    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    /// Forgets every shape and program, and keeps the weights.
    pub fn clear(&self) {
        lock(&self.shapes).clear();
        lock(&self.cores).clear();
        lock(&self.buffers).clear();
    }

    fn entry_for(&self, inputs: &Inputs<'_>) -> Result<Arc<ShapeEntry>> {
        let find = || lock(&self.shapes).find(|entry| entry.suits(inputs));
        if let Some(entry) = find() {
            return Ok(entry);
        }
        let mut weights = lock(&self.weights);
        if let Some(entry) = find() {
            return Ok(entry);
        }
        let Imported { mut graph, specialised } =
            tracing::debug_span!("import").in_scope(|| self.source.import(inputs))?;
        weights.check_suits(&graph)?;
        let lookups = Lookups::of(&graph);
        passes::fetch::add_outputs(&mut graph, &self.options.session)?;
        passes::simplify(&mut graph, &self.after_simplifying)?;
        weights.share_constants(&mut graph);
        let entry = Arc::new(ShapeEntry {
            inputs: graph.inputs().map(|(name, info)| (name.into(), info.clone())).collect(),
            values: specialised
                .iter()
                .map(|&i| (i, inputs[i].1.view().as_bytes().into()))
                .collect(),
            output_names: graph.output_names.clone(),
            lookups,
            form: self.compile(graph, &mut weights)?,
        });
        let cost = match &entry.form {
            Form::Split(parts) => 1 + parts.constant_bytes() / CONSTANT_BYTES_PER_SHAPE,
            Form::Whole { .. } => SHAPES_PER_PROGRAM,
        };
        lock(&self.shapes).insert(entry.clone(), cost);
        Ok(entry)
    }

    fn compile(&self, graph: Graph, weights: &mut WeightStore) -> Result<Form> {
        // A tile machine's profile should be that of the shape asked for.
        let may_share_program = self.after_simplifying.target.is_host() && !self.source.is_fixed();
        let (packs, mut why_padded) = (self.options.pack_sequences, None);
        if may_share_program || packs {
            match tracing::debug_span!("split")
                .in_scope(|| pack::split(&graph, may_share_program))?
            {
                Ok(split) => return self.compile_parts(split, weights),
                Err(why) => why_padded = packs.then_some(why),
            }
        }
        let program = Arc::new(Program::new(graph, &self.after_simplifying, weights)?);
        self.compilations.fetch_add(1, Ordering::Relaxed);
        Ok(Form::Whole { program, why_padded })
    }

    fn compile_parts(&self, split: Split, weights: &mut WeightStore) -> Result<Form> {
        let Split { before, core, after, wiring } = split;
        let same = lock(&self.shapes).iter().find_map(|entry| match &entry.form {
            Form::Split(parts) if *parts.core == core => Some(parts.core.clone()),
            _ => None,
        });
        let mut compile = |graph| Program::new(graph, &self.after_simplifying, weights);
        Ok(Form::Split(Box::new(Parts {
            before: compile(before)?,
            core: same.unwrap_or_else(|| Arc::new(core)),
            after: (!after.main().outputs.is_empty()).then(|| compile(after)).transpose()?,
            wiring,
        })))
    }

    fn core_program(&self, core: &Arc<Core>, masks: &[MaskShape]) -> Result<Arc<Program>> {
        let is_same = |known: &Arc<Core>| Arc::ptr_eq(known, core) || known == core;
        let find = || lock(&self.cores).find(|it| *it.masks == *masks && is_same(&it.core));
        if let Some(known) = find() {
            return Ok(known.program);
        }
        let mut weights = lock(&self.weights);
        if let Some(known) = find() {
            return Ok(known.program);
        }
        let program =
            Arc::new(Program::new(core.with_masks(masks)?, &self.after_simplifying, &mut weights)?);
        self.compilations.fetch_add(1, Ordering::Relaxed);
        let compiled =
            CompiledCore { core: core.clone(), masks: masks.into(), program: program.clone() };
        lock(&self.cores).insert(compiled, 1);
        Ok(program)
    }
}

fn views<'a>(inputs: &[(&'a str, &'a Array)]) -> Vec<(&'a str, ArrayView<'a>)> {
    inputs.iter().map(|&(name, array)| (name, array.into())).collect()
}

impl ShapeEntry {
    fn suits(&self, inputs: &Inputs<'_>) -> bool {
        self.inputs.len() == inputs.len()
            && self.inputs.iter().zip(inputs).all(|((name, info), (given, array))| {
                (info.shape(), info.dtype(), &**name)
                    == (array.view().shape(), array.view().dtype(), *given)
            })
            && self
                .values
                .iter()
                .all(|(input, bytes)| **bytes == *inputs[*input].1.view().as_bytes())
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runner({} compilations)", self.compilations())
    }
}
