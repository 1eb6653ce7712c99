//! The view operations. Each states which old position every new position shows.

use std::ops::Range;
use std::sync::Arc;

use kernels::DType;
use smallvec::SmallVec;

use super::{Extent, Inner, Piece, Shape, Tensor, element_count};
use crate::algebra::Map;
use crate::{Error, Result};

/// For each loop of a view, outermost first, its count and its stride in the old positions.
type Loops = SmallVec<[(i64, i64); 8]>;

impl Tensor {
    /// Keeps `range` of dimension `dim`.
    pub fn slice(&self, dim: usize, range: Range<usize>) -> Result<Tensor> {
        self.check_range(dim, &range)?;
        if range.len() == self.shape()[dim] {
            return Ok(self.clone());
        }
        let mut loops = self.loops();
        loops[dim].0 = range.len() as i64;
        Ok(self.view_of_loops(range.start as i64 * loops[dim].1, &loops, Some))
    }

    /// One slice of dimension `dim` for each range.
    pub fn slices(&self, dim: usize, ranges: &[Range<usize>]) -> Result<Vec<Tensor>> {
        ranges.iter().map(|range| self.slice(dim, range.clone())).collect()
    }

    /// Keeps one range of each leading dimension.
    pub fn block(&self, ranges: impl AsRef<[Range<usize>]>) -> Result<Tensor> {
        let (mut loops, mut first) = (self.loops(), 0);
        for (dim, range) in ranges.as_ref().iter().enumerate() {
            self.check_range(dim, range)?;
            loops[dim].0 = range.len() as i64;
            first += if range.is_empty() { 0 } else { range.start as i64 * loops[dim].1 };
        }
        let is_whole = loops.iter().zip(self.shape()).all(|(part, &size)| part.0 == size as i64);
        Ok(if is_whole { self.clone() } else { self.view_of_loops(first, &loops, Some) })
    }

    /// Fixes dimension `dim` at `index` and removes it.
    pub fn index(&self, dim: usize, index: usize) -> Result<Tensor> {
        if index >= self.dim(dim)? {
            return Err(Error::IndexOutOfRange { tensor: self.info(), dim, index });
        }
        let mut loops = self.loops();
        let (_, stride) = loops.remove(dim);
        let moved = |old: usize| (old != dim).then(|| old - usize::from(old > dim));
        Ok(self.view_of_loops(index as i64 * stride, &loops, moved))
    }

    /// Fixes the leading dimensions and removes them.
    pub fn at(&self, indices: impl AsRef<[usize]>) -> Result<Tensor> {
        let (indices, loops, mut first) = (indices.as_ref(), self.loops(), 0);
        for (dim, &index) in indices.iter().enumerate() {
            if index >= self.dim(dim)? {
                return Err(Error::IndexOutOfRange { tensor: self.info(), dim, index });
            }
            first += index as i64 * loops[dim].1;
        }
        let fixed = indices.len();
        Ok(self.view_of_loops(first, &loops[fixed..], |dim| dim.checked_sub(fixed)))
    }

