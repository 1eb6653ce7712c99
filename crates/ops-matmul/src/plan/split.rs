//! A way to cut a product into blocks, and the tile and step of each.

use std::ops::Range;

use kernels::Gemm;

use super::problem::{Dim, PerDim, Problem};

/// Each dimension is cut into `serial × parallel` parts, as evenly as its grain allows. One step
/// takes a run of `parallel` parts from each, and gives every combination to a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    pub(crate) sizes: PerDim,
    pub(crate) grains: PerDim,
    pub(crate) parallel: PerDim,
    pub(crate) serial: PerDim,
}

impl Split {
    /// The whole product on one tile.
    pub(super) fn whole(problem: &Problem) -> Self {
        let (target, types) = (&problem.target, problem.types);
        let grains = if target.follows_cpu() {
            let gemm = Gemm::new(target.simd());
            [1, gemm.tile_rows(), 256, gemm.panel_width()]
        } else {
            let vector = target.vector_width(types.data());
            [1, 1, target.matrix_inner(types.data()), vector]
        };
        Self {
            sizes: problem.sizes,
            grains: PerDim(grains),
            parallel: PerDim::ONES,
            serial: PerDim::ONES,
        }
    }

    /// The most parts that a dimension can be cut into.
    pub(super) fn grain_count(&self, dim: Dim) -> usize {
        self.sizes[dim].div_ceil(self.grains[dim]).max(1)
    }

    pub(crate) fn parts(&self, dim: Dim) -> usize {
        self.serial[dim] * self.parallel[dim]
    }

    /// The indices of a run of parts of a dimension.
    pub(crate) fn span(&self, dim: Dim, parts: Range<usize>) -> Range<usize> {
        let cut = |part: usize| {
            let grains = part as u128 * self.grain_count(dim) as u128 / self.parts(dim) as u128;
            (grains as usize * self.grains[dim]).min(self.sizes[dim])
        };
        cut(parts.start)..cut(parts.end)
    }

    /// The indices that one step covers.
    pub(crate) fn step_span(&self, dim: Dim, step: PerDim) -> Range<usize> {
        self.span(dim, step[dim] * self.parallel[dim]..(step[dim] + 1) * self.parallel[dim])
    }

    /// The indices that one tile covers in one step.
    pub(crate) fn block_span(&self, dim: Dim, step: PerDim, place: PerDim) -> Range<usize> {
        let part = step[dim] * self.parallel[dim] + place[dim];
        self.span(dim, part..part + 1)
    }

    /// The size of the largest block.
    pub(crate) fn block(&self) -> PerDim {
        PerDim::from_fn(|dim| {
            (self.grain_count(dim).div_ceil(self.parts(dim)) * self.grains[dim])
                .min(self.sizes[dim])
        })
    }

    /// Into how many pieces, down and across, a block is cut to share it most evenly among the tiles
    /// along `shared_by`. Pieces are whole multiples of `grain` across.
    pub(crate) fn shares(&self, dims: [Dim; 2], shared_by: Dim, grain: usize) -> [usize; 2] {
        let (block, tiles) = (self.block(), self.parallel[shared_by]);
        let (height, grains) = (block[dims[0]].max(1), block[dims[1]].div_ceil(grain).max(1));
        let options = (1..=tiles.min(height)).rev().map(|down| [down, (tiles / down).min(grains)]);
        options
            .min_by_key(|&[down, across]| height.div_ceil(down) * grains.div_ceil(across))
            .unwrap_or([1, 1])
    }

    /// The number of parts of the output that are finished one after another.
    pub(super) fn output_steps(&self) -> usize {
        self.serial.product() / self.serial[Dim::Inner]
    }

    /// The tile with this index along each parallel split. Neighbours share their left operand.
    pub(crate) fn tile(&self, place: PerDim) -> usize {
        Dim::ALL.iter().fold(0, |tile, &dim| tile * self.parallel[dim] + place[dim])
    }

    /// Whether vertices write partial sums, from which another step makes the output.
    pub(crate) fn has_partials(&self, problem: &Problem) -> bool {
        let cast = !problem.target.follows_cpu() && problem.types.partials != problem.types.output;
        self.parts(Dim::Inner) > 1 || cast
    }
}
