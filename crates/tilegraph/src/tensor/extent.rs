//! Run-time extents: how much of a dimension is live.
//!
//! An extent is two more views of the tensor's shape, one of each position's row number and one
//! of the count that the row number must stay below. Every view operation applies to them as it
//! does to the data, so extents need no rules of their own until a vertex is connected.

use std::ops::ControlFlow;
use std::sync::Arc;

use kernels::DType;

use super::{Inner, Leaf, Piece, Tensor, VariableId};
use crate::algebra::{Map, Meter};
use crate::{DebugName, Error, Result};

/// The imaginary variable whose element `i` is the number `i`.
const ROW_NUMBERS: VariableId = VariableId { number: u32::MAX, constant: true };

#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub(super) rows: Piece,
    pub(super) counts: Piece,
    count_type: DType,
    /// The greatest count that is valid.
    capacity: usize,
    name: DebugName,
    /// The dimension, while it stays whole. `rows` cannot show it when it has size 1.
    dim: Option<usize>,
}

/// An extent as one vertex sees it: one count, which shortens one dimension of a field.
#[derive(Clone, Debug)]
pub(crate) struct Limit {
    pub(crate) variable: VariableId,
    pub(crate) offset: usize,
    pub(crate) count_type: DType,
    pub(crate) capacity: usize,
    pub(crate) name: DebugName,
    /// The row number of the field's first position.
    pub(crate) first_row: usize,
    /// The dimension, the rows between neighbours in it, and how many of its positions share a
    /// row. Absent if the whole field lies in one row.
    pub(crate) along: Option<(usize, usize, usize)>,
}

impl Tensor {
    /// The same tensor, of which only the first `counts` positions along `dim` are live.
    ///
    /// `counts` holds integers, which are read each time the tensor is used. It has one element,
    /// or the shape of some leading dimensions, to give each group its own count. A count that is
    /// negative or above the size of `dim` fails the run.
    ///
    /// The extent stays with views, clones and the results of operations. Vertices and copies see
    /// only the live part, so it alone costs time, and the rest is neither read nor changed. The
    /// host's reads, writes and streams always move the whole tensor. An empty tensor has no
    /// extents. A field that needs a gather is gathered whole, and a slice at a run-time offset
    /// ignores the extents of its source.
    ///
    /// A variable that is written and then read under the same unchanged `counts` can be a
    /// temporary. If such a read reaches positions that the write left dead, as it could with the
    /// counts on another dimension, their values are unspecified.
    ///
    /// ```
    /// # use tilegraph::{DType, Engine, Graph, Program, Target};
    /// let mut graph = Graph::new(Target::host());
    /// let from = graph.add_constant([3, 2], &[1, 2, 3, 4, 5, 6], "from")?;
    /// let to = graph.add_mapped_variable(DType::I32, [3, 2], "to")?;
    /// let rows = graph.add_mapped_variable(DType::U32, [], "rows")?;
    /// let (set_rows, get) = (graph.host_write(&rows, "rows")?, graph.host_read(&to, "to")?);
    /// let copy = Program::copy(&from.with_extent(0, &rows)?, &to)?;
    ///
    /// let mut engine = Engine::new(&graph.compile(copy)?)?;
    /// engine.write(&set_rows, &[2u32])?;
    /// engine.run()?;
    /// assert_eq!(engine.read::<i32>(&get)?, [1, 2, 3, 4, 0, 0]);
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn with_extent(&self, dim: usize, counts: &Tensor) -> Result<Tensor> {
        let capacity = self.dim(dim)?;
        self.graph().check_owns(counts, "with_extent")?;
        let groups = if counts.len() == 1 { &[] } else { counts.shape() };
        if !counts.dtype().is_integer() || !self.shape()[..dim].starts_with(groups) {
            return Err(Error::BadExtent { tensor: self.info(), dim, counts: counts.info() });
        }
        let Some(piece) = counts.0.piece.as_ref().filter(|_| !self.is_empty()) else {
            return Ok(self.clone());
        };
        let sizes = self.shape().iter().enumerate();
        let rows = Map::strided(0, sizes.map(|(d, &size)| (size as i64, i64::from(d == dim))));
        let spread = [(counts.len() as i64, 1), ((self.len() / counts.len()) as i64, 0)];
        Ok(self.adding_extents(&[Extent {
            rows: Leaf { variable: ROW_NUMBERS, map: rows }.into(),
            counts: piece.select(&Map::strided(0, spread.into_iter()), self.meter()),
            count_type: counts.dtype(),
            capacity,
            name: counts.name().clone(),
            dim: Some(dim),
        }]))
    }