    /// The same row-major sequence in another shape.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        if element_count(shape, self.name()).ok() != Some(self.len()) {
            return Err(Error::BadReshape { tensor: self.info(), shape: shape.into() });
        }
        // A dimension survives if one of its size has as many positions outside it.
        let key =
            |shape: &[usize], dim: usize| (shape[..dim].iter().product::<usize>(), shape[dim]);
        let survivor =
            |old| (0..shape.len()).rfind(|&new| key(shape, new) == key(self.shape(), old));
        Ok(self.reshaped(shape.into(), survivor))
    }

    /// Replaces the dimensions `dims` by `shape`, which has the same product.
    pub fn reshape_partial(
        &self,
        dims: Range<usize>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Tensor> {
        let (old, new) = (self.dims(&dims)?, shape.as_ref());
        let shape: Shape =
            [&self.shape()[..dims.start], new, &self.shape()[dims.end..]].concat().into();
        if element_count(&shape, self.name()).is_err()
            || new.iter().product::<usize>() != old.iter().product::<usize>()
        {
            return Err(Error::BadReshape { tensor: self.info(), shape: shape.to_vec() });
        }
        let moved = |dim: usize| match dim {
            _ if dim < dims.start => Some(dim),
            _ if dim >= dims.end => Some(dim - old.len() + new.len()),
            _ => None,
        };
        Ok(self.reshaped(shape, moved))
    }

    /// All the positions in one dimension.
    pub fn flatten(&self) -> Tensor {
        self.reshaped(Shape::from_slice(&[self.len()]), |_| None)
    }

    /// Merges the dimensions `dims` into one.
    pub fn flatten_dims(&self, dims: Range<usize>) -> Result<Tensor> {
        let merged = self.dims(&dims)?.iter().product();
        self.reshape_partial(dims, [merged])
    }

    /// Reorders the dimensions: dimension `i` of the result is dimension `order[i]` of this one.
    pub fn permute(&self, order: impl AsRef<[usize]>) -> Result<Tensor> {
        let order = order.as_ref();
        if order.len() != self.rank() {
            return Err(self.bad_dims("permute", order, "list every dimension once"));
        }
        self.check_distinct("permute", order)?;
        let old = self.loops();
        let loops: Loops = order.iter().map(|&dim| old[dim]).collect();
        Ok(self.view_of_loops(0, &loops, |dim| order.iter().position(|&old| old == dim)))
    }

    /// Exchanges the last two dimensions.
    pub fn transpose(&self) -> Result<Tensor> {
        match self.rank() {
            0 | 1 => Err(Error::NoSuchDim { tensor: self.info(), dim: 1 }),
            rank => self.move_dim(rank - 1, rank - 2),
        }
    }

    /// Sends dimension `from[i]` to place `to[i]`. The others keep their order.
    pub fn move_dims(&self, from: impl AsRef<[usize]>, to: impl AsRef<[usize]>) -> Result<Tensor> {
        let (from, to) = (from.as_ref(), to.as_ref());
        if from.len() != to.len() {
            return Err(self.bad_dims("move_dims", to, "give one place for each dimension moved"));
        }
        self.check_distinct("move_dims", from)?;
        self.check_distinct("move_dims", to)?;
        let mut others = (0..self.rank()).filter(|dim| !from.contains(dim));
        let source = |place| to.iter().position(|&to| to == place).map(|i| from[i]);
        let order = (0..self.rank()).filter_map(|place| source(place).or_else(|| others.next()));
        self.permute(order.collect::<Shape>())
    }

    /// Sends dimension `from` to place `to`. The others keep their order.
    pub fn move_dim(&self, from: usize, to: usize) -> Result<Tensor> {
        self.move_dims([from], [to])
    }

    /// Puts a dimension of size 1 before each listed dimension; the rank stands for the end.
    pub fn unsqueeze(&self, before: impl AsRef<[usize]>) -> Result<Tensor> {
        let before = before.as_ref();
        if before.iter().any(|&dim| dim > self.rank()) {
            return Err(self.bad_dims("unsqueeze", before, "none may exceed the rank"));
        }
        let moved = |dim: usize| dim + before.iter().filter(|&&at| at <= dim).count();
        let mut shape = Shape::from_elem(1, self.rank() + before.len());
        for (dim, &size) in self.shape().iter().enumerate() {
            shape[moved(dim)] = size;
        }
        Ok(self.reshaped(shape, |dim| Some(moved(dim))))
    }

    /// Removes the listed dimensions, which have size 1.
    pub fn squeeze(&self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        let dims = dims.as_ref();
        self.check_distinct("squeeze", dims)?;
        if dims.iter().any(|&dim| self.shape()[dim] != 1) {
            return Err(self.bad_dims("squeeze", dims, "each must have size 1"));
        }
        let kept = (0..self.rank()).filter(|dim| !dims.contains(dim));
        let shape = kept.clone().map(|dim| self.shape()[dim]).collect();
        Ok(self.reshaped(shape, |dim| kept.clone().position(|kept| kept == dim)))
    }

    /// Lays `times` whole copies end to end along `dim`: `[a, b]` gives `[a, b, a, b]`. This is
    /// Poplar's `broadcast`. The copies share elements, so the result cannot be written.
    pub fn repeat(&self, dim: usize, times: usize) -> Result<Tensor> {
        self.with_repeats(dim, dim, times)
    }

    /// Shows each position of `dim` `times` over: `[a, b]` gives `[a, a, b, b]`. The repeats share
    /// elements, so the result cannot be written.
    pub fn upsample(&self, dim: usize, times: usize) -> Result<Tensor> {
        self.with_repeats(dim, dim.saturating_add(1), times)
    }

    /// Adds leading dimensions and stretches those of size 1, as NumPy does, to reach `shape`.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        if shape == self.shape() {
            return Ok(self.clone());
        }
        let len = element_count(shape, self.name())?;
        let refuse = || Error::BadBroadcast { tensor: self.info(), shape: shape.into() };
        let added = shape.len().checked_sub(self.rank()).ok_or_else(refuse)?;
        let mut loops: Loops = shape.iter().map(|&size| (size as i64, 0)).collect();
        for (new, old) in loops[added..].iter_mut().zip(self.loops()) {
            if old.0 == new.0 {
                *new = old;
            } else if old.0 != 1 {
                return Err(refuse());
            }
        }
        let query = (len > 0).then(|| Map::strided(0, loops.into_iter()));
        Ok(self.view(shape.into(), query, len > self.len(), |dim| Some(dim + added)))
    }

    /// Keeps positions 0, `step`, 2 × `step`, … of dimension `dim`.
    pub fn subsample(&self, dim: usize, step: usize) -> Result<Tensor> {
        let size = self.dim(dim)?;
        if step == 0 {
            return Err(Error::ZeroStep { tensor: self.info(), dim });
        }
        let mut loops = self.loops();
        loops[dim] = (size.div_ceil(step) as i64, loops[dim].1 * step.min(size) as i64);
        Ok(self.view_of_loops(0, &loops, Some))
    }

    /// Reverses the order along `dim`.
    pub fn reverse(&self, dim: usize) -> Result<Tensor> {
        self.dim(dim)?;
        let mut loops = self.loops();
        let (count, stride) = loops[dim];
        loops[dim].1 = -stride;
        Ok(self.view_of_loops((count - 1) * stride, &loops, Some))
    }

    /// Joins tensors of one type along `dim`. Their other dimensions agree. They may be views of
    /// different variables or of constants, and may overlap.
    pub fn concat<'a>(parts: impl IntoIterator<Item = &'a Tensor>, dim: usize) -> Result<Tensor> {
        let parts: Vec<&Tensor> = parts.into_iter().collect();
        let first = *parts.first().ok_or(Error::EmptyConcat)?;
        first.dim(dim)?;
        let mut shape = first.0.shape.clone();
        shape[dim] = 0;
        for part in &parts {
            first.graph().check_owns(part, "concat")?;
            let agrees = |d: usize| d == dim || part.shape()[d] == first.shape()[d];
            if part.dtype() != first.dtype()
                || part.rank() != first.rank()
                || !(0..part.rank()).all(agrees)
            {
                return Err(Error::BadConcat { first: first.info(), other: part.info(), dim });
            }
            shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
        }
        let len = element_count(&shape, first.name())? as i64;
        let outer = shape[..dim].iter().product::<usize>() as i64;
        let mut offset = 0;
        let mut placed = Vec::new();
        for part in parts.iter().filter(|part| !part.is_empty()) {
            let row = part.len() as i64 / outer;
            placed
                .push((*part, Map::new([offset, 0], [(outer, [len / outer, row]), (row, [1, 1])])));
            offset += row;
        }
        let pieces = placed.iter().filter_map(|(part, at)| Some((part.0.piece.as_ref()?, at)));
        Ok(Tensor(Arc::new(Inner {
            origin: first.0.origin.clone(),
            dtype: first.dtype(),
            shape,
            piece: (len > 0).then(|| Piece::concat(pieces, len, first.meter())),
            may_alias: placed.len() > 1 || parts.iter().any(|part| part.0.may_alias),
            may_be_constant: parts.iter().any(|part| part.0.may_be_constant),
            extents: Extent::concat(&placed, len)?,
        })))
    }

    /// Adds `item`, which lacks dimension `dim`, as one more position at the end of it.
    pub fn append(&self, item: &Tensor, dim: usize) -> Result<Tensor> {
        Tensor::concat([self, &item.unsqueeze([dim])?], dim)
    }

    /// The same bits as another type of the same size.
    pub fn reinterpret(&self, dtype: DType) -> Result<Tensor> {
        if dtype.size() != self.dtype().size() {
            return Err(Error::BadReinterpret { tensor: self.info(), dtype });
        }
        Ok(Tensor(Arc::new(Inner { dtype, ..(*self.0).clone() })))
    }

    /// The view of `shape` whose positions `query` takes to this tensor's; no query if it is
    /// empty. `moved` tells where a dimension went, if it is still there.
    pub(super) fn view(
        &self,
        shape: Shape,
        query: Option<Map>,
        repeats: bool,
        moved: impl Fn(usize) -> Option<usize>,
    ) -> Tensor {
        let (inner, meter) = (&*self.0, self.meter());
        let query = query.map(Map::simplified);
        let selected =
            |query| inner.extents.iter().map(|e| e.select(query, &moved, meter)).collect();
        Tensor(Arc::new(Inner {
            origin: inner.origin.clone(),
            dtype: inner.dtype,
            shape,
            piece: inner
                .piece
                .as_ref()
                .zip(query.as_ref())
                .map(|(p, query)| p.select(query, meter)),
            may_alias: inner.may_alias || repeats,
            may_be_constant: inner.may_be_constant,
            extents: query.as_ref().map(selected).unwrap_or_default(),
        }))
    }

    /// The view with one dimension for each loop, which shows no position twice.
    pub(super) fn view_of_loops(
        &self,
        first: i64,
        loops: &[(i64, i64)],
        moved: impl Fn(usize) -> Option<usize>,
    ) -> Tensor {
        let shape: Shape = loops.iter().map(|&(count, _)| count as usize).collect();
        let query = (!shape.contains(&0)).then(|| Map::strided(first, loops.iter().copied()));
        self.view(shape, query, false, moved)
    }

    fn reshaped(&self, shape: Shape, moved: impl Fn(usize) -> Option<usize>) -> Tensor {
        let mut inner = Inner { shape, ..(*self.0).clone() };
        inner.extents.iter_mut().for_each(|extent| extent.move_dim(&moved));
        Tensor(Arc::new(inner))
    }

    /// Multiplies `dim` by `times` with a loop that goes nowhere, placed before loop `at`.
    fn with_repeats(&self, dim: usize, at: usize, times: usize) -> Result<Tensor> {
        let size = self.dim(dim)?.saturating_mul(times);
        let mut shape = self.0.shape.clone();
        shape[dim] = size;
        let len = element_count(&shape, self.name())?;
        let mut loops = self.loops();
        loops.insert(at, (times as i64, 0));
        let query = (len > 0).then(|| Map::strided(0, loops.into_iter()));
        Ok(self.view(shape, query, times > 1, Some))
    }

    /// The loops that go through this tensor's own positions.
    pub(super) fn loops(&self) -> Loops {
        let mut loops: Loops = self.shape().iter().map(|&size| (size as i64, 1)).collect();
        for dim in (1..loops.len()).rev() {
            loops[dim - 1].1 = loops[dim].0 * loops[dim].1;
        }
        loops
    }

    fn dims(&self, dims: &Range<usize>) -> Result<&[usize]> {
        let refuse =
            || self.bad_dims("reshape", &[dims.start, dims.end], "give a range of dimensions");
        self.shape().get(dims.clone()).ok_or_else(refuse)
    }

    fn check_range(&self, dim: usize, range: &Range<usize>) -> Result<()> {
        if range.end > self.dim(dim)? || range.start > range.end {
            return Err(Error::SliceOutOfRange { tensor: self.info(), dim, range: range.clone() });
        }
        Ok(())
    }

    fn check_distinct(&self, op: &'static str, dims: &[usize]) -> Result<()> {
        let valid = |(i, dim): (usize, &usize)| *dim < self.rank() && !dims[..i].contains(dim);
        if dims.iter().enumerate().all(valid) {
            return Ok(());
        }
        Err(self.bad_dims(op, dims, "each must be below the rank and appear once"))
    }

    fn bad_dims(&self, op: &'static str, dims: &[usize], rule: &'static str) -> Error {
        Error::BadDims { op, tensor: self.info(), dims: dims.into(), rule }
    }
}
