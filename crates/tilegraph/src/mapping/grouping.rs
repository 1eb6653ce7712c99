//! Recovering the blocks that a tensor was laid out in.

use crate::algebra::gcd;
use crate::{Error, Graph, Result, Tensor};

impl Graph {
    /// How many neighbours along the last dimension lie together, both in memory and on a tile.
    ///
    /// Only the first row is looked at. The answer divides the row, and is 1 for an empty tensor.
    pub fn innermost_grouping(&self, tensor: &Tensor) -> Result<usize> {
        self.check_owns(tensor, "innermost_grouping")?;
        let refuse = || Error::NoSuchDim { tensor: tensor.info(), dim: 0 };
        let outer = tensor.rank().checked_sub(1).ok_or_else(refuse)?;
        if tensor.is_empty() {
            return Ok(1);
        }
        let row = tensor.at(vec![0; outer])?;
        let in_memory = row.contiguous_prefix();
        if in_memory == 1 {
            // The tiles cannot change that, and may hold such a row in very many intervals.
            return Ok(1);
        }
        let mapping = self.machine_mapping(&row);
        let intervals = mapping.used_tiles().flat_map(|tile| mapping.intervals(tile));
        let on_one_tile = intervals.map(|interval| interval.len()).max().unwrap_or(0);
        let grouping = gcd(in_memory as i64, on_one_tile as i64) as usize;
        Ok(if row.len().is_multiple_of(grouping) { grouping } else { 1 })
    }

    /// The `(dimension, size)` of each group that lies together, innermost first. A matrix stored
    /// as 4 × 8 blocks, one to a tile, gives `[(1, 8), (0, 4)]`.
    pub fn dim_groupings(&self, tensor: &Tensor) -> Result<Vec<(usize, usize)>> {
        self.check_owns(tensor, "dim_groupings")?;
        let (rank, mut groups) = (tensor.rank(), Vec::new());
        // The groups found so far are split off into one last dimension.
        let mut rest = tensor.unsqueeze([rank])?;
        loop {
            let found = rest.shape()[rank];
            let mut best = None;
            for dim in (0..rank).filter(|&dim| rest.shape()[dim] > 1) {
                let row = rest.move_dim(dim, rank - 1)?.flatten_dims(rank - 1..rank + 1)?;
                let run = self.innermost_grouping(&row)?;
                let size = if run.is_multiple_of(found) { run / found } else { 1 };
                let size = gcd(size as i64, rest.shape()[dim] as i64) as usize;
                if size > best.map_or(1, |(_, size)| size) {
                    best = Some((dim, size));
                }
            }
            let Some((dim, size)) = best else { return Ok(groups) };
            groups.push((dim, size));
            let split = rest.reshape_partial(dim..dim + 1, [rest.shape()[dim] / size, size])?;
            rest = split.move_dim(dim + 1, rank)?.flatten_dims(rank..rank + 2)?;
        }
    }
}
