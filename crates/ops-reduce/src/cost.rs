//! The cycles of one vertex. The planner and the codelets both count with these.

use kernels::internal::{FoldOp, FoldOrder};
use tilegraph::{DType, Target};

/// Folding `depth` elements of type `dtype` into each of `outputs`.
pub(crate) fn fold_cycles(
    target: &Target,
    op: FoldOp,
    order: FoldOrder,
    dtype: DType,
    outputs: usize,
    depth: usize,
) -> u64 {
    let (outputs, depth, workers) = (outputs as f64, depth as f64, target.workers() as f64);
    if target.follows_cpu() {
        let each = if dtype.is_float() && dtype != DType::F64 { 0.3 } else { 1.0 };
        let finish = if order == FoldOrder::Interleaved { 12.0 } else { 0.7 };
        return (300.0 + outputs * (finish + each * depth)) as u64;
    }
    // The instructions that accumulate take two vectors at once, and integers have no vectors.
    let width = match op {
        _ if !dtype.is_float() => 1,
        FoldOp::Sum | FoldOp::SumOfSquares => 2 * target.vector_width(dtype),
        _ => target.vector_width(dtype),
    } as f64;
    let (jobs, steps, setup) = match order {
        FoldOrder::Interleaved => (outputs, (depth / width).ceil(), 30.0),
        _ => ((outputs / width).ceil(), depth, 8.0),
    };
    // The workers take whole jobs, or else share each and then combine their results.
    let apart = (jobs / workers).ceil() * (2.0 * steps + setup);
    let together = jobs * (2.0 * (steps / workers).ceil() + 2.0 * setup + 2.0 * workers);
    (33.0 + workers * (20.0 + apart.min(together))) as u64
}

/// Going through `lines` of `len` elements one at a time. A tile gives each line to one worker,
/// which spends `worker_cycles` on an element where a host core spends `host_cycles`.
pub(crate) fn line_cycles(
    target: &Target,
    lines: usize,
    len: usize,
    worker_cycles: f64,
    host_cycles: f64,
) -> u64 {
    if target.follows_cpu() {
        return (300.0 + lines as f64 * (40.0 + host_cycles * len as f64)) as u64;
    }
    let (workers, turns) = (target.workers() as f64, lines.div_ceil(target.workers()) as f64);
    (33.0 + workers * (20.0 + turns * (30.0 + worker_cycles * len as f64))) as u64
}
