//! Activations of 7 bits, with which AVX2 multiplies any weights at its full rate.
//!
//! A tensor's range is set by a few outliers, so nearly all its bytes lie in a *window* of 128 values
//! around the zero point. Rows hold their place in that window, and a list holds what the others lack.
//! With a window from 64, the bytes `70 200 90 60` become `6 127 26 0`, plus `0 9 0 0`, less `0 0 0 4`.

use super::dot::Isa;
use super::rows::Summary;

/// The bytes that are examined together. A row's pitch is a multiple.
pub(super) const CHUNK: usize = 32;
/// With fewer steps than this for each outlier, the plain way is faster.
const STEPS_FOR_EACH: usize = 6;

/// What one step of one row lacks.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Outlier {
    pub(super) row: u32,
    pub(super) step: u32,
    /// Each is at most 128.
    pub(super) bytes: [u8; 4],
    /// 1 or -1.
    pub(super) sign: i32,
}

/// Room for the outliers of `rows` of `len` bytes.
pub(super) fn scratch_bytes(rows: usize, len: usize) -> usize {
    let most = (rows.saturating_mul(len) / 4 / STEPS_FOR_EACH).min(u32::MAX as usize / 2) + CHUNK;
    most.saturating_mul(size_of::<Outlier>())
}

/// Takes the rows of a product in turn.
pub(super) struct Window<'a> {
    /// Where it starts, which is at most 128.
    low: u8,
    outliers: &'a mut [Outlier],
    count: usize,
    for_each_row: usize,
}

impl<'a> Window<'a> {
    pub(super) fn new(low: u8, rows: usize, outliers: &'a mut [Outlier]) -> Self {
        Self { low, count: 0, for_each_row: outliers.len() / rows + 1, outliers }
    }

    /// Moves `inner` unsigned bytes into the window. Gives false if there are too many outliers, or if
    /// it looks as if there will be, and the rows are then spoilt.
    ///
    /// # Safety
    /// The CPU must have `I`'s instructions.
    #[inline(always)]
    pub(super) unsafe fn confine<I: Isa>(
        &mut self,
        number: usize,
        row: &mut [u8],
        inner: usize,
        summary: &mut Summary,
    ) -> bool {
        const ROWS_OF_GRACE: usize = 16;
        let (low, high, mut count) = (self.low, self.low + 127, self.count);
        let row = &mut row[..inner.next_multiple_of(CHUNK)];
        if !inner.is_multiple_of(CHUNK) {
            row[inner..].fill(low);
        }
        for (place, chunk) in row.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            // SAFETY: the caller's promise is the same.
            let (moved, mut outside) = unsafe { I::confine(chunk, low) };
            while outside != 0 {
                let step = outside.trailing_zeros() as usize / 4;
                outside &= !(15 << (4 * step));
                let old = chunk.as_chunks::<4>().0[step];
                for (bytes, sign) in [
                    (old.map(|it| it.saturating_sub(high)), 1),
                    (old.map(|it| low.saturating_sub(it)), -1),
                ] {
                    let Some(free) = self.outliers.get_mut(count) else { return false };
                    *free = Outlier {
                        row: number as u32,
                        step: (place * CHUNK / 4 + step) as u32,
                        bytes,
                        sign,
                    };
                    count += usize::from(bytes != [0; 4]);
                }
            }
            *chunk = moved;
        }
        summary.sum = summary.sum.wrapping_sub(i32::from(low).wrapping_mul(inner as i32));
        (summary.outliers, self.count) = ([self.count as u32, count as u32], count);
        count <= (number + ROWS_OF_GRACE).saturating_mul(self.for_each_row)
    }
}
