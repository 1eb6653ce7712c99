//! `tilegraph profile`.

use std::io::Write;

use anyhow::Result;
use ir::{Graph, Loss, Session, SessionOptions, Target, Trainer, Training, fewest_chips};
use models::{GeneratorOptions, Head};

use super::train::Family;
use crate::files::Files;
use crate::flags::{
    AnyModel, BitsFlags, FusionFlag, JobFlags, ShapeFlags, SourceFlags, ensure_usage, hiding,
};
use crate::job::Job;

#[derive(Debug, clap::Args)]
#[command(mut_args(hiding(&["threads", "compile_only"])))]
#[command(mut_arg("profile", |flag| flag.help("With --json, include the whole profile")))]
#[command(mut_arg("weights", |flag| flag.conflicts_with("train")))]
pub(crate) struct Profile {
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    shapes: ShapeFlags,
    /// The tokens of each sequence, as --dim sequence=N gives them. A decoder's prompt has that many,
    /// and its step attends to that many
    #[arg(long, value_name = "N")]
    context: Option<usize>,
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
        let model = self.source.load_any(&<_>::default(), false)?;
        Files::new(flags).reads(model.files()).reads(self.shapes.paths(&model)).check(None)?;
        let options =
            |target| flags.session_options(target, &self.fusion).recompute(self.recompute);
        let graph = match &model {
            AnyModel::Onnx(_) => {
                ensure_usage!(
                    self.context.is_none(),
                    "an ONNX file has its own dimensions; give them with --dim"
                );
                self.shapes.graph(&model)?
            }
            AnyModel::Defined(defined) => {
                let [batch, length] = self.shapes.batch(&model, self.context)?;
                let generates = defined.outline().is_some_and(|it| it.is_decoder)
                    && defined.head()? == Some(Head::Language);
                if self.train {
                    defined.graph_to_train(batch, length)?
                } else if generates {
                    let options = self.bits.apply(options(target));
                    let cache = GeneratorOptions::new()
                        .session_options(options.clone())
                        .cache_type_of(defined);
                    return profile_generation(
                        job,
                        defined.generation_graphs(batch, length, cache)?,
                        &options,
                    );
                } else {
                    defined.graph(batch, length)?
                }
            }
        };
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

/// The figures at the top of the report are the prompt's.
fn profile_generation(
    mut job: Job<'_>,
    graphs: [Graph; 2],
    options: &SessionOptions,
) -> Result<()> {
    let mut overflow = None;
    for (name, graph) in ["prompt", "step"].into_iter().zip(graphs) {
        job.say(format_args!("{}the {name}:", if name == "step" { "\n" } else { "" }))?;
        let session = Session::new(&graph, options)?;
        overflow = overflow.or(job.part(name, session.executable())?);
    }
    job.finish()?;
    overflow.map_or(Ok(()), Err)
}
