//! What a product refuses.

use ops_elementwise::Scalar;
use tilegraph::{DType, DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Operands or options that make no product.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("matmul `{name}`: cannot multiply {lhs} by {rhs}: {problem}")]
    #[non_exhaustive]
    BadOperands { name: DebugName, lhs: TensorInfo, rhs: TensorInfo, problem: String },
    #[error("cannot plan a product of {dtype}{lhs:?} by {dtype}{rhs:?}: {problem}")]
    #[non_exhaustive]
    BadProblem { dtype: DType, lhs: Vec<usize>, rhs: Vec<usize>, problem: String },
    #[error("matmul `{name}`: the output {output} must have shape {shape:?}")]
    #[non_exhaustive]
    OutputShape { name: DebugName, output: TensorInfo, shape: Vec<usize> },
    #[error("matmul `{name}`: the output {output} shares elements with {input}; use a clone")]
    #[non_exhaustive]
    Overlap { name: DebugName, input: TensorInfo, output: TensorInfo },
    #[error("matmul `{name}`: the scale {scale} must be one element of type f32")]
    #[non_exhaustive]
    BadScale { name: DebugName, scale: TensorInfo },
    #[error(
        "matmul `{name}`: a product of type {dtype} needs a whole scale below 2^53, not {scale}"
    )]
    #[non_exhaustive]
    InexactScale { name: DebugName, dtype: DType, scale: Scalar },
    #[error("matmul `{name}`: the epilogue {problem}")]
    #[non_exhaustive]
    BadEpilogue { name: DebugName, problem: String },
    #[error("quantised weights of {shape:?}: {problem}")]
    #[non_exhaustive]
    BadQuantisation { shape: [usize; 2], problem: String },
    #[error("`{name}`: {tensor} must be of type f32; cast it")]
    #[non_exhaustive]
    NotFloats { name: DebugName, tensor: TensorInfo },
    #[error("this plan is for {planned}, but the graph has {found}; plan on this graph")]
    #[non_exhaustive]
    WrongTarget { planned: String, found: String },
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    Reduce(#[from] ops_reduce::Error),
}
