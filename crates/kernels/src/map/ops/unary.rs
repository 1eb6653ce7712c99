//! The operations of one operand.

use std::f64::consts::FRAC_1_SQRT_2;

use super::cycles::{ARITHMETIC, EXP, LOG, POWER, SCALAR, TRIGONOMETRY, floats};
use crate::math;

super::op_table! {
    /// An element-wise operation of one operand.
    ///
    /// It takes every float type unless it says otherwise. Integers wrap on overflow.
    UnaryOp with 3 unlisted {
        /// The absolute value of a float or an integer.
        Abs("abs", "ABSOLUTE", SCALAR) (x) {
            simd: x.abs(), f64: x.abs(), signed: x.wrapping_abs(), unsigned: x,
        }
        /// `-x`, for floats and signed integers.
        Neg("neg", "NEGATE", [1.0, 0.5, 7.0]) (x) { simd: -x, f64: -x, signed: x.wrapping_neg() }
        /// -1, 0 or 1, for floats and integers. NaN and both zeros give 0.
        Sign("sign", "SIGNUM", SCALAR) (x) {
            float: T::from(x > 0.0) - T::from(x < 0.0), signed: x.signum(), unsigned: x.min(1),
        }
        /// `x * x`, for floats and integers.
        Square("square", "SQUARE", [1.0, 0.5, 7.0]) (x) {
            simd: x * x, f64: x * x, integer: x.wrapping_mul(x),
        }
        /// The square root. That of an integer is rounded down, and is 0 below zero.
        Sqrt("sqrt", "SQRT", [5.0, 5.75, 12.0]) (x) {
            simd: x.sqrt(), f64: x.sqrt(), signed: x.max(0).isqrt(), unsigned: x.isqrt(),
        }
        /// `1 / sqrt(x)`.
        Rsqrt("rsqrt", "RSQRT", floats(4.0, 4.75)) (x) {
            simd: x.sqrt().recip(), f64: x.sqrt().recip(),
        }
        /// The cube root.
        Cbrt("cbrt", "CBRT", POWER) (x) { libm: libm::cbrt(x) }
        /// `1 / x`.
        Reciprocal("reciprocal", "INVERSE", floats(3.0, 3.75)) (x) {
            simd: x.recip(), f64: x.recip(),
        }

        /// Inverts each bit of an integer.
        BitNot("bit_not", "BITWISE_NOT", SCALAR) (x) { integer: !x }
        /// The number of zeros above an integer's highest set bit.
        LeadingZeros("leading_zeros", "COUNT_LEADING_ZEROS", SCALAR) (x) {
            integer: x.leading_zeros() as T,
        }
        /// The number of set bits in an integer.
        CountOnes("count_ones", "POPCOUNT", SCALAR) (x) { integer: x.count_ones() as T }
        /// The opposite of a `bool`.
        Not("not", "LOGICAL_NOT", SCALAR) (x) { bool: !x }

        /// Whether `x` is neither infinite nor NaN, as a `bool`.
        IsFinite("is_finite", "IS_FINITE", SCALAR) (x) { float: x.is_finite() }
        /// Whether `x` is either infinity, as a `bool`.
        IsInf("is_inf", "IS_INF", SCALAR) (x) { float: x.is_infinite() }
        /// Whether `x` is NaN, as a `bool`.
        IsNan("is_nan", "IS_NAN", SCALAR) (x) { float: x.is_nan() }

        /// Rounds up.
        Ceil("ceil", "CEIL", SCALAR) (x) { simd: x.each(f32::ceil), f64: x.ceil() }
        /// Rounds down.
        Floor("floor", "FLOOR", SCALAR) (x) { simd: x.each(f32::floor), f64: x.floor() }
        /// Rounds towards zero.
        Trunc("trunc", "TRUNC", SCALAR) (x) { simd: x.each(f32::trunc), f64: x.trunc() }
        /// Rounds to the nearest integer, and ties away from zero.
        Round("round", "ROUND", SCALAR) (x) { simd: x.each(f32::round), f64: x.round() }
        /// Rounds to the nearest integer, and ties to the even one.
        RoundEven("round_even", "NEARBY_INT", SCALAR) (x) {
            simd: x.each(f32::round_ties_even), f64: x.round_ties_even(),
        }

        /// `e` to the power `x`.
        Exp("exp", "EXPONENT", EXP) (x) { simd: math::exp(x), f64: libm::exp(x) }
        /// 2 to the power `x`.
        Exp2("exp2", "EXPONENT2", EXP) (x) { simd: math::exp2(x), f64: libm::exp2(x) }
        /// `exp(x) - 1`, accurate near zero.
        Expm1("expm1", "EXPONENT_MINUS_ONE", floats(4.5, 1.75)) (x) {
            simd: math::expm1(x), f64: libm::expm1(x),
        }
        /// The natural logarithm.
        Log("log", "LOGARITHM", LOG) (x) { simd: math::log(x), f64: libm::log(x) }
        /// `log(1 + x)`, accurate near zero.
        Log1p("log1p", "LOGARITHM_ONE_PLUS", floats(7.5, 1.75)) (x) {
            simd: math::log1p(x), f64: libm::log1p(x),
        }

        /// The sine of an angle in radians.
        Sin("sin", "SIN", TRIGONOMETRY) (x) { simd: math::sin(x), f64: libm::sin(x) }
        /// The cosine.
        Cos("cos", "COS", TRIGONOMETRY) (x) { simd: math::cos(x), f64: libm::cos(x) }
        /// The tangent.
        Tan("tan", "TAN", TRIGONOMETRY) (x) { libm: libm::tan(x) }
        /// The inverse sine.
        Asin("asin", "ASIN", TRIGONOMETRY) (x) { libm: libm::asin(x) }
        /// The inverse cosine.
        Acos("acos", "", TRIGONOMETRY) (x) { libm: libm::acos(x) }
        /// The inverse tangent.
        Atan("atan", "", TRIGONOMETRY) (x) { libm: libm::atan(x) }
        /// The hyperbolic sine.
        Sinh("sinh", "", floats(9.0, 3.5)) (x) { libm: libm::sinh(x) }
        /// The hyperbolic cosine.
        Cosh("cosh", "", floats(9.0, 3.5)) (x) { libm: libm::cosh(x) }
        /// The hyperbolic tangent.
        Tanh("tanh", "TANH", floats(6.0, 1.0)) (x) { simd: math::tanh(x), f64: libm::tanh(x) }
        /// The inverse hyperbolic sine.
        Asinh("asinh", "", floats(15.0, 8.75)) (x) { libm: libm::asinh(x) }
        /// The inverse hyperbolic cosine.
        Acosh("acosh", "", floats(15.0, 8.75)) (x) {
            libm: if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        }
        /// The inverse hyperbolic tangent.
        Atanh("atanh", "", floats(15.5, 8.5)) (x) { libm: libm::atanh(x) }
        /// The error function.
        Erf("erf", "ERF", floats(41.0, 13.0)) (x) { simd: math::erf(x), f64: libm::erf(x) }

        /// `max(x, 0)`, for floats and signed integers. NaN stays NaN.
        Relu("relu", "RELU", ARITHMETIC) (x) {
            simd: x.le(0.0).select(0.0, x), f64: if x <= 0.0 { 0.0 } else { x }, signed: x.max(0),
        }
        /// `1 / (1 + exp(-x))`.
        Sigmoid("sigmoid", "SIGMOID", floats(6.0, 1.5)) (x) {
            simd: math::sigmoid(x), f64: times_sigmoid(1.0, x),
        }
        /// `0.2 * x + 0.5`, clamped to 0..=1.
        HardSigmoid("hard_sigmoid", "HARD_SIGMOID", floats(6.0, 3.5)) (x) {
            simd: ((x + 2.5) * 0.2).at_least(0.0).at_most(1.0),
            f64: ((x + 2.5) * 0.2).clamp(0.0, 1.0),
        }
        /// `x * sigmoid(x)`, also called SiLU.
        Swish("swish", "SWISH", floats(7.5, 2.25)) (x) {
            simd: math::swish(x), f64: times_sigmoid(finite_below(x), x),
        }
        /// `x * (1 + erf(x / sqrt(2))) / 2`.
        GeluErf("gelu_erf", "GELU_ERF", floats(22.0, 16.0)) (x) {
            simd: math::gelu_erf(x), f64: 0.5 * finite_below(x) * libm::erfc(-x * FRAC_1_SQRT_2),
        }
        /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
        GeluTanh("gelu_tanh", "GELU", floats(16.0, 6.0)) (x) {
            simd: math::gelu_tanh(x),
            f64: times_sigmoid(finite_below(x), x * (math::GELU_LINEAR + math::GELU_CUBIC * x * x)),
        }

        /// `(1 + erf(x / sqrt(2))) / 2`, the standard normal distribution, with nothing cancelled in its tail.
        NormalCdf("normal_cdf", "", floats(20.5, 15.25)) (x) {
            simd: math::normal_cdf(x), f64: 0.5 * libm::erfc(-x * FRAC_1_SQRT_2),
        }

// Swish and the GELUs as a model spells them out, as products that are NaN at minus infinity.
        #[doc(hidden)]
        SwishProduct("swish_product", "", floats(7.5, 2.25)) (x) {
            simd: x.lt(f32::MIN).select(x * 0.0, math::swish(x)), f64: times_sigmoid(x, x),
        }
        #[doc(hidden)]
        GeluErfProduct("gelu_erf_product", "", floats(22.0, 16.0)) (x) {
            simd: x.lt(f32::MIN).select(x * 0.0, math::gelu_erf(x)),
            f64: 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        }
        #[doc(hidden)]
        GeluTanhProduct("gelu_tanh_product", "", floats(16.0, 6.0)) (x) {
            simd: x.lt(f32::MIN).select(x * 0.0, math::gelu_tanh(x)),
            f64: times_sigmoid(x, x * (math::GELU_LINEAR + math::GELU_CUBIC * x * x)),
        }
    }
}

/// Keeps minus infinity from meeting a factor of zero.
fn finite_below(x: f64) -> f64 {
    x.clamp(f64::MIN, f64::INFINITY)
}

fn times_sigmoid(factor: f64, x: f64) -> f64 {
    let small = libm::exp(-x.abs());
    (if x < 0.0 { factor * small } else { factor }) / (1.0 + small)
}
