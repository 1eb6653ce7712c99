//! All that a trainer remembers, for saving and restoring it.

use formats::Array;

use super::objective::Trainable;
use super::trainer::Stage;
use super::{Trainer, names};
use crate::error::require;
use crate::{NamedArrays, Result, ValueInfo};

/// Steps without overflow after which the loss scale doubles.
const GROWTH_INTERVAL: u64 = 2000;

/// The numbers that a [`Trainer`] keeps from step to step, beside its tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The steps taken. It is the position in the schedule, the data and the random numbers.
    pub steps: u64,
    /// The steps that were not skipped.
    pub updates: u64,
    /// What the loss is multiplied by, which is 1 without loss scaling.
    pub loss_scale: f64,
    /// The steps since the loss scale last changed.
    pub steps_at_scale: u64,
    /// The seed of dropout.
    pub seed: u64,
}

impl Progress {
    pub(super) fn advance(&mut self, skipped: bool, scales_loss: bool) {
        self.steps += 1;
        self.updates += u64::from(!skipped);
        self.steps_at_scale += 1;
        if scales_loss && (skipped || self.steps_at_scale >= GROWTH_INTERVAL) {
            self.loss_scale *= if skipped { 0.5 } else { 2.0 };
            self.steps_at_scale = 0;
        }
    }
}

/// A trainer's state is its [progress](Self::progress) and the tensors of
/// [`state`](Self::state). Another that is given both goes on with the same bits.
impl Trainer {
    /// The counts, the loss scale and the seed.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Replaces the counts, the loss scale and the seed.
    pub fn set_progress(&mut self, progress: Progress) -> Result<()> {
        let Progress { steps, updates, loss_scale, steps_at_scale, .. } = progress;
        require!(
            updates.max(steps_at_scale) <= steps && steps <= i64::MAX as u64,
            "{steps} steps cannot have made {updates} updates, or {steps_at_scale} at one loss scale"
        );
        require!(
            loss_scale > 0.0 && loss_scale.is_finite(),
            "the loss scale is {loss_scale}, but must be positive and finite"
        );
        self.progress = progress;
        Ok(())
    }

    /// The tensors that a step depends on and may change: each trained weight `w`, and those of
    /// `w.velocity`, `w.first_moment`, `w.second_moment` and `w.mask` that it has.
    pub fn state(&self) -> impl Iterator<Item = (&str, &ValueInfo)> {
        self.state.iter().map(|(name, info)| (&**name, info))
    }

    /// The names of the sums that [`accumulate`](Self::accumulate) adds to. They include the loss
    /// scale, and are zero between steps.
    pub fn gradient_sums(&self) -> impl Iterator<Item = String> {
        let trained = self.plan.weights.iter().filter(|_| self.applying.is_some());
        trained.map(|weight| names::gradient_sum(&weight.name))
    }

    /// The values of a weight, of some [state](Self::state) or of a [sum](Self::gradient_sums). A
    /// trained weight of 16 bits is read and written as `f32`.
    pub fn read_weight(&self, name: &str) -> Result<Array> {
        let applying = self.applying.as_ref().filter(|stage| stage.holds(name));
        applying.unwrap_or(&self.running).session.read_weight(name)
    }

    /// Replaces what [`read_weight`](Self::read_weight) gives.
    pub fn write_weight(&mut self, name: &str, values: &Array) -> Result<()> {
        let applying = self.applying.as_mut().filter(|stage| stage.holds(name));
        applying.unwrap_or(&mut self.running).session.write_weight(name, values)
    }

    /// The names of the weights that are trained.
    pub fn trained_names(&self) -> impl Iterator<Item = &str> {
        self.plan.weights.iter().map(|weight| &*weight.name)
    }

    /// Each trained weight, in the type that the model gives it. It is an error if training has
    /// left one not finite.
    pub fn trained_weights(&self) -> Result<NamedArrays> {
        let read = |weight: &Trainable| {
            let array = self.read_finite(&weight.name)?;
            let same = array.dtype() == weight.dtype;
            Ok((weight.name.clone(), if same { array } else { array.convert(weight.dtype)? }))
        };
        self.plan.weights.iter().map(read).collect()
    }

    /// [`read_weight`](Self::read_weight), unless training has made some of the values infinite or NaN. No loss is
    /// taken after the last update, so only they can show that it went wrong.
    pub(super) fn read_finite(&self, name: &str) -> Result<Array> {
        let array = self.read_weight(name)?;
        let unbounded = count_unbounded(&array);
        if unbounded > 0 {
            let first = self.session().graph().weights().find(|weight| weight.0 == name);
            let first = first.map(|weight| weight.1.load()).transpose()?;
            require!(
                first.is_some_and(|first| count_unbounded(&first) >= unbounded),
                "training left `{name}` with values that are not finite, so nothing was saved; \
                 check the data, or lower the learning rate"
            );
        }
        Ok(array)
    }
}

impl Stage {
    fn holds(&self, name: &str) -> bool {
        self.session.graph().names.contains_key(name)
    }
}

fn count_unbounded(array: &Array) -> usize {
    match array.as_slice::<f32>() {
        Ok(values) => values.iter().filter(|x| !x.is_finite()).count(),
        Err(_) => array.to_f64().iter().filter(|x| !x.is_finite()).count(),
    }
}
