//! Spreading a tensor's positions evenly over the tiles, in order.

use kernels::DType;

use crate::{Error, Graph, Result, Tensor, TileMapping};

/// How [`Graph::linear_mapping`] cuts and places a tensor.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LinearOptions {
    grain: Option<usize>,
    min_per_tile: Option<usize>,
    first_tile: usize,
    descending: bool,
}

impl LinearOptions {
    /// The defaults: the target's grain and least share, ascending from tile 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cuts only at multiples of this many positions, in place of the type's vector width.
    pub fn grain(self, positions: usize) -> Self {
        Self { grain: Some(positions.max(1)), ..self }
    }

    /// Uses fewer tiles rather than give one less than this. The default is 128 bytes' worth, or
    /// on the host 64 KiB, more of a large tensor, and down to an eighth for [many threads](Graph::plan_for_threads).
    pub fn min_per_tile(self, positions: usize) -> Self {
        Self { min_per_tile: Some(positions), ..self }
    }

    /// Starts at this tile, and wraps round at the end of the graph's tiles.
    pub fn first_tile(self, first_tile: usize) -> Self {
        Self { first_tile, ..self }
    }

    /// Goes down through the tiles from the first, not up.
    pub fn descending(self, descending: bool) -> Self {
        Self { descending, ..self }
    }
}

impl Graph {
    /// Spreads `tensor` evenly over this graph's tiles, in the order of its positions. A small
    /// tensor uses only the low tiles.
    pub fn map_linearly(&mut self, tensor: &Tensor) -> Result<()> {
        let mapping = self.linear_mapping(tensor.dtype(), tensor.len(), &LinearOptions::new())?;
        self.set_tile_mapping(tensor, &mapping)
    }

    /// The mapping that spreads `len` positions evenly over this graph's tiles, in order.
    pub fn linear_mapping(
        &self,
        dtype: DType,
        len: usize,
        options: &LinearOptions,
    ) -> Result<TileMapping> {
        let (target, tiles, first) = (self.target(), self.tiles(), options.first_tile);
        if first >= tiles {
            return Err(Error::NoSuchTile { what: "linear mapping".into(), tile: first, tiles });
        }
        let grain = options.grain.unwrap_or(target.vector_width(dtype));
        let least = options.min_per_tile.unwrap_or(
            target.min_bytes_per_tile(len.saturating_mul(dtype.size()), self.host_fineness())
                / dtype.size(),
        );
        let grains = len.div_ceil(grain);
        let worthwhile_tiles =
            grains.checked_div(least.div_ceil(grain)).unwrap_or(tiles).clamp(1, tiles);
        let used = grains.div_ceil(grains.div_ceil(worthwhile_tiles).max(1));
        let cut = |share: usize| {
            let grains = (share as u128 * grains as u128 / used as u128) as usize;
            grains.saturating_mul(grain).min(len)
        };
        let tile = |share| if options.descending { first + tiles - share } else { first + share };
        TileMapping::from_intervals(
            len,
            (0..used).map(|share| (tile(share) % tiles, cut(share)..cut(share + 1))),
        )
    }
}
