//! `tilegraph train`: fits an ONNX model's weights to samples in files.

mod checkpoints;
mod destinations;
mod flags;
mod samples;
mod team;

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use checkpoints::CheckpointFlags;
use destinations::Destinations;
pub(crate) use flags::Family;
use flags::{PassFlags, TrainingFlags};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ir::{Model, Trainer};
use samples::{DataFlags, Samples};
use team::Team;

use crate::flags::{FusionFlag, JobFlags};
use crate::job::Job;

const BAR: &str = "{wide_bar} step {pos}/{len}  loss {msg}  {eta} left";

#[derive(Debug, clap::Args)]
pub(crate) struct Train {
    /// The ONNX model, whose parameters are trained
    model: PathBuf,
    /// Write the trained model here [default: a new file MODEL-trained.onnx in the current folder,
    /// unless there is a --checkpoint]
    #[arg(long, value_name = "FILE.onnx")]
    save: Option<PathBuf>,
    /// Keep no trained model, as for a timing
    #[arg(long, conflicts_with = "save")]
    no_save: bool,
    /// Replace a checkpoint without resuming from it, or save over the model being trained
    #[arg(long)]
    force: bool,
    /// Share each batch among the ranks that mpirun started, and sum their gradients. It needs a
    /// build with the feature mpi
    #[arg(long)]
    distributed: bool,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    checkpoints: CheckpointFlags,
    #[command(flatten)]
    passes: PassFlags,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    fusion: FusionFlag,
}

impl Train {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        let team = Team::new(self.distributed)?;
        if team.leads() {
            self.train(&team, out)?;
        } else {
            self.job.profile_dir = None;
            self.train(&team, &mut std::io::sink())?;
        }
        team.finish();
        Ok(())
    }

    fn train(&self, team: &Team, out: &mut dyn Write) -> Result<()> {
        let target = self.job.target()?;
        self.passes.check(&target)?;
        let model = Model::load(&self.model)?;
        let destinations = team.leads().then(|| Destinations::claim(self, &model));
        let destinations = destinations.transpose()?.unwrap_or_default();
        let samples = Samples::read(&self.data, &model, team.size())?;
        let training = self.training.training(samples.steps, self.data.labels.is_some())?;
        let training =
            training.accumulate(samples.accumulates() || self.distributed).seed(self.data.seed());
        let options = self.passes.apply(self.job.session_options(target, &self.fusion));

        let mut job = Job::start(&self.job, out);
        let mut trainer = Trainer::new(&samples.graph(&model)?, &training, &options)?;
        match (samples.check(&trainer), &self.data.labels) {
            (Err(error @ ir::Error::LabelOutOfRange { .. }), Some(path)) => {
                return Err(error).context(path.display().to_string());
            }
            (checked, _) => checked?,
        };
        samples.check_batch_sizes(&trainer, team.size())?;
        self.describe(&model, &trainer, &mut job)?;
        if self.job.runs() {
            if team.leads() {
                self.checkpoints.check_room(&trainer)?;
            }
            trainer.session_mut().set_timing(self.job.wants_profile());
            if team.leads() && self.checkpoints.resume(&mut trainer, samples.order.as_ref())? {
                let (done, all) = (trainer.progress().steps, samples.steps);
                ensure!(
                    done <= all,
                    "the checkpoint is at step {done}, past the {all} asked for; ask for more"
                );
                let saved = trainer.progress().seed;
                ensure!(
                    self.data.seed.is_none_or(|seed| seed == saved),
                    "the checkpoint's run has --seed {saved}; give that, or start afresh with --force in place of --resume"
                );
                job.say(format_args!("resumed after step {done}"))?;
            }
            team.sync(&mut trainer)?;
            let new_file = destinations.model.as_deref().filter(|_| destinations.is_new);
            let new_file = new_file.map(|path| (&model, path));
            take_steps(&mut trainer, &samples, team, &self.checkpoints, new_file, &mut job)?;
            job.timed(|| trainer.session().timed_profile());
            if let Some(path) = &self.checkpoints.checkpoint {
                job.say(format_args!("wrote {}", path.display()))?;
            }
            if let Some(path) = &destinations.model {
                trainer.save_model(&model, path)?;
                job.record("saved", path.to_string_lossy());
                job.say(format_args!("wrote {}", path.display()))?;
            }
        }
        job.finish()
    }

    fn describe(&self, model: &Model, trainer: &Trainer, job: &mut Job<'_>) -> Result<()> {
        // Each must fit its tiles. The figures that stand are those of the one that runs the model.
        let sessions = Vec::from_iter(trainer.sessions());
        sessions.iter().rev().try_for_each(|session| job.compiled(session.executable()))?;
        if let Some(capacity) = trainer.session().executable().target().bytes_per_tile() {
            let needed = trainer.max_tile_memory();
            job.record("max_tile_memory", needed);
            ensure!(
                needed <= capacity as u64 || self.job.allow_out_of_memory,
                "with the optimiser's state, a tile needs {needed} bytes but has only {capacity}; \
                 use more tiles or chips, or --recompute"
            );
        }
        let trained = HashSet::<&str>::from_iter(trainer.trained_names());
        let sizes = model.weights().filter(|it| trained.contains(it.0)).map(|it| it.1.info().len());
        let (elements, all) = (sizes.sum::<usize>(), model.weights().count());
        job.say(format_args!(
            "training {} of {all} weights, with {elements} elements",
            trained.len()
        ))?;
        job.record("trained_weights", Vec::from_iter(trainer.trained_names()));
        let reports = Vec::from_iter(sessions.iter().map(|session| session.alias_report()));
        job.record("calls", reports.iter().map(|it| it.calls()).sum::<u64>());
        job.record("call_copy_bytes", reports.iter().map(|it| it.call_copy_bytes()).sum::<u64>());
        job.record("losses", Vec::<f64>::new());
        if self.passes.explain {
            let text = String::from_iter(reports.iter().map(ToString::to_string));
            job.say(text.trim_end())?;
            job.record("explanation", text);
        }
        Ok(())
    }
}

