//! What a model's file says about its weights beyond their values, which training must know.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::{Graph, Result};

#[derive(Debug, Default)]
pub(crate) struct Provenance {
    /// How many of each operator the file has. Checkpoints store it.
    pub(crate) census: String,
    pub(crate) is_from_pytorch: bool,
    /// By name. A weight that is not here is a parameter, and is stored once.
    pub(crate) weights: IndexMap<Arc<str>, WeightFacts>,
    /// Parameters of the module that the exporter has left out of the file.
    pub(crate) lost: Vec<String>,
    /// The values that the module detached, so that no gradient passes through them.
    pub(crate) detached: HashSet<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WeightFacts {
    pub(crate) role: Role,
    /// The names that its module has for it.
    pub(crate) aliases: Vec<String>,
    pub(crate) repeats: Option<Repeats>,
    /// The row of a table to which looking it up gives no gradient.
    pub(crate) padding_row: Option<usize>,
    pub(crate) in_file: InFile,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Parameter,
    /// A buffer or a constant.
    Buffer,
    /// The running mean or variance of a batch norm that was exported while training.
    RunningStatistic,
    ParameterOrBuffer,
    /// A layer's matrix, as the exporter worked it out. It may have folded a pruning mask in.
    FoldedLayer,
    /// It is equal to this other weight, and may or may not be the same parameter.
    PerhapsTiedTo(Arc<str>),
    /// The exporter worked it out from these parameters, or else from tensors that it does not name.
    ComputedFrom(Vec<String>),
}

/// How a weight stores some elements of a parameter again.
#[derive(Clone, Debug)]
pub(crate) enum Repeats {
    TransposeOf(Arc<str>),
    /// For each of its rows along the last dimension, the first that is the same row of the parameter.
    Rows(Arc<[u32]>),
}

/// Where a weight's first values come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum InFile {
    #[default]
    Own,
    /// The exporter merged it into this equal tensor.
    MergedInto(Arc<str>),
    /// The exporter dropped it, since it was zero.
    Dropped,
}

/// Makes the same model's graph for another number of samples.
#[derive(Clone)]
pub(crate) struct Rebatch {
    pub(crate) make: Arc<dyn Fn(usize) -> Result<Graph> + Send + Sync>,
    /// Whether the model declares that it takes any number. Otherwise it may take only its own.
    pub(crate) is_declared: bool,
}

impl fmt::Debug for Rebatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rebatch")
    }
}

impl Graph {
    pub(crate) fn facts(&self, weight: &str) -> Option<&WeightFacts> {
        self.provenance.as_ref()?.weights.get(weight)
    }
}
