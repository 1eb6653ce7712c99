//! The description of a training run.

use tilegraph::DType;

use super::{Loss, Optimizer, Schedule};
use crate::OptimizerState;
use crate::Result;
use crate::error::require;

/// How a [`Trainer`](crate::Trainer) trains a graph.
///
/// A pattern stands for the weights whose whole name it matches, where `*` is any run of
/// characters. If there are none, it stands for those whose name contains a match. A weight that PyTorch
/// has numbered, such as `val_92` or `onnx::MatMul_7`, also answers to its name in the module.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Training {
    pub(super) loss: Loss,
    pub(super) optimizer: Optimizer,
    pub(super) schedule: Schedule,
    pub(super) frozen: Vec<String>,
    pub(super) only: Vec<String>,
    pub(super) guesses_parameters: bool,
    pub(super) pruned: Vec<String>,
    pub(super) max_norm: Option<f64>,
    pub(super) runs_whole_batches: bool,
    pub(super) precision: Option<DType>,
    pub(super) loss_scale: Option<f64>,
    pub(super) accumulates: bool,
    pub(super) micro_batches: Option<usize>,
    pub(super) optimizer_state: OptimizerState,
    pub(super) dropout: Option<bool>,
    pub(super) seed: u64,
    pub(super) packs_sequences: bool,
}

impl Training {
    /// Trains every float weight that the loss depends on. Of a model from PyTorch it trains only the
    /// parameters, and [refuses](crate::Error::UnsettledParameters) one that leaves them in doubt.
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        Self {
            loss,
            optimizer,
            schedule: Schedule::constant(),
            frozen: Vec::new(),
            only: Vec::new(),
            guesses_parameters: false,
            pruned: Vec::new(),
            max_norm: None,
            runs_whole_batches: false,
            precision: None,
            loss_scale: None,
            accumulates: false,
            micro_batches: None,
            optimizer_state: OptimizerState::OnChip,
            dropout: None,
            seed: 0,
            packs_sequences: true,
        }
    }

    /// How the learning rate changes from step to step. By default it does not.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Leaves the weights of a pattern as they are. Call it again for more.
    pub fn freeze(mut self, pattern: &str) -> Self {
        self.frozen.push(pattern.into());
        self
    }

    /// Trains only the weights of a pattern, less any that are [frozen](Self::freeze). Call it again
    /// for more. A tensor that its file calls a buffer is trained only if this is its whole name.
    pub fn train_only(mut self, pattern: &str) -> Self {
        self.only.push(pattern.into());
        self
    }

    /// Takes whatever may be a parameter for one, in place of refusing the model. That suits a
    /// trainer which is only profiled.
    pub fn guess_parameters(self, guesses_parameters: bool) -> Self {
        Self { guesses_parameters, ..self }
    }

    /// Keeps at zero the elements that start as zero in the weights of a pattern. Call it again
    /// for more.
    pub fn keep_pruned(mut self, pattern: &str) -> Self {
        self.pruned.push(pattern.into());
        self
    }

    /// With [accumulation](Self::accumulate), gives a batch that is larger than the graph's a program of its own, if
    /// the model declares that it takes any number of samples. A batch norm then sees the whole batch. By default
    /// it takes several runs, which need less memory.
    pub fn whole_batches(self, runs_whole_batches: bool) -> Self {
        Self { runs_whole_batches, ..self }
    }

    /// Scales the gradients down whenever the Euclidean norm of all of them is over `max_norm`.
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Runs an `f32` model's products, and what follows from them, in `f16` or `bf16`. Weights,
    /// sums and the loss stay in `f32`.
    pub fn precision(self, dtype: DType) -> Self {
        Self { precision: Some(dtype), ..self }
    }

    /// Multiplies the loss by this much at first, so that small 16-bit gradients do not vanish. A
    /// step that overflows is skipped and halves the scale, and 2000 steps that do not double it.
    /// Training in `f16` starts from 32768 by default, and any other has no scale.
    pub fn loss_scale(self, initial: f64) -> Self {
        Self { loss_scale: Some(initial), ..self }
    }

    /// Whether gradients add up over several runs before they are applied. A batch may then have
    /// more samples than the graph, at the cost of a sum the size of each weight.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// Accumulates, and on a tile machine compiles one program that works through this many runs of the graph,
    /// as a [pipeline](crate::SessionOptions::pipeline) must. The [profile](crate::Trainer::profile) is then of a
    /// step in which each replica has that many. A batch may still have any size: what is left over runs alone.
    pub fn micro_batches(self, count: usize) -> Self {
        Self { micro_batches: Some(count), ..self }
    }

    /// Where a tile machine keeps the optimiser's state, and in 16-bit training the `f32` weights.
    pub fn optimizer_state(self, optimizer_state: OptimizerState) -> Self {
        Self { optimizer_state, ..self }
    }

    /// Turns every dropout in the graph on or off. By default each is as the model has it. Turning
    /// it on in a graph that has none is an error.
    pub fn dropout(self, on: bool) -> Self {
        Self { dropout: Some(on), ..self }
    }

    /// Whether a transformer runs on only the real tokens of a padded batch, as it does by default on the host
    /// whenever the loss reads no padded position. The result is the same, to rounding and dropout's masks.
    pub fn pack_sequences(self, packs_sequences: bool) -> Self {
        Self { packs_sequences, ..self }
    }

    /// The seed of dropout, in place of 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.loss.check()?;
        require!(
            self.micro_batches != Some(0),
            "there are 0 micro-batches, but a step needs at least 1"
        );
        for (what, value) in
            [("gradient norm limit", self.max_norm), ("loss scale", self.loss_scale)]
        {
            if let Some(value) = value {
                let sound = value > 0.0 && value <= f32::MAX.into();
                require!(sound, "the {what} is {value}, but must be positive and finite");
            }
        }
        if let Some(dtype) = self.precision {
            let known = matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
            require!(known, "the precision is {dtype}, but must be f16, bf16 or f32");
        }
        self.optimizer.check()
    }
}
