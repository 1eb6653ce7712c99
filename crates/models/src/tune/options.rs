//! Choices about fine-tuning, and the defaults that make them needless.

use ir::{Loss, Optimizer, Schedule, SessionOptions, Training};

use super::{Examples, Task};
use crate::Model;

/// A low-rank adapter: two thin matrices beside each linear layer, which are trained in its place.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Lora {
    pub(crate) rank: usize,
    pub(super) alpha: f64,
    pub(super) targets: Vec<String>,
}

impl Lora {
    /// One of this rank on every linear layer but a head's.
    pub fn new(rank: usize) -> Self {
        Self { rank, alpha: 2.0 * rank as f64, targets: Vec::new() }
    }

    /// The matrices' product is multiplied by this over the rank. It is twice the rank by default.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Adapts only the layers whose names end so, such as `q_proj`. Call it again for more.
    pub fn target(mut self, name: &str) -> Self {
        self.targets.push(name.into());
        self
    }

    pub(crate) fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }

    pub(crate) fn takes(&self, layer: &str) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|it| is_named(layer, it))
    }
}

pub(super) fn is_named(layer: &str, end: &str) -> bool {
    layer.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Options for a [`FineTuner`](crate::FineTuner).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TuningOptions {
    pub(super) session: SessionOptions,
    pub(super) training: Option<Training>,
    pub(super) lora: Option<Lora>,
    pub(super) seed: u64,
    pub(super) is_in_order: bool,
    pub(super) parts: usize,
    batch_size: Option<usize>,
    epochs: Option<u64>,
    steps: Option<u64>,
}

impl TuningOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The threads, recomputation, and all else about its programs. With LoRA they may
    /// [quantise](SessionOptions::weights) the frozen weights.
    pub fn session_options(self, session: SessionOptions) -> Self {
        Self { session, ..self }
    }

    /// The optimiser and all that goes with it, in place of the [recipe](Self::recipe)'s. Its loss must be
    /// [the task's](Examples::loss), perhaps with smoothing or class weights.
    pub fn training(self, training: Training) -> Self {
        Self { training: Some(training), ..self }
    }

    /// Trains only such an adapter, and any head. A model that was loaded with an adapter trains that by itself.
    pub fn lora(self, lora: Lora) -> Self {
        Self { lora: Some(lora), ..self }
    }

    /// The seed of shuffling, of dropout and of new weights, 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether each epoch has a random order, as it does by default.
    pub fn shuffle(self, shuffles: bool) -> Self {
        Self { is_in_order: !shuffles, ..self }
    }

    /// Runs each batch in at least this many parts on each rank, to save memory. A long one is cut anyway, unless
    /// the task is embedding, whose negatives come from the same part.
    pub fn accumulate(self, parts: usize) -> Self {
        Self { parts, ..self }
    }

    /// The rows in a step: by default 32, or 8 for generating.
    pub fn batch_size(self, rows: usize) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// The passes over the rows, 3 by default.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs: Some(epochs), steps: None, ..self }
    }

    /// The number of steps, in place of that.
    pub fn steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// What these options come to for a model and its examples.
    pub fn recipe(&self, model: &Model, examples: &Examples) -> Recipe {
        let usual = if examples.task == Task::Generate { 8 } else { 32 };
        let batch_size = self.batch_size.unwrap_or(usual).min(examples.rows());
        let epoch = examples.rows().div_ceil(batch_size.max(1)) as u64;
        let steps = self.steps.unwrap_or(epoch.saturating_mul(self.epochs.unwrap_or(3)));
        // BERT-base's usual rate, and more for a narrower model, an adapter, or a task that is new to it.
        let width = model.outline().map_or(768, |it| it.width).max(256) as f64;
        let by_task = if examples.task == Task::Embed { 0.4 } else { 1.0 };
        let by_method = if self.lora.is_some() || model.adapter().is_some() { 6.0 } else { 1.0 };
        let learning_rate = 5e-5 * 768.0 / width * by_task * by_method;
        Recipe {
            batch_size,
            steps,
            learning_rate,
            warmup_steps: (steps / 10).min(500),
            max_norm: 1.0,
        }
    }
}

/// How a model is trained unless told otherwise: by AdamW, whose rate rises and then falls evenly to zero.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// The rows in a step.
    pub batch_size: usize,
    /// The steps in all.
    pub steps: u64,
    /// The highest rate.
    pub learning_rate: f64,
    /// The steps up to that.
    pub warmup_steps: u64,
    /// The norm to which gradients are clipped.
    pub max_norm: f64,
}

impl Recipe {
    /// The training that follows it.
    pub fn training(&self, loss: Loss) -> Training {
        let schedule = Schedule::linear(self.steps).warm_up(self.warmup_steps);
        Training::new(loss, Optimizer::adamw(self.learning_rate))
            .schedule(schedule)
            .clip_norm(self.max_norm)
    }
}
