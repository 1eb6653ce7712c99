//! The loops around the microkernel.

use std::ops::Range;

use super::ahead::Schedule;
use super::matrix::Matrix;
use super::microkernel::{self, Ahead, Rows, Strip, Tiles, next_tiles};
use super::output::Output;
use super::pack::{Packed, pack};
use super::plan::{Limits, Plan, Route, strip_stride};
use super::strips::{pack_strips, strips};
use super::transposing::RowByColumns;
use crate::DType;
use crate::vector::Vector;

const F32: usize = size_of::<f32>();

/// Multiplies matrices of `f32`, `f16` or `bf16` that are not empty, and adds each of `addends` to
/// the sums before they go to the output.
///
/// # Safety
/// The CPU must have `V`'s instructions, the shapes must agree, the operands must be readable and
/// the output writable. The addends must be readable `f32`s with dense rows, of the output's shape.
#[inline(never)]
pub(super) unsafe fn multiply<V: Vector>(
    limits: Limits,
    lhs: Matrix,
    rhs: Matrix,
    addends: &[Matrix],
    output: Output,
    scratch: &mut [f32],
) {
    let (lhs, rhs, output) = orient::<V>(lhs, rhs, output, addends.is_empty());
    let plan = Plan::new::<V>(limits, &lhs, &rhs);
    let product = Product::new::<V>(plan, lhs, rhs, addends, output, scratch);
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
/// product may be faster, and has the same bits.
#[inline(always)]
fn orient<V: Vector>(
    lhs: Matrix,
    rhs: Matrix,
    output: Output,
    may_turn: bool,
) -> (Matrix, Matrix, Output) {
    let out = output.matrix;
    let scattered = !out.has_dense_rows() && out.has_dense_columns() && out.rows >= V::WIDTH;
    if may_turn
        && (output.prefers_columns::<V>(&lhs) || scattered)
        && let Some(transposed) = output.of_transposed(&lhs, &rhs)
    {
        return transposed;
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
    /// The sums of those columns in scratch.
    sums: Rows,
}

/// A planned product, with its scratch divided up.
struct Product<'a> {
    plan: Plan,
    lhs: Matrix,
    rhs: Matrix,
    addends: &'a [Matrix],
    output: Output,
    /// One row for each strip.
    packed_lhs: Rows,
    packed_rhs: Packed,
    sums: Rows,
}

impl<'a> Product<'a> {
    #[inline(always)]
    fn new<V: Vector>(
        plan: Plan,
        lhs: Matrix,
        rhs: Matrix,
        addends: &'a [Matrix],
        output: Output,
        mut scratch: &mut [f32],
    ) -> Self {
        let mut take = |count: usize, stride: usize| {
            let part =
                scratch.split_off_mut(..count * stride).expect("the limits bound every plan");
            Rows { first: part.as_mut_ptr().cast(), stride: (stride * F32) as isize }
        };
        let strips = if plan.packs_lhs { plan.rows.div_ceil(V::TILE_ROWS) } else { 0 };
        let packed_lhs = take(strips, strip_stride::<V>(plan.depth));
        let panels = take(plan.packed_panels::<V>(), plan.panel_stride::<V>());
        let (summed_rows, sums_stride) = plan.sums::<V>(lhs.columns);
        let sums = take(summed_rows, sums_stride);
        let rows = Rows { first: panels.first, stride: (V::WIDTH * F32) as isize };
        let packed_rhs =
            Packed { rows, width: V::WIDTH, panel_stride: panels.stride, grain: V::LANES };
        Self { plan, lhs, rhs, addends, output, packed_lhs, packed_rhs, sums }
    }

    /// Adds one block to the sums, and writes them out if it is the last of the inner dimension.
    unsafe fn block<V: Vector>(&self, block: &Block) {
        let Block { rows, inner, columns } = block;
        // Dense rows are packed as the first sweep comes to them, so that they can be prefetched.
        let packs_late = self.plan.packs_lhs && self.lhs.has_dense_rows();
        // SAFETY: every range is within the block, for which `new` took enough scratch.
        unsafe {
            if self.plan.packs_lhs && !packs_late {
                pack_strips::<V>(&self.lhs, rows.clone(), inner.clone(), self.packed_lhs);
            }
            for sweep in cut(columns.clone(), self.plan.sweep) {
                let packs = packs_late && sweep.start == columns.start;
                self.sweep::<V>(block, sweep, packs);
            }
        }
    }

    /// Passes every strip of `block` over some of its `columns`, packing each first if it `packs`.
    #[inline(always)]
    unsafe fn sweep<V: Vector>(&self, block: &Block, columns: Range<usize>, packs: bool) {
        let Block { rows, inner, .. } = block;
        let split = self.plan.first_packed_column.clamp(columns.start, columns.end);
        let first_summed =
            if self.plan.depth < self.lhs.columns { block.columns.start } else { columns.start };
        let sums_at = |column: usize| self.sums.shift(((column - first_summed) * F32) as isize);
        let in_place = Panels {
            rows: self.rhs.rows_at(inner.start, columns.start),
            stride: self.rhs.stride_of_panels(V::WIDTH),
            dtype: self.rhs.dtype,
            columns: columns.start..split,
            sums: sums_at(columns.start),
        };
        let packed = Panels {
            rows: self.packed_rhs.rows,
            stride: self.packed_rhs.panel_stride,
            dtype: DType::F32,
            columns: split..columns.end,
            sums: sums_at(split),
        };
        let reads_lhs = packs || !self.plan.packs_lhs;
        let schedule = Schedule::new::<V>(&self.lhs, &self.rhs, block, &columns, reads_lhs);
        // SAFETY: as in `block`.
        unsafe {
            if split < columns.end {
                pack::<V::Mover>(&self.rhs, inner.clone(), split..columns.end, self.packed_rhs);
            }
            for (index, strip) in strips::<V>(rows.clone()).enumerate() {
                let to = self.packed_lhs.skip(index);
                if packs {
                    pack_strips::<V>(&self.lhs, strip.clone(), inner.clone(), to);
                }
                let lhs = match self.plan.packs_lhs {
                    true => Strip::packed::<V>(to.first),
                    false => self.lhs.strip_at(strip.start, inner.start),
                };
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

    /// Runs the only row against `columns`, which start their sweep.
    unsafe fn row_by_columns<V: Vector>(
        &self,
        inner: &Range<usize>,
        columns: Range<usize>,
        lhs: Strip,
    ) {
        let first = self.rhs.at(inner.start, columns.start);
        let kernel = RowByColumns {
            depth: inner.len(),
            row: Rows { stride: lhs.step, ..lhs.rows },
            columns: Rows { first, stride: self.rhs.column_stride },
            count: columns.len(),
            sums: self.sums.first.cast(),
            carries: inner.start > 0,
        };
        // SAFETY: this route has dense columns in whole panels, and the sums have room for them.
        unsafe {
            kernel.run::<V::Mover>(self.rhs.dtype);
            if inner.end == self.rhs.rows {
                self.write::<V>(self.sums, 0..1, columns);
            }
        }
    }

    /// Runs the microkernel along `rows` of `block`, which are at most a tile high.
    #[inline(always)]
    unsafe fn strip<V: Vector>(
        &self,
        block: &Block,
        rows: Range<usize>,
        lhs: Strip,
        panels: &Panels,
        ahead: Ahead,
    ) {
        let (depth, out) = (block.inner.len(), &self.output.matrix);
        let (carries, finishes) = (block.inner.start > 0, block.inner.end == self.lhs.columns);
        let first_row = if carries || !finishes { rows.start - block.rows.start } else { 0 };
        let sums_at = |column: usize| {
            panels.sums.skip(first_row).shift(((column - panels.columns.start) * F32) as isize)
        };
        let stores_directly = finishes && self.output.is_direct();

        let Range { start: mut column, end } = panels.columns;
        let mut unwritten = column;
        while column < end {
            let (count, vectors) = next_tiles::<V>(rows.len(), end - column, panels.dtype);
            let next = column + count * vectors * V::LANES;
            let panel = (column - panels.columns.start) / V::WIDTH;
            let (mut sums, mut finish, mut addends) = (sums_at(column), None, [None; _]);
            // A tile reads whole vectors of an addend.
            let overhang = if self.addends.is_empty() { V::LANES - 1 } else { 0 };
            if stores_directly && next <= end + overhang {
                for (rows_of, addend) in addends.iter_mut().zip(self.addends) {
                    *rows_of = Some(addend.rows_at(rows.start, column));
                }
                sums = out.rows_at(rows.start, column);
                finish = self.output.finish_for::<V>(next.saturating_sub(end));
                unwritten = next;
            }
            let tiles = Tiles {
                count,
                strips: 1,
                depth,
                lhs,
                rhs: panels.rows.shift(panels.stride.wrapping_mul(panel as isize)),
                panel_stride: panels.stride,
                carried: carries.then(|| sums_at(column)),
                addends,
                sums,
                finish,
                ahead: ahead.skip(panel),
                fetches_panel: self.plan.fetches_panels,
            };
            // SAFETY: a tile may pass `end` only within a padded panel, and is then stored
            // in part, or else in the sums, whose rows are whole panels.
            unsafe { microkernel::run::<V>(&tiles, panels.dtype, rows.len(), vectors) };
            column = next;
        }
        if finishes && unwritten < end {
            // SAFETY: the tiles above left these sums, in whole vectors.
            unsafe { self.write::<V>(sums_at(unwritten), rows, unwritten..end) };
        }
    }

    /// Adds the addends to finished sums in scratch, and writes them to the output.
    ///
    /// # Safety
    /// As for [`Output::write`].
    unsafe fn write<V: Vector>(&self, sums: Rows, rows: Range<usize>, columns: Range<usize>) {
        // SAFETY: the sums and each addend have these rows and columns.
        unsafe {
            for addend in self.addends {
                for (index, row) in rows.clone().enumerate() {
                    let (sums, addend) = (sums.row(index), addend.at(row, columns.start));
                    for at in 0..columns.len() {
                        *sums.cast::<f32>().add(at) += *addend.cast::<f32>().add(at);
                    }
                }
            }
            self.output.write::<V::Mover>(sums, rows, columns);
        }
    }
}
