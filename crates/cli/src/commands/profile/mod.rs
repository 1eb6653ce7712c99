//! `tilegraph profile`.

mod fitting;
mod stored;

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use ir::{DType, Fit, Graph, Loss, Session, SessionOptions, Target, Trainer, Training};
use models::{GeneratorOptions, Head};
pub(crate) use stored::Compare;
use tilegraph::Executable;

use super::train::Family;
use crate::files::Files;
use crate::flags::{
    AnyModel, BitsFlags, CompilerFlags, DeploymentFlags, JobFlags, ShapeFlags, SourceFlags,
    ensure_usage, hiding,
};
use crate::job::Job;

#[derive(Debug, clap::Args)]
// The flags that a search prints are added to those that were given.
#[command(args_override_self = true)]
#[command(mut_args(hiding(&["threads", "compile_only"])))]
#[command(mut_arg("profile", |flag| flag.help("With --json, include the whole profile")))]
#[command(mut_arg("weights", |flag| flag.conflicts_with("train")))]
#[command(mut_arg("optimizer_state", |flag| flag.requires("train")))]
#[command(mut_arg("model", |flag| flag.help("A model's folder, file or name on the hub, or a stored profile.json to show")))]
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
    /// The micro-batches of each replica in one update, or in one run of a pipeline. Each has the shapes given
    #[arg(long, value_name = "N", default_value = "1")]
    accumulate: NonZeroUsize,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    compiler: CompilerFlags,
    #[command(flatten)]
    bits: BitsFlags,
    #[command(flatten)]
    deployment: DeploymentFlags,
}

/// A model as it was compiled for some settings.
struct Deployed {
    parts: Vec<Executable>,
    profile: tilegraph::Profile,
    /// Those of all the replicas in what the profile covers.
    samples: usize,
}

