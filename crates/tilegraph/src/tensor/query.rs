//! Questions about where a tensor's positions lie.

use std::ops::{ControlFlow, Range};

use indexmap::IndexMap;

use super::{Leaf, Region, Tensor, VariableId};
use crate::algebra::{Index, Join, Map, Set, first_overlap, intersects};
use crate::{Error, Result};

/// Positions whose elements follow each other in a variable.
struct Run {
    variable: VariableId,
    address: usize,
    positions: Range<usize>,
}

impl Run {
    fn end(&self) -> (VariableId, usize) {
        (self.variable, self.address + self.positions.len())
    }
}

impl Tensor {
    /// Whether two positions are the same element.
    pub fn contains_aliases(&self) -> bool {
        if !self.0.may_alias {
            return false;
        }
        let leaves = self.leaves();
        leaves.iter().any(|leaf| leaf.elements().len() < leaf.map.len())
            || separated_elements(&leaves).values().any(|sets| {
                sets.len() > 1
                    && first_overlap(sets, &Index::new(sets.iter()), self.meter()).is_some()
            })
    }

    /// Whether some position is an element of a constant.
    pub fn contains_constant(&self) -> bool {
        self.0.may_be_constant && self.any_leaf(|leaf| leaf.variable.constant)
    }

    /// Whether the tensor can be a destination: it has no aliases and no constants. This is
    /// Poplar's `isParallelWriteable`.
    pub fn is_writable(&self) -> bool {
        !self.contains_constant() && !self.contains_aliases()
    }

    /// An error unless the tensor [can be written](Self::is_writable). `op` names the writer.
    pub fn check_writable(&self, op: impl std::fmt::Display) -> Result<()> {
        if self.contains_constant() {
            return Err(Error::WritesConstant { op: op.to_string(), tensor: self.info() });
        }
        if self.contains_aliases() {
            return Err(Error::WritesAliases { op: op.to_string(), tensor: self.info() });
        }
        Ok(())
    }

    /// Whether the two tensors share an element.
    pub fn intersects(&self, other: &Tensor) -> bool {
        if self.graph() != other.graph() {
            return false;
        }
        let mine = separated_elements(&self.leaves());
        let mut indexes = IndexMap::new();
        other.any_leaf(|leaf| {
            mine.get(&leaf.variable).is_some_and(|sets| {
                let index = indexes.entry(leaf.variable).or_insert_with(|| Index::new(sets.iter()));
                let theirs = leaf.elements();
                let mut near = index.candidates(&theirs).into_iter();
                near.any(|at| intersects(&theirs, &sets[at], self.meter()))
            })
        })
    }

    /// Whether the two tensors name the same element at every flat position.
    pub fn is_same_view(&self, other: &Tensor) -> bool {
        let Some(piece) = &other.0.piece else { return self.is_empty() };
        let differs = |leaf: &Leaf| {
            let canonical = Leaf { variable: leaf.variable, map: leaf.map.clone().simplified() };
            !piece.agrees_with(&canonical, self.meter())
        };
        self.graph() == other.graph() && self.len() == other.len() && !self.any_leaf(differs)
    }

    /// Whether the positions, in order, are one ascending run of one variable.
    pub fn is_contiguous(&self) -> bool {
        let mut start = None;
        !self.any_leaf(|leaf| {
            let here = (leaf.variable, leaf.map.base[1] - leaf.map.base[0]);
            *start.get_or_insert(here) != here
                || leaf.map.axes.iter().any(|axis| axis.step[0] != axis.step[1])
        })
    }

    /// The distance in elements between neighbours along each dimension, if the tensor lies in
    /// one variable and strides describe it. A vertex uses such a tensor without a gather. A
    /// dimension of size 1 has stride 0.
    pub fn strides(&self) -> Option<Vec<isize>> {
        Some(self.only_leaf()?.strides(self.shape())?.to_vec())
    }

    /// The coarsest split of each dimension, outermost factor first, after which the tensor has
    /// [`strides`](Self::strides). A dimension of size 1 has no factors. A split that holds only
    /// across the parts of a concatenation, or of a reshape that does not factor, may be missed.
    pub fn dim_factors(&self) -> Option<Vec<Vec<usize>>> {
        let factors = self.only_leaf()?.factors(self.shape())?;
        Some(
            factors
                .iter()
                .map(|dim| dim.iter().map(|factor| factor.0 as usize).collect())
                .collect(),
        )
    }

    /// The flat positions, cut into the longest runs that are contiguous in memory.
    ///
    /// The answer may be as long as the tensor; [`Region::split_strided`] stays short.
    pub fn contiguous_regions(&self) -> Vec<Range<usize>> {
        self.runs(0).into_iter().map(|run| run.positions).collect()
    }

