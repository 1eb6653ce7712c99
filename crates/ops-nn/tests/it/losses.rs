use ops_nn::{self as nn, CrossEntropyOptions, Reduction};

use crate::case::{Case, for_cases, log_softmax, rows_along};

const REDUCTIONS: [Reduction; 3] = [Reduction::Mean, Reduction::Sum, Reduction::None];

/// Reduces the terms, of which the absent ones are dead or ignored.
fn reduce(reduction: Reduction, terms: impl Iterator<Item = Option<f64>>) -> Vec<f64> {
    let terms = Vec::from_iter(terms);
    let (sum, count) = (terms.iter().flatten().sum::<f64>(), terms.iter().flatten().count());
    match reduction {
        Reduction::Mean => vec![sum / count as f64],
        Reduction::Sum => vec![sum],
        _ => terms.iter().map(|term| term.unwrap_or(0.0)).collect(),
    }
}

/// The size of a term's gradient, and the shape of the loss.
fn scale_and_shape(reduction: Reduction, shape: &[usize]) -> (f64, &[usize]) {
    match reduction {
        Reduction::Mean => (1.0 / shape.iter().product::<usize>() as f64, &[]),
        Reduction::Sum => (1.0, &[]),
        _ => (1.0, shape),
    }
}

fn maybe_shorten(case: &mut Case, tensor: &mut tilegraph::Tensor) -> usize {
    let mut live = tensor.shape()[0];
    if case.flip() {
        live = 1 + case.below(live);
        *tensor = case.shorten(tensor, 0, live);
    }
    live
}

#[test]
fn distances_and_their_gradients() {
    for_cases(36, |case| {
        let (shape, reduction) = ([1 + case.below(5), 1 + case.below(40)], case.pick(&REDUCTIONS));
        let ((mut x, values), (target, targets)) =
            (case.random(&shape, 2.0), case.random(&shape[1..], 2.0));
        let live = maybe_shorten(case, &mut x) * shape[1];
        let (floor, loss_shape) = scale_and_shape(reduction, &shape);
        let (grad, weights) = case.random(loss_shape, 2.0);
        let (graph, program) = (&mut case.graph, &mut case.program);
        let l1 = nn::l1_loss(graph, &x, &target, reduction, program, "l1")?;
        let l2 = nn::squared_error_loss(graph, &x, &target, reduction, program, "l2")?;
        let l1_grad = nn::l1_loss_grad(graph, &x, &target, &grad, reduction, program, "g1")?;
        let l2_grad =
            nn::squared_error_loss_grad(graph, &x, &target, &grad, reduction, program, "g2")?;
        let [l1, l2, l1_grad, l2_grad] = case.run([&l1, &l2, &l1_grad, &l2_grad])?;

        for (loss, grad, power) in [(l1, l1_grad, 1), (l2, l2_grad, 2)] {
            let reference = |x: &[f64]| {
                let term = |at: usize| (x[at] - targets[at % shape[1]]).abs().powi(power);
                reduce(reduction, (0..x.len()).map(|at| (at < live).then(|| term(at))))
            };
            case.assert_close("the loss", &loss, &reference(&values));
            case.assert_gradient("the gradient", (&grad, floor), (&values, &weights), reference);
        }
        Ok(())
    });
}

#[test]
fn numbers_serve_as_target_and_gradient() {
    for_cases(4, |case| {
        let x = case.tensor(case.dtype, &[4], &[-3.0, 0.0, 1.0, 4.0]);
        let (graph, program) = (&mut case.graph, &mut case.program);
        let loss = nn::l1_loss(graph, &x, 0.0, Reduction::Mean, program, "loss")?;
        let grad = nn::l1_loss_grad(graph, &x, 0, 2.0, Reduction::Mean, program, "grad")?;
        assert_eq!(case.run([&loss, &grad])?, [vec![2.0], vec![-0.5, 0.0, 0.5, 0.5]]);
        Ok(())
    });
}

#[test]
fn cross_entropy_and_its_gradient() {
    for_cases(60, |case| {
        let (classes, dim, reduction) =
            (case.pick(&[1, 10, 300]), 1 + case.below(2), case.pick(&REDUCTIONS));
        let outer = [1 + case.below(4), 1 + case.below(3)];
        let mut shape = outer.to_vec();
        shape.insert(dim, classes);
        let ignores = case.flip();
        let mut label =
            |row| if ignores && row % 3 == 1 { -100 } else { case.below(classes) as i64 };
        let numbers = Vec::from_iter((0..outer[0] * outer[1]).map(&mut label));
        let ((mut logits, values), mut labels) =
            (case.random(&shape, 5.0), case.integers(&outer, &numbers));
        let live =
            maybe_shorten(case, &mut logits).min(maybe_shorten(case, &mut labels)) * outer[1];
        let (floor, loss_shape) = scale_and_shape(reduction, &outer);
        let (grad, weights) = case.random(loss_shape, 2.0);

        let mut options = CrossEntropyOptions::new().class_dim(dim);
        if ignores {
            options = options.ignore_label(-100);
        }
        let (graph, program) = (&mut case.graph, &mut case.program);
        let loss = nn::cross_entropy_loss_with(
            graph, &logits, &labels, reduction, &options, program, "loss",
        )?;
        let grad = nn::cross_entropy_loss_grad_with(
            graph, &logits, &labels, &grad, reduction, &options, program, "grad",
        )?;
        let [loss, grad] = case.run([&loss, &grad])?;

        let rows = rows_along(&shape, dim);
        let reference = |x: &[f64]| {
            let log = log_softmax(x, &rows);
            let term = |row: usize| Some(-log[rows[row][usize::try_from(numbers[row]).ok()?]]);
            reduce(reduction, (0..rows.len()).map(|row| term(row).filter(|_| row < live)))
        };
        case.assert_close("the loss", &loss, &reference(&values));
        case.assert_gradient("the gradient", (&grad, floor), (&values, &weights), reference);
        // Random positions seldom hit the class, but with it each row's gradient sums to zero.
        let sums =
            Vec::from_iter(rows.iter().map(|row| row.iter().map(|&at| grad[at]).sum::<f64>()));
        case.assert_within("a row's sum", &sums, &vec![0.0; rows.len()], case.precision(), 8.0);
        Ok(())
    });
}

#[test]
fn a_batch_that_is_all_ignored_has_no_mean_and_no_gradient() {
    for_cases(4, |case| {
        let ((logits, _), labels) = (case.random(&[2, 3], 1.0), case.integers(&[2], &[1, 1]));
        let (graph, program, mean) = (&mut case.graph, &mut case.program, Reduction::Mean);
        let options = CrossEntropyOptions::new().ignore_label(1);
        let loss =
            nn::cross_entropy_loss_with(graph, &logits, &labels, mean, &options, program, "loss")?;
        let grad = nn::cross_entropy_loss_grad_with(
            graph, &logits, &labels, 1.0, mean, &options, program, "grad",
        )?;
        let [loss, grad] = case.run([&loss, &grad])?;
        assert!(loss[0].is_nan());
        assert_eq!(grad, [0.0; 6]);
        Ok(())
    });
}
