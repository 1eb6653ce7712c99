//! The operations of two operands.

// One formula serves every type, and `x < y` is clearer than its spelling for `bool`.
#![allow(clippy::bool_comparison)]

use super::cycles::{ARITHMETIC, DIVISION, INTEGER, POWER, TRIGONOMETRY, floats};

super::op_table! {
    /// An element-wise operation of two operands of one type, `x` and `y`.
    ///
    /// It takes every float and integer type unless it says otherwise. Integers wrap on overflow,
    /// and dividing one by zero gives 0. A shift by a negative count, or by the type's width or
    /// more, moves every bit out.
    BinaryOp {
        /// `x + y`.
        Add("add", "ADD", ARITHMETIC) (x, y) { simd: x + y, f64: x + y, integer: x.wrapping_add(y) }
        /// `x - y`.
        Sub("sub", "SUBTRACT", ARITHMETIC) (x, y) {
            simd: x - y, f64: x - y, integer: x.wrapping_sub(y),
        }
        /// `x * y`.
        Mul("mul", "MULTIPLY", ARITHMETIC) (x, y) {
            simd: x * y, f64: x * y, integer: x.wrapping_mul(y),
        }
        /// `x / y`. An integer quotient is rounded towards zero.
        Div("div", "DIVIDE", DIVISION) (x, y) {
            simd: x / y, f64: x / y, integer: if y == 0 { 0 } else { x.wrapping_div(y) },
        }
        /// The remainder that has the sign of `x`, as in C and Rust.
        Rem("rem", "REMAINDER", DIVISION) (x, y) {
            libm: libm::fmod(x, y), integer: x.checked_rem(y).unwrap_or(0),
        }
        /// The remainder that has the sign of `y`, as in Python.
        Mod("mod", "", DIVISION) (x, y) {
            libm: floored_modulo(x, y),
            signed: match x.checked_rem(y).unwrap_or(0) {
                rest if rest != 0 && (rest < 0) != (y < 0) => rest + y,
                rest => rest,
            },
            unsigned: x.checked_rem(y).unwrap_or(0),
        }
        /// The greater, or NaN if either is NaN. Of two zeros it is `y`.
        Max("max", "MAXIMUM", [1.5, 1.0, 7.0]) (x, y) {
            simd: x.max(y), f64: if x > y || x.is_nan() { x } else { y }, integer: x.max(y),
        }
        /// The lesser, or NaN if either is NaN. Of two zeros it is `y`.
        Min("min", "MINIMUM", [1.5, 1.0, 7.0]) (x, y) {
            simd: x.min(y), f64: if x < y || x.is_nan() { x } else { y }, integer: x.min(y),
        }
        /// `x` to the power `y`. For integers, any negative `y` gives 0, and 0 to the 0 is 1.
        Pow("pow", "POWER", POWER) (x, y) {
            libm: if y == 2.0 { x * x } else { libm::pow(x, y) },
            integer: wrapping_power(x.into(), y.into()) as T,
        }
        /// The angle of the point whose ordinate is the first operand, for floats.
        Atan2("atan2", "ATAN2", TRIGONOMETRY) (y, x) { libm: libm::atan2(y, x) }

        /// `x & y`, for integers.
        BitAnd("bit_and", "BITWISE_AND", INTEGER) (x, y) { integer: x & y }
        /// `x | y`, for integers.
        BitOr("bit_or", "BITWISE_OR", INTEGER) (x, y) { integer: x | y }
        /// `x ^ y`, for integers.
        BitXor("bit_xor", "BITWISE_XOR", INTEGER) (x, y) { integer: x ^ y }
        /// `!(x ^ y)`, for integers.
        BitXnor("bit_xnor", "BITWISE_XNOR", INTEGER) (x, y) { integer: !(x ^ y) }
        /// `x << y`, for integers.
        ShiftLeft("shift_left", "SHIFT_LEFT", INTEGER) (x, y) { integer: x.unbounded_shl(count(y)) }
        /// `x >> y`, for integers, filling with zeros even if `x` is negative.
        ShiftRight("shift_right", "SHIFT_RIGHT", INTEGER) (x, y) {
            signed: x.cast_unsigned().unbounded_shr(count(y)).cast_signed(),
            unsigned: x.unbounded_shr(count(y)),
        }
        /// `x >> y`, for signed integers, filling with the sign.
        ShiftRightSigned("shift_right_signed", "SHIFT_RIGHT_SIGN_EXTEND", INTEGER) (x, y) {
            signed: x.unbounded_shr(count(y)),
        }

        /// `x == y` for any type, as a `bool`.
        Equal("equal", "EQUAL", ARITHMETIC) (x, y) { float: x == y, integer: x == y, bool: x == y }
        /// `x != y` for any type, as a `bool`. On `bool` it is exclusive or.
        NotEqual("not_equal", "NOT_EQUAL", ARITHMETIC) (x, y) {
            float: x != y, integer: x != y, bool: x != y,
        }
        /// `x < y` for any type, as a `bool`.
        Less("less", "LESS_THAN", ARITHMETIC) (x, y) { float: x < y, integer: x < y, bool: x < y }
        /// `x <= y` for any type, as a `bool`.
        LessEqual("less_equal", "LESS_THAN_EQUAL", ARITHMETIC) (x, y) {
            float: x <= y, integer: x <= y, bool: x <= y,
        }
        /// `x > y` for any type, as a `bool`.
        Greater("greater", "GREATER_THAN", ARITHMETIC) (x, y) {
            float: x > y, integer: x > y, bool: x > y,
        }
        /// `x >= y` for any type, as a `bool`.
        GreaterEqual("greater_equal", "GREATER_THAN_EQUAL", ARITHMETIC) (x, y) {
            float: x >= y, integer: x >= y, bool: x >= y,
        }
        /// Whether both are true, for `bool`.
        And("and", "LOGICAL_AND", INTEGER) (x, y) { bool: x & y }
        /// Whether either is true, for `bool`.
        Or("or", "LOGICAL_OR", INTEGER) (x, y) { bool: x | y }

        /// `1 / sqrt(x + y)`, for floats, where `y` is a norm's epsilon.
        VarianceToInvStdDev("variance_to_inv_std_dev", "VARIANCE_TO_INV_STD_DEV", floats(5.5, 5.5))
        (x, y) { simd: (x + y).sqrt().recip(), f64: (x + y).sqrt().recip() }
        /// `1 / (x * x) - y`, for floats, where `y` is a norm's epsilon.
        InvStdDevToVariance("inv_std_dev_to_variance", "INV_STD_DEV_TO_VARIANCE", floats(5.5, 5.0))
        (x, y) { libm: (x * x).recip() - y }
    }
}

#[inline(always)]
fn count(bits: impl TryInto<u32>) -> u32 {
    bits.try_into().unwrap_or(u32::MAX)
}

fn floored_modulo(x: f64, y: f64) -> f64 {
    match libm::fmod(x, y) {
        0.0 => 0.0f64.copysign(y),
        rest if (rest < 0.0) != (y < 0.0) => rest + y,
        rest => rest,
    }
}

/// The low 64 bits of a power.
fn wrapping_power(base: i128, exponent: i128) -> u64 {
    let Ok(mut exponent) = u64::try_from(exponent) else { return 0 };
    let (mut square, mut power) = (base as u64, 1u64);
    while exponent != 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        exponent >>= 1;
    }
    power
}
