//! An operand or the output, as an address and strides.

use std::ops::Range;

use super::microkernel::{Rows, Strip};
use crate::{DType, Layout};

/// A matrix whose columns may be grouped in panels. Strides are in bytes.
///
/// It borrows nothing and only computes addresses: whoever dereferences one must know that the
/// view it was made from is still held.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    first: *mut u8,
    pub(crate) dtype: DType,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: isize,
    pub(super) column_stride: isize,
    pub(super) panels: Option<Panels>,
}

#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub(super) width: usize,
    pub(super) stride: isize,
}

impl Matrix {
    /// The first `columns` columns of a view of shape `[rows, _]` or `[panels, rows, width]`.
    #[inline(always)]
    pub(crate) fn new(first: *const u8, dtype: DType, layout: &Layout, columns: usize) -> Self {
        Self::with_dims(first, dtype, layout.shape(), layout.strides(), columns)
    }

    /// Like [`Self::new`], from the parts of a layout.
    #[inline(always)]
    fn with_dims(
        first: *const u8,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        columns: usize,
    ) -> Self {
        // Only a stride that is never taken can wrap.
        let stride = |dim: usize| strides[dim].wrapping_mul(dtype.size() as isize);
        let row_dim = shape.len() - 2;
        // Any stride suits a dimension of one, and a dense one has the fastest kernels.
        let stride = |dim: usize| {
            if shape[dim] == 1 && row_dim == 0 { dtype.size() as isize } else { stride(dim) }
        };
        Self {
            first: first.cast_mut(),
            dtype,
            rows: shape[row_dim],
            columns,
            row_stride: stride(row_dim),
            column_stride: stride(row_dim + 1),
            panels: (row_dim == 1).then(|| Panels { width: shape[2], stride: stride(0) }),
        }
    }

    /// A dense column of `f32`s.
    #[inline(always)]
    pub(super) fn column(first: *mut f32, rows: usize) -> Self {
        Self::with_dims(first.cast(), DType::F32, &[rows, 1], &[1, 1], 1)
    }

    /// Every `down`th of `rows` and every `across`th of `columns`, which lie in one panel.
    #[inline(always)]
    pub(super) fn every(
        &self,
        rows: Range<usize>,
        down: usize,
        columns: Range<usize>,
        across: usize,
    ) -> Self {
        Self {
            first: self.at(rows.start, columns.start),
            dtype: self.dtype,
            rows: rows.len().div_ceil(down),
            columns: columns.len().div_ceil(across),
            row_stride: self.row_stride.wrapping_mul(down as isize),
            column_stride: self.column_stride.wrapping_mul(across as isize),
            panels: None,
        }
    }

    /// The first `rows` and `columns` of one group of a view whose first dimension counts groups.
    #[inline(always)]
    pub(super) fn of_group(
        first: *const u8,
        dtype: DType,
        layout: &Layout,
        group: usize,
        [rows, columns]: [usize; 2],
    ) -> Self {
        let (shape, strides) = (layout.shape(), layout.strides());
        let first = first.wrapping_offset(group as isize * strides[0] * dtype.size() as isize);
        Self { rows, ..Self::with_dims(first, dtype, &shape[1..], &strides[1..], columns) }
    }

    /// The address of an element. Any position may be asked for, as prefetches do.
    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> *mut u8 {
        let step = |count: usize, stride: isize| (count as isize).wrapping_mul(stride);
        let across = match self.panels {
            None => step(column, self.column_stride),
            Some(Panels { width, stride }) => {
                step(column / width, stride).wrapping_add(step(column % width, self.column_stride))
            }
        };
        self.first.wrapping_offset(step(row, self.row_stride)).wrapping_offset(across)
    }

    /// About how many bytes lie between its first element and its last.
    #[inline(always)]
    pub(super) fn span(&self) -> usize {
        let along = |count: usize, stride: isize| count.saturating_mul(stride.unsigned_abs());
        let dense = along(self.rows * self.columns, self.dtype.size() as isize);
        along(self.rows, self.row_stride).max(along(self.columns, self.column_stride)).max(dense)
    }

    /// Whether neighbours in a row, within a panel, are neighbours in memory.
    #[inline(always)]
    pub(crate) fn has_dense_rows(&self) -> bool {
        self.column_stride == self.dtype.size() as isize
    }

    /// Whether neighbours in a column are neighbours in memory.
    #[inline(always)]
    pub(super) fn has_dense_columns(&self) -> bool {
        self.row_stride == self.dtype.size() as isize
    }

    /// Bytes from one panel to the next, where a matrix without panels is cut at `width` columns.
    #[inline(always)]
    pub(super) fn stride_of_panels(&self, width: usize) -> isize {
        self.panels.map_or(self.column_stride.wrapping_mul(width as isize), |panels| panels.stride)
    }

    /// The rows from `row` on, each from `column` on.
    #[inline(always)]
    pub(crate) fn rows_at(&self, row: usize, column: usize) -> Rows {
        Rows { first: self.at(row, column), stride: self.row_stride }
    }

    /// The rows from `row` on, each from `column` on, as the left operand of a microkernel.
    #[inline(always)]
    pub(super) fn strip_at(&self, row: usize, column: usize) -> Strip {
        Strip { rows: self.rows_at(row, column), step: self.column_stride }
    }

    /// How many of `columns`, from the first on, are neighbours in memory.
    #[inline(always)]
    pub(super) fn dense_run(&self, columns: Range<usize>) -> usize {
        match self.panels {
            _ if !self.has_dense_rows() => columns.len().min(1),
            None => columns.len(),
            Some(Panels { width, .. }) => columns.len().min(width - columns.start % width),
        }
    }

    /// The same matrix without panels, if two strides can describe it.
    #[inline(always)]
    pub(super) fn without_panels(self) -> Option<Self> {
        let Some(Panels { width, stride }) = self.panels else { return Some(self) };
        let column_stride = if width == 1 { stride } else { self.column_stride };
        let even = column_stride.checked_mul(width as isize) == Some(stride);
        (even || self.columns <= width).then_some(Self { column_stride, panels: None, ..self })
    }

    /// The transpose, if two strides can describe it.
    #[inline(always)]
    pub(super) fn transposed(self) -> Option<Self> {
        self.without_panels().map(|plain| Self {
            rows: plain.columns,
            columns: plain.rows,
            row_stride: plain.column_stride,
            column_stride: plain.row_stride,
            ..plain
        })
    }
}
