//! The choices that slices and updates offer.

use kernels::Scalar;
use kernels::internal::RowOp;
use ops_elementwise::Operand;

use crate::EmbeddingPlan;

/// What [`multi_update_with`](crate::multi_update_with) does with a row and its slice.
///
/// All but `Replace` take every type except `bool`, and count every slice that names the row.
/// Integers wrap and NaN spreads. A row of 16-bit floats is accumulated in `f32` and rounded once,
/// or once in each pass of an [`EmbeddingPlan`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// The row becomes the slice. Of several slices, the last wins.
    #[default]
    Replace,
    /// The slice, times any [scale](SliceOptions::scale), is added to the row.
    Add,
    /// The row is multiplied by the slice.
    Mul,
    /// Each element keeps the greater.
    Max,
    /// Each element keeps the lesser.
    Min,
}

impl Update {
    /// The kernel's operation, unless this is a plain copy.
    pub(crate) fn op(self, scale: Scalar) -> Option<RowOp> {
        match self {
            Self::Replace => None,
            Self::Add => Some(RowOp::Add(scale)),
            Self::Mul => Some(RowOp::Mul),
            Self::Max => Some(RowOp::Max),
            Self::Min => Some(RowOp::Min),
        }
    }

    /// The slice that changes no row. Cast to an integer type, it is still that.
    pub(crate) fn identity(self) -> f64 {
        match self {
            Self::Replace | Self::Add => -0.0,
            Self::Mul => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

/// What becomes of an index, an offset or a run of rows that is out of range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// The run fails, with an error that gives the entry and its values.
    #[default]
    Error,
    /// The entry does nothing. Its part of a new result holds zeros.
    Skip,
    /// What lies outside a tensor reads as zeros, and is not written.
    Zero,
    /// An index or an offset moves to the nearest that is valid. A run of rows is cut short.
    Clip,
}

/// Options for the operations that take run-time indices. Each ignores those that are not for it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SliceOptions {
    pub(crate) out_of_range: OutOfRange,
    pub(crate) negative_from_end: bool,
    pub(crate) zero_unused: bool,
    pub(crate) group_dims: usize,
    pub(crate) update: Update,
    pub(crate) scale: Option<Operand>,
    pub(crate) plan: Option<EmbeddingPlan>,
}

impl SliceOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self::default()
    }

    /// What to do with an entry that is out of range. The default is to fail the run.
    pub fn out_of_range(self, out_of_range: OutOfRange) -> Self {
        Self { out_of_range, ..self }
    }

    /// Whether an index or an offset of -1 means the last position, as in NumPy and ONNX. By
    /// default it is out of range.
    pub fn negative_from_end(self, negative_from_end: bool) -> Self {
        Self { negative_from_end, ..self }
    }

    /// Whether a sequence slice zeroes the rows that no entry writes. By default they keep their
    /// values.
    pub fn zero_unused(self, zero_unused: bool) -> Self {
        Self { zero_unused, ..self }
    }

    /// Makes a multi-slice or multi-update grouped: the table, the indices and the slices share
    /// this many leading dimensions, and each group's indices look in that group's own table. The
    /// default is none.
    pub fn group_dims(self, group_dims: usize) -> Self {
        Self { group_dims, ..self }
    }

    /// What a multi-update does with a row and its slice. The default is [`Update::Replace`].
    pub fn update(self, update: Update) -> Self {
        Self { update, ..self }
    }

    /// The number, or tensor of one element, by which [`Update::Add`] multiplies the slices. For a
    /// table of floats it may be any type of float, and is used as `f32` or, for `f64`, as that.
    pub fn scale(self, scale: impl Into<Operand>) -> Self {
        Self { scale: Some(scale.into()), ..self }
    }

    /// The plan that made the table of a multi-slice or multi-update. Without one, the work follows
    /// the table's columns if each lies on one tile, and is otherwise planned afresh.
    pub fn plan(self, plan: &EmbeddingPlan) -> Self {
        Self { plan: Some(plan.clone()), ..self }
    }

    pub(crate) fn bounds(&self, size: usize) -> Bounds {
        Bounds { size, policy: self.out_of_range, negative_from_end: self.negative_from_end }
    }
}

/// The rule that turns an index into a position along one dimension.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) size: usize,
    pub(crate) policy: OutOfRange,
    negative_from_end: bool,
}

impl Bounds {
    /// `index` counted from the start of the dimension.
    #[inline]
    pub(crate) fn absolute(&self, index: i128) -> i128 {
        if self.negative_from_end && index < 0 { index + self.size as i128 } else { index }
    }

    /// The position that `index` names or is clipped to, if there is one.
    #[inline]
    pub(crate) fn position(&self, index: i128) -> Option<usize> {
        let (index, size) = (self.absolute(index), self.size as i128);
        let clips = self.policy == OutOfRange::Clip;
        let index = if clips { index.min(size - 1).max(0) } else { index };
        (0..size).contains(&index).then_some(index as usize)
    }
}
