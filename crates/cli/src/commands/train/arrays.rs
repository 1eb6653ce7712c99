//! Training an ONNX model on arrays.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ir::{DataOrder, Evaluation, Model, Ranks, SessionOptions, Step, Trainer};

use super::Train;
use super::course::Course;
use super::destinations::Destinations;
use super::samples::Samples;
use crate::flags::{stages_short_of_batches, too_few_batches};
use crate::job::Job;

struct OnArrays<'a> {
    model: &'a Model,
    trainer: Trainer,
    samples: Samples,
    destinations: Destinations,
}

impl Train {
    pub(super) fn train_on_arrays(
        &self,
        model: &Model,
        options: &SessionOptions,
        ranks: &Ranks,
        out: &mut dyn Write,
    ) -> Result<()> {
        let loss = self.training.loss_of_arrays(self.data.labels.is_some())?;
        let destinations = (ranks.rank() == 0).then(|| Destinations::claim(self, model));
        let destinations = destinations.transpose()?.unwrap_or_default();
        let machines = ranks.count().saturating_mul(self.deployment.replicas.get());
        let mut samples =
            Samples::read(&self.data, &self.validation, model, machines, self.deployment.pipeline)?;
        let training =
            self.training.training(self.training.refine(loss, None)?, samples.steps, None)?;
        // Only the padded program is timed.
        let packs = !self.data.no_packing && !self.job.wants_profile();
        let runs = (samples.runs() / machines).max(1);
        let training = if runs > 1 && !self.job.target()?.is_host() {
            training.micro_batches(runs)
        } else {
            training
        };
        let training = training
            .optimizer_state(self.deployment.optimizer_state.unwrap_or_default())
            .accumulate(samples.accumulates() || self.distributed)
            .seed(self.data.seed())
            .pack_sequences(packs);

        let mut job = Job::start(&self.job, out);
        let trainer =
            Trainer::new(&samples.graph(model)?, &training, options).map_err(|error| {
                let error = anyhow::Error::from(error);
                stages_short_of_batches(&error).map_or(error, |[stages, batches]| {
                    too_few_batches(
                        stages,
                        batches,
                        samples.flags_for_runs(model, stages, machines),
                    )
                })
            })?;
        match (samples.check(&trainer), &self.data.labels) {
            (Err(error @ ir::Error::LabelOutOfRange { .. }), Some(path)) => {
                return Err(error).context(path.display().to_string());
            }
            (checked, _) => checked?,
        };
        samples.check_held_out(&trainer).context("the samples of --validation")?;
        samples.check_batch_sizes(&trainer, ranks.count())?;
        samples.keep_share(ranks)?;
        self.describe(&trainer, model.weights().count(), &mut job)?;
        self.follow(&mut OnArrays { model, trainer, samples, destinations }, ranks, job)
    }
}

impl Course for OnArrays<'_> {
    fn trainer(&mut self) -> &mut Trainer {
        &mut self.trainer
    }

    fn order(&self) -> Option<DataOrder> {
        self.samples.order.clone()
    }

    fn steps(&self) -> u64 {
        self.samples.steps
    }

    fn step(&mut self, ranks: &Ranks) -> Result<Step> {
        let step = self.trainer.progress().steps;
        self.samples.with_batch(step, ranks, |batch| ranks.step(&mut self.trainer, batch))
    }

    fn validate(&mut self) -> Result<Evaluation> {
        Ok(self.samples.evaluate(&mut self.trainer)?)
    }

    fn saves_anew(&self) -> bool {
        self.destinations.is_new
    }

    fn save(&self) -> Result<Vec<PathBuf>> {
        self.destinations
            .model
            .iter()
            .try_for_each(|path| self.trainer.save_model(self.model, path))?;
        Ok(Vec::from_iter(self.destinations.model.clone()))
    }
}
