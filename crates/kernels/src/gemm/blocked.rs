//! The loops around the microkernel.

use std::ops::Range;

use super::ahead::Schedule;
use super::matrix::Matrix;
use super::microkernel::{self, Ahead, Rows, Tiles, widest};
use super::output::Output;
use super::pack::{Packed, pack};
use super::plan::{Limits, Plan, Route};
use super::transposing::RowByColumns;
use super::vector::Vector;
use crate::DType;

const F32: usize = size_of::<f32>();

/// Multiplies matrices of `f32`, `f16` or `bf16` that are not empty.
///
/// # Safety
/// The CPU must have `V`'s instructions, the shapes must agree, the operands must be readable and
/// the output writable.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(
    limits: Limits,
    lhs: Matrix,
    rhs: Matrix,
    output: Output,
    scratch: &mut [f32],
) {
    if is_direct::<V>(limits, &lhs, &rhs, &output) {
        // SAFETY: the caller's promise, and the test above.
        return unsafe { multiply_directly::<V>(&lhs, &rhs, &output.matrix) };
    }
    let (lhs, rhs, output) = orient::<V>(lhs, rhs, output);
    let plan = Plan::new::<V>(limits, &lhs, &rhs);
    let product = Product::new::<V>(plan, lhs, rhs, output, scratch);
    for columns in cut(0..rhs.columns, product.plan.columns) {
        for rows in cut(0..lhs.rows, product.plan.rows) {
            for inner in cut(0..lhs.columns, product.plan.depth) {
                let block = Block { rows: rows.clone(), inner, columns: columns.clone() };
                // SAFETY: the block is within the matrices and no larger than the plan's.
                unsafe { product.block::<V>(&block) };
            }
        }
    }
}

/// Vectors lie along rows of the output. Where those are very short or scattered, the transposed
/// product is faster, and has the same bits.
#[inline(always)]
fn orient<V: Vector>(lhs: Matrix, rhs: Matrix, output: Output) -> (Matrix, Matrix, Output) {
    let out = output.matrix;
    let narrow = 2 * out.columns <= V::LANES && out.rows > V::LANES;
    let scattered = !out.has_dense_rows() && out.has_dense_columns() && out.rows >= V::WIDTH;
    if (narrow || scattered)
        && let (Some(left), Some(right), Some(matrix)) =
            (rhs.transposed(), lhs.transposed(), out.transposed())
    {
        return (left, right, Output { matrix, ..output });
    }
    let prepacked = rhs.panels.is_some_and(|panels| panels.width == V::WIDTH);
    (lhs, if prepacked { rhs } else { rhs.without_panels().unwrap_or(rhs) }, output)
}

