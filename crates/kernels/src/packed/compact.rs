//! Blocks of 16 or 32 weights with 16-bit scales, which take the room that they do in a GGUF file.
//!
//! A weight is a *level*, counted from 0. It stands for `level × scale + offset`. If the format stores
//! no offsets, the middle level stands for zero.
//!
//! ```text
//! with offsets  [scales, offsets] steps   [scales, offsets] steps   …
//! without       [scales, scales ] steps   steps   [scales, scales ] steps   …
//! ```
//!
//! Each part in brackets is one cache line. Sixteen elements of a column are a *group* of four words.
//! With 8 bits each word is a step, less 128. With 4, two share a step. With 6, the fourth lies in the
//! top bits of the other three.

use std::array::from_fn;
use std::marker::PhantomData;

use half::f16;

use super::Job;
use super::dot::{Dots, Integers, Isa, LevelDot};
use super::format::{PANEL_COLUMNS, PackedElements, PackedFormat, STEP};
use super::rows::Rows;
use super::tile::{self, Finish, Floats, MOST_VECTORS, STREAM_LEAD, Tile};
use crate::vector::{Vector, prefetch, prefetch_far};

pub(super) const GROUP: usize = 16;
const LOW_SIX: u32 = 0x3f3f_3f3f;
const TOP_TWO: u32 = 0xc0c0_c0c0;
const SIGNS: u32 = 0x8080_8080;

impl PackedFormat {
    /// Where a block's scales and its steps start in a panel.
    pub(super) fn compact_place(&self, block: usize) -> [usize; 2] {
        let sharing = usize::from(!self.has_zero_points);
        let (line, place) = (block >> sharing, block & sharing);
        let start = line * (STEP + (self.steps_bytes() << sharing));
        [start + place * STEP / 2, start + STEP + place * self.steps_bytes()]
    }

    /// Writes the column that is number `lane` in `panel`, from its block `first` on. There are no offsets unless the format has them.
    ///
    /// # Panics
    /// If the panel is too short, or there are too few numbers.
    pub fn write_compact(
        &self,
        panel: &mut [u8],
        [first, lane]: [usize; 2],
        levels: &[u8],
        [scales, offsets]: [&[f16]; 2],
    ) {
        let steps_in_group = self.elements.bits() / 2;
        for (block, levels) in levels.chunks_exact(self.block_len()).enumerate() {
            let [numbers, steps] = self.compact_place(first + block);
            let numbers = panel[numbers..].as_chunks_mut::<2>().0;
            numbers[lane] = scales[block].to_ne_bytes();
            if self.has_zero_points {
                numbers[PANEL_COLUMNS + lane] = offsets[block].to_ne_bytes();
            }
            let steps = panel[steps..].as_chunks_mut::<STEP>().0;
            for (number, group) in levels.as_chunks::<GROUP>().0.iter().enumerate() {
                let [a, b, c, d]: [u32; 4] = bytemuck::cast(*group);
                let words = match self.elements {
                    PackedElements::Int4 => [a | b << 4, c | d << 4, 0, 0],
                    PackedElements::Int6 => {
                        [a | d << 6 & TOP_TWO, b | d << 4 & TOP_TWO, c | d << 2 & TOP_TWO, 0]
                    }
                    _ => [a, b, c, d].map(|word| word ^ SIGNS),
                };
                let steps = &mut steps[number * steps_in_group..][..steps_in_group];
                for (step, word) in steps.iter_mut().zip(words) {
                    step.as_chunks_mut().0[lane] = word.to_ne_bytes();
                }
            }
        }
    }

    pub(super) fn read_compact(&self, panel: &[u8], lane: usize, values: &mut [f32]) {
        let bits = self.elements.bits();
        for (block, values) in values.chunks_exact_mut(self.block_len()).enumerate() {
            let [numbers, steps] = self.compact_place(block);
            let number =
                |at: usize| f16::from_ne_bytes(panel[numbers..].as_chunks().0[at]).to_f32();
            let (scale, middle) = (number(lane), (1 << (bits - 1)) as f32);
            let offset =
                if self.has_zero_points { number(PANEL_COLUMNS + lane) } else { -middle * scale };
            for (group, values) in values.chunks_exact_mut(GROUP).enumerate() {
                let word = |step: usize| {
                    let step = &panel[steps + (group * bits / 2 + step) * STEP..];
                    u32::from_ne_bytes(step.as_chunks().0[lane])
                };
                let words: [u32; 4] = from_fn(|at| match (self.elements, at) {
                    (PackedElements::Int4, _) => word(at / 2) >> (at % 2 * 4) & 0x0f0f_0f0f,
                    (PackedElements::Int6, 3) => {
                        (0..3).fold(0, |all, it| all | (word(it) & TOP_TWO) >> (6 - 2 * it))
                    }
                    (PackedElements::Int6, _) => word(at) & LOW_SIX,
                    _ => word(at) ^ SIGNS,
                });
                for (value, level) in values.iter_mut().zip(bytemuck::cast::<_, [u8; GROUP]>(words))
                {
                    *value = f32::from(level) * scale + offset;
                }
            }
        }
    }
}

