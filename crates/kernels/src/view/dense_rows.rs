//! A matrix as slices, for inner loops that cannot afford a view for each row.

use std::marker::PhantomData;

use super::View;
use crate::Element;

/// A borrowed matrix whose rows are each contiguous.
#[derive(Clone, Copy)]
pub(crate) struct DenseRows<'a, T> {
    first: *const T,
    stride: isize,
    shape: [usize; 2],
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T: Element> DenseRows<'a, T> {
    /// The rows of `view`, if it is such a matrix of `T`.
    #[inline(always)]
    pub(crate) fn new(view: &View<'a>) -> Option<Self> {
        let (&[rows, columns], &[stride, step]) = (view.shape(), view.strides()) else {
            return None;
        };
        // The address of an empty view means nothing, and may not even be aligned.
        let (first, stride) = match view.is_empty() {
            true => (std::ptr::dangling(), 0),
            false => (view.as_ptr().cast(), stride),
        };
        let matrix = Self { first, stride, shape: [rows, columns], borrow: PhantomData };
        (view.dtype() == T::DTYPE && (step == 1 || columns <= 1)).then_some(matrix)
    }

    #[inline(always)]
    pub(crate) fn rows(&self) -> usize {
        self.shape[0]
    }

    #[inline(always)]
    pub(crate) fn columns(&self) -> usize {
        self.shape[1]
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        assert!(row < self.rows());
        let start = self.first.wrapping_offset(row as isize * self.stride);
        // SAFETY: the view borrows this row, whose elements are aligned and lie side by side.
        unsafe { std::slice::from_raw_parts(start, self.columns()) }
    }
}
