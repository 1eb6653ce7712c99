//! The meaning of each op on each type, against arithmetic in `i128` and `f64`.

use std::cmp::Ordering;

use kernels::{BinaryOp, DType, Scalar, SimdLevel, TernaryOp, UnaryOp};

use super::{Rng, build, evaluate, same, samples};

/// The low bits of `value`, as an integer type reads them.
pub(super) fn wrap(value: i128, dtype: DType) -> Scalar {
    let unused = 128 - 8 * dtype.size();
    match dtype.is_signed_integer() {
        true => ((value << unused >> unused) as i64).into(),
        false => (((value as u128) << unused >> unused) as u64).into(),
    }
}

fn integer_unary(op: UnaryOp, x: i128, dtype: DType) -> i128 {
    let bits = (0..8 * dtype.size()).rev().map(|bit| x >> bit & 1);
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Neg => -x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Square => x.wrapping_mul(x),
        UnaryOp::Sqrt => x.max(0).isqrt(),
        UnaryOp::Relu => x.max(0),
        UnaryOp::BitNot => !x,
        UnaryOp::LeadingZeros => bits.take_while(|&bit| bit == 0).count() as i128,
        UnaryOp::CountOnes => bits.sum(),
        UnaryOp::Not => 1 - x,
        _ => panic!("{op} has no reference for {dtype}"),
    }
}

fn comparison(op: BinaryOp, order: Option<Ordering>) -> Option<bool> {
    Some(match op {
        BinaryOp::Equal => order.is_some_and(Ordering::is_eq),
        BinaryOp::NotEqual => !order.is_some_and(Ordering::is_eq),
        BinaryOp::Less => order.is_some_and(Ordering::is_lt),
        BinaryOp::LessEqual => order.is_some_and(Ordering::is_le),
        BinaryOp::Greater => order.is_some_and(Ordering::is_gt),
        BinaryOp::GreaterEqual => order.is_some_and(Ordering::is_ge),
        _ => return None,
    })
}

fn integer_binary(op: BinaryOp, x: i128, y: i128, dtype: DType) -> i128 {
    let shift = if (0..64).contains(&y) { y } else { 64 };
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::Div | BinaryOp::Rem | BinaryOp::Mod if y == 0 => 0,
        BinaryOp::Div => x / y,
        BinaryOp::Rem => x % y,
        BinaryOp::Mod => (x % y + y) % y,
        BinaryOp::Max => x.max(y),
        BinaryOp::Min => x.min(y),
        BinaryOp::Pow if y < 0 => 0,
        BinaryOp::Pow => {
            let high = x.wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_pow((y >> 32) as u32);
            high.wrapping_mul(x.wrapping_pow(y as u32))
        }
        BinaryOp::BitAnd | BinaryOp::And => x & y,
        BinaryOp::BitOr | BinaryOp::Or => x | y,
        BinaryOp::BitXor => x ^ y,
        BinaryOp::BitXnor => !(x ^ y),
        BinaryOp::ShiftLeft => x << shift,
        BinaryOp::ShiftRight => x.rem_euclid(1 << (8 * dtype.size())) >> shift,
        BinaryOp::ShiftRightSigned => x >> shift,
        _ => panic!("{op} has no reference for {dtype}"),
    }
}

/// The exact result, and whether ours must be its rounding.
fn float_binary(op: BinaryOp, x: f64, y: f64) -> (f64, bool) {
    match op {
        BinaryOp::Add => (x + y, true),
        BinaryOp::Sub => (x - y, true),
        BinaryOp::Mul => (x * y, true),
        BinaryOp::Div => (x / y, true),
        BinaryOp::Rem => (x % y, true),
        BinaryOp::Mod if x % y == 0.0 => (0f64.copysign(y), true),
        BinaryOp::Mod => (if (x < 0.0) == (y < 0.0) { x % y } else { x % y + y }, true),
        BinaryOp::Max | BinaryOp::Min if x.is_nan() || y.is_nan() => (f64::NAN, true),
        BinaryOp::Max => (if x > y { x } else { y }, true),
        BinaryOp::Min => (if x < y { x } else { y }, true),
        BinaryOp::Pow => (x.powf(y), false),
        BinaryOp::Atan2 => (x.atan2(y), false),
        BinaryOp::VarianceToInvStdDev => (1.0 / (x + y).sqrt(), false),
        BinaryOp::InvStdDevToVariance => (1.0 / (x * x) - y, false),
        _ => panic!("{op} has no reference for floats"),
    }
}

