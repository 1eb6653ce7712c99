//! Taking a run's steps: progress, validation, checkpoints, stopping and saving.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueHint;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ir::{DataOrder, Evaluation, Keep, Ranks, Step, Trainer};
use serde_json::{Value, json};

use super::{Train, checkpoints};
use crate::job::Job;
use crate::output::{note, warn};

const BAR: &str = "{wide_bar} step {pos}/{len}  loss {msg}  {eta} left";
/// Without a terminal, lines of progress are at least this far apart, and a twentieth of the time so far.
const QUIET: Duration = Duration::from_secs(10);

/// A trainer with its data and its destination.
pub(super) trait Course {
    fn trainer(&mut self) -> &mut Trainer;
    fn order(&self) -> Option<DataOrder>;
    fn steps(&self) -> u64;
    fn step(&mut self, ranks: &Ranks) -> Result<Step>;
    /// On this rank's share of what is held out.
    fn validate(&mut self) -> Result<Evaluation>;
    /// Whether the model goes where nothing was before, so that saving it early can lose nothing.
    fn saves_anew(&self) -> bool;
    /// Gives the paths that it wrote.
    fn save(&self) -> Result<Vec<PathBuf>>;
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum KeepFlag {
    Loss,
    Accuracy,
    Last,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Validation")]
pub(super) struct ValidationFlags {
    /// Samples that are held out: a file of texts, or arrays as for --input. An .npz file may hold the
    /// labels too
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(super) validation: Vec<OsString>,
    /// The labels of those arrays
    #[arg(long, value_name = "FILE", requires = "validation")]
    pub(super) validation_labels: Option<PathBuf>,
    /// Validate after every N steps and at the end [default: after each epoch]
    #[arg(long, value_name = "N", requires = "validation")]
    validate_every: Option<NonZeroU64>,
    /// Stop once so many validations in a row are no better than the best
    #[arg(long, value_name = "N", requires = "validation")]
    patience: Option<NonZeroUsize>,
    /// Save the weights with the least validation loss, those with the greatest accuracy, or the last
    #[arg(long, value_name = "WHICH", default_value = "loss", requires = "validation")]
    keep: KeepFlag,
}

/// What is shown of a run while it goes on.
struct Progress {
    bar: ProgressBar,
    started: Instant,
    /// When the last line was written, and the steps' losses since. A terminal has the bar instead.
    logged: Option<(Instant, Vec<f64>)>,
}

impl Progress {
    fn new(steps: std::ops::Range<u64>, leads: bool) -> Result<Self> {
        let bar = ProgressBar::new(steps.end).with_style(ProgressStyle::with_template(BAR)?);
        let bar = bar.with_position(steps.start).with_finish(ProgressFinish::AndClear);
        let logged = (leads && bar.is_hidden()).then(|| (Instant::now(), Vec::new()));
        if !leads {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        Ok(Self { bar, started: Instant::now(), logged })
    }

    fn add(&mut self, step: &Step) {
        self.bar.set_message(format!("{:.4}", step.loss()));
        self.bar.inc(1);
        let Some((last, losses)) = &mut self.logged else { return };
        losses.push(step.loss());
        if last.elapsed() >= QUIET.max(self.started.elapsed() / 20) {
            let (done, all, count) =
                (self.bar.position(), self.bar.length().unwrap_or(0), losses.len() as f64);
            let (loss, left) = (
                losses.iter().sum::<f64>() / count,
                last.elapsed().as_secs_f64() / count * (all - done) as f64,
            );
            note(format_args!(
                "step {done}/{all}: loss {loss:.4}, rate {:.2e}, {left:.0} s left",
                step.learning_rate()
            ));
            self.logged = Some((Instant::now(), Vec::new()));
        }
    }
}

impl Train {
    pub(super) fn follow(
        &self,
        course: &mut dyn Course,
        ranks: &Ranks,
        mut job: Job<'_>,
    ) -> Result<()> {
        if !self.job.runs() {
            return job.finish();
        }
        course.trainer().set_timing(self.job.wants_profile());
        if ranks.rank() == 0 {
            self.resume(course, &mut job)?;
            if ranks.count() > 1 && self.checkpoints.checkpoint.is_none() && !self.no_save {
                warn(
                    "mpirun soon kills a job that is stopped, and all may then be lost; give a --checkpoint",
                );
            }
        }
        ranks.sync(course.trainer())?;
        self.take_steps(course, ranks, &mut job)?;
        job.timed(|| course.trainer().timed_profile());
        job.record("packed_runs", course.trainer().packed_runs());
        if let Some(path) = &self.checkpoints.checkpoint {
            job.say(format_args!("wrote {}", path.display()))?;
        }
        keep_best(course, &mut job)?;
        for (number, path) in course.save()?.iter().enumerate() {
            job.record(["saved", "saved_adapter"][number], path.to_string_lossy());
            job.say(format_args!("wrote {}", path.display()))?;
        }
        job.finish()
    }

    fn resume(&self, course: &mut dyn Course, job: &mut Job<'_>) -> Result<()> {
        let (order, all, trainer) = (course.order(), course.steps(), course.trainer());
        self.checkpoints.check_room(trainer)?;
        if !self.checkpoints.resume(trainer, order.as_ref())? {
            return Ok(());
        }
        let (done, saved) = (trainer.progress().steps, trainer.progress().seed);
        ensure!(
            done <= all,
            "the checkpoint is at step {done}, past the {all} asked for; ask for more"
        );
        ensure!(
            self.data.seed.is_none_or(|seed| seed == saved),
            "the checkpoint's run has --seed {saved}; give that, or start afresh with --force in place of --resume"
        );
        ensure!(
            trainer.validations().is_empty() || !self.validation.validation.is_empty(),
            "the checkpoint's run has --validation; give that, or start afresh with --force in place of --resume"
        );
        job.say(format_args!("resumed after step {done}"))
    }

    fn take_steps(&self, course: &mut dyn Course, ranks: &Ranks, job: &mut Job<'_>) -> Result<()> {
        let (first, all, order, leads) =
            (course.trainer().progress().steps, course.steps(), course.order(), ranks.rank() == 0);
        let (mut progress, mut losses, mut skipped) =
            (Progress::new(first..all, leads)?, Vec::new(), 0);
        let mut checkpoints = self.checkpoints.writer(order.as_ref(), ranks);
        let has_place = ranks.any(self.checkpoints.checkpoint.is_some() || course.saves_anew());
        let interrupted =
            has_place.then(checkpoints::watch_for_interruption).transpose()?.unwrap_or_default();
        let flags = &self.validation;
        let every = flags
            .validate_every
            .map_or(order.as_ref().map_or(1, DataOrder::steps_per_epoch), NonZeroU64::get);
        // Only the leader remembers validations.
        let is_out_of_patience = |trainer: &Trainer| {
            flags.patience.is_some_and(|it| ranks.any(trainer.validations_since_best() >= it.get()))
        };
        let mut gives_up = is_out_of_patience(course.trainer());
        for done in (first + 1..=all).take(if gives_up { 0 } else { usize::MAX }) {
            let step = course.step(ranks).map_err(|error| salvage(course, ranks, error))?;
            progress.add(&step);
            losses.push(step.loss());
            skipped += u64::from(step.was_skipped());
            if !flags.validation.is_empty() && (done % every == 0 || done == all) {
                let evaluation = ranks.total(course.validate()?);
                if leads {
                    course.trainer().record_validation(evaluation, flags.keep())?;
                    progress.bar.suspend(|| {
                        job.say(format_args!("after step {done}, {}", describe(&evaluation)))
                    })?;
                }
                gives_up = is_out_of_patience(course.trainer());
            }
            let stops = ranks.any(interrupted.load(Ordering::Relaxed));
            if gives_up || done == all {
                break;
            } else if stops || checkpoints.is_due(done) {
                checkpoints.save(course.trainer())?;
            }
            if stops {
                let mut kept = "the checkpoint holds; go on with --resume".to_owned();
                if course.saves_anew() {
                    course.trainer().restore_best()?;
                    kept = format!("{} holds", course.save()?[0].display());
                }
                // A rank that left before the leader had written would end the whole job.
                ranks.any(true);
                anyhow::bail!("interrupted after step {done}, which {kept}");
            }
        }
        let time = progress.started.elapsed();
        drop(progress);
        checkpoints.save(course.trainer())?;
        ensure!(
            skipped == 0 || course.trainer().progress().updates > 0,
            "the gradients overflowed in every step, so no weight changed; lower --loss-scale, or take more steps"
        );
        job.record("run_seconds", time.as_secs_f64());
        match losses[..] {
            [] => job.say("took no step")?,
            [loss] => job.say(format_args!("took 1 step in {time:.1?}; the loss was {loss:.6}"))?,
            [first, .., last] => job.say(format_args!(
                "took {} steps in {time:.1?}; the loss went from {first:.6} to {last:.6}",
                losses.len()
            ))?,
        }
        if skipped > 0 {
            let scale = course.trainer().progress().loss_scale;
            job.say(format_args!(
                "{skipped} overflowed and were skipped; the loss scale is {scale}"
            ))?;
        }
        if gives_up && course.trainer().progress().steps < all {
            job.say("stopped early, since validation no longer improved")?;
        }
        job.record("losses", losses);
        Ok(())
    }
}

impl ValidationFlags {
    fn keep(&self) -> Keep {
        match self.keep {
            KeepFlag::Loss => Keep::LeastLoss,
            KeepFlag::Accuracy => Keep::GreatestAccuracy,
            KeepFlag::Last => Keep::Nothing,
        }
    }
}

/// Saves the weights of the best validation, if training has since diverged, and adds that to the error.
fn salvage(course: &mut dyn Course, ranks: &Ranks, error: anyhow::Error) -> anyhow::Error {
    if !matches!(error.downcast_ref(), Some(ir::Error::Diverged { .. })) {
        return error;
    }
    let saved = course.trainer().restore_best().is_ok_and(|it| it).then(|| course.save());
    // Every rank has this error, and none may leave before the leader has written.
    ranks.any(true);
    match (saved, course.trainer().best_validation()) {
        (Some(Ok(paths)), Some((step, _))) if !paths.is_empty() => {
            anyhow::anyhow!(
                "{error}\n{} has the weights of step {step}, which validated best",
                paths[0].display()
            )
        }
        _ => error,
    }
}

fn describe(evaluation: &Evaluation) -> String {
    let accuracy = evaluation.accuracy().map(|it| format!(" and the accuracy {:.1}%", 100.0 * it));
    format!("the validation loss is {:.6}{}", evaluation.loss(), accuracy.unwrap_or_default())
}

/// Reports the validations, and takes up the weights of the best.
fn keep_best(course: &mut dyn Course, job: &mut Job<'_>) -> Result<()> {
    let trainer = course.trainer();
    let Some((best, evaluation)) = trainer.best_validation() else { return Ok(()) };
    let entry = |(step, it): &(u64, Evaluation)| {
        let mut entry = json!({"step": step, "loss": it.loss()});
        it.accuracy().into_iter().for_each(|it| entry["accuracy"] = it.into());
        entry
    };
    job.record("validation", Value::from_iter(trainer.validations().iter().map(entry)));
    job.record("best_step", best);
    if trainer.restore_best()? {
        job.say(format_args!("kept the weights of step {best}, where {}", describe(&evaluation)))?;
    }
    Ok(())
}
