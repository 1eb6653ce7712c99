//! Choosing a grid for a lookup, and connecting vertices to its blocks.

use std::ops::Range;
use std::sync::Arc;

use tilegraph::{Codelet, ComputeSet, DType, Graph, Tensor, TileMapping};

use super::operands::Operands;
use crate::embedding::{Grid, MAX_PASSES, Split};
use crate::strip::{Strip, mapped_like, resident_columns};
use crate::{EmbeddingOptions, EmbeddingPlan, Result, Update};

/// How one call divides its work.
pub(super) struct Layout {
    grid: Grid,
    /// The table's own tile for each column, if the work follows those and not the grid's.
    resident: Option<TileMapping>,
}

impl Layout {
    /// The layout of an update, or else of a slice.
    pub(super) fn choose(
        graph: &Graph,
        operands: &Operands<'_>,
        update: Option<Update>,
    ) -> Result<Self> {
        let problem = operands.problem;
        let planned = |split| Ok(Self { grid: Grid { problem, split }, resident: None });
        let Some(memory) = graph.target().bytes_per_tile() else {
            return planned(Split::on_host(&problem, graph.tiles(), update.is_some()));
        };
        if let Some(plan) = &operands.options.plan {
            plan.check_tiles(graph, "")?;
            let split = plan.grid.split;
            let partial_tables = split.partial_tables && update != Some(Update::Replace);
            return planned(Split { partial_tables, ..split });
        }
        let lookups = problem.groups * problem.lookups;
        let has_room = |columns: &TileMapping| {
            let widest = columns.iter().map(|(_, region)| region.len()).max().unwrap_or(0);
            lookups * (widest * problem.dtype.size() + super::ROW_NUMBER_BYTES) <= memory / 2
        };
        if let resident @ Some(_) = resident_columns(graph, &operands.matrix).filter(has_room) {
            return Ok(Self { grid: Grid { problem, split: Split::WHOLE }, resident });
        }
        // A mapping must change no bit, so there are no partial tables, nor passes that would round.
        let rounds = update.is_some_and(|update| update != Update::Replace)
            && problem.accumulator() != problem.dtype;
        let options = EmbeddingOptions::new().used_for_slice(update.is_none());
        let options = options.used_for_update(update.and(Some(Update::Replace)));
        planned(
            EmbeddingPlan::search(graph, problem, &options, if rounds { 1 } else { MAX_PASSES })?
                .grid
                .split,
        )
    }

    /// A new result of a multi-slice, on the tiles that write it.
    pub(super) fn create_slices(
        &self,
        graph: &mut Graph,
        operands: &Operands<'_>,
    ) -> Result<Tensor> {
        let Operands { table, dim, slices_shape, lookup_dims, .. } = operands;
        if self.resident.is_some() {
            let row = table
                .slice(*dim, 0..1)?
                .reshape_partial(*dim..dim + 1, vec![1; lookup_dims.len()])?;
            return mapped_like(graph, &row, slices_shape, "");
        }
        if !graph.target().has_exchange() {
            return Ok(graph.add_mapped_variable(table.dtype(), slices_shape, "")?);
        }
        let slices = graph.add_variable(table.dtype(), slices_shape, "")?;
        let mapping = self.grid.slices_mapping(graph.target())?;
        graph.set_tile_mapping(&operands.slices_matrix(&slices)?, &mapping)?;
        Ok(slices)
    }

    /// Cuts the matrices of the table and the slices into blocks of columns.
    pub(super) fn work(
        self,
        graph: &Graph,
        table: &Tensor,
        slices: &Tensor,
        rows: Tensor,
    ) -> Result<Work> {
        let columns = self.resident.map_or_else(|| self.grid.columns(graph.target()), Ok)?;
        let mut blocks = Vec::new();
        for (number, region) in columns.iter().filter(|_| !slices.is_empty()) {
            let [table, slices] = [table, slices].map(|matrix| {
                let block = matrix.select_along(1, region)?;
                block.flatten_dims(1..block.rank())
            });
            blocks.push(Columns { number, table: table?, slices: slices? });
        }
        Ok(Work { grid: self.grid, blocks, rows })
    }
}

/// What the vertices of one call are connected to.
pub(super) struct Work {
    pub(super) grid: Grid,
    pub(super) blocks: Vec<Columns>,
    /// The row number of each lookup.
    pub(super) rows: Tensor,
}

/// One block of columns.
pub(super) struct Columns {
    /// What [`Grid::tile`] knows it by.
    pub(super) number: usize,
    pub(super) table: Tensor,
    pub(super) slices: Tensor,
}

impl Columns {
    pub(super) fn width(&self) -> usize {
        self.table.shape()[1]
    }
}

/// What one tile does in one step: the work between some rows of a table and some slices.
pub(super) struct Task<'a> {
    pub(super) tile: usize,
    pub(super) table: Tensor,
    pub(super) slices: Tensor,
    /// The fields after those two.
    pub(super) others: &'a [&'a Tensor],
    /// The number of the table's first row.
    pub(super) first_row: usize,
    /// How many of the slices are expected to name one of the table's rows.
    pub(super) hits: usize,
}

impl Task<'_> {
    /// Adds a vertex for each strip, with the arguments that [`Block`](super::pairs::Block) reads.
    pub(super) fn add_to(&self, set: &mut ComputeSet, codelet: &Arc<impl Codelet>) -> Result<()> {
        for [table, slices] in Strip::all_pairs(&self.table, &self.slices)? {
            let args =
                [table.column_shape().len(), self.first_row, self.hits].map(|arg| arg as i64);
            let fields = [&[&table.tensor, &slices.tensor], self.others].concat();
            set.add_vertex_with(self.tile, codelet, &fields, &args)?;
        }
        Ok(())
    }
}

/// A temporary that is one matrix of `[rows, columns]` on each of some tiles.
pub(super) fn matrices_on_tiles(
    graph: &mut Graph,
    dtype: DType,
    parts: &[(usize, [usize; 2])],
    name: &str,
) -> Result<Vec<Tensor>> {
    let mut len = 0usize;
    let mut place = |[rows, columns]: [usize; 2]| {
        let start = len;
        len = len.saturating_add(rows * columns);
        start..len
    };
    let places: Vec<(usize, Range<usize>)> =
        parts.iter().map(|&(tile, shape)| (tile, place(shape))).collect();
    let variable = graph.add_variable(dtype, [len], name)?;
    graph
        .set_tile_mapping(&variable, &TileMapping::from_intervals(len, places.iter().cloned())?)?;
    let matrices = places.into_iter().zip(parts);
    matrices.map(|((_, place), (_, shape))| Ok(variable.slice(0, place)?.reshape(shape)?)).collect()
}

/// Matrices of one shape, along a new first dimension.
pub(super) fn stacked(matrices: &[Tensor]) -> Result<Tensor> {
    let shape = [&[matrices.len()], matrices[0].shape()].concat();
    Ok(Tensor::concat(matrices, 0)?.reshape(shape)?)
}
