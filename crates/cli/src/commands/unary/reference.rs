//! What each operation should give, worked out one element at a time in `f64` or `i128`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use anyhow::{Result, bail};
use ops_elementwise::{Scalar, UnaryOp};
use tilegraph::{DType, bf16, f16};

use super::operation::Operation;

/// The result for `x`, of type `dtype`. A float is not yet rounded to the result's type.
pub(super) fn apply(operation: Operation, dtype: DType, x: Scalar) -> Result<Scalar> {
    Ok(match (operation, x.to_integer()) {
        (Operation::Cast(to), _) => cast(x, to),
        (Operation::Function(op), Some(x)) => wrapped(on_integer(op, dtype, x)?, dtype),
        (Operation::Function(op), None) => on_float(op, x.to_f64())?,
    })
}

/// Whether `found`, of type `dtype`, is as close to `expected` as PopLibs asks, or closer.
pub(super) fn accepts(operation: Operation, dtype: DType, expected: Scalar, found: Scalar) -> bool {
    if !dtype.is_float() && !dtype.is_fp8() {
        return found == expected;
    }
    // A narrow float may be one place off. Below the least normal number, errors stop shrinking.
    let (relative, least_normal): (f64, f64) = match dtype {
        DType::F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
        DType::BF16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
        DType::F8E4M3 | DType::F8E4M3Fnuz => (1.0 / 8.0, 1.0 / 64.0),
        DType::F8E5M2 | DType::F8E5M2Fnuz => (1.0 / 4.0, f16::MIN_POSITIVE.into()),
        DType::F32 => (1e-6, f32::MIN_POSITIVE.into()),
        _ => (1e-12, f64::MIN_POSITIVE),
    };
    let (exact, found) = (expected.to_f64(), found.to_f64());
    let relative = match operation {
        Operation::Cast(_) => 0.0,
        Operation::Function(op) if is_exact(op) => 0.0,
        // Its far negative tail is less accurate.
        Operation::Function(UnaryOp::GeluTanh) if dtype == DType::F32 && exact < 0.0 => 2e-5,
        _ => relative,
    };
    if !exact.is_finite() || relative == 0.0 {
        return found == expected.cast(dtype).to_f64() || (found.is_nan() && exact.is_nan());
    }
    let slack = relative * exact.abs().max(least_normal);
    let overflows = Scalar::from(exact + slack.copysign(exact)).cast(dtype).to_f64();
    (found - exact).abs() <= slack
        || !found.is_finite() && (found == overflows || found.is_nan() && overflows.is_nan())
}

fn is_exact(op: UnaryOp) -> bool {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Relu, Round, RoundEven, Sign, Trunc};
    matches!(op, Abs | Neg | Sign | Ceil | Floor | Trunc | Round | RoundEven | Relu)
}

fn cast(x: Scalar, to: DType) -> Scalar {
    // As in ONNX, a float saturates to an `i8` before it loses the upper half.
    let (bits, is_signed, float) =
        (8 * to.size(), to.is_signed_integer() || to.is_stored_only(), x.to_f64());
    let least = if is_signed { -1 << (bits - 1) } else { 0 };
    match x.to_integer() {
        _ if to.is_float() || to.is_fp8() => x,
        _ if to == DType::Bool => (float != 0.0).into(),
        Some(x) => wrapped(x, to),
        None => wrapped((float as i128).clamp(least, least + (1 << bits) - 1), to),
    }
}

fn bits_and_sign(dtype: DType) -> (usize, bool) {
    match dtype {
        DType::I4 | DType::U4 => (4, dtype == DType::I4),
        _ => (8 * dtype.size(), dtype.is_signed_integer()),
    }
}

/// The low bits of `x`, as `dtype` reads them.
fn wrapped(x: i128, dtype: DType) -> Scalar {
    let (bits, is_signed) = bits_and_sign(dtype);
    let unused = 64 - bits;
    let top = (x as u64) << unused;
    if is_signed { (top.cast_signed() >> unused).into() } else { (top >> unused).into() }
}

