//! The type of a value.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;
use tilegraph::DType;

use crate::error::require;
use crate::limits::{MAX_ELEMENTS, MAX_RANK};
use crate::{Result, Size};

/// The size of each dimension, outermost first.
pub(crate) type Shape = SmallVec<[usize; 4]>;

/// An element type and a shape. It prints as `f32[2, 3]`, or as `f32[batch, 3]`.
///
/// While a [`Runner`](crate::Runner) makes a graph, its [sizes](Self::sizes) may vary from run to
/// run. The methods that give plain numbers then [pin](Size::pin) what they read, and `==` compares
/// with [`Size::equals`]. In a compiled graph they give the capacity.
#[derive(Clone)]
pub struct ValueInfo {
    dtype: DType,
    /// For the run at hand.
    shape: Shape,
    /// All the sizes, if any of them varies.
    varying: Option<Arc<[Size]>>,
}

impl ValueInfo {
    /// A type and a shape. An empty shape means a scalar.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self { dtype, shape: shape.as_ref().into(), varying: None }
    }

    /// Like [`new`](Self::new), with sizes that may vary. A negative one counts as 0.
    pub fn sized(dtype: DType, sizes: impl AsRef<[Size]>) -> Self {
        let sizes = sizes.as_ref();
        let shape = sizes.iter().map(|size| size.current().max(0) as usize).collect();
        Self { dtype, shape, varying: sizes.iter().any(Size::varies).then(|| sizes.into()) }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        self.varying.iter().flat_map(|sizes| &**sizes).for_each(|size| _ = size.pin());
        &self.shape
    }

    /// Like [`shape`](Self::shape), and pins nothing.
    pub fn sizes(&self) -> Vec<Size> {
        self.varying.as_deref().map_or_else(|| Size::list(&self.shape), Vec::from)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    /// Whether some dimension has size zero.
    pub fn is_empty(&self) -> bool {
        match &self.varying {
            Some(sizes) => sizes.iter().any(Size::is_known_zero),
            None => self.shape.contains(&0),
        }
    }

    /// The size of the elements together.
    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size())
    }

    /// The size of one dimension.
    pub fn dim(&self, dim: usize) -> Result<usize> {
        self.size(dim).map(|size| size.pin())
    }

    /// Like [`dim`](Self::dim), and pins nothing.
    pub fn size(&self, dim: usize) -> Result<Size> {
        require!(dim < self.rank(), "{self} has no dimension {dim}");
        Ok(self.varying.as_ref().map_or(self.shape[dim].into(), |sizes| sizes[dim].clone()))
    }

    pub(crate) fn varies(&self) -> bool {
        self.varying.is_some()
    }

    /// The number of elements, with nothing pinned.
    pub(crate) fn elements(&self) -> Size {
        self.varying.as_deref().map_or_else(|| self.len().into(), Size::product)
    }

    /// The type and the shape in the run at hand, with nothing pinned.
    pub(crate) fn current(&self) -> Self {
        Self::new(self.dtype, &self.shape)
    }

    /// The shape where the atoms have these values.
    pub(crate) fn shape_for(&self, values: &[i64]) -> Shape {
        match &self.varying {
            Some(sizes) => sizes.iter().map(|size| size.evaluate(values).max(0) as usize).collect(),
            None => self.shape.clone(),
        }
    }

    /// Whether the two are equal in every run.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, &self.varying) == (other.dtype, &other.shape, &other.varying)
    }

    pub(crate) fn with_shape(&self, shape: impl AsRef<[usize]>) -> Self {
        Self::new(self.dtype, shape)
    }

    pub(crate) fn with_sizes(&self, sizes: impl AsRef<[Size]>) -> Self {
        Self::sized(self.dtype, sizes)
    }

    /// The same, but for the size of dimension `dim`, which it has.
    pub(crate) fn with_size(&self, dim: usize, size: impl Into<Size>) -> Self {
        let mut sizes = self.sizes();
        sizes[dim] = size.into();
        self.with_sizes(sizes)
    }

    pub(crate) fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// Once this holds, no product of dimensions overflows, even beside one of size zero.
    pub(crate) fn check_size(&self) -> Result<()> {
        let rank = self.rank();
        require!(rank <= MAX_RANK, "a value has rank {rank}, but the limit is {MAX_RANK}");
        let len = self.shape.iter().fold(1u64, |len, &n| len.saturating_mul(n.max(1) as u64));
        let power = MAX_ELEMENTS.ilog2();
        require!(len <= MAX_ELEMENTS, "{self} has more than the limit of 2^{power} elements");
        let mut varying = self.varying.iter().flat_map(|sizes| &**sizes);
        require!(!varying.any(Size::is_negative), "{self} has a negative size");
        Ok(())
    }
}

/// Whether two lists of sizes are equal in the run at hand, with no more guards than that takes.
pub(crate) fn sizes_agree(a: &[Size], b: &[Size]) -> bool {
    let mut pairs = a.iter().zip(b).filter(|(x, y)| x != y);
    if a.len() != b.len() || pairs.clone().any(|(x, y)| x.always_differs_from(y)) {
        return false;
    }
    match pairs.clone().find(|(x, y)| x.current() != y.current()) {
        Some((x, y)) => x.equals(y),
        None => pairs.all(|(x, y)| x.equals(y)),
    }
}

/// The sizes to which all of `infos` broadcast, by NumPy's rule.
pub(crate) fn broadcast_sizes(infos: &[&ValueInfo]) -> Result<Vec<Size>> {
    let rank = infos.iter().map(|info| info.rank()).max().unwrap_or(0);
    let mut sizes = vec![Size::from(1); rank];
    for info in infos {
        for (dim, common) in sizes[rank - info.rank()..].iter_mut().enumerate().rev() {
            let size = info.size(dim)?;
            if size == 1 || size == *common {
                continue;
            }
            if *common == 1 || common.equals(1) {
                *common = size;
            } else {
                require!(
                    size.equals(1) || size.equals(&*common),
                    "the shapes do not broadcast, as a dimension of {size} meets one of {common}"
                );
            }
        }
    }
    Ok(sizes)
}

/// Like [`broadcast_sizes`], as plain numbers.
pub(crate) fn broadcast_shape(infos: &[&ValueInfo]) -> Result<Shape> {
    Ok(broadcast_sizes(infos)?.iter().map(Size::pin).collect())
}

impl PartialEq for ValueInfo {
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other)
            || self.dtype == other.dtype
                && (self.varies() || other.varies())
                && sizes_agree(&self.sizes(), &other.sizes())
    }
}

impl Eq for ValueInfo {}

impl Hash for ValueInfo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, self.shape()).hash(state);
    }
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.varying {
            Some(sizes) => write!(f, "{}{sizes:?}", self.dtype),
            None => write!(f, "{}{:?}", self.dtype, self.shape),
        }
    }
}

impl fmt::Debug for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
