//! Seeded choices for the tests of kernels that have no public form.

pub(crate) struct Choices(pub(crate) u64);

impl Choices {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    /// From -1 to 1.
    pub(crate) fn numbers(&mut self, shape: &[usize]) -> Vec<f32> {
        (0..shape.iter().product()).map(|_: usize| self.below(2001) as f32 / 1000.0 - 1.0).collect()
    }
}
