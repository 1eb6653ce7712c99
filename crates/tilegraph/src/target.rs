//! The machines that a graph can be planned for.

use std::fmt;
use std::str::FromStr;

use kernels::{DType, SimdLevel};

use crate::{Error, Result};

/// Enough pieces to keep 64 cores evenly busy.
const HOST_TILES: usize = 256;
const MAX_TILES: usize = 1 << 22;

/// A machine of tiles: how many there are, how much each holds, and how fast it works.
///
/// The operation libraries plan for the target. The result is always computed on the CPU that
/// runs the program, so every target gives the same answer, to rounding.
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
    name: &'static str,
    chips: usize,
    tiles_per_chip: usize,
    bytes_per_tile: Option<usize>,
    clock_hz: u64,
    workers: usize,
    vector_bytes: usize,
    exchange_bytes_per_cycle: usize,
    sync_cycles: u64,
    /// For 16-bit data with 16-bit partials, 16-bit data with f32 partials, and f32 data.
    matrix_units: [usize; 3],
    simd: SimdLevel,
}

impl Target {
    /// This machine's CPU. A tile is a piece of work for one thread at a time: it has no capacity
    /// to overflow, and plans do not depend on the number of threads.
    pub fn host() -> Self {
        Self {
            name: "host",
            tiles_per_chip: HOST_TILES,
            bytes_per_tile: None,
            clock_hz: 3_000_000_000,
            workers: 1,
            // A cache line, so that two threads seldom write the same one.
            vector_bytes: 64,
            exchange_bytes_per_cycle: 16,
            ..Self::mk2()
        }
    }

    /// Graphcore's Mk1 IPU (GC2): 1216 tiles of 256 KiB.
    pub fn mk1() -> Self {
        Self {
            name: "mk1",
            tiles_per_chip: 1216,
            bytes_per_tile: Some(262_144),
            clock_hz: 1_600_000_000,
            matrix_units: [8, 8, 8],
            ..Self::mk2()
        }
    }

    /// Graphcore's Mk2 IPU (GC200): 1472 tiles of 624 KiB.
    pub fn mk2() -> Self {
        Self {
            name: "mk2",
            chips: 1,
            tiles_per_chip: 1472,
            bytes_per_tile: Some(638_976),
            clock_hz: 1_330_000_000,
            workers: 6,
            vector_bytes: 8,
            exchange_bytes_per_cycle: 4,
            sync_cycles: 125,
            matrix_units: [16, 8, 16],
            simd: SimdLevel::detect(),
        }
    }

    /// Graphcore's Bow IPU: a Mk2 at 1.85 GHz.
    pub fn bow() -> Self {
        Self { name: "bow", clock_hz: 1_850_000_000, ..Self::mk2() }
    }

    /// The IPU of Graphcore's C600 card: the tiles of a Mk2 at 1.5 GHz.
    pub fn c600() -> Self {
        Self { name: "c600", clock_hz: 1_500_000_000, ..Self::mk2() }
    }

    /// The same machine with this many chips.
    pub fn with_chips(self, chips: usize) -> Result<Self> {
        Self { chips, ..self }.checked()
    }

    /// The same machine with this many tiles on each chip.
    pub fn with_tiles_per_chip(self, tiles_per_chip: usize) -> Result<Self> {
        Self { tiles_per_chip, ..self }.checked()
    }

    /// The same machine, with results computed by this CPU's `simd` instructions and not its best.
    pub fn with_simd(self, simd: SimdLevel) -> Self {
        Self { simd, ..self }
    }

    fn checked(self) -> Result<Self> {
        let Self { chips, tiles_per_chip, .. } = self;
        match chips.checked_mul(tiles_per_chip) {
            Some(1..=MAX_TILES) => Ok(self),
            _ => Err(Error::BadTileCount { chips, tiles_per_chip, limit: MAX_TILES }),
        }
    }

    /// The name that the target parses from.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Whether this is the CPU itself, where all tiles share one memory.
    pub fn is_host(&self) -> bool {
        self.bytes_per_tile.is_none()
    }

    /// The number of chips.
    pub fn chips(&self) -> usize {
        self.chips
    }

    /// The tiles on each chip. Chip `i` has the `i`th run of this many.
    pub fn tiles_per_chip(&self) -> usize {
        self.tiles_per_chip
    }

    /// The tiles on all the chips.
    pub fn tiles(&self) -> usize {
        self.chips * self.tiles_per_chip
    }

    /// The memory of each tile. The host has no such limit.
    pub fn bytes_per_tile(&self) -> Option<usize> {
        self.bytes_per_tile
    }

    /// Tile cycles in a second. The host's figure is nominal.
    pub fn clock_hz(&self) -> u64 {
        self.clock_hz
    }

    /// The hardware threads that take turns on a tile.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// The elements in one vector, which is the grain that work and mappings are cut at.
    pub fn vector_width(&self, dtype: DType) -> usize {
        (self.vector_bytes / dtype.size()).max(1)
    }

    /// The bytes that a tile can send, and receive, in a cycle.
    pub fn exchange_bytes_per_cycle(&self) -> usize {
        self.exchange_bytes_per_cycle
    }

    /// The cycles that the tiles of a chip take to synchronise.
    pub fn sync_cycles(&self) -> u64 {
        self.sync_cycles
    }

    /// The outputs that a tile's matrix unit works on at once, for these operands and partials.
    pub fn matrix_units(&self, data: DType, partials: DType) -> usize {
        match (data.size(), partials.size()) {
            (..=2, ..=2) => self.matrix_units[0],
            (..=2, _) => self.matrix_units[1],
            _ => self.matrix_units[2],
        }
    }

    /// The instructions that compute the results on this CPU.
    pub fn simd(&self) -> SimdLevel {
        self.simd
    }

    /// The least share of a linearly mapped tensor that is worth a tile of its own.
    pub(crate) fn min_bytes_per_tile(&self) -> usize {
        if self.is_host() { 32 << 10 } else { 128 }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::host(), Self::mk1(), Self::mk2(), Self::bow(), Self::c600()];
        let found = known.into_iter().find(|target| target.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Error::UnknownTarget { name: name.into() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.chips {
            1 => write!(f, "{} ({} tiles)", self.name, self.tiles_per_chip),
            chips => write!(f, "{} ({chips} chips of {} tiles)", self.name, self.tiles_per_chip),
        }
    }
}
