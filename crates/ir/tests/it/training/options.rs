//! Frozen, pruned and 16-bit weights, dropout, schedules and the order of the data.

use std::collections::BTreeSet;

use ir::{
    Array, Builder, DType, DataOrder, Fetch, Loss, Optimizer, Result, Schedule, SessionOptions,
    Trainer, Training,
};

use super::optimizers::optimizers;
use super::reference::{BATCHES, Model, PLAIN, Reference, Rule, array, integers, numbers, step};
use crate::support::{each_target, floats};

fn classifying(optimizer: Optimizer) -> Training {
    Training::new(Loss::cross_entropy(), optimizer)
}

#[test]
fn a_step_has_named_gradients_and_one_update_for_each_weight() -> Result<()> {
    let mut b = Builder::new();
    let a = b.weight("A", floats(&[1, 2], &[1.0, 2.0]))?;
    let matrix = b.weight("B", floats(&[2, 2], &[1.0, 0.0, 1.0, -1.0]))?;
    let hidden = b.matmul(a, matrix)?;
    b.name("X0", hidden)?;
    let y = b.matmul(hidden, matrix)?;
    b.output("X1", y)?;
    let training = Training::new(Loss::l1_norm().scale(2.0), Optimizer::sgd(0.5));
    let options = SessionOptions::new().fetch("X1", Fetch::All).fetch("B.grad", Fetch::All);
    let mut trainer = Trainer::new(&b.finish()?, &training, &options)?;
    let step = trainer.step(&[])?;
    let outputs = step.outputs().unwrap();
    assert_eq!((step.loss(), &outputs["X1"]), (3.0, &floats(&[1, 2], &[1.0, 2.0])));
    assert_eq!(outputs["B.grad"], floats(&[2, 2], &[4.0, 3.0, 0.0, -2.0]));
    assert_eq!(trainer.read_weight("B")?, floats(&[2, 2], &[-1.0, -1.5, 1.0, 0.0]));
    Ok(())
}

#[test]
fn a_table_has_no_dense_gradient() -> Result<()> {
    let (rows, width) = (20_000, 16);
    let mut b = Builder::new();
    let tokens = b.input("tokens", DType::I32, [2, 3])?;
    let table = b.weight("table", ir::Data::zeros(DType::F32, [rows, width]))?;
    let first = b.gather(table, tokens, 0)?;
    let others = b.constant(integers(&[5, 6, 5]))?;
    let second = b.gather(table, others, 0)?;
    let y = b.add(first, second)?;
    b.output("y", y)?;
    let graph = b.finish()?;
    for optimizer in [Optimizer::sgd(0.1), Optimizer::adamw(0.1)] {
        let training = Training::new(Loss::output(), optimizer).clip_norm(9.0);
        let mut trainer = Trainer::new(&graph, &training, &SessionOptions::new())?;
        let listing = trainer.session().graph().to_string();
        let results = listing.lines().filter_map(|line| line.split_once(" = "));
        let tables = results.filter(|(outputs, _)| outputs.contains("[20000, 16]"));
        assert!(tables.map(|(_, node)| node.contains("RowsUpdate")).eq([true]), "{listing}");
        trainer.step(&[("tokens", &Array::from_vec(&[2, 3], vec![9, 5, 9, 0, 9, -1])?)])?;
        let table = trainer.read_weight("table")?.to_f64();
        let moved = Vec::from_iter((0..rows).filter(|row| table[row * width] != 0.0));
        assert_eq!(moved, [0, 5, 6, 9, rows - 1]);
    }
    Ok(())
}

#[test]
fn frozen_weights_stay_and_have_no_state() -> Result<()> {
    let model = Model::new(false);
    let training = classifying(Optimizer::adamw(0.1)).freeze("t*e").freeze("ia");
    let mut trainer =
        Trainer::new(&model.graph(DType::F64, 4)?, &training, &SessionOptions::new())?;
    let state = Vec::from_iter(trainer.state().map(|tensor| tensor.0));
    assert_eq!(state, ["matrix", "matrix.first_moment", "matrix.second_moment"]);
    step(&mut trainer, BATCHES[0])?;
    let mut reference = Reference::new(&model, Rule::AdamW);
    reference.update(&model.gradients(|model| model.cross_entropy(BATCHES[0])), 0.1, 0.01);
    let mut expected = model;
    expected.weights[1].clone_from(&reference.model.weights[1]);
    expected.assert_matches(&mut trainer, 1e-8, "frozen");
    Ok(())
}

