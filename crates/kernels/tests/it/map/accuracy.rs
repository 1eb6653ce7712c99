//! The error of each function of one float.

use std::f64::consts::PI;

use kernels::{DType, Element, Scalar, SimdLevel, UnaryOp, View, bf16, f16};

use super::reference::{FUNCTIONS, Function, edge_cases, unary_program};
use super::{Rng, run};

#[test]
fn every_float_function_has_bounds() {
    for &op in UnaryOp::ALL.iter().filter(|op| op.result_type(DType::F32) == Ok(DType::F32)) {
        assert!(FUNCTIONS.iter().any(|function| function.op == op), "{op}");
    }
}

#[test]
fn f32_stays_within_its_bounds() {
    let mut rng = Rng(1);
    let mut inputs = edge_cases();
    inputs.extend((0..=u32::MAX).step_by(200_003).map(f32::from_bits));
    inputs.extend((0..10_000).map(|_| rng.between(-16.0, 16.0) as f32));
    let failures: Vec<_> = FUNCTIONS
        .iter()
        .map(|function| (function.op, function.measure(&inputs), function.bounds))
        .filter(|(_, worst, bounds)| !worst.is_within(*bounds))
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Poplar asks for 1e-6 on chosen ranges. All our bounds but one are tighter everywhere.
#[test]
fn f32_meets_poplars_tolerance() {
    let mut rng = Rng(2);
    for function in FUNCTIONS.iter().filter(|function| function.bounds.relative > 1e-6) {
        assert_eq!(function.op, UnaryOp::GeluTanh);
        let inputs: Vec<_> = (0..50_000).map(|_| rng.between(-PI / 2.0, 10.0) as f32).collect();
        assert!(function.measure(&inputs).errors.relative < 1e-6);
    }
}

#[test]
fn saturating_functions_reach_their_limits_and_stay_within_them() {
    let inputs =
        Vec::from_iter((0..40_000).map(|i| 1.0003f32.powi(i)).chain([1e19, 1e37, f32::MAX]));
    let view = View::new(&inputs, &[inputs.len()]).unwrap();
    for (op, from) in [(UnaryOp::Tanh, 10.0), (UnaryOp::Erf, 4.0), (UnaryOp::Sigmoid, 17.4)] {
        for level in SimdLevel::available() {
            let results = run::<f32>(&unary_program(op, DType::F32), level, &[view], inputs.len());
            for (&x, y) in inputs.iter().zip(results) {
                assert!(y == 1.0 || (y < 1.0 && x < from), "{op}({x}) = {y} at {level}");
            }
        }
    }
}

#[test]
fn a_lane_does_not_depend_on_its_neighbours() {
    let mut rng = Rng(3);
    let alone: Vec<f32> =
        (0..2000).map(|i| rng.between(-1.0, 1.0) as f32 * i as f32 / 20.0).collect();
    let mixed: Vec<f32> =
        alone.iter().flat_map(|&x| [x, rng.pick(&[f32::NAN, 1e30, -99.0])]).collect();
    for (function, level) in
        FUNCTIONS.iter().flat_map(|f| SimdLevel::available().map(move |l| (f, l)))
    {
        let program = unary_program(function.op, DType::F32);
        let results = |xs: &[f32]| {
            run::<f32>(&program, level, &[View::new(xs, &[xs.len()]).unwrap()], xs.len())
        };
        for ((x, a), b) in alone.iter().zip(results(&alone)).zip(results(&mixed).iter().step_by(2))
        {
            assert_eq!(a.to_bits(), b.to_bits(), "{}({x}) at {level}", function.op);
        }
    }
}

#[test]
fn f64_agrees_with_the_reference() {
    let inputs: Vec<f64> = edge_cases().into_iter().take(2500).map(f64::from).collect();
    let view = View::new(&inputs, &[inputs.len()]).unwrap();
    for Function { op, exact, .. } in FUNCTIONS {
        let program = unary_program(*op, DType::F64);
        for (&x, y) in
            inputs.iter().zip(run::<f64>(&program, SimdLevel::detect(), &[view], inputs.len()))
        {
            let expected = exact(x);
            let is_close = (y - expected).abs() <= 1e-12 * expected.abs() + 1e-300;
            assert!(
                y == expected || is_close || (y.is_nan() && expected.is_nan()),
                "{op}({x}) = {y}"
            );
        }
    }
}

/// Each result must be the rounding of a value within the `f32` bound of the exact one.
fn check_all_inputs<T: Element + Into<f64>>() {
    let bits: Vec<u16> = (0..=u16::MAX).collect();
    let inputs: &[T] = bytemuck::cast_slice(&bits);
    let wide: Vec<f64> = inputs.iter().map(|&x| x.into()).collect();
    let results = |op, level| {
        let view = View::new(inputs, &[inputs.len()]).unwrap();
        (unary_program(op, T::DTYPE), level, view)
    };
    for Function { op, exact, bounds } in FUNCTIONS {
        let exact: Vec<f64> = wide.iter().map(|&x| exact(x)).collect();
        let round = |value: f64| Scalar::from(value).cast(T::DTYPE).to_f64();
        let nearest: Vec<f64> = exact.iter().map(|&value| round(value)).collect();
        for (program, level, view) in SimdLevel::available().map(|level| results(*op, level)) {
            for (i, y) in run::<T>(&program, level, &[view], inputs.len()).into_iter().enumerate() {
                let y = wide[usize::from(bytemuck::cast::<T, u16>(y))];
                if y.to_bits() == nearest[i].to_bits() || (y.is_nan() && exact[i].is_nan()) {
                    continue;
                }
                let slack = bounds.relative * exact[i].abs().max(f32::MIN_POSITIVE.into());
                let allowed = [exact[i] - slack, exact[i] + slack].map(|end| round(end).to_bits());
                let is_allowed = exact[i] != 0.0 && allowed.contains(&y.to_bits());
                assert!(is_allowed, "{op}({}) = {y}, not {}, at {level}", wide[i], exact[i]);
            }
        }
    }
    let predicates = [f64::is_finite, f64::is_infinite, f64::is_nan];
    for (op, holds) in
        [UnaryOp::IsFinite, UnaryOp::IsInf, UnaryOp::IsNan].into_iter().zip(predicates)
    {
        for (program, level, view) in SimdLevel::available().map(|level| results(op, level)) {
            let answers = run::<kernels::Bool>(&program, level, &[view], inputs.len());
            assert!(answers.iter().zip(&wide).all(|(answer, &x)| answer.get() == holds(x)), "{op}");
        }
    }
}

#[test]
fn f16_is_right_on_all_inputs() {
    check_all_inputs::<f16>();
}

#[test]
fn bf16_is_right_on_all_inputs() {
    check_all_inputs::<bf16>();
}