fn is_right(op: BinaryOp, dtype: DType, x: Scalar, y: Scalar, result: Scalar) -> bool {
    if let (Some(x), Some(y)) = (x.to_integer(), y.to_integer()) {
        let truth = comparison(op, Some(x.cmp(&y))).map(Scalar::from);
        return result == truth.unwrap_or_else(|| wrap(integer_binary(op, x, y, dtype), dtype));
    }
    let (x, y) = (x.to_f64(), y.to_f64());
    if let Some(truth) = comparison(op, x.partial_cmp(&y)) {
        return result == truth.into();
    }
    // This op's sum is an `f32`, which can overflow.
    if op == BinaryOp::VarianceToInvStdDev && dtype != DType::F64 && x + y > f32::MAX.into() {
        return result.to_f64() == 0.0;
    }
    let (exact, is_rounded) = float_binary(op, x, y);
    let tolerance = match dtype {
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        DType::F32 => 2e-7,
        _ => 1e-15,
    };
    same(result, Scalar::from(exact).cast(dtype))
        || (!is_rounded && (result.to_f64() - exact).abs() <= tolerance * exact.abs())
}

fn types_and_levels() -> impl Iterator<Item = (DType, SimdLevel)> {
    DType::ALL.iter().flat_map(|&dtype| SimdLevel::available().map(move |level| (dtype, level)))
}

#[test]
fn unary_ops_on_integers() {
    for (dtype, level) in types_and_levels().filter(|(dtype, _)| !dtype.is_float()) {
        let xs = samples(dtype);
        for &op in UnaryOp::ALL {
            let Ok(program) = build(&[dtype], |builder, x| builder.unary(op, x[0])) else {
                continue;
            };
            for (x, y) in xs.iter().zip(evaluate(&program, level, &[&xs], xs.len())) {
                let expected = wrap(integer_unary(op, x.to_integer().unwrap(), dtype), dtype);
                assert_eq!(y, expected, "{op}({x}) in {dtype}");
            }
        }
    }
}

#[test]
fn binary_ops_on_every_type() {
    for (dtype, level) in types_and_levels() {
        let values = samples(dtype);
        let pairs = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y)));
        let (xs, ys): (Vec<_>, Vec<_>) = pairs.unzip();
        for &op in BinaryOp::ALL {
            let program = build(&[dtype; 2], |builder, v| builder.binary(op, v[0], v[1]));
            let Ok(program) = program else { continue };
            for (i, z) in evaluate(&program, level, &[&xs, &ys], xs.len()).into_iter().enumerate() {
                let (x, y) = (xs[i], ys[i]);
                assert!(is_right(op, dtype, x, y, z), "{op}({x}, {y}) = {z} in {dtype} at {level}");
            }
        }
    }
}

#[test]
fn select_and_clamp_on_every_type() {
    let (mut rng, len) = (Rng(4), 1500);
    for (dtype, level) in types_and_levels() {
        let [xs, ys, zs] = [(); 3].map(|()| {
            let values = samples(dtype);
            Vec::from_iter((0..len).map(|_| rng.pick(&values)))
        });
        let results = |op, third| {
            let program = build(&[dtype, dtype, third], |b, v| b.ternary(op, v[0], v[1], v[2]));
            evaluate(&program.unwrap(), level, &[&xs, &ys, &zs], len)
        };
        for (i, picked) in results(TernaryOp::Select, DType::Bool).into_iter().enumerate() {
            assert!(same(picked, if zs[i].to_f64() != 0.0 { xs[i] } else { ys[i] }), "{dtype}");
        }
        if dtype != DType::Bool {
            let chain = build(&[dtype; 3], |builder, v| {
                let raised = builder.binary(BinaryOp::Max, v[0], v[1])?;
                builder.binary(BinaryOp::Min, raised, v[2])
            });
            let expected = evaluate(&chain.unwrap(), level, &[&xs, &ys, &zs], len);
            let clamped = results(TernaryOp::Clamp, dtype);
            assert!(clamped.into_iter().zip(expected).all(|(a, b)| same(a, b)), "{dtype}");
        }
    }
}

/// The other tests skip what an op refuses, so this one holds what each must take.
#[test]
fn the_table_of_ops() {
    let mut table = String::new();
    macro_rules! list {
        ($($Op:ident),*) => {$(for op in $Op::ALL {
            let types = DType::ALL.iter().filter(|&&dtype| op.result_type(dtype).is_ok());
            let types: Vec<_> = types.map(|dtype| dtype.name()).collect();
            let cycles = [DType::F32, DType::F16, DType::I32].map(|t| op.cycles_per_element(t));
            let poplar = op.poplar_name().unwrap_or("-");
            table += &format!("{op} ({poplar}): {}; {cycles:?}\n", types.join(" "));
        })*};
    }
    list!(UnaryOp, BinaryOp, TernaryOp);
    insta::assert_snapshot!(table);
}
