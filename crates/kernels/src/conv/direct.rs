//! Plain sums. A *sweep* of a few panels stays in the second-level cache while every tile passes.

use std::ops::Range;

use super::Job;
use super::taps::Tiles;
use super::tile::{UNROLL, accumulate, with_tile};
use crate::cache::CacheSizes;
use crate::vector::Vector;

/// Whether a pass over some input channels starts from the sums in the output, and is the last.
#[derive(Clone, Copy)]
struct Pass {
    carries: bool,
    finishes: bool,
}

/// # Safety
/// The CPU must have `V`'s instructions, and the job's operands must be borrowed.
pub(super) unsafe fn run<V: Vector>(job: &Job, caches: CacheSizes, scratch: &mut [u8]) {
    let [panels, depth, height, width, channels, columns] = job.weights.shape;
    let (taps, room) = (depth * height * width, caches.l2() / 2 / size_of::<f32>());
    // The order of the sums must not depend on the columns of this call.
    let passes = (taps * channels * V::WIDTH).div_ceil(room + room / 4).max(1);
    let at_once = channels.div_ceil(passes).next_multiple_of(16).max(1);
    for first in (0..channels.max(1)).step_by(at_once) {
        let (mut part, count) = (*job, at_once.min(channels - first));
        (part.input.first, part.input.shape[4]) = (job.input.first.wrapping_add(first), count);
        part.weights.first = job.weights.first.wrapping_add(first * columns);
        let pass = Pass { carries: first > 0, finishes: first + count == channels };
        let sweep = (room / 2 / (taps * count * columns).max(1)).max(1);
        let mut tiles = Tiles::new(&part, scratch);
        for start in (0..panels).step_by(sweep) {
            let mut number = 0;
            tiles.rewind();
            while tiles.advance(V::TILE_ROWS) {
                // Each of the first tiles fetches a share of the next sweep.
                let ahead = match number < UNROLL && start + sweep < panels {
                    true => (sweep as isize * job.weights.strides[0])
                        .wrapping_add((number * taps * count / UNROLL * columns) as isize),
                    false => 0,
                };
                let panels = start..panels.min(start + sweep);
                // SAFETY: the tile and the panels are the job's.
                unsafe {
                    with_tile!(V, tiles.rows, columns / V::LANES, ROWS, VECTORS => {
                        multiply::<V, ROWS, VECTORS>(&part, &tiles, panels, ahead, pass)
                    });
                }
                number += 1;
            }
        }
    }
}

/// One tile against some panels. It prefetches from `ahead` elements past each.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(
    job: &Job,
    tiles: &Tiles<'_>,
    panels: Range<usize>,
    ahead: isize,
    pass: Pass,
) {
    for panel in panels {
        let weights = job.weights.at([panel as i64, 0, 0, 0]).cast_const();
        let mut ahead = weights.wrapping_offset(ahead);
        let channel_of = |vector: usize| (panel * VECTORS + vector) * V::LANES;
        let lanes_of =
            |vector| job.output.shape[4].saturating_sub(channel_of(vector)).min(V::LANES);
        // SAFETY: each run has `depth` inputs and rows of weights, and only the output's own
        // channels are touched. A repeated pixel gets the same result again.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            if pass.carries {
                for vector in 0..VECTORS {
                    for row in 0..ROWS {
                        let from = tiles.pixels[row].output.wrapping_add(channel_of(vector));
                        sums[row][vector] = V::load_lanes(from, lanes_of(vector));
                    }
                }
            }
            for run in tiles.runs() {
                let mut inputs = [weights; ROWS];
                for row in 0..ROWS {
                    inputs[row] = run.inputs[row].wrapping_offset(tiles.shift);
                }
                let weights = weights.wrapping_offset(run.weights);
                accumulate(&mut sums, inputs, weights, tiles.depth, &mut ahead);
            }
            // Indexing a copy leaves the sums themselves in registers.
            let mut columns = [[V::splat(0.0); ROWS]; VECTORS];
            for vector in 0..VECTORS {
                for row in 0..ROWS {
                    columns[vector][row] = sums[row][vector];
                }
            }
            for (vector, column) in columns.into_iter().enumerate() {
                let (results, channel) = (column.into_iter().zip(tiles.pixels), channel_of(vector));
                match lanes_of(vector) {
                    0 => {}
                    lanes if !pass.finishes => {
                        for (sum, pixel) in results {
                            sum.store_lanes(pixel.output.add(channel), lanes);
                        }
                    }
                    lanes if lanes == V::LANES => job.finish(results, channel, V::LANES),
                    lanes => job.finish(results, channel, lanes),
                }
            }
        }
    }
}
