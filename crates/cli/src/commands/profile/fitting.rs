//! Finding flags with which a model fits.

use anyhow::Result;
use ir::{Fit, OptimizerState, Target};

use super::{Profile, throughput};
use crate::flags::{AnyModel, stages_short_of_batches};
use crate::job::Job;
use crate::output::note;

impl Profile {
    /// What the flags say of the settings that a search may change.
    pub(super) fn given_settings(&self, target: &Target, model: &AnyModel) -> Fit {
        let mut fit = Fit::new(target.chips());
        fit.memory_proportion = self.compiler.plans.memory_proportion();
        fit.micro_batch = self.shapes.samples(model).map(|dim| dim.1);
        fit.recompute = self.train.then_some(self.recompute);
        let has_state = self.optimizer != super::Family::Sgd || self.bits.precision.is_some();
        let may_move = self.train && has_state && target.has_dram();
        fit.optimizer_state =
            self.deployment.optimizer_state.or(may_move.then_some(OptimizerState::OnChip));
        fit.is_half = (!self.train && !self.bits.are_given()).then_some(false);
        if self.has_fixed_chips() {
            fit.max_chips = fit.chips;
        }
        fit
    }

    pub(super) fn has_fixed_chips(&self) -> bool {
        !self.deployment.place.is_empty() || self.compiler.plans.is_by_chip()
    }

    /// As many as keep the samples of an update what the flags made them, or a few more.
    fn micro_batches(&self, model: &AnyModel, fit: &Fit) -> usize {
        let given = self.shapes.samples(model).map(|dim| dim.1).zip(fit.micro_batch);
        given.filter(|_| self.train).map_or(self.accumulate.get(), |(given, now)| {
            self.accumulate.get().saturating_mul(given).div_ceil(now.max(1))
        })
    }

    /// Has the job end by naming flags that fit, if the search finds any.
    pub(super) fn advise(
        &self,
        target: &Target,
        model: &AnyModel,
        (start, overflowing): (Fit, &tilegraph::Profile),
        job: &mut Job<'_>,
    ) -> Result<()> {
        let (given, mut trials) = (self.given_settings(target, model), Vec::new());
        let found = start.search(overflowing, |trial| -> Result<_> {
            let mut batches = self.micro_batches(model, trial);
            let flags = self.flags_for(model, &given, trial, batches);
            note(format_args!("looking for settings that fit: {}", flags.join(" ")));
            let mut deployed = self.deploy(target, model, trial, batches);
            // More chips make more stages, each of which needs a micro-batch.
            while let Some([stages, _]) = deployed.as_ref().err().and_then(stages_short_of_batches)
            {
                (batches, deployed) = (stages, self.deploy(target, model, trial, stages));
            }
            trials.push((*trial, batches));
            Ok(deployed?.profile)
        });
        // A model may refuse another batch size, which is no fault of the flags that were given.
        let found = found.unwrap_or_else(|error| {
            note(format_args!("that failed: {error:#}"));
            None
        });
        let flags = found.as_ref().and_then(|(fit, _)| {
            let &(_, batches) = trials.iter().find(|trial| trial.0 == *fit)?;
            Some(self.flags_for(model, &given, fit, batches))
        });
        job.advice = Some(match flags.as_ref().zip(found) {
            Some((flags, (_, profile))) => format!(
                "it fits{} if these flags are added:\n  {}",
                throughput(&profile).map(|it| format!(", at a modelled {it},")).unwrap_or_default(),
                flags.join(" ")
            ),
            None => "a search found no settings with which it fits".into(),
        });
        job.record("fitting_flags", flags);
        Ok(())
    }

    /// The words of the flags in which `fit` differs from what is `given`.
    fn flags_for(&self, model: &AnyModel, given: &Fit, fit: &Fit, batches: usize) -> Vec<String> {
        let mut words = Vec::new();
        let mut flag = |is_new: bool, text: String| {
            words.extend(text.split(' ').filter(|_| is_new).map(String::from))
        };
        // Without it, training would look for its own number.
        flag(
            fit.chips != given.chips || self.train && self.job.ipus.is_none(),
            format!("--ipus {}", fit.chips),
        );
        flag(fit.is_half != given.is_half, "--precision half".into());
        flag(fit.recompute != given.recompute, "--recompute".into());
        flag(fit.optimizer_state != given.optimizer_state, "--optimizer-state off-chip".into());
        let proportion = fit.memory_proportion.unwrap_or_default();
        flag(
            fit.memory_proportion != given.memory_proportion,
            format!("--memory-proportion {proportion}"),
        );
        flag(batches != self.accumulate.get(), format!("--accumulate {batches}"));
        if let Some(((name, _), samples)) =
            self.shapes.samples(model).zip(fit.micro_batch).filter(|it| it.0.1 != it.1)
        {
            words.extend(["--dim".into(), format!("{name}={samples}")]);
        }
        words
    }
}
