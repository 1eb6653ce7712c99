//! What things cost on a target. Planners and the profile both count with these.

use kernels::DType;

use crate::Target;

/// # Costs
///
/// A step is an exchange that brings each tile the inputs it lacks, any local copies, its vertices
/// one after another, and an exchange that takes home the outputs which live elsewhere. Each phase
/// lasts as long as its slowest tile, and one with nothing to do costs nothing. A planner that adds
/// these up gets the cycles that the profile will show.
///
/// ```
/// use tilegraph::{DType, Target};
/// let mk2 = Target::mk2();
/// assert_eq!(mk2.exchange_cycles(400, 4004) - mk2.exchange_cycles(4, 4), 1000);
/// assert_eq!(mk2.peak_macs_per_cycle(DType::F16, DType::F16), 64.0);
/// ```
impl Target {
    /// The bytes that a tile can send, and at the same time receive, in a cycle.
    pub fn exchange_bytes_per_cycle(&self) -> usize {
        self.figures.exchange_bytes_per_cycle
    }

    /// The cycles that the tiles of a chip take to synchronise.
    pub fn sync_cycles(&self) -> u64 {
        self.figures.sync_cycles
    }

    /// The cycles that the tiles of all the chips take to synchronise, with each other or the host.
    pub fn global_sync_cycles(&self) -> u64 {
        self.figures.sync_cycles + self.figures.global_sync_cycles
    }

    /// An exchange within chips, its sync and start included, given the most bytes that any tile
    /// sends and that any receives. Bytes that go to many tiles are sent once.
    pub fn exchange_cycles(&self, sent: u64, received: u64) -> u64 {
        self.exchange_cycles_between_chips(sent, received, 0)
    }

    /// Like [`exchange_cycles`](Self::exchange_cycles), where the busiest chip also sends, or
    /// receives, `link_bytes` over its links. Links and tiles work at the same time.
    pub fn exchange_cycles_between_chips(&self, sent: u64, received: u64, link_bytes: u64) -> u64 {
        let (sync, transfer) = self.sync_and_transfer(sent.max(received), link_bytes);
        sync.saturating_add(transfer)
    }

    /// Copying `bytes` within a tile, in contiguous runs of `run_bytes`.
    pub fn copy_cycles(&self, bytes: u64, run_bytes: u64) -> u64 {
        let rate = run_bytes.clamp(1, self.figures.copy_bytes_per_cycle);
        if bytes == 0 {
            0
        } else {
            bytes.div_ceil(rate).saturating_add(self.figures.copy_start_cycles)
        }
    }

    /// The cycles of vector work that takes `cycles` on an IPU, whose data path is 8 bytes wide. This
    /// CPU's own estimates stay as they are.
    pub fn vector_cycles(&self, cycles: f64) -> f64 {
        if self.follows_cpu() { cycles } else { cycles * 8.0 / self.figures.vector_bytes as f64 }
    }

    /// The outputs that a tile's matrix unit works on at once, for these operands and partials.
    pub fn matrix_units(&self, data: DType, partials: DType) -> usize {
        match (data.size(), partials.size()) {
            (..=2, ..=2) => self.figures.matrix_units_half,
            (..=2, _) => self.figures.matrix_units_mixed,
            _ => self.figures.matrix_units_float,
        }
    }

    /// The elements of the inner dimension that the matrix unit holds for each of its outputs.
    pub fn matrix_inner(&self, data: DType) -> usize {
        (self.figures.matrix_inner_bytes / data.size().max(2)).max(1)
    }

    /// Loading the matrix unit with a stationary block of inner elements by outputs.
    pub fn matrix_load_cycles(&self, data: DType, partials: DType) -> u64 {
        let bytes = self.figures.matrix_inner_bytes * self.matrix_units(data, partials);
        (bytes as u64).div_ceil(self.figures.matrix_load_bytes_per_cycle)
    }

    /// Streaming one row past the stationary block, with all the workers busy.
    pub fn matrix_row_cycles(&self, data: DType) -> u64 {
        match data.size() {
            1 if self.multiplies_bytes(data) => self.row_cycles_of_bytes(data),
            ..=2 => self.figures.matrix_row_cycles_half,
            _ => self.figures.matrix_row_cycles_float,
        }
    }

    /// Whether the matrix unit takes this type of one byte as it is. Otherwise a tile widens it to 16 bits.
    pub fn multiplies_bytes(&self, data: DType) -> bool {
        self.row_cycles_of_bytes(data) > 0
    }

    fn row_cycles_of_bytes(&self, data: DType) -> u64 {
        if data.is_fp8() {
            self.figures.matrix_row_cycles_fp8
        } else {
            self.figures.matrix_row_cycles_int8
        }
    }

    /// The multiply-accumulates that one tile does in a cycle at best.
    pub fn peak_macs_per_cycle(&self, data: DType, partials: DType) -> f64 {
        let block = self.matrix_inner(data) * self.matrix_units(data, partials);
        block as f64 / self.matrix_row_cycles(data) as f64
    }

    /// The two parts of an exchange, given the bytes of its busiest tile and busiest chip's links.
    pub(crate) fn sync_and_transfer(&self, tile_bytes: u64, link_bytes: u64) -> (u64, u64) {
        let sync = match (tile_bytes, link_bytes) {
            (0, 0) => return (0, 0),
            (_, 0) => self.sync_cycles(),
            _ => self.global_sync_cycles(),
        };
        let link = self.cycles_at(link_bytes, self.figures.link_bytes_per_second);
        let transfer = tile_bytes.div_ceil(self.exchange_bytes_per_cycle() as u64).max(link);
        (sync, transfer.saturating_add(self.figures.exchange_start_cycles))
    }

    /// The cycles that `bytes` take at a rate that does not follow the clock.
    pub(crate) fn cycles_at(&self, bytes: u64, bytes_per_second: u64) -> u64 {
        let cycles =
            (u128::from(bytes) * u128::from(self.clock_hz())).div_ceil(bytes_per_second.into());
        cycles.try_into().unwrap_or(u64::MAX)
    }
}
