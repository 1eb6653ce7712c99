//! Presenting a patch of a strided view to the kernels as one run.

use super::transfer::{Grid, transfer, transpose};
use super::walk::{Patch, Walk};
use crate::SimdLevel;
use crate::vector::{LINE, prefetch_far};

/// How many short rows cover the latency of memory.
pub(super) const ROWS_AHEAD: usize = 3;

/// A view during a run. Kernels use its memory where a patch is one run, and otherwise its register.
#[repr(C)]
pub(super) struct Operand {
    /// The current plane.
    grid: Grid,
    size: usize,
    pub register: *mut u8,
    /// The patch that the register holds, so that a broadcast operand is gathered once.
    held: *mut u8,
    held_rows: usize,
    held_cols: usize,
}

impl Operand {
    #[inline]
    pub(super) fn describe(&mut self, walk: &Walk, strides: &[isize], size: usize) {
        self.grid.row_stride = walk.rows().stride(strides) * size as isize;
        self.grid.col_stride = walk.cols().stride(strides) * size as isize;
        (self.size, self.held) = (size, std::ptr::null_mut());
    }

    #[inline]
    pub(super) fn enter(&mut self, first: *mut u8, plane_offset: isize) {
        self.grid.first = first.wrapping_offset(plane_offset * self.size as isize);
    }

    #[inline]
    pub(super) fn is_run(&self, rows: usize, cols: usize) -> bool {
        (cols == 1 || self.grid.col_stride == self.size as isize)
            && (rows == 1 || self.grid.row_stride == (cols * self.size) as isize)
    }

    /// Prefetches a patch's columns of a later row, if the rows are runs with gaps between them.
    #[inline]
    pub(super) fn fetch_later_row(&self, patch: Patch) {
        let bytes = patch.cols * self.size;
        if self.is_run(1, patch.cols) && self.grid.row_stride.unsigned_abs() > bytes {
            let first = self.grid.at(patch.row + ROWS_AHEAD, patch.col);
            (0..bytes).step_by(LINE).for_each(|at| prefetch_far(first.wrapping_add(at)));
        }
    }

    /// A patch in memory, and as the register holds it.
    #[inline]
    fn grids(&self, patch: Patch) -> (Grid, Grid) {
        let memory = Grid { first: self.grid.at(patch.row, patch.col), ..self.grid };
        (memory, Grid::packed(self.register, patch.cols, self.size))
    }

    /// The run from which to read a patch of an input.
    ///
    /// # Safety
    /// The patch must lie in the view and, unless it is a run, fit the register.
    #[inline]
    pub(super) unsafe fn source(&mut self, level: SimdLevel, patch: Patch) -> *mut u8 {
        let (Patch { rows, cols, .. }, (memory, register)) = (patch, self.grids(patch));
        if self.is_run(rows, cols) {
            return memory.first;
        }
        let is_prefix = cols == self.held_cols || (rows == 1 && cols < self.held_cols);
        if !(self.held == memory.first && rows <= self.held_rows && is_prefix) {
            (self.held, self.held_rows, self.held_cols) = (memory.first, rows, cols);
            let is_transposed = memory.row_stride == self.size as isize && memory.col_stride != 0;
            let gather = if is_transposed && rows > 1 { transpose } else { transfer };
            // SAFETY: by this function's contract.
            unsafe { gather(level, memory, register, (rows, cols), self.size) };
        }
        self.register
    }

    /// The run to which to write a patch of the output, holding the old values if `is_read`.
    ///
    /// # Safety
    /// As for [`Self::source`].
    #[inline]
    pub(super) unsafe fn destination(
        &self,
        level: SimdLevel,
        patch: Patch,
        is_read: bool,
    ) -> *mut u8 {
        let (memory, register) = self.grids(patch);
        if self.is_run(patch.rows, patch.cols) {
            return memory.first;
        }
        if is_read {
            // SAFETY: by this function's contract.
            unsafe { transfer(level, memory, register, (patch.rows, patch.cols), self.size) };
        }
        self.register
    }

    /// Completes what was written to [`Self::destination`].
    ///
    /// # Safety
    /// As for [`Self::source`], and the view must be writable.
    #[inline]
    pub(super) unsafe fn write_back(&self, level: SimdLevel, patch: Patch) {
        if !self.is_run(patch.rows, patch.cols) {
            let (memory, register) = self.grids(patch);
            // SAFETY: by this function's contract.
            unsafe { transfer(level, register, memory, (patch.rows, patch.cols), self.size) };
        }
    }
}
