//! The innermost loops: a tile of sums in registers, and what turns them into results.

use std::marker::PhantomData;

use super::Job;
use super::dot::{Dot, Integers, Isa, Sums};
use super::format::{PANEL_COLUMNS, STEP};
use super::hazards::Hazards;
use super::rows::Rows;
use super::window::Outlier;
use crate::vector::{LINE, Vector, prefetch, prefetch_far};

/// How far ahead one row fetches the weights, since it waits for nothing else.
pub(super) const STREAM_LEAD: usize = 1024;
/// More bytes than this at once would stall the core.
const MOST_FETCHED: usize = 32 * LINE;
/// The most vectors across a tile.
pub(super) const MOST_VECTORS: usize = 4;

pub(super) type Floats<I> = <<I as Isa>::Integers as Integers>::Floats;
pub(super) type Tile<T, const ROWS: usize> = [[T; MOST_VECTORS]; ROWS];

/// What is done with the sums. Each is a type, so that a kernel holds only its own.
pub(super) trait Finish<I: Isa> {
    /// The results of the rows and columns from `corner` on, against the vectors that start at `weights`.
    ///
    /// # Safety
    /// The CPU must have `I`'s instructions, and those rows and vectors must be the job's.
    unsafe fn tile<const ROWS: usize>(
        &self,
        job: &Job<'_>,
        rows: &Rows<'_>,
        corner: [usize; 2],
        weights: [*const u8; MOST_VECTORS],
    ) -> Tile<Floats<I>, ROWS>;
}

