//! Fusion around autodiff and the optimiser.

use ir::{Array, Graph, Loss, Optimizer, Result, SessionOptions, Trainer, Training};

use super::{assert_near, graph_of, input, noise, weight};
use crate::support::each_target;

/// The weights after two steps of plain SGD, and the step's listing.
fn trained(graph: &Graph, options: &SessionOptions) -> Result<(Vec<f64>, String)> {
    let training = Training::new(Loss::l1_norm().scale(0.1), Optimizer::sgd(0.05));
    let mut trainer = Trainer::new(graph, &training, options)?;
    let x: Array = noise(graph.inputs().next().unwrap().1.shape(), 1);
    let mut weights = Vec::new();
    trainer.step(&[("x", &x)])?;
    trainer.step(&[("x", &x)])?;
    for (name, _) in graph.weights() {
        weights.extend(trainer.read_weight(name)?.to_f64());
    }
    Ok((weights, trainer.session().graph().to_string()))
}

/// Returns the host's listing.
fn check(graph: &Graph, tolerance: f64) -> String {
    let [host, _] = each_target().map(|options| {
        let (found, listing) = trained(graph, &options).unwrap();
        assert_near(
            &found,
            &trained(graph, &options.fusion(false)).unwrap().0,
            tolerance,
            &listing,
        );
        listing
    });
    host
}

#[test]
fn sgd_is_the_epilogue_of_its_gradient_with_the_same_bits() {
    let graph = graph_of(|b| {
        let mut x = input(b, "x", &[9, 21])?;
        for (name, shape) in [("first", [21, 70]), ("second", [70, 5])] {
            let (w, bias) =
                (weight(b, name, &shape)?, weight(b, &format!("{name}.b"), &shape[1..])?);
            x = b.matmul(x, w).and_then(|y| b.add(y, bias)).and_then(|y| b.relu(y))?;
        }
        Ok(x)
    });
    assert_eq!(check(&graph, 0.0).matches("RhsGrad lhs.T then {t0 = Descend").count(), 2);
}

#[test]
fn attention_is_trained_as_one_operator_unless_its_mask_is_trained() {
    for learns_mask in [false, true] {
        let graph = graph_of(|b| {
            let (x, w) = (input(b, "x", &[2, 5, 4])?, weight(b, "w", &[4, 4])?);
            let bias = noise(&[5, 5], 3);
            let bias = if learns_mask { b.weight("bias", bias) } else { b.constant(bias) }?;
            let x = b.matmul(x, w)?;
            let scores = b.transpose(x).and_then(|keys| b.matmul(x, keys))?;
            let weights = b.add(scores, bias).and_then(|scores| b.softmax(scores, 2))?;
            b.matmul(weights, x)
        });
        assert_eq!(check(&graph, 1e-5).contains("AttentionGrad"), !learns_mask);
    }
}
