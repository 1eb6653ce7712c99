//! One kernel for each channel. Vectors lie along the channels, and a tile is some neighbouring
//! outputs of one row. For the usual kernels each input is loaded once for all the taps of a row.

use super::Job;
use crate::vector::Vector;

/// Outputs in a tile: enough sums to hide the latency of a multiply-add.
const TILE: usize = 8;

/// Neighbouring taps of one row of the kernel, and the inputs that a tile gives them.
#[derive(Clone, Copy)]
struct Run {
    /// The first column, which may lie outside the input.
    inputs: *const f32,
    weights: *const f32,
    /// A bit for each column that is in the input and is needed.
    columns: u32,
}

pub(super) fn scratch_bytes(taps: usize) -> usize {
    taps.saturating_mul(size_of::<Run>())
}

/// # Safety
/// The CPU must have `V`'s instructions, the job's operands must be borrowed, and the scratch must
/// be aligned and have room for [`scratch_bytes`].
pub(super) unsafe fn run<V: Vector>(job: &Job, scratch: &mut [u8]) {
    let runs = scratch.as_mut_ptr().cast::<Run>();
    macro_rules! with_runs_of {
        ($taps:literal, $stride:literal) => {
            // SAFETY: the caller's promise is the same.
            unsafe {
                V::enter(
                    #[inline(always)]
                    || sweep::<V, $taps, $stride>(job, runs),
                )
            }
        };
    }
    match (job.weights.shape[3], job.conv.strides[2], job.conv.dilations[2]) {
        (3, 1, 1) => with_runs_of!(3, 1),
        (3, 2, 1) => with_runs_of!(3, 2),
        (5, 1, 1) => with_runs_of!(5, 1),
        (7, 1, 1) => with_runs_of!(7, 1),
        _ => with_runs_of!(1, 1),
    }
}

/// Every tile, in runs of `TAPS`, for outputs that are `STRIDE` columns apart. With single taps, a
/// column is as many positions as the convolution's stride.
#[inline(always)]
unsafe fn sweep<V: Vector, const TAPS: usize, const STRIDE: usize>(job: &Job, runs: *mut Run) {
    let Job { conv, input, weights, output, .. } = job;
    let ([batch, depth, height, width, channels], kernel) = (output.shape, weights.shape);
    let spacing = (conv.strides[2] / STRIDE) as i64;
    let position = |dim: usize, place: usize, tap: usize| {
        conv.origin[dim]
            + (place as i64 * conv.strides[dim] as i64)
            + (tap as i64 * conv.dilations[dim] as i64)
    };
    let step = input.strides[3].wrapping_mul(spacing as isize);
    for row in 0..batch * depth * height {
        let [sample, plane, line] = [row / height / depth, row / height % depth, row % height];
        for first in (0..width).step_by(TILE) {
            let (outputs, mut count) = (TILE.min(width - first), 0);
            for deep in (0..kernel[1]).filter(|&tap| input.has(1, position(0, plane, tap))) {
                for down in (0..kernel[2]).filter(|&tap| input.has(2, position(1, line, tap))) {
                    for across in (0..kernel[3]).step_by(TAPS) {
                        let (left, needed) =
                            (position(2, first, across), (outputs - 1) * STRIDE + TAPS);
                        let has = |column: usize| input.has(3, left + column as i64 * spacing);
                        let columns = match has(0) && has(needed - 1) {
                            true => (1 << needed) - 1,
                            false => (0..needed).map(|it| u32::from(has(it)) << it).sum(),
                        };
                        let (z, y) = (position(0, plane, deep), position(1, line, down));
                        let inputs = input.at([sample as i64, z, y, left]);
                        let weights = weights.at([0, deep as i64, down as i64, across as i64]);
                        // SAFETY: there is room for a run for each tap.
                        unsafe { runs.add(count).write(Run { inputs, weights, columns }) };
                        count += 1;
                    }
                }
            }
            let place = [sample, plane, line, first].map(|it| it as i64);
            // SAFETY: those runs were just written, and each call keeps within the channels.
            unsafe {
                let tile =
                    Tile { runs: std::slice::from_raw_parts(runs, count), step, place, outputs };
                let whole = channels / V::LANES * V::LANES;
                for channel in (0..whole).step_by(V::LANES) {
                    tile.multiply::<V, TAPS, STRIDE>(job, channel, V::LANES);
                }
                if whole < channels {
                    tile.multiply::<V, TAPS, STRIDE>(job, whole, channels - whole);
                }
            }
        }
    }
}

struct Tile<'a> {
    runs: &'a [Run],
    /// Elements from one column of the input to the next.
    step: isize,
    /// Of the first output.
    place: [i64; 4],
    outputs: usize,
}

impl Tile<'_> {
    /// Makes `lanes` channels from `channel` on.
    #[inline(always)]
    unsafe fn multiply<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        job: &Job,
        channel: usize,
        lanes: usize,
    ) {
        // SAFETY: every tap has those channels, and so does each column whose bit is set.
        unsafe {
            let mut sums = [V::splat(0.0); TILE];
            for run in self.runs {
                let mut weights = [V::splat(0.0); TAPS];
                for (tap, held) in weights.iter_mut().enumerate() {
                    let at = tap as isize * job.weights.strides[3] + channel as isize;
                    *held = V::load_lanes(run.weights.offset(at), lanes);
                }
                let mut from = run.inputs.wrapping_add(channel);
                // Written out, since the sums stay in registers only if every index is a constant.
                macro_rules! columns {
                    ($($column:literal)*) => {$(
                        if $column < (TILE - 1) * STRIDE + TAPS && run.columns >> $column & 1 != 0 {
                            let input = V::load_lanes(from, lanes);
                            for (tap, &weight) in weights.iter().enumerate() {
                                let start = usize::wrapping_sub($column, tap);
                                if start % STRIDE == 0 && start / STRIDE < TILE {
                                    sums[start / STRIDE] = input.mul_add(weight, sums[start / STRIDE]);
                                }
                            }
                        }
                        from = from.wrapping_offset(self.step);
                    )*};
                }
                columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                _ = from;
            }
            let [sample, plane, line, first] = self.place;
            let pixels = (first..).map(|column| job.pixel([sample, plane, line, column]));
            match self.outputs {
                TILE => job.finish(sums.into_iter().zip(pixels), channel, lanes),
                outputs => job.finish(sums.into_iter().zip(pixels).take(outputs), channel, lanes),
            }
        }
    }
}