#[test]
fn pruned_weights_keep_their_zeros() -> Result<()> {
    let mut model = Model::new(false);
    model.weights.iter_mut().flatten().step_by(2).for_each(|weight| *weight = 0.0);
    for (options, (optimizer, rule, decay)) in each_target().iter().cycle().zip(optimizers()) {
        let training = classifying(optimizer).keep_pruned("table").keep_pruned("matrix");
        let mut trainer = Trainer::new(&model.graph(DType::F64, 4)?, &training, options)?;
        let mut reference = Reference::new(&model, rule);
        for batch in BATCHES {
            let mut gradients = reference.model.gradients(|model| model.cross_entropy(batch));
            let pairs = gradients[..2].iter_mut().flatten().zip(model.weights.concat());
            pairs.filter(|pair| pair.1 == 0.0).for_each(|pair| *pair.0 = 0.0);
            reference.update(&gradients, 0.1, decay);
            step(&mut trainer, batch)?;
        }
        reference.model.assert_matches(&mut trainer, 1e-7, &format!("{optimizer:?}"));
        assert!(
            trainer.read_weight("table")?.to_f64().iter().step_by(2).all(|&weight| weight == 0.0)
        );
    }
    Ok(())
}

#[test]
fn sixteen_bits_follow_full_precision() -> Result<()> {
    let ([host, tiles], model) = (each_target(), Model::new(false));
    let cases = [
        (&host, DType::F32, DType::F16, 2e-3),
        (&tiles, DType::F16, DType::F32, 2e-3),
        (&host, DType::F32, DType::BF16, 2e-2),
    ];
    for (options, stored, precision, tolerance) in cases {
        let training = classifying(Optimizer::sgd(0.5)).precision(precision);
        let mut trainer = Trainer::new(&model.graph(stored, 4)?, &training, options)?;
        let mut reference = Reference::new(&model, PLAIN);
        for batch in BATCHES {
            assert!(!step(&mut trainer, batch)?.was_skipped());
            reference.update(&reference.model.gradients(|it| it.cross_entropy(batch)), 0.5, 0.0);
        }
        reference.model.assert_matches(&mut trainer, tolerance, &format!("{stored} {precision}"));
        assert!(trainer.session().graph().to_string().contains("f16[4, 7]"));
        assert!(trainer.trained_weights()?.iter().all(|weight| weight.1.dtype() == stored));
    }
    Ok(())
}

#[test]
fn master_weights_and_the_loss_scale_keep_what_half_would_lose() -> Result<()> {
    let mut b = Builder::new();
    let w = b.weight("w", floats(&[1], &[1.0]).convert(DType::F16)?)?;
    let y = b.scale(w, 2.0)?;
    b.output("y", y)?;
    let graph = b.finish()?;
    // The gradient is under the least half, and each change is under half's spacing at 1.
    let training = Training::new(Loss::l1_norm().scale(1e-8), Optimizer::sgd(5e3));
    for (training, expected) in [(training.clone(), 0.999), (training.loss_scale(1.0), 1.0)] {
        let mut trainer = Trainer::new(&graph, &training, &SessionOptions::new())?;
        (0..10).try_for_each(|_| trainer.step(&[]).map(drop))?;
        assert!((trainer.read_weight("w")?.to_f64()[0] - expected).abs() < 2e-6);
    }
    Ok(())
}

#[test]
fn a_step_that_overflows_changes_nothing_but_the_scale() -> Result<()> {
    let graph = Model::new(false).graph(DType::F32, 4)?;
    for (number, (optimizer, ..)) in optimizers().into_iter().enumerate() {
        let training = classifying(optimizer).precision(DType::F16).accumulate(number % 3 == 2);
        let new =
            |scale| Trainer::new(&graph, &training.clone().loss_scale(scale), &<_>::default());
        let (mut trainer, mut skipped) = (new(f64::from(1 << 22))?, 0);
        while step(&mut trainer, BATCHES[0])?.was_skipped() {
            skipped += 1;
        }
        let mut progress = trainer.progress();
        assert!(skipped > 0 && (progress.steps, progress.updates) == (skipped + 1, 1));
        assert_eq!(progress.loss_scale, f64::from(1 << (22 - skipped)));
        let mut direct = new(progress.loss_scale)?;
        step(&mut direct, BATCHES[0])?;
        for name in Vec::from_iter(trainer.state().map(|tensor| tensor.0.to_owned())) {
            assert_eq!(
                trainer.read_weight(&name)?,
                direct.read_weight(&name)?,
                "{optimizer:?}: {name}"
            );
        }

        (progress.steps, progress.steps_at_scale, progress.loss_scale) = (5000, 1999, 4.0);
        trainer.set_progress(progress)?;
        step(&mut trainer, BATCHES[1])?;
        assert_eq!(trainer.progress().loss_scale, 8.0);
    }
    Ok(())
}

