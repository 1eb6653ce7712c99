//! The rows of a profile's tables.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Tally, sum};

/// Cycles by what the machine spends them on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cycles {
    /// Synchronising before each exchange.
    pub sync: u64,
    /// Moving data between tiles and chips.
    pub exchange: u64,
    /// Moving data within tiles: copies, and the gathers of fields.
    pub copy: u64,
    /// Running vertices.
    pub compute: u64,
    /// Moving streams to and from the host.
    pub host: u64,
    /// Moving tensors to and from a chip's DRAM.
    #[serde(default)]
    pub dram: u64,
}

impl Cycles {
    /// Each kind with its name.
    pub fn kinds(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let Self { sync, exchange, copy, compute, host, dram } = *self;
        ["sync", "exchange", "copy", "compute", "host", "dram"]
            .into_iter()
            .zip([sync, exchange, copy, compute, host, dram])
    }

    /// All the kinds together.
    pub fn total(&self) -> u64 {
        sum(self.kinds().map(|kind| kind.1))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub(super) fn times(self, count: u64) -> Self {
        self.combine(self, |cycles, _| cycles.saturating_mul(count))
    }

    fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            sync: each(self.sync, other.sync),
            exchange: each(self.exchange, other.exchange),
            copy: each(self.copy, other.copy),
            compute: each(self.compute, other.compute),
            host: each(self.host, other.host),
            dram: each(self.dram, other.dram),
        }
    }
}

/// Bytes by what they hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// Constants, and variables that the host reaches or that keep their values between runs.
    pub always_live: u64,
    /// The other variables, while they are live.
    pub temporaries: u64,
    /// One step's operands from and for other tiles, and its gathered fields.
    pub buffers: u64,
    /// The addresses, sizes and arguments of vertices.
    pub vertex_state: u64,
    /// Codelets, exchanges and the starting of steps.
    pub code: u64,
    /// Stacks and run-time support.
    pub reserved: u64,
}

impl Memory {
    /// Each kind with its name.
    pub fn kinds(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let Self { always_live, temporaries, buffers, vertex_state, code, reserved } = *self;
        ["always live", "temporaries", "buffers", "vertex state", "code", "reserved"]
            .into_iter()
            .zip([always_live, temporaries, buffers, vertex_state, code, reserved])
    }

    /// All the kinds together.
    pub fn total(&self) -> u64 {
        let Self { always_live, temporaries, buffers, vertex_state, code, reserved } = *self;
        sum([always_live, temporaries, buffers, vertex_state, code, reserved])
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            always_live: self.always_live.saturating_add(other.always_live),
            temporaries: self.temporaries.saturating_add(other.temporaries),
            buffers: self.buffers.saturating_add(other.buffers),
            vertex_state: self.vertex_state.saturating_add(other.vertex_state),
            code: self.code.saturating_add(other.code),
            reserved: self.reserved.saturating_add(other.reserved),
        }
    }
}

/// One tile at its fullest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TilePeak {
    /// What it holds then. Only the temporaries and buffers differ at other times.
    pub memory: Memory,
    /// The first event that fills it so, unless it never holds a temporary or a buffer.
    pub event: Option<usize>,
}

/// A variable or constant, and the memory that it takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variable {
    /// Its name, inside the scopes where it was made.
    pub name: String,
    /// The name of its element type.
    pub dtype: String,
    /// Its shape as it was made.
    pub shape: Vec<usize>,
    /// Its bytes on each tile.
    pub bytes: Tally,
    /// Whether it takes that memory all the time.
    pub always_live: bool,
    /// If not, the ascending ranges of events during which it does.
    pub live: Vec<Range<usize>>,
    /// Whether it is a [shared tensor](crate::SharedTensor), which other executables may have too.
    #[serde(default)]
    pub shared: bool,
    /// Its bytes in the chips' DRAM. If there are any, it has none on a tile.
    #[serde(default)]
    pub off_chip_bytes: u64,
}

impl Variable {
    /// Whether it takes memory during this event.
    pub fn is_live_at(&self, event: usize) -> bool {
        let next = self.live.get(self.live.partition_point(|span| span.end <= event));
        self.always_live || next.is_some_and(|span| span.contains(&event))
    }
}

/// One exchange between tiles. If nothing moves, it costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exchange {
    /// The bytes that each tile sends. An element counts once however many tiles receive it.
    pub sent: Tally,
    /// The bytes that each tile receives. An element counts once however often the tile uses it.
    pub received: Tally,
    /// The bytes that each chip sends over its links, once for each chip that receives them.
    pub link_sent: Tally,
    /// The bytes that each chip receives over its links.
    pub link_received: Tally,
    /// Its sync and its transfer.
    pub cycles: Cycles,
}

/// What a step is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepKind {
    /// A compute set.
    Compute,
    /// A copy between tensors.
    Copy,
    /// The sending of a loop's or a branch's predicate to every tile.
    Predicate,
    /// A batch of a stream, or a printed tensor.
    Host,
    /// An explicit sync.
    Sync,
    /// A copy to or from DRAM.
    OffChip,
    /// A collective between replicas.
    Collective,
}

