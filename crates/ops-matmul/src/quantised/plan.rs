//! Cutting a quantised product into blocks of rows and of panels. No sum is cut, so no cut changes a bit.

use kernels::internal::PANEL_COLUMNS;
use tilegraph::Graph;

use super::codelet::{Lhs, QuantisedMatMul};

/// Whole tiles of every kernel.
const HOST_ROW_GRAIN: usize = 12;
/// What a block's rows, and its sums, may take and still stay in a core's cache.
const CACHED_BYTES: usize = 192 << 10;
/// With a run-time extent, a host plan also has to suit runs in which these fractions of the rows are live.
const LIVE_FRACTIONS: [usize; 3] = [1, 4, 16];

pub(super) struct Problem<'a> {
    pub(super) codelet: &'a QuantisedMatMul,
    pub(super) shape: [usize; 2],
    pub(super) is_ragged: bool,
    pub(super) memory_proportion: f64,
}

impl Problem<'_> {
    /// The cuts of the rows and of the columns. If there are more blocks than tiles, a tile machine
    /// takes them in several steps.
    pub(super) fn cuts(&self, graph: &Graph) -> [Vec<usize>; 2] {
        let target = graph.target();
        let grains = match target.follows_cpu() {
            true => [
                HOST_ROW_GRAIN,
                if target.simd().lanes() == 16 { 4 * PANEL_COLUMNS } else { PANEL_COLUMNS },
            ],
            false => [1, PANEL_COLUMNS],
        };
        let units = [0, 1].map(|dim| self.shape[dim].div_ceil(grains[dim]));
        let counts = |units: usize| {
            std::iter::successors(Some(1), move |&count| {
                (count < units).then(|| units.min(count + 1 + count / 16))
            })
        };
        let all =
            counts(units[0]).flat_map(|down| counts(units[1]).map(move |across| [down, across]));
        let parts = all.min_by_key(|parts| {
            let block = [0, 1]
                .map(|dim| (units[dim].div_ceil(parts[dim]) * grains[dim]).min(self.shape[dim]));
            if target.follows_cpu() {
                (0, self.host_cycles(graph, block, parts[1]))
            } else {
                self.tile_cost(graph, block, *parts)
            }
        });
        let parts = parts.expect("one block is always a choice");
        [0, 1].map(|dim| {
            let cut = |part: usize| {
                (part as u128 * units[dim] as u128 / parts[dim] as u128) as usize * grains[dim]
            };
            (0..=parts[dim]).map(|part| cut(part).min(self.shape[dim])).collect()
        })
    }

    fn host_cycles(&self, graph: &Graph, [rows, columns]: [usize; 2], across: usize) -> u64 {
        let threads = 2 * graph.host_fineness();
        let fractions = &LIVE_FRACTIONS[..if self.is_ragged { LIVE_FRACTIONS.len() } else { 1 }];
        let times = fractions.iter().map(|&fraction| {
            let live = self.shape[0].div_ceil(fraction);
            let (rows, blocks) = (rows.min(live), live.div_ceil(rows) * across);
            let held = if self.codelet.lhs == Lhs::Floats { 0 } else { self.codelet.format.inner };
            let spilt = [held, 4 * columns]
                .map(|row| rows.saturating_mul(row).saturating_sub(CACHED_BYTES) as u64);
            let each = self.codelet.block_cycles(graph.target(), [rows, columns])
                + spilt[0] * columns as u64 / 256
                + spilt[1] / 4;
            // A thread that is held up can be helped only a block at a time.
            (each.saturating_mul(blocks.div_ceil(threads) as u64) + each / 4)
                .saturating_mul(fraction as u64)
        });
        times.fold(0, u64::saturating_add)
    }

    /// The temporary bytes past their share, and then the cycles.
    fn tile_cost(
        &self,
        graph: &Graph,
        [rows, columns]: [usize; 2],
        parts: [usize; 2],
    ) -> (usize, u64) {
        let (target, QuantisedMatMul { format, lhs, .. }) = (graph.target(), self.codelet);
        let fetched = rows.saturating_mul(format.inner * lhs.dtype().size())
            + columns.div_ceil(PANEL_COLUMNS) * format.panel_bytes();
        let budget = target.bytes_per_tile().unwrap_or(usize::MAX) as f64 * self.memory_proportion;
        let each = target.exchange_cycles(0, fetched as u64)
            + self.codelet.block_cycles(target, [rows, columns]);
        let steps = (parts[0] * parts[1]).div_ceil(graph.tiles());
        (fetched.saturating_sub(budget as usize), each.saturating_mul(steps as u64))
    }
}
