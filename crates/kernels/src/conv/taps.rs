//! Where each tile of output pixels finds its inputs.

use super::tile::MOST_ROWS;
use super::{Job, Pixel};

/// One position of the kernel.
#[derive(Clone, Copy)]
struct Tap {
    /// How far it is from the first, in positions and in the input's elements.
    distance: [i64; 3],
    input: isize,
    /// Its offset within a panel.
    weights: isize,
}

/// Neighbouring inputs and the weights that they meet: one tap's channels, or a row of taps'.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// For each pixel of the tile.
    pub(super) inputs: [*const f32; MOST_ROWS],
    pub(super) weights: isize,
}

pub(super) fn scratch_bytes(taps: usize, longest_run: usize) -> usize {
    let tables = taps.saturating_mul(size_of::<Tap>() + size_of::<Run>());
    tables.saturating_add(longest_run.saturating_mul(size_of::<f32>()))
}

/// A walk over the output's pixels, a tile at a time.
pub(super) struct Tiles<'a> {
    job: &'a Job,
    taps: &'a [Tap],
    table: &'a mut [Run],
    zeros: *const f32,
    /// How many taps make one run where they all lie within the input's width.
    joined: usize,
    /// The next pixel, and how many are left.
    next: [i64; 4],
    left: usize,
    /// How many of those carry on from the last tile along its row, with no tap in the padding.
    clear: usize,
    runs: usize,
    /// The tile's height. Any further entries of its runs and pixels repeat the last.
    pub(super) rows: usize,
    pub(super) pixels: [Pixel; MOST_ROWS],
    /// The length of each run.
    pub(super) depth: usize,
    /// To be added to the addresses of the runs.
    pub(super) shift: isize,
}

impl<'a> Tiles<'a> {
    /// Taps are joined if both the input and the weights are dense along them.
    pub(super) fn new(job: &'a Job, scratch: &'a mut [u8]) -> Self {
        let (Job { conv, input, weights, .. }, channels) = (job, job.input.shape[4]);
        let [_, depth, height, width, _, columns] = weights.shape;
        let count = depth * height * width;
        let (tables, zeros) = scratch.split_at_mut(scratch_bytes(count, 0));
        let zeros = &mut zeros[..width * channels * size_of::<f32>()];
        zeros.fill(0);
        let first_tap = tables.as_mut_ptr().cast::<Tap>();
        assert!(first_tap.is_aligned());
        let first_run = first_tap.wrapping_add(count).cast::<Run>();
        for number in 0..count {
            let place = [number / width / height, number / width % height, number % width];
            let distance = [0, 1, 2].map(|dim| place[dim] as i64 * conv.dilations[dim] as i64);
            let offset = |place: [i64; 3], strides: &[isize]| {
                let steps = place.iter().zip(&strides[1..]);
                steps.fold(0isize, |sum, (&at, &by)| {
                    sum.wrapping_add((at as isize).wrapping_mul(by))
                })
            };
            let weights = offset(place.map(|it| it as i64), &weights.strides);
            // SAFETY: the tables are aligned, and have room for `count` of each.
            unsafe {
                let input = offset(distance, &input.strides);
                first_tap.add(number).write(Tap { distance, input, weights });
                first_run.add(number).write(Run { inputs: [std::ptr::null(); MOST_ROWS], weights });
            }
        }
        let is_dense = conv.dilations[2] == 1
            && input.strides[3] == channels as isize
            && weights.strides[3] == (channels * columns) as isize;
        Self {
            job,
            // SAFETY: both were just written, and are parts of the borrowed scratch.
            taps: unsafe { std::slice::from_raw_parts(first_tap, count) },
            // SAFETY: as above.
            table: unsafe { std::slice::from_raw_parts_mut(first_run, count) },
            zeros: zeros.as_ptr().cast(),
            joined: if is_dense { width.max(1) } else { 1 },
            next: [0; 4],
            left: 0,
            clear: 0,
            runs: 0,
            rows: 0,
            pixels: [job.pixel([0; 4]); MOST_ROWS],
            depth: 0,
            shift: 0,
        }
    }

