//! What a reduction refuses.

use tilegraph::{DType, DebugName, TensorInfo};

use crate::ReduceOp;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in a reduction's arguments. Nothing has been added to the program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error(
        "`{name}`: dimensions {dims:?} of {tensor} must be below its rank and appear once each"
    )]
    #[non_exhaustive]
    BadDims { name: DebugName, tensor: TensorInfo, dims: Vec<usize> },
    #[error("`{name}` takes {needed}, not {tensor}; cast it first")]
    #[non_exhaustive]
    InputType { name: DebugName, tensor: TensorInfo, needed: &'static str },
    #[error("`{name}`: the {op} of {tensor} cannot have type {dtype}; ask for {needed}")]
    #[non_exhaustive]
    OutputType { name: DebugName, op: ReduceOp, tensor: TensorInfo, dtype: DType, needed: String },
    #[error("`{name}`: the result has shape {shape:?}, which does not fit {output}")]
    #[non_exhaustive]
    OutputShape { name: DebugName, shape: Vec<usize>, output: TensorInfo },
    #[error("`{name}`: {input} shares elements with the output {output}; write to a new tensor")]
    #[non_exhaustive]
    Overlap { name: DebugName, input: TensorInfo, output: TensorInfo },
    #[error("`{name}`: the {op} of {tensor} cannot be {what}; only {allowed} can")]
    #[non_exhaustive]
    BadOption {
        name: DebugName,
        op: ReduceOp,
        tensor: TensorInfo,
        what: &'static str,
        allowed: &'static str,
    },
    #[error("`{name}`: the scale, {scale}, must be a single float")]
    #[non_exhaustive]
    BadScale { name: DebugName, scale: TensorInfo },
    #[error("`{name}`: cannot pick {k} from dimension {dim} of {tensor}, which has fewer")]
    #[non_exhaustive]
    TooFew { name: DebugName, tensor: TensorInfo, dim: usize, k: usize },
    #[error("`{name}`: dimension {dim} of {tensor} is too long for indices of type u32; split it")]
    #[non_exhaustive]
    TooLong { name: DebugName, tensor: TensorInfo, dim: usize },
    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
}
