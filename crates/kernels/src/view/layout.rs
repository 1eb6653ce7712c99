//! A shape with one stride for each dimension.

use std::fmt;
use std::ops::Range;

use crate::{Error, Result};

/// The most dimensions that a [`Layout`] has.
pub const MAX_RANK: usize = 8;

/// A shape, and for each dimension a stride in elements, which may be zero or negative.
///
/// The number of elements and the distance between any two of them both fit an `isize`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    rank: usize,
    // Entries past `rank` are zero, so that equal layouts compare equal.
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
}

impl Layout {
    const SCALAR: Self = Self { rank: 0, shape: [0; MAX_RANK], strides: [0; MAX_RANK] };

    /// The layout with these strides.
    #[inline]
    pub fn new(shape: &[usize], strides: &[isize]) -> Result<Self> {
        if shape.len() > MAX_RANK {
            return Err(Error::RankTooHigh { rank: shape.len() });
        }
        if shape.len() != strides.len() {
            return Err(Error::StrideCount { shape: shape.into(), strides: strides.into() });
        }
        // Zero extents count as one, so that no slice or permutation can overflow later.
        let measure =
            shape.iter().zip(strides).try_fold((1isize, 0isize), |(len, span), (&n, s)| {
                let n = isize::try_from(n.max(1)).ok()?;
                Some((len.checked_mul(n)?, span.checked_add(s.checked_abs()?.checked_mul(n - 1)?)?))
            });
        if measure.is_none() {
            return Err(Error::TooLarge { shape: shape.into(), strides: strides.into() });
        }
        let mut layout = Self { rank: shape.len(), ..Self::SCALAR };
        for dim in 0..MAX_RANK {
            if dim < shape.len() {
                (layout.shape[dim], layout.strides[dim]) = (shape[dim], strides[dim]);
            }
        }
        Ok(layout)
    }

    /// Keeps at most the first `len` positions along `dim`, if there is such a dimension.
    #[inline]
    pub fn truncate(&mut self, dim: usize, len: usize) {
        if let Some(size) = self.shape.get_mut(dim) {
            *size = len.min(*size);
        }
    }

