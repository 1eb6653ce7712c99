//! Everything that can go wrong.

use std::ops::Range;

use kernels::{DType, MAX_RANK};

use crate::{CodeletError, DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in building, compiling or running a graph. The graph or engine stays usable.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    // Targets.
    #[error("unknown target `{name}`; the targets are host, mk1, mk2, bow and c600")]
    UnknownTarget { name: String },
    #[error("a target has from 1 to {limit} tiles in all, not {chips} chips of {tiles_per_chip}")]
    BadTileCount { chips: usize, tiles_per_chip: usize, limit: usize },
    #[error("{file}, line {line}: {problem}")]
    BadTargetFile { file: String, line: usize, problem: String },
    #[error("cannot read the target file {}: {cause}", path.display())]
    UnreadableTarget { path: std::path::PathBuf, cause: std::io::Error },

    // Views.
    #[error("`{name}`: shape {shape:?} has more than {limit} elements; make it smaller")]
    TooLarge { name: DebugName, shape: Vec<usize>, limit: usize },
    #[error("{tensor} has no dimension {dim}")]
    NoSuchDim { tensor: TensorInfo, dim: usize },
    #[error("{range:?} is not a range within dimension {dim} of {tensor}")]
    SliceOutOfRange { tensor: TensorInfo, dim: usize, range: Range<usize> },
    #[error("index {index} is past the end of dimension {dim} of {tensor}")]
    IndexOutOfRange { tensor: TensorInfo, dim: usize, index: usize },
    #[error("flat position {position} is past the end of {tensor}")]
    PositionOutOfRange { tensor: TensorInfo, position: usize },
    #[error("{op}: dimensions {dims:?} do not suit {tensor}: {rule}")]
    BadDims { op: &'static str, tensor: TensorInfo, dims: Vec<usize>, rule: &'static str },
    #[error("cannot reshape {tensor} to {shape:?}: the number of elements must stay the same")]
    BadReshape { tensor: TensorInfo, shape: Vec<usize> },
    #[error("cannot broadcast {tensor} to {shape:?}: from the right, each size must match or be 1")]
    BadBroadcast { tensor: TensorInfo, shape: Vec<usize> },
    #[error("cannot subsample dimension {dim} of {tensor} with step 0; the least step is 1")]
    ZeroStep { tensor: TensorInfo, dim: usize },
    #[error("concat needs at least one tensor")]
    EmptyConcat,
    #[error(
        "cannot join {first} and {other} along dimension {dim}: types and other sizes must match"
    )]
    BadConcat { first: TensorInfo, other: TensorInfo, dim: usize },
    #[error("cannot reinterpret {tensor} as {dtype}, which has another size; cast it instead")]
    BadReinterpret { tensor: TensorInfo, dtype: DType },
    #[error(
        "{counts} cannot be the extent of dimension {dim} of {tensor}: give one integer, or \
         integers in the shape of some dimensions that lead up to it"
    )]
    BadExtent { tensor: TensorInfo, dim: usize, counts: TensorInfo },
    #[error("cannot join {first} and {other}, whose extents differ; call `without_extents` first")]
    ConcatExtents { first: TensorInfo, other: TensorInfo },

    // Building a graph.
    #[error("{op}: {what} belongs to another graph; use only what this graph made")]
    WrongGraph { op: String, what: String },
    #[error("{op}: {left} and {right} must have the same number of elements")]
    LengthMismatch { op: String, left: TensorInfo, right: TensorInfo },
    #[error("{op}: {tensor} must have type {expected}; cast it first")]
    TypeMismatch { op: String, tensor: TensorInfo, expected: DType },
    #[error("{op} cannot write {tensor}, which holds a constant; write to a clone")]
    WritesConstant { op: String, tensor: TensorInfo },
    #[error("{op} cannot write {tensor}, which shows an element more than once; write to a clone")]
    WritesAliases { op: String, tensor: TensorInfo },
    #[error("cannot copy {from} to {to}, which shares elements with it; copy through a clone")]
    OverlappingCopy { from: TensorInfo, to: TensorInfo },
    #[error("{op}: {tensor} must be a single integer or bool")]
    BadPredicate { op: &'static str, tensor: TensorInfo },
    #[error("the switch on {tensor} has two cases for {value}; keep one")]
    DuplicateCase { tensor: TensorInfo, value: i64 },
    #[error("{op}: {tensor} must be {needed}")]
    BadStorage { op: &'static str, tensor: TensorInfo, needed: &'static str },

    // Tiles.
    #[error("{what}: there is no tile {tile}; this graph has tiles 0..{tiles}")]
    NoSuchTile { what: String, tile: usize, tiles: usize },
    #[error("{range:?} is not a range of at least one of this graph's {tiles} tiles")]
    BadTileRange { range: Range<usize>, tiles: usize },
    #[error("there is no chip {chip}; the target has chips 0..{chips}")]
    NoSuchChip { chip: usize, chips: usize },
    #[error(
        "{tensor} lies on tile {tile}, outside this virtual graph's {range:?}; copy it in first"
    )]
    OutsideVirtualGraph { tensor: TensorInfo, tile: usize, range: Range<usize> },
    #[error(
        "{op}: {tensor} has elements on no tile; give it a tile mapping, with `map_linearly` if \
         any will do"
    )]
    Unmapped { op: String, tensor: TensorInfo },
    #[error("a tile mapping of {len} positions does not fit {tensor}")]
    MappingLength { tensor: TensorInfo, len: usize },
    #[error("bad tile mapping of shape {shape:?}: {problem}")]
    BadMapping { shape: Vec<usize>, problem: String },

    // Vertices.
    #[error("`{set}`: codelet {codelet} has the fields {fields:?}, but was given {given} tensors")]
    FieldCount { set: DebugName, codelet: String, fields: Vec<String>, given: usize },
    #[error("codelet {codelet} has {fields} fields; the limit is {limit}")]
    TooManyFields { codelet: String, fields: usize, limit: usize },
    #[error("{op}: {tensor} has more than {MAX_RANK} dimensions; merge some with `flatten_dims`")]
    FieldRank { op: String, tensor: TensorInfo },
    #[error(
        "{op}: each extent of {tensor} must be a single count that shortens one dimension (of a \
         contiguous field, the first); cut the work with `Region::split_strided`"
    )]
    FieldExtent { op: String, tensor: TensorInfo },
    #[error("codelet {codelet} asked for {request}, but {problem}")]
    FieldMisuse { codelet: String, request: String, problem: &'static str },

    // Compiling.
    #[error(
        "`{set}`: {writer} writes elements of {variable} that {other} also uses; give them \
         separate elements or compute sets, or use one in-out field"
    )]
    Race { set: DebugName, variable: TensorInfo, writer: String, other: String },
    #[error("{op} writes {variable}, which is bound as an input; bind it as an output")]
    WritesInput { op: String, variable: TensorInfo },
    #[error("the program has more than {limit} {what}; make it smaller or split it")]
    ProgramTooLarge { what: &'static str, limit: usize },

    #[error("{0}")]
    TileOverflow(Box<crate::profile::Overflow>),

    // Profiles.
    #[error("cannot read the profile: {problem}")]
    BadProfile { problem: String },

    // Running.
    #[error("no memory for {what}: {cause}")]
    OutOfMemory { what: String, cause: crate::memory::Shortage },
    #[error("cannot start {threads} threads; ask for 1 to {limit}, or fewer if the system refuses")]
    BadThreads { threads: usize, limit: usize },
    #[error("there is no program {entry}; the executable has programs 0..{entries}")]
    NoSuchEntry { entry: usize, entries: usize },
    #[error("`{name}` is not part of this executable; make it on the same graph, before compiling")]
    UnknownHandle { name: DebugName },
    #[error("{tensor} takes {needed}, but the host gave {len} elements of type {dtype}")]
    BadHostData { tensor: TensorInfo, needed: String, dtype: DType, len: usize },
    #[error("no slice is bound to {variable}; pass one to `run_with`")]
    Unbound { variable: TensorInfo },
    #[error("stream `{name}` is not connected; connect a buffer or a callback before running")]
    Unconnected { name: DebugName },
    #[error("the callback of stream `{name}` failed: {cause}")]
    StreamFailed { name: DebugName, cause: CodeletError },
    #[error("extent `{name}` is {count}, but must be from 0 to {capacity}")]
    ExtentOutOfRange { name: DebugName, count: i128, capacity: usize },
    #[error("`{set}` failed in {codelet} on tile {tile}: {cause}")]
    VertexFailed { set: DebugName, codelet: String, tile: usize, cause: CodeletError },
    #[error("`{set}` panicked in {codelet} on tile {tile}: {message}")]
    VertexPanicked { set: DebugName, codelet: String, tile: usize, message: String },
    #[error("the switch on {tensor} has no case for {value}")]
    NoCase { tensor: TensorInfo, value: i128 },
    #[error("the program aborted: {message}")]
    Aborted { message: String },
    #[error("cannot print a tensor: {0}")]
    Print(std::io::Error),
    #[error(transparent)]
    Kernel(#[from] kernels::Error),
}
