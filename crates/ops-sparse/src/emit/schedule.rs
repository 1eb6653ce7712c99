//! Which tile does each part of a product, and holds each part of its result.

use std::ops::Range;

use tilegraph::{Graph, Tensor, TileMapping};

use crate::Result;
use crate::plan::cuts::{Cuts, scaled, shifted};
use crate::plan::{Layout, Place};

/// A plan applied to a product whose result runs along one side of the sparse matrix: its rows (0),
/// or, transposed, its columns (1).
pub(crate) struct Schedule<'a> {
    layout: &'a Layout,
    side: usize,
    /// The dense columns.
    n: usize,
    /// The slices of the dense columns.
    slices: Cuts,
    /// For each group, the bands of the result, in blocks.
    bands: Vec<Cuts>,
}

/// One tile's work.
pub(super) struct Task<'a> {
    pub(super) group: usize,
    pub(super) place: &'a Place,
    pub(super) tile: usize,
    /// The rows of the result.
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// The stored blocks that it is expected to meet.
    pub(super) blocks: usize,
    /// Which of the tasks with the same rows and columns this is.
    pub(super) split: usize,
    /// The rows that it holds, and finishes, of the sum of those tasks.
    pub(super) share: Range<usize>,
}

impl<'a> Schedule<'a> {
    pub(crate) fn new(layout: &'a Layout, side: usize, n: usize) -> Self {
        let tiles = layout.request.tiles;
        let bands =
            Vec::from_iter(layout.groups.iter().map(|group| group.cuts[side].merged(tiles)));
        let all_bands = bands.iter().map(Cuts::len).sum::<usize>().max(1);
        let slices = if layout.follows_cpu() { tiles / all_bands } else { layout.slices };
        Self { layout, side, n, slices: layout.slice_columns(n, slices), bands }
    }

    /// How many tasks of `group` add to each element of the result.
    pub(super) fn splits(&self, group: usize) -> usize {
        if self.layout.follows_cpu() {
            1
        } else {
            self.layout.groups[group].cuts[1 - self.side].len()
        }
    }

    pub(super) fn tasks(&self, group: usize) -> Vec<Task<'a>> {
        let (layout, bands, splits) = (self.layout, &self.bands[group], self.splits(group));
        let (buckets, mut tasks) = (&layout.groups[group].buckets, Vec::new());
        // On the host a thread takes neighbouring tiles, so those share the larger of their operands.
        let problem = &layout.request.problem;
        let dense = (problem.sides()[0] + problem.sides()[1]).saturating_mul(self.n);
        let keeps_dense =
            layout.follows_cpu() && dense > 2 * layout.request.blocks * problem.area();
        let [band_step, slice_step] =
            if keeps_dense { [1, bands.len()] } else { [self.slices.len(), 1] };
        for (band, rows) in bands.bands().enumerate() {
            let rows = scaled(&rows, layout.request.problem.block);
            let shares = Cuts::even(rows.len(), splits, 1);
            for split in 0..splits {
                let (place, first_tile, sharers) = match (layout.follows_cpu(), self.side) {
                    (true, _) => (&buckets[0], band * band_step, bands.len()),
                    (false, 0) => (&buckets[band * splits + split], 0, 1),
                    (false, _) => (&buckets[split * bands.len() + band], 0, 1),
                };
                let share = if split < shares.len() { shares.band(split) } else { 0..0 };
                tasks.extend(self.slices.bands().enumerate().map(|(slice, columns)| Task {
                    group,
                    place,
                    tile: layout.tile(place, first_tile + slice * slice_step),
                    rows: rows.clone(),
                    columns,
                    blocks: place.slots.len().div_ceil(sharers),
                    split,
                    share: shifted(share.clone(), rows.start),
                }));
            }
        }
        tasks
    }

    /// Puts each task's share of `result`, [groups, rows, n], on its tile.
    pub(crate) fn map(&self, graph: &mut Graph, result: &Tensor) -> Result<()> {
        for group in (0..self.bands.len()).filter(|_| !result.is_empty()) {
            let tasks = self.tasks(group);
            let holders = Vec::from_iter(tasks.iter().filter(|task| !task.share.is_empty()));
            let rows = holders.iter().step_by(self.slices.len()).map(|task| task.share.end);
            let cuts = [from_zero(rows), self.column_cuts()];
            let tile_of = |at: &[usize]| holders[at[0] * self.slices.len() + at[1]].tile;
            let mapping = TileMapping::grid(&result.shape()[1..], cuts, tile_of)?;
            graph.set_tile_mapping(&result.index(0, group)?, &mapping)?;
        }
        Ok(())
    }

    /// The mapping of one group's partial sums, [splits, rows, n], to the tasks that make them.
    pub(super) fn partials_mapping(&self, group: usize, shape: [usize; 3]) -> Result<TileMapping> {
        let (tasks, block) = (self.tasks(group), self.layout.request.problem.block);
        let rows = from_zero(self.bands[group].bands().map(|band| band.end * block));
        let cuts = [Vec::from_iter(0..=shape[0]), rows, self.column_cuts()];
        let tile_of =
            |at: &[usize]| tasks[(at[1] * shape[0] + at[0]) * self.slices.len() + at[2]].tile;
        Ok(TileMapping::grid(shape, cuts, tile_of)?)
    }

    fn column_cuts(&self) -> Vec<usize> {
        from_zero(self.slices.bands().map(|slice| slice.end))
    }
}

fn from_zero(ends: impl Iterator<Item = usize>) -> Vec<usize> {
    std::iter::once(0).chain(ends).collect()
}
