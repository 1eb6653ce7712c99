//! Winograd's F(4x4, 3x3), after Lavin and Gray: a *patch* of 6 x 6 inputs gives 4 x 4 outputs with
//! a quarter of the multiplications.
//!
//! Patches and weights are each transformed to 36 *points*, and each point is a matrix product.
//! The weights are transformed a block at a time as they are read, so they are stored once, at
//! their own size, and may change between runs. A patch whose result is not finite is summed
//! plainly instead, so that an infinity or a NaN reaches only the outputs that read it.

use std::ops::Range;

use super::Job;
use super::tile::{UNROLL, accumulate, with_tile};
use crate::vector::{LINE, MOST_LANES, Vector};

/// The input channels must be a multiple of this, which every vector's lanes divide.
pub(super) const CHANNEL_GRAIN: usize = MOST_LANES;

const POINTS: usize = 36;
/// Each point's matrix is this much longer than it need be, so that they fall in different cache sets.
const SKEW: usize = LINE / size_of::<f32>();
/// Input channels whose weights are transformed together.
const DEPTH: usize = 64;

/// The most patches that are transformed together.
fn most_patches(channels: usize) -> usize {
    (8192 / channels.max(1)).clamp(18, 54).next_multiple_of(6)
}

/// `f32`s from one point to the next in the transformed patches, the weights and the sums.
fn point_strides(patches: usize, channels: usize, columns: usize) -> [usize; 3] {
    let patches = patches.next_multiple_of(2);
    [patches * channels, DEPTH * columns, patches * columns]
        .map(|it| it.next_multiple_of(2 * SKEW) + SKEW)
}

pub(super) fn scratch_floats(channels: usize, columns: usize) -> usize {
    POINTS * point_strides(most_patches(channels), channels, columns).iter().sum::<usize>()
}

/// A matrix for each point.
#[derive(Clone, Copy)]
struct Points {
    first: *mut f32,
    stride: usize,
}

impl Points {
    #[inline(always)]
    fn at(self, point: usize, offset: usize) -> *mut f32 {
        self.first.wrapping_add(point * self.stride + offset)
    }
}

/// # Safety
/// The CPU must have `V`'s instructions, and the job's operands must be borrowed.
pub(super) unsafe fn run<V: Vector>(job: &Job, mut scratch: &mut [f32]) {
    let ([panels, .., channels, columns], shape) = (job.weights.shape, job.output.shape);
    let (down, across) = (shape[2].div_ceil(4), shape[3].div_ceil(4));
    let total = shape[0] * shape[1] * down * across;
    let at_once = total.div_ceil(total.div_ceil(most_patches(channels)));
    let at_once = at_once.next_multiple_of(V::TILE_ROWS).min(total).min(most_patches(channels));
    let [patches, weights, sums] = point_strides(at_once, channels, columns).map(|stride| {
        let part = scratch.split_off_mut(..POINTS * stride).expect("the scratch was checked");
        Points { first: part.as_mut_ptr(), stride }
    });
    // The first output of a patch.
    let place_of = |patch: usize| {
        let (image, within) = (patch / (down * across), patch % (down * across));
        [image / shape[1], image % shape[1], within / across * 4, within % across * 4]
            .map(|it| it as i64)
    };
    // SAFETY: each patch is the job's, and the scratch has room for `at_once` of them.
    unsafe {
        for first in (0..total).step_by(at_once) {
            let count = at_once.min(total - first);
            for patch in 0..count {
                transform_patch::<V>(job, place_of(first + patch), patches, patch * channels);
            }
            for panel in 0..panels {
                for start in (0..channels).step_by(DEPTH) {
                    let rows = start..channels.min(start + DEPTH);
                    transform_weights::<V>(job, panel, rows.clone(), weights);
                    let next = if rows.end < channels { [panel, rows.end] } else { [panel + 1, 0] };
                    let block = Block { job, patches, weights, sums, count, rows, next };
                    (0..POINTS).for_each(|point| block.multiply::<V>(point));
                }
                for patch in 0..count {
                    finish_patch::<V>(job, place_of(first + patch), panel, sums, patch * columns);
                }
            }
        }
    }
}

/// Some patches against some rows of one panel.
struct Block<'a> {
    job: &'a Job,
    patches: Points,
    weights: Points,
    sums: Points,
    count: usize,
    rows: Range<usize>,
    /// The panel and the first row of the weights to prefetch.
    next: [usize; 2],
}

