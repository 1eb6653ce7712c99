//! All that a trainer remembers, for saving and restoring it.

use std::path::Path;

use bytemuck::cast_slice;
use formats::Array;
use indexmap::IndexMap;
use tilegraph::{DType, bf16, f16};

use super::stage::Stage;
use super::{Trainer, names, precision};
use crate::error::require;
use crate::onnx::Elements;
use crate::random::mix;
use crate::{Data, Model, NamedArrays, Result, ValueInfo};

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
    /// The seed of dropout for the run that starts at this sample of a part of the step.
    pub(super) fn seed_of_run(&self, first: usize, part: usize) -> u64 {
        mix(mix(mix(self.seed) ^ self.steps) ^ first as u64 ^ (part as u64) << 40)
    }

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

    /// The tensors that a step depends on and may change: each trained weight `w`, those of
    /// `w.velocity`, `w.first_moment`, `w.second_moment` and `w.mask` that it has, and the running
    /// statistics of batch norms.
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
        self.holder(name).session.read_weight(name)
    }

    /// Replaces what [`read_weight`](Self::read_weight) gives.
    pub fn write_weight(&mut self, name: &str, values: &Array) -> Result<()> {
        let applying = self.applying.as_mut().filter(|stage| stage.holds(name));
        let (stage, copy) = (applying.unwrap_or(&mut self.running), names::working_copy(name));
        stage.session.write_weight(name, values)?;
        match self.plan.narrow.filter(|_| stage.holds(&copy)) {
            Some(dtype) => stage.session.write_weight(&copy, &precision::narrowed(values, dtype)?),
            None => Ok(()),
        }
    }

    /// The names of the weights that are trained.
    pub fn trained_names(&self) -> impl Iterator<Item = &str> {
        self.plan.weights.iter().map(|weight| &*weight.name)
    }

    /// Each weight that training has changed, running statistics included, in the type that the
    /// model gives it. It is an error if one is no longer finite in that type.
    pub fn trained_weights(&self) -> Result<NamedArrays> {
        let load = |(name, data): (&str, Data)| Ok((name.to_owned(), data.load()?.into_owned()));
        self.changed_weights()?.into_iter().map(load).collect()
    }

    /// [Saves](Model::save) `model` with the [trained weights](Self::trained_weights), of which only
    /// a small part is copied at a time.
    pub fn save_model(&self, model: &Model, path: impl AsRef<Path>) -> Result<()> {
        let weights = self.changed_weights()?.into_iter();
        model.save_elements(
            path.as_ref(),
            weights.map(|(name, it)| (name, Elements::Data(it))).collect(),
        )
    }

    fn changed_weights(&self) -> Result<Vec<(&str, Data)>> {
        let changed = self.plan.changed_weights().map(|weight| (&*weight.name, weight.dtype));
        let changed: IndexMap<_, _> =
            changed.chain(self.inherited.iter().map(|(name, &it)| (&**name, it))).collect();
        changed
            .into_iter()
            .map(|(name, dtype)| Ok((name, self.finite_data(name, dtype)?)))
            .collect()
    }

    /// A tensor's present values as `dtype`, unless training has made some of them infinite or NaN.
    /// No loss is taken after the last update, so only they can show that it went wrong.
    pub(super) fn finite_data(&self, name: &str, dtype: DType) -> Result<Data> {
        let own = self.holder(name).session.weight_data(name)?;
        let data = converted(own.clone(), dtype);
        let unbounded = count_unbounded(&data)?;
        let first = self.first_weights.data(name).filter(|_| unbounded > 0);
        if unbounded > first.map_or(Ok(0), count_unbounded)? {
            require!(
                count_unbounded(&own)? < unbounded,
                "training left `{name}` with values that are not finite, so nothing was saved; \
                 check the data, or lower the learning rate"
            );
            return Err(crate::Error::invalid(format_args!(
                "training left `{name}` with values too large for its type {dtype}, so nothing was \
                 saved; lower the learning rate, or export the model in f32"
            )));
        }
        Ok(data)
    }

    fn holder(&self, name: &str) -> &Stage {
        self.applying.as_ref().filter(|stage| stage.holds(name)).unwrap_or(&self.running)
    }
}

fn converted(data: Data, dtype: DType) -> Data {
    if data.info().dtype() == dtype {
        return data;
    }
    Data::readable(ValueInfo::new(dtype, data.info().shape()), move |start, bytes| {
        let part = data.elements(start / dtype.size()..(start + bytes.len()) / dtype.size())?;
        bytes.copy_from_slice(part.convert(dtype)?.as_bytes());
        Ok(())
    })
}

fn count_unbounded(data: &Data) -> Result<usize> {
    let mut count = 0;
    data.for_each_part(|bytes| {
        count += match data.info().dtype() {
            DType::F32 => cast_slice::<_, f32>(bytes).iter().filter(|x| !x.is_finite()).count(),
            DType::F64 => cast_slice::<_, f64>(bytes).iter().filter(|x| !x.is_finite()).count(),
            DType::F16 => cast_slice::<_, f16>(bytes).iter().filter(|x| !x.is_finite()).count(),
            DType::BF16 => cast_slice::<_, bf16>(bytes).iter().filter(|x| !x.is_finite()).count(),
            _ => 0,
        };
        Ok(())
    })?;
    Ok(count)
}
