//! Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC 2011).
//!
//! The key is the seed. The counter's upper half is the stream, and its lower half is the position
//! divided by four, under two bits that number an element's draws. Four neighbouring positions
//! take one word each of the result.

use std::slice;

use rten_simd::{Isa, SimdOp};

use crate::SimdLevel;
use crate::map::kernel::Block;

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
/// The elements that are checked at a time for consecutive positions.
const CHUNK: usize = 256;

/// The kernel from positions, seeds and streams to the 32 bits of one of four draws.
///
/// # Safety
/// As for `Kernel::run`, with three arguments of `u64` and a result of `u32`.
pub(super) unsafe fn bits<const DRAW: u64>(level: SimdLevel, block: &Block) {
    // SAFETY: by the contract. The output differs in type from the arguments, so overlaps none.
    let (args, out) = unsafe {
        let args = block.args.map(|arg| slice::from_raw_parts(arg.cast(), block.len));
        (args, slice::from_raw_parts_mut(block.out.cast(), block.len))
    };
    level.dispatch(Bits { draw: DRAW << 62, args, out });
}

struct Bits<'a> {
    draw: u64,
    args: [&'a [u64]; 3],
    out: &'a mut [u32],
}

impl SimdOp for Bits<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        for (index, out) in self.out.chunks_mut(CHUNK).enumerate() {
            let [positions, seeds, streams] = self.args;
            let range = index * CHUNK..index * CHUNK + out.len();
            let (positions, seeds) = (&positions[range.clone()], &seeds[range.clone()]);
            let streams = &streams[range];
            let (first, seed, stream) = (positions[0], seeds[0], streams[0]);
            let mut irregular = u64::from(first > u64::MAX - CHUNK as u64);
            for i in 0..out.len() {
                irregular |= positions[i] ^ first.wrapping_add(i as u64);
                irregular |= (seeds[i] ^ seed) | (streams[i] ^ stream);
            }
            if irregular == 0 {
                // Consecutive positions use all four words of each counter.
                let skipped = first as usize % 4;
                let mut words = [[0; 4]; CHUNK / 4 + 1];
                for (i, words) in words[..(skipped + out.len()).div_ceil(4)].iter_mut().enumerate()
                {
                    *words = philox(seed, self.draw | (first / 4 + i as u64), stream);
                }
                out.copy_from_slice(&words.as_flattened()[skipped..][..out.len()]);
            } else {
                for i in 0..out.len() {
                    let [a, b, c, d] = philox(seeds[i], self.draw | (positions[i] / 4), streams[i]);
                    let (even, odd) = if positions[i] & 2 == 0 { (a, b) } else { (c, d) };
                    out[i] = if positions[i] & 1 == 0 { even } else { odd };
                }
            }
        }
    }
}

#[inline(always)]
fn philox(key: u64, low: u64, high: u64) -> [u32; 4] {
    // Words sit in 64-bit lanes, whose upper halves are ignored, as vector multipliers want them.
    const WORD: u64 = u32::MAX as u64;
    let [mut a, mut b, mut c, mut d] = [low, low >> 32, high, high >> 32];
    let mut keys = [key, key >> 32];
    for _ in 0..10 {
        let (left, right) = ((a & WORD) * MULTIPLIERS[0], (c & WORD) * MULTIPLIERS[1]);
        [a, b, c, d] = [(right >> 32) ^ b ^ keys[0], right, (left >> 32) ^ d ^ keys[1], left];
        keys =
            [keys[0].wrapping_add(KEY_STEPS[0].into()), keys[1].wrapping_add(KEY_STEPS[1].into())];
    }
    [a as u32, b as u32, c as u32, d as u32]
}

#[cfg(test)]
mod tests {
    use super::philox;

    /// The known answers published with Random123.
    #[test]
    fn matches_the_published_vectors() {
        assert_eq!(philox(0, 0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(philox(!0, !0, !0), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
        assert_eq!(
            philox(0x299f_31d0_a409_3822, 0x85a3_08d3_243f_6a88, 0x0370_7344_1319_8a2e),
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
        );
    }
}