impl Profile {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        // In JSON the whole profile is long, so there it is only given when asked for.
        self.job.profile |= !self.job.json;
        if stored::is_profile(&self.source.model) {
            return self.show_stored(out);
        }
        let (target, flags) = (self.job.target_or(Target::mk2())?, &self.job);
        self.deployment.check(&target)?;
        let mut job = Job::start(flags, out);
        job.answers_overflow = true;
        let model = self.source.load_any(&<_>::default(), false)?;
        Files::new(flags).reads(model.files()).reads(self.shapes.paths(&model)).check(None)?;
        let mut fit = self.given_settings(&target, &model);
        ensure_usage!(
            self.train || self.deployment.pipeline || self.accumulate.get() == 1,
            "--accumulate counts the micro-batches of an update or of a pipeline; add --train or --pipeline"
        );
        let mut deployed = None;
        if self.train && flags.ipus.is_none() && !target.is_host() && !self.has_fixed_chips() {
            deployed = self.on_fewest_chips(&target, &model, &mut fit, &mut job)?;
        }
        let Deployed { parts, profile, samples } =
            deployed.map_or_else(|| self.deploy(&target, &model, &fit), Ok)?;
        job.has_compiled();
        if self.generates(&model)?.is_some() {
            if !profile.fits() && !flags.allow_out_of_memory {
                self.advise(&target, &model, (fit, &profile), &mut job)?;
            }
            return report_generation(job, &parts);
        }
        let rate = (!target.is_host() && profile.seconds() > 0.0)
            .then(|| samples as f64 / profile.seconds());
        job.record("samples_per_second", rate);
        if !profile.fits() && !flags.allow_out_of_memory {
            self.advise(&target, &model, (fit, &profile), &mut job)?;
        }
        job.compiled_parts(&Vec::from_iter(&parts), || profile)?;
        if let Some(rate) = rate {
            let what = if self.train { "an update" } else { "a run" };
            job.say(format_args!(
                "modelled: {rate:.1} samples a second, with {samples} in {what}"
            ))?;
        }
        job.finish()
    }

    fn options(&self, target: &Target, fit: &Fit) -> Result<SessionOptions> {
        let options =
            self.job.session_options(target.clone().with_chips(fit.chips)?, &self.compiler);
        let options = self.deployment.apply(options).recompute(fit.recompute == Some(true));
        let options = match fit
            .memory_proportion
            .filter(|&it| Some(it) != self.compiler.plans.memory_proportion())
        {
            Some(proportion) => options.memory_proportion([proportion]),
            None => options,
        };
        let options =
            if fit.is_half == Some(true) { options.precision(DType::F16) } else { options };
        Ok(match (self.train, self.deployment.pipeline) {
            (true, _) => options,
            (false, true) => self.bits.apply(options).batches_per_run(self.accumulate.get()),
            (false, false) => self.bits.apply(options),
        })
    }

    fn graph(&self, model: &AnyModel, fit: &Fit) -> Result<Graph> {
        let AnyModel::Defined(defined) = model else {
            ensure_usage!(
                self.context.is_none(),
                "an ONNX file has its own dimensions; give them with --dim"
            );
            return self.shapes.with_samples(model, fit.micro_batch).graph(model);
        };
        let [batch, length] = self.shapes.batch(model, self.context)?;
        let batch = fit.micro_batch.unwrap_or(batch);
        Ok(if self.train {
            defined.graph_to_train(batch, length)?
        } else {
            defined.graph(batch, length)?
        })
    }

    /// The model, if it is profiled as a decoder that generates.
    fn generates<'a>(&self, model: &'a AnyModel) -> Result<Option<&'a models::Model>> {
        let AnyModel::Defined(defined) = model else { return Ok(None) };
        let is_decoder = !self.train && defined.outline().is_some_and(|it| it.is_decoder);
        Ok((is_decoder && defined.head()? == Some(Head::Language)).then_some(defined))
    }

    fn deploy(&self, target: &Target, model: &AnyModel, fit: &Fit) -> Result<Deployed> {
        if let Some(decoder) = self.generates(model)? {
            let ([batch, length], options) =
                (self.shapes.batch(model, self.context)?, self.options(target, fit)?);
            let cache =
                GeneratorOptions::new().session_options(options.clone()).cache_type_of(decoder);
            let samples = fit.micro_batch.unwrap_or(batch);
            let compile = |graph: &Graph| Ok(Session::new(graph, &options)?.executable().clone());
            let parts = decoder
                .generation_graphs(samples, length, cache)?
                .iter()
                .map(compile)
                .collect::<Result<Vec<_>>>()?;
            // The prompt stands for both, unless only the step overflows.
            let profile =
                parts.iter().find(|it| !it.profile().fits()).unwrap_or(&parts[0]).profile().clone();
            return Ok(Deployed { parts, profile, samples });
        }
        let (graph, options) = (self.graph(model, fit)?, self.options(target, fit)?);
        if !self.train {
            let executable = Session::new(&graph, &options)?.executable().clone();
            let rows = graph.inputs().next().and_then(|input| input.1.shape().first().copied());
            let batches = if self.deployment.pipeline { self.accumulate.get() } else { 1 };
            let samples = rows
                .unwrap_or(1)
                .saturating_mul(batches)
                .saturating_mul(self.deployment.replicas.get());
            return Ok(Deployed {
                profile: executable.profile().clone(),
                parts: vec![executable],
                samples,
            });
        }
        let training =
            Training::new(Loss::l1_norm(), self.optimizer.with_rate(0.01)).guess_parameters(true);
        let training = self.bits.precision.into_iter().fold(training, Training::precision);
        let training = fit.optimizer_state.into_iter().fold(training, Training::optimizer_state);
        let runs = Some(self.micro_batches(model, fit)).filter(|&runs| runs > 1);
        let trainer = Trainer::new(
            &graph,
            &runs.into_iter().fold(training, Training::micro_batches),
            &options,
        )?;
        let parts = trainer.sessions().map(|session| session.executable().clone()).collect();
        Ok(Deployed { parts, profile: trainer.profile(), samples: trainer.profiled_samples() })
    }

    fn on_fewest_chips(
        &self,
        target: &Target,
        model: &AnyModel,
        fit: &mut Fit,
        job: &mut Job<'_>,
    ) -> Result<Option<Deployed>> {
        let mut last = None;
        let chips = Fit::fewest_chips(*fit, |trial| -> Result<_> {
            Ok(last.insert(self.deploy(target, model, trial)?).profile.clone())
        })?;
        fit.chips = chips.unwrap_or(fit.chips);
        job.record("fewest_chips", chips);
        job.say(match chips {
            Some(1) => "training fits one chip".into(),
            Some(chips) => format!("training fits {chips} chips, and no fewer"),
            None => "more chips alone do not make training fit".into(),
        })?;
        Ok(last.filter(|_| chips.is_some()))
    }
}

/// The figures at the top of the report are the prompt's.
fn report_generation(mut job: Job<'_>, parts: &[Executable]) -> Result<()> {
    let (mut overflow, advice) = (None, job.advice.take());
    for (name, executable) in ["prompt", "step"].into_iter().zip(parts) {
        job.say(format_args!("{}the {name}:", if name == "step" { "\n" } else { "" }))?;
        overflow = overflow.or(job.part(name, executable)?);
    }
    job.finish()?;
    match (overflow, advice) {
        (Some(error), Some(advice)) => bail!("{error:#}\n{advice}"),
        (overflow, _) => overflow.map_or(Ok(()), Err),
    }
}