#[inline(always)]
fn cut(mut range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = range.start..range.end.min(range.start + size);
        range.start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// How many tiles of how many vectors start a strip that is `rows` by `columns`. They are whole
/// tiles if any fit, and otherwise one that is padded.
#[inline(always)]
fn next_tiles<V: Vector>(rows: usize, columns: usize, dtype: DType) -> (usize, usize) {
    let (whole, wide) = (columns / V::LANES, widest::<V>(rows));
    if whole >= wide {
        (whole >> wide.trailing_zeros(), wide)
    } else if whole >= V::TILE_VECTORS || dtype != DType::F32 {
        ((whole / V::TILE_VECTORS).max(1), V::TILE_VECTORS)
    } else {
        (1, columns.div_ceil(V::LANES))
    }
}

/// Whether a product needs no packing, no blocks and no scratch, and so no plan.
#[inline(always)]
fn is_direct<V: Vector>(limits: Limits, lhs: &Matrix, rhs: &Matrix, output: &Output) -> bool {
    let dense = |matrix: &Matrix| matrix.dtype == DType::F32 && matrix.has_dense_rows();
    let panels_suit = rhs.panels.is_none_or(|panels| panels.width == V::WIDTH);
    let small = limits.is_small(rhs) && limits.is_small(&output.matrix);
    small
        && dense(lhs)
        && dense(rhs)
        && panels_suit
        && output.takes_raw_sums()
        && rhs.columns.is_multiple_of(V::LANES)
}

/// # Safety
/// As for [`multiply`], on a product that [`is_direct`].
#[inline(always)]
unsafe fn multiply_directly<V: Vector>(lhs: &Matrix, rhs: &Matrix, out: &Matrix) {
    let (corner, panel_stride) = (rhs.rows_at(0, 0), rhs.stride_of_panels(V::WIDTH));
    for rows in cut(0..lhs.rows, V::TILE_ROWS) {
        let mut column = 0;
        while column < rhs.columns {
            let (count, vectors) = next_tiles::<V>(rows.len(), rhs.columns - column, DType::F32);
            let tiles = Tiles {
                count,
                depth: lhs.columns,
                lhs: lhs.rows_at(rows.start, 0),
                rhs: corner.shift(panel_stride * (column / V::WIDTH) as isize),
                panel_stride,
                carried: None,
                sums: out.rows_at(rows.start, column),
                ahead: Ahead::idle(corner.first),
            };
            // SAFETY: the columns are whole vectors, so the tiles lie within the matrices.
            unsafe { microkernel::run::<V>(&tiles, DType::F32, rows.len(), vectors) };
            column += count * vectors * V::LANES;
        }
    }
}

/// Part of a product.
pub(super) struct Block {
    pub(super) rows: Range<usize>,
    pub(super) inner: Range<usize>,
    pub(super) columns: Range<usize>,
}

/// Neighbouring panels of the right operand, ready for the microkernel.
struct Panels {
    rows: Rows,
    stride: isize,
    dtype: DType,
    columns: Range<usize>,
}

/// A planned product, with its scratch divided up.
struct Product {
    plan: Plan,
    lhs: Matrix,
    rhs: Matrix,
    output: Output,
    packed_lhs: Packed,
    packed_rhs: Packed,
    sums: Rows,
}

impl Product {
    #[inline(always)]
    fn new<V: Vector>(
        plan: Plan,
        lhs: Matrix,
        rhs: Matrix,
        output: Output,
        mut scratch: &mut [f32],
    ) -> Self {
        let mut take = |count: usize, stride: usize| {
            let part =
                scratch.split_off_mut(..count * stride).expect("the limits bound every plan");
            Rows { first: part.as_mut_ptr().cast(), stride: (stride * F32) as isize }
        };
        let strip = take(lhs.rows.min(plan.packed_rows.unwrap_or(0)), plan.lhs_stride());
        let panels = take(plan.packed_panels::<V>(), plan.panel_stride::<V>());
        // When no sums are carried, each strip reuses the same rows.
        let summed_rows = if plan.depth == lhs.columns { V::TILE_ROWS } else { plan.rows };
        let sums = take(summed_rows.min(lhs.rows), plan.sums_stride());
        let (width, panel_bytes) = (V::WIDTH, (V::WIDTH * F32) as isize);
        let packed_lhs =
            Packed { rows: strip, width, panel_stride: panel_bytes, grain: V::Mover::LANES };
        let rows = Rows { first: panels.first, stride: panel_bytes };
        let packed_rhs = Packed { rows, width, panel_stride: panels.stride, grain: V::LANES };
        Self { plan, lhs, rhs, output, packed_lhs, packed_rhs, sums }
    }

    /// Adds one block to the sums, and writes them out if it is the last of the inner dimension.
    unsafe fn block<V: Vector>(&self, block: &Block) {
        let Block { rows, inner, columns } = block;
        let split = self.plan.first_packed_column.clamp(columns.start, columns.end);
        let in_place = Panels {
            rows: self.rhs.rows_at(inner.start, columns.start),
            stride: self.rhs.stride_of_panels(V::WIDTH),
            dtype: self.rhs.dtype,
            columns: columns.start..split,
        };
        let Packed { rows: packed_rows, panel_stride: stride, .. } = self.packed_rhs;
        let packed =
            Panels { rows: packed_rows, stride, dtype: DType::F32, columns: split..columns.end };
        let schedule = Schedule::new::<V>(&self.lhs, &self.rhs, block);
        // SAFETY: every range is within the block, for which `new` took enough scratch.
        unsafe {
            if split < columns.end {
                pack::<V::Mover>(&self.rhs, inner.clone(), split..columns.end, self.packed_rhs);
            }
            for group in cut(rows.clone(), self.plan.packed_rows.unwrap_or(rows.len())) {
                let lhs = if self.plan.packed_rows.is_some() {
                    pack::<V::Mover>(&self.lhs, group.clone(), inner.clone(), self.packed_lhs);
                    self.packed_lhs.rows
                } else {
                    self.lhs.rows_at(group.start, inner.start)
                };
                for strip in cut(group.clone(), V::TILE_ROWS) {
                    let lhs = lhs.skip(strip.start - group.start);
                    let ahead = schedule.of_strip::<V>(&strip, rows.end - strip.end);
                    if columns.start < split && self.plan.route == Route::Transposed {
                        self.row_by_columns::<V>(inner, columns.start..split, lhs);
                    } else if columns.start < split {
                        self.strip::<V>(block, strip.clone(), lhs, &in_place, ahead);
                    }
                    if split < columns.end {
                        self.strip::<V>(block, strip, lhs, &packed, ahead);
                    }
                }
            }
        }
    }

    /// Runs the only row against `columns`, which start their block.
    unsafe fn row_by_columns<V: Vector>(
        &self,
        inner: &Range<usize>,
        columns: Range<usize>,
        lhs: Rows,
    ) {
        let first = self.rhs.at(inner.start, columns.start);
        let kernel = RowByColumns {
            depth: inner.len(),
            row: lhs.first.cast(),
            columns: Rows { first, stride: self.rhs.column_stride },
            count: columns.len(),
            sums: self.sums.first.cast(),
            carries: inner.start > 0,
        };
        // SAFETY: this route has dense columns in whole panels, and the sums have room for them.
        unsafe {
            kernel.run::<V::Mover>(self.rhs.dtype);
            if inner.end == self.rhs.rows {
                self.output.write::<V::Mover>(self.sums, 0..1, columns);
            }
        }
    }

    /// Runs the microkernel along `rows` of `block`, which are at most a tile high.
    #[inline(always)]
    unsafe fn strip<V: Vector>(
        &self,
        block: &Block,
        rows: Range<usize>,
        lhs: Rows,
        panels: &Panels,
        ahead: Ahead,
    ) {
        let (depth, out) = (block.inner.len(), &self.output.matrix);
        let (carries, finishes) = (block.inner.start > 0, block.inner.end == self.lhs.columns);
        let first_row = if carries || !finishes { rows.start - block.rows.start } else { 0 };
        let sums_at = |column: usize| {
            self.sums.skip(first_row).shift(((column - block.columns.start) * F32) as isize)
        };
        let stores_directly = finishes && self.output.takes_raw_sums();

        let Range { start: mut column, end } = panels.columns;
        let mut unwritten = column;
        while column < end {
            let (count, vectors) = next_tiles::<V>(rows.len(), end - column, panels.dtype);
            let next = column + count * vectors * V::LANES;
            let panel = (column - panels.columns.start) / V::WIDTH;
            let mut sums = sums_at(column);
            if stores_directly && next <= end {
                sums = out.rows_at(rows.start, column);
                unwritten = next;
            }
            let tiles = Tiles {
                count,
                depth,
                lhs,
                rhs: panels.rows.shift(panels.stride.wrapping_mul(panel as isize)),
                panel_stride: panels.stride,
                carried: carries.then(|| sums_at(column)),
                sums,
                ahead: ahead.skip(panel),
            };
            // SAFETY: a tile may pass `end` only within a padded panel, and is then stored in the
            // sums, whose rows are whole panels.
            unsafe { microkernel::run::<V>(&tiles, panels.dtype, rows.len(), vectors) };
            column = next;
        }
        if finishes && unwritten < end {
            // SAFETY: the tiles above left these sums, in whole vectors.
            unsafe { self.output.write::<V::Mover>(sums_at(unwritten), rows, unwritten..end) };
        }
    }
}
