//! Choices about how a graph is compiled and run.

use std::sync::Arc;

use indexmap::IndexMap;
use tilegraph::{CompileOptions, DType, Target};

use crate::Result;
use crate::error::require;

const MEMORY_PROPORTION: f64 = 0.6;

/// Options for a [`Session`](crate::Session). The defaults suit the target.
#[derive(Clone, Debug)]
#[must_use]
pub struct SessionOptions {
    pub(crate) target: Target,
    pub(crate) batches: Option<usize>,
    pub(crate) fetches: IndexMap<String, Fetch>,
    pub(crate) in_place: bool,
    pub(crate) alias_zero_copy: bool,
    pub(crate) threads: Option<usize>,
    pub(crate) fusion: bool,
    pub(crate) sparse_weights: bool,
    pub(crate) weights: Option<WeightType>,
    pub(crate) precision: Option<DType>,
    pub(crate) compile: CompileOptions,
    pub(crate) outline_threshold: Option<f64>,
    pub(crate) copy_cost_pruning: bool,
    pub(crate) recompute: bool,
    pub(crate) shard: bool,
    pub(crate) placements: Vec<(String, usize)>,
    pub(crate) partials: DType,
    pub(crate) memory_proportions: Vec<f64>,
    pub(crate) pipeline: bool,
    pub(crate) replicas: usize,
    /// Set by a trainer, which simplifies its graph before it adds the gradients.
    pub(crate) is_training: bool,
    /// The weights that its steps change. It sets them once it has differentiated.
    pub(crate) changed_weights: Arc<[Arc<str>]>,
    /// What its other program keeps on a chip for each trained element, which placing leaves room for.
    pub(crate) state_bytes: f64,
    /// Set for that other program, which applies the sums of gradients.
    pub(crate) update: Option<Arc<UpdateLayout>>,
}

/// Where the weights of an update lie, by name.
#[derive(Debug, Default)]
pub(crate) struct UpdateLayout {
    /// The replicas sum these before the update, which they share out.
    pub(crate) sums: Vec<Arc<str>>,
    /// Each replica needs all of these afterwards.
    pub(crate) gathered: Vec<Arc<str>>,
    /// Only the update uses these, so each replica keeps its share.
    pub(crate) state: Vec<Arc<str>>,
    pub(crate) is_state_off_chip: bool,
    /// The chips of those that another program has laid out.
    pub(crate) chips: Vec<(Arc<str>, usize)>,
}

