//! `tilegraph train`: fine-tunes a model on texts, or fits an ONNX model's weights to arrays.

mod arrays;
mod checkpoints;
mod course;
mod destinations;
mod flags;
mod samples;
mod texts;

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use checkpoints::CheckpointFlags;
use course::ValidationFlags;
pub(crate) use flags::Family;
use flags::{PassFlags, TrainingFlags};
use ir::{Ranks, SessionOptions, Trainer};
use samples::DataFlags;
use texts::TaskFlags;

use crate::flags::{
    AnyModel, CompilerFlags, DeploymentFlags, JobFlags, SourceFlags, Weights, ensure_usage,
};
use crate::job::Job;

#[derive(Debug, clap::Args)]
pub(crate) struct Train {
    #[command(flatten)]
    source: SourceFlags,
    /// Write the trained model here: a Hugging Face folder, or for an ONNX model a file [default: a new
    /// MODEL-tuned or MODEL-trained.onnx in the current folder, unless there is a --checkpoint]
    #[arg(long, value_name = "PATH")]
    save: Option<PathBuf>,
    /// Keep no trained model, as for a timing
    #[arg(long, conflicts_with_all = ["save", "save_adapter"])]
    no_save: bool,
    /// Replace a checkpoint without resuming from it, or save over a model
    #[arg(long)]
    force: bool,
    /// Share each batch among the ranks that mpirun started, and sum their gradients. It needs a
    /// build with the feature mpi
    #[arg(long)]
    distributed: bool,
    /// Quantise the weights that are not trained
    #[arg(long, value_name = "TYPE")]
    weights: Option<Weights>,
    #[command(flatten)]
    task: TaskFlags,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    validation: ValidationFlags,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    checkpoints: CheckpointFlags,
    #[command(flatten)]
    passes: PassFlags,
    #[command(flatten)]
    deployment: DeploymentFlags,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    compiler: CompilerFlags,
}

impl Train {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        let ranks = if self.distributed { Ranks::join()? } else { Ranks::alone() };
        if ranks.rank() == 0 {
            self.train(&ranks, out)?;
        } else {
            self.job.profile_dir = None;
            self.train(&ranks, &mut std::io::sink())?;
        }
        ranks.finish();
        Ok(())
    }

    fn train(&self, ranks: &Ranks, out: &mut dyn Write) -> Result<()> {
        let target = self.job.target()?;
        self.deployment.check(&target)?;
        let options = self
            .deployment
            .apply(self.passes.apply(self.job.session_options(target, &self.compiler)));
        let options: SessionOptions = self.weights.into_iter().fold(options, Weights::apply);
        match (self.source.load_any(&<_>::default(), true)?, &self.task.data) {
            (AnyModel::Onnx(model), None) => self.train_on_arrays(&model, &options, ranks, out),
            (AnyModel::Defined(model), Some(path)) => {
                self.train_on_texts(&model, path, options, ranks, out)
            }
            (_, data) => {
                ensure_usage!(
                    data.is_none(),
                    "an ONNX file is trained on arrays, with --input; for texts, give the model's own folder or name"
                );
                anyhow::bail!(crate::flags::BadUsage(
                    "give the texts with --data, and what to learn with --task".into()
                ))
            }
        }
    }

    /// Of a trainer whose model has `all` weights.
    fn describe(&self, trainer: &Trainer, all: usize, job: &mut Job<'_>) -> Result<()> {
        let sessions = Vec::from_iter(trainer.sessions());
        job.advice = Some("`tilegraph profile --train` finds settings that fit".into());
        job.compiled_parts(&Vec::from_iter(sessions.iter().map(|it| it.executable())), || {
            trainer.profile()
        })?;
        let trained = HashSet::<&str>::from_iter(trainer.trained_names());
        let sizes = trainer.state().filter(|it| trained.contains(it.0)).map(|it| it.1.len());
        let elements = sizes.sum::<usize>();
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
