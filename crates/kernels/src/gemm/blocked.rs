//! The loops around the microkernel.

use std::ops::Range;

use super::matrix::Matrix;
use super::microkernel::{self, Rows, Tile, prefetches, widest};
use super::output::Output;
use super::pack::{Packed, pack};
use super::plan::{Limits, PACKED_ROWS, Plan};
use super::vector::{LINE, Vector};
use crate::DType;

const F32: usize = size_of::<f32>();

/// Multiplies matrices of `f32`, `f16` or `bf16` that are not empty.
///
/// # Safety
/// The CPU must have `V`'s instructions, the shapes must agree, the operands must be readable and
/// the output writable.
pub(super) unsafe fn multiply<V: Vector>(
    limits: Limits,
    lhs: Matrix,
    rhs: Matrix,
    output: Output,
    scratch: &mut [f32],
) {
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

/// Part of a product.
struct Block {
    rows: Range<usize>,
    inner: Range<usize>,
    columns: Range<usize>,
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
        let strip = take(lhs.rows.min(PACKED_ROWS), plan.lhs_stride());
        let panels = take(plan.columns / V::WIDTH, plan.panel_stride::<V>());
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
            rows: Rows {
                first: self.rhs.at(inner.start, columns.start),
                stride: self.rhs.row_stride,
            },
            stride: self.rhs_panel_stride::<V>(),
            dtype: self.rhs.dtype,
            columns: columns.start..split,
        };
        let Packed { rows: packed_rows, panel_stride: stride, .. } = self.packed_rhs;
        let packed =
            Panels { rows: packed_rows, stride, dtype: DType::F32, columns: split..columns.end };
        let upcoming = self.upcoming_rhs::<V>(block);
        // SAFETY: every range is within the block, for which `new` took enough scratch.
        unsafe {
            if split < columns.end {
                pack::<V::Mover>(&self.rhs, inner.clone(), split..columns.end, self.packed_rhs);
            }
            for group in cut(rows.clone(), PACKED_ROWS) {
                let lhs = if self.plan.packs_lhs {
                    pack::<V::Mover>(&self.lhs, group.clone(), inner.clone(), self.packed_lhs);
                    self.packed_lhs.rows
                } else {
                    Rows {
                        first: self.lhs.at(group.start, inner.start),
                        stride: self.lhs.row_stride,
                    }
                };
                for strip in cut(group.clone(), V::TILE_ROWS) {
                    let lhs = lhs.skip(strip.start - group.start);
                    for panels in [&in_place, &packed] {
                        if !panels.columns.is_empty() {
                            self.strip::<V>(block, strip.clone(), lhs, panels, upcoming);
                        }
                    }
                }
            }
        }
    }

    fn rhs_panel_stride<V: Vector>(&self) -> isize {
        let plain = self.rhs.column_stride.wrapping_mul(V::WIDTH as isize);
        self.rhs.panels.map_or(plain, |panels| panels.stride)
    }

    /// The corner of the block of the right operand that follows `block`, if it is prepacked.
    fn upcoming_rhs<V: Vector>(&self, block: &Block) -> Option<*mut u8> {
        let prepacked = self.rhs.has_dense_rows()
            && self.rhs.row_stride == (V::WIDTH * self.rhs.dtype.size()) as isize;
        let (row, column) = if block.inner.end < self.rhs.rows {
            (block.inner.end, block.columns.start)
        } else if block.rows.end < self.lhs.rows {
            (0, block.columns.start)
        } else {
            (0, block.columns.end)
        };
        (prepacked && column < self.rhs.columns).then(|| self.rhs.at(row, column))
    }

    /// Runs the microkernel along `rows` of `block`, which are at most a tile high.
    #[inline(always)]
    unsafe fn strip<V: Vector>(
        &self,
        block: &Block,
        rows: Range<usize>,
        lhs: Rows,
        panels: &Panels,
        upcoming: Option<*mut u8>,
    ) {
        let (depth, out) = (block.inner.len(), &self.output.matrix);
        let (carries, finishes) = (block.inner.start > 0, block.inner.end == self.lhs.columns);
        let first_row = if carries || !finishes { rows.start - block.rows.start } else { 0 };
        let sums_at = |column: usize| {
            self.sums.skip(first_row).shift(((column - block.columns.start) * F32) as isize)
        };
        let stores_directly = finishes && self.output.takes_raw_sums();

        let sharers = block.rows.len().div_ceil(V::TILE_ROWS).min(8);
        let strips_left = (block.rows.end - rows.end).div_ceil(V::TILE_ROWS);
        let upcoming = upcoming.filter(|_| strips_left < sharers && sharers > 1).map(|first| {
            let share = depth * self.rhs.row_stride as usize / sharers;
            let stride = share.div_ceil(prefetches::<V>(depth).max(1)).min(LINE) as isize;
            Rows { first: first.wrapping_add((sharers - 1 - strips_left) * share), stride }
        });

        let Range { start: mut column, end } = panels.columns;
        let mut unwritten = column;
        while column < end {
            let vectors = match (end - column).div_ceil(V::LANES) {
                left if left >= widest::<V>(rows.len()) => widest::<V>(rows.len()),
                left if panels.dtype == DType::F32 => left.min(V::TILE_VECTORS),
                _ => V::TILE_VECTORS,
            };
            let next = column + vectors * V::LANES;
            let panel = ((column - panels.columns.start) / V::WIDTH) as isize;
            let mut sums = sums_at(column);
            if stores_directly && next <= end {
                sums = Rows { first: out.at(rows.start, column), stride: out.row_stride };
                unwritten = next;
            }
            let ahead = match upcoming {
                Some(ahead) => ahead.shift(panel.wrapping_mul(self.rhs_panel_stride::<V>())),
                None if (panel as usize) < V::TILE_ROWS && self.lhs.has_dense_rows() => {
                    let distance = if self.plan.packs_lhs { PACKED_ROWS } else { V::TILE_ROWS };
                    let first =
                        self.lhs.at(rows.start + distance + panel as usize, block.inner.start);
                    Rows { first, stride: self.lhs.column_stride * 2 }
                }
                None => Rows { first: lhs.first, stride: 0 },
            };
            let tile = Tile {
                depth,
                lhs,
                rhs: panels.rows.shift(panel.wrapping_mul(panels.stride)),
                panel_stride: panels.stride,
                carried: carries.then(|| sums_at(column)),
                sums,
                ahead,
            };
            // SAFETY: the tile may pass `end` only within a padded panel, and is then stored in
            // the sums, whose rows are whole panels.
            unsafe { microkernel::run::<V>(&tile, panels.dtype, rows.len(), vectors) };
            column = next;
        }
        if finishes && unwritten < end {
            // SAFETY: the tiles above left these sums, in whole vectors.
            unsafe { self.output.write::<V::Mover>(sums_at(unwritten), rows, unwritten..end) };
        }
    }
}
