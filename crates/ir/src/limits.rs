//! How large a graph or a model may be. `docs/limits.md` lists these, and no release lowers one.

/// The dimensions of one value, as in NumPy.
pub(crate) const MAX_RANK: usize = 64;

/// The elements of one value, with each dimension of size 0 counted as 1.
pub(crate) const MAX_ELEMENTS: u64 = 1 << 48;

/// How deep subgraphs and functions nest together, which bounds all recursion over a graph.
pub(crate) const MAX_NESTING: usize = 32;

/// The nodes of a model, with its functions inlined.
pub(crate) const MAX_NODES: usize = 2_000_000;

/// The attributes of one node. No operator has a tenth as many, and looking one up takes a search.
pub(crate) const MAX_ATTRIBUTES: usize = 256;

/// The entries of an input that lists sizes, axes or bounds.
pub(crate) const MAX_LIST: usize = 1 << 16;

/// The bytes of all the values that are worked out ahead of a run for the sake of one constant.
pub(crate) const MAX_KNOWN_BYTES: usize = 1 << 30;

/// The rounds of a loop that is run ahead of the model, because a shape depends on it.
pub(crate) const MAX_KNOWN_ROUNDS: usize = 1 << 20;

/// The rounds of a loop whose shapes change, which is written out round by round.
pub(crate) const MAX_UNROLLED_ROUNDS: usize = 4096;

/// The nodes of subgraphs that one import reads, with each round and each try counted.
pub(crate) const MAX_SUBGRAPH_READS: usize = 2 * MAX_NODES;