    /// The same tensor, live only where `other`, broadcast to its shape, is live too.
    pub fn with_extents_of(&self, other: &Tensor) -> Result<Tensor> {
        if !other.has_extents() {
            return Ok(self.clone());
        }
        self.graph().check_owns(other, "with_extents_of")?;
        Ok(self.adding_extents(&other.broadcast_to(self.shape())?.0.extents))
    }

    /// The same tensor at its full capacity.
    pub fn without_extents(&self) -> Tensor {
        self.keeping_extents(|_| false)
    }

    /// The same tensor without the extents that shorten dimension `dim`. An operation that sums
    /// over a dimension passes the others on to its result.
    pub fn without_extents_along(&self, dim: usize) -> Tensor {
        self.keeping_extents(|extent| !self.shortens(extent, dim))
    }

    /// The same tensor with only the extents that treat every position along `dim` alike: neither
    /// those that shorten it, nor those whose count changes along it.
    ///
    /// ```
    /// # use tilegraph::{DType, Graph, Target};
    /// let mut graph = Graph::new(Target::host());
    /// let lengths = graph.add_variable(DType::U32, [4], "lengths")?;
    /// let batch = graph.add_variable(DType::F32, [4, 128, 64], "batch")?.with_extent(1, &lengths)?;
    /// let kept = [0, 1, 2].map(|dim| batch.without_extents_varying_along(dim).has_extents());
    /// assert_eq!(kept, [false, false, true]);
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn without_extents_varying_along(&self, dim: usize) -> Tensor {
        let varies = |piece: &Piece| {
            let inner = Inner { piece: Some(piece.clone()), extents: vec![], ..(*self.0).clone() };
            let (view, size) = (Tensor(Arc::new(inner)), self.dim(dim).unwrap_or(1));
            let shifted = view.slice(dim, 0..size - 1).ok().zip(view.slice(dim, 1..size).ok());
            shifted.is_some_and(|(earlier, later)| !earlier.is_same_view(&later))
        };
        self.keeping_extents(|e| !(e.dim == Some(dim) || varies(&e.rows) || varies(&e.counts)))
    }

    /// Whether any part of the tensor may be dead at run time.
    pub fn has_extents(&self) -> bool {
        !self.0.extents.is_empty()
    }

    /// Whether an extent shortens dimension `dim`.
    pub fn has_extent_along(&self, dim: usize) -> bool {
        self.0.extents.iter().any(|extent| self.shortens(extent, dim))
    }

    pub(super) fn extents(&self) -> &[Extent] {
        &self.0.extents
    }

    /// The extents as a vertex applies them, if each comes down to one count and one dimension.
    pub(crate) fn limits(&self) -> Option<Vec<Limit>> {
        // With the exact room, a connection can keep them without moving them.
        let mut limits = Vec::with_capacity(self.extents().len());
        for extent in self.extents() {
            limits.push(extent.limit(self.shape(), self.meter())?);
        }
        Some(limits)
    }

