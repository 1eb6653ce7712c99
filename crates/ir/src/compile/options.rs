//! Choices about how a graph is compiled and run.

use indexmap::IndexMap;
use tilegraph::{CompileOptions, DType, Target};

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
    /// Set by a trainer, which simplifies its graph before it adds the gradients.
    pub(crate) is_training: bool,
    /// The weights that its steps change. It sets them once it has differentiated.
    pub(crate) changed_weights: std::sync::Arc<[std::sync::Arc<str>]>,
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

    /// Has inference multiply in `f16` or `bf16` where the model has `f32`. Sums stay `f32`. On the host
    /// the matrices are stored in that type, and `bf16` uses the CPU's own instruction where that is
    /// faster. On a tile machine both operands of each product and convolution are narrowed.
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
