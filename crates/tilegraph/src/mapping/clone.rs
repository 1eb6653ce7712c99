//! Fresh storage that is laid out and mapped like a tensor.

use std::ops::ControlFlow;

use indexmap::IndexMap;
use kernels::DType;

use super::variables::positions_by_tile;
use crate::algebra::{Join, Map, RegionMap, Set};
use crate::tensor::{Leaf, Leaves, Piece, VariableId};
use crate::{Error, Graph, Program, Region, Result, Sequence, Tensor};

/// The order of a clone's elements in memory, and what becomes of aliases.
///
/// Where the source is several strided pieces of part of a variable, "the source's order" keeps
/// each piece's own order and takes the pieces by their lowest address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloneMethod {
    /// The source's order, or row-major if it has aliases. Each position gets its own element.
    #[default]
    PreserveOrderUnlessAliases,
    /// The source's order. Positions that shared an element still do.
    PreserveOrderAndAliases,
    /// Row-major order. Each position gets its own element.
    CreateNewOrder,
    /// Each tile's elements in one run, in the source's order. Positions that shared an element
    /// still do.
    GatherByTile,
}

/// A set of a source variable's elements.
type Part = (VariableId, Set);

impl Graph {
    /// A new variable with the type, shape, order, tiles and extents of `tensor`, but not its values.
    pub fn clone_tensor(&mut self, tensor: &Tensor, name: &str) -> Result<Tensor> {
        self.clone_as(tensor, tensor.dtype(), CloneMethod::default(), name)
    }

    /// Like [`clone_tensor`](Self::clone_tensor), with a choice of type and method.
    pub fn clone_as(
        &mut self,
        tensor: &Tensor,
        dtype: DType,
        method: CloneMethod,
        name: &str,
    ) -> Result<Tensor> {
        self.check_owns(tensor, "clone")?;
        let aliased = tensor.contains_aliases();
        let clone = match method {
            CloneMethod::CreateNewOrder => self.add_variable(dtype, tensor.shape(), name)?,
            CloneMethod::PreserveOrderUnlessAliases if aliased => {
                self.add_variable(dtype, tensor.shape(), name)?
            }
            CloneMethod::GatherByTile => {
                let parts = self.split_by_tile(tensor, self.footprint(tensor, aliased));
                self.relocate(tensor, dtype, parts, aliased, name)?
            }
            _ => self.relocate(tensor, dtype, self.footprint(tensor, aliased), aliased, name)?,
        };
        match (tensor.only_leaf(), clone.only_leaf()) {
            (Some(old), Some(new))
                if old.map == new.map
                    && self.variable(old.variable).len() == self.variable(new.variable).len() =>
            {
                self.variable_mut(new.variable).tiles = self.variable(old.variable).tiles.clone();
            }
            _ => self.set_machine_mapping(&clone, &self.machine_mapping(tensor), 0),
        }
        clone.with_extents_of(tensor)
    }

    /// A clone with each element on `chip`, at the same tile within the chip as its source.
    pub fn clone_to_chip(
        &mut self,
        tensor: &Tensor,
        chip: usize,
        method: CloneMethod,
        name: &str,
    ) -> Result<Tensor> {
        let (chips, tiles) = (self.target().chips(), self.target().tiles_per_chip());
        if chip >= chips {
            return Err(Error::NoSuchChip { chip, chips });
        }
        let clone = self.clone_as(tensor, tensor.dtype(), method, name)?;
        let mapping = self.machine_mapping(&clone).map_tiles(|tile| tile % tiles);
        self.set_machine_mapping(&clone, &mapping, chip * tiles);
        Ok(clone)
    }

