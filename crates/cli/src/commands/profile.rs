//! `tilegraph profile`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ir::{Loss, Model, Optimizer, Session, Target, Trainer, Training};

use crate::job::JobFlags;
use crate::model_flags::ShapeFlags;

#[derive(Debug, clap::Args)]
pub(crate) struct Profile {
    /// The ONNX file
    model: PathBuf,
    #[command(flatten)]
    shapes: ShapeFlags,
    /// Profile a step of SGD on an L1 loss of the first output. For other choices, use
    /// `train --compile-only --profile`
    #[arg(long)]
    train: bool,
    #[command(flatten)]
    job: JobFlags,
}

impl Profile {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        // In JSON the whole profile is long, so there it is only given when asked for.
        self.job.profile |= !self.job.json;
        let options = self.job.session_options(self.job.target_or(Target::mk2())?);
        let mut job = self.job.start(out);
        let graph = self.shapes.graph(&Model::load(&self.model)?)?;
        if self.train {
            let training = Training::new(Loss::l1(1.0), Optimizer::sgd(0.01));
            job.compiled(Trainer::new(&graph, &training, &options)?.session().executable())?;
        } else {
            job.compiled(Session::new(&graph, &options)?.executable())?;
        }
        job.finish()
    }
}
