//! Random layouts, and buffers to go under them.

use kernels::{Element, Layout, View, ViewMut};
use proptest::test_runner::{Config, RngSeed};

/// `cases` runs of a property, the same ones each time.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A linear congruential generator, for the bulk of a case whose seed proptest chose.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn bits(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 32) as u32
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.bits() as usize % limit
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A number in `[-1, 1)`.
    pub(crate) fn unit(&mut self) -> f32 {
        self.bits() as i32 as f32 / 2f32.powi(31)
    }

    /// Strides for `shape`: often row-major, else permuted, padded, spread and reversed.
    pub(crate) fn strides(&mut self, shape: &[usize], may_repeat: bool) -> Vec<isize> {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if self.one_in(2) {
            (1..order.len()).for_each(|last| order.swap(last, self.below(last + 1)));
        }
        let (mut strides, mut step) = (vec![0; shape.len()], 1 + usize::from(self.one_in(8)));
        for dim in order {
            if !(may_repeat && self.one_in(12)) {
                strides[dim] = step as isize * if self.one_in(8) { -1 } else { 1 };
                step = step * shape[dim].max(1) + self.pick(&[0, 0, 0, 3]);
            }
        }
        strides
    }
}

/// Elements under a layout, with filler around and between them.
#[derive(Clone)]
pub(crate) struct Strided<T> {
    pub(crate) buffer: Vec<T>,
    /// The place in `buffer` of each position, in row-major order.
    pub(crate) places: Vec<usize>,
    first: usize,
    layout: Layout,
}

impl<T: Element> Strided<T> {
    pub(crate) fn new(shape: &[usize], strides: &[isize], filler: T) -> Self {
        const MARGIN: usize = 19;
        let mut offsets = vec![0];
        for (&count, &stride) in shape.iter().zip(strides) {
            let spread = |base| (0..count as isize).map(move |index| base + index * stride);
            offsets = offsets.into_iter().flat_map(spread).collect();
        }
        let first = MARGIN + offsets.iter().min().map_or(0, |lowest| lowest.unsigned_abs());
        let places: Vec<_> = offsets.iter().map(|&at| first.strict_add_signed(at)).collect();
        let buffer = vec![filler; places.iter().max().unwrap_or(&0) + MARGIN];
        Self { buffer, places, first, layout: Layout::new(shape, strides).unwrap() }
    }

    pub(crate) fn filled(mut self, mut value: impl FnMut() -> T) -> Self {
        self.places.iter().for_each(|&place| self.buffer[place] = value());
        self
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = T> {
        self.places.iter().map(|&place| self.buffer[place])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.buffer)
    }

    pub(crate) fn view(&self) -> View<'_> {
        View::strided(&self.buffer, self.first, self.layout).unwrap()
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::strided(&mut self.buffer, self.first, self.layout).unwrap()
    }
}