#[test]
fn dropout_follows_the_seed_and_the_step() -> Result<()> {
    let mut b = Builder::new();
    let w = b.weight("w", floats(&[256], &[0.0; 256]))?;
    let y = b.dropout(w, 0.5)?;
    b.output("y", y)?;
    let (graph, training) = (b.finish()?, Training::new(Loss::output(), Optimizer::sgd(128.0)));
    // A step takes 1 from each weight that it keeps.
    let after_two_steps = |training: Training| -> Result<Vec<f64>> {
        let mut trainer = Trainer::new(&graph, &training, &SessionOptions::new())?;
        (0..2).try_for_each(|_| trainer.step(&[]).map(drop))?;
        Ok(trainer.read_weight("w")?.to_f64())
    };
    let weights = after_two_steps(training.clone())?;
    let kept = |times: f64| weights.iter().filter(|&&weight| weight == -times).count();
    assert_eq!(kept(0.0) + kept(1.0) + kept(2.0), 256);
    assert!((96..160).contains(&kept(1.0)) && (32..96).contains(&kept(2.0)));
    assert_eq!(weights, after_two_steps(training.clone().seed(0))?);
    assert_ne!(weights, after_two_steps(training.clone().seed(1))?);
    assert_eq!(after_two_steps(training.dropout(false))?, [-1.0; 256]);
    Ok(())
}

#[test]
fn a_cosine_schedule_rises_and_falls() {
    let shares = (0..7).map(|step| Schedule::cosine(5).warm_up(2).factor(step));
    let expected = [0.5, 1.0, 1.0, 0.75, 0.25, 0.0, 0.0];
    assert!(shares.zip(expected).all(|(share, expected)| (share - expected).abs() < 1e-12));
}

#[test]
fn each_shuffled_epoch_has_every_row_once_in_an_order_of_its_own() -> Result<()> {
    for samples in [1, 2, 7, 64, 65, 1000] {
        let mut orders = BTreeSet::new();
        for (seed, epoch) in [(0, 0), (0, 1), (1, 0)] {
            let order = DataOrder::new(samples, 6)?.shuffle(seed);
            let steps = epoch * order.steps_per_epoch()..(epoch + 1) * order.steps_per_epoch();
            let mut rows = Vec::from_iter(steps.flat_map(|step| order.rows(step)));
            orders.insert(rows.clone());
            rows.sort_unstable();
            assert!(rows.into_iter().eq(0..samples));
        }
        assert!(samples < 7 || orders.len() == 3);
    }
    // Each of 5 rows should come first in about 200 epochs of 1000.
    let order = DataOrder::new(5, 5)?.shuffle(3);
    let firsts = |row| (0..1000).filter(|&epoch| order.rows(epoch)[0] == row).count();
    assert!((0..5).all(|row| (150..250).contains(&firsts(row))));
    Ok(())
}

#[test]
fn rows_that_the_loss_never_reads_are_not_computed() -> Result<()> {
    let values =
        |seed, shape: &[usize]| array(DType::F64, shape, &numbers(seed, shape.iter().product()));
    // A second reader that wants other rows keeps what it reads whole.
    for (other_rows, whole_products) in [(1..3, 0), (0..2, 1)] {
        let mut b = Builder::new();
        let x = b.weight("x", values(1, &[2, 5, 3]))?;
        let (w, shift) =
            (b.weight("w", values(2, &[3, 3]))?, b.weight("shift", values(3, &[5, 1]))?);
        let gain = b.weight("gain", values(4, &[3]))?;
        let first = b.matmul(x, w)?;
        let shifted = b.mul(first, shift)?;
        let normed = b.layer_norm(shifted, gain, gain, 1e-2)?;
        let second = b.matmul(normed, w)?;
        let parts = [b.slice(second, 1, 1..3)?, b.slice(first, 1, other_rows)?];
        let y = b.mul(parts[0], parts[1])?;
        b.output("y", y)?;
        let (graph, training) = (b.finish()?, Training::new(Loss::output(), Optimizer::sgd(1.0)));
        let mut results = Vec::new();
        for (fusion, whole_products) in [(true, whole_products), (false, 2)] {
            let mut trainer =
                Trainer::new(&graph, &training, &SessionOptions::new().fusion(fusion))?;
            let listing = trainer.session().graph().to_string();
            let is_whole =
                |line: &&str| line.contains("[2, 5, 3] = MatMul") && !line.contains("Grad");
            assert_eq!(listing.lines().filter(is_whole).count(), whole_products, "{listing}");
            trainer.step(&[])?;
            results.push(Vec::from_iter(
                trainer.trained_weights()?.iter().flat_map(|it| it.1.to_f64()),
            ));
        }
        assert!(results[0].iter().zip(&results[1]).all(|(x, y)| (x - y).abs() < 1e-12));
    }
    Ok(())
}
