//! The hyperbolic tangent.

use rten_simd::Isa;

use super::Lanes;

/// `x` times a rational function of `x^2`. Going through `expm1` would halve the error, but take a
/// third longer.
#[inline(always)]
pub(crate) fn tanh<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    /// Fitted up to 9.02, where the result rounds to 1. The quotient then grows on past 1.
    const NUMERATOR: [f32; 5] = [1.0, 0.13382688, 0.0034974578, 2.0635825e-5, 1.33842954e-8];
    const DENOMINATOR: [f32; 5] = [1.0, 0.46716008, 0.025884362, 0.00032885178, 7.790251e-7];
    let square = (x * x).at_most(100.0);
    (x * square.polynomial(NUMERATOR) / square.polynomial(DENOMINATOR)).at_most(1.0).at_least(-1.0)
}
