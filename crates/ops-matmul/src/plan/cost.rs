//! What a split costs. The codelet's own estimate is [`block_cycles`], and the sum and the cast
//! are costed by the crates that do them, so a plan and a profile count the same cycles.

use ops_elementwise::{Expr, map_cycles};
use ops_reduce::partial_sum_cycles;
use tilegraph::{DType, Graph, Target};

use super::problem::{Dim, PerDim, Problem, Types};
use super::split::Split;

/// With a run-time extent, a host plan also has to suit runs in which these fractions of the rows are live.
const LIVE_FRACTIONS: [usize; 3] = [1, 4, 16];

/// A plan may be slower by this much of the share of a tile that it saves, since the rest of a model needs that.
const MEMORY_PRICE: f64 = 0.5;

/// What a tile spends on turning a byte into a 16-bit float. It is assumed, and fitted to nothing.
pub(crate) const WIDENING_CYCLES: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Estimate {
    /// Bringing the operands' blocks to their tiles.
    pub(super) exchange: u64,
    pub(super) compute: u64,
    /// Bringing partials together, summing and casting them.
    pub(super) finish: u64,
    pub(super) temporary_bytes: usize,
    /// What the budget limits: those, if the left operand lies elsewhere than planned, as an activation does.
    pub(super) most_bytes: usize,
    /// What the search minimises.
    pub(super) score: u64,
}

impl Estimate {
    /// Quick to find, since `finish` is only the least that it can be: that of sending the partials.
    pub(super) fn bound(problem: &Problem, split: &Split) -> Self {
        let (target, types, block) = (&problem.target, problem.types, split.block());
        let (PerDim([groups, rows, inner, columns]), steps) =
            (block, split.serial.product() as u64);
        let compute = steps * block_cycles(target, types, block, problem.held());
        let (outputs, partials) = (groups * rows * columns, split.parallel[Dim::Inner]);
        if target.follows_cpu() {
            let finish = if partials > 1 { 2_000 + outputs as u64 } else { 0 };
            let fractions =
                &LIVE_FRACTIONS[..if problem.ragged { LIVE_FRACTIONS.len() } else { 1 }];
            let scores = fractions.iter().map(|&fraction| {
                let live = problem.sizes[Dim::Rows].div_ceil(fraction).max(1);
                let (mut block, mut parallel) = (block, split.parallel);
                block[Dim::Rows] = rows.clamp(1, live);
                parallel[Dim::Rows] = live.div_ceil(block[Dim::Rows]);
                let longest = host_cycles(target, types, block) + finish;
                let total = longest.saturating_mul(parallel.product() as u64);
                // Threads share the total, and the last of them may start its block as the rest end.
                (total / problem.threads as u64 + longest).saturating_mul(fraction as u64)
            });
            let score = scores.fold(0, u64::saturating_add);
            return Self { exchange: 0, compute, finish, temporary_bytes: 0, most_bytes: 0, score };
        }

        // A tile already holds its own share of each block.
        let remote = |bytes: usize, sharers: usize| bytes - bytes / sharers;
        let lhs = remote(groups * rows * inner * types.lhs.size(), split.parallel[Dim::Columns]);
        let rhs = remote(groups * inner * columns * types.rhs.size(), split.parallel[Dim::Rows]);
        let exchange = steps * target.exchange_cycles(0, (lhs + rhs) as u64);

        let (mut finish, mut bytes) =
            (0, [lhs + rhs, groups * rows * inner * types.lhs.size() + rhs]);
        if split.has_partials(problem) {
            let partial_bytes = outputs * types.partials.size();
            let moved = remote(partial_bytes, partials);
            finish = split.output_steps() as u64 * target.exchange_cycles(moved as u64, 0);
            bytes = bytes.map(|operands| operands.max(moved) + partial_bytes);
        }
        let [temporary_bytes, most_bytes] = bytes;
        Self { exchange, compute, finish, temporary_bytes, most_bytes, score: 0 }.scored(target)
    }

    /// Raises a [`bound`](Self::bound) to the estimate itself.
    pub(super) fn complete(self, graph: &Graph, problem: &Problem, split: &Split) -> Self {
        if problem.target.follows_cpu() || !split.has_partials(problem) {
            return self;
        }
        let each = finish_cycles(graph, problem.types, split);
        let finish = self.finish.max(each.saturating_mul(split.output_steps() as u64));
        Self { finish, ..self }.scored(&problem.target)
    }

