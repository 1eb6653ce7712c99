//! A variable's mapping, looked up by tile as well as by element.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::sets::{FEW, intersection, members, merged};
use crate::algebra::{Index, Meter, RegionMap, Set};
use crate::graph::Variable;

/// The tiles that own a variable's elements.
pub(super) struct Owners<'a> {
    by_element: &'a RegionMap<u32>,
    /// In order of tile.
    by_tile: Vec<(usize, &'a Set)>,
    /// For each tile with many regions, an index of them.
    indexes: HashMap<usize, OnceCell<Index>>,
    pub(super) meter: &'a Meter,
}

impl<'a> Owners<'a> {
    fn new(by_element: &'a RegionMap<u32>, meter: &'a Meter) -> Self {
        let mut by_tile: Vec<_> =
            by_element.iter().map(|(set, tile)| (tile as usize, set)).collect();
        by_tile.sort_by_key(|&(tile, _)| tile);
        let crowded = by_tile.chunk_by(|a, b| a.0 == b.0).filter(|regions| regions.len() > FEW);
        let indexes = crowded.map(|regions| (regions[0].0, OnceCell::new())).collect();
        Self { by_element, by_tile, indexes, meter }
    }

    /// Each region's tile and number of elements.
    pub(super) fn regions(&self) -> impl Iterator<Item = (usize, i64)> {
        self.by_tile.iter().map(|(tile, region)| (*tile, region.len()))
    }

    /// The lowest and the highest tile that own anything.
    pub(super) fn tile_span(&self) -> Option<(usize, usize)> {
        Some((self.by_tile.first()?.0, self.by_tile.last()?.0))
    }

    /// Calls `found` with the parts of `set` that `tile` owns. It looks at no other tile.
    pub(super) fn local_parts(&self, tile: usize, set: &Set, mut found: impl FnMut(&Set)) {
        let regions = &self.by_tile[self.by_tile.partition_point(|entry| entry.0 < tile)..];
        let regions = &regions[..regions.partition_point(|entry| entry.0 == tile)];
        let mut meet = |at: usize| intersection(set, regions[at].1, self.meter, &mut found);
        if regions.len() <= FEW {
            return (0..regions.len()).for_each(meet);
        }
        let index = self.indexes[&tile].get_or_init(|| Index::new(regions.iter().map(|r| r.1)));
        index.candidates(set).into_iter().for_each(&mut meet);
    }

    /// How many members of `set` are on other tiles than `tile`.
    pub(super) fn remote(&self, tile: usize, set: &Set) -> i64 {
        let mut remote = set.len();
        self.local_parts(tile, set, |part| remote -= part.len());
        remote
    }

    /// Shares disjoint sets out among their owners, as `(tile, elements)` in no order.
    pub(super) fn shares(&self, sets: Vec<Set>) -> Vec<(usize, i64)> {
        if members(&sets) == self.by_element.members() {
            return self.regions().collect();
        }
        let mut shares = Vec::new();
        for set in merged(sets) {
            for (region, tile) in self.by_element.candidates(&set) {
                intersection(&set, region, self.meter, |part| {
                    shares.push((tile as usize, part.len()))
                });
            }
        }
        shares
    }
}

/// The owners of every variable. Clones that share a mapping share its owners.
pub(super) struct Directory<'a> {
    pub(super) variables: &'a [Variable],
    meter: &'a Meter,
    by_mapping: HashMap<*const RegionMap<u32>, Rc<Owners<'a>>>,
    by_variable: Vec<Option<Rc<Owners<'a>>>>,
}

impl<'a> Directory<'a> {
    pub(super) fn new(variables: &'a [Variable], meter: &'a Meter) -> Self {
        let by_variable = vec![None; variables.len()];
        Self { variables, meter, by_mapping: HashMap::new(), by_variable }
    }

    pub(super) fn owners(&mut self, variable: usize) -> &Owners<'a> {
        let tiles = &self.variables[variable].tiles;
        self.by_variable[variable].get_or_insert_with(|| {
            let new = || Rc::new(Owners::new(tiles, self.meter));
            self.by_mapping.entry(Arc::as_ptr(tiles)).or_insert_with(new).clone()
        })
    }

    pub(super) fn element_bytes(&self, variable: usize) -> u64 {
        self.variables[variable].info.dtype().size() as u64
    }
}
