//! Natural logarithms.

use std::f32::consts::FRAC_1_SQRT_2;

use rten_simd::Isa;

use super::{LN_2_HIGH, LN_2_LOW, Lanes};

/// Writes `x` as `2^n (1 + f)` with `1 + f` within a factor of `sqrt 2` of 1.
#[inline(always)]
pub(crate) fn log<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    /// `(log(1 + f) - f) / f^2`.
    const CURVATURE: [f32; 9] = [
        -0.49999988,
        0.33333322,
        -0.2500161,
        0.20002225,
        -0.16608599,
        0.14176229,
        -0.13241407,
        0.12942292,
        -0.07674209,
    ];
    let is_small = x.lt(f32::MIN_POSITIVE);
    let normal = x * is_small.select((1 << 23) as f32, 1.0);
    let exponent = normal.sub_bits(FRAC_1_SQRT_2).shift_right::<23>();
    let f = normal.sub_bits(exponent.shift_left::<23>()) - 1.0;
    let n = exponent.bits_to_float() - is_small.select(23.0, 0.0);
    let small_terms = f.polynomial(CURVATURE).mul_add(f * f, n * LN_2_LOW);
    let finite = n.mul_add(LN_2_HIGH, f + small_terms);
    let not_positive = x.eq(0.0).select(f32::NEG_INFINITY, f32::NAN);
    x.le(0.0).select(not_positive, x.lt(f32::INFINITY).select(finite, x))
}

/// `log(1 + x)`, corrected to first order for what the sum lost.
#[inline(always)]
pub(crate) fn log1p<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let sum = x + 1.0;
    let correction = (x - (sum - 1.0)) / sum;
    // The correction is NaN at -1 and at infinity, where none is needed.
    let corrected = log(sum) + correction.eq(correction).select(correction, 0.0);
    x.eq(0.0).select(x, corrected)
}
