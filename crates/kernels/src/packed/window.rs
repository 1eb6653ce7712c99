//! Activations of 7 bits, with which AVX2 multiplies any weights at its full rate.
//!
//! A tensor's range is set by a few outliers, so nearly all its bytes lie in a *window* of 128 values
//! around the zero point. Rows hold their place in that window, and a list holds what the others lack.
//! With a window from 64, the bytes `70 200 90 60` become `6 127 26 0`, plus `0 9 0 0`, less `0 0 0 4`.

use super::rows::Rows;

/// The bytes that are examined together. A row's pitch is a multiple.
const CHUNK: usize = 32;
/// With fewer steps than this for each outlier, the plain way is faster.
const STEPS_FOR_EACH: usize = 4;

/// What one step of one row lacks.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Outlier {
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

/// Moves `inner` unsigned bytes of each row into the window that starts at `low`, which is at most 128.
/// Gives false if there are too many outliers, and the rows are then spoilt.
#[inline(always)]
pub(super) fn confine(
    rows: &mut Rows<'_>,
    inner: usize,
    low: u8,
    outliers: &mut [Outlier],
) -> bool {
    let (mut count, high) = (0, low + 127);
    for (row, summary) in rows.bytes.chunks_exact_mut(rows.pitch).zip(&mut *rows.summaries) {
        let row = &mut row[..inner.next_multiple_of(CHUNK)];
        row[inner..].fill(low);
        summary.sum = summary.sum.wrapping_sub(i32::from(low).wrapping_mul(inner as i32));
        summary.outliers[0] = count as u32;
        for (number, chunk) in row.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            let (mut old, mut any) = ([0; CHUNK], 0);
            for (byte, old) in chunk.iter_mut().zip(&mut old) {
                *old = *byte;
                any |= old.wrapping_sub(low);
                *byte = old.saturating_sub(low).min(127);
            }
            if any < 128 {
                continue;
            } else if count + CHUNK / 2 > outliers.len() {
                return false;
            }
            for (step, old) in (number * CHUNK / 4..).zip(old.as_chunks::<4>().0) {
                let word = u32::from_ne_bytes(old.map(|byte| byte.wrapping_sub(low)));
                if word & 0x8080_8080 == 0 {
                    continue;
                }
                for (bytes, sign) in [
                    (old.map(|it| it.saturating_sub(high)), 1),
                    (old.map(|it| low.saturating_sub(it)), -1),
                ] {
                    outliers[count] = Outlier { step: step as u32, bytes, sign };
                    count += usize::from(bytes != [0; 4]);
                }
            }
        }
        summary.outliers[1] = count as u32;
    }
    true
}
