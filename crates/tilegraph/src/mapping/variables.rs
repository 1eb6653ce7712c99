//! Setting and reading the tiles of variables through views.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::algebra::{Join, Map, Meter, RegionMap, Set};
use crate::tensor::VariableId;
use crate::{Error, Graph, Result, Tensor, TileMapping};

impl Graph {
    /// Puts every element of `tensor` on one tile, in place of any that it had.
    pub fn map_to_tile(&mut self, tensor: &Tensor, tile: usize) -> Result<()> {
        self.set_tile_mapping(
            tensor,
            &TileMapping::from_intervals(tensor.len(), [(tile, 0..tensor.len())])?,
        )
    }

    /// Puts the elements of `tensor` on the tiles that `mapping` gives their positions. An element
    /// that several positions show gets the highest of their tiles.
    pub fn set_tile_mapping(&mut self, tensor: &Tensor, mapping: &TileMapping) -> Result<()> {
        self.check_owns(tensor, "set_tile_mapping")?;
        if mapping.len != tensor.len() {
            return Err(Error::MappingLength { tensor: tensor.info(), len: mapping.len });
        }
        if let Some(tile) = mapping.used_tiles().find(|&tile| tile >= self.tiles()) {
            return Err(Error::NoSuchTile { what: tensor.to_string(), tile, tiles: self.tiles() });
        }
        self.set_machine_mapping(tensor, mapping, self.tile_range().start);
        Ok(())
    }

    /// The tile of each position of `tensor`. It is an error if one has none, or has one outside
    /// this virtual graph.
    pub fn tile_mapping(&self, tensor: &Tensor) -> Result<TileMapping> {
        self.check_owns(tensor, "tile_mapping")?;
        let (mut mapping, range) = (self.machine_mapping(tensor), self.tile_range());
        if !mapping.is_complete() {
            let op = self.debug_name("tile_mapping").to_string();
            return Err(Error::Unmapped { op, tensor: tensor.info() });
        }
        if let Some(tile) = mapping.used_tiles().find(|tile| !range.contains(tile)) {
            return Err(Error::OutsideVirtualGraph { tensor: tensor.info(), tile, range });
        }
        mapping.regions.iter_mut().for_each(|(tile, _)| *tile -= range.start);
        Ok(mapping)
    }

    /// Whether `tensor` belongs to this graph and every element of it has a tile.
    pub fn is_mapped(&self, tensor: &Tensor) -> bool {
        self.identity() == tensor.graph()
            && tensor.leaves().iter().all(|leaf| {
                self.variable(leaf.variable).is_mapped_over(&leaf.elements(), tensor.meter())
            })
    }

    /// An error unless `tensor` [is mapped](Self::is_mapped). `op` names what was given it.
    pub fn check_mapped(&self, tensor: &Tensor, op: impl fmt::Display) -> Result<()> {
        self.check_owns(tensor, &op)?;
        if self.is_mapped(tensor) {
            return Ok(());
        }
        Err(Error::Unmapped { op: op.to_string(), tensor: tensor.info() })
    }

    /// Sets a mapping whose tile 0 is the machine's tile `first_tile`.
    pub(super) fn set_machine_mapping(
        &mut self,
        tensor: &Tensor,
        mapping: &TileMapping,
        first_tile: usize,
    ) {
        let Some(piece) = tensor.piece() else { return };
        let mut sets = IndexMap::<VariableId, Vec<(Set, u32)>>::new();
        for (tile, region) in mapping.iter() {
            let _ = piece.visit(&region.0.identity(), tensor.meter(), &mut |leaf| {
                let parts = leaf.elements().separated().into_iter();
                let tile = (first_tile + tile) as u32;
                sets.entry(leaf.variable).or_default().extend(parts.map(|set| (set, tile)));
                ControlFlow::Continue(())
            });
        }
        let disjoint = !tensor.contains_aliases();
        for (variable, sets) in sets {
            let variable = self.variable_mut(variable);
            let members: i64 = sets.iter().map(|(set, _)| set.len()).sum();
            if disjoint && (members == variable.len() as i64 || variable.tiles.members() == 0) {
                let mut tiles = RegionMap::default();
                tiles.extend_disjoint(sets);
                variable.tiles = Arc::new(tiles);
            } else {
                let tiles = Arc::make_mut(&mut variable.tiles);
                sets.into_iter().for_each(|(set, tile)| tiles.assign(set, tile, tensor.meter()));
            }
        }
    }

    /// The machine's tile for each position that has one.
    pub(crate) fn machine_mapping(&self, tensor: &Tensor) -> TileMapping {
        let mut sets = Vec::new();
        for leaf in tensor.leaves() {
            let tiles = &self.variable(leaf.variable).tiles;
            positions_by_tile(&leaf.map, tiles, tensor.meter(), |tile, set| {
                sets.push((tile as usize, set))
            });
        }
        TileMapping::new(tensor.len(), sets)
    }
}

/// Calls `found` with each tile that `map` reaches, and canonical sets of the positions that do.
pub(crate) fn positions_by_tile(
    map: &Map,
    tiles: &RegionMap<u32>,
    meter: &Meter,
    mut found: impl FnMut(u32, Set),
) {
    // Taking each tile's region through the inverse leaves it whole when the view holds it all.
    let inverse = Some(map.inverse().simplified()).filter(|map| map.first_collision().is_none());
    let elements = map.image(1);
    for (region, tile) in tiles.candidates(&elements) {
        let region = region.identity();
        match &inverse {
            Some(inverse) => Join::new(&region, inverse, meter)
                .inside()
                .for_each(|part| found(tile, part.image(1))),
            None => {
                Join::new(map, &region, meter).inside().for_each(|part| found(tile, part.image(0)))
            }
        }
    }
}
