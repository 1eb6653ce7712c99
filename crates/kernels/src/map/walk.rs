//! Cutting views of one shape into blocks of rows.

use crate::MAX_RANK;

/// A row of at least this many elements is worth a call of each kernel to itself. Shorter rows
/// are packed several to a block.
const LONG_ROW: usize = 128;
/// The rows in a block of a transposed operand: enough to use whole cache lines of it.
const TRANSPOSED_ROWS: usize = 16;

/// One dimension of the walk, which may stand for several of the views'.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    len: usize,
    /// The dimension whose strides it has, unless it only pads the walk to two axes.
    dim: Option<usize>,
}

impl Axis {
    const UNIT: Self = Self { len: 1, dim: None };

    #[inline]
    pub(super) fn stride(self, strides: &[isize]) -> isize {
        self.dim.map_or(0, |dim| strides[dim])
    }
}

/// The order in which elements are visited: along a row, then across rows, then plane by plane.
pub(super) struct Walk {
    /// From the innermost outwards.
    axes: [Axis; MAX_RANK],
    rank: usize,
}

/// Some rows of one plane, or a part of each.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    pub row: usize,
    pub col: usize,
    pub rows: usize,
    pub cols: usize,
}

/// A plane's index along each axis.
pub(super) type Plane = [usize; MAX_RANK];

impl Walk {
    /// Follows the output's memory, and merges dimensions that line up in it and in all `others`.
    #[inline]
    pub(super) fn new<'a>(
        shape: &[usize],
        output: &[isize],
        others: impl Iterator<Item = &'a [isize]> + Clone,
    ) -> Self {
        let (mut dims, mut count) = ([0; MAX_RANK], 0);
        for dim in (0..shape.len()).rev().filter(|&dim| shape[dim] > 1) {
            let mut at = count;
            while at > 0 && output[dims[at - 1]].unsigned_abs() > output[dim].unsigned_abs() {
                dims[at] = dims[at - 1];
                at -= 1;
            }
            dims[at] = dim;
            count += 1;
        }
        let mut walk = Self { axes: [Axis::UNIT; MAX_RANK], rank: 0 };
        for &dim in &dims[..count] {
            if let Some(inner) = walk.axes[..walk.rank].last_mut() {
                let continues = |strides: &[isize]| {
                    inner.stride(strides).wrapping_mul(inner.len as isize) == strides[dim]
                };
                if continues(output) && others.clone().all(continues) {
                    inner.len *= shape[dim];
                    continue;
                }
            }
            walk.axes[walk.rank] = Axis { len: shape[dim], dim: Some(dim) };
            walk.rank += 1;
        }
        walk
    }

    /// The axis along a row.
    #[inline]
    pub(super) fn cols(&self) -> Axis {
        self.axes[0]
    }

    /// The axis across rows.
    #[inline]
    pub(super) fn rows(&self) -> Axis {
        self.axes[1]
    }

    /// The rows and columns of a whole plane.
    #[inline]
    pub(super) fn plane_size(&self) -> (usize, usize) {
        (self.rows().len, self.cols().len)
    }

    /// Picks the axis across rows, and returns the rows and columns of a patch of at most
    /// `capacity` elements.
    #[inline]
    pub(super) fn choose_patch<'a>(
        &mut self,
        capacity: usize,
        mut inputs: impl Iterator<Item = &'a [isize]>,
    ) -> (usize, usize) {
        let cols = self.cols().len;
        if self.rank < 2 {
            return (1, cols.min(capacity));
        }
        let transposed = inputs.find_map(|strides| {
            let is_dense = |&axis: &usize| self.axes[axis].stride(strides).unsigned_abs() == 1;
            (1..self.rank).find(is_dense).filter(|_| self.cols().stride(strides).unsigned_abs() > 1)
        });
        let cols = if let Some(axis) = transposed {
            self.axes.swap(1, axis);
            cols.min(capacity / self.rows().len.min(TRANSPOSED_ROWS))
        } else if cols >= LONG_ROW {
            return (1, cols.min(capacity));
        } else {
            if self.rows().len * cols < LONG_ROW {
                let longest = (1..self.rank).max_by_key(|&axis| self.axes[axis].len);
                self.axes.swap(1, longest.unwrap_or(1));
            }
            cols
        };
        (self.rows().len.min(capacity / cols), cols)
    }

    /// Steps to the next plane, and says whether there is one.
    #[inline]
    pub(super) fn advance(&self, plane: &mut Plane) -> bool {
        (2..self.rank).any(|axis| {
            plane[axis] = if plane[axis] + 1 < self.axes[axis].len { plane[axis] + 1 } else { 0 };
            plane[axis] != 0
        })
    }

    /// The distance in elements from a view's first element to a plane's.
    #[inline]
    pub(super) fn offset(&self, plane: &Plane, strides: &[isize]) -> isize {
        (2..self.rank).fold(0, |sum: isize, axis| {
            sum.wrapping_add(self.axes[axis].stride(strides).wrapping_mul(plane[axis] as isize))
        })
    }

    /// Visits one plane in patches of at most `size` rows and columns.
    #[inline(always)]
    pub(super) fn for_each_patch(&self, size: (usize, usize), mut visit: impl FnMut(Patch)) {
        let (all_rows, all_cols) = self.plane_size();
        let mut row = 0;
        while row < all_rows {
            let (rows, mut col) = (size.0.min(all_rows - row), 0);
            while col < all_cols {
                let cols = size.1.min(all_cols - col);
                visit(Patch { row, col, rows, cols });
                col += cols;
            }
            row += rows;
        }
    }
}
