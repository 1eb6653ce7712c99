//! Products of `f32` whose right operand fits the first-level cache, and so need no plan.

use super::ahead::strip_of;
use super::matrix::Matrix;
use super::microkernel::{self, Ahead, Rows, Tiles, next_tiles};
use super::output::Output;
use super::pack::{Packed, pack};
use super::plan::Limits;
use super::strips::strips;
use crate::DType;
use crate::vector::Vector;

/// Up to this many lines of an operand are read side by side without a plan's prefetches.
const STREAMS: usize = 16;

/// Whether a product is one for [`multiply`].
#[inline(always)]
pub(super) fn suits<V: Vector>(limits: Limits, lhs: &Matrix, rhs: &Matrix, out: &Output) -> bool {
    // Such a product reads and writes its memory once, and in order.
    let is_slender = rhs.rows <= STREAMS && rhs.columns <= 2 * V::WIDTH;
    [lhs.dtype, rhs.dtype] == [DType::F32; 2]
        && out.is_direct()
        && limits.is_small(rhs)
        && limits.holds_packed::<V>(rhs)
        && (is_slender || limits.is_small(&out.matrix))
        && (is_slender || lhs.has_dense_rows() || limits.is_small(lhs))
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
    // All but the last two strips are a whole tile high, and one call does them all.
    let whole = lhs.rows.div_ceil(V::TILE_ROWS).saturating_sub(2);
    let last = strips::<V>(whole * V::TILE_ROWS..lhs.rows).map(|rows| (rows, 1));
    for (rows, strips) in (whole > 0).then_some((0..V::TILE_ROWS, whole)).into_iter().chain(last) {
        let ahead = (strips > 1).then(|| strip_of(lhs, rows.end, 0)).flatten();
        let mut column = first;
        while column < end {
            let (count, vectors) = next_tiles::<V>(rows.len(), end - column, DType::F32);
            let next = column + count * vectors * V::LANES;
            let tiles = Tiles {
                count,
                strips,
                depth: lhs.columns,
                lhs: lhs.strip_at(rows.start, 0),
                rhs: panels.shift(panel_stride * ((column - first) / V::WIDTH) as isize),
                panel_stride,
                carried: None,
                addends: [None; _],
                sums: output.matrix.rows_at(rows.start, column),
                finish: output.finish_for::<V>(next.saturating_sub(end)),
                ahead: ahead.unwrap_or(Ahead::idle(panels.first)),
                fetches_panel: false,
            };
            // SAFETY: the panels hold whole vectors, and only lanes before `end` are stored.
            unsafe { microkernel::run::<V>(&tiles, DType::F32, rows.len(), vectors) };
            column = next;
        }
    }
}
