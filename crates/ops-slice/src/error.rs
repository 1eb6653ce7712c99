//! Everything that can go wrong.

use tilegraph::{DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Arguments that an operation cannot take, or an index that is out of range.
///
/// An index is found wrong only when the program runs. Its error is then the `cause` of
/// [`tilegraph::Error::VertexFailed`], which names the operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    // Building.
    #[error("{op} `{name}`: {tensor} cannot be the {role}: it must {needed}")]
    #[non_exhaustive]
    BadOperand {
        op: &'static str,
        name: DebugName,
        role: &'static str,
        tensor: TensorInfo,
        needed: String,
    },
    #[error(
        "{op} `{name}`: the sizes {sizes:?} do not fit the dimensions {dims:?} of shape {shape:?}; \
         give one for each, no greater than it"
    )]
    #[non_exhaustive]
    BadWindow {
        op: &'static str,
        name: DebugName,
        shape: Box<[usize]>,
        dims: Box<[usize]>,
        sizes: Box<[usize]>,
    },
    #[error("{op} `{name}`: the dimensions {dims:?} do not suit shape {shape:?}: {rule}")]
    #[non_exhaustive]
    BadDims {
        op: &'static str,
        name: DebugName,
        shape: Box<[usize]>,
        dims: Box<[usize]>,
        rule: &'static str,
    },
    #[error("cannot plan an embedding: {problem}")]
    #[non_exhaustive]
    BadProblem { problem: String },
    #[error(
        "`{name}`: the plan needs {needed} tiles, but this graph has {tiles}; plan on this graph"
    )]
    #[non_exhaustive]
    TooFewTiles { name: DebugName, needed: usize, tiles: usize },
    #[error(transparent)]
    Elementwise(#[from] ops_elementwise::Error),
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),

    // Running.
    #[error(
        "entry {entry} is {index}, but dimension {dim} of {tensor} has size {size}; correct it", size = tensor.shape().get(*dim).unwrap_or(&0)
    )]
    #[non_exhaustive]
    IndexOutOfRange { entry: usize, index: i128, tensor: TensorInfo, dim: usize },
    #[error(
        "entry {entry}, of {length} rows from row {from} of {origin} to row {to} of {destination}, \
         is out of range; correct it"
    )]
    #[non_exhaustive]
    RunOutOfRange {
        entry: usize,
        length: i128,
        from: i128,
        origin: TensorInfo,
        to: i128,
        destination: TensorInfo,
    },
}
