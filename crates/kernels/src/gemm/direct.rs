//! Products of `f32` whose right operand fits the first-level cache, and so need no plan.

use super::matrix::Matrix;
use super::microkernel::{self, Ahead, Rows, Tiles, next_tiles};
use super::output::Output;
use super::pack::{Packed, pack};
use super::plan::Limits;
use super::strips::strips;
use super::vector::Vector;
use crate::DType;

/// Whether a product is one for [`multiply`].
#[inline(always)]
pub(super) fn suits<V: Vector>(limits: Limits, lhs: &Matrix, rhs: &Matrix, out: &Output) -> bool {
    [lhs.dtype, rhs.dtype] == [DType::F32; 2]
        && out.is_direct()
        && limits.is_small(rhs)
        && limits.holds_packed::<V>(rhs)
        && limits.is_small(&out.matrix)
        && (lhs.has_dense_rows() || limits.is_small(lhs))
        && rhs.panels.is_none_or(|panels| panels.width == V::WIDTH)
        && !out.prefers_columns::<V>(lhs)
}

/// # Safety
/// As for [`super::blocked::multiply`], on a product that this [`suits`].
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(
    lhs: &Matrix,
    rhs: &Matrix,
    output: &Output,
    scratch: &mut [f32],
) {
    let (depth, columns) = (rhs.rows, rhs.columns);
    // Whole vectors are read where they lie. A short one is packed, with the rest of its panel.
    let in_place = match rhs.has_dense_rows() {
        true if columns.is_multiple_of(V::LANES) => columns,
        true => columns / V::WIDTH * V::WIDTH,
        false => 0,
    };
    // SAFETY: the caller vouches for the matrices, and the assertion for the packed panels.
    unsafe {
        if in_place > 0 {
            let panels = (rhs.rows_at(0, 0), rhs.stride_of_panels(V::WIDTH));
            multiply_columns::<V>(lhs, panels, output, 0, in_place);
        }
        if in_place < columns {
            assert!(depth * (columns - in_place).next_multiple_of(V::WIDTH) <= scratch.len());
            let stride = (V::WIDTH * size_of::<f32>()) as isize;
            let rows = Rows { first: scratch.as_mut_ptr().cast(), stride };
            let panel_stride = stride * depth as isize;
            let packed = Packed { rows, width: V::WIDTH, panel_stride, grain: V::LANES };
            pack::<V::Mover>(rhs, 0..depth, in_place..columns, packed);
            multiply_columns::<V>(lhs, (rows, panel_stride), output, in_place, columns);
        }
    }
}

/// Writes the columns from `first` to `end`, from the rows and the stride of their panels.
#[inline(always)]
unsafe fn multiply_columns<V: Vector>(
    lhs: &Matrix,
    (panels, panel_stride): (Rows, isize),
    output: &Output,
    first: usize,
    end: usize,
) {
    for rows in strips::<V>(0..lhs.rows) {
        let mut column = first;
        while column < end {
            let (count, vectors) = next_tiles::<V>(rows.len(), end - column, DType::F32);
            let next = column + count * vectors * V::LANES;
            let tiles = Tiles {
                count,
                depth: lhs.columns,
                lhs: lhs.strip_at(rows.start, 0),
                rhs: panels.shift(panel_stride * ((column - first) / V::WIDTH) as isize),
                panel_stride,
                carried: None,
                sums: output.matrix.rows_at(rows.start, column),
                finish: output.finish_for::<V>(next.saturating_sub(end)),
                ahead: Ahead::idle(panels.first),
            };
            // SAFETY: the panels hold whole vectors, and only lanes before `end` are stored.
            unsafe { microkernel::run::<V>(&tiles, DType::F32, rows.len(), vectors) };
            column = next;
        }
    }
}
