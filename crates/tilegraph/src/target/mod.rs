//! The machines that a graph can be planned for.

mod cost;
mod figures;
mod file;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use kernels::{DType, SimdLevel};

use self::figures::{Figures, MAX_TILES};
use crate::{Error, Result};

/// A machine of tiles: how many there are, how much each holds, and how fast it works.
///
/// The operation libraries plan for the target. The result is always computed on the CPU that
/// runs the program, so every target gives the same answer, to rounding. Describe another
/// machine in a [file](Self::from_toml).
///
/// ```
/// use tilegraph::Target;
/// let pod = Target::mk2().with_chips(4)?;
/// assert_eq!((pod.tiles(), pod.bytes_per_tile()), (5888, Some(638_976)));
/// assert_eq!("bow".parse::<Target>()?, Target::bow());
/// # Ok::<(), tilegraph::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub(crate) figures: Arc<Figures>,
    simd: SimdLevel,
}

impl Target {
    /// This machine's CPU. A tile is a piece of work for one thread at a time: it has no capacity
    /// to overflow, and results do not depend on the number of threads.
    pub fn host() -> Self {
        Self::new(Figures::host())
    }

    /// Graphcore's Mk1 IPU (GC2): 1216 tiles of 256 KiB.
    pub fn mk1() -> Self {
        Self::new(Figures::mk1())
    }

    /// Graphcore's Mk2 IPU (GC200): 1472 tiles of 624 KiB.
    pub fn mk2() -> Self {
        Self::new(Figures::mk2())
    }

    /// Graphcore's Bow IPU: a Mk2 at 1.85 GHz.
    pub fn bow() -> Self {
        Self::new(Figures::bow())
    }

    /// The IPU of Graphcore's C600 card: the tiles of a Mk2 at 1.5 GHz.
    pub fn c600() -> Self {
        Self::new(Figures::c600())
    }

    /// The targets that [parse](str::parse) from their names.
    pub fn builtin() -> Vec<Self> {
        vec![Self::host(), Self::mk1(), Self::mk2(), Self::bow(), Self::c600()]
    }

    fn new(figures: Figures) -> Self {
        Self { figures: Arc::new(figures), simd: SimdLevel::detect() }
    }

    /// The same machine with this many chips.
    pub fn with_chips(self, chips: usize) -> Result<Self> {
        self.resized(chips, self.tiles_per_chip())
    }

    /// The same machine with this many tiles on each chip.
    pub fn with_tiles_per_chip(self, tiles_per_chip: usize) -> Result<Self> {
        self.resized(self.chips(), tiles_per_chip)
    }

    /// The same machine, with results computed by this CPU's `simd` instructions and not its best.
    pub fn with_simd(self, simd: SimdLevel) -> Self {
        Self { simd, ..self }
    }

    fn resized(&self, chips: usize, tiles_per_chip: usize) -> Result<Self> {
        let figures = Arc::new(Figures { chips, tiles_per_chip, ..(*self.figures).clone() });
        match chips.checked_mul(tiles_per_chip) {
            Some(1..=MAX_TILES) => Ok(Self { figures, simd: self.simd }),
            _ => Err(Error::BadTileCount { chips, tiles_per_chip, limit: MAX_TILES }),
        }
    }

    /// The machine's name. A built-in target parses from it.
    pub fn name(&self) -> &str {
        &self.figures.name
    }

    /// Whether this is the CPU itself, where all tiles share one memory.
    pub fn is_host(&self) -> bool {
        self.figures.shared_memory
    }

    /// Whether a tile must be sent what other tiles hold, so that it matters where tensors lie.
    pub fn has_exchange(&self) -> bool {
        !self.figures.shared_memory
    }

    /// Whether layouts, grains and cycle estimates should suit the vectors and caches of this CPU. If
    /// not they follow the target's own figures, so that its profile is the same on every CPU.
    pub fn follows_cpu(&self) -> bool {
        self.figures.shared_memory
    }

    /// Whether each chip has DRAM, in which tensors can be [kept](crate::Graph::keep_off_chip).
    pub fn has_dram(&self) -> bool {
        self.figures.dram_bytes_per_second > 0
    }

    /// The number of chips.
    pub fn chips(&self) -> usize {
        self.figures.chips
    }

    /// The tiles on each chip. Chip `i` has the `i`th run of this many.
    pub fn tiles_per_chip(&self) -> usize {
        self.figures.tiles_per_chip
    }

    /// The tiles on all the chips.
    pub fn tiles(&self) -> usize {
        self.figures.chips * self.figures.tiles_per_chip
    }

    /// The memory of each tile. The host has no such limit.
    pub fn bytes_per_tile(&self) -> Option<usize> {
        self.has_exchange().then_some(self.figures.bytes_per_tile)
    }

    /// Tile cycles in a second. The host's figure is nominal.
    pub fn clock_hz(&self) -> u64 {
        self.figures.clock_hz
    }

    /// The hardware threads that take turns on a tile.
    pub fn workers(&self) -> usize {
        self.figures.workers
    }

    /// The elements in one vector, which is the grain that work and mappings are cut at.
    pub fn vector_width(&self, dtype: DType) -> usize {
        (self.figures.vector_bytes / dtype.size()).max(1)
    }

    /// The instructions that compute the results on this CPU.
    pub fn simd(&self) -> SimdLevel {
        self.simd
    }

    /// The least share of a linearly mapped tensor of `bytes` that is worth a tile of its own.
    pub(crate) fn min_bytes_per_tile(&self, bytes: usize, host_fineness: usize) -> usize {
        if !self.follows_cpu() {
            return 128;
        }
        // Starting the shares costs as their number, and waiting for the last as their size.
        (128 * bytes.isqrt()).max(64 << 10) / host_fineness.min(8)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::builtin()
            .into_iter()
            .find(|target| target.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Error::UnknownTarget { name: name.into() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figures { name, tiles_per_chip, .. } = &*self.figures;
        match self.chips() {
            1 => write!(f, "{name} ({tiles_per_chip} tiles)"),
            chips => write!(f, "{name} ({chips} chips of {tiles_per_chip} tiles)"),
        }
    }
}
