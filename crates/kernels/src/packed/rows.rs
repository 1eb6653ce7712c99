//! The left operand as the tiles read it: padded rows of bytes, which stay in cache.

use super::format::ROUNDER;
use crate::vector::LINE;

/// Where the rows of a convolution's product lie in an image of `[batch, height, width, channels]`.
/// Each holds the taps of one output pixel in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patches {
    /// Taps down and across.
    pub kernel: [usize; 2],
    /// Positions from one output to the next.
    pub strides: [usize; 2],
    /// Positions from one tap to the next.
    pub dilations: [usize; 2],
    /// The position of the first output's first tap. All that is outside the image is the zero point.
    pub origin: [i64; 2],
    /// The height and width of the whole output.
    pub field: [usize; 2],
}

/// What the activations of one block of one row have in common.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    pub(super) scale: f32,
    pub(super) sum: i32,
    /// What a byte of 0 stands for. For compact weights, what to add to a scaled sum.
    pub(super) offset: f32,
    /// The range of the row's [outliers](super::window).
    pub(super) outliers: [u32; 2],
}

pub(super) struct Rows<'a> {
    pub(super) bytes: &'a mut [u8],
    pub(super) pitch: usize,
    /// For each row, one for each block.
    pub(super) summaries: &'a mut [Summary],
    pub(super) blocks: usize,
}

impl<'a> Rows<'a> {
    /// Rows start in different cache sets.
    fn pitch(len: usize) -> usize {
        len.next_multiple_of(LINE) | LINE
    }

    pub(super) fn scratch_bytes(rows: usize, len: usize, blocks: usize) -> usize {
        rows.saturating_mul(Self::pitch(len) + blocks * size_of::<Summary>())
    }

    /// The scratch must be aligned.
    pub(super) fn new(rows: usize, len: usize, blocks: usize, scratch: &'a mut [u8]) -> Self {
        let (bytes, rest) = scratch.split_at_mut(rows * Self::pitch(len));
        let summaries = bytemuck::cast_slice_mut(&mut rest[..rows * blocks * size_of::<Summary>()]);
        Self { bytes, pitch: Self::pitch(len), summaries, blocks }
    }

    #[inline(always)]
    pub(super) fn each(&mut self) -> impl Iterator<Item = (&mut [u8], &mut [Summary])> {
        self.bytes.chunks_exact_mut(self.pitch).zip(self.summaries.chunks_exact_mut(self.blocks))
    }

    /// Rounds each `block` of each row of `inner` floats to signed bytes, above -128.
    #[inline(always)]
    pub(super) fn quantise(
        &mut self,
        floats: &[f32],
        inner: usize,
        block: usize,
        may_offset: bool,
    ) {
        for (number, (row, summaries)) in self.each().enumerate() {
            let (row, padding) = bytemuck::cast_slice_mut::<u8, i8>(row).split_at_mut(inner);
            padding.fill(0);
            summaries[0] = Summary::default();
            // Finding a range is one long chain of steps, so the chains of a row run side by side.
            let blocks = floats[number * inner..][..inner].chunks(block);
            for (from, summary) in blocks.clone().zip(&mut *summaries) {
                [summary.offset, summary.scale] = middle_and_reach(from, may_offset);
            }
            for ((from, to), summary) in blocks.zip(row.chunks_mut(block)).zip(summaries) {
                *summary = round(from, [summary.offset, summary.scale], to);
            }
        }
    }

    /// Rounds rows of `inner` floats to `bf16`.
    #[cfg(any(test, target_arch = "x86_64"))]
    #[inline(always)]
    pub(super) fn narrow(&mut self, level: crate::SimdLevel, floats: &[f32], inner: usize) {
        for (number, (row, _)) in self.each().enumerate() {
            let (row, padding) = row.split_at_mut(2 * inner);
            padding.fill(0);
            crate::math::narrow_bf16(
                level,
                &floats[number * inner..][..inner],
                bytemuck::cast_slice_mut(row),
            );
        }
    }
}

