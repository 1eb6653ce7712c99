//! What a neural-network function refuses.

use std::ops::Range;

use tilegraph::{DType, DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in a function's operands, after which nothing has been added to the program.
///
/// Bad labels, sequences and places in masks are found only in a run. They are then the `cause` of a
/// [`tilegraph::Error::VertexFailed`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("`{name}`: {tensor} must hold floats; cast it first")]
    #[non_exhaustive]
    NotFloat { name: DebugName, tensor: TensorInfo },
    #[error("`{name}`: {tensor} must hold integers; cast it first")]
    #[non_exhaustive]
    NotInteger { name: DebugName, tensor: TensorInfo },
    #[error("`{name}`: {first} and {other} do not mix: either both are f64 or neither; cast one")]
    #[non_exhaustive]
    MixedPrecision { name: DebugName, first: TensorInfo, other: TensorInfo },
    #[error("`{name}`: {role}, {tensor}, must hold {expected}; cast it first")]
    #[non_exhaustive]
    BadType { name: DebugName, role: &'static str, tensor: TensorInfo, expected: DType },
    #[error("`{name}`: {role}, {tensor}, must have shape {expected:?}")]
    #[non_exhaustive]
    BadShape { name: DebugName, role: &'static str, tensor: TensorInfo, expected: Vec<usize> },
    #[error("`{name}`: {role}, {tensor}, must have the dimensions {dims}; reshape it")]
    #[non_exhaustive]
    BadRank { name: DebugName, role: &'static str, tensor: TensorInfo, dims: &'static str },
    #[error("`{name}`: {role}, {tensor}, must broadcast to shape {expected:?}")]
    #[non_exhaustive]
    BadBroadcast { name: DebugName, role: &'static str, tensor: TensorInfo, expected: Vec<usize> },
    #[error("`{name}`: {tensor} has no dimension {dim}")]
    #[non_exhaustive]
    NoSuchDim { name: DebugName, tensor: TensorInfo, dim: usize },
    #[error(
        "`{name}`: dimension {dim} of {tensor} cannot have a run-time extent here; slice it, or \
         call `without_extents_along`"
    )]
    #[non_exhaustive]
    BadExtent { name: DebugName, tensor: TensorInfo, dim: usize },
    #[error("`{name}`: dimension {dim} of {tensor} is longer than {limit}; split it")]
    #[non_exhaustive]
    TooLong { name: DebugName, tensor: TensorInfo, dim: usize, limit: usize },
    #[error(
        "`{name}`: the output, {output}, shares elements with {input}; it may only be the very \
         view that is its first operand"
    )]
    #[non_exhaustive]
    Overlap { name: DebugName, output: TensorInfo, input: TensorInfo },
    #[error("`{name}`: {parameter} is {value}, but must be {rule}")]
    #[non_exhaustive]
    BadParameter { name: DebugName, parameter: &'static str, value: f64, rule: &'static str },
    #[error(
        "`{name}`: {tensor} must be [batch, channels, ..], with channels that divide into {groups} \
         groups"
    )]
    #[non_exhaustive]
    BadGroups { name: DebugName, tensor: TensorInfo, groups: usize },
    #[error("`{name}`: {q}, {k} and {v} do not suit attention: {rule}")]
    #[non_exhaustive]
    BadHeads { name: DebugName, q: TensorInfo, k: TensorInfo, v: TensorInfo, rule: &'static str },
    #[error("`{name}`: the option `{option}` needs {needed}")]
    #[non_exhaustive]
    MissingOption { name: DebugName, option: &'static str, needed: &'static str },
    #[error("`{name}`: it has {given} activations; give {each}, or that many for each direction")]
    #[non_exhaustive]
    BadActivations { name: DebugName, given: usize, each: usize },

    #[error(
        "sequence {sequence} has length {length}; give one from 0 to the input's {steps} steps"
    )]
    #[non_exhaustive]
    LengthOutOfRange { sequence: usize, length: i128, steps: usize },
    #[error("row {row} has label {label}, but there are {classes} classes, counted from 0")]
    #[non_exhaustive]
    LabelOutOfRange { row: usize, label: i128, classes: usize },
    #[error(
        "{side} sequence {sequence} has offset {offset} and length {length}, which is not within \
         the {tokens} tokens"
    )]
    #[non_exhaustive]
    SequenceOutOfRange {
        side: &'static str,
        sequence: usize,
        offset: i128,
        length: i128,
        tokens: usize,
    },
    #[error(
        "{side} sequence {sequence} has length {length}, but `max_length`, `max_queries` and the \
         mask allow at most {limit}"
    )]
    #[non_exhaustive]
    SequenceTooLong { side: &'static str, sequence: usize, length: usize, limit: usize },
    #[error(
        "sequence {sequence} starts at {offset}, but `aligned` promises a multiple of {spacing}; leave that out"
    )]
    #[non_exhaustive]
    SequenceNotAligned { sequence: usize, offset: usize, spacing: usize },
    #[error(
        "{side} sequence {}, with offset {} and length {}, overlaps sequence {}, with offset {} \
         and length {}",
        sequences[1], offsets[1], lengths[1], sequences[0], offsets[0], lengths[0]
    )]
    #[non_exhaustive]
    SequencesOverlap {
        side: &'static str,
        sequences: [usize; 2],
        offsets: [usize; 2],
        lengths: [usize; 2],
    },
    #[error("sequence {sequence} has no start in the mask, since only {live} starts are live")]
    #[non_exhaustive]
    NoMaskStart { sequence: usize, live: usize },
    #[error("sequence {sequence} starts at {start} in the mask, whose positions count from 0")]
    #[non_exhaustive]
    BadMaskStart { sequence: usize, start: i64 },
    #[error(
        "sequence {sequence} needs queries {queries:?} and keys {keys:?} of a mask, which has \
         shape {shape:?} for the heads at hand"
    )]
    #[non_exhaustive]
    MaskTooSmall { sequence: usize, queries: Range<usize>, keys: Range<usize>, shape: Vec<usize> },
    #[error(
        "sequence {sequence} needs queries {queries:?} and keys {keys:?} of a mask, which strides \
         {strides:?} put outside its {len} live elements"
    )]
    #[non_exhaustive]
    MaskOutOfRange {
        sequence: usize,
        queries: Range<usize>,
        keys: Range<usize>,
        strides: [i64; 4],
        len: usize,
    },

    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    MatMul(#[from] ops_matmul::Error),
    #[error(transparent)]
    Reduce(#[from] ops_reduce::Error),
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
}
