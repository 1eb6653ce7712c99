//! What a product refuses.

use tilegraph::{DType, DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Operands or options that make no product.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("matmul `{name}`: cannot multiply {lhs} by {rhs}: {problem}")]
    BadOperands { name: DebugName, lhs: TensorInfo, rhs: TensorInfo, problem: String },
    #[error("cannot plan a product of {dtype}{lhs:?} by {dtype}{rhs:?}: {problem}")]
    BadProblem { dtype: DType, lhs: Vec<usize>, rhs: Vec<usize>, problem: String },
    #[error("matmul `{name}`: the output {output} must have shape {shape:?}")]
    OutputShape { name: DebugName, output: TensorInfo, shape: Vec<usize> },
    #[error("matmul `{name}`: the output {output} shares elements with {operand}; use a clone")]
    OutputOverlaps { name: DebugName, output: TensorInfo, operand: TensorInfo },
    #[error("matmul `{name}`: the scale {scale} must be one element of type f32")]
    BadScale { name: DebugName, scale: TensorInfo },
    #[error("matmul `{name}`: a product of type {dtype} needs a whole scale, not {scale}")]
    FractionalScale { name: DebugName, dtype: DType, scale: f32 },
    #[error("matmul `{name}`: the epilogue {problem}")]
    BadEpilogue { name: DebugName, problem: String },
    #[error("this plan is for {planned}, but the graph has {tiles} tiles of {target}; plan on it")]
    WrongTarget { planned: String, target: String, tiles: usize },
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    Reduce(#[from] ops_reduce::Error),
}