    /// Goes back to before the first tile.
    pub(super) fn rewind(&mut self) {
        let pixels = self.job.output.shape[..4].iter().product();
        (self.next, self.left, self.clear) = ([0; 4], pixels, 0);
    }

    #[inline(always)]
    pub(super) fn runs(&self) -> &[Run] {
        &self.table[..self.runs]
    }

    /// Moves to the next tile of at most `height` pixels, if there is one.
    #[inline(always)]
    pub(super) fn advance(&mut self, height: usize) -> bool {
        if self.clear < height {
            return self.left > 0 && self.aim(height);
        }
        let Job { conv, input, residual, output, .. } = self.job;
        let step = height as isize;
        self.shift += step * conv.strides[2] as isize * input.strides[3];
        let residual_step = residual.as_ref().map_or(0, |residual| step * residual.strides[3]);
        for pixel in &mut self.pixels {
            pixel.output = pixel.output.wrapping_offset(step * output.strides[3]);
            pixel.residual = pixel.residual.wrapping_offset(residual_step);
        }
        self.next[3] += height as i64 - 1;
        self.step();
        (self.left, self.clear) = (self.left - height, self.clear - height);
        true
    }

    #[inline(always)]
    fn step(&mut self) {
        for dim in (0..4).rev() {
            self.next[dim] += 1;
            if self.job.output.has(dim, self.next[dim]) {
                break;
            }
            self.next[dim] = 0;
        }
    }

    #[inline(never)]
    fn aim(&mut self, height: usize) -> bool {
        let Job { conv, input, output, .. } = self.job;
        let (rows, first_column) = (height.min(self.left), self.next[3]);
        let reach = self.taps.last().map_or([0; 3], |tap| tap.distance);
        let (mut corners, mut is_inside) = ([[0; 3]; MOST_ROWS], [true; 3]);
        let mut starts = [self.zeros; MOST_ROWS];
        for row in 0..rows {
            for dim in 0..3 {
                let at = conv.origin[dim] + self.next[1 + dim] * conv.strides[dim] as i64;
                is_inside[dim] &= input.has(1 + dim, at) & input.has(1 + dim, at + reach[dim]);
                corners[row][dim] = at;
            }
            let [depth, down, across] = corners[row];
            starts[row] = input.at([self.next[0], depth, down, across]);
            self.pixels[row] = self.job.pixel(self.next);
            self.step();
        }
        for row in rows..MOST_ROWS {
            (corners[row], starts[row]) = (corners[rows - 1], starts[rows - 1]);
            self.pixels[row] = self.pixels[rows - 1];
        }

        let (joined, is_clear) =
            (if is_inside[2] { self.joined } else { 1 }, is_inside == [true; 3]);
        self.runs = 0;
        while let Some(tap) = self.taps.get(self.runs * joined) {
            let mut inputs = starts.map(|start| start.wrapping_offset(tap.input));
            for (address, corner) in inputs.iter_mut().zip(&corners).filter(|_| !is_clear) {
                let has = |dim: usize| input.has(1 + dim, corner[dim] + tap.distance[dim]);
                *address = if has(0) & has(1) & has(2) { *address } else { self.zeros };
            }
            self.table[self.runs] = Run { inputs, weights: tap.weights };
            self.runs += 1;
        }
        (self.rows, self.depth, self.shift) = (rows, joined * input.shape[4], 0);
        (self.left, self.clear) = (self.left - rows, 0);
        let in_row = output.shape[3] as i64 - first_column - rows as i64;
        if is_clear && in_row >= height as i64 {
            let room = input.shape[3] as i64 - 1 - reach[2] - corners[rows - 1][2];
            let fitting = room.checked_div(conv.strides[2] as i64).unwrap_or(0);
            self.clear = in_row.min(fitting) as usize;
        }
        true
    }
}
