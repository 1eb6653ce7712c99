//! What convolution and pooling refuse.

use tilegraph::{DType, DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Operands or options that make no convolution or pooling.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("cannot slide a window of {kernel:?} over an input of {input:?}: {problem}")]
    #[non_exhaustive]
    BadWindow { input: Vec<usize>, kernel: Vec<usize>, problem: String },
    #[error("cannot convolve an input of {input:?} with weights of {weights:?}: {problem}")]
    #[non_exhaustive]
    BadShapes { input: Vec<usize>, weights: Vec<usize>, problem: String },
    #[error("convolution and pooling take f32, f16 or bf16, not {dtype}; cast the operands")]
    #[non_exhaustive]
    BadType { dtype: DType },
    #[error("`{name}`: {tensor} cannot be the {role}, which must be {dtype}{shape:?}")]
    #[non_exhaustive]
    BadOperand {
        name: DebugName,
        role: &'static str,
        tensor: TensorInfo,
        dtype: DType,
        shape: Vec<usize>,
    },
    #[error(
        "`{name}`: {tensor} has a run-time extent, which a window cannot follow; slice it instead"
    )]
    #[non_exhaustive]
    HasExtents { name: DebugName, tensor: TensorInfo },
    #[error("the {option} {problem}")]
    #[non_exhaustive]
    BadOption { option: &'static str, problem: String },
    #[error("this plan is for {planned}, but the graph has {found}; plan on this graph")]
    #[non_exhaustive]
    WrongTarget { planned: String, found: String },
    #[error(transparent)]
    Product(Box<ops_matmul::Error>),
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    Reduce(#[from] ops_reduce::Error),
}
