//! The steps of a multi-update.
//!
//! Either each tile looks through the lookups for the rows that it is home to, or it applies its
//! part of them to a partial table, and a row's home then joins the partial tables to it.

use std::sync::Arc;

use kernels::internal::RowOp;
use kernels::{MapProgram, Scalar};
use tilegraph::{
    Codelet, CodeletError, DType, Field, Graph, Sequence, Tensor, Vertex, VertexInfo, with_element,
};

use super::pairs::{BATCH, Block, PAIR_BYTES, ROW_NUMBERS, SLICES, TABLE, in_batches, measure};
use super::work::{Task, Work, matrices_on_tiles, stacked};
use crate::embedding::Cell;
use crate::{Result, Update, cost};

const SCALE: usize = 3;

pub(super) fn add(
    graph: &mut Graph,
    work: &Work,
    update: Update,
    scale: Option<&Tensor>,
    program: &mut Sequence,
) -> Result<()> {
    let (grid, problem, split) = (&work.grid, work.grid.problem, work.grid.split);
    let partial = update.op(1.into()).filter(|_| split.partial_tables);
    let rows = |cell| if partial.is_some() { grid.rows(cell) } else { grid.home_rows(cell) };
    // In this order, the tiles that differ only in their lookups are neighbours.
    let cells = || split.cells().filter(|&cell| !rows(cell).is_empty());
    let tiles: Vec<_> =
        work.blocks.iter().flat_map(|block| cells().map(move |cell| (cell, block))).collect();
    let (table_type, tables) = if partial.is_some() {
        let parts = tiles.iter().map(|&(cell, block)| {
            (grid.tile(cell, block.number), [rows(cell).len(), block.width()])
        });
        let wide = problem.accumulator();
        (wide, matrices_on_tiles(graph, wide, &Vec::from_iter(parts), "partials")?)
    } else {
        let tables = tiles.iter().map(|&(cell, block)| block.table.slice(0, rows(cell)));
        (problem.dtype, tables.collect::<Result<_, _>>()?)
    };

    for pass in 0..split.passes {
        let clear = (partial.is_some() && pass == 0)
            .then(|| MapProgram::fill(table_type, update.identity()));
        let (slices_type, scale_type) = (problem.dtype, scale.map(Tensor::dtype));
        let codelet = Arc::new(MultiUpdate { update, table_type, slices_type, scale_type, clear });
        let mut set = graph.compute_set("scatter");
        for (&(cell, block), table) in tiles.iter().zip(&tables) {
            let lookups =
                if partial.is_some() { grid.lookups(cell, pass) } else { grid.pass(cell, pass) };
            if lookups.is_empty() && codelet.clear.is_none() {
                continue;
            }
            let (numbers, rows) = (work.rows.slice(0, lookups.clone())?, rows(cell));
            let task = Task {
                tile: grid.tile(cell, block.number),
                table: table.clone(),
                hits: grid.hits(lookups.len(), rows.len()),
                slices: block.slices.slice(0, lookups)?,
                others: &Vec::from_iter([&numbers].into_iter().chain(scale)),
                first_row: rows.start,
            };
            task.add_to(&mut set, &codelet)?;
        }
        program.add(set);
    }

    let Some(op) = partial else { return Ok(()) };
    let codelet = Arc::new(JoinPartials {
        op,
        dtype: problem.dtype,
        wide: table_type,
        partials: split.lookups,
    });
    let mut set = graph.compute_set("join");
    for (team, partials) in tiles.chunks(split.lookups).zip(tables.chunks(split.lookups)) {
        let (all, has_home) = (stacked(partials)?, |cell: Cell| !grid.home_rows(cell).is_empty());
        for &(cell, block) in team.iter().filter(|(cell, _)| has_home(*cell)) {
            let (home, first) = (grid.home_rows(cell), grid.rows(cell).start);
            let slices = all.slice(1, home.start - first..home.end - first)?.flatten_dims(0..2)?;
            let (tile, table) = (grid.tile(cell, block.number), block.table.slice(0, home)?);
            Task { tile, table, slices, others: &[], first_row: 0, hits: 0 }
                .add_to(&mut set, &codelet)?;
        }
    }
    program.add(set);
    Ok(())
}

