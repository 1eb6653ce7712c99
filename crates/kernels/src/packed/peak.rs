//! The most integer arithmetic that a core can do, against which the benchmarks measure products.

use std::hint::black_box;

use super::dot::{Dot, Dots, Integers, Isa, Sums, with_dots};
use crate::SimdLevel;
use crate::vector::Vector;

const CHAINS: usize = 10;

fn lanes<D: Dot>() -> usize {
    <Sums<D> as Integers>::Floats::LANES
}

/// Runs `turns` of a loop that only multiplies bytes and adds, and returns its operations.
pub fn integer_products_at_peak(level: SimdLevel, turns: u32) -> u64 {
    // SAFETY: the macro has detected the instructions.
    unsafe { with_dots!(level, D => spin::<<D as Dots>::SmallPairs>(turns)) }
}

/// # Safety
/// The CPU must have `D`'s instructions.
unsafe fn spin<D: Dot>(turns: u32) -> u64 {
    let inputs = [1u8; 4 * CHAINS];
    // SAFETY: the caller's promise is the same, and each chain has its four inputs.
    unsafe {
        D::Isa::enter(
            #[inline(always)]
            || {
                let weights = Sums::<D>::splat(black_box(1));
                let mut sums = [weights; CHAINS];
                for _ in 0..turns {
                    let inputs = black_box(inputs.as_ptr());
                    for (chain, sum) in sums.iter_mut().enumerate() {
                        *sum = D::add(*sum, inputs.add(4 * chain), [weights; 2]);
                    }
                }
                // A copy, so that the sums need no address during the loop.
                black_box(sums.map(std::convert::identity));
            },
        );
    }
    2 * (4 * CHAINS * lanes::<D>()) as u64 * u64::from(turns)
}