fn on_integer(op: UnaryOp, dtype: DType, x: i128) -> Result<i128> {
    let bits = 8 * dtype.size() as u32;
    let set = (0..bits).filter(|bit| x >> bit & 1 == 1);
    Ok(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Neg => -x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Square => x.wrapping_mul(x),
        UnaryOp::Sqrt => x.max(0).isqrt(),
        UnaryOp::Relu => x.max(0),
        UnaryOp::BitNot => -1 - x,
        UnaryOp::LeadingZeros => set.max().map_or(bits, |highest| bits - 1 - highest).into(),
        UnaryOp::CountOnes => set.count() as i128,
        UnaryOp::Not => (x == 0).into(),
        _ => bail!("there is no reference for {op} of {dtype}; pass --ignore-data"),
    })
}

fn on_float(op: UnaryOp, x: f64) -> Result<Scalar> {
    let sigmoid =
        |x: f64| if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) };
    // Each of these tends to 0 at minus infinity.
    let gated = |gate: f64| if gate == 0.0 { 0.0 } else { x * gate };
    let large = |x: f64| x.abs().ln() + 2f64.ln();
    Ok(Scalar::from(match op {
        UnaryOp::IsFinite => return Ok(x.is_finite().into()),
        UnaryOp::IsInf => return Ok(x.is_infinite().into()),
        UnaryOp::IsNan => return Ok(x.is_nan().into()),
        UnaryOp::Abs => x.abs(),
        UnaryOp::Neg => -x,
        UnaryOp::Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        UnaryOp::Square => x * x,
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Cbrt => x.cbrt(),
        UnaryOp::Reciprocal => 1.0 / x,
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Trunc => x.trunc(),
        UnaryOp::Round => x.round(),
        UnaryOp::RoundEven => x.round_ties_even(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Exp2 => x.exp2(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Log1p => x.ln_1p(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tan => x.tan(),
        UnaryOp::Asin => x.asin(),
        UnaryOp::Acos => x.acos(),
        UnaryOp::Atan => x.atan(),
        UnaryOp::Sinh => x.sinh(),
        UnaryOp::Cosh => x.cosh(),
        UnaryOp::Tanh => x.tanh(),
        // The standard library's forms of these overflow early, or cancel near 1 and -1.
        UnaryOp::Asinh if x.abs() > 1e100 => large(x).copysign(x),
        UnaryOp::Asinh => x.asinh(),
        UnaryOp::Acosh if x > 1e100 => large(x),
        UnaryOp::Acosh => (x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).ln_1p(),
        UnaryOp::Atanh => (x.ln_1p() - (-x).ln_1p()) / 2.0,
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::NormalCdf => libm::erfc(-x * FRAC_1_SQRT_2) / 2.0,
        UnaryOp::Relu => x.clamp(0.0, f64::INFINITY),
        UnaryOp::Sigmoid => sigmoid(x),
        UnaryOp::HardSigmoid => ((x + 2.5) / 5.0).clamp(0.0, 1.0),
        UnaryOp::Swish => gated(sigmoid(x)),
        UnaryOp::GeluErf => gated(libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
        UnaryOp::GeluTanh => gated(sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3)))),
        _ => bail!("there is no reference for {op} of a float; pass --ignore-data"),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_results_are_refused() {
        let accepts = |op, dtype, expected: f64, found: f64| {
            accepts(Operation::Function(op), dtype, expected.into(), found.into())
        };
        assert!(accepts(UnaryOp::Exp, DType::F32, 1.0, 1.000_000_9));
        assert!(!accepts(UnaryOp::Exp, DType::F32, 1.0, 1.000_001_1));
        assert!(!accepts(UnaryOp::Abs, DType::F32, 1.0, 1.000_000_2));
        assert!(!accepts(UnaryOp::Exp, DType::F16, 1.0, 1.002));
        assert!(accepts(UnaryOp::Exp, DType::F16, 7e4, f64::INFINITY));
        assert!(!accepts(UnaryOp::Exp, DType::F16, 6e4, f64::INFINITY));
        assert!(!accepts(UnaryOp::Exp, DType::F32, 1.0, f64::NAN));
        assert!(!accepts(UnaryOp::Log, DType::F32, f64::NAN, 0.0));
        assert!(!accepts(UnaryOp::Log, DType::F32, f64::NEG_INFINITY, -1e38));
    }
}