#[derive(Debug)]
struct MultiUpdate {
    update: Update,
    table_type: DType,
    slices_type: DType,
    scale_type: Option<DType>,
    /// What starts a partial table.
    clear: Option<MapProgram>,
}

impl MultiUpdate {
    /// Whether a row's slices must come together, so that the row is rounded only once.
    fn sorts(&self) -> bool {
        self.update != Update::Replace && matches!(self.table_type, DType::F16 | DType::BF16)
    }
}

impl Codelet for MultiUpdate {
    fn fields(&self) -> Vec<Field> {
        let table = if self.clear.is_some() { Field::output } else { Field::in_out };
        let (table, slices) =
            (table("table", self.table_type), Field::input("slices", self.slices_type));
        let fields = [table.strided(), slices.strided(), Field::input("rows", DType::U32)];
        fields
            .into_iter()
            .chain(self.scale_type.map(|dtype| Field::input("scale", dtype)))
            .collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (mut table, slices) = (vertex.view_mut(TABLE)?, vertex.view(SLICES)?);
        let (block, numbers) = (Block::new(vertex, table.shape()), vertex.read(ROW_NUMBERS)?);
        if let Some(clear) = &self.clear {
            clear.run(vertex.simd(), &[], table.reborrow(), &mut [])?;
        }
        let op = self.update.op(match self.scale_type {
            Some(dtype) => {
                with_element!(dtype, T => Scalar::from(vertex.view(SCALE)?.get::<T>(&[])?))
            }
            None => 1.into(),
        });
        let pair = |lookup, row| {
            let (place, found) = block.find(row);
            ([lookup, place], found)
        };
        let mut apply = |pairs: &[[u32; 2]]| match op {
            Some(op) => block.kernel.combine(op, slices, table.reborrow(), pairs),
            None => block.kernel.copy(slices, table.reborrow(), pairs),
        };
        if !self.sorts() {
            return Ok(in_batches(numbers, pair, apply)?);
        }
        let (all, mut len) = (vertex.scratch::<u32>()?.as_chunks_mut().0, 0);
        in_batches(numbers, pair, |pairs| {
            all[len..][..pairs.len()].copy_from_slice(pairs);
            len += pairs.len();
            Ok(())
        })?;
        all[..len].sort_unstable_by_key(|&[lookup, row]| u64::from(row) << 32 | u64::from(lookup));
        Ok(apply(&all[..len])?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        if self.sorts() { vertex.len(ROW_NUMBERS) * PAIR_BYTES } else { 0 }
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, bytes) = (vertex.target(), vertex.len(TABLE) * self.table_type.size());
        let clearing = if self.clear.is_some() { cost::fill(target, bytes) } else { 0 };
        let lookups = measure(vertex, self.slices_type);
        cost::scatter(target, lookups, self.update != Update::Replace).saturating_add(clearing)
    }
}

/// Joins partial tables, one above another, to the table. There are at most a [`BATCH`] of them.
#[derive(Debug)]
struct JoinPartials {
    op: RowOp,
    dtype: DType,
    wide: DType,
    partials: usize,
}

impl Codelet for JoinPartials {
    fn fields(&self) -> Vec<Field> {
        vec![
            Field::in_out("table", self.dtype).strided(),
            Field::input("partials", self.wide).strided(),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (mut table, partials) = (vertex.view_mut(TABLE)?, vertex.view(SLICES)?);
        let (block, mut pairs, mut len) = (Block::new(vertex, table.shape()), [[0; 2]; BATCH], 0);
        for row in 0..block.rows {
            for partial in 0..self.partials as u32 {
                pairs[len] = [partial * block.rows + row, row];
                len += 1;
            }
            if row + 1 == block.rows || len + self.partials > BATCH {
                let pairs = &pairs[..std::mem::take(&mut len)];
                block.kernel.combine(self.op, partials, table.reborrow(), pairs)?;
            }
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        cost::fold(vertex.target(), self.partials, vertex.len(TABLE), self.wide)
    }
}
