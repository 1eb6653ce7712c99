//! The tiles that a piece of program uses, and the proof that parallel branches share none.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Node, Op, Step};
use crate::algebra::RegionMap;
use crate::graph::Place;
use crate::mapping::positions_by_tile;
use crate::tensor::VariableId;
use crate::{Error, Graph, Result};

/// Ascending ranges of the machine's tiles, with gaps between them.
pub(crate) type Tiles = Vec<Range<usize>>;

/// Whether a use of some elements stands for all the tiles of their variable, which is quick, or only for theirs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Detail {
    Variables,
    Elements,
}

pub(super) struct Footprints<'a> {
    graph: &'a Graph,
    of_mapping: HashMap<*const RegionMap<u32>, Tiles>,
    of_step: HashMap<(usize, Detail), Tiles>,
}

impl<'a> Footprints<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self { graph, of_mapping: HashMap::new(), of_step: HashMap::new() }
    }

    /// The tiles of each branch, unless two share one.
    pub(super) fn of_branches(&mut self, branches: &[Node], steps: &[Step]) -> Result<Vec<Tiles>> {
        let mut attempt = |detail| {
            let tiles = Vec::from_iter(branches.iter().map(|it| self.of_node(it, steps, detail)));
            let mut all = Vec::new();
            for (branch, ranges) in tiles.iter().enumerate() {
                all.extend(ranges.iter().map(|range| (range.start, range.end, branch)));
            }
            all.sort_unstable();
            match all.windows(2).find(|pair| pair[1].0 < pair[0].1) {
                Some(&[(.., first), (tile, _, second)]) => Err(Error::BranchesShareTile {
                    branches: [first.min(second), first.max(second)],
                    tile,
                }),
                _ => Ok(tiles),
            }
        };
        attempt(Detail::Variables).or_else(|_| attempt(Detail::Elements))
    }

    fn of_node(&mut self, root: &Node, steps: &[Step], detail: Detail) -> Tiles {
        let (mut tiles, mut seen) = (Tiles::new(), HashSet::new());
        root.walk(&mut |node| match &node.op {
            &Op::Step(step) if seen.insert(step) => {
                if !self.of_step.contains_key(&(step, detail)) {
                    let own = self.of_vertices(&steps[step], detail);
                    self.of_step.insert((step, detail), own);
                }
                tiles.extend_from_slice(&self.of_step[&(step, detail)]);
            }
            Op::Collective(_, transfers) => transfers
                .iter()
                .flat_map(|it| it.places())
                .for_each(|it| self.add(it, detail, &mut tiles)),
            _ => {
                let places = node.probe().into_iter().flat_map(|probe| probe.transfer.places());
                places.for_each(|place| self.add(place, detail, &mut tiles));
            }
        });
        merged(tiles)
    }

    fn of_vertices(&mut self, step: &Step, detail: Detail) -> Tiles {
        let set = step.set();
        let mut tiles = Vec::from_iter(set.vertices.iter().map(|vertex| one(vertex.tile)));
        if detail == Detail::Variables {
            step.variables().for_each(|it| tiles.extend_from_slice(self.of_variable(it)));
            return merged(tiles);
        }
        for connection in set.vertices.iter().flat_map(|vertex| set.connections(vertex)) {
            set.places(connection).for_each(|place| self.add(&place, detail, &mut tiles));
            for count in connection.limits() {
                tiles.extend_from_slice(self.of_variable(count.variable));
            }
        }
        merged(tiles)
    }

    fn add(&mut self, place: &Place, detail: Detail, tiles: &mut Tiles) {
        if detail == Detail::Variables {
            return tiles.extend_from_slice(self.of_variable(place.variable));
        }
        let (mapping, meter) =
            (&self.graph.variable(place.variable).tiles, self.graph.identity().meter());
        for set in place.elements().separated() {
            positions_by_tile(&set.identity(), mapping, meter, |tile, _| tiles.push(one(tile)));
        }
    }

    fn of_variable(&mut self, variable: VariableId) -> &Tiles {
        let mapping = &self.graph.variable(variable).tiles;
        let find = || merged(mapping.iter().map(|(_, tile)| one(tile)).collect());
        self.of_mapping.entry(Arc::as_ptr(mapping)).or_insert_with(find)
    }
}

fn one(tile: u32) -> Range<usize> {
    tile as usize..tile as usize + 1
}

fn merged(mut ranges: Tiles) -> Tiles {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    ranges
}
