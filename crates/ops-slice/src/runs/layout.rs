//! Dividing a copy of runs among vertices.
//!
//! A vertex owns a block of the destination, reads the same columns of every source row, and does
//! the part of each run that falls in its block.

use std::sync::Arc;

use tilegraph::{Codelet, Graph, Sequence, Tensor, TileMapping};

use crate::Result;
use crate::cost::WORD_BYTES;
use crate::strip::{Block, Strip};

/// What a vertex moves on the host, unless that would make more vertices than tiles.
const HOST_BLOCK_BYTES: usize = 64 << 10;
/// On the host a vertex moves this much for each entry that it has to look at.
const HOST_BYTES_PER_ENTRY: usize = 512;
/// The fewest vectors in a row of a block. Less would waste the CPU's cache lines.
const LEAST_VECTORS: usize = 4;

/// A copy of runs between two matrices with the same columns.
pub(super) struct Runs<'a> {
    pub(super) source: &'a Tensor,
    pub(super) destination: &'a Tensor,
    /// The tensors that describe the runs, which every vertex reads.
    pub(super) entries: &'a [&'a Tensor],
    /// The most rows that are likely to be written.
    pub(super) written_rows: usize,
    /// The tiles to work on, if the columns have tiles of their own.
    pub(super) resident: Option<TileMapping>,
}

impl Runs<'_> {
    /// Adds the copy to `program`. The codelet's fields are the source, the destination and the
    /// entries, and its arguments are those that [`Mover`](super::mover::Mover) reads.
    pub(super) fn add(
        &self,
        graph: &mut Graph,
        codelet: impl Codelet,
        program: &mut Sequence,
    ) -> Result<()> {
        let Some(all) = self.destination.index(0, 0).ok().and_then(|row| row.all_positions())
        else {
            return Ok(());
        };
        let (groups, (most_rows, most_columns)) = match &self.resident {
            Some(mapping) => {
                let groups = mapping.iter().map(|(tile, columns)| (Some(tile), columns));
                (groups.collect(), (usize::MAX, usize::MAX))
            }
            None => (vec![(None, &all)], self.block_size(graph)),
        };
        let mut vertices = Vec::new();
        for (tile, columns) in groups {
            for [to, mut from] in Strip::pairs(self.destination, self.source, columns)? {
                let row_blocks = Block::cut(to.row_shape(), most_rows);
                if row_blocks.len() > 1 {
                    from = from.for_many_readers(graph, program)?;
                }
                let column_blocks = Block::cut(to.column_shape(), most_columns);
                for rows in &row_blocks {
                    let args = [from.depth, to.depth, rows.first].map(|arg| arg as i64);
                    for columns in &column_blocks {
                        let blocks = [from.block(None, columns)?, to.block(Some(rows), columns)?];
                        vertices.push((tile, blocks, args));
                    }
                }
            }
        }
        let (mut set, codelet) = (graph.compute_set(""), Arc::new(codelet));
        for (number, (tile, blocks, args)) in vertices.iter().enumerate() {
            let tile = tile.unwrap_or(number * graph.tiles() / vertices.len());
            let fields: Vec<&Tensor> = blocks.iter().chain(self.entries.iter().copied()).collect();
            set.add_vertex_with(tile, &codelet, &fields, args)?;
        }
        program.add(set);
        Ok(())
    }

    /// The most rows and columns in a block of the destination.
    fn block_size(&self, graph: &Graph) -> (usize, usize) {
        let (dtype, tiles) = (self.destination.dtype(), graph.tiles());
        let (rows, columns) = (self.destination.shape()[0], self.destination.shape()[1]);
        let least_columns = LEAST_VECTORS * graph.target().vector_width(dtype);
        if graph.target().has_exchange() {
            // Each vertex receives whole columns of the source, so dividing the rows pays only as
            // far as the destination is the taller.
            let width = columns.div_ceil(tiles).next_multiple_of(WORD_BYTES.div_ceil(dtype.size()));
            let spare = (tiles / columns.div_ceil(width)).max(1);
            return (rows.div_ceil(spare).max(self.source.shape()[0]), width);
        }
        let bytes =
            HOST_BLOCK_BYTES.max(HOST_BYTES_PER_ENTRY.saturating_mul(self.entries[0].len()));
        let written = self.written_rows.max(1);
        let area = (bytes / dtype.size()).max(written * columns / tiles).next_power_of_two();
        if written < rows / 4 {
            // Most blocks of rows would have nothing to do.
            return (rows, (area / written).max(1).next_multiple_of(least_columns));
        }
        // Where either side keeps a column together, tall blocks keep its runs long.
        let runs_down = |matrix: &Tensor| {
            matrix.block([0..2, 0..1]).is_ok_and(|neighbours| neighbours.is_contiguous())
        };
        let least_rows =
            if runs_down(self.source) || runs_down(self.destination) { 256 } else { 16 };
        let height = (area / columns).max(least_rows).next_power_of_two().min(rows);
        (height, (area / height).max(1).next_multiple_of(least_columns))
    }
}
