//! The choices that slices and updates offer.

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

/// Options for the operations that take run-time indices.
#[derive(Clone, Debug, Default)]
pub struct SliceOptions {
    pub(crate) out_of_range: OutOfRange,
    pub(crate) negative_from_end: bool,
    pub(crate) zero_unused: bool,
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