/// # Safety
/// The CPU must have `D`'s instructions, and the job and the scratch must have been checked.
pub(super) unsafe fn multiply<D: Dots>(job: &Job<'_>, floats: &[f32], scratch: &mut [u8]) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match job.format.elements {
            PackedElements::Int4 => Blocks::<D::Levels, 4>::multiply(job, floats, scratch),
            PackedElements::Int6 => Blocks::<D::Levels, 6>::multiply(job, floats, scratch),
            _ => Blocks::<D::Symmetric, 8>::multiply(job, floats, scratch),
        }
    }
}

/// Rounds each block of so many groups to bytes above -128. Its scale is NaN if a value is not finite.
///
/// # Safety
/// The CPU must have `I`'s instructions.
#[inline(always)]
unsafe fn round<I: Isa, const GROUPS: usize>(floats: &[f32], excess: i32, rows: &mut Rows<'_>) {
    let blocks = floats.as_chunks::<GROUP>().0.as_chunks::<GROUPS>().0.chunks_exact(rows.blocks);
    for (blocks, (bytes, summaries)) in blocks.zip(rows.each()) {
        // Two passes, so that the divisions of many blocks overlap.
        for (block, summary) in blocks.iter().zip(&mut *summaries) {
            // SAFETY: the caller vouches for the instructions.
            let reach = f32::from_bits(unsafe { I::reach(block) });
            (summary.scale, summary.offset) = (reach * (1.0 / 127.0) + reach * 0.0, 127.0 / reach);
        }
        let bytes = bytes.as_chunks_mut().0.as_chunks_mut::<GROUPS>().0;
        for ((block, bytes), summary) in blocks.iter().zip(bytes).zip(summaries) {
            summary.sum = match summary.offset {
                // SAFETY: as above.
                factor if factor > 0.0 && factor.is_finite() => unsafe {
                    I::round(block, factor, bytes)
                },
                _ => {
                    *bytes = [[0; GROUP]; GROUPS];
                    0
                }
            };
            summary.offset = summary.scale * (-excess * summary.sum) as f32;
        }
    }
}

/// An exact sum of each block, scaled and added up as floats.
struct Blocks<D, const BITS: usize>(PhantomData<D>);

impl<D: LevelDot, const BITS: usize> Blocks<D, BITS> {
    unsafe fn multiply(job: &Job<'_>, floats: &[f32], scratch: &mut [u8]) {
        let format = &job.format;
        let mut rows = Rows::new(job.rows, format.inner, format.blocks(), scratch);
        // How much more than its level, or than its distance from the middle, the kernel takes a weight for.
        let excess = match (BITS, format.has_zero_points) {
            (8, true) => D::WEIGHT_BIAS - 128,
            (8, false) => D::WEIGHT_BIAS,
            (_, true) => 0,
            (_, false) => 1 << (BITS - 1),
        };
        // SAFETY: the rows are signed and above -128, with a summary for each block.
        unsafe {
            D::Isa::enter(
                #[inline(always)]
                || match format.block_len() / GROUP {
                    1 => round::<D::Isa, 1>(floats, excess, &mut rows),
                    _ => round::<D::Isa, 2>(floats, excess, &mut rows),
                },
            );
            tile::multiply(job, &rows, &Self(PhantomData));
        }
    }

    /// Word number `word` of each column's group, from the group's first step.
    #[inline(always)]
    unsafe fn unpack(group: *const u8, word: usize) -> <D::Isa as Isa>::Integers {
        // SAFETY: the caller vouches for the instructions and for the group.
        unsafe {
            let step = |number: usize| <D::Isa as Isa>::Integers::load(group.add(number * STEP));
            match (BITS, word) {
                (4, _) => step(word / 2).nibbles()[word % 2],
                (6, 3) => {
                    let low = step(0).shift_right(6).and(Integers::splat(0x0303_0303));
                    let middle = step(1).shift_right(4).and(Integers::splat(0x0c0c_0c0c));
                    low.xor(middle).xor(step(2).shift_right(2).and(Integers::splat(0x3030_3030)))
                }
                (6, _) => step(word).and(Integers::splat(LOW_SIX as i32)),
                _ => step(word),
            }
        }
    }
}

