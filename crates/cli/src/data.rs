//! Random inputs, and how far a result is from its reference.

use anyhow::{Context, Result};
use formats::Array;
use formats::memory::{self, Reservation};
use tilegraph::DType;

/// Counts a reference's `f64`s against the limit on memory, which plain vectors would escape.
pub(crate) fn reserve_reference(lengths: &[usize]) -> Result<Reservation> {
    let len = lengths.iter().fold(0usize, |sum, &len| sum.saturating_add(len));
    memory::reserve(len.saturating_mul(size_of::<f64>())).context("cannot hold the f64 reference")
}

/// The SplitMix64 generator.
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ z >> 31
    }

    /// A value from `low` up to `high`.
    pub(crate) fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// An array of floats from `low` to `high`.
    pub(crate) fn array(
        &mut self,
        dtype: DType,
        shape: &[usize],
        low: f64,
        high: f64,
    ) -> Result<Array> {
        let mut array = Array::zeros(DType::F32, shape)?;
        array.as_mut_slice()?.fill_with(|| self.between(low, high) as f32);
        Ok(array.convert(dtype)?)
    }
}

/// ‖actual − expected‖ / ‖expected‖ over `(actual, expected)` pairs, or 0 if they are all equal.
/// A NaN or an infinity that both sides have is left out.
pub(crate) fn relative_error(pairs: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let square = |(error, norm): (f64, f64), (actual, expected): (f64, f64)| {
        (error + (actual - expected).powi(2), norm + expected.powi(2))
    };
    let agree_beyond_numbers =
        |&(a, e): &(f64, f64)| (a.is_nan() && e.is_nan()) || (a == e && a.is_infinite());
    let (error, norm) =
        pairs.into_iter().filter(|pair| !agree_beyond_numbers(pair)).fold((0.0, 0.0), square);
    if error == 0.0 { 0.0 } else { (error / norm).sqrt() }
}

/// The distance from 1 to the next value of a float type.
pub(crate) fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => tilegraph::f16::EPSILON.into(),
        DType::BF16 => tilegraph::bf16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// The relative error allowed to a result of `dtype` whose sums have this many terms in all. Sums
/// are kept in f32 or better, and their error grows as a random walk.
pub(crate) fn tolerance(dtype: DType, terms: usize) -> f64 {
    let sums = epsilon(dtype).min(epsilon(DType::F32));
    2.0 * epsilon(dtype) + 2.0 * sums * (terms as f64).sqrt()
}

/// The row-major product of `[_, inner]` and `[inner, columns]`, by plain loops.
pub(crate) fn multiply(lhs: &[f64], rhs: &[f64], inner: usize, columns: usize) -> Vec<f64> {
    let mut product = vec![0.0; lhs.len() / inner.max(1) * columns];
    for (row, sums) in lhs.chunks(inner.max(1)).zip(product.chunks_mut(columns.max(1))) {
        for (x, weights) in row.iter().zip(rhs.chunks(columns)) {
            sums.iter_mut().zip(weights).for_each(|(sum, w)| *sum += x * w);
        }
    }
    product
}
