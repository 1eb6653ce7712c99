//! The device model: will a program fit, what will it cost, and why.
//!
//! A [`Profile`] is counted from the very vertices and mappings that the engine runs, with the
//! [costs](crate::Target#costs) of the target. Its figures are modelled, not measured on hardware.
//!
//! ```
//! use tilegraph::{DType, Graph, Program, Target};
//!
//! let mut graph = Graph::new(Target::mk2());
//! let x = graph.add_variable(DType::F32, [100], "x")?;
//! let y = graph.add_variable(DType::F32, [100], "y")?;
//! graph.map_to_tile(&x, 0)?;
//! graph.map_to_tile(&y, 1)?;
//! let executable = graph.compile(Program::repeat(3, Program::copy(&x, &y)?))?;
//!
//! let profile = executable.profile();
//! assert_eq!(profile.exchange_bytes(), 3 * 400);
//! assert_eq!(profile.cycles().total(), 3 * graph.target().exchange_cycles(400, 400));
//! println!("{profile}");
//! # Ok::<(), tilegraph::Error>(())
//! ```

mod build;
mod comparison;
mod findings;
mod join;
mod json;
mod layers;
mod memory;
mod overflow;
mod owners;
mod records;
mod sets;
mod steps;
mod summary;
mod tally;
mod text;
mod timeline;
mod traffic;
mod transfers;
mod tree;

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

pub(crate) use build::Analysis;
pub use comparison::Comparison;
pub use findings::{Finding, FindingKind};
pub use layers::{Label, Layer, Phase};
pub use overflow::Overflow;
pub use records::{
    Block, BlockKind, Cycles, Event, Exchange, Measured, Memory, Step, StepKind, TilePeak, Variable,
};
pub use tally::Tally;

use crate::Target;

/// The memory, exchange and cycles of an [`Executable`](crate::Executable) on its target.
///
/// Totals are for one run of each of its programs. A repeat counts its body that many times, a
/// while loop counts one pass, a branch counts its dearest case, and tensors with run-time extents
/// count at full capacity. Memory covers every case of every branch.
///
/// It prints as a summary, which `{:#}` extends to every step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile(Contents);

/// Apart from [`Profile`], so that nothing is deserialised without being checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Contents {
    version: u32,
    target: Target,
    #[serde(default = "one")]
    replicas: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    samples: Option<usize>,
    #[serde(default)]
    labels: Vec<Label>,
    findings: Vec<Finding>,
    blocks: Vec<Block>,
    events: Vec<Event>,
    steps: Vec<Step>,
    variables: Vec<Variable>,
    tiles: Vec<TilePeak>,
}

fn one() -> usize {
    1
}

impl Profile {
    /// The machine that is modelled.
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// The number of [equal machines](crate::Graph::set_replicas). Every figure is that of one.
    pub fn replicas(&self) -> usize {
        self.0.replicas
    }

    /// The same, knowing that its programs take this many samples, over all the replicas.
    #[must_use]
    pub fn with_samples(mut self, samples: usize) -> Self {
        self.0.samples = Some(samples);
        self
    }

    /// The samples that its programs take, if that was [given](Self::with_samples).
    pub fn samples(&self) -> Option<usize> {
        self.0.samples
    }

    /// Those samples over its [seconds](Self::seconds), on a tile machine.
    pub fn samples_per_second(&self) -> Option<f64> {
        let samples =
            self.samples().filter(|_| !self.target().is_host() && self.seconds() > 0.0)?;
        Some(samples as f64 / self.seconds())
    }

    /// The labels that [events](Event::label) refer to.
    pub fn labels(&self) -> &[Label] {
        &self.0.labels
    }

    /// Whether every tile has the memory that it needs.
    pub fn fits(&self) -> bool {
        self.target()
            .bytes_per_tile()
            .is_none_or(|capacity| self.max_tile_memory().total() <= capacity as u64)
    }

    /// The bytes that are kept in the chips' DRAM.
    pub fn off_chip_bytes(&self) -> u64 {
        sum(self.variables().iter().map(|variable| variable.off_chip_bytes))
    }