/// Toggles the bits `flip` of the first `inner` bytes of a row, and pads them. If their sum is wanted,
/// it is also told whether they are then signed.
#[inline(always)]
pub(super) fn settle(row: &mut [u8], inner: usize, flip: u8, sums_are_signed: Option<bool>) -> i32 {
    let (row, padding) = row.split_at_mut(inner);
    padding[..inner.next_multiple_of(8).max(8) - inner].iter_mut().for_each(|byte| *byte = 0);
    if flip != 0 {
        row.iter_mut().for_each(|byte| *byte ^= flip);
    }
    match sums_are_signed {
        Some(true) => sum(bytemuck::cast_slice::<u8, i8>(row)),
        Some(false) => sum(row),
        None => 0,
    }
}

/// What to take from the values, and how far from that they reach.
#[inline(always)]
fn middle_and_reach(from: &[f32], may_offset: bool) -> [f32; 2] {
    // As integers in this order floats compare as they should, with NaN at the ends.
    let ordered = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    // A fold over a pair is not vectorised.
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for value in from {
        let key = ordered(value.to_bits() as i32);
        (low, high) = (low.min(key), high.max(key));
    }
    let [low, high] = [low, high].map(|key| f32::from_bits(ordered(key) as u32) / 2.0);
    let offset = if may_offset { low + high } else { 0.0 };
    [offset, (2.0 * high - offset).max(offset - 2.0 * low) + (high - low) * 0.0]
}

/// The scale is NaN if any value is not finite.
#[inline(always)]
fn round(from: &[f32], [offset, reach]: [f32; 2], to: &mut [i8]) -> Summary {
    let factor = 127.0 / reach;
    if !(factor.is_finite() && reach.is_finite()) {
        to.fill(0);
        return Summary { scale: reach * 0.0, offset, ..Summary::default() };
    }
    for (to, value) in to.iter_mut().zip(from) {
        *to = ((value - offset) * factor + ROUNDER).to_bits() as i8;
    }
    Summary { scale: reach * (1.0 / 127.0), sum: sum(to), offset, ..Summary::default() }
}

#[inline(always)]
fn sum<T: Copy + Into<i32>>(values: &[T]) -> i32 {
    values.iter().fold(0, |sum: i32, &value| sum.wrapping_add(value.into()))
}

impl Patches {
    /// Copies the taps of output pixel `pixel`, counting from the image's first sample.
    #[inline(always)]
    pub(super) fn read(
        &self,
        image: &[u8],
        shape: [usize; 4],
        pixel: usize,
        zero: u8,
        row: &mut [u8],
    ) {
        let ([_, height, width, channels], [down, across]) = (shape, self.field);
        let (line, column) = (pixel / across, pixel % across);
        let (sample, line) = (line / down, line % down);
        let position = |dim: usize, place: usize, tap: usize| {
            let reach = place
                .wrapping_mul(self.strides[dim])
                .wrapping_add(tap.wrapping_mul(self.dilations[dim]));
            reach.wrapping_add_signed(self.origin[dim] as isize)
        };
        let (left, run) = (position(1, column, 0), self.kernel[1] * channels);
        let is_one_run = self.dilations[1] == 1 && left < width && self.kernel[1] <= width - left;
        for (tap, to) in row.chunks_exact_mut(run.max(1)).enumerate() {
            let y = position(0, line, tap);
            if y >= height {
                to.fill(zero);
                continue;
            }
            let from = &image[(sample * height + y) * width * channels..];
            if is_one_run {
                to.copy_from_slice(&from[left * channels..][..run]);
                continue;
            }
            for (tap, to) in to.chunks_exact_mut(channels).enumerate() {
                match position(1, column, tap) {
                    x if x < width => to.copy_from_slice(&from[x * channels..][..channels]),
                    _ => to.fill(zero),
                }
            }
        }
    }
}
