//! Casts between all types.

use kernels::{DType, Scalar, SimdLevel, bf16, f16};

use super::ops::wrap;
use super::{build, evaluate, same, samples};

fn cast(from: DType, to: DType, level: SimdLevel, values: &[Scalar]) -> Vec<Scalar> {
    let program = build(&[from], |builder, x| builder.cast(x[0], to)).unwrap();
    evaluate(&program, level, &[values], values.len())
}

fn expected(value: Scalar, to: DType) -> Option<Scalar> {
    let (float, bits) = (value.to_f64(), 8 * to.size() as u32);
    Some(match (value.to_integer(), to) {
        (_, DType::Bool) => (float != 0.0).into(),
        (_, DType::F64) => float.into(),
        (Some(integer), DType::F32) => (integer as f32).into(),
        (None, DType::F32) => (float as f32).into(),
        // Halfway cases have a test of their own.
        (_, DType::F16 | DType::BF16) if float.is_finite() && float as f32 as f64 != float => {
            return None;
        }
        (_, DType::F16) => f16::from_f32(float as f32).into(),
        (_, DType::BF16) => bf16::from_f32(float as f32).into(),
        (Some(integer), _) => wrap(integer, to),
        (None, _) => {
            let least = if to.is_signed_integer() { -1 << (bits - 1) } else { 0 };
            wrap((float as i128).clamp(least, least + (1 << bits) - 1), to)
        }
    })
}

#[test]
fn every_pair_of_types_follows_the_rules() {
    for level in SimdLevel::available() {
        for (&from, &to) in DType::ALL.iter().flat_map(|a| DType::ALL.iter().map(move |b| (a, b))) {
            let values = samples(from);
            for (&x, y) in values.iter().zip(cast(from, to, level, &values)) {
                assert!(same(y, x.cast(to)), "{from} {x} folds to another {to} than {y}");
                assert!(expected(x, to).is_none_or(|e| same(y, e)), "{from} {x} to {to} gave {y}");
            }
        }
    }
}

/// Between each two neighbours, and between the greatest value and infinity.
#[test]
fn halves_are_rounded_once_to_nearest_even() {
    let f16s = (0..0x7c00).map(|bits| f16::from_bits(bits).to_f64()).chain([65536.0]).collect();
    let bf16s =
        (0..0x7f80).map(|bits| bf16::from_bits(bits).to_f64()).chain([2f64.powi(128)]).collect();
    let grids: [(DType, Vec<f64>); 2] = [(DType::F16, f16s), (DType::BF16, bf16s)];
    for (to, grid) in grids {
        let value = |i: usize| if i + 1 == grid.len() { f64::INFINITY } else { grid[i] };
        for from in [DType::F32, DType::F64, DType::I32, DType::I64, DType::U64] {
            let (mut inputs, mut wanted) = (Vec::<Scalar>::new(), Vec::new());
            for i in 0..grid.len() - 1 {
                let middle = (grid[i] + grid[i + 1]) / 2.0;
                let sign = if i % 3 == 0 && !from.is_unsigned_integer() { -1.0 } else { 1.0 };
                inputs.extend(match from {
                    DType::F64 => [middle.next_down(), middle, middle.next_up()]
                        .map(|x| Scalar::from(x * sign)),
                    DType::F32 => {
                        let middle = middle as f32;
                        [middle.next_down(), middle, middle.next_up()]
                            .map(|x| Scalar::from(x * sign as f32))
                    }
                    _ if middle.fract() == 0.0
                        && middle < 2f64.powi(8 * from.size() as i32 - 1) =>
                    {
                        [-1, 0, 1].map(|nudge| Scalar::from((middle as i64 + nudge) * sign as i64))
                    }
                    _ => continue,
                });
                wanted.extend([i, i + i % 2, i + 1].map(|i| Scalar::from(value(i) * sign)));
            }
            for level in SimdLevel::available() {
                for ((x, y), wanted) in
                    inputs.iter().zip(cast(from, to, level, &inputs)).zip(&wanted)
                {
                    assert_eq!(y, *wanted, "{from} {x} to {to} at {level}");
                }
            }
        }
    }
}
