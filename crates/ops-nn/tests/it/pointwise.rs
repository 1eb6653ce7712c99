use std::f64::consts::PI;

use ops_elementwise::{Expr, map};
use ops_nn::{self as nn, Activation};
use tilegraph::{DType, Target};

use crate::case::{Case, Outcome, cramped, for_cases};

type Function = fn(f64) -> f64;

const FUNCTIONS: [(Activation, Function); 11] = [
    (Activation::Relu, |x| x.max(0.0)),
    (Activation::LeakyRelu(0.125), |x| x.max(x / 8.0)),
    (Activation::Elu(1.5), |x| if x > 0.0 { x } else { 1.5 * x.exp_m1() }),
    (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Activation::HardSigmoid, |x| (0.2 * x + 0.5).clamp(0.0, 1.0)),
    (Activation::Tanh, f64::tanh),
    (Activation::Swish, |x| x / (1.0 + (-x).exp())),
    (Activation::HardSwish, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    (Activation::Softplus, |x| x.exp().ln_1p()),
    (Activation::GeluErf, |x| x * normal_distribution(x)),
    (Activation::GeluTanh, |x| {
        0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    }),
];

/// By a series that has only terms of one sign.
fn normal_distribution(x: f64) -> f64 {
    let terms = (0..90).scan(1.0 / x, |term, n| {
        *term *= x * x / f64::from(2 * n + 1);
        Some(*term)
    });
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

#[test]
fn activations_and_their_gradients() {
    for_cases(24, |case| {
        let mut values = case.values(21, 5.0);
        // Finite differences are no slope at a corner.
        values.iter_mut().filter(|x| [0.0, 2.5, 3.0].contains(&x.abs())).for_each(|x| *x = 1.0);
        let (x, (grad, weights)) =
            (case.tensor(case.dtype, &[3, 7], &values), case.random(&[3, 7], 1.0));
        for (function, reference) in FUNCTIONS {
            case.program = tilegraph::Sequence::new();
            let copy = case.tensor(case.dtype, &[3, 7], &values);
            let (graph, program) = (&mut case.graph, &mut case.program);
            let y = nn::activation(graph, function, &x, program, "y")?;
            nn::activation_in_place(graph, function, &copy, program, "in_place")?;
            let x_grad = nn::activation_grad(graph, function, &x, &grad, program, "grad")?;
            let from_output = match function.grad_expr_from_output(
                &Expr::input(0),
                &Expr::input(1),
                case.dtype,
            ) {
                Some(expr) => map(graph, &expr, &[&y, &grad], program, "from_output")?,
                None => x_grad.clone(),
            };
            let [y, copy, grads @ ..] = case.run([&y, &copy, &x_grad, &from_output])?;
            let (name, reference) = (format!("{function:?}"), |x: &[f64]| {
                Vec::from_iter(x.iter().copied().map(reference))
            });
            assert_eq!(y, copy);
            case.assert_close(&name, &y, &reference(&values));
            for grad in grads {
                case.assert_gradient(&name, (&grad, 1.0), (&values, &weights), reference);
            }
        }
        Ok(())
    });
}

#[test]
fn saturation_gives_no_nan() -> Outcome {
    for dtype in [DType::F32, DType::F64] {
        let mut case = Case::new(Target::host(), dtype, 0);
        let x = case.tensor(dtype, &[4], &[f64::NEG_INFINITY, -1e30, 1e30, f64::INFINITY]);
        let ones = case.tensor(dtype, &[4], &[1.0; 4]);
        for (function, reference) in FUNCTIONS {
            let y = nn::activation(&mut case.graph, function, &x, &mut case.program, "y")?;
            let grad =
                nn::activation_grad(&mut case.graph, function, &x, &ones, &mut case.program, "g")?;
            let [y, grad] = case.run([&y, &grad])?;
            assert!(!y.iter().any(|y| y.is_nan()), "{function:?}: {y:?}");
            let left = if let Activation::LeakyRelu(slope) = function { slope } else { 0.0 };
            let right = f64::from(reference(5.0) > 2.0);
            assert_eq!(grad, [left, left, right, right], "{function:?}");
        }
    }
    Ok(())
}

#[test]
fn dropout_depends_on_the_seed_and_stream_alone() -> Outcome {
    let mut masks = Vec::new();
    let cases = [
        (Target::host(), DType::F32, 1),
        (cramped(), DType::F16, 1),
        (Target::host(), DType::F64, 2),
    ];
    for (number, (target, dtype, stream)) in cases.into_iter().enumerate() {
        let (mut case, shape) = (Case::new(target, dtype, number), [40, 100]);
        let (x, grad) =
            (case.tensor(dtype, &shape, &[3.0; 4000]), case.tensor(dtype, &shape, &[6.0; 4000]));
        let (seed, stream) = (case.integers(&[], &[7]), case.integers(&[1], &[stream]));
        let (graph, program) = (&mut case.graph, &mut case.program);
        let y = nn::dropout(graph, &x, &seed, &stream, 0.25, program, "y")?;
        let x_grad = nn::dropout_grad(graph, &grad, &seed, &stream, 0.25, program, "grad")?;
        let all = nn::dropout(graph, &x, &seed, &stream, 0.0, program, "all")?;
        let none = nn::dropout(graph, &x, &seed, &stream, 1.0, program, "none")?;
        nn::dropout_in_place(graph, &x, &seed, &stream, 0.25, program, "in_place")?;
        let [y, x_grad, all, none, x] = case.run([&y, &x_grad, &all, &none, &x])?;
        assert_eq!((all, none, &x), (vec![3.0; 4000], vec![0.0; 4000], &y));
        assert!(
            y.iter().zip(x_grad).all(|(&y, grad)| [(0.0, 0.0), (4.0, 8.0)].contains(&(y, grad)))
        );
        // Four standard deviations.
        assert!(y.iter().filter(|&&y| y == 0.0).count().abs_diff(1000) < 110);
        masks.push(y);
    }
    assert_eq!(masks[0], masks[1]);
    assert_ne!(masks[0], masks[2]);
    Ok(())
}
