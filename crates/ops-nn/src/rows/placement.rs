//! Dividing rows, and parts of long rows, among the tiles.

use std::ops::Range;

use tilegraph::{DType, Graph, LinearOptions, Region, Target, Tensor, TileMapping};

use crate::Result;

/// The longest row that the host keeps whole: it and its result fit a second-level cache.
const HOST_ROW: usize = 1 << 16;
/// The fewest elements that are worth a tile, on the host and on a tile machine.
const HOST_SHARE: usize = 1 << 13;
const TILE_SHARE: usize = 64;
/// How many parts a row that is just too long is cut into.
const LEAST_PARTS: usize = 4;
/// Rows that share a cache line, when they lie side by side.
const INTERLEAVED_ROWS: usize = 16;

/// Some columns of some rows, and the tile that computes them.
#[derive(Clone)]
pub(super) struct Share {
    pub(super) tile: usize,
    pub(super) rows: Region,
    pub(super) columns: Range<usize>,
}

/// The bytes of a tile that one step's operands may take. Its scratch may take as many again.
fn budget(target: &Target) -> Option<usize> {
    target.bytes_per_tile().map(|bytes| bytes / 4)
}

/// The length of the parts of a row, whose operands take `column_bytes` for each column. It
/// decides the result's bits, so it does not depend on the mapping.
pub(super) fn part_len(target: &Target, len: usize, column_bytes: usize) -> usize {
    let longest = budget(target).map_or(HOST_ROW, |bytes| bytes / column_bytes);
    if len <= longest {
        return len;
    }
    let most_parts = target.tiles().max(16 * LEAST_PARTS);
    (longest / LEAST_PARTS).max(len.div_ceil(most_parts)).next_multiple_of(16)
}

/// The length of the parts with which a few rows keep a tile machine's tiles busy, or `len` if the two further
/// steps would cost more than that saves. An element takes `cycles` to compute.
pub(super) fn fastest_part_len(
    graph: &Graph,
    [rows, len]: [usize; 2],
    column_bytes: usize,
    cycles: f64,
) -> usize {
    let (target, parts) = (graph.target(), graph.tiles() / rows);
    if !target.has_exchange() || parts < 2 {
        return len;
    }
    let step = |columns: usize| {
        let exchange = target.exchange_cycles(0, (columns * column_bytes) as u64);
        exchange as f64 + (target.workers() * 160) as f64 + cycles * columns as f64
    };
    let part = len.div_ceil(parts).max(TILE_SHARE).next_multiple_of(16);
    let in_parts = step(part) + step(len.div_ceil(part)) + step(part) - cycles * part as f64;
    if in_parts < step(len) { part } else { len }
}

/// Shares of the rows of `x`: where they start if that is even enough, and otherwise in order.
pub(super) fn whole_rows(graph: &Graph, x: &Tensor, column_bytes: usize) -> Result<Vec<Share>> {
    let (rows, len) = (x.shape()[0], x.shape()[1]);
    let starts = x.slice(1, 0..1)?;
    let shares = |mapping: TileMapping| {
        let share =
            |(tile, rows): (_, &Region)| Share { tile, rows: rows.clone(), columns: 0..len };
        Ok(mapping.iter().map(share).collect())
    };
    let Some(budget) = budget(graph.target()) else {
        let interleaved = len > 1 && starts.slice(0, 0..rows.min(2))?.is_contiguous();
        let options = LinearOptions::new()
            .grain(if interleaved { INTERLEAVED_ROWS } else { 1 })
            .min_per_tile((HOST_SHARE / graph.host_fineness().min(4)).div_ceil(len));
        return shares(graph.linear_mapping(x.dtype(), rows, &options)?);
    };

    let least = TILE_SHARE.div_ceil(len);
    if let (false, Ok(starts), Ok(elements)) =
        (x.contains_aliases(), graph.tile_mapping(&starts), graph.tile_mapping(x))
    {
        let busiest = |mapping: &TileMapping| {
            let loads =
                mapping.used_tiles().map(|tile| mapping.regions(tile).map(Region::len).sum());
            loads.max().unwrap_or(0usize)
        };
        let (most, even) = (busiest(&starts), rows.div_ceil(graph.tiles()).max(least));
        let follows_data = most * len <= (2 * busiest(&elements)).min(budget / column_bytes);
        if most <= even + even / 4 + 1 || follows_data {
            return shares(starts);
        }
    }
    let options = LinearOptions::new().grain(1).min_per_tile(least);
    shares(graph.linear_mapping(x.dtype(), rows, &options)?)
}

/// Shares of rows that are cut every `part_len` columns, in order of their columns.
pub(super) fn parts_of_rows(
    graph: &Graph,
    rows: usize,
    len: usize,
    part_len: usize,
) -> Result<Vec<Share>> {
    let (tiles, parts) = (graph.tiles(), len.div_ceil(part_len));
    let bands = (tiles / parts).max(1);
    let options = LinearOptions::new().grain(1).min_per_tile(rows.div_ceil(bands));
    let bands = graph.linear_mapping(DType::F32, rows, &options)?;
    let shares = (0..parts).flat_map(|part| {
        let columns = part * part_len..len.min((part + 1) * part_len);
        bands.iter().map(move |(band, rows)| Share {
            tile: (band * parts + part) % tiles,
            rows: rows.clone(),
            columns: columns.clone(),
        })
    });
    Ok(shares.collect())
}

/// Maps a view linearly as its elements lie in memory, which gives later steps long runs.
pub(crate) fn map_in_memory_order(graph: &mut Graph, tensor: &Tensor) -> Result<()> {
    Ok(graph.map_linearly(&tensor.without_extents().reorder_to_simplify(&[])?[0])?)
}