    /// Adds a copy of `tensor` into a [clone on `chip`](Self::clone_to_chip), and returns the clone.
    /// If the method keeps aliases, each element is sent once.
    pub fn copy_to_chip(
        &mut self,
        tensor: &Tensor,
        chip: usize,
        method: CloneMethod,
        program: &mut Sequence,
        name: &str,
    ) -> Result<Tensor> {
        let clone = self.clone_to_chip(tensor, chip, method, name)?;
        if !clone.contains_aliases() {
            program.add(Program::copy(tensor, &clone)?);
            return Ok(clone);
        }
        // For each element of the clone, any one of the positions that show it.
        let mut shown_by = RegionMap::default();
        let leaves = clone.leaves();
        let maps = leaves.iter().flat_map(|leaf| {
            let mut map = leaf.map.inverse();
            map.axes.retain(|axis| axis.step[0] != 0);
            map.simplified().separated()
        });
        let maps: Vec<Map> = maps.collect();
        maps.iter()
            .enumerate()
            .for_each(|(i, map)| shown_by.assign(map.image(0), i, tensor.meter()));
        let (mut from, mut to) = (Vec::new(), Vec::new());
        for (elements, i) in shown_by.iter() {
            for part in Join::new(&elements.identity(), &maps[i], tensor.meter()).inside() {
                let positions = Region(part.lanes(|[_, position]| [position]));
                from.push(tensor.without_extents().select(&positions)?.flatten());
                to.push(clone.without_extents().select(&positions)?.flatten());
            }
        }
        program.add(Program::copy(&Tensor::concat(&from, 0)?, &Tensor::concat(&to, 0)?)?);
        Ok(clone)
    }

    /// The elements that `tensor` shows, as disjoint separated sets in memory order.
    fn footprint(&self, tensor: &Tensor, aliased: bool) -> Vec<Part> {
        let mut variables = IndexMap::<VariableId, RegionMap<()>>::new();
        for leaf in tensor.leaves() {
            let seen = variables.entry(leaf.variable).or_default();
            if aliased {
                seen.assign(leaf.elements(), (), tensor.meter());
            } else {
                seen.extend_disjoint(leaf.elements().separated().into_iter().map(|set| (set, ())));
            }
        }
        let mut parts = Vec::new();
        for (variable, seen) in variables {
            if seen.members() == self.variable(variable).len() as i64 {
                parts.push((variable, Set::run(0, seen.members())));
            } else {
                parts.extend(seen.iter().map(|(set, ())| (variable, set.clone())));
            }
        }
        parts.sort_by_key(|(variable, set)| (*variable, set.base));
        parts.dedup_by(|(variable, next), (last_variable, last)| {
            variable == last_variable && last.extended_by(next).map(|union| *last = union).is_some()
        });
        parts
    }

    /// The same elements in order of tile, or as they are if some have no tile.
    fn split_by_tile(&self, tensor: &Tensor, parts: Vec<Part>) -> Vec<Part> {
        if !self.is_mapped(tensor) {
            return parts;
        }
        let mut split = Vec::new();
        for (variable, set) in parts {
            positions_by_tile(
                &set.identity(),
                &self.variable(variable).tiles,
                tensor.meter(),
                |tile, set| {
                    split.extend(set.separated().into_iter().map(|set| (tile, (variable, set))));
                },
            );
        }
        split.sort_by_key(|(tile, (variable, set))| (*tile, *variable, set.base));
        split.into_iter().map(|(_, part)| part).collect()
    }

    /// The view that `tensor` would be if `parts` were packed, in order, into a new variable.
    fn relocate(
        &mut self,
        tensor: &Tensor,
        dtype: DType,
        parts: Vec<Part>,
        aliased: bool,
        name: &str,
    ) -> Result<Tensor> {
        let len: i64 = parts.iter().map(|(_, set)| set.len()).sum();
        let storage = self.add_variable(dtype, [len as usize], name)?;
        let Some(Leaf { variable: new, .. }) = storage.only_leaf() else {
            return storage.reshape(tensor.shape());
        };
        if !aliased {
            self.variable_mut(new).info = storage.reshape(tensor.shape())?.info();
        }
        let (mut moves, mut packed) = (IndexMap::<VariableId, Vec<Piece>>::new(), 0);
        for (old, set) in parts {
            let mut map =
                Map::strided(set.base[0], set.axes.iter().map(|a| (a.count, a.step[0]))).inverse();
            map.base[1] = packed;
            packed += set.len();
            moves.entry(old).or_default().push(Leaf { variable: new, map }.into());
        }
        let whole =
            |(old, pieces)| (old, Piece::from_parts(pieces, self.variable(old).len() as i64));
        let moves: IndexMap<VariableId, Piece> = moves.into_iter().map(whole).collect();
        let mut leaves = Leaves::new();
        for leaf in tensor.leaves() {
            let _ = moves[&leaf.variable].visit(&leaf.map, tensor.meter(), &mut |moved| {
                leaves.push(moved);
                ControlFlow::Continue(())
            });
        }
        leaves.sort_by_key(|leaf| leaf.map.bounds(0).0);
        Ok(storage.with_leaves(tensor.shape(), leaves, aliased))
    }
}