impl Block<'_> {
    #[inline(always)]
    unsafe fn multiply<V: Vector>(&self, point: usize) {
        let ([.., channels, columns], tap) = (self.job.weights.shape, point as i64 / 4);
        let next = self.job.weights.at([self.next[0] as i64, 0, tap / 3, tap % 3]).cast_const();
        let next = next.wrapping_add((self.next[1] + point % 4 * DEPTH / UNROLL) * columns);
        for top in (0..self.count).step_by(V::TILE_ROWS) {
            let height = V::TILE_ROWS.min(self.count - top);
            // SAFETY: the sums have room for an even number of patches. A last odd one is read twice.
            unsafe {
                with_tile!(V, height, columns / V::LANES, ROWS, VECTORS => {
                    let at = |row: usize, vector: usize| {
                        self.sums.at(point, ((top + row) * VECTORS + vector) * V::LANES)
                    };
                    let (mut sums, mut inputs) = ([[V::splat(0.0); VECTORS]; ROWS], [next; ROWS]);
                    for (row, input) in inputs.iter_mut().enumerate() {
                        let patch = top + row.min(height - 1);
                        *input = self.patches.at(point, patch * channels + self.rows.start);
                    }
                    if self.rows.start > 0 {
                        for (row, sums) in sums.iter_mut().enumerate() {
                            for (vector, sum) in sums.iter_mut().enumerate() {
                                *sum = V::load(at(row, vector));
                            }
                        }
                    }
                    // Later tiles fetch the next point's weights instead.
                    let mut ahead = if top == 0 { next } else { self.weights.at(point + 1, 0) };
                    accumulate(&mut sums, inputs, self.weights.at(point, 0), self.rows.len(), &mut ahead);
                    for (row, sums) in sums.iter().enumerate() {
                        for (vector, sum) in sums.iter().enumerate() {
                            sum.store(at(row, vector));
                        }
                    }
                });
            }
        }
    }
}

/// The address of an input's channels, if that position of the patch at `place` is not padding.
#[inline(always)]
fn input_at(job: &Job, place: [i64; 4], down: usize, across: usize) -> Option<*const f32> {
    let (input, origin) = (&job.input, job.conv.origin);
    let at = [
        place[1] + origin[0],
        place[2] + origin[1] + down as i64,
        place[3] + origin[2] + across as i64,
    ];
    (input.has(1, at[0]) & input.has(2, at[1]) & input.has(3, at[2]))
        .then(|| input.at([place[0], at[0], at[1], at[2]]).cast_const())
}

/// `a * x + y`.
#[inline(always)]
unsafe fn scaled_sum<V: Vector>(a: f32, x: V, y: V) -> V {
    // SAFETY: the caller vouches for the instructions.
    unsafe { x.mul_add(V::splat(a), y) }
}

unsafe fn transform_patch<V: Vector>(job: &Job, place: [i64; 4], to: Points, offset: usize) {
    #[inline(always)]
    unsafe fn spread<V: Vector>(d: [V; 6]) -> [V; 6] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (a, b) = (scaled_sum(-4.0, d[2], d[4]), scaled_sum(-4.0, d[1], d[3]));
            let (c, e) = (d[4].sub(d[2]), d[3].sub(d[1]));
            let first = scaled_sum(4.0, d[0], scaled_sum(-5.0, d[2], d[4]));
            let last = scaled_sum(4.0, d[1], scaled_sum(-5.0, d[3], d[5]));
            [first, a.add(b), a.sub(b), scaled_sum(2.0, e, c), scaled_sum(-2.0, e, c), last]
        }
    }

    // Padding reads one vector of zeros again and again.
    static ZEROS: [f32; MOST_LANES] = [0.0; MOST_LANES];
    let mut sources = [[(ZEROS.as_ptr(), 0); 6]; 6];
    for (down, row) in sources.iter_mut().enumerate() {
        for (across, source) in row.iter_mut().enumerate() {
            *source = input_at(job, place, down, across).map_or(*source, |at| (at, usize::MAX));
        }
    }
    // SAFETY: the channels are whole vectors, and each point has room for them at `offset`.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for channel in (0..job.input.shape[4]).step_by(V::LANES) {
                    let mut rows = [[V::splat(0.0); 6]; 6];
                    for (row, sources) in rows.iter_mut().zip(&sources) {
                        for (value, (from, mask)) in row.iter_mut().zip(sources) {
                            *value = V::load(from.add(channel & mask));
                        }
                        *row = spread(*row);
                    }
                    for across in 0..6 {
                        for (down, value) in spread(column(&rows, across)).iter().enumerate() {
                            value.store(to.at(down * 6 + across, offset + channel));
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn column<V: Copy, const ROWS: usize, const COLUMNS: usize>(
    rows: &[[V; COLUMNS]; ROWS],
    across: usize,
) -> [V; ROWS] {
    let mut column = [rows[0][across]; ROWS];
    for (value, row) in column.iter_mut().zip(rows) {
        *value = row[across];
    }
    column
}

/// The kernel's polynomial at 0, 1, -1, 2, -2 and infinity. The fractions that belong here are left
/// to the outputs, which are fewer.
unsafe fn transform_weights<V: Vector>(job: &Job, panel: usize, rows: Range<usize>, to: Points) {
    #[inline(always)]
    unsafe fn spread<V: Vector>(g: [V; 3]) -> [V; 6] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (at_one, at_two) = (g[0].add(g[2]), scaled_sum(4.0, g[2], g[0]));
            let (above, below) = (scaled_sum(2.0, g[1], at_two), scaled_sum(-2.0, g[1], at_two));
            [g[0], at_one.add(g[1]), at_one.sub(g[1]), above, below, g[2]]
        }
    }

    let ([_, _, down_stride, across_stride, ..], columns) =
        (job.weights.strides, job.weights.shape[5]);
    let first = job.weights.at([panel as i64, 0, 0, 0]).wrapping_add(rows.start * columns);
    // SAFETY: each tap's rows are dense and of whole vectors, and each point has room for them.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for offset in (0..rows.len() * columns).step_by(V::LANES) {
                    let mut spreads = [[V::splat(0.0); 6]; 3];
                    for (down, row) in spreads.iter_mut().enumerate() {
                        let from = first.add(offset).offset(down as isize * down_stride);
                        let (second, third) =
                            (from.offset(across_stride), from.offset(2 * across_stride));
                        *row = spread([V::load(from), V::load(second), V::load(third)]);
                    }
                    for across in 0..6 {
                        for (down, value) in spread(column(&spreads, across)).iter().enumerate() {
                            value.store(to.at(down * 6 + across, offset));
                        }
                    }
                }
            },
        );
    }
}

