//! The cycles that a tile takes over one block, by each of an IPU's ways of convolving.
//!
//! The formulas follow the estimates that PopLibs publishes. Workers take turns, so one cycle of a
//! worker is as many of the tile's as it has workers.

use std::fmt;

use tilegraph::{DType, Target};

use super::problem::{BATCH, FIELD, GROUPS, Geometry, INPUTS, KERNEL, OUTPUTS, PerDim, product};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TileMethod {
    /// The taps become input channels, and the block is a plain product.
    Product,
    /// The matrix unit holds one tap's weights at a time, and each row of pixels streams through.
    MatrixUnit,
    /// A window of four taps slides along each row. It suits groups of few channels.
    Sliding,
    /// Vectors lie along the groups, each of which has one channel.
    Vertical,
}

impl fmt::Display for TileMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Product => "a product",
            Self::MatrixUnit => "the matrix unit, a tap at a time",
            Self::Sliding => "a sliding window",
            Self::Vertical => "vectors of groups",
        })
    }
}

/// The cycles of the fastest method, and which that is.
pub(super) fn fastest(
    target: &Target,
    geometry: &Geometry,
    partials: DType,
    block: &PerDim,
) -> (u64, TileMethod) {
    // No tile holds such a block, and smaller ones cannot overflow what follows.
    if product(&block.map(|size| size.max(1))) as u64 > 1 << 44 {
        return ((product(block) as u64 / 16).min(1 << 56), TileMethod::Product);
    }
    if block[INPUTS..].contains(&0) {
        let zeros = product(&block[..INPUTS]).div_ceil(target.vector_width(geometry.dtype));
        return (50 + zeros as u64, TileMethod::Product);
    }
    let work = Work { target, geometry, partials, block: block.map(|size| size as u64) };
    let candidates = [
        Some((work.as_product(block), TileMethod::Product)),
        Some((work.by_matrix_unit(), TileMethod::MatrixUnit)),
        work.by_sliding().map(|cycles| (cycles, TileMethod::Sliding)),
        work.by_vectors().map(|cycles| (cycles, TileMethod::Vertical)),
    ];
    candidates.into_iter().flatten().min().expect("any block can be a product")
}

struct Work<'a> {
    target: &'a Target,
    geometry: &'a Geometry,
    partials: DType,
    block: [u64; 10],
}

impl Work<'_> {
    fn workers(&self) -> u64 {
        self.target.workers() as u64
    }

    fn pixels(&self) -> u64 {
        self.block[BATCH..GROUPS].iter().product()
    }

    fn taps(&self) -> u64 {
        self.block[KERNEL..].iter().product()
    }

    /// The busiest worker's number of runs along the last axis, and of outputs.
    fn share(&self) -> [u64; 2] {
        let outputs = self.pixels().div_ceil(self.workers());
        [outputs.div_ceil(self.block[FIELD + 2].max(1)), outputs]
    }

    fn as_product(&self, block: &PerDim) -> u64 {
        let (dtype, inner) = (self.geometry.dtype, product(&block[INPUTS..]));
        let (groups, pixels) = (block[GROUPS], self.pixels() as usize);
        let multiply = ops_matmul::product_cycles(
            self.target,
            [dtype, self.partials],
            [groups, pixels, inner, block[OUTPUTS]],
        );
        let is_dense = self.geometry.axes[2].dilation == 1;
        let run = groups * block[INPUTS] * if is_dense { block[KERNEL + 2] } else { 1 };
        let [patches, run] = [groups * pixels * inner, run].map(|len| (len * dtype.size()) as u64);
        let is_laid_out = self.taps() <= 1 || pixels == 1 && is_dense;
        multiply + if is_laid_out || run == 0 { 0 } else { self.target.copy_cycles(patches, run) }
    }

    fn by_matrix_unit(&self) -> u64 {
        let (target, dtype, [runs, outputs]) = (self.target, self.geometry.dtype, self.share());
        let (units, depth) =
            (target.matrix_units(dtype, self.partials) as u64, target.matrix_inner(dtype) as u64);
        let worker = 17 + 16 * runs + target.matrix_row_cycles(dtype) * outputs;
        let zeroing = 53 + self.pixels() * units / target.vector_width(self.partials) as u64;
        // With few input channels, two or four rows of the kernel share a pass.
        let with_rows = |(rows_at_once, overhead): (u64, u64)| {
            let rows = self.block[KERNEL] * self.block[KERNEL + 1].div_ceil(rows_at_once);
            let position = 12
                + target.matrix_load_cycles(dtype, self.partials)
                + overhead
                + self.workers() * worker;
            let kernel = rows * (14 + self.block[KERNEL + 2] * position);
            let (inputs, outputs) = (
                self.block[INPUTS].div_ceil((depth / rows_at_once).max(1)),
                self.block[OUTPUTS].div_ceil(units),
            );
            220 + self.block[GROUPS]
                * (16 + outputs * zeroing + inputs * (14 + outputs * (14 + kernel)))
        };
        [(1, 18), (2, 49), (4, 63)].map(with_rows).into_iter().fold(u64::MAX, u64::min)
    }

    fn by_sliding(&self) -> Option<u64> {
        let (axis, [runs, outputs]) = (self.geometry.axes[2], self.share());
        if self.geometry.dtype.size() != 2 || axis.stride > 2 || axis.dilation > 1 {
            return None;
        }
        let passes =
            self.block[KERNEL] * self.block[KERNEL + 1] * self.block[KERNEL + 2].div_ceil(4);
        let worker = 17 + 33 * runs + 2 * axis.stride as u64 * outputs;
        let with_grain = |(groups, channels, load): (u64, u64, u64)| {
            let [inputs, outputs] = [INPUTS, OUTPUTS].map(|dim| self.block[dim].div_ceil(channels));
            let grains = self.block[GROUPS].div_ceil(groups) * inputs * outputs;
            28 + grains * (20 + passes * (20 + load + self.workers() * worker))
        };
        [(1, 4, 34), (2, 2, 100), (4, 1, 100)].map(with_grain).into_iter().min()
    }

    fn by_vectors(&self) -> Option<u64> {
        let lanes = self.target.vector_width(self.geometry.dtype) as u64;
        let width = self.block[KERNEL + 2].max(1);
        let sums = (self.pixels() * self.taps() / width).div_ceil(self.workers());
        let (worker, partials) =
            (19 + sums * (13 + 2 * width), self.pixels() * lanes * self.workers());
        let each = 32 + self.block[INPUTS] * (24 + self.workers() * worker) + partials;
        (self.block[OUTPUTS] == 1).then(|| 100 + self.block[GROUPS].div_ceil(lanes) * each)
    }
}
