//! Input values, from the ranges on which PopLibs tests each operation.

use std::f64::consts::PI;

use anyhow::Result;
use formats::Array;
use ops_elementwise::{Scalar, UnaryOp};
use tilegraph::{DType, with_element};

use super::operation::Operation;
use crate::data::Random;

/// Seed 0 gives a ramp from 10, which starts again at 0 once it is past the range.
pub(super) fn generate(
    operation: Operation,
    dtype: DType,
    shape: &[usize],
    seed: u64,
) -> Result<Array> {
    let (range, mut random, mut ramp) = (range(operation, dtype), Random::new(seed), 9.0);
    let classifies = matches!(
        operation,
        Operation::Function(UnaryOp::IsFinite | UnaryOp::IsInf | UnaryOp::IsNan)
    );
    let mut next = || -> Scalar {
        if seed == 0 {
            let top =
                range.map_or(Scalar::from(f64::INFINITY).cast(dtype).to_f64(), |range| range.1);
            ramp = if ramp + 1.0 > top { 0.0 } else { ramp + 1.0 };
            return ramp.into();
        }
        match (range, random.bits()) {
            (_, bits) if classifies && bits % 5 == 0 => {
                [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][(bits % 3) as usize].into()
            }
            (_, bits) if dtype == DType::Bool => (bits % 2).into(),
            (Some((low, high)), _) => random.between(low, high).into(),
            (None, bits) => bits.into(),
        }
    };
    let mut array = Array::zeros(dtype, shape)?;
    with_element!(dtype, T => array.as_mut_slice::<T>()?.fill_with(|| next().to_element()));
    Ok(array)
}

/// The least and the greatest value, unless any integer will do.
fn range(operation: Operation, dtype: DType) -> Option<(f64, f64)> {
    let half = dtype.size() <= 2;
    let wide = [15.0, 254.0].get(dtype.size() - 1).copied().unwrap_or(32000.0);
    let op = match operation {
        _ if dtype == DType::Bool => return None,
        Operation::Cast(to) if to.is_unsigned_integer() || dtype.is_unsigned_integer() => {
            return Some((0.0, 255.0));
        }
        Operation::Cast(_) => return Some((-128.0, 127.0)),
        Operation::Function(_) if !dtype.is_float() && !dtype.is_fp8() => return None,
        Operation::Function(op) => op,
    };
    Some(match op {
        UnaryOp::Tan => (-1.2, 1.2),
        UnaryOp::Sin | UnaryOp::Cos => (-PI, PI),
        UnaryOp::Asin | UnaryOp::Acos | UnaryOp::Atanh => (-1.0, 1.0),
        UnaryOp::Tanh if half => (-20.0, 20.0),
        UnaryOp::Tanh => (0.02, 8.0),
        UnaryOp::Sigmoid if half => (-3.0, 3.0),
        UnaryOp::Sigmoid => (0.55, 17.0),
        UnaryOp::Log => (0.01, 0.7),
        UnaryOp::Log1p => (-0.9, wide),
        UnaryOp::Exp | UnaryOp::Expm1 if !half => (-80.0, 10.0),
        UnaryOp::Exp | UnaryOp::Expm1 | UnaryOp::Exp2 | UnaryOp::Sinh | UnaryOp::Cosh => {
            (-10.0, 10.0)
        }
        UnaryOp::Sqrt | UnaryOp::Rsqrt => (0.1, wide),
        UnaryOp::Acosh => (1.0, wide),
        UnaryOp::Square if half => (0.01, wide),
        UnaryOp::GeluErf | UnaryOp::GeluTanh => (-1.0, 10.0),
        UnaryOp::Erf | UnaryOp::Swish | UnaryOp::HardSigmoid => (-5.0, 5.0),
        _ => (-wide, wide),
    })
}
