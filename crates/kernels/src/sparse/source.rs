//! The rows of a dense operand that one section uses: where they lie, or packed.

use std::ops::Range;

use super::bucket::corrupt;
use super::sweep::panel_width;
use crate::gemm::matrix::Matrix;
use crate::gemm::microkernel::Rows;
use crate::gemm::pack::{Packed, pack};
use crate::vector::Vector;
use crate::{DType, Result, View};

/// Packing pays once each row is used about this often.
const REUSE: usize = 3;

/// A dense operand, and the scratch that its rows are packed into.
pub(super) struct Source<'a> {
    matrix: Matrix,
    /// The row of the whole operand that `matrix` starts at.
    first_row: usize,
    in_place: bool,
    slab: &'a mut [f32],
}

/// Rows of `f32`s, each of which can be read up to `width`.
pub(super) struct Slab {
    pub(super) rows: Rows,
    pub(super) width: usize,
    is_packed: bool,
}

impl<'a> Source<'a> {
    /// `view` is a matrix of one of the three float types.
    pub(super) fn new(view: &View<'a>, first_row: usize, slab: &'a mut [f32]) -> Self {
        let columns = view.shape()[1];
        let matrix = Matrix::new(view.as_ptr(), view.dtype(), view.layout(), columns);
        let in_place = matrix.dtype == DType::F32 && (matrix.has_dense_rows() || columns == 1);
        Self { matrix, first_row, in_place, slab }
    }

    /// The first `rows` of the latest slab as one row, with their padding, if it was packed.
    pub(super) fn packed(&self, slab: &Slab, rows: usize) -> Option<View<'_>> {
        let floats = self.slab.get(..rows * slab.width).filter(|_| slab.is_packed)?;
        View::new(floats, &[1, floats.len()]).ok()
    }

    /// Some `rows` and `columns`, at most a panel, of which a section makes `uses` row reads.
    ///
    /// # Safety
    /// The CPU must have `V`'s instructions, and the view must hold these rows and columns.
    pub(super) unsafe fn slab<V: Vector>(
        &mut self,
        rows: &Range<usize>,
        columns: Range<usize>,
        uses: usize,
    ) -> Result<Slab> {
        let rows = rows.start - self.first_row..rows.end - self.first_row;
        let width = columns.len().next_multiple_of(V::LANES);
        let fits = rows.len() <= self.slab.len() / width;
        if self.in_place && !(fits && columns.len() > 1 && uses >= REUSE * rows.len()) {
            let rows = self.matrix.rows_at(rows.start, columns.start);
            return Ok(Slab { rows, width: columns.len(), is_packed: false });
        }
        if !fits {
            let (rows, room) = (rows.len(), self.slab.len() / width);
            return Err(corrupt(format!("a section spans {rows} rows, where the plan has {room}")));
        }
        let bytes = |floats| (floats * size_of::<f32>()) as isize;
        let to = Packed {
            rows: Rows { first: self.slab.as_mut_ptr().cast(), stride: bytes(width) },
            width: panel_width::<V>(),
            panel_stride: bytes(panel_width::<V>()),
            grain: V::LANES,
        };
        // SAFETY: the caller vouches for the source, and the padded rows fit the slab.
        unsafe { pack::<V::Mover>(&self.matrix, rows, columns, to) };
        Ok(Slab { rows: to.rows, width, is_packed: true })
    }
}
