//! Evaluating on samples that are held out, and remembering which weights did best.

use std::ops::Add;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;

use super::batch::Batch;
use super::loss::Terms;
use super::objective::Purpose;
use super::runs::scalar;
use super::{Loss, Trainer, names};
use crate::{Error, Result};

/// How well a model does on some samples. Those of several batches can be added.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Evaluation {
    /// The sum of the loss's terms, and its divisor; the right answers, and all that were judged.
    pub(super) sums: [f64; 4],
}

impl Evaluation {
    /// The mean loss.
    pub fn loss(&self) -> f64 {
        self.sums[0] / self.sums[1]
    }

    /// For a cross-entropy, the share of rows whose best class is the label's. For the binary one, that of the
    /// rows whose labels are all on the right side of a half.
    pub fn accuracy(&self) -> Option<f64> {
        (self.sums[3] > 0.0).then(|| self.sums[2] / self.sums[3])
    }
}

impl Add for Evaluation {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { sums: std::array::from_fn(|at| self.sums[at] + other.sums[at]) }
    }
}

/// Which validation's weights a trainer keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// Those with the least loss.
    #[default]
    LeastLoss,
    /// Those with the greatest accuracy, and of those the least loss.
    GreatestAccuracy,
    /// None. The best validation is that with the least loss.
    Nothing,
}

#[derive(Default)]
pub(super) struct Validations {
    /// Each with the steps that came before it.
    pub(super) history: Vec<(u64, Evaluation)>,
    pub(super) best: usize,
    /// What the weights were then, unless none are kept.
    pub(super) weights: IndexMap<Arc<str>, Array>,
}

impl Validations {
    /// The history as a checkpoint has it.
    pub(super) fn to_text(&self) -> String {
        let entry = |(steps, it): &(u64, Evaluation)| {
            format!("{steps}:{}", it.sums.map(|it| it.to_string()).join(":"))
        };
        Vec::from_iter(self.history.iter().map(entry)).join(" ")
    }

    pub(super) fn from_text(text: &str, best: usize) -> Result<Self> {
        let entry = |text: &str| {
            let (steps, sums) = text.split_once(':')?;
            let sums: Option<Vec<f64>> = sums.split(':').map(|it| it.parse().ok()).collect();
            Some((steps.parse().ok()?, Evaluation { sums: sums?.try_into().ok()? }))
        };
        let history: Option<Vec<_>> = text.split(' ').map(entry).collect();
        let history = history
            .filter(|it| best < it.len())
            .ok_or_else(|| Error::invalid("its validations are damaged"))?;
        Ok(Self { history, best, weights: IndexMap::new() })
    }
}

/// Validation. [Checkpoints](Self::save_checkpoint) hold all that it remembers.
impl Trainer {
    /// The loss of any number of samples, with the weights as they are, no dropout, and the running statistics
    /// of batch norms. They have the form of a [step](Self::step)'s batch.
    pub fn evaluate(&mut self, samples: &[(&str, &Array)]) -> Result<Evaluation> {
        let plan = self.plan_for(samples, Purpose::Evaluation)?;
        let (mut batch, rows) = (Batch::new(&plan, samples)?, plan.rows.unwrap_or(1));
        let mut all =
            Evaluation { sums: [0.0, std::mem::replace(&mut batch.divisor, 1.0), 0.0, 0.0] };
        let labels = plan.training.loss.is_of_logits().then(|| batch.labels().to_f64());
        for start in (0..batch.samples).step_by(rows) {
            let own = start..batch.samples.min(start + rows);
            let outputs = self.run(&batch, own.clone(), Purpose::Evaluation, 0)?;
            all.sums[0] += scalar(&outputs, names::LOSS)?;
            if let Some(labels) = &labels {
                let each = labels.len() / batch.samples;
                let logits = outputs.get(names::PREDICTION)?;
                all = all
                    + judge(&plan.training.loss, logits, &labels[own.start * each..own.end * each]);
            }
        }
        Ok(all)
    }

    /// Notes how the present weights did. If that is the best so far, they are copied.
    pub fn record_validation(&mut self, evaluation: Evaluation, keep: Keep) -> Result<()> {
        let badness = |it: &Evaluation| {
            let accuracy = it.accuracy().filter(|_| keep == Keep::GreatestAccuracy);
            (-accuracy.unwrap_or(0.0), if it.loss().is_nan() { f64::INFINITY } else { it.loss() })
        };
        if self.best_validation().is_none_or(|(_, best)| badness(&evaluation) < badness(&best)) {
            // The old copy goes first, so that there are never two.
            self.validations.weights.clear();
            self.validations.best = self.validations.history.len();
            for weight in self.plan.clone().changed_weights().filter(|_| keep != Keep::Nothing) {
                self.validations
                    .weights
                    .insert(weight.name.clone(), self.read_weight(&weight.name)?);
            }
        }
        self.validations.history.push((self.progress.steps, evaluation));
        Ok(())
    }

    /// Each validation that was recorded, with the number of steps before it.
    pub fn validations(&self) -> &[(u64, Evaluation)] {
        &self.validations.history
    }

    /// The best of them.
    pub fn best_validation(&self) -> Option<(u64, Evaluation)> {
        self.validations.history.get(self.validations.best).copied()
    }

    /// How many have come after the best, by which a run can stop early.
    pub fn validations_since_best(&self) -> usize {
        self.validations.history.len().saturating_sub(self.validations.best + 1)
    }

    /// Puts the weights of the best validation back, and says whether any were kept. The optimiser's state stays
    /// that of the last step, so write any checkpoint first.
    pub fn restore_best(&mut self) -> Result<bool> {
        let weights = std::mem::take(&mut self.validations.weights);
        let written = weights.iter().try_for_each(|(name, values)| self.write_weight(name, values));
        self.validations.weights = weights;
        written.map(|()| !self.validations.weights.is_empty())
    }
}

/// The logits may go on with rows of padding.
fn judge(loss: &Loss, logits: &Array, labels: &[f64]) -> Evaluation {
    let width = logits
        .shape()
        .last()
        .filter(|_| logits.shape().len() > 1 || loss.picks_a_class())
        .map_or(1, |&it| it);
    let best = |row: &[f64]| (0..row.len()).rev().max_by(|&x, &y| row[x].total_cmp(&row[y]));
    let each = if loss.terms == Terms::CrossEntropy { 1 } else { width };
    let (logits, mut sums) = (logits.to_f64(), [0.0; 4]);
    for (logits, labels) in
        logits.chunks(width).zip(labels.chunks(each)).filter(|it| it.1[0] >= 0.0)
    {
        let is_right = match loss.terms {
            Terms::CrossEntropy => best(logits) == Some(labels[0] as usize),
            Terms::SoftCrossEntropy => best(logits) == best(labels),
            _ => logits.iter().zip(labels).all(|(&logit, &label)| (logit > 0.0) == (label > 0.5)),
        };
        (sums[2], sums[3]) = (sums[2] + f64::from(u8::from(is_right)), sums[3] + 1.0);
    }
    Evaluation { sums }
}
