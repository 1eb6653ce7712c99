//! The error function, and the GELU that is defined by it.

use std::f32::consts::LOG2_E;

use rten_simd::Isa;

use super::exp::{BIASED_ROUNDER, PowerOfTwo};
use super::{LN_2_HIGH, LN_2_LOW, Lanes, exp};

#[inline(always)]
pub(crate) fn erf<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    /// `erf(x) / x - 1` in `x^2`, up to 1.
    const NEAR: [f32; 7] = [
        0.12837917,
        -0.37612626,
        0.11283579,
        -0.026853347,
        0.005187162,
        -0.0007997853,
        7.806903e-5,
    ];
    /// `log(1 - erf(x))` in `x - 1`, from 1 to 4.
    const FAR: [f32; 7] = [
        -1.8496056,
        -2.638963,
        -0.8431662,
        -0.041304346,
        0.009560469,
        -0.0015927401,
        0.00012930579,
    ];
    let magnitude = x.abs().at_most(4.0);
    let near = (magnitude * magnitude).polynomial(NEAR).mul_add(magnitude, magnitude);
    let far = x.constant(1.0) - exp((magnitude - 1.0).polynomial(FAR));
    magnitude.lt(1.0).select(near, far).times_sign_of(x)
}

/// `relu(x) - a Q(a)`, where `a = |x|` and `Q` is the upper tail of the normal distribution.
#[inline(always)]
pub(crate) fn gelu_erf<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let NormalTail { a, gaussian, power, above, below } = NormalTail::of(x);
    x.at_least(-0.0) - power.times(gaussian * (a * above / below))
}

/// `Q(a)` below zero, and one less that above.
#[inline(always)]
pub(crate) fn normal_cdf<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    let NormalTail { gaussian, power, above, below, .. } = NormalTail::of(x);
    let tail = power.times(gaussian * (above / below));
    x.lt(0.0).select(tail, x.lt(f32::INFINITY).select(tail.mul_add(-1.0, 1.0), x.at_most(1.0)))
}

/// `Q(a)` as `exp(-a^2 / 2)` times a rational function, so that nothing cancels however far out `a` is.
struct NormalTail<I: Isa, const N: usize> {
    a: Lanes<I, N>,
    /// The exponential is this times `power`.
    gaussian: Lanes<I, N>,
    power: PowerOfTwo<I, N>,
    above: Lanes<I, N>,
    below: Lanes<I, N>,
}

impl<I: Isa, const N: usize> NormalTail<I, N> {
    #[inline(always)]
    fn of(x: Lanes<I, N>) -> Self {
        /// From here on `a Q(a)` rounds to zero.
        const END: f32 = 14.5;
        const NUMERATOR: [f32; 5] = [0.5, 0.43759495, 0.18269013, 0.040441804, 0.0040856];
        const DENOMINATOR: [f32; 6] =
            [1.0, 1.6730747, 1.2002969, 0.4680249, 0.10137915, 0.010240958];
        /// `exp(-r / 2)` for `|r| <= ln 2`.
        const GAUSSIAN: [f32; 6] =
            [1.0, -0.49999985, 0.12499787, -0.020834561, 0.002618635, -0.00025905075];

        let is_normal = x.abs().lt(13.0).all();
        let a = x.abs().at_most(END);
        let biased = (a * a).mul_add(-LOG2_E / 2.0, BIASED_ROUNDER);
        let n = biased - BIASED_ROUNDER;
        // The exponential would magnify the rounding of `a^2` a hundredfold, so it must not be rounded.
        let whole = n * (2.0 * LN_2_HIGH);
        let rest = if x.has_fused_multiply_add() {
            a.mul_add(a, whole)
        } else {
            let high = a.and_bits(f32::from_bits(!0xfff));
            (a - high).mul_add(a + high, high.mul_add(high, whole))
        };
        let gaussian = n.mul_add(2.0 * LN_2_LOW, rest).polynomial(GAUSSIAN);
        let (above, below) = (a.polynomial(NUMERATOR), a.polynomial(DENOMINATOR));
        Self { a, gaussian, power: PowerOfTwo { biased, is_normal }, above, below }
    }
}
