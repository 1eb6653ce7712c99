use ops_nn::{self as nn, BatchNormOptions};
use tilegraph::{DType, Graph, Sequence, Target};

use crate::case::{Case, Outcome, for_cases};

const EPSILON: f64 = 1e-2;

/// The output, the means and the variances, where each run of `inner` elements is of one channel.
fn reference(
    [x, scale, bias]: [&[f64]; 3],
    inner: usize,
    given: Option<[&[f64]; 2]>,
) -> [Vec<f64>; 3] {
    let channel = |at: usize| at / inner % scale.len();
    let average = |term: &dyn Fn(usize) -> f64| {
        let count = (x.len() / scale.len()).max(1) as f64;
        let mut averages = vec![0.0; scale.len()];
        (0..x.len()).for_each(|at| averages[channel(at)] += term(at) / count);
        averages
    };
    let mean = given.map_or_else(|| average(&|at| x[at]), |given| given[0].into());
    let squares = |at: usize| (x[at] - mean[channel(at)]).powi(2);
    let variance = given.map_or_else(|| average(&squares), |given| given[1].into());
    let y = (0..x.len())
        .map(|at| (at, channel(at)))
        .map(|(at, c)| (x[at] - mean[c]) / (variance[c] + EPSILON).sqrt() * scale[c] + bias[c]);
    [y.collect(), mean, variance]
}

#[test]
fn outputs_statistics_and_gradients() {
    for_cases(48, |case| {
        let mut shape = vec![case.pick(&[0, 3, 4, 9]), case.pick(&[1, 5])];
        shape.extend(case.pick(&[&[][..], &[7], &[3, 11]]));
        let (inner, channels) = (shape[2..].iter().product(), &shape[1..2]);
        let [(x, xs), (grad, grads)] = [(); 2].map(|()| case.random(&shape, 2.0));
        let [(scale, scales), (bias, biases), (mean, means), (_, signed)] =
            [(); 4].map(|()| case.random(channels, 1.0));
        let variances = Vec::from_iter(signed.into_iter().map(f64::abs));
        let variance = case.tensor(case.dtype, channels, &variances);
        let given = case.flip().then_some([&means[..], &variances]);
        let mut options = BatchNormOptions::new().epsilon(EPSILON);
        if given.is_some() {
            options = options.statistics(&mean, &variance);
        }

        let (g, p) = (&mut case.graph, &mut case.program);
        let y = nn::batch_norm(g, &x, &scale, &bias, &options, p, "y")?;
        let d = nn::batch_norm_grad(g, &x, &scale, &y.mean, &y.variance, &grad, &options, p, "d")?;
        let found = case.run([&y.output, &y.mean, &y.variance, &d.x, &d.scale, &d.bias])?;
        let operands = [&xs[..], &scales, &biases];
        for (i, expected) in reference(operands, inner, given).iter().enumerate() {
            case.assert_within(&format!("result {i}"), &found[i], expected, case.precision(), 1.0);
            let what = format!("gradient {i}");
            case.assert_gradient(&what, (&found[3 + i], 1.0), (operands[i], &grads), |moved| {
                let mut operands = operands;
                operands[i] = moved;
                let [y, ..] = reference(operands, inner, given);
                y
            });
        }
        Ok(())
    });
}

#[test]
fn given_statistics_allow_dead_rows() -> Outcome {
    let mut case = Case::new(Target::mk2(), DType::F32, 0);
    let x = case.tensor(DType::F32, &[3, 1], &[1.0, 3.0, f64::NAN]);
    let (x, one) = (case.shorten(&x, 0, 2), case.tensor(DType::F32, &[1], &[1.0]));
    let options = BatchNormOptions::new().epsilon(3.0).statistics(&one, &one);
    let (g, p) = (&mut case.graph, &mut case.program);
    let y = nn::batch_norm(g, &x, &one, &one, &options, p, "y")?;
    let d = nn::batch_norm_grad(g, &x, &one, &one, &one, &x.without_extents(), &options, p, "d")?;
    let found = case.run([&y.output, &d.x, &d.scale, &d.bias])?;
    assert_eq!(found, [&[1.0, 2.0, 0.0][..], &[0.5, 1.5, 0.0], &[3.0], &[4.0]]);
    Ok(())
}

#[test]
fn refusals_name_the_operands_and_add_nothing() -> Outcome {
    let (g, p) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let mut new = |dtype, shape: &[usize], name| g.add_mapped_variable(dtype, shape, name);
    let (x, row) = (&new(DType::F32, &[4, 6], "x")?, &new(DType::F32, &[6], "row")?);
    let (n, options) = (&new(DType::I32, &[], "n")?, BatchNormOptions::new);
    let errors = [
        nn::batch_norm(g, row, row, row, &options(), p, "op").err(),
        nn::batch_norm(g, x, row, x, &options(), p, "op").err(),
        nn::batch_norm(g, x, row, row, &options().epsilon(-1.0), p, "op").err(),
        nn::batch_norm(g, x, row, row, &options().statistics(row, n), p, "op").err(),
        nn::batch_norm(g, &x.with_extent(0, n)?, row, row, &options(), p, "op").err(),
        nn::batch_norm_grad(g, x, row, row, row, row, &options(), p, "op").err(),
    ];
    assert!(p.is_empty());
    insta::assert_snapshot!(errors.map(|error| error.expect("a refusal").to_string()).join("\n"));
    Ok(())
}
