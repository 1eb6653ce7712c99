//! `tilegraph profile`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ir::{Loss, Model, Session, Target, Trainer, Training, fewest_chips};

use super::train::Family;
use crate::files::Files;
use crate::flags::{BitsFlags, FusionFlag, JobFlags, ShapeFlags, hiding};
use crate::job::Job;

#[derive(Debug, clap::Args)]
#[command(mut_args(hiding(&["threads", "compile_only"])))]
#[command(mut_arg("profile", |flag| flag.help("With --json, include the whole profile")))]
#[command(mut_arg("weights", |flag| flag.conflicts_with("train")))]
pub(crate) struct Profile {
    /// The ONNX file
    model: PathBuf,
    #[command(flatten)]
    shapes: ShapeFlags,
    /// Profile a training step on an L1 loss of the first output, on the fewest chips that it fits
    /// unless --ipus is given. For other choices, use `train --compile-only --profile`
    #[arg(long)]
    train: bool,
    /// The optimiser, whose state takes memory
    #[arg(long, default_value = "sgd", requires = "train")]
    optimizer: Family,
    /// Compute forward values again in the backward pass, to save the memory of keeping them
    #[arg(long, requires = "train")]
    recompute: bool,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    fusion: FusionFlag,
    #[command(flatten)]
    bits: BitsFlags,
}

impl Profile {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        // In JSON the whole profile is long, so there it is only given when asked for.
        self.job.profile |= !self.job.json;
        let (target, flags) = (self.job.target_or(Target::mk2())?, &self.job);
        let mut job = Job::start(flags, out);
        job.answers_overflow = true;
        let model = Model::load(&self.model)?;
        Files::new(flags).reads_model(&model).reads(self.shapes.paths(&model)).check(None)?;
        let graph = self.shapes.graph(&model)?;
        let options =
            |target| flags.session_options(target, &self.fusion).recompute(self.recompute);
        if !self.train {
            job.compiled(Session::new(&graph, &self.bits.apply(options(target)))?.executable())?;
            return job.finish();
        }
        let training =
            Training::new(Loss::l1_norm(), self.optimizer.with_rate(0.01)).guess_parameters(true);
        let training = self.bits.precision.into_iter().fold(training, Training::precision);
        let compile = |target| {
            Ok(Trainer::new(&graph, &training, &options(target))?.session().executable().clone())
        };
        let searches = flags.ipus.is_none() && !target.is_host();
        let fitting = if searches { fewest_chips(&target, compile)? } else { None };
        if searches {
            let chips = fitting.as_ref().map(|executable| executable.target().chips());
            job.record("fewest_chips", chips);
            job.say(match chips {
                Some(1) => "training fits one chip".into(),
                Some(chips) => format!("training fits {chips} chips, and no fewer"),
                None => {
                    "more chips do not make training fit; try --recompute or a smaller batch".into()
                }
            })?;
        }
        job.compiled(&fitting.map_or_else(|| compile(target), Ok)?)?;
        job.finish()
    }
}
