//! Products with activations that stay floats. The weights are widened as they are read.

use super::Job;
use super::dot::{Integers, Isa};
use super::format::{PANEL_COLUMNS, PackedElements, PackedFormat, STEP};
use super::tile::STREAM_LEAD;
use crate::vector::{Vector, prefetch};
use crate::{Gemm, Result, SimdLevel, View, ViewMut};

/// The block of widened weights that the ordinary product multiplies at a time.
const DEPTH: usize = 384;
const COLUMNS: usize = 128;

type Floats<I> = <<I as Isa>::Integers as Integers>::Floats;

pub(super) fn scratch_bytes(level: SimdLevel, format: &PackedFormat, rows: usize) -> usize {
    let widened = DEPTH.min(format.padded_inner()) * COLUMNS * size_of::<f32>();
    let product = Gemm::new(level).scratch_bytes(rows, DEPTH.min(format.inner), COLUMNS);
    (widened + product).max((format.padded_inner() + format.blocks()) * size_of::<f32>())
}

/// Evaluates a body in a function with `$I`'s instructions, with `$N` elements in a step.
macro_rules! with_elements {
    ($I:ident, $elements:expr, $N:ident => $body:expr) => {
        with_elements!(@arms $I, $elements, $N, $body, Int8 Int4 Bf16)
    };
    (@arms $I:ident, $elements:expr, $N:ident, $body:expr, $($kind:ident)*) => {
        match $elements {
            $(PackedElements::$kind => {
                const $N: usize = PackedElements::$kind.in_step();
                $I::enter(#[inline(always)] || $body)
            })*
            PackedElements::Int6 => unreachable!("a compact format meets no floats"),
        }
    };
}

/// Element `place` of each lane of a step of `N`.
#[inline(always)]
unsafe fn element<I: Integers, const N: usize>(step: I, place: usize) -> I::Floats {
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        let (bits, offset) = match N {
            2 => return step.shift_right(16 * place as i32).shift_left(16).as_floats(),
            4 => (8, 8 * place as i32),
            _ => (4, (8 * (place % 4) + 4 * (place / 4)) as i32),
        };
        let signed = if N == 8 { step.xor(I::splat(0x8888_8888_u32 as i32)) } else { step };
        signed.shift_left(32 - bits - offset).shift_right(32 - bits).to_floats()
    }
}

/// The scales and the zero points of the vector whose block starts at `block`.
#[inline(always)]
unsafe fn numbers<I: Integers>(format: &PackedFormat, block: *const u8) -> [I::Floats; 2] {
    // SAFETY: the caller vouches for the instructions and for the block.
    unsafe {
        let number = |place: usize, is_stored: bool, default: f32| match is_stored {
            true => I::load(block.add(place * STEP)).as_floats(),
            false => Vector::splat(default),
        };
        [number(0, format.scales_bytes() > 0, 1.0), number(1, format.has_zero_points, 0.0)]
    }
}

/// # Safety
/// The CPU must have `I`'s instructions, and the scratch must be aligned and large enough.
pub(super) unsafe fn multiply<I: Isa>(
    level: SimdLevel,
    job: &Job<'_>,
    floats: &[f32],
    mut output: ViewMut<'_>,
    scratch: &mut [u8],
) -> Result<()> {
    let (gemm, inner) = (Gemm::new(level), job.format.inner);
    let (lhs, width) =
        (View::new(floats, &[job.rows, inner])?, gemm.panel_width().max(Floats::<I>::LANES));
    let room = DEPTH.min(job.padded_inner);
    let (widened, scratch) = scratch.split_at_mut(room * COLUMNS * size_of::<f32>());
    let widened: &mut [f32] = bytemuck::cast_slice_mut(widened);
    for column in (0..job.columns).step_by(COLUMNS) {
        let columns = column..job.columns.min(column + COLUMNS);
        for first in (0..inner.max(1)).step_by(DEPTH) {
            let depth = DEPTH.min(inner - first);
            for at in (0..columns.len()).step_by(Floats::<I>::LANES) {
                let to = widened[at / width * room * width + at % width..].as_mut_ptr();
                // SAFETY: the vector is the job's, and has `room` rows of `width` to go to.
                unsafe {
                    with_elements!(I, job.format.elements, N => {
                        widen::<I::Integers, N>(job, [first, column + at], depth, (to, width))
                    });
                }
            }
            let rhs = View::new(widened, &[columns.len().div_ceil(width), room, width])?
                .slice(1, 0..depth)?;
            let out = output.reborrow().slice(1, columns.clone())?;
            gemm.accumulate(first > 0).run(
                lhs.slice(1, first..first + depth)?,
                rhs,
                out,
                scratch,
            )?;
        }
    }
    Ok(())
}

