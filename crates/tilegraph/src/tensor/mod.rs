//! Tensors: shapes laid over variables.

mod extent;
mod piece;
mod query;
mod region;
mod views;

use std::fmt;
use std::sync::Arc;

use kernels::DType;
use smallvec::SmallVec;

pub(crate) use extent::{Extent, Limit};
pub(crate) use piece::{Leaf, Leaves, Piece, VariableId};
pub use region::Region;

use crate::algebra::{Map, Meter};
use crate::graph::Identity;
use crate::{DebugName, Error, Result};

/// The most elements in a tensor. It leaves room to add and scale any two offsets in an `isize`.
const MAX_ELEMENTS: usize = isize::MAX as usize >> 4;

pub(crate) type Shape = SmallVec<[usize; 6]>;

/// A type, a shape, and a map from positions to elements of a graph's variables and constants.
///
/// A tensor is a cheap immutable handle. Every view of one is another tensor over the same
/// elements: no view copies, and writes and tile mappings go through it. A view costs time in
/// proportion to its dimensions and pieces, whatever the number of elements. Positions count from
/// 0 in row-major order.
///
/// ```
/// # use tilegraph::{DType, Graph, Target, Tensor};
/// let mut graph = Graph::new(Target::host());
/// let a = graph.add_variable(DType::F32, [100_000, 30_000], "a")?;
/// let b = graph.add_variable(DType::F32, [7, 100_000], "b")?;
/// let both = Tensor::concat([&a.transpose()?, &b], 0)?.reshape([30_007, 1000, 100])?;
/// assert!(both.is_writable() && both.intersects(&a.index(0, 5)?));
/// # Ok::<(), tilegraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    origin: Arc<Origin>,
    dtype: DType,
    shape: Shape,
    /// Absent when there are no positions.
    piece: Option<Piece>,
    /// False proves that no two positions share an element; true proves nothing.
    may_alias: bool,
    /// False proves that no position is a constant; true proves nothing.
    may_be_constant: bool,
    extents: Vec<Extent>,
}

/// The graph that a tensor belongs to, and the name of the variable that it was first made from.
struct Origin {
    graph: Identity,
    name: DebugName,
}

impl Tensor {
    /// The whole of a variable, in row-major order. The shape has passed [`element_count`].
    pub(crate) fn whole(
        graph: &Identity,
        name: DebugName,
        dtype: DType,
        shape: &[usize],
        variable: VariableId,
    ) -> Self {
        let len = shape.iter().product::<usize>() as i64;
        let leaf = Leaf { variable, map: Map::new([0, 0], [(len, [1, 1])]) };
        Self(Arc::new(Inner {
            origin: Arc::new(Origin { graph: graph.clone(), name }),
            dtype,
            shape: shape.into(),
            piece: (len > 0).then(|| leaf.into()),
            may_alias: false,
            may_be_constant: variable.constant,
            extents: Vec::new(),
        }))
    }

    /// This tensor's name and type over other leaves, which partition the positions of `shape`.
    pub(crate) fn with_leaves(&self, shape: &[usize], leaves: Leaves, may_alias: bool) -> Self {
        let len = shape.iter().product::<usize>() as i64;
        let pieces = leaves.into_iter().map(Piece::from).collect();
        let piece = (len > 0).then(|| Piece::from_parts(pieces, len));
        Self(Arc::new(Inner { shape: shape.into(), piece, may_alias, ..(*self.0).clone() }))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    /// The size of one dimension.
    pub fn dim(&self, dim: usize) -> Result<usize> {
        self.shape().get(dim).copied().ok_or_else(|| Error::NoSuchDim { tensor: self.info(), dim })
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no positions.
    pub fn is_empty(&self) -> bool {
        self.0.piece.is_none()
    }

    /// The name of the variable that this is a view of, or of the first one if there are several.
    pub fn name(&self) -> &DebugName {
        &self.0.origin.name
    }

    /// The name, type and shape, for an error message.
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(self.name().clone(), self.dtype(), self.shape())
    }

    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn graph(&self) -> &Identity {
        &self.0.origin.graph
    }

    pub(crate) fn meter(&self) -> &Meter {
        self.graph().meter()
    }

    pub(crate) fn piece(&self) -> Option<&Piece> {
        self.0.piece.as_ref()
    }

    pub(crate) fn leaves(&self) -> Leaves {
        match self.only_leaf() {
            Some(leaf) => Leaves::from_buf([leaf]),
            None => self.piece().map(|piece| piece.leaves(self.meter())).unwrap_or_default(),
        }
    }

    pub(crate) fn only_leaf(&self) -> Option<Leaf> {
        self.0.piece.as_ref()?.only_leaf(self.shape(), self.meter())
    }
}

/// The product of a shape, refused if offsets into it could overflow.
pub(crate) fn element_count(shape: &[usize], name: &DebugName) -> Result<usize> {
    // Zeros count as ones, so that no view of an empty tensor has strides that overflow.
    let bound = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    match bound {
        Some(..=MAX_ELEMENTS) => Ok(shape.iter().product()),
        _ => Err(Error::TooLarge { name: name.clone(), shape: shape.into(), limit: MAX_ELEMENTS }),
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({self})")
    }
}

/// A tensor's name, type and shape, as errors carry them. It prints as `` `x` f32[2, 3] ``.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo(Box<(DebugName, DType, Vec<usize>)>);

impl TensorInfo {
    pub(crate) fn new(name: DebugName, dtype: DType, shape: &[usize]) -> Self {
        Self(Box::new((name, dtype, shape.into())))
    }

    /// The tensor's name.
    pub fn name(&self) -> &DebugName {
        &self.0.0
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.1
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.0.2
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}{:?}", self.name(), self.dtype(), self.shape())
    }
}
