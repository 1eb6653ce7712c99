//! The type of a value.

use std::fmt;

use smallvec::SmallVec;
use tilegraph::DType;

use crate::Result;
use crate::error::require;
use crate::limits::{MAX_ELEMENTS, MAX_RANK};

/// The size of each dimension, outermost first.
pub(crate) type Shape = SmallVec<[usize; 4]>;

/// An element type and a shape. It prints as `f32[2, 3]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ValueInfo {
    dtype: DType,
    shape: Shape,
}

impl ValueInfo {
    /// A type and a shape. An empty shape means a scalar.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self { dtype, shape: shape.as_ref().into() }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    /// Whether some dimension has size zero.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size of the elements together.
    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size())
    }

    /// The size of one dimension.
    pub fn dim(&self, dim: usize) -> Result<usize> {
        require!(dim < self.rank(), "{self} has no dimension {dim}");
        Ok(self.shape[dim])
    }

    pub(crate) fn with_shape(&self, shape: impl AsRef<[usize]>) -> Self {
        Self::new(self.dtype, shape)
    }

    /// Once this holds, no product of dimensions overflows, even beside one of size zero.
    pub(crate) fn check_size(&self) -> Result<()> {
        let rank = self.rank();
        require!(rank <= MAX_RANK, "a value has rank {rank}, but the limit is {MAX_RANK}");
        let len = self.shape.iter().fold(1u64, |len, &n| len.saturating_mul(n.max(1) as u64));
        let power = MAX_ELEMENTS.ilog2();
        require!(len <= MAX_ELEMENTS, "{self} has more than the limit of 2^{power} elements");
        Ok(())
    }
}

/// The shape to which all of `infos` broadcast, by NumPy's rule.
pub(crate) fn broadcast_shape(infos: &[&ValueInfo]) -> Result<Shape> {
    let rank = infos.iter().map(|info| info.rank()).max().unwrap_or(0);
    let mut shape = Shape::from_elem(1, rank);
    for info in infos {
        for (common, &size) in shape.iter_mut().rev().zip(info.shape().iter().rev()) {
            require!(
                size == 1 || *common == 1 || *common == size,
                "the shapes do not broadcast, as a dimension of {size} meets one of {common}"
            );
            if size != 1 {
                *common = size;
            }
        }
    }
    Ok(shape)
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())
    }
}

impl fmt::Debug for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