/// Writes one vector of columns, for whole steps that cover `depth` rows from `first` on.
#[inline(always)]
unsafe fn widen<I: Integers, const N: usize>(
    job: &Job<'_>,
    [first, column]: [usize; 2],
    depth: usize,
    (to, pitch): (*mut f32, usize),
) {
    let (format, len, mut row) = (&job.format, job.format.block_len(), first);
    // SAFETY: the caller vouches for the instructions, the vector and the room.
    unsafe {
        while row < first + depth {
            let block = job.blocks_of(column).add(row / len * format.block_bytes());
            let [scale, zero_point] = numbers::<I>(format, block);
            let mut from = block.add(format.scales_bytes() + row % len / N * STEP);
            let end = (first + depth).min((row / len + 1) * len);
            while row < end {
                let step = I::load(from);
                for place in 0..N {
                    let mut value = element::<I, N>(step, place);
                    if N > 2 {
                        value = value.sub(zero_point).mul(scale);
                    }
                    value.store(to.add((row - first + place) * pitch));
                }
                (from, row) = (from.add(STEP), row + N);
            }
        }
    }
}

/// A product of one row, which reads each weight once and stores none.
///
/// # Safety
/// As for [`multiply`].
pub(super) unsafe fn multiply_row<I: Isa>(job: &Job<'_>, floats: &[f32], scratch: &mut [u8]) {
    let (format, len) = (&job.format, job.padded_inner + job.format.blocks());
    let scratch: &mut [f32] = bytemuck::cast_slice_mut(&mut scratch[..len * size_of::<f32>()]);
    let (row, totals) = scratch.split_at_mut(job.padded_inner);
    row[..format.inner].copy_from_slice(floats);
    row[format.inner..].fill(0.0);
    for (total, block) in totals.iter_mut().zip(row.chunks(format.block_len())) {
        *total = if format.has_zero_points { block.iter().sum() } else { 0.0 };
    }
    // SAFETY: the caller's promise is the same, and the row has all the blocks.
    unsafe { with_elements!(I, format.elements, N => stream::<I::Integers, N>(job, row, totals)) }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn stream<I: Integers, const N: usize>(job: &Job<'_>, row: &[f32], totals: &[f32]) {
    const MOST_VECTORS: usize = PANEL_COLUMNS / 4;
    const CHAINS: usize = 4;
    let (format, lanes) = (&job.format, I::Floats::LANES);
    // SAFETY: the caller vouches for the instructions, and each panel has all its blocks.
    unsafe {
        for column in (0..job.columns).step_by(PANEL_COLUMNS) {
            let (mut from, mut results) =
                (job.blocks_of(column), [I::Floats::splat(0.0); MOST_VECTORS]);
            for (inputs, &total) in row.chunks_exact(format.block_len()).zip(totals) {
                let (block, mut sums) = (from, [[I::Floats::splat(0.0); CHAINS]; MOST_VECTORS]);
                from = from.add(format.scales_bytes());
                for inputs in inputs.as_chunks::<8>().0 {
                    for place in 0..8 {
                        let step = from.add(place / N * STEP);
                        if place % N == 0 {
                            prefetch(step.wrapping_add(STREAM_LEAD));
                        }
                        for vector in 0..PANEL_COLUMNS / lanes {
                            let weights =
                                element::<I, N>(I::load(step.add(4 * vector * lanes)), place % N);
                            let sum = &mut sums[vector][place % CHAINS];
                            *sum = weights.mul_add(Vector::splat(inputs[place]), *sum);
                        }
                    }
                    from = from.add(8 / N * STEP);
                }
                for vector in 0..PANEL_COLUMNS / lanes {
                    let [scale, zero_point] = numbers::<I>(format, block.add(4 * vector * lanes));
                    let [a, b, c, d] = sums[vector];
                    let sum = zero_point.mul_add(Vector::splat(-total), a.add(b).add(c.add(d)));
                    results[vector] = sum.mul_add(scale, results[vector]);
                }
            }
            for vector in 0..PANEL_COLUMNS / lanes {
                let at = column + vector * lanes;
                if at < job.columns {
                    results[vector].store_lanes(job.output(0, at), lanes.min(job.columns - at));
                }
            }
        }
    }
}
