//! The operations of three operands.

use super::cycles::SCALAR;

super::op_table! {
    /// An element-wise operation of three operands. Its type is that of the first.
    TernaryOp {
        /// The first operand where the third, a `bool`, is true, and elsewhere the second.
        Select("select", "SELECT", SCALAR) (a, b, condition) { any: crate::map::cast::select }
        /// `min(max(x, low), high)` for floats and integers, so `high` wins if the bounds cross,
        /// and any NaN gives NaN.
        Clamp("clamp", "CLAMP", [3.0, 2.0, 14.0]) (x, low, high) {
            simd: x.max(low).min(high),
            f64: {
                let raised = if x > low || x.is_nan() { x } else { low };
                if raised < high || raised.is_nan() { raised } else { high }
            },
            integer: x.max(low).min(high),
        }
    }
}
