//! Softmax outputs, batch norms, dropout and 16-bit weights, as a framework trains and saves them.

use ir::onnx::Shapes;
use ir::{
    Array, Builder, DType, Graph, Loss, Model, Optimizer, Result, Runner, RunnerOptions,
    SessionOptions, Trainer, Training,
};

use crate::onnx::wire::{FLOAT, graph, model, node, port};
use crate::support::{each_target, floats};

fn trainer(graph: &Graph, loss: Loss, rate: f64) -> Result<Trainer> {
    Trainer::new(graph, &Training::new(loss, Optimizer::sgd(rate)), &SessionOptions::new())
}

#[track_caller]
fn assert_near(found: &[f64], wanted: &[f64]) {
    assert!(
        found.len() == wanted.len() && found.iter().zip(wanted).all(|(x, y)| (x - y).abs() < 1e-4),
        "{found:?} is not {wanted:?}"
    );
}

#[test]
fn cross_entropy_of_probabilities_is_that_of_their_logits() -> Result<()> {
    let endings: [&[&str]; 3] = [
        &["p = Softmax(logits)"],
        &["q = Softmax(logits)", "p = Clip(q, least)"],
        &["e = Exp(logits)", "sum = ReduceSum(e)", "p = Div(e, sum)"],
    ];
    for ending in endings {
        let nodes = [&["logits = Add(x, w)"], ending, &["y = Flatten(p)"]].concat();
        let main =
            graph(&[port("x", FLOAT, "1 1 2")], &Vec::from_iter(nodes.into_iter().map(node)), "y");
        let main = main.initialised("w", &floats(&[2], &[0.0, 3f32.ln()]));
        let model = Model::from_bytes(model(17, main.initialised("least", &floats(&[], &[1e-7]))))?;
        let mut trainer = trainer(&model.graph(&Shapes::new())?, Loss::cross_entropy(), 1.0)?;
        let step = trainer.step(&[
            ("x", &floats(&[1, 1, 2], &[0.0; 2])),
            ("labels", &Array::from_vec(&[1], vec![0i64])?),
        ])?;
        assert_near(&[step.loss()], &[4f64.ln()]);
        assert_near(&trainer.read_weight("w")?.to_f64(), &[0.75, 3f64.ln() - 0.75]);
    }
    Ok(())
}

/// One channel of batch norm in training mode, and then dropout in training mode if `dropout` is above 0.
fn normaliser(batch: &str, producer: &str, dropout: f32) -> Result<Model> {
    let norm =
        node("n, new_mean, new_variance = BatchNormalization(x, weight, bias, mean, variance)");
    let norm =
        norm.with_int("training_mode", 1).with_float("momentum", 0.75).with_float("epsilon", 0.0);
    let mut main =
        graph(&[port("x", FLOAT, batch)], &[norm, node("y = Dropout(n, ratio, on)")], "y new_mean");
    for (name, value) in [("weight", 1.0), ("bias", 0.0), ("mean", 0.0), ("variance", 1.0)] {
        main = main.initialised(name, &floats(&[1], &[value]));
    }
    let on = Array::from_vec(&[], vec![ir::formats::Bool::from(true)])?;
    let main = main.initialised("ratio", &floats(&[], &[dropout])).initialised("on", &on);
    Model::from_bytes(model(15, main).bytes(2, producer))
}

#[test]
fn a_short_batch_has_its_own_statistics_and_they_are_tracked() -> Result<()> {
    let (x, labels) = (floats(&[2, 1], &[1.0, 5.0]), floats(&[2, 1], &[0.0, 0.0]));
    let cases = [("n 1", "", 4.0, false), ("4 1", "pytorch", 8.0, true)];
    for ((batch, producer, variance, accumulates), options) in cases.into_iter().zip(each_target())
    {
        let graph = normaliser(batch, producer, 0.0)?.graph(&Shapes::new().shape("x", [4, 1]))?;
        let training =
            Training::new(Loss::squared_error(), Optimizer::sgd(0.25)).accumulate(accumulates);
        let mut trainer = Trainer::new(&graph, &training, &options)?;
        assert_near(&[trainer.step(&[("x", &x), ("labels", &labels)])?.loss()], &[1.0]);
        let weights = trainer.trained_weights()?;
        let found = ["weight", "mean", "variance"].map(|name| weights[name].to_f64()[0]);
        assert_near(&found, &[0.5, 0.25 * 3.0, 0.75 + 0.25 * variance]);
    }
    Ok(())
}

