//! What a split costs. The codelet's own estimate is [`block_cycles`], so a plan and a profile
//! count the same cycles.

use tilegraph::{DType, Target};

use super::problem::{Dim, PerDim, Problem, Types};
use super::split::Split;

/// A host plan cuts large work for this many cores, whatever the machine has.
pub(super) const HOST_CORES: usize = 64;
/// A host plan also has to suit few cores, where the total work matters and not the longest block.
const FEW_CORES: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// Bringing the operands' blocks to their tiles.
    pub(super) exchange: u64,
    pub(super) compute: u64,
    /// Bringing partials together, summing and casting them.
    pub(super) finish: u64,
    pub(super) temporary_bytes: usize,
    /// What the search minimises.
    pub(super) score: u64,
}

impl Estimate {
    pub(super) fn cycles(&self) -> u64 {
        self.exchange + self.compute + self.finish
    }
}

pub(super) fn estimate(problem: &Problem, split: &Split) -> Estimate {
    let (target, types, block) = (&problem.target, problem.types, split.block());
    let (PerDim([groups, rows, inner, columns]), steps) = (block, split.serial.product() as u64);
    let compute = steps * block_cycles(target, types, block);
    let (outputs, partials) = (groups * rows * columns, split.parallel[Dim::Inner]);
    if target.is_host() {
        let finish = if partials > 1 { 2_000 + outputs as u64 } else { 0 };
        let (longest, tiles) = (compute + finish, split.parallel.product() as u64);
        let score = longest.saturating_mul(tiles) / FEW_CORES + longest;
        return Estimate { exchange: 0, compute, finish, temporary_bytes: 0, score };
    }

    // A tile already holds its own share of each block.
    let remote = |bytes: usize, sharers: usize| bytes - bytes / sharers;
    let lhs = remote(groups * rows * inner * types.lhs.size(), split.parallel[Dim::Columns]);
    let rhs = remote(groups * inner * columns * types.rhs.size(), split.parallel[Dim::Rows]);
    let exchange = steps * exchange_cycles(target, lhs + rhs);

    let (mut finish, mut temporary_bytes) = (0, lhs + rhs);
    if split.has_partials(problem) {
        let partial_bytes = outputs * types.partials.size();
        let received = remote(partial_bytes, partials);
        let sum = sum_cycles(target, types.partials, outputs.div_ceil(partials), partials);
        finish =
            steps / split.serial[Dim::Inner] as u64 * (exchange_cycles(target, received) + sum);
        temporary_bytes = temporary_bytes.max(received) + partial_bytes;
    }
    Estimate { exchange, compute, finish, temporary_bytes, score: exchange + compute + finish }
}

fn exchange_cycles(target: &Target, bytes: usize) -> u64 {
    target.exchange_cycles(0, bytes as u64)
}

fn sum_cycles(target: &Target, dtype: DType, outputs: usize, partials: usize) -> u64 {
    let (workers, at_once) = (target.workers(), 2 * target.vector_width(dtype));
    if partials == 1 {
        return (12 + workers * (37 + outputs.div_ceil(2 * workers))) as u64;
    }
    (33 + workers * (20 + outputs.div_ceil(workers * at_once) * (2 * partials + 8))) as u64
}

/// The cycles that one tile takes over one block.
pub(crate) fn block_cycles(target: &Target, types: Types, block: PerDim) -> u64 {
    let PerDim([groups, rows, inner, columns]) = block;
    if target.is_host() {
        return host_cycles(target, types, block);
    }
    let (workers, data) = (target.workers(), types.data());
    let each_output = 7 + inner.div_ceil(target.vector_width(data));
    let dot_products = 50 + workers * (groups * rows * columns).div_ceil(workers) * each_output;
    if !matches!(data, DType::F16 | DType::BF16 | DType::F32) {
        return dot_products as u64;
    }
    // The matrix unit holds a piece of either operand, and the other streams through it.
    let (units, depth) = (target.matrix_units(data, types.partials), target.matrix_inner(data));
    let load = target.matrix_load_cycles(data, types.partials) as usize;
    let (setup, each_row) =
        (if data == DType::F32 { 46 } else { 30 }, target.matrix_row_cycles(data) as usize);
    let with_unit = |streamed: usize, held: usize| {
        // The first three rows of each worker overlap its setting up, but never beat the peak.
        let rows = streamed.div_ceil(workers);
        let pass =
            25 + load + workers * (setup + each_row * rows.saturating_sub(3)).max(each_row * rows);
        50 + groups * inner.div_ceil(depth) * (15 + held.div_ceil(units) * pass)
    };
    with_unit(rows, columns).min(with_unit(columns, rows)).min(dot_products) as u64
}

/// Two vectors of multiply-adds a cycle, and the operands fetched from the shared cache.
fn host_cycles(
    target: &Target,
    types: Types,
    PerDim([groups, rows, inner, columns]): PerDim,
) -> u64 {
    const CALL_CYCLES: usize = 400;
    const FETCH_BYTES_PER_CYCLE: usize = 12;
    let lanes = if types.partials == DType::F32 { target.simd().lanes() } else { 1 };
    let multiply = rows * inner * columns.div_ceil(lanes) / 2;
    let fetch = inner * (rows + columns) * types.partials.size() / FETCH_BYTES_PER_CYCLE;
    (groups * (CALL_CYCLES + multiply + fetch + rows * columns / lanes)) as u64
}
