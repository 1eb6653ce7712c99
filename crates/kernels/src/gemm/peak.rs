//! The most arithmetic that a core can do, against which the benchmarks measure products.

use std::hint::black_box;

use crate::SimdLevel;
use crate::vector::{Vector, with_vector};

/// Independent sums: enough to hide the latency of two multiply-adds a cycle, and few enough to
/// stay in AVX2's registers.
const CHAINS: usize = 12;

/// Runs `turns` of a loop that only multiplies and adds, and returns its floating-point operations.
pub fn multiply_add_at_peak(level: SimdLevel, turns: u32) -> u64 {
    // SAFETY: holding a level proves that the CPU has its instructions.
    unsafe { with_vector!(level, V => V::enter(#[inline(always)] || spin::<V>(turns))) };
    2 * (CHAINS * level.lanes()) as u64 * u64::from(turns)
}

/// # Safety
/// The CPU must have `V`'s instructions.
#[inline(always)]
unsafe fn spin<V: Vector>(turns: u32) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        let factor = V::splat(black_box(1.0));
        let mut sums = black_box([factor; CHAINS]);
        for _ in 0..turns {
            for sum in &mut sums {
                *sum = factor.mul_add(factor, *sum);
            }
        }
        // A copy, so that the sums need no address during the loop.
        black_box(sums.map(std::convert::identity));
    }
}
