//! The steps of a multi-slice.
//!
//! If the table's rows are divided, each tile first copies the rows that it has into a matrix of
//! candidates. A slice's home then picks the candidate from the block that held its row.

use std::sync::Arc;

use kernels::internal::is_worth_streaming;
use tilegraph::{Codelet, CodeletError, DType, Field, Graph, Sequence, Vertex, VertexInfo};

use super::pairs::{Block, ROW_NUMBERS, SLICES, TABLE, in_batches, measure};
use super::resolve::{DEAD, MISSING};
use super::work::{Task, Work, matrices_on_tiles, stacked};
use crate::embedding::{Cell, part_of};
use crate::strip::{Strip, staged};
use crate::{Result, cost};

/// What becomes of slices that get no row of the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unlisted {
    /// Whether an index that is out of range gives zeros.
    pub(super) zero_missing: bool,
    /// Whether those that are not written must keep their values.
    pub(super) keep_old: bool,
}

impl Unlisted {
    pub(super) const FRESH: Self = Self { zero_missing: true, keep_old: false };
}

pub(super) fn add(
    graph: &mut Graph,
    mut work: Work,
    unlisted: Unlisted,
    program: &mut Sequence,
) -> Result<()> {
    let split = work.grid.split;
    for block in work.blocks.iter_mut().filter(|_| split.lookups * split.passes > 1) {
        // One copy saves each of a block's readers from gathering all of it.
        if Strip::all_pairs(&block.table, &block.slices)?.iter().any(|[table, _]| !table.strided) {
            block.table = staged(graph, &block.table, program)?;
        }
    }
    for pass in 0..split.passes {
        if split.rows == 1 {
            add_direct(graph, &work, pass, unlisted, program)?;
        } else {
            add_through_candidates(graph, &work, pass, unlisted, program)?;
        }
    }
    Ok(())
}

fn add_direct(
    graph: &Graph,
    work: &Work,
    pass: usize,
    unlisted: Unlisted,
    program: &mut Sequence,
) -> Result<()> {
    let (grid, mut set) = (&work.grid, graph.compute_set("gather"));
    let dtype = grid.problem.dtype;
    let elements: usize = work.blocks.iter().map(|block| block.slices.len()).sum();
    let streams = is_worth_streaming(elements.saturating_mul(dtype.size()));
    let codelet = Arc::new(MultiSlice { dtype, unlisted, candidates: None, streams });
    for cell in grid.split.cells().filter(|&cell| !grid.lookups(cell, pass).is_empty()) {
        let (rows, lookups) = (grid.rows(cell), grid.lookups(cell, pass));
        let others = &[&work.rows.slice(0, lookups.clone())?];
        for block in &work.blocks {
            let (tile, hits) = (grid.tile(cell, block.number), lookups.len());
            let (table, slices) =
                (block.table.slice(0, rows.clone())?, block.slices.slice(0, lookups.clone())?);
            Task { tile, table, slices, others, first_row: rows.start, hits }
                .add_to(&mut set, &codelet)?;
        }
    }
    program.add(set);
    Ok(())
}

fn add_through_candidates(
    graph: &mut Graph,
    work: &Work,
    pass: usize,
    unlisted: Unlisted,
    program: &mut Sequence,
) -> Result<()> {
    let (grid, dtype, row_blocks) = (&work.grid, work.grid.problem.dtype, work.grid.split.rows);
    // A team is the tiles that differ only in their rows.
    let leaders =
        grid.split.cells().filter(|&cell| cell.row == 0 && !grid.lookups(cell, pass).is_empty());
    let teams: Vec<_> =
        leaders.flat_map(|cell| work.blocks.iter().map(move |block| (cell, block))).collect();
    let members = |leader: Cell| (0..row_blocks).map(move |row| Cell { row, ..leader });
    let parts = teams.iter().flat_map(|&(leader, block)| {
        let shape = [grid.lookups(leader, pass).len(), block.width()];
        members(leader).map(move |cell| (grid.tile(cell, block.number), shape))
    });
    let candidates = matrices_on_tiles(graph, dtype, &Vec::from_iter(parts), "candidates")?;

    let (mut finding, mut picking) = (graph.compute_set("gather"), graph.compute_set("pick"));
    let untouched = Unlisted { zero_missing: false, keep_old: false };
    let find =
        Arc::new(MultiSlice { dtype, unlisted: untouched, candidates: None, streams: false });
    let holders = Some((grid.problem.rows, row_blocks));
    let pick = Arc::new(MultiSlice { dtype, unlisted, candidates: holders, streams: false });
    for (&(leader, block), candidates) in teams.iter().zip(candidates.chunks(row_blocks)) {
        let (lookups, all) = (grid.lookups(leader, pass), stacked(candidates)?);
        let numbers = work.rows.slice(0, lookups.clone())?;
        for (cell, slices) in members(leader).zip(candidates.iter().cloned()) {
            let (tile, rows) = (grid.tile(cell, block.number), grid.rows(cell));
            let (table, hits) =
                (block.table.slice(0, rows.clone())?, grid.hits(lookups.len(), rows.len()));
            let task =
                Task { tile, table, slices, others: &[&numbers], first_row: rows.start, hits };
            task.add_to(&mut finding, &find)?;

            let home = grid.home_lookups(cell, pass);
            if !home.is_empty() {
                let own = home.start - lookups.start..home.end - lookups.start;
                let (table, others) =
                    (all.slice(1, own.clone())?.flatten_dims(0..2)?, &[&numbers.slice(0, own)?]);
                let (hits, slices) = (home.len(), block.slices.slice(0, home)?);
                Task { tile, table, slices, others, first_row: 0, hits }
                    .add_to(&mut picking, &pick)?;
            }
        }
    }
    program.add(finding);
    program.add(picking);
    Ok(())
}

#[derive(Debug)]
struct MultiSlice {
    dtype: DType,
    unlisted: Unlisted,
    /// If the vertex picks from candidates: the rows of a group, and the blocks that they are in.
    candidates: Option<(usize, usize)>,
    /// Whether the slices are written past the CPU's caches.
    streams: bool,
}

impl Codelet for MultiSlice {
    fn name(&self) -> &str {
        if self.candidates.is_some() { "PickSlices" } else { "MultiSlice" }
    }

    fn fields(&self) -> Vec<Field> {
        let slices = if self.unlisted.keep_old { Field::in_out } else { Field::output };
        let (table, slices) = (Field::input("table", self.dtype), slices("slices", self.dtype));
        vec![table.strided(), slices.strided(), Field::input("rows", DType::U32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (table, mut slices) = (vertex.view(TABLE)?, vertex.view_mut(SLICES)?);
        let (block, numbers) = (Block::new(vertex, table.shape()), vertex.read(ROW_NUMBERS)?);
        let pair = |lookup: u32, row: u32| match self.candidates {
            _ if row >= DEAD => ([MISSING, lookup], row == MISSING && self.unlisted.zero_missing),
            Some((rows, blocks)) => {
                let holder = part_of(row % rows as u32, rows, blocks) as u32;
                ([holder * (block.rows / blocks as u32) + lookup, lookup], true)
            }
            None => {
                let (place, found) = block.find(row);
                ([place, lookup], found)
            }
        };
        let kernel = block.kernel.streaming(self.streams);
        Ok(in_batches(numbers, pair, |pairs| kernel.copy(table, slices.reborrow(), pairs))?)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        cost::gather(vertex.target(), measure(vertex, self.dtype))
    }
}