/// Something that the whole machine does, and what it costs each time.
///
/// Its phases are `inputs`, local copies, vertices and `outputs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// The compute set's name, or a description.
    pub name: String,
    /// What it is.
    pub kind: StepKind,
    /// Each codelet's name, with its number of vertices.
    pub codelets: Vec<(String, usize)>,
    /// The cycles of one execution.
    pub cycles: Cycles,
    /// How often it counts in the profile's totals.
    pub executions: u64,
    /// The exchange that brings operands to the vertices, or a copy's source to its destination.
    pub inputs: Exchange,
    /// The bytes that each tile copies within itself.
    pub copied: Tally,
    /// The cycles of each tile's vertices.
    pub compute: Tally,
    /// The exchange that takes results to the tiles where they live.
    pub outputs: Exchange,
    /// The bytes that each tile needs only during the step.
    pub buffers: Tally,
    /// The bytes that go to or come from the host.
    pub host_bytes: u64,
    /// Whether it has run-time extents, so that it may do less than is counted.
    pub has_extents: bool,
    /// Its time on this CPU, in all the places where it ran.
    pub measured: Option<Measured>,
    /// The tiles that it may use: those of its virtual graph, or of the chips between which it moves data.
    #[serde(default)]
    pub tiles: Range<usize>,
    /// The arithmetic of its products and convolutions, with two for each multiply-accumulate.
    #[serde(default)]
    pub operations: u64,
    /// The cycles that one tile would take over those at its peak for their type.
    #[serde(default)]
    pub cycles_at_peak: u64,
}

impl Step {
    pub(super) fn new(name: String, kind: StepKind) -> Self {
        Self {
            name,
            kind,
            codelets: Vec::new(),
            cycles: Cycles::default(),
            executions: 0,
            inputs: Exchange::default(),
            copied: Tally::default(),
            compute: Tally::default(),
            outputs: Exchange::default(),
            buffers: Tally::default(),
            host_bytes: 0,
            has_extents: false,
            measured: None,
            tiles: 0..0,
            operations: 0,
            cycles_at_peak: 0,
        }
    }

    /// The cycles of all its executions.
    pub fn total_cycles(&self) -> u64 {
        self.cycles.total().saturating_mul(self.executions)
    }

    /// The bytes that tiles receive from other tiles in one execution.
    pub fn exchange_bytes(&self) -> u64 {
        self.inputs.received.total().saturating_add(self.outputs.received.total())
    }

    /// The bytes that chips receive from other chips in one execution.
    pub fn link_bytes(&self) -> u64 {
        self.inputs.link_received.total().saturating_add(self.outputs.link_received.total())
    }
}

/// One place in the programs where a step runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Its number among the profile's steps.
    pub step: usize,
    /// The cycle at which it first starts. The cases of a branch all start together, as do parallel branches.
    pub start: u64,
    /// How often it counts in the totals, which is never in any but the dearest case of a branch.
    pub executions: u64,
    /// The memory in use during it, summed over the tiles.
    pub memory: Memory,
    /// The bytes then on the fullest tile.
    pub max_tile_bytes: u64,
    /// Its number among the profile's [labels](crate::Profile::labels), if its program gave it one.
    #[serde(default)]
    pub label: Option<usize>,
    /// Its time on this CPU.
    pub measured: Option<Measured>,
}

/// What a block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockKind {
    /// One of the executable's programs.
    Program,
    /// A loop that runs this many times.
    Repeat(u64),
    /// A loop with a predicate.
    While,
    /// One case of a branch.
    Case,
    /// A call of a function.
    Call,
    /// Branches that run side by side. Its cycles are the slowest one's.
    Parallel,
    /// One of those branches.
    Branch,
}

/// A piece of control flow around some events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Block {
    /// A description, such as ``call `layer` `` or `repeat 12`.
    pub name: String,
    /// What it is.
    pub kind: BlockKind,
    /// The number of blocks around it.
    pub depth: usize,
    /// The events inside it.
    pub events: Range<usize>,
    /// The cycle at which it first starts. Programs follow one another.
    pub start: u64,
    /// The cycles of one execution, with all the passes of a repeat.
    pub cycles: Cycles,
    /// How often it counts in the totals.
    pub executions: u64,
    /// Its time on this CPU.
    pub measured: Option<Measured>,
}

/// Wall-clock time on this CPU, summed over the runs since
/// [timing](crate::Engine::set_timing) was switched on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measured {
    /// How often it really ran.
    pub executions: u64,
    /// The time of them all.
    pub nanoseconds: u64,
}

impl Measured {
    /// The mean time of one execution.
    pub fn mean_seconds(&self) -> f64 {
        self.nanoseconds as f64 * 1e-9 / self.executions.max(1) as f64
    }

    pub(crate) fn add(&mut self, executions: u64, nanoseconds: u64) {
        self.executions = self.executions.saturating_add(executions);
        self.nanoseconds = self.nanoseconds.saturating_add(nanoseconds);
    }
}