    fn scored(self, target: &Target) -> Self {
        let share =
            target.bytes_per_tile().map_or(0.0, |all| self.temporary_bytes as f64 / all as f64);
        Self {
            score: (self.cycles() as f64 * (1.0 + MEMORY_PRICE * share.min(1.0))) as u64,
            ..self
        }
    }

    pub(super) fn cycles(&self) -> u64 {
        (self.exchange + self.compute).saturating_add(self.finish)
    }
}

/// Making one step's part of the output from its partials.
fn finish_cycles(graph: &Graph, types: Types, split: &Split) -> u64 {
    let (PerDim([groups, rows, _, columns]), target) = (split.block(), graph.target());
    if split.parallel[Dim::Inner] == 1 {
        let cast = Expr::input(0).cast(types.output);
        return map_cycles(target, &cast, &[types.partials], [groups, rows, columns])
            .expect("every type can be cast to every other");
    }
    let grain = target.vector_width(types.output);
    let [down, across] = split.shares([Dim::Rows, Dim::Columns], Dim::Inner, grain);
    let width = (columns.div_ceil(grain).div_ceil(across) * grain).min(columns);
    let last_step = PerDim::from_fn(|dim| split.serial[dim] - 1);
    let shape = [Dim::Groups, Dim::Rows, Dim::Columns].map(|d| split.step_span(d, last_step).len());
    let share = groups * rows.div_ceil(down) * width;
    partial_sum_cycles(graph, types.partials, split.parallel[Dim::Inner], shape, share)
}

/// Turning a transposed block round on its tile, a square of vectors at a time.
pub(crate) fn transpose_cycles(target: &Target, bytes: usize) -> u64 {
    target.copy_cycles(bytes as u64, bytes as u64)
}

/// The cycles that one tile takes over `[groups, rows, inner, columns]`, for `[operands, partials]` of these types.
pub fn product_cycles(target: &Target, [dtype, partials]: [DType; 2], block: [usize; 4]) -> u64 {
    let types = Types { lhs: dtype, rhs: dtype, partials, output: dtype };
    block_cycles(target, types, PerDim(block), None)
}

/// The cycles that one tile takes over one block. The matrix unit holds the operand that has the dimension
/// `held`, or without one whichever is faster.
pub(crate) fn block_cycles(target: &Target, types: Types, block: PerDim, held: Option<Dim>) -> u64 {
    let PerDim([groups, rows, inner, columns]) = block;
    if target.follows_cpu() {
        return host_cycles(target, types, block);
    }
    let (workers, data) = (target.workers(), types.data());
    let each_output = 7 + inner.div_ceil(target.vector_width(data));
    let each_worker = 30 + (groups * rows * columns).div_ceil(workers) * each_output;
    let dot_products = 50 + workers * each_worker;
    if data.size() > 1 && !matches!(data, DType::F16 | DType::BF16 | DType::F32) {
        return dot_products as u64;
    }
    let is_widened =
        |dtype: DType| dtype.size() == 1 && !(data.size() == 1 && target.multiplies_bytes(dtype));
    let widened =
        usize::from(is_widened(types.lhs)) * rows + usize::from(is_widened(types.rhs)) * columns;
    let widening = groups * inner * widened * WIDENING_CYCLES;
    // The matrix unit holds a piece of one operand, and the other streams through it.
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
    let by_unit = match held {
        Some(Dim::Rows) => with_unit(columns, rows),
        Some(_) => with_unit(rows, columns),
        None => with_unit(rows, columns).min(with_unit(columns, rows)),
    };
    (widening + by_unit.min(dot_products)) as u64
}

/// Two vectors of multiply-adds a cycle. The operands are fetched from the shared cache and perhaps
/// packed, and each of their rows starts a run that the hardware does not foresee.
fn host_cycles(
    target: &Target,
    types: Types,
    PerDim([groups, rows, inner, columns]): PerDim,
) -> u64 {
    const CALL_CYCLES: usize = 600;
    const FETCH_BYTES_PER_CYCLE: usize = 10;
    const ROW_CYCLES: usize = 16;
    let lanes = if types.partials == DType::F32 { target.simd().lanes() } else { 1 };
    let multiply = rows * inner * columns.div_ceil(lanes) / 2;
    let fetch = inner * (rows + columns) * types.partials.size() / FETCH_BYTES_PER_CYCLE;
    let runs = (rows + inner) * ROW_CYCLES.min(columns);
    (groups * (CALL_CYCLES + multiply + fetch + runs + rows * columns / lanes)) as u64
}
