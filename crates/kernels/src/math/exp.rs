//! The exponential, and the functions made from it.
//!
//! Each writes its argument as `n ln 2 + r` with `|r| <= ln 2 / 2`, so that `e^x = 2^n e^r`.

use std::f32::consts::{LN_2, LOG2_E};

use rten_simd::Isa;

use super::{LN_2_HIGH, LN_2_LOW, Lanes, ROUNDER};

/// Rounds like [`ROUNDER`], and leaves the low bits ready to be an exponent field.
pub(super) const BIASED_ROUNDER: f32 = ROUNDER + 127.0;
/// Below this magnitude `2^n` is a normal number.
const MODERATE: f32 = 87.0;
/// `(e^r - 1 - r) / r^2`.
const CURVATURE: [f32; 5] = [0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646];

/// The tanh form of GELU is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x^3)`.
pub(crate) const GELU_LINEAR: f64 = std::f64::consts::SQRT_2 * std::f64::consts::FRAC_2_SQRT_PI;
pub(crate) const GELU_CUBIC: f64 = GELU_LINEAR * 0.044715;

/// `2^n`, for an integer `n` that may lie outside the exponents of `f32`.
#[derive(Clone, Copy)]
pub(super) struct PowerOfTwo<I: Isa, const N: usize> {
    /// `n + BIASED_ROUNDER`.
    pub biased: Lanes<I, N>,
    /// Whether every lane's power is known to be a normal number.
    pub is_normal: bool,
}

impl<I: Isa, const N: usize> PowerOfTwo<I, N> {
    /// The product, rounded once.
    #[inline(always)]
    pub(super) fn times(self, factor: Lanes<I, N>) -> Lanes<I, N> {
        if self.is_normal {
            return factor * self.biased.shift_left::<23>();
        }
        let half = (self.biased - BIASED_ROUNDER).mul_add(0.5, BIASED_ROUNDER);
        let rest = self.biased - half + BIASED_ROUNDER;
        factor * half.shift_left::<23>() * rest.shift_left::<23>()
    }
}

/// `n + BIASED_ROUNDER` and `r`.
#[inline(always)]
fn reduce<I: Isa, const N: usize>(x: Lanes<I, N>) -> (Lanes<I, N>, Lanes<I, N>) {
    let biased = x.mul_add(LOG2_E, BIASED_ROUNDER);
    let n = biased - BIASED_ROUNDER;
    (biased, n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x)))
}

#[inline(always)]
fn exp_reduced<I: Isa, const N: usize>(r: Lanes<I, N>) -> Lanes<I, N> {
    r.polynomial(CURVATURE).mul_add(r, 1.0).mul_add(r, 1.0)
}

/// `2^n` and `e^r`. Arguments are clamped where even a factor of 2^60 could not save the result.
#[inline(always)]
fn exp_parts<I: Isa, const N: usize>(x: Lanes<I, N>) -> (PowerOfTwo<I, N>, Lanes<I, N>) {
    let is_normal = x.abs().lt(MODERATE).all();
    let (biased, r) = reduce(if is_normal { x } else { x.at_least(-150.0).at_most(150.0) });
    (PowerOfTwo { biased, is_normal }, exp_reduced(r))
}

#[inline(always)]
pub(crate) fn exp<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let (power, mantissa) = exp_parts(x);
    power.times(mantissa)
}

/// [`exp`] for an `x` below 88, such as a distance below a maximum. It has the same bits, except
/// that most subnormal results are zero.
#[inline(always)]
pub(crate) fn exp_of_gap<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    // At the clamp the exponent field is 0, which makes the power zero.
    let (biased, r) = reduce(x.at_least(-88.0));
    exp_reduced(r) * biased.shift_left::<23>()
}

#[inline(always)]
pub(crate) fn exp2<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let x = x.at_least(-200.0).at_most(200.0);
    let biased = x + BIASED_ROUNDER;
    let r = (x - (biased - BIASED_ROUNDER)) * LN_2;
    PowerOfTwo { biased, is_normal: x.abs().lt(126.0).all() }.times(exp_reduced(r))
}

#[inline(always)]
pub(crate) fn expm1<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let (biased, r) = reduce(x.at_least(-20.0).at_most(89.0));
    let excess = r.polynomial(CURVATURE).mul_add(r * r, r);
    // Half the result, since `2^n` may overflow when the result does not.
    let half_power = (biased - 1.0).shift_left::<23>();
    let half = half_power.mul_add(excess, half_power - 0.5);
    x.abs().lt(f32::EPSILON / 4.0).select(x, half + half)
}

/// `factor * sigmoid(x)`, accurate even where the sigmoid alone would be subnormal.
#[inline(always)]
fn times_sigmoid<I: Isa, const N: usize>(factor: Lanes<I, N>, x: Lanes<I, N>) -> Lanes<I, N> {
    let (power, mantissa) = exp_parts(-x.abs());
    x.lt(0.0).select(power.times(factor * mantissa), factor) / (power.times(mantissa) + 1.0)
}

#[inline(always)]
pub(crate) fn sigmoid<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let small = exp(-x.abs());
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}

#[inline(always)]
pub(crate) fn swish<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    times_sigmoid(x.at_least(-150.0), x)
}

#[inline(always)]
pub(crate) fn gelu_tanh<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let x = x.at_least(-150.0);
    times_sigmoid(x, x * (x * x).mul_add(GELU_CUBIC as f32, GELU_LINEAR as f32))
}