    /// The dense layout whose last dimension varies fastest.
    #[inline]
    pub fn row_major(shape: &[usize]) -> Result<Self> {
        let mut strides = [0; MAX_RANK];
        let strides =
            strides.get_mut(..shape.len()).ok_or(Error::RankTooHigh { rank: shape.len() })?;
        let mut step = 1isize;
        for (stride, &n) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            // `new` refuses any shape for which this wraps.
            step = step.wrapping_mul(n.max(1) as isize);
        }
        Self::new(shape, strides)
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The distance in elements between neighbours along each dimension.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// The number of positions.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no positions.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the positions, in row-major order, are one ascending run.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        let dense = self.dims().rev().all(|(n, stride)| {
            let follows = n == 1 || stride == step;
            step *= n as isize;
            follows
        });
        dense || self.is_empty()
    }

    /// Each position's distance from the first, in row-major order.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = isize> + use<> {
        let (layout, mut index, mut next) = (*self, [0; MAX_RANK], 0isize);
        (0..self.len()).map(move |_| {
            let offset = next;
            for dim in (0..layout.rank).rev() {
                if index[dim] + 1 < layout.shape[dim] {
                    index[dim] += 1;
                    next += layout.strides[dim];
                    break;
                }
                next -= index[dim] as isize * layout.strides[dim];
                index[dim] = 0;
            }
            offset
        })
    }

    #[inline]
    fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// The lowest and the highest offset, for a layout that is not empty.
    pub(super) fn reach(&self) -> (isize, isize) {
        let ends = self.dims().map(|(n, stride)| (n as isize - 1) * stride);
        ends.fold((0, 0), |(low, high), end| (low + end.min(0), high + end.max(0)))
    }

    /// A cheap proof that no two positions coincide: each stride clears all the smaller ones.
    pub(super) fn is_one_to_one(&self) -> bool {
        let mut dims = [(0, 0); MAX_RANK];
        for (slot, (n, stride)) in dims.iter_mut().zip(self.dims()) {
            *slot = (stride.unsigned_abs(), n);
        }
        let dims = &mut dims[..self.rank];
        dims.sort_unstable();
        let mut span = 0;
        self.is_empty()
            || dims.iter().filter(|dim| dim.1 > 1).all(|&(stride, n)| {
                let clears = stride > span;
                span += stride * (n - 1);
                clears
            })
    }

    #[inline]
    pub(super) fn size_of(&self, dim: usize) -> Result<usize> {
        let size = self.shape().get(dim).copied();
        size.ok_or_else(|| Error::NoSuchDim { shape: self.shape().into(), dim })
    }

    /// Keeps `range` of `dim`, and returns the offset of the new first position.
    #[inline]
    pub(super) fn slice(
        &mut self,
        dim: usize,
        Range { start, end }: Range<usize>,
    ) -> Result<isize> {
        if end > self.size_of(dim)? || start > end {
            return Err(Error::OutOfRange { shape: self.shape().into(), dim, start, end });
        }
        self.shape[dim] = end - start;
        Ok(if start < end { start as isize * self.strides[dim] } else { 0 })
    }

    /// Fixes `dim` and removes it, and returns the offset of the new first position.
    #[inline]
    pub(super) fn index(&mut self, dim: usize, index: usize) -> Result<isize> {
        if index >= self.size_of(dim)? {
            let (start, end) = (index, index.saturating_add(1));
            return Err(Error::OutOfRange { shape: self.shape().into(), dim, start, end });
        }
        let offset = index as isize * self.strides[dim];
        // A fixed loop, where `copy_within` would call the C library.
        for at in 0..MAX_RANK - 1 {
            if at >= dim {
                (self.shape[at], self.strides[at]) = (self.shape[at + 1], self.strides[at + 1]);
            }
        }
        (self.shape[MAX_RANK - 1], self.strides[MAX_RANK - 1]) = (0, 0);
        self.rank -= 1;
        Ok(offset)
    }

    #[inline]
    pub(super) fn swap_dims(&mut self, a: usize, b: usize) -> Result<()> {
        self.size_of(a.max(b))?;
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        Ok(())
    }

    /// The same sequence of elements in another shape, if strides can express it.
    pub(super) fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let mut reshaped = Self::row_major(shape)?;
        let refuse = || self.cannot_view_as(format!("shape {shape:?}"));
        if reshaped.len() != self.len() {
            return Err(refuse());
        }
        if self.is_empty() {
            return Ok(reshaped);
        }
        let mut old = self.dims().rev().filter(|dim| dim.0 > 1).peekable();
        let (mut left, mut step) = (1, 1);
        for dim in (0..shape.len()).rev().filter(|&dim| shape[dim] > 1) {
            if left == 1 {
                (left, step) = old.next().ok_or_else(refuse)?;
                let follows = |left: usize, stride| step.checked_mul(left as isize) == Some(stride);
                while let Some((n, _)) = old.next_if(|&(_, stride)| follows(left, stride)) {
                    left *= n;
                }
            }
            if !left.is_multiple_of(shape[dim]) {
                return Err(refuse());
            }
            reshaped.strides[dim] = step;
            left /= shape[dim];
            step = step.wrapping_mul(shape[dim] as isize);
        }
        Ok(reshaped)
    }

    /// Stretches dimensions of size 1, and adds leading ones, as NumPy does.
    pub(super) fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let mut stretched = Self::row_major(shape)?;
        stretched.strides = [0; MAX_RANK];
        let refuse = || self.cannot_view_as(format!("a broadcast to {shape:?}"));
        let added = shape.len().checked_sub(self.rank).ok_or_else(refuse)?;
        for (dim, (n, stride)) in (added..).zip(self.dims()) {
            if n == shape[dim] {
                stretched.strides[dim] = stride;
            } else if n != 1 {
                return Err(refuse());
            }
        }
        Ok(stretched)
    }

    #[cold]
    pub(crate) fn cannot_view_as(&self, wanted: impl Into<String>) -> Error {
        let (shape, strides) = (self.shape().into(), self.strides().into());
        Error::NoSuchView { shape, strides, wanted: wanted.into() }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?}", self.shape(), self.strides())
    }
}
