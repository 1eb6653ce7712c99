//! What training minimises.

use formats::Array;
use ops_nn::Reduction;

use crate::error::require;
use crate::ops::loss::{Distance, IGNORED_LABEL};
use crate::{BinaryOp, Builder, Result, Value};

/// What training minimises: the mean over a batch of some terms of the graph's first output.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Loss {
    pub(super) terms: Terms,
    pub(super) factor: f64,
    smoothing: f64,
    /// Empty if every class counts alike.
    class_weights: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Terms {
    Magnitude,
    AbsoluteError,
    SquaredError,
    CrossEntropy,
    SoftCrossEntropy,
    BinaryCrossEntropy,
    Output,
    Sum,
}

impl Loss {
    fn of(terms: Terms) -> Self {
        Self { terms, factor: 1.0, smoothing: 0.0, class_weights: Vec::new() }
    }

    /// `|output - labels|`.
    pub fn l1() -> Self {
        Self::of(Terms::AbsoluteError)
    }

    /// `|output|`. It takes no labels.
    pub fn l1_norm() -> Self {
        Self::of(Terms::Magnitude)
    }

    /// `(output - labels)^2`.
    pub fn squared_error() -> Self {
        Self::of(Terms::SquaredError)
    }

    /// `-log_softmax(output)[label]`, with the classes along the last dimension. Labels of -100 are
    /// left out, as in PyTorch. If the graph ends in a softmax, the loss is taken of its logits.
    pub fn cross_entropy() -> Self {
        Self::of(Terms::CrossEntropy)
    }

    /// `-sum(labels * log_softmax(output))`, where the labels are probabilities of the output's shape.
    pub fn soft_cross_entropy() -> Self {
        Self::of(Terms::SoftCrossEntropy)
    }

    /// PyTorch's `BCEWithLogitsLoss`: each output is the logit of a label from 0 to 1. If the graph ends in a
    /// sigmoid, the loss is taken of its logits.
    pub fn binary_cross_entropy() -> Self {
        Self::of(Terms::BinaryCrossEntropy)
    }

    /// For a graph whose output is the sum of a number of terms that varies, such as one for each token of an
    /// answer. The labels are that number, as one integer. It suits [`Trainer::from_fn`](crate::Trainer::from_fn).
    pub fn sum_of_terms() -> Self {
        Self::of(Terms::Sum)
    }

    /// The output itself, for a graph that works out its own loss. A short batch needs it to have a
    /// row for each sample.
    pub fn output() -> Self {
        Self::of(Terms::Output)
    }

    /// The factor on each term, in place of 1. PopART calls it lambda.
    pub fn scale(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// For a cross-entropy, the share of each label that is spread evenly over all the classes.
    pub fn label_smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// For a cross-entropy, a factor for each class, as PyTorch's `weight`. For the binary one it is
    /// `pos_weight`, and so counts only where a label is present.
    pub fn class_weights(self, weights: impl Into<Vec<f64>>) -> Self {
        Self { class_weights: weights.into(), ..self }
    }
}

impl Loss {
    pub(super) fn check(&self) -> Result<()> {
        let Self { factor, smoothing, class_weights, .. } = self;
        require!(factor.is_finite(), "the factor on the loss is {factor}, but must be finite");
        require!(
            (0.0..1.0).contains(smoothing),
            "the label smoothing is {smoothing}, but must be from 0 up to 1"
        );
        require!(
            class_weights.iter().all(|it| (0.0..=f32::MAX.into()).contains(it)),
            "the class weights are {class_weights:?}, but must be finite and not negative"
        );
        require!(
            self.is_of_logits() || *smoothing == 0.0 && class_weights.is_empty(),
            "only a cross-entropy has label smoothing and class weights"
        );
        Ok(())
    }

    pub(super) fn is_of_logits(&self) -> bool {
        self.picks_a_class() || self.terms == Terms::BinaryCrossEntropy
    }

    /// Whether it has one term for all of the last dimension.
    pub(super) fn picks_a_class(&self) -> bool {
        matches!(self.terms, Terms::CrossEntropy | Terms::SoftCrossEntropy)
    }

    /// What the sum of the terms for these labels is divided by. A label that is no class counts for nothing.
    pub(super) fn divisor(&self, labels: &Array) -> f64 {
        let weight = |label: f64| match label {
            ..0.0 => 0.0,
            _ => self.class_weights.get(label as usize).map_or(1.0, |&it| it),
        };
        match self.terms {
            Terms::CrossEntropy => labels.to_f64().into_iter().map(weight).sum(),
            Terms::SoftCrossEntropy => {
                labels.shape().iter().rev().skip(1).product::<usize>() as f64
            }
            Terms::Sum => labels.to_f64().iter().sum(),
            _ => labels.len() as f64,
        }
    }

    /// Adds its terms for the output or the logits `x`.
    pub(super) fn add_terms(
        &self,
        b: &mut Builder,
        x: Value,
        labels: Option<Value>,
    ) -> Result<Value> {
        let (Some(labels), false) = (labels, self.terms == Terms::Sum) else {
            return if self.terms == Terms::Magnitude {
                b.apply_one(Distance::L1, &[x])
            } else {
                Ok(x)
            };
        };
        let (info, smoothing) = (b.info(x)?.clone(), self.smoothing);
        let (dtype, classes) = (info.dtype(), info.shape().last().map_or(1, |&it| it));
        let weights = match self.class_weights.len() {
            0 => b.scalar(dtype, 1)?,
            count => {
                require!(
                    count == classes,
                    "there are {count} class weights, but the output {info} has {classes} classes"
                );
                b.constant(Array::from_slice(&[count], &self.class_weights)?.convert(dtype)?)?
            }
        };
        let smoothed = |b: &mut Builder, labels: Value, classes: usize| {
            let kept = b.scale(labels, 1.0 - smoothing)?;
            b.with_number(BinaryOp::Add, kept, smoothing / classes as f64)
        };
        match self.terms {
            Terms::SquaredError => b.apply_one(Distance::SquaredError, &[x, labels]),
            Terms::BinaryCrossEntropy => {
                let (present, one) = (smoothed(b, labels, 2)?, b.scalar(dtype, 1)?);
                let factors = [b.mul(present, weights)?, b.sub(one, present)?];
                b.binary_cross_entropy(x, factors)
            }
            Terms::SoftCrossEntropy => {
                let factors = smoothed(b, labels, classes).and_then(|it| b.mul(it, weights))?;
                b.soft_cross_entropy_loss(x, factors, Reduction::None)
            }
            Terms::CrossEntropy => {
                let mut terms = b.cross_entropy_loss(x, labels, Reduction::None)?;
                if !self.class_weights.is_empty() {
                    let own = b
                        .with_number(BinaryOp::Max, labels, 0)
                        .and_then(|it| b.gather(weights, it, 0))?;
                    terms = b.mul(terms, own)?;
                }
                if smoothing == 0.0 {
                    return Ok(terms);
                }
                let is_counted = b.with_number(BinaryOp::NotEqual, labels, IGNORED_LABEL)?;
                let share = b
                    .cast(is_counted, dtype)
                    .and_then(|it| b.scale(it, smoothing / classes as f64))?;
                let spread = b.soft_cross_entropy_loss(x, weights, Reduction::None)?;
                let (kept, spread) = (b.scale(terms, 1.0 - smoothing)?, b.mul(spread, share)?);
                b.add(kept, spread)
            }
            _ => b.apply_one(Distance::L1, &[x, labels]),
        }
    }
}