    /// Cuts and sorts intervals of flat positions into lists that each cover one run of memory.
    /// With `drop_aliases`, an element that several positions show is listed for only one.
    pub fn sorted_contiguous_regions(
        &self,
        intervals: &[Range<usize>],
        drop_aliases: bool,
    ) -> Result<Vec<Vec<Range<usize>>>> {
        let mut runs = Vec::new();
        for interval in intervals {
            runs.extend(self.flatten().slice(0, interval.clone())?.runs(interval.start));
        }
        runs.sort_by_key(|run| (run.variable, run.address, run.positions.start));
        let (mut lists, mut end) = (Vec::<Vec<Range<usize>>>::new(), None);
        for mut run in runs {
            if let Some((variable, covered)) = end
                && drop_aliases
                && variable == run.variable
            {
                let repeated = usize::saturating_sub(covered, run.address).min(run.positions.len());
                run.address += repeated;
                run.positions.start += repeated;
            }
            if run.positions.is_empty() {
                continue;
            }
            match lists.last_mut() {
                Some(list) if end == Some((run.variable, run.address)) => {
                    list.push(run.positions.clone())
                }
                _ => lists.push(vec![run.positions.clone()]),
            }
            end = Some(run.end());
        }
        Ok(lists)
    }

    /// The lowest flat position that shows the same element as `position`.
    pub fn first_alias(&self, position: usize) -> Result<usize> {
        let refuse = || Error::PositionOutOfRange { tensor: self.info(), position };
        let element = self
            .flatten()
            .index(0, position)
            .ok()
            .and_then(|t| t.only_leaf())
            .ok_or_else(refuse)?;
        let target = element.elements().identity();
        let leaves = self.leaves().into_iter().filter(|leaf| leaf.variable == element.variable);
        let first = leaves.filter_map(|leaf| {
            Join::new(&leaf.map, &target, self.meter()).inside().map(|part| part.bounds(0).0).min()
        });
        Ok(first.min().map_or(position, |first| first as usize))
    }

    /// This tensor and `others`, which have as many positions, each flattened and put through the
    /// one permutation that puts each strided piece of this tensor in memory order, and the pieces
    /// in order of their lowest address. This tensor comes first.
    pub fn reorder_to_simplify(&self, others: &[&Tensor]) -> Result<Vec<Tensor>> {
        if let Some(other) = others.iter().find(|other| other.len() != self.len()) {
            let op = "reorder_to_simplify".into();
            return Err(Error::LengthMismatch { op, left: self.info(), right: other.info() });
        }
        let mut leaves = self.leaves();
        leaves.sort_by_key(|leaf| (leaf.variable, leaf.map.bounds(1).0));
        let in_order = |leaf: &Leaf| Region(leaf.map.clone().sorted_by(1).lanes(|[at, _]| [at]));
        let regions: Vec<Region> = leaves.iter().map(in_order).collect();
        let reorder = |tensor: &Tensor| {
            let parts = regions.iter().map(|region| Ok(tensor.select(region)?.flatten()));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            if parts.is_empty() { Ok(tensor.flatten()) } else { Tensor::concat(&parts, 0) }
        };
        std::iter::once(self).chain(others.iter().copied()).map(reorder).collect()
    }

    /// How many leading flat positions are contiguous in memory.
    pub(crate) fn contiguous_prefix(&self) -> usize {
        let flat = self.flatten();
        longest_prefix(self.len(), |len| flat.slice(0, 0..len).is_ok_and(|t| t.is_contiguous()))
    }

    fn any_leaf(&self, mut test: impl FnMut(&Leaf) -> bool) -> bool {
        let mut visit =
            |leaf| if test(&leaf) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        self.0
            .piece
            .as_ref()
            .is_some_and(|piece| piece.visit_all(self.meter(), &mut visit).is_break())
    }

    /// The longest runs in order of position, with positions counted from `first`.
    fn runs(&self, first: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for Leaf { variable, map } in self.leaves() {
            let mut starts: Map = map;
            let dense = starts.axes.last().is_some_and(|axis| axis.step == [1, 1]);
            let len =
                if dense { starts.axes.pop().map_or(1, |axis| axis.count as usize) } else { 1 };
            runs.extend(starts.points().map(|[position, address]| {
                let start = first + position as usize;
                Run { variable, address: address as usize, positions: start..start + len }
            }));
        }
        runs.sort_unstable_by_key(|run| run.positions.start);
        runs.dedup_by(|next, last| {
            let follows = last.end() == (next.variable, next.address);
            if follows {
                last.positions.end = next.positions.end;
            }
            follows
        });
        runs
    }
}

/// The greatest length up to `limit` that passes a test which all shorter lengths then pass too.
fn longest_prefix(limit: usize, passes: impl Fn(usize) -> bool) -> usize {
    let (mut good, mut bad) = (0, limit + 1);
    while bad - good > 1 {
        let middle = good + (bad - good) / 2;
        *(if passes(middle) { &mut good } else { &mut bad }) = middle;
    }
    good
}

/// For each variable, the elements that the leaves reach, as separated sets that may overlap.
fn separated_elements(leaves: &[Leaf]) -> IndexMap<VariableId, Vec<Set>> {
    let mut sets = IndexMap::<_, Vec<_>>::new();
    for leaf in leaves {
        sets.entry(leaf.variable).or_default().extend(leaf.elements().separated());
    }
    sets
}