/// Makes the outputs of one patch and panel from its sums.
unsafe fn finish_patch<V: Vector>(
    job: &Job,
    place: [i64; 4],
    panel: usize,
    from: Points,
    offset: usize,
) {
    #[inline(always)]
    unsafe fn gather<V: Vector>(m: [V; 6]) -> [V; 4] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let nothing = V::splat(-0.0);
            let even = scaled_sum(-1.0 / 6.0, m[1].add(m[2]), nothing);
            let odd = scaled_sum(-1.0 / 6.0, m[1].sub(m[2]), nothing);
            let (far_even, far_odd) = (m[3].add(m[4]), m[3].sub(m[4]));
            [
                scaled_sum(0.25, m[0], scaled_sum(1.0 / 24.0, far_even, even)),
                scaled_sum(1.0 / 12.0, far_odd, odd),
                scaled_sum(1.0 / 6.0, far_even, even),
                scaled_sum(1.0 / 3.0, far_odd, odd).add(m[5]),
            ]
        }
    }

    let (shape, columns) = (job.output.shape, job.weights.shape[5]);
    let [height, width] = [2, 3].map(|dim| (shape[dim] - place[dim] as usize).min(4));
    let mut pixels = [[job.pixel(place); 4]; 4];
    for (down, row) in pixels.iter_mut().enumerate() {
        for (across, pixel) in row.iter_mut().enumerate() {
            *pixel =
                job.pixel([place[0], place[1], place[2] + down as i64, place[3] + across as i64]);
        }
    }
    // SAFETY: the sums have a panel's columns at `offset`, and only the output's own pixels and
    // channels are finished.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for within in (0..columns.min(shape[4] - panel * columns)).step_by(V::LANES) {
                    let mut rows = [[V::splat(0.0); 4]; 6];
                    for (down, row) in rows.iter_mut().enumerate() {
                        let mut sums = [V::splat(0.0); 6];
                        for (across, sum) in sums.iter_mut().enumerate() {
                            *sum = V::load(from.at(down * 6 + across, offset + within));
                        }
                        *row = gather(sums);
                    }
                    let (mut results, mut total) = ([[V::splat(0.0); 4]; 4], V::splat(0.0));
                    for across in 0..4 {
                        let y = gather(column(&rows, across));
                        total = total.add(y[0].add(y[1]).add(y[2].add(y[3])));
                        for (row, y) in results.iter_mut().zip(y) {
                            row[across] = y;
                        }
                    }
                    let channel = panel * columns + within;
                    let (lanes, mut totals) = (V::LANES.min(shape[4] - channel), [0.0; MOST_LANES]);
                    total.store(totals.as_mut_ptr());
                    if !totals[..V::LANES].iter().fold(true, |all, it| all & it.is_finite()) {
                        sum_plainly(job, place, panel, within, &mut results);
                    }
                    for (results, pixels) in results.into_iter().zip(pixels).take(height) {
                        let row = results.into_iter().zip(pixels);
                        match width == 4 && lanes == V::LANES {
                            true => job.finish(row, channel, V::LANES),
                            false => job.finish(row.take(width), channel, lanes),
                        }
                    }
                }
            },
        );
    }
}

/// The sums of one patch, for the vector of columns at `within` in a panel.
#[inline(always)]
unsafe fn sum_plainly<V: Vector>(
    job: &Job,
    place: [i64; 4],
    panel: usize,
    within: usize,
    results: &mut [[V; 4]; 4],
) {
    let [.., channels, columns] = job.weights.shape;
    for (pixel, result) in results.as_flattened_mut().iter_mut().enumerate() {
        // SAFETY: the caller vouches for the instructions and the columns, and padding is not read.
        unsafe {
            let mut sum = V::splat(0.0);
            for tap in 0..9 {
                let input = input_at(job, place, pixel / 4 + tap / 3, pixel % 4 + tap % 3);
                let weights = job.weights.at([panel as i64, 0, tap as i64 / 3, tap as i64 % 3]);
                for channel in 0..channels {
                    let x = input.map_or(0.0, |input| input.add(channel).read());
                    sum = scaled_sum(x, V::load(weights.add(channel * columns + within)), sum);
                }
            }
            *result = sum;
        }
    }
}
