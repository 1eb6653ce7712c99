//! Sine and cosine.

use std::f32::consts::FRAC_2_PI;

use rten_simd::Isa;

use super::{Lanes, ROUNDER};

/// `pi / 2` in parts. All but the last have 11 bits, so their products with `n` are exact.
const QUARTER_TURN: [f32; 4] = [1.5703125, 0.0004837513, 7.5495336e-8, 2.563344e-12];
/// Below this `n` has 13 bits. Larger angles are rare, and go to the scalar library.
const REDUCIBLE: f32 = 8192.0;

#[inline(always)]
pub(crate) fn sin<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    or_scalar(x, shifted_sine(x.abs(), 0.0).times_sign_of(x), libm::sinf)
}

#[inline(always)]
pub(crate) fn cos<I: Isa, const N: usize>(x: Lanes<I, N>) -> Lanes<I, N> {
    or_scalar(x, shifted_sine(x.abs(), 1.0), libm::cosf)
}

#[inline(always)]
fn or_scalar<I: Isa, const N: usize>(
    x: Lanes<I, N>,
    result: Lanes<I, N>,
    scalar: fn(f32) -> f32,
) -> Lanes<I, N> {
    let is_reducible = x.abs().lt(REDUCIBLE);
    if is_reducible.all() { result } else { is_reducible.select(result, x.each_rarely(scalar)) }
}

/// The sine of `x` plus a whole number of quarter turns, from `x = n pi / 2 + r`.
#[inline(always)]
fn shifted_sine<I: Isa, const N: usize>(x: Lanes<I, N>, quarter_turns: f32) -> Lanes<I, N> {
    /// `(sin r - r) / r^3` and `cos r`, in `r^2`.
    const SINE: [f32; 3] = [-0.16666654, 0.008332106, -0.00019507846];
    const COSINE: [f32; 5] = [1.0, -0.5, 0.041666646, -0.0013887308, 2.4432105e-5];
    let rounded = x.mul_add(FRAC_2_PI, ROUNDER);
    let (n, mut r) = (rounded - ROUNDER, x);
    for part in QUARTER_TURN {
        r = n.mul_sub_from(part, r);
    }
    let square = r * r;
    let (sine, cosine) =
        (square.polynomial(SINE).mul_add(square * r, r), square.polynomial(COSINE));
    let quadrant = rounded + quarter_turns;
    let is_odd = quadrant.shift_left::<31>().has_sign();
    is_odd.select(cosine, sine).times_sign_of(quadrant.shift_left::<30>())
}
