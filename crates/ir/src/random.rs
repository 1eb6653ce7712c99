//! Random numbers that depend only on a seed and a position.

use ops_elementwise::{BinaryOp, Expr};
use tilegraph::DType;

/// SplitMix64's step adds this, and then for each pair folds in a shift and multiplies.
const INCREMENT: u64 = 0x9E37_79B9_7F4A_7C15;
const ROUNDS: [(u64, u64); 3] = [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)];

/// A one-to-one scramble of the bits.
pub(crate) fn mix(x: u64) -> u64 {
    let round = |x: u64, (shift, factor): (u64, u64)| (x ^ x >> shift).wrapping_mul(factor);
    ROUNDS.into_iter().fold(x.wrapping_add(INCREMENT), round)
}

/// [`mix`] of a `u64` in a graph.
pub(crate) fn mix_expr(x: &Expr) -> Expr {
    let number = |value: u64| Expr::constant(DType::U64, value);
    let round = |x: Expr, (shift, factor)| {
        x.binary(BinaryOp::BitXor, x.binary(BinaryOp::ShiftRight, number(shift))) * number(factor)
    };
    ROUNDS.into_iter().fold(x + number(INCREMENT), round)
}

/// A number from 0 up to 1.
pub(crate) fn unit(seed: u64, position: u64) -> f64 {
    (mix(mix(seed) ^ position) >> 11) as f64 / (1u64 << 53) as f64
}