impl SessionOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self {
            target: Target::host(),
            batches: None,
            fetches: IndexMap::new(),
            in_place: true,
            alias_zero_copy: true,
            threads: None,
            fusion: true,
            sparse_weights: true,
            weights: None,
            precision: None,
            compile: CompileOptions::new(),
            outline_threshold: None,
            copy_cost_pruning: true,
            recompute: false,
            shard: true,
            placements: Vec::new(),
            partials: DType::F32,
            memory_proportions: vec![MEMORY_PROPORTION],
            pipeline: false,
            replicas: 1,
            state_bytes: 0.0,
            update: None,
            is_training: false,
            changed_weights: <_>::default(),
        }
    }

    /// The machine to plan for, in place of the host. Results are always computed on the host.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Whether a node may write over an operand that nothing needs afterwards. On by default.
    pub fn in_place(self, in_place: bool) -> Self {
        Self { in_place, ..self }
    }

    /// Whether calls, branches and loops leave out a copy where its two ends can be the same
    /// memory. On by default.
    pub fn alias_zero_copy(self, alias_zero_copy: bool) -> Self {
        Self { alias_zero_copy, ..self }
    }

    /// The number of threads, in place of one for each core that this process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Has each run work through this many batches, one after the other. Every input then has them
    /// along a new first dimension, and so does every output that is not [fetched](Self::fetch)
    /// otherwise. By default a run is one batch, and there is no such dimension.
    pub fn batches_per_run(self, batches: usize) -> Self {
        Self { batches: Some(batches), ..self }
    }

    /// Has each run return the tensor with this name, which may be an output or any other value that
    /// [has a name](crate::Builder::name).
    pub fn fetch(mut self, name: &str, fetch: Fetch) -> Self {
        self.fetches.insert(name.into(), fetch);
        self
    }

    /// Whether to run several nodes as one, which is the default. Spelled-out norms, activations and
    /// attention then round as the single operators do. Chains and epilogues change no bit.
    pub fn fusion(self, fusion: bool) -> Self {
        Self { fusion, ..self }
    }

    /// Whether inference on the host stores and multiplies a matrix that is mostly zeros as a sparse
    /// one, where that is faster. It does by default. Such a weight can be read but not written.
    pub fn sparse_weights(self, sparse_weights: bool) -> Self {
        Self { sparse_weights, ..self }
    }

    /// Has inference quantise the matrices of its products, and its tables, as they load. Each row of
    /// activations is then rounded to bytes by itself, so no result depends on the rest of its batch. Such
    /// weights cannot be written. By default weights stay as they are.
    pub fn weights(self, weights: WeightType) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Has inference multiply in `f16` or `bf16` where the model has `f32`, and store its matrices so.
    /// On the host activations stay `f32`, and `bf16` uses the CPU's own instruction where that is faster. On
    /// a tile machine tables and activations are narrowed too, but for those that need the range of `f32`.
    pub fn precision(self, dtype: DType) -> Self {
        Self { precision: (dtype != DType::F32).then_some(dtype), ..self }
    }

    /// Whether [`weights`](Self::weights) or [`precision`](Self::precision) has asked for fewer bits.
    pub fn asks_for_fewer_bits(&self) -> bool {
        self.weights.is_some() || self.precision.is_some()
    }

    /// Whether training chooses forward values to compute again in the backward pass, in place of
    /// keeping them. That costs up to one more forward pass and changes no bit. It is off by
    /// default, and what a builder [marks](crate::Builder::recompute) takes its place.
    pub fn recompute(self, recompute: bool) -> Self {
        Self { recompute, ..self }
    }

    /// Whether each node runs on one chip of a target that has several, which is the default. If
    /// none is [placed](Self::place), the graph is cut into runs that balance memory. Otherwise
    /// every operator is spread over all the chips, as it is in a session made
    /// [beside](crate::Session::beside) another and in a [`Runner`](crate::Runner).
    pub fn shard(self, shard: bool) -> Self {
        Self { shard, ..self }
    }

    /// Places the nodes whose names start with `prefix` on a chip, as
    /// [`Builder::on_chip`](crate::Builder::on_chip) does. A later call overrides an earlier one.
    pub fn place(mut self, prefix: &str, chip: usize) -> Self {
        self.placements.push((prefix.into(), chip));
        self
    }

    /// The type of the partial sums of every 16-bit product, convolution and attention on a tile machine:
    /// `f32`, as by default, or `f16`, which stands for the operands' own type. A Mk2 multiplies twice as
    /// fast with that, and is less accurate.
    pub fn partials(self, dtype: DType) -> Self {
        Self { partials: dtype, ..self }
    }

    /// The share of a tile's memory that each product and convolution may use for temporaries, in place of
    /// 0.6. Give one number, or one for each chip. With less, they work in more steps.
    pub fn memory_proportion(self, proportions: impl IntoIterator<Item = f64>) -> Self {
        Self { memory_proportions: proportions.into_iter().collect(), ..self }
    }

    /// Whether the chips work side by side on different batches, as a pipeline. A run must have at least as
    /// many [batches](Self::batches_per_run), or [micro-batches](crate::Training::micro_batches), as that
    /// has stages: one for each chip, or in training two for each less one. It is off by default.
    pub fn pipeline(self, pipeline: bool) -> Self {
        Self { pipeline, ..self }
    }

    /// The number of copies of the target that share the samples, in place of 1. In training they sum
    /// their gradients, and share out the update and the optimiser's state. This CPU does their work in turn.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// The options for compiling the lowered graph.
    pub fn compile_options(self, compile: CompileOptions) -> Self {
        Self { compile, ..self }
    }

    /// How much a repeated run of nodes must be worth for its code to be shared through calls.
    ///
    /// A matrix product is worth 1000, an element-wise node 0.1, most others 1, and a view
    /// nothing. So -1 outlines every repeat, and infinity none. The default is 1, but
    /// infinity on the host, which has no code memory to save. Results have the same bits either way.
    pub fn outline_threshold(self, threshold: f64) -> Self {
        Self { outline_threshold: Some(threshold), ..self }
    }

    /// Whether to leave nodes at the ends of a repeat out of its subgraph, where that makes its
    /// calls copy less. The default is to do so.
    pub fn copy_cost_pruning(self, copy_cost_pruning: bool) -> Self {
        Self { copy_cost_pruning, ..self }
    }
}

impl SessionOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let (given, chips) = (self.memory_proportions.len(), self.target.chips());
        require!(
            given == 1 || given == chips,
            "there are {given} memory proportions, but the target has {chips} chip{}; give one for each, or one for all",
            if chips == 1 { "" } else { "s" }
        );
        for proportion in &self.memory_proportions {
            require!(
                (0.0..=1.0).contains(proportion),
                "the memory proportion is {proportion}, but must be from 0 to 1"
            );
        }
        require!(
            matches!(self.partials, DType::F16 | DType::F32),
            "the partials are {}, but must be f16 or f32",
            self.partials
        );
        require!(
            !self.pipeline || self.shard,
            "a pipeline needs each node on one chip, so it suits only a `Session::new` or a `Trainer`, with `shard` on"
        );
        Ok(())
    }

    /// For a node on this chip, or on all of them.
    pub(crate) fn memory_proportion_on(&self, chip: Option<usize>) -> f64 {
        let own = chip.and_then(|chip| self.memory_proportions.get(chip)).copied();
        own.unwrap_or_else(|| self.memory_proportions.iter().copied().fold(1.0, f64::min))
    }

    /// Whether the program itself loops over the batches of a run, which it takes from streams.
    pub(crate) fn streams_batches(&self) -> bool {
        self.target.has_exchange()
            && self.shard
            && (self.pipeline || self.is_training && self.batches.is_some())
    }
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// What [`SessionOptions::weights`] makes of a model's matrices. Large tables get a byte for each element with either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightType {
    /// Bytes, with a scale for each 64 elements of a column.
    Int8,
    /// 4 bits, with a scale for each 32 elements of a column.
    Int4,
}

/// Where [training](crate::Training::optimizer_state) keeps what only the update needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptimizerState {
    /// On the tiles of each weight.
    #[default]
    OnChip,
    /// In the DRAM of its chip, from which each update loads a weight's worth at a time.
    OffChip,
}

/// What a run of [several batches](SessionOptions::batches_per_run) returns of a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fetch {
    /// Its value in each batch, along a new first dimension.
    #[default]
    All,
    /// Its value in the last batch.
    Final,
    /// Its value in the `n`th batch, the `2n`th and so on, along a new first dimension. `n` must
    /// divide the number of batches.
    Every(usize),
    /// Its sum over the batches. Floats are added as `f64` and rounded once, and integers wrap.
    Sum,
}