/// Multiplies every row by every panel.
///
/// # Safety
/// The CPU must have `I`'s instructions, and `rows` must be as `finish` reads them.
pub(super) unsafe fn multiply<I: Isa>(job: &Job<'_>, rows: &Rows<'_>, finish: &impl Finish<I>) {
    let width = I::TILE_VECTORS * Floats::<I>::LANES;
    for column in (0..job.columns).step_by(width) {
        let mut first = 0;
        // Each strip fetches a share of the next tile's weights.
        let next = ((column + width) / PANEL_COLUMNS * job.panel_bytes).min(job.weights.len());
        let next = &job.weights
            [next..job.weights.len().min(next + width.div_ceil(PANEL_COLUMNS) * job.panel_bytes)];
        let mut shares = next.chunks(
            (next.len() * I::TILE_ROWS / job.rows + 1).next_multiple_of(LINE).min(MOST_FETCHED),
        );
        macro_rules! strips_of {
            ($($height:literal)*) => {$(
                if const { $height <= 2 || $height == I::TILE_ROWS } && job.rows - first >= $height {
                    // SAFETY: the strips are within the rows.
                    unsafe {
                        I::enter(#[inline(always)] || {
                            while job.rows - first >= $height {
                                let share = shares.next().filter(|_| $height > 2 && !job.format.is_compact).unwrap_or_default();
                                share.chunks(LINE).for_each(|line| prefetch_far(line.as_ptr()));
                                strip::<I, $height>(job, rows, [first, column], finish);
                                first += $height;
                            }
                        });
                    }
                }
            )*};
        }
        strips_of!(6 4 2 1);
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn strip<I: Isa, const ROWS: usize>(
    job: &Job<'_>,
    rows: &Rows<'_>,
    [first, column]: [usize; 2],
    finish: &impl Finish<I>,
) {
    let (lanes, mut weights) = (Floats::<I>::LANES, [job.weights.as_ptr(); MOST_VECTORS]);
    for vector in 0..I::TILE_VECTORS {
        // A tile that is wider than what is left repeats the last panel.
        let panel = column / PANEL_COLUMNS + vector * lanes / PANEL_COLUMNS;
        let panel = panel.min((job.columns - 1) / PANEL_COLUMNS);
        let lane = vector * lanes % PANEL_COLUMNS;
        weights[vector] = weights[vector].wrapping_add(panel * job.panel_bytes + 4 * lane);
    }
    // SAFETY: the caller vouches for the rows, and only the job's own columns are written.
    unsafe {
        let mut results = finish.tile::<ROWS>(job, rows, [first, column], weights);
        for vector in 0..I::TILE_VECTORS {
            let at = column + vector * lanes;
            if !job.bias.is_empty() {
                let bias = by_column(job.bias, at);
                for row in 0..ROWS {
                    results[row][vector] = results[row][vector].add(bias);
                }
            }
            match job.columns.saturating_sub(at) {
                0 => {}
                left if left >= lanes => {
                    for row in 0..ROWS {
                        results[row][vector].store(job.output(first + row, at));
                    }
                }
                left => {
                    for row in 0..ROWS {
                        results[row][vector].store_first(job.output(first + row, at), left);
                    }
                }
            }
        }
    }
}

/// Adds `steps` from `offset` bytes into each vector of weights, and from `inputs` in the first row.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn accumulate<D: Dot, const ROWS: usize>(
    sums: &mut Tile<Sums<D>, ROWS>,
    (inputs, pitch): (*const u8, usize),
    (weights, offset): ([*const u8; MOST_VECTORS], usize),
    steps: usize,
) {
    // SAFETY: the caller vouches for the instructions and the steps.
    unsafe {
        for turn in 0..steps / D::STEPS {
            let mut held = [[Sums::<D>::splat(0); 2]; MOST_VECTORS];
            for vector in 0..D::Isa::TILE_VECTORS {
                for step in 0..D::STEPS {
                    let from = weights[vector].add(offset + (turn * D::STEPS + step) * STEP);
                    if ROWS == 1 && (vector * Floats::<D::Isa>::LANES).is_multiple_of(PANEL_COLUMNS)
                    {
                        prefetch(from.wrapping_add(STREAM_LEAD));
                    }
                    held[vector][step] = Sums::<D>::load(from);
                }
            }
            for row in 0..ROWS {
                let from = inputs.add(row * pitch + turn * D::INPUT_BYTES);
                for vector in 0..D::Isa::TILE_VECTORS {
                    sums[row][vector] = D::add(sums[row][vector], from, held[vector]);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add<D: Dot, const ROWS: usize>(
    sums: &mut Tile<Sums<D>, ROWS>,
    terms: &Tile<Sums<D>, ROWS>,
    sign: i32,
) {
    for row in 0..ROWS {
        for vector in 0..D::Isa::TILE_VECTORS {
            // SAFETY: the caller vouches for the instructions.
            unsafe {
                sums[row][vector] =
                    sums[row][vector].add(terms[row][vector].mul(Integers::splat(sign)))
            };
        }
    }
}

/// One exact sum of each whole column, less what the zero points account for. `O` multiplies outliers.
pub(super) struct Exact<'a, D, O> {
    /// Of the activations, as the rows hold them.
    pub(super) zero_point: i32,
    /// Of the activations, if the results are floats: one, or one for each column.
    pub(super) scales: Option<&'a [f32]>,
    pub(super) outliers: &'a [Outlier],
    pub(super) dot: PhantomData<(D, O)>,
}

impl<D: Dot, O: Dot<Isa = D::Isa>> Finish<D::Isa> for Exact<'_, D, O> {
    #[inline(always)]
    unsafe fn tile<const ROWS: usize>(
        &self,
        job: &Job<'_>,
        rows: &Rows<'_>,
        [first, column]: [usize; 2],
        weights: [*const u8; MOST_VECTORS],
    ) -> Tile<Floats<D::Isa>, ROWS> {
        let (format, inputs) =
            (&job.format, (rows.bytes[first * rows.pitch..].as_ptr(), rows.pitch));
        let (scales, summaries) = (format.header_bytes(), &rows.summaries[first..][..ROWS]);
        let offset = scales + format.scales_bytes();
        // SAFETY: the panels have the format's parts, each row has its steps, and an outlier is in one.
        // A listed turn comes from the caller's bytes, and so is clamped.
        unsafe {
            let mut sums = [[Sums::<D>::splat(0); MOST_VECTORS]; ROWS];
            if const { D::STEPS == 2 } {
                const {
                    assert!(
                        D::STEPS == 1
                            || D::Isa::TILE_VECTORS * Floats::<D::Isa>::LANES == PANEL_COLUMNS
                    )
                };
                // A turn that will come out wrong is taken away in advance, and added in the safe way.
                let panel = &job.weights[column / PANEL_COLUMNS * job.panel_bytes..];
                for turn in Hazards::of(panel).large_quads().into_iter().flatten() {
                    let turn = turn.min(job.padded_inner / 8 - 1);
                    let (inputs, weights) =
                        ((inputs.0.add(8 * turn), inputs.1), (weights, offset + 2 * turn * STEP));
                    let mut wrong = [[Sums::<D>::splat(0); MOST_VECTORS]; ROWS];
                    accumulate::<D, ROWS>(&mut wrong, inputs, weights, 2);
                    add::<D, ROWS>(&mut sums, &wrong, -1);
                    accumulate::<O, ROWS>(&mut sums, inputs, weights, 2);
                }
            }
            accumulate::<D, ROWS>(&mut sums, inputs, (weights, offset), job.padded_inner / 4);
            let outliers =
                summaries[0].outliers[0] as usize..summaries[ROWS - 1].outliers[1] as usize;
            if !self.outliers.is_empty() && !outliers.is_empty() {
                let mut lacking = [[Sums::<D>::splat(0); MOST_VECTORS]; ROWS];
                for outlier in &self.outliers[outliers] {
                    let own = &mut lacking[outlier.row.wrapping_sub(first as u32) as usize];
                    for vector in 0..D::Isa::TILE_VECTORS {
                        let step = Sums::<D>::load(
                            weights[vector].add(offset + outlier.step as usize * STEP),
                        );
                        let sum = O::add(Integers::splat(0), outlier.bytes.as_ptr(), [step; 2]);
                        own[vector] = own[vector].add(sum.mul(Integers::splat(outlier.sign)));
                    }
                }
                add::<D, ROWS>(&mut sums, &lacking, 1);
            }
            let mut results = [[Floats::<D::Isa>::splat(0.0); MOST_VECTORS]; ROWS];
            for vector in 0..D::Isa::TILE_VECTORS {
                let number = |offset: usize| Sums::<D>::load(weights[vector].add(offset));
                let of_column = number(0).mul(Integers::splat(-self.zero_point));
                if format.has_zero_points {
                    let zero_points = Sums::<D>::from_floats(number(scales + STEP).as_floats());
                    for row in 0..ROWS {
                        let of_row = Integers::splat(summaries[row].sum.wrapping_neg());
                        sums[row][vector] = sums[row][vector].add(zero_points.mul(of_row));
                    }
                }
                let Some(own_scales) = self.scales else {
                    for row in 0..ROWS {
                        results[row][vector] = sums[row][vector].add(of_column).as_floats();
                    }
                    continue;
                };
                let scale = number(scales)
                    .as_floats()
                    .mul(by_column(own_scales, column + vector * Floats::<D::Isa>::LANES));
                for row in 0..ROWS {
                    results[row][vector] = sums[row][vector].add(of_column).to_floats().mul(scale);
                }
            }
            results
        }
    }
}

/// The vector from `column` on of one number, or of one for each column.
#[inline(always)]
unsafe fn by_column<V: Vector>(numbers: &[f32], column: usize) -> V {
    // SAFETY: the caller vouches for the instructions, and only lanes within the slice are read.
    unsafe {
        match *numbers {
            [number] => V::splat(number),
            _ => V::load_lanes(
                numbers.as_ptr().wrapping_add(column),
                numbers.len().saturating_sub(column).min(V::LANES),
            ),
        }
    }
}

/// An exact sum of each block of this many activations, scaled and added up as floats.
pub(super) struct Scaled<D>(pub(super) usize, pub(super) PhantomData<D>);

impl<D: Dot> Finish<D::Isa> for Scaled<D> {
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
    unsafe fn tile<const ROWS: usize>(
        &self,
        job: &Job<'_>,
        rows: &Rows<'_>,
        [first, _]: [usize; 2],
        weights: [*const u8; MOST_VECTORS],
    ) -> Tile<Floats<D::Isa>, ROWS> {
        let (format, inputs) = (&job.format, rows.bytes[first * rows.pitch..].as_ptr());
        let summaries = rows.summaries[first * rows.blocks..][..ROWS * rows.blocks].as_ptr();
        let (mut scales, own_scales) =
            (format.header_bytes(), format.block.map_or(0, |_| format.scales_bytes()));
        let (mut offset, mut left) =
            (scales + format.scales_bytes(), job.padded_inner / D::INPUT_BYTES);
        // SAFETY: the panels have the format's parts, and each row has its steps and summaries.
        unsafe {
            let mut results = [[Floats::<D::Isa>::splat(0.0); MOST_VECTORS]; ROWS];
            for block in 0..rows.blocks {
                let summary = |row: usize| &*summaries.add(row * rows.blocks + block);
                let mut sums = [[Sums::<D>::splat(0); MOST_VECTORS]; ROWS];
                for row in 0..ROWS {
                    sums[row] = [Integers::splat(summary(row).sum.wrapping_mul(-D::WEIGHT_BIAS));
                        MOST_VECTORS];
                }
                let steps = left.min(self.0 / D::INPUT_BYTES);
                accumulate::<D, ROWS>(
                    &mut sums,
                    (inputs.add(block * self.0), rows.pitch),
                    (weights, offset),
                    steps,
                );
                for vector in 0..D::Isa::TILE_VECTORS {
                    let number =
                        |offset: usize| Sums::<D>::load(weights[vector].add(offset)).as_floats();
                    let mut floats = [Floats::<D::Isa>::splat(0.0); ROWS];
                    for row in 0..ROWS {
                        floats[row] = sums[row][vector].to_floats();
                    }
                    if format.has_zero_points {
                        for row in 0..ROWS {
                            let of_row = Vector::splat(-(summary(row).sum as f32));
                            floats[row] = number(scales + STEP).mul_add(of_row, floats[row]);
                        }
                    }
                    for row in 0..ROWS {
                        let scale = number(scales).mul(Vector::splat(summary(row).scale));
                        results[row][vector] = floats[row].mul_add(scale, results[row][vector]);
                    }
                    if format.has_totals {
                        let totals = number(scales + format.scales_bytes() - STEP);
                        for row in 0..ROWS {
                            results[row][vector] = totals
                                .mul_add(Vector::splat(summary(row).offset), results[row][vector]);
                        }
                    }
                }
                if own_scales > 0 {
                    scales = offset + steps * STEP;
                }
                (offset, left) = (offset + steps * STEP + own_scales, left - steps);
            }
            results
        }
    }
}

/// Sums of `bf16` products, which are the results.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) struct Unscaled<D>(pub(super) PhantomData<D>);

#[cfg(any(test, target_arch = "x86_64"))]
impl<D: Dot> Finish<D::Isa> for Unscaled<D> {
    #[inline(always)]
    unsafe fn tile<const ROWS: usize>(
        &self,
        job: &Job<'_>,
        rows: &Rows<'_>,
        [first, _]: [usize; 2],
        weights: [*const u8; MOST_VECTORS],
    ) -> Tile<Floats<D::Isa>, ROWS> {
        let inputs = (rows.bytes[first * rows.pitch..].as_ptr(), rows.pitch);
        // SAFETY: the panels and the rows have those steps.
        unsafe {
            let mut sums = [[Sums::<D>::splat(0); MOST_VECTORS]; ROWS];
            accumulate::<D, ROWS>(&mut sums, inputs, (weights, 0), job.format.inner.div_ceil(2));
            let mut results = [[Floats::<D::Isa>::splat(0.0); MOST_VECTORS]; ROWS];
            for row in 0..ROWS {
                for vector in 0..D::Isa::TILE_VECTORS {
                    results[row][vector] = sums[row][vector].as_floats();
                }
            }
            results
        }
    }
}
