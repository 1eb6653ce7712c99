//! Training: what to minimise and how, the nodes that do it, and the loop's state.
//!
//! `selection` says which weights are trained. `objective` puts a loss on the model, and the simplifying passes recognise its composites.
//! `step` then adds the gradients and the updates, and the result is compiled like any other graph.
//! A [`Trainer`] feeds the session and sets its hyper-parameters.

mod applying;
mod autodiff;
mod batch;
mod checkpoint;
mod codelet;
mod gradients;
mod logits;
mod loss;
mod mixing;
mod objective;
mod off_chip;
mod optimizer;
mod options;
mod order;
mod precision;
mod profile;
mod programs;
mod ranks;
mod rows;
mod runs;
mod schedule;
mod selection;
mod stage;
mod state;
mod statistics;
mod step;
mod trainer;
mod update;
mod validation;

pub use loss::Loss;
use objective::Plan;
pub use optimizer::Optimizer;
pub use options::Training;
pub use order::DataOrder;
pub use ranks::Ranks;
pub use schedule::Schedule;
pub use state::Progress;
pub use trainer::{Step, Trainer};
pub use validation::{Evaluation, Keep};

/// The names that training adds to a graph.
mod names {
    pub(super) const LABELS: &str = "labels";
    pub(super) const LOSS: &str = "train.loss";
    pub(super) const PREDICTION: &str = "train.prediction";
    pub(super) const GRADIENT_NORM: &str = "train.gradient_norm";
    pub(super) const SAMPLE_WEIGHTS: &str = "train.sample_weights";
    pub(super) const LOSS_SCALE: &str = "train.loss_scale";
    pub(super) const RATE: &str = "train.learning_rate";
    pub(super) const KEPT: &str = "train.kept";
    pub(super) const COEFFICIENTS: &str = "train.coefficients";

    /// The weight in which the gradients of `weight` add up.
    pub(super) fn gradient_sum(weight: &str) -> String {
        format!("{weight}.grad_sum")
    }

    /// The copy of `weight` in 16 bits that the model reads.
    pub(super) fn working_copy(weight: &str) -> String {
        format!("{weight}.working_copy")
    }
}
