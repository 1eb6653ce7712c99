//! Seeded choices, and a loop over seeds that names the one that failed.

use std::ops::{Range, RangeInclusive};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Runs `check` once for each of `count` seeds, and returns how many times that was.
pub(crate) fn cases(
    count: usize,
    mut check: impl FnMut(&mut Rng) -> tilegraph::Result<()>,
) -> usize {
    let scale = std::env::var("TILEGRAPH_CASES").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..count * scale {
        let case = || check(&mut Rng(seed as u64)).unwrap_or_else(|error| panic!("{error}"));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(case)) {
            eprintln!("failed with seed {seed}");
            resume_unwind(panic);
        }
    }
    count * scale
}

/// SplitMix64.
pub(crate) struct Rng(u64);

impl Rng {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }

    /// A generator for another thread.
    pub(crate) fn fork(&mut self) -> Self {
        Self(self.below(usize::MAX) as u64)
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    pub(crate) fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub(crate) fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        (1..len).for_each(|last| order.swap(last, self.below(last + 1)));
        order
    }

    /// Part of `0..size`: usually much of it, and now and then none.
    pub(crate) fn range(&mut self, size: usize) -> Range<usize> {
        let len = if size == 0 || self.one_in(60) {
            0
        } else {
            self.within(1..=size).max(self.within(1..=size))
        };
        let start = self.within(0..=size - len);
        start..start + len
    }

    /// Ascending cuts from 0 to `size`, which may repeat.
    pub(crate) fn cuts(&mut self, size: usize, most: usize) -> Vec<usize> {
        let mut cuts: Vec<usize> =
            (0..self.within(0..=most)).map(|_| self.below(size + 1)).collect();
        cuts.extend([0, size]);
        cuts.sort_unstable();
        cuts
    }

    /// A small shape, rich in primes.
    pub(crate) fn shape(&mut self) -> Vec<usize> {
        loop {
            let rank = self.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5]);
            let size = |_| self.pick(&[1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 11, 12, 13]);
            let mut shape: Vec<usize> = (0..rank).map(size).collect();
            if self.one_in(80) {
                shape.insert(self.below(rank + 1), 0);
            }
            if shape.iter().product::<usize>() <= 400 {
                return shape;
            }
        }
    }

    /// Any shape with `len` positions.
    pub(crate) fn factorisation(&mut self, len: usize) -> Vec<usize> {
        let (mut shape, mut rest) = (Vec::new(), if len == 0 { 6 } else { len });
        for _ in 0..self.below(4) {
            let divisors: Vec<usize> = (1..=rest).filter(|size| rest % size == 0).collect();
            let size = self.pick(&divisors);
            shape.push(size);
            rest /= size;
        }
        if len == 0 || rest > 1 {
            shape.insert(self.below(shape.len() + 1), rest.min(len));
        }
        shape
    }
}
