//! What a sparse matrix or product refuses.

use tilegraph::{DType, DebugName, TensorInfo};

use crate::SparseProblem;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A matrix, a plan or operands that make no product.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    // Host matrices.
    #[error("a sparse matrix of shape {shape:?} in blocks of {block:?} is invalid: {problem}")]
    #[non_exhaustive]
    BadMatrix { shape: [usize; 2], block: [usize; 2], problem: String },
    #[error("{what} of a matrix of shape {shape:?} would not fit in memory")]
    #[non_exhaustive]
    OutOfMemory { what: &'static str, shape: [usize; 2] },

    // Planning and partitioning.
    #[error("cannot plan {problem}: {reason}")]
    #[non_exhaustive]
    BadProblem { problem: SparseProblem, reason: String },
    #[error("the plan for {problem} takes one matrix for each group, not {given}")]
    #[non_exhaustive]
    GroupCount { problem: SparseProblem, given: usize },
    #[error("the plan for {problem} cannot take a matrix of shape {shape:?}")]
    #[non_exhaustive]
    MatrixShape { problem: SparseProblem, shape: [usize; 2] },
    #[error(
        "the matrix stores {blocks} blocks of {block}x{block}, but the plan has room for \
         {capacity}; plan with a capacity of at least {blocks}"
    )]
    #[non_exhaustive]
    OverCapacity { blocks: usize, block: usize, capacity: usize },
    #[error(
        "the pattern is not the one that the static plan for {problem} was made for; store \
         explicit zeros, or use `SparsePlan::dynamic`"
    )]
    #[non_exhaustive]
    WrongPattern { problem: SparseProblem },
    #[error(
        "the plan for {problem} takes whole numbers from -128 to 127, not {value}; use `Coo::to_levels`"
    )]
    #[non_exhaustive]
    NotALevel { problem: SparseProblem, value: f64 },
    #[error("the plan has {expected:?} indices and values, but the buckets have {found:?}")]
    #[non_exhaustive]
    BucketLengths { expected: [usize; 2], found: [usize; 2] },
    #[error("this plan is for {planned}, but the graph has {found}; plan on this graph")]
    #[non_exhaustive]
    WrongTarget { planned: String, found: String },

    // Products.
    #[error("sparse product `{name}`: {tensor} {problem}")]
    #[non_exhaustive]
    BadOperand { name: DebugName, tensor: TensorInfo, problem: String },
    #[error("sparse product `{name}` cannot give {dtype}; ask for f16, bf16 or f32")]
    #[non_exhaustive]
    OutputType { name: DebugName, dtype: DType },
    #[error(
        "sparse product `{name}`: the output {output} shares elements with {input}; use a clone"
    )]
    #[non_exhaustive]
    Overlap { name: DebugName, input: TensorInfo, output: TensorInfo },
    #[error("sparse product `{name}`: the epilogue {problem}")]
    #[non_exhaustive]
    BadEpilogue { name: DebugName, problem: String },
    #[error(
        "{given} cannot take the place of the values {values}: it must be floats or i8 of that shape"
    )]
    #[non_exhaustive]
    BadValues { given: TensorInfo, values: TensorInfo },

    #[error(transparent)]
    Kernel(#[from] kernels::Error),
    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
}
