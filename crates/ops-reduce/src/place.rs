//! Putting a stage's blocks on tiles, and cutting them into vertices.
//!
//! Every tensor here has the kept dimensions flattened into its first.

use std::collections::BTreeSet;
use std::ops::Range;

use tilegraph::{Graph, MAX_RANK, Tensor, TileMapping};

use crate::Result;
use crate::plan::Stage;

/// The tiles that have no block yet in one step.
#[derive(Default)]
pub(crate) struct IdleTiles(BTreeSet<usize>);

impl IdleTiles {
    /// The idle tile that is nearest to `wanted`. When none is left, all count as idle again.
    fn take(&mut self, wanted: usize, tiles: usize) -> usize {
        if self.0.is_empty() {
            self.0 = (0..tiles).collect();
        }
        let near = [self.0.range(wanted..).next(), self.0.range(..wanted).next_back()];
        let nearest = near.into_iter().flatten().min_by_key(|tile| tile.abs_diff(wanted));
        let tile = nearest.copied().unwrap_or(wanted);
        self.0.remove(&tile);
        tile
    }
}

/// A tile for each block of a stage.
pub(crate) struct Placement<'a> {
    stage: &'a Stage,
    /// By split, and then by block of outputs.
    tiles: Vec<usize>,
}

impl<'a> Placement<'a> {
    /// Gives each block a tile of its own: that of its middle element of `input`, if it is idle.
    pub(crate) fn new(
        graph: &Graph,
        stage: &'a Stage,
        input: &Tensor,
        idle: &mut IdleTiles,
    ) -> Self {
        let (flat, shape) = (
            input.without_extents().flatten(),
            [stage.kept.shape(), stage.reduced.shape()].concat(),
        );
        let holder = |ranges: Vec<Range<usize>>| {
            let middles = ranges.iter().zip(&shape);
            let position =
                middles.fold(0, |at, (range, size)| at * size + range.start.midpoint(range.end));
            graph.tile_mapping(&flat.index(0, position).ok()?).ok()?.used_tiles().next()
        };
        let (blocks, splits) = (stage.kept.blocks(), stage.reduced.blocks());
        let wanted = (0..blocks * splits).map(|at| {
            holder([stage.kept.ranges(at % blocks), stage.reduced.ranges(at / blocks)].concat())
        });
        let wanted: Vec<usize> = wanted.map(Option::unwrap_or_default).collect();
        if idle.0.is_empty() {
            idle.0 = (0..graph.tiles()).collect();
        }
        // Blocks that can have their wish go first, so that no displaced one takes it from them.
        let granted: Vec<bool> = wanted.iter().map(|tile| idle.0.remove(tile)).collect();
        let tiles = wanted.into_iter().zip(granted);
        let tiles = tiles
            .map(|(tile, granted)| if granted { tile } else { idle.take(tile, graph.tiles()) });
        Self { stage, tiles: tiles.collect() }
    }

    /// The tiles of the outputs in one split.
    pub(crate) fn of_split(&self, split: usize) -> Result<TileMapping> {
        let mut tiles = self.tiles[split * self.stage.kept.blocks()..].iter();
        let next = |_: &[usize]| tiles.next().copied().unwrap_or_default();
        Ok(TileMapping::grid(self.stage.kept.shape(), self.stage.kept.bounds(), next)?)
    }

    /// The tiles of a result of shape `[splits, outputs, width]`.
    pub(crate) fn of_results(&self, width: usize) -> Result<TileMapping> {
        let (kept, splits, mut tiles) =
            (&self.stage.kept, self.stage.reduced.blocks(), self.tiles.iter());
        let shape = [vec![splits], kept.shape(), vec![width]].concat();
        let cuts = [vec![(0..=splits).collect()], kept.bounds(), vec![vec![0, width]]].concat();
        Ok(TileMapping::grid(shape, cuts, |_| tiles.next().copied().unwrap_or_default())?)
    }
}

/// The part of `input` that one split reduces.
pub(crate) fn split_of(stage: &Stage, input: &Tensor, split: usize) -> Result<Tensor> {
    let outputs = std::iter::once(0..input.shape()[0]);
    Ok(input.block(Vec::from_iter(outputs.chain(stage.reduced.ranges(split))))?)
}

/// The first element that each output has in `tensor`, which is not empty.
pub(crate) fn heads(tensor: &Tensor) -> Result<Tensor> {
    let ranges =
        tensor.shape().iter().enumerate().map(|(dim, &size)| 0..if dim == 0 { size } else { 1 });
    Ok(tensor.block(Vec::from_iter(ranges))?)
}

/// Calls `vertex` with a tile and views of `tensors`, for each part of `mapping` that is strided in
/// all of them. Parts follow the memory of the first tensor.
pub(crate) fn for_each_vertex(
    mapping: &TileMapping,
    tensors: &[&Tensor],
    mut vertex: impl FnMut(usize, &[&Tensor]) -> tilegraph::Result<()>,
) -> Result<()> {
    let present = tensors.iter().filter(|tensor| !tensor.is_empty());
    let heads = present.map(|tensor| heads(tensor)).collect::<Result<Vec<_>>>()?;
    let heads: Vec<&Tensor> = heads.iter().collect();
    let trailing = tensors.iter().map(|tensor| tensor.rank() - 1).max().unwrap_or(0);
    for (tile, region) in mapping.iter() {
        for part in region.split_strided(&heads)? {
            let rank = part.shape().len();
            let views = tensors.iter().map(|tensor| {
                // The engine gathers what is not strided once dimensions have to be merged.
                let mut view = tensor.select_along(0, &part)?;
                if rank + trailing > MAX_RANK && view.rank() > rank + 1 {
                    view = view.flatten_dims(rank..view.rank())?;
                }
                if rank + trailing.min(1) > MAX_RANK {
                    view.flatten_dims(0..rank)
                } else {
                    Ok(view)
                }
            });
            vertex(tile, &Vec::from_iter(&views.collect::<Result<Vec<_>, _>>()?))?;
        }
    }
    Ok(())
}