impl<D: LevelDot, const BITS: usize> Finish<D::Isa> for Blocks<D, BITS> {
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
    unsafe fn tile<const ROWS: usize>(
        &self,
        job: &Job<'_>,
        rows: &Rows<'_>,
        [first, _]: [usize; 2],
        weights: [*const u8; MOST_VECTORS],
    ) -> Tile<Floats<D::Isa>, ROWS> {
        let (format, lanes, vectors) = (&job.format, Floats::<D::Isa>::LANES, D::Isa::TILE_VECTORS);
        let (groups, mut inputs) =
            (format.block_len() / GROUP, rows.bytes[first * rows.pitch..].as_ptr());
        let summaries = rows.summaries[first * rows.blocks..][..ROWS * rows.blocks].as_ptr();
        // Four words of 6 bits would overflow 16.
        let widens_early = D::IS_NARROW && BITS == 6;
        // Two strips in turn fetch the halves of the next tile's weights, at an even pace.
        let next_tile = (vectors * lanes).div_ceil(PANEL_COLUMNS) * job.panel_bytes;
        let own_half = next_tile + first / ROWS % 2 * job.panel_bytes / 2;
        let (mut steps, mut numbers) = (0, 0);
        // SAFETY: the panels have the format's parts, and each row has its steps and summaries.
        unsafe {
            let zeros = [[<D::Isa as Isa>::Integers::splat(0); MOST_VECTORS]; ROWS];
            let mut results = [[Floats::<D::Isa>::splat(0.0); MOST_VECTORS]; ROWS];
            for block in 0..rows.blocks {
                (numbers, steps) = match format.has_zero_points || block % 2 == 0 {
                    true => (steps, steps + STEP),
                    false => (numbers + STEP / 2, steps),
                };
                let (mut sums, mut partial) = (zeros, zeros);
                for _ in 0..groups {
                    for word in 0..4 {
                        for vector in 0..vectors {
                            let group = weights[vector].add(steps);
                            let starts_panel = vector * lanes % PANEL_COLUMNS == 0;
                            if starts_panel && ROWS < 4 && word < BITS / 2 {
                                prefetch(group.wrapping_add(word * STEP + STREAM_LEAD));
                            } else if starts_panel && word < BITS.div_ceil(4) {
                                let ahead = own_half + steps / 2 + word * STEP;
                                prefetch_far(weights[vector].wrapping_add(ahead));
                            }
                            let levels = Self::unpack(group, word);
                            for row in 0..ROWS {
                                let from = inputs.add(row * rows.pitch + 4 * word);
                                partial[row][vector] =
                                    D::add_word(partial[row][vector], from, levels).settled();
                                if widens_early && word % 2 == 1 {
                                    let wide = D::widen(partial[row][vector]);
                                    sums[row][vector] = sums[row][vector].add(wide);
                                    partial[row][vector] = Integers::splat(0);
                                }
                            }
                        }
                    }
                    (inputs, steps) = (inputs.add(GROUP), steps + BITS / 2 * STEP);
                }
                let summary = |row: usize| &*summaries.add(row * rows.blocks + block);
                for vector in 0..vectors {
                    // These are half as wide as the steps, for which the vector's address is meant.
                    let numbers =
                        weights[vector].add(numbers).sub(vector * lanes % PANEL_COLUMNS * 2);
                    let scales = Floats::<D::Isa>::load_f16(numbers.cast());
                    for row in 0..ROWS {
                        let sum = match widens_early {
                            true => sums[row][vector],
                            false => D::widen(partial[row][vector]),
                        };
                        let (own, excess) = (summary(row).scale, summary(row).offset);
                        let sum =
                            sum.to_floats().mul_add(Vector::splat(own), Vector::splat(excess));
                        results[row][vector] = sum.mul_add(scales, results[row][vector]);
                    }
                    if format.has_zero_points {
                        let offsets = Floats::<D::Isa>::load_f16(numbers.add(STEP / 2).cast());
                        for row in 0..ROWS {
                            let total = Vector::splat(summary(row).scale * summary(row).sum as f32);
                            results[row][vector] = offsets.mul_add(total, results[row][vector]);
                        }
                    }
                }
            }
            results
        }
    }
}
