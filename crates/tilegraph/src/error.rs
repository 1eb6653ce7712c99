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
    #[non_exhaustive]
    UnknownTarget { name: String },
    #[error("a target has from 1 to {limit} tiles in all, not {chips} chips of {tiles_per_chip}")]
    #[non_exhaustive]
    BadTileCount { chips: usize, tiles_per_chip: usize, limit: usize },
    #[error("{file}, line {line}: {problem}")]
    #[non_exhaustive]
    BadTargetFile { file: String, line: usize, problem: String },
    #[error("cannot read the target file {}: {cause}", path.display())]
    #[non_exhaustive]
    UnreadableTarget { path: std::path::PathBuf, cause: std::io::Error },

    // Views.
    #[error("`{name}`: shape {shape:?} has more than {limit} elements; make it smaller")]
    #[non_exhaustive]
    TooLarge { name: DebugName, shape: Vec<usize>, limit: usize },
    #[error("{tensor} has no dimension {dim}")]
    #[non_exhaustive]
    NoSuchDim { tensor: TensorInfo, dim: usize },
    #[error("{range:?} is not a range within dimension {dim} of {tensor}")]
    #[non_exhaustive]
    SliceOutOfRange { tensor: TensorInfo, dim: usize, range: Range<usize> },
    #[error("index {index} is past the end of dimension {dim} of {tensor}")]
    #[non_exhaustive]
    IndexOutOfRange { tensor: TensorInfo, dim: usize, index: usize },
    #[error("flat position {position} is past the end of {tensor}")]
    #[non_exhaustive]
    PositionOutOfRange { tensor: TensorInfo, position: usize },
    #[error("{op}: dimensions {dims:?} do not suit {tensor}: {rule}")]
    #[non_exhaustive]
    BadDims { op: &'static str, tensor: TensorInfo, dims: Vec<usize>, rule: &'static str },
    #[error("cannot reshape {tensor} to {shape:?}: the number of elements must stay the same")]
    #[non_exhaustive]
    BadReshape { tensor: TensorInfo, shape: Vec<usize> },
    #[error("cannot broadcast {tensor} to {shape:?}: from the right, each size must match or be 1")]
    #[non_exhaustive]
    BadBroadcast { tensor: TensorInfo, shape: Vec<usize> },
    #[error("cannot subsample dimension {dim} of {tensor} with step 0; the least step is 1")]
    #[non_exhaustive]
    ZeroStep { tensor: TensorInfo, dim: usize },
    #[error("concat needs at least one tensor")]
    #[non_exhaustive]
    EmptyConcat,
    #[error(
        "cannot join {first} and {other} along dimension {dim}: types and other sizes must match"
    )]
    #[non_exhaustive]
    BadConcat { first: TensorInfo, other: TensorInfo, dim: usize },
    #[error("cannot reinterpret {tensor} as {dtype}, which has another size; cast it instead")]
    #[non_exhaustive]
    BadReinterpret { tensor: TensorInfo, dtype: DType },
    #[error(
        "{counts} cannot be the extent of dimension {dim} of {tensor}: give one integer, or \
         integers in the shape of some dimensions that lead up to it"
    )]
    #[non_exhaustive]
    BadExtent { tensor: TensorInfo, dim: usize, counts: TensorInfo },
    #[error("cannot join {first} and {other}, whose extents differ; call `without_extents` first")]
    #[non_exhaustive]
    ConcatExtents { first: TensorInfo, other: TensorInfo },

    // Building a graph.
    #[error("{op}: {what} belongs to another graph; use only what this graph made")]
    #[non_exhaustive]
    WrongGraph { op: String, what: String },
    #[error("{op}: {left} and {right} must have the same number of elements")]
    #[non_exhaustive]
    LengthMismatch { op: String, left: TensorInfo, right: TensorInfo },
    #[error("{op}: {tensor} must have type {expected}; cast it first")]
    #[non_exhaustive]
    TypeMismatch { op: String, tensor: TensorInfo, expected: DType },
    #[error("{op} cannot write {tensor}, which holds a constant; write to a clone")]
    #[non_exhaustive]
    WritesConstant { op: String, tensor: TensorInfo },
    #[error("{op} cannot write {tensor}, which shows an element more than once; write to a clone")]
    #[non_exhaustive]
    WritesAliases { op: String, tensor: TensorInfo },
    #[error("cannot copy {from} to {to}, which shares elements with it; copy through a clone")]
    #[non_exhaustive]
    OverlappingCopy { from: TensorInfo, to: TensorInfo },
    #[error("{op}: {tensor} must be a single integer or bool")]
    #[non_exhaustive]
    BadPredicate { op: &'static str, tensor: TensorInfo },
    #[error("the switch on {tensor} has two cases for {value}; keep one")]
    #[non_exhaustive]
    DuplicateCase { tensor: TensorInfo, value: i64 },
    #[error("{op}: {tensor} must be {needed}")]
    #[non_exhaustive]
    BadStorage { op: &'static str, tensor: TensorInfo, needed: &'static str },

    // Tiles.
    #[error("{what}: there is no tile {tile}; this graph has tiles 0..{tiles}")]
    #[non_exhaustive]
    NoSuchTile { what: String, tile: usize, tiles: usize },
    #[error("{range:?} is not a range of at least one of this graph's {tiles} tiles")]
    #[non_exhaustive]
    BadTileRange { range: Range<usize>, tiles: usize },
    #[error(
        "branches {} and {} of a parallel program both use tile {tile}, to compute or to hold an \
         operand; give each its own tiles, and copy between them before or after",
        branches[0],
        branches[1]
    )]
    #[non_exhaustive]
    BranchesShareTile { branches: [usize; 2], tile: usize },
    #[error("`{set}` uses {variable}, which is off chip; copy it to a tensor on the tiles first")]
    #[non_exhaustive]
    OffChipOperand { set: DebugName, variable: TensorInfo },
    #[error(
        "{tensor} cannot be kept off chip, since `{target}` has no DRAM; give its target file a \
         `dram_bytes_per_second`"
    )]
    #[non_exhaustive]
    NoDram { tensor: TensorInfo, target: String },
    #[error("there are {replicas} replicas, but there must be from 1 to {limit}")]
    #[non_exhaustive]
    BadReplicaCount { replicas: usize, limit: usize },
    #[error("there is no chip {chip}; the target has chips 0..{chips}")]
    #[non_exhaustive]
    NoSuchChip { chip: usize, chips: usize },
    #[error(
        "{tensor} lies on tile {tile}, outside this virtual graph's {range:?}; copy it in first"
    )]
    #[non_exhaustive]
    OutsideVirtualGraph { tensor: TensorInfo, tile: usize, range: Range<usize> },
    #[error(
        "{op}: {tensor} has elements on no tile; give it a tile mapping, with `map_linearly` if \
         any will do"
    )]
    #[non_exhaustive]
    Unmapped { op: String, tensor: TensorInfo },
    #[error("a tile mapping of {len} positions does not fit {tensor}")]
    #[non_exhaustive]
    MappingLength { tensor: TensorInfo, len: usize },
    #[error("bad tile mapping of shape {shape:?}: {problem}")]
    #[non_exhaustive]
    BadMapping { shape: Vec<usize>, problem: String },

    // Vertices.
    #[error("`{set}`: codelet {codelet} has the fields {fields:?}, but was given {given} tensors")]
    #[non_exhaustive]
    FieldCount { set: DebugName, codelet: String, fields: Vec<String>, given: usize },
    #[error("codelet {codelet} has {fields} fields; the limit is {limit}")]
    #[non_exhaustive]
    TooManyFields { codelet: String, fields: usize, limit: usize },
    #[error("{op}: {tensor} has more than {MAX_RANK} dimensions; merge some with `flatten_dims`")]
    #[non_exhaustive]
    FieldRank { op: String, tensor: TensorInfo },
    #[error(
        "{op}: each extent of {tensor} must be a single count that shortens one dimension (of a \
         contiguous field, the first); cut the work with `Region::split_strided`"
    )]
    #[non_exhaustive]
    FieldExtent { op: String, tensor: TensorInfo },
    #[error("codelet {codelet} asked for {request}, but {problem}")]
    #[non_exhaustive]
    FieldMisuse { codelet: String, request: String, problem: &'static str },

    // Compiling.
    #[error(
        "`{set}`: {writer} writes elements of {variable} that {other} also uses; give them \
         separate elements or compute sets, or use one in-out field"
    )]
    #[non_exhaustive]
    Race { set: DebugName, variable: TensorInfo, writer: String, other: String },
    #[error("{op} writes {variable}, which is bound as an input; bind it as an output")]
    #[non_exhaustive]
    WritesInput { op: String, variable: TensorInfo },
    #[error("the program has more than {limit} {what}; make it smaller or split it")]
    #[non_exhaustive]
    ProgramTooLarge { what: &'static str, limit: usize },

    #[error("{0}")]
    TileOverflow(Box<crate::profile::Overflow>),

    // Profiles.
    #[error("cannot read the profile: {problem}")]
    #[non_exhaustive]
    BadProfile { problem: String },

    // Running.
    #[error("no memory for {what}: {cause}")]
    #[non_exhaustive]
    OutOfMemory { what: String, cause: crate::memory::Shortage },
    #[error("cannot start {threads} threads; ask for 1 to {limit}, or fewer if the system refuses")]
    #[non_exhaustive]
    BadThreads { threads: usize, limit: usize },
    #[error("there is no program {program}; the executable has programs 0..{programs}")]
    #[non_exhaustive]
    NoSuchProgram { program: usize, programs: usize },
    #[error("`{name}` is not part of this executable; make it on the same graph, before compiling")]
    #[non_exhaustive]
    UnknownHandle { name: DebugName },
    #[error("{tensor} takes {needed}, but the host gave {len} elements of type {dtype}")]
    #[non_exhaustive]
    BadHostData { tensor: TensorInfo, needed: String, dtype: DType, len: usize },
    #[error("no slice is bound to {variable}; pass one to `run_with`")]
    #[non_exhaustive]
    Unbound { variable: TensorInfo },
    #[error("stream `{name}` is not connected; connect a buffer or a callback before running")]
    #[non_exhaustive]
    Unconnected { name: DebugName },
    #[error("the callback of stream `{name}` failed: {cause}")]
    #[non_exhaustive]
    StreamFailed { name: DebugName, cause: CodeletError },
    #[error("extent `{name}` is {count}, but must be from 0 to {capacity}")]
    #[non_exhaustive]
    ExtentOutOfRange { name: DebugName, count: i128, capacity: usize },
    #[error("`{set}` failed in {codelet} on tile {tile}: {cause}")]
    #[non_exhaustive]
    VertexFailed { set: DebugName, codelet: String, tile: usize, cause: CodeletError },
    #[error("`{set}` panicked in {codelet} on tile {tile}: {message}")]
    #[non_exhaustive]
    VertexPanicked { set: DebugName, codelet: String, tile: usize, message: String },
    #[error("the switch on {tensor} has no case for {value}")]
    #[non_exhaustive]
    NoCase { tensor: TensorInfo, value: i128 },
    #[error("the run was cancelled")]
    Cancelled,
    #[error("the program aborted: {message}")]
    #[non_exhaustive]
    Aborted { message: String },
    #[error("cannot print a tensor: {0}")]
    Print(std::io::Error),
    #[error(transparent)]
    Kernel(#[from] kernels::Error),
}
