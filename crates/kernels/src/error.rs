//! What a kernel refuses.

use crate::{DType, MAX_RANK};

/// The result of a kernel.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Arguments that a kernel or a view cannot take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("a view has at most {MAX_RANK} dimensions, not {rank}; merge some of them")]
    #[non_exhaustive]
    RankTooHigh { rank: usize },
    #[error("shape {shape:?} needs one stride for each dimension, not {strides:?}")]
    #[non_exhaustive]
    StrideCount { shape: Vec<usize>, strides: Vec<isize> },
    #[error("shape {shape:?} with strides {strides:?} reaches more elements than memory holds")]
    #[non_exhaustive]
    TooLarge { shape: Vec<usize>, strides: Vec<isize> },
    #[error(
        "shape {shape:?} with strides {strides:?} from element {offset} does not fit a slice of \
         {len} elements"
    )]
    #[non_exhaustive]
    OutsideSlice { shape: Vec<usize>, strides: Vec<isize>, offset: usize, len: usize },
    #[error(
        "shape {shape:?} with strides {strides:?} may name an element twice, so it is read-only"
    )]
    #[non_exhaustive]
    MayAlias { shape: Vec<usize>, strides: Vec<isize> },
    #[error("shape {shape:?} has no dimension {dim}")]
    #[non_exhaustive]
    NoSuchDim { shape: Vec<usize>, dim: usize },
    #[error("{start}..{end} is outside dimension {dim} of shape {shape:?}")]
    #[non_exhaustive]
    OutOfRange { shape: Vec<usize>, dim: usize, start: usize, end: usize },
    #[error("shape {shape:?} with strides {strides:?} cannot be viewed as {wanted}; copy it first")]
    #[non_exhaustive]
    NoSuchView { shape: Vec<usize>, strides: Vec<isize>, wanted: String },
    #[error("{kernel}: expected elements of type {expected}, found {found}")]
    #[non_exhaustive]
    TypeMismatch { kernel: &'static str, expected: DType, found: DType },
    #[error("{kernel} does not take elements of type {dtype}; cast them first")]
    #[non_exhaustive]
    UnsupportedType { kernel: &'static str, dtype: DType },
    #[error("{kernel}: shapes {left:?} and {right:?} do not match")]
    #[non_exhaustive]
    ShapeMismatch { kernel: &'static str, left: Vec<usize>, right: Vec<usize> },
    #[error(
        "gemm: {lhs:?} times {rhs:?} does not give {out:?}; it takes [m, k] times [k, n], or \
         times panels [p, k, w] with p * w >= n, into [m, n]"
    )]
    #[non_exhaustive]
    NotAProduct { lhs: Vec<usize>, rhs: Vec<usize>, out: Vec<usize> },
    #[error("packed product: {inner} inner elements do not give {output:?}: {problem}")]
    #[non_exhaustive]
    NotAPackedProduct { inner: usize, output: Vec<usize>, problem: &'static str },
    #[error("conv: {input:?} with the weights {weights:?} does not give {output:?}: {problem}")]
    #[non_exhaustive]
    NotAConvolution {
        input: Vec<usize>,
        weights: Vec<usize>,
        output: Vec<usize>,
        problem: &'static str,
    },
    #[error(
        "gemm: a product of {dtype} cannot be scaled by {scale}; use a whole number below 2^53"
    )]
    #[non_exhaustive]
    InexactScale { scale: String, dtype: DType },
    #[error("{kernel} needs {what}, which was not given")]
    #[non_exhaustive]
    MissingOperand { kernel: &'static str, what: &'static str },
    #[error("the map takes {expected} inputs but was given {found}")]
    #[non_exhaustive]
    InputCount { expected: usize, found: usize },
    #[error("a value was used with a map builder other than the one that made it")]
    #[non_exhaustive]
    ForeignValue,
    #[error("cannot draw {dtype} from {distribution}: {rule}")]
    #[non_exhaustive]
    BadDistribution { distribution: String, dtype: DType, rule: &'static str },
    #[error("sparse blocks have 1, 4, 8 or 16 elements on a side, not {block}")]
    #[non_exhaustive]
    BlockSize { block: usize },
    #[error("the indices of a sparse bucket are corrupt: {problem}")]
    #[non_exhaustive]
    CorruptBucket { problem: String },
    #[error("{kernel} needs {needed} bytes of scratch but was given {given}")]
    #[non_exhaustive]
    ScratchTooSmall { kernel: &'static str, needed: usize, given: usize },
}
