//! Cross-entropies against their formulas, validation, and sums in parts.

use ir::{
    Array, Builder, DType, Data, Graph, Keep, Loss, Optimizer, Reduction, Result, Session,
    SessionOptions, Target, Trainer, Training, UnaryOp,
};

const ROWS: usize = 5;
const WEIGHTS: [f64; 3] = [0.5, 2.0, 1.25];

fn uniform(shape: &[usize], range: std::ops::Range<f64>, seed: u64) -> Array {
    Data::uniform(DType::F64, shape, range, seed).unwrap().load().unwrap().into_owned()
}

/// Two rows of `x + bias`, perhaps through a sigmoid.
fn shifted(ends_in_sigmoid: bool) -> Result<Graph> {
    let mut b = Builder::new();
    let (x, bias) =
        (b.input("x", DType::F64, [2, 3])?, b.weight("bias", Data::zeros(DType::F64, [3]))?);
    let y = b.add(x, bias)?;
    let y = if ends_in_sigmoid { b.unary(UnaryOp::Sigmoid, y)? } else { y };
    b.output("y", y)?;
    b.finish()
}

/// PyTorch's formulas, with a smoothing of 0.2.
fn by_formula(kind: usize, x: &[f64], labels: &[f64]) -> f64 {
    let (mut sum, mut divisor) = (0.0, 0.0);
    for (row, x) in x.chunks(3).enumerate().filter(|it| kind > 0 || labels[it.0] >= 0.0) {
        let total = x.iter().map(|it| it.exp()).sum::<f64>().ln();
        for (class, (x, weight)) in x.iter().zip(WEIGHTS).enumerate() {
            let label = if kind == 0 {
                f64::from(labels[row] == class as f64)
            } else {
                labels[3 * row + class]
            };
            let (present, p) = (0.8 * label + 0.1, 1.0 / (1.0 + (-x).exp()));
            sum -= match kind {
                2 => weight * present * p.ln() + (1.0 - present) * (1.0 - p).ln(),
                _ => weight * (0.8 * label + 0.2 / 3.0) * (x - total),
            };
            divisor += [weight * label, 1.0 / 3.0, 1.0][kind];
        }
    }
    sum / divisor
}