    /// What is worth a look: any overflow and uneven memory, then steps by the cycles at stake.
    pub fn findings(&self) -> &[Finding] {
        &self.0.findings
    }

    /// The distinct steps. One that runs in several places is here once.
    pub fn steps(&self) -> &[Step] {
        &self.0.steps
    }

    /// The timeline: each place where a step runs, in the order of the programs' text with calls
    /// expanded. A loop's body is here once.
    pub fn events(&self) -> &[Event] {
        &self.0.events
    }

    /// The programs, loops, branches and calls around the events, each before those inside it.
    pub fn blocks(&self) -> &[Block] {
        &self.0.blocks
    }

    /// The block of each program, in the order in which they were compiled.
    pub fn programs(&self) -> impl Iterator<Item = &Block> {
        self.blocks().iter().filter(|block| block.kind == BlockKind::Program)
    }

    /// The variables and constants that take memory, in the order in which they were made.
    pub fn variables(&self) -> &[Variable] {
        &self.0.variables
    }

    /// Each tile at its own fullest.
    pub fn tiles(&self) -> &[TilePeak] {
        &self.0.tiles
    }

    /// The cycles of one run of each program.
    pub fn cycles(&self) -> Cycles {
        self.programs().fold(Cycles::default(), |sum, program| sum.plus(program.cycles))
    }

    /// Those cycles at the target's clock.
    pub fn seconds(&self) -> f64 {
        self.cycles().total() as f64 / self.target().clock_hz() as f64
    }

    /// The bytes that tiles receive from other tiles in that time.
    pub fn exchange_bytes(&self) -> u64 {
        sum(self.steps().iter().map(|step| step.exchange_bytes().saturating_mul(step.executions)))
    }

    /// The bytes that chips receive from other chips in that time.
    pub fn link_bytes(&self) -> u64 {
        sum(self.steps().iter().map(|step| step.link_bytes().saturating_mul(step.executions)))
    }

    /// Each tile's own peak, summed over the tiles.
    pub fn total_memory(&self) -> Memory {
        self.tiles().iter().fold(Memory::default(), |sum, tile| sum.plus(tile.memory))
    }

    /// The lowest tile with the highest peak.
    pub fn fullest_tile(&self) -> usize {
        let peaks = self.tiles().iter().enumerate();
        peaks.min_by_key(|(_, peak)| Reverse(peak.memory.total())).map_or(0, |(tile, _)| tile)
    }

    /// The memory of that tile at its peak.
    pub fn max_tile_memory(&self) -> Memory {
        self.tiles()[self.fullest_tile()].memory
    }

    /// The memory of every tile during one of the [events](Self::events), if there is such an event.
    pub fn memory_at(&self, event: usize) -> Option<Vec<Memory>> {
        let step = &self.steps()[self.events().get(event)?.step];
        let fixed = |peak: &TilePeak| Memory { temporaries: 0, buffers: 0, ..peak.memory };
        let mut tiles: Vec<Memory> = self.tiles().iter().map(fixed).collect();
        let live = self.variables().iter().filter(|v| !v.always_live && v.is_live_at(event));
        for (tile, bytes) in live.flat_map(|variable| variable.bytes.iter()) {
            tiles[tile].temporaries = tiles[tile].temporaries.saturating_add(bytes);
        }
        step.buffers.iter().for_each(|(tile, bytes)| tiles[tile].buffers = bytes);
        Some(tiles)
    }

    /// The variables that are live on `tile` at its peak, largest first, with their bytes there.
    pub fn variables_on(&self, tile: usize) -> Vec<(&Variable, u64)> {
        let event = self.tiles().get(tile).and_then(|peak| peak.event);
        let live = |v: &&Variable| event.map_or(v.always_live, |event| v.is_live_at(event));
        let mut found: Vec<_> =
            self.variables().iter().filter(live).map(|v| (v, v.bytes.get(tile))).collect();
        found.retain(|&(_, bytes)| bytes > 0);
        found.sort_by_key(|&(_, bytes)| Reverse(bytes));
        found
    }
}

/// Counts stop at the greatest value: loops can nest, and codelets estimate, without limit.
fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
