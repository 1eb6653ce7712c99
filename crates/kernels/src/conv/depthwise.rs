//! One kernel for each channel. Vectors lie along the channels, and a tile's pixels share the weights.

use super::Job;
use super::taps::Tiles;
use super::tile::MOST_ROWS;
use crate::gemm::vector::Vector;

/// # Safety
/// The CPU must have `V`'s instructions, and the job's operands must be borrowed.
pub(super) unsafe fn run<V: Vector>(job: &Job, scratch: &mut [u8]) {
    let (mut tiles, channels) = (Tiles::new(job, false, scratch), job.output.shape[4]);
    tiles.rewind();
    // SAFETY: the tiles are the job's, and each call keeps within its channels.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                while tiles.advance(MOST_ROWS) {
                    let mut channel = 0;
                    while channel + 2 * V::LANES <= channels {
                        multiply::<V, 2>(job, &tiles, channel, V::LANES);
                        channel += 2 * V::LANES;
                    }
                    while channel < channels {
                        multiply::<V, 1>(job, &tiles, channel, V::LANES.min(channels - channel));
                        channel += V::LANES;
                    }
                }
            },
        );
    }
}

/// One tile, for `VECTORS` vectors of `lanes` from `channel` on.
#[inline(always)]
unsafe fn multiply<V: Vector, const VECTORS: usize>(
    job: &Job,
    tiles: &Tiles<'_>,
    channel: usize,
    lanes: usize,
) {
    // SAFETY: every pixel and tap has those channels, and so does the row of zeros.
    unsafe {
        let mut sums = [[V::splat(0.0); MOST_ROWS]; VECTORS];
        for run in tiles.runs() {
            for (vector, sums) in sums.iter_mut().enumerate() {
                let at = (channel + vector * V::LANES) as isize;
                let weights = V::load_lanes(job.weights.first.offset(run.weights + at), lanes);
                for (sum, input) in sums.iter_mut().zip(run.inputs) {
                    let input = V::load_lanes(input.offset(tiles.shift + at), lanes);
                    *sum = input.mul_add(weights, *sum);
                }
            }
        }
        job.finish(sums[0].into_iter().zip(tiles.pixels), channel, lanes);
        if VECTORS == 2 {
            job.finish(sums[VECTORS - 1].into_iter().zip(tiles.pixels), channel + V::LANES, lanes);
        }
    }
}