    fn shortens(&self, extent: &Extent, dim: usize) -> bool {
        if extent.dim.is_some() || dim >= self.rank() {
            return extent.dim == Some(dim);
        }
        let (count, stride) = self.loops()[dim];
        let mut row = None;
        let line = Map::strided(0, [(count, stride)].into_iter());
        let varies = extent.rows.visit(&line, self.meter(), &mut |leaf| {
            let (low, high) = leaf.map.bounds(1);
            let fixed = low == high && *row.get_or_insert(low) == low;
            if fixed { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        varies.is_break()
    }

    fn adding_extents(&self, new: &[Extent]) -> Tensor {
        let known = |new: &Extent| self.extents().iter().any(|old| old.is_identical(new));
        let mut inner = (*self.0).clone();
        inner.extents.extend(new.iter().filter(|extent| !known(extent)).cloned());
        Tensor(Arc::new(inner))
    }

    fn keeping_extents(&self, keep: impl Fn(&Extent) -> bool) -> Tensor {
        if !self.has_extents() {
            return self.clone();
        }
        let extents = self.extents().iter().filter(|extent| keep(extent)).cloned().collect();
        Tensor(Arc::new(Inner { extents, ..(*self.0).clone() }))
    }
}

impl Extent {
    pub(super) fn select(
        &self,
        query: &Map,
        moved: impl Fn(usize) -> Option<usize>,
        meter: &Meter,
    ) -> Self {
        Self {
            rows: self.rows.select(query, meter),
            counts: self.counts.select(query, meter),
            name: self.name.clone(),
            dim: self.dim.and_then(moved),
            ..*self
        }
    }

    pub(super) fn move_dim(&mut self, moved: impl Fn(usize) -> Option<usize>) {
        self.dim = self.dim.and_then(moved);
    }

    /// The extents of a concatenation, whose parts must have extents that pair off.
    pub(super) fn concat(parts: &[(&Tensor, Map)], len: i64) -> Result<Vec<Self>> {
        let Some((first, _)) = parts.first() else { return Ok(Vec::new()) };
        let kind = |extent: &Extent| (extent.count_type, extent.capacity);
        for (part, _) in parts {
            if !part.extents().iter().map(kind).eq(first.extents().iter().map(kind)) {
                return Err(Error::ConcatExtents { first: first.info(), other: part.info() });
            }
        }
        let joined = first.extents().iter().enumerate().map(|(i, extent)| {
            let each = parts.iter().map(|(part, at)| (&part.extents()[i], at));
            Self {
                rows: Piece::concat(each.clone().map(|(e, at)| (&e.rows, at)), len, first.meter()),
                counts: Piece::concat(
                    each.clone().map(|(e, at)| (&e.counts, at)),
                    len,
                    first.meter(),
                ),
                name: extent.name.clone(),
                dim: extent.dim.filter(|_| each.clone().all(|(e, _)| e.dim == extent.dim)),
                ..*extent
            }
        });
        Ok(joined.collect())
    }

    fn is_identical(&self, other: &Self) -> bool {
        (self.count_type, self.capacity) == (other.count_type, other.capacity)
            && self.rows.is_identical(&other.rows)
            && self.counts.is_identical(&other.counts)
    }

    fn limit(&self, shape: &[usize], meter: &Meter) -> Option<Limit> {
        let (rows, counts) =
            (self.rows.only_leaf(shape, meter)?, self.counts.only_leaf(shape, meter)?);
        if counts.map.axes.iter().any(|axis| axis.step[1] != 0) {
            return None;
        }
        let mut along = None;
        for (dim, factors) in rows.factors(shape)?.iter().enumerate() {
            let first = match factors[..] {
                [] | [(_, 0)] => continue,
                [(_, step @ 1..)] => along.replace((dim, step as usize, 1)),
                [(_, step @ 1..), (run, 0)] => along.replace((dim, step as usize, run as usize)),
                _ => return None,
            };
            if first.is_some() {
                return None;
            }
        }
        Some(Limit {
            variable: counts.variable,
            offset: counts.map.base[1] as usize,
            count_type: self.count_type,
            capacity: self.capacity,
            name: self.name.clone(),
            first_row: rows.map.base[1] as usize,
            along,
        })
    }
}
