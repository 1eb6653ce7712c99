//! Each optimiser and each loss.

use ir::{DType, Loss, Optimizer, Result, Schedule, Trainer, Training};

use super::reference::{BATCHES, Model, PLAIN, Reference, Rule, TOKENS};
use super::reference::{array, integers, norm, numbers, step};
use crate::support::each_target;

pub(super) fn optimizers() -> [(Optimizer, Rule, f64); 7] {
    let sgd = Optimizer::sgd(0.1);
    let heavy = |nesterov| Rule::Sgd { momentum: 0.9, nesterov };
    [
        (sgd, PLAIN, 0.0),
        (sgd.weight_decay(0.2), PLAIN, 0.2),
        (sgd.momentum(0.9).weight_decay(0.2), heavy(false), 0.2),
        (sgd.momentum(0.9).nesterov(true), heavy(true), 0.0),
        (Optimizer::adam(0.1).weight_decay(0.2), Rule::Adam, 0.2),
        (Optimizer::adamw(0.1), Rule::AdamW, 0.01),
        (Optimizer::lamb(0.1), Rule::Lamb, 0.01),
    ]
}

/// The reference's gradients are dense, so this also shows that a table's rows mean the same.
#[test]
fn optimizers_follow_plain_arithmetic() -> Result<()> {
    let [host, tiles] = each_target();
    let cases = [
        (&host, DType::F64, false, None, false),
        (&host, DType::F32, true, None, false),
        (&host, DType::F32, false, Some(0.7), true),
        (&tiles, DType::F32, false, Some(0.7), false),
    ];
    for (optimizer, rule, decay) in optimizers() {
        for (options, dtype, tied, max_norm, accumulates) in cases {
            let case = format!("{optimizer:?}, {dtype}, {tied}, {max_norm:?}, {accumulates}");
            let (model, schedule) = (Model::new(tied), Schedule::linear(6).warm_up(2));
            let mut training = Training::new(Loss::cross_entropy(), optimizer).schedule(schedule);
            training = max_norm.into_iter().fold(training, Training::clip_norm);
            let graph = model.graph(dtype, if accumulates { 2 } else { 4 })?;
            let mut trainer = Trainer::new(&graph, &training.accumulate(accumulates), options)?;
            let mut reference = Reference::new(&model, rule);
            let tolerance = if dtype == DType::F64 { 1e-8 } else { 1e-5 };
            for (batch, share) in BATCHES.into_iter().zip([0.5, 1.0, 1.0, 0.75]) {
                let (got, model) = (step(&mut trainer, batch)?, &reference.model);
                assert!((got.loss() - model.cross_entropy(batch)).abs() < tolerance, "{case}");
                let mut gradients = model.gradients(|model| model.cross_entropy(batch));
                if let Some(max_norm) = max_norm {
                    let norm = norm(&gradients.concat());
                    assert!((got.gradient_norm().unwrap() - norm).abs() < tolerance, "{case}");
                    let factor = (max_norm / (norm + 1e-6)).min(1.0);
                    gradients.iter_mut().flatten().for_each(|g| *g *= factor);
                }
                reference.update(&gradients, 0.1 * share, decay);
                reference.model.assert_matches(&mut trainer, tolerance, &case);
            }
        }
    }
    Ok(())
}

#[test]
fn each_loss_is_the_mean_over_a_short_batch() -> Result<()> {
    let (model, tokens, targets) = (Model::new(false), [3, 0, 3], numbers(9, 3 * TOKENS));
    type Term = fn(f64, f64) -> f64;
    let losses: [(Loss, bool, Term); 4] = [
        (Loss::l1_norm().scale(0.26), false, |x, _| 0.26 * x.abs()),
        (Loss::l1().scale(2.0), true, |x, target| 2.0 * (x - target).abs()),
        (Loss::squared_error(), true, |x, target| (x - target).powi(2)),
        (Loss::output(), false, |x, _| x),
    ];
    let (ids, labels) = (integers(&tokens), array(DType::F64, &[3, TOKENS], &targets));
    for (options, (loss, has_labels, term)) in each_target().iter().cycle().zip(losses) {
        let training = Training::new(loss.clone(), Optimizer::sgd(0.5));
        let mut trainer = Trainer::new(&model.graph(DType::F32, 4)?, &training, options)?;
        let got = trainer
            .step(&[("tokens", &ids), ("labels", &labels)][..1 + usize::from(has_labels)])?;
        let mean = |model: &Model| {
            let outputs = tokens.iter().flat_map(|&token| model.logits(token));
            outputs.zip(&targets).map(|(x, &y)| term(x, y)).sum::<f64>() / targets.len() as f64
        };
        assert!((got.loss() - mean(&model)).abs() < 1e-6, "{loss:?}");
        let mut reference = Reference::new(&model, PLAIN);
        reference.update(&model.gradients(mean), 0.5, 0.0);
        reference.model.assert_matches(&mut trainer, 1e-6, &format!("{loss:?}"));
    }
    Ok(())
}

#[test]
fn hyper_parameters_change_without_compiling() -> Result<()> {
    let (model, [options, _]) = (Model::new(false), each_target());
    for (optimizer, rule, _) in optimizers() {
        let training = Training::new(Loss::cross_entropy(), optimizer);
        let mut trainer = Trainer::new(&model.graph(DType::F64, 4)?, &training, &options)?;
        let mut reference = Reference::new(&model, rule);
        for (batch, (rate, decay)) in BATCHES.into_iter().zip([(0.3, 0.0), (0.05, 0.5), (0.1, 0.0)])
        {
            trainer.set_optimizer(optimizer.learning_rate(rate).weight_decay(decay))?;
            step(&mut trainer, batch)?;
            reference.update(&reference.model.gradients(|it| it.cross_entropy(batch)), rate, decay);
        }
        reference.model.assert_matches(&mut trainer, 1e-8, &format!("{optimizer:?}"));
    }
    Ok(())
}