#[test]
fn a_graph_that_mixes_samples_and_has_one_size_refuses_a_short_batch() -> Result<()> {
    let mut b = Builder::new();
    let (x, w) = (b.input("x", DType::F32, [4, 1])?, b.weight("w", floats(&[1], &[1.0]))?);
    let turned = b.mul(x, w).and_then(|it| b.transpose(it))?;
    b.softmax(turned, 1).and_then(|it| b.reshape(it, [4, 1])).and_then(|y| b.output("y", y))?;
    let error = trainer(&b.finish()?, Loss::l1_norm(), 0.1)?.check_batch_size(3).unwrap_err();
    assert!(error.to_string().contains("mixes samples, so a run needs all 4"), "{error}");
    Ok(())
}

#[test]
fn padding_is_tried_where_no_rule_follows_the_samples() -> Result<()> {
    // Both cut the samples apart and join them again, but one order moves each to the next row.
    for (parts, mixes) in [([0..3, 3..4], false), ([3..4, 0..3], true)] {
        let mut b = Builder::new();
        let (x, w) = (b.input("x", DType::F32, [4, 1])?, b.weight("w", floats(&[1], &[1.0]))?);
        let [first, second] = parts.map(|part| b.slice(x, 0, part));
        b.concat(&[first?, second?], 0)
            .and_then(|it| b.mul(it, w))
            .and_then(|y| b.output("y", y))?;
        let mut trainer = trainer(&b.finish()?, Loss::l1_norm(), 0.1)?;
        assert_eq!(trainer.check_batch_size(2).is_err(), mixes);
        match trainer.step(&[("x", &floats(&[2, 1], &[1.0, 5.0]))]) {
            Ok(step) => assert!(!mixes && step.loss() == 3.0),
            Err(error) => assert!(mixes && error.to_string().contains("mixes samples"), "{error}"),
        }
    }
    Ok(())
}

#[test]
fn statistics_that_the_graph_computes_get_a_gradient() -> Result<()> {
    let nodes = [
        node("mean = Neg(shift)"),
        node("variance = Mul(spread, spread)"),
        node("y = BatchNormalization(x, one, one, mean, variance)").with_float("epsilon", 0.0),
    ];
    let main = [("one", 1.0), ("shift", 1.0), ("spread", 2.0)].into_iter();
    let main = main.fold(graph(&[port("x", FLOAT, "1 1")], &nodes, "y"), |g, it| {
        g.initialised(it.0, &floats(&[1], &[it.1]))
    });
    let mut trainer =
        trainer(&Model::from_bytes(model(15, main))?.graph(&Shapes::new())?, Loss::output(), 1.0)?;
    trainer.step(&[("x", &floats(&[1, 1], &[2.0]))])?;
    // The output is (2 + shift) / spread + 1.
    let found = ["shift", "spread"].map(|name| trainer.read_weight(name).unwrap().to_f64()[0]);
    assert_near(&found, &[1.0 - 0.5, 2.0 + 0.75]);
    Ok(())
}

#[test]
fn a_model_in_training_mode_is_saved_for_inference() -> Result<()> {
    let (model, folder) = (normaliser("n 1", "", 0.5)?, tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.onnx");
    model.save(&path, &[("mean", &floats(&[1], &[1.0])), ("variance", &floats(&[1], &[4.0]))])?;
    let outputs = Runner::new(&Model::load(path)?, &RunnerOptions::new())?
        .run(&[("x", &floats(&[32, 1], &[7.0; 32]))])?;
    assert_eq!((outputs["y"].to_f64(), outputs["new_mean"].to_f64()), (vec![3.0; 32], vec![1.0]));
    Ok(())
}

#[test]
fn a_half_weight_that_overflows_is_not_saved() -> Result<()> {
    let mut b = Builder::new();
    let (x, w) = (
        b.input("x", DType::F16, [1])?,
        b.weight("w", floats(&[1], &[-60000.0]).convert(DType::F16)?)?,
    );
    b.mul(x, w).and_then(|y| b.output("y", y))?;
    let training = Training::new(Loss::output(), Optimizer::sgd(1e4)).loss_scale(1.0);
    let mut trainer = Trainer::new(&b.finish()?, &training, &SessionOptions::new())?;
    trainer.step(&[("x", &floats(&[1], &[1.0]))])?;
    assert_eq!(trainer.read_weight("w")?.to_f64(), [-70000.0]);
    assert!(
        trainer.trained_weights().unwrap_err().to_string().contains("too large for its type f16")
    );
    Ok(())
}
