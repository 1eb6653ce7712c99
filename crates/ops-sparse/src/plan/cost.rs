//! The cycles of a vertex, which the planner and the profile both count with.
//!
//! A tile's are after the estimates that Graphcore published with PopLibs.

use tilegraph::{DType, Target};

/// One vertex's part of a product.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub(crate) dtype: DType,
    pub(crate) block: usize,
    pub(crate) blocks: usize,
    /// The sums' rows, in elements.
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

/// Finding a bucket's sections, and starting the workers.
const VISIT: f64 = 130.0;

impl Work {
    pub(crate) fn cycles(mut self, target: &Target) -> u64 {
        self.dtype = super::problem::float_type(self.dtype);
        let [block, blocks, rows, columns, workers] =
            [self.block, self.blocks, self.rows, self.columns, target.workers()].map(|n| n as f64);
        if target.follows_cpu() {
            let vectors = (columns / target.simd().lanes() as f64).ceil();
            return (300.0 + blocks * (2.0 + 0.6 * block * block * vectors) + 2.0 * rows * vectors)
                as u64;
        }
        let is_half = self.dtype.size() == 2;
        let zeroing = rows * columns / 2.0;
        if self.block == 1 {
            let vectors = (columns / if is_half { 8.0 } else { 4.0 }).ceil();
            let starts = workers * (32.0 + 27.0 * (rows.min(blocks) / workers).ceil());
            return (VISIT + zeroing + starts + 3.0 * blocks * vectors) as u64;
        }
        // A block takes several passes if the matrix unit cannot hold it.
        let inner = self.block.min(target.matrix_inner(self.dtype)) as f64;
        let outputs = self.block.min(target.matrix_units(self.dtype, DType::F32)) as f64;
        let passes = (block / inner).ceil() * (block / outputs).ceil();
        let load = 15.0 + inner * outputs * self.dtype.size() as f64 / 8.0;
        let per_column =
            target.matrix_row_cycles(self.dtype) as f64 / if self.block == 4 { 2.0 } else { 1.0 };
        let stream = workers * (20.0 + per_column * (columns / workers).ceil());
        (VISIT + zeroing + blocks * passes * (load + stream)) as u64
    }
}

/// Adding up `splits` sets of `len` partial sums.
pub(crate) fn sum_cycles(target: &Target, splits: usize, len: usize) -> u64 {
    if target.follows_cpu() {
        return 100 + (splits * len / 4) as u64;
    }
    let workers = target.workers() as u64;
    let vectors = (len as u64).div_ceil(4 * workers);
    (vectors.saturating_mul(2 * splits as u64 + 8).saturating_add(20))
        .saturating_mul(workers)
        .saturating_add(33)
}