/// A run without a checkpoint that is interrupted saves its model, if that goes to a `new_file`.
fn take_steps(
    trainer: &mut Trainer,
    samples: &Samples,
    team: &Team,
    checkpoints: &CheckpointFlags,
    new_file: Option<(&Model, &Path)>,
    job: &mut Job<'_>,
) -> Result<()> {
    let (first, start, mut losses) = (trainer.progress().steps, Instant::now(), Vec::new());
    let bar = ProgressBar::new(samples.steps).with_style(ProgressStyle::with_template(BAR)?);
    let bar = bar.with_position(first).with_finish(ProgressFinish::AndClear);
    if !team.leads() {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    let checkpoint = |trainer: &mut Trainer| match team.leads() {
        true => checkpoints.save(trainer, samples.order.as_ref()),
        false => Ok(()),
    };
    let has_place = team.any(checkpoints.checkpoint.is_some() || new_file.is_some());
    let interrupted = has_place.then(checkpoints::watch_for_interruption).transpose()?;
    let (interrupted, mut skipped) = (interrupted.unwrap_or_default(), 0);
    for number in first..samples.steps {
        let step = samples.with_batch(number, |batch| team.step(trainer, batch))?;
        bar.set_message(format!("{:.4}", step.loss()));
        bar.inc(1);
        losses.push(step.loss());
        skipped += u64::from(step.was_skipped());
        let (done, stop) = (number + 1, team.any(interrupted.load(Ordering::Relaxed)));
        if done < samples.steps && (stop || checkpoints.is_due(done)) {
            checkpoint(trainer)?;
            let mut kept = "the checkpoint holds; go on with --resume".to_owned();
            if let Some((model, path)) = new_file {
                trainer.save_model(model, path)?;
                kept = format!("{} holds", path.display());
            }
            // A rank that left before the leader had written would end the whole job.
            ensure!(!team.any(stop), "interrupted after step {done}, which {kept}");
        }
    }
    drop(bar);
    checkpoint(trainer)?;
    ensure!(
        skipped == 0 || trainer.progress().updates > 0,
        "the gradients overflowed in every step, so no weight changed; lower --loss-scale, or take more steps"
    );
    let (time, steps) = (start.elapsed(), losses.len());
    job.record("run_seconds", time.as_secs_f64());
    match losses[..] {
        [] => job.say("took no step")?,
        [loss] => job.say(format_args!("took 1 step in {time:.1?}; the loss was {loss:.6}"))?,
        [first, .., last] => job.say(format_args!(
            "took {steps} steps in {time:.1?}; the loss went from {first:.6} to {last:.6}"
        ))?,
    }
    if skipped > 0 {
        let scale = trainer.progress().loss_scale;
        job.say(format_args!("{skipped} overflowed and were skipped; the loss scale is {scale}"))?;
    }
    job.record("losses", losses);
    Ok(())
}