#[test]
fn smoothed_and_weighted_cross_entropies_follow_their_formulas_in_any_parts() -> Result<()> {
    let (x, soft) = (uniform(&[ROWS, 3], -3.0..3.0, 1), uniform(&[ROWS, 3], 0.0..1.0, 2));
    let hard = Array::from_slice(&[ROWS], &[2i64, 0, -100, 1, 1])?;
    let cases = [
        (Loss::cross_entropy(), &hard),
        (Loss::soft_cross_entropy(), &soft),
        (Loss::binary_cross_entropy(), &soft),
    ];
    for (kind, (loss, labels)) in cases.into_iter().enumerate() {
        let training =
            Training::new(loss.label_smoothing(0.2).class_weights(WEIGHTS), Optimizer::sgd(1.0))
                .accumulate(true);
        let at = |class: usize, shift: f64| {
            let x = x
                .to_f64()
                .into_iter()
                .enumerate()
                .map(|(at, it)| if at % 3 == class { it + shift } else { it });
            by_formula(kind, &Vec::from_iter(x), &labels.to_f64())
        };
        for target in [Target::host(), Target::mk2().with_tiles_per_chip(3)?] {
            let mut trainer = Trainer::new(
                &shifted(kind == 2)?,
                &training,
                &SessionOptions::new().target(target),
            )?;
            let batch = [("x", &x), ("labels", labels)];
            assert!((trainer.evaluate(&batch)?.loss() - at(0, 0.0)).abs() < 1e-12, "{kind}");
            assert!((trainer.step(&batch)?.loss() - at(0, 0.0)).abs() < 1e-12, "{kind}");
            for (class, bias) in trainer.read_weight("bias")?.to_f64().into_iter().enumerate() {
                assert!(
                    (bias + (at(class, 1e-6) - at(class, -1e-6)) / 2e-6).abs() < 1e-8,
                    "{kind}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn losses_refuse_what_does_not_suit_them() -> Result<()> {
    let new = |loss| {
        Trainer::new(
            &shifted(false)?,
            &Training::new(loss, Optimizer::sgd(1.0)),
            &SessionOptions::new(),
        )
    };
    let refusal = |loss| new(loss).unwrap_err().to_string();
    assert!(refusal(Loss::squared_error().label_smoothing(0.1)).contains("only a cross-entropy"));
    assert!(refusal(Loss::cross_entropy().label_smoothing(1.0)).contains("from 0 up to 1"));
    assert!(refusal(Loss::cross_entropy().class_weights([1.0, 2.0])).contains("2 class weights"));
    let x = Array::from_slice(&[2, 3], &[0.0, 1.0, 0.0, 0.0, 7.0, 1.0])?;
    let error = new(Loss::binary_cross_entropy())?
        .step(&[("x", &x), ("labels", &x)])
        .unwrap_err()
        .to_string();
    assert!(error.contains("row 1") && error.contains('7'), "{error}");
    Ok(())
}

#[test]
fn the_best_validation_and_its_weights_outlast_a_checkpoint() -> Result<()> {
    let training = Training::new(Loss::cross_entropy(), Optimizer::sgd(0.5));
    let (new, folder) = (
        || Trainer::new(&shifted(false)?, &training, &SessionOptions::new()),
        tempfile::tempdir().unwrap(),
    );
    let (mut trainer, path) = (new()?, folder.path().join("state"));
    // Training favours class 0 ever more, and a third of what is held out has another.
    let (x, labels) = (Array::zeros(DType::F64, &[2, 3])?, Array::from_slice(&[2], &[0i64, 0])?);
    let (held, classes) =
        (Array::zeros(DType::F64, &[3, 3])?, Array::from_slice(&[3], &[0i64, 0, 1])?);
    let mut biases = Vec::new();
    for _ in 0..9 {
        trainer.step(&[("x", &x), ("labels", &labels)])?;
        let evaluation = trainer.evaluate(&[("x", &held), ("labels", &classes)])?;
        assert_eq!(evaluation.accuracy(), Some(2.0 / 3.0));
        trainer.record_validation(evaluation, Keep::LeastLoss)?;
        biases.push((evaluation.loss(), trainer.read_weight("bias")?));
    }
    let best = (0..9).min_by(|&x, &y| biases[x].0.total_cmp(&biases[y].0)).unwrap();
    assert!((1..7).contains(&best));
    trainer.save_checkpoint(&path, None)?;
    let mut resumed = new()?;
    resumed.restore_checkpoint(&path, None)?;
    assert_eq!(
        (resumed.validations(), resumed.validations_since_best()),
        (trainer.validations(), 8 - best)
    );
    assert_eq!(resumed.read_weight("bias")?, biases[8].1);
    assert!(resumed.restore_best()?);
    assert_eq!(resumed.read_weight("bias")?, biases[best].1);
    Ok(())
}

#[test]
fn a_sum_in_parts_has_the_gradients_of_the_whole_and_never_all_its_logits() -> Result<()> {
    const TOKENS: usize = 250;
    const WORDS: usize = 2000;
    let ids =
        Array::from_vec(&[TOKENS], Vec::from_iter((0..TOKENS as i64).map(|it| it * it % 97)))?;
    let train = |rows: Option<usize>| -> Result<(Vec<f64>, u64)> {
        let mut b = Builder::new();
        let (tokens, table) = (
            b.input("ids", DType::I64, [TOKENS])?,
            b.weight("table", uniform(&[WORDS, 4], -1.0..1.0, 3))?,
        );
        let (x, next) = (b.gather(table, tokens, 0)?, b.reverse(tokens, 0)?);
        let loss = |b: &mut Builder, x, range| {
            let (logits, next) =
                (b.transpose(table).and_then(|it| b.matmul(x, it))?, b.slice(next, 0, range)?);
            b.cross_entropy_loss(logits, next, Reduction::Sum)
        };
        let sum = if let Some(rows) = rows {
            b.sum_in_parts(x, rows, loss)?
        } else {
            loss(&mut b, x, 0..TOKENS)?
        };
        b.output("sum", sum)?;
        let (graph, count) = (b.finish()?, Array::from_vec(&[], vec![TOKENS as i64])?);
        let alone =
            Session::new(&graph, &SessionOptions::new())?.run(&[("ids", &ids)])?["sum"].to_f64()[0];
        let (batch, training) = (
            [("ids", &ids), ("labels", &count)],
            Training::new(Loss::sum_of_terms(), Optimizer::sgd(1.0)),
        );
        let mut trainer = Trainer::from_fn(
            move |_| Ok(graph.clone()),
            &batch,
            &training,
            &SessionOptions::new(),
        )?;
        assert!((trainer.step(&batch)?.loss() * TOKENS as f64 - alone).abs() < 1e-9);
        Ok((
            trainer.read_weight("table")?.to_f64(),
            trainer.session().executable().arena_bytes() as u64,
        ))
    };
    let ((whole, most), (parts, least)) = (train(None)?, train(Some(25))?);
    assert!(whole.iter().zip(&parts).all(|(x, y)| (x - y).abs() < 1e-12));
    assert!(least * 4 < most, "{least} and {most}");
    Ok(())
}
