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
use tilegraph::profile::Phase;

use super::train::Family;
use crate::files::Files;
use crate::flags::{
    AnyModel, BitsFlags, CompilerFlags, DeploymentFlags, JobFlags, ShapeFlags, SourceFlags,
    ensure_usage, hiding, stages_short_of_batches, too_few_batches,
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
        let as_given = || self.deploy(&target, &model, &fit, self.accumulate.get());
        let Deployed { parts, profile } =
            deployed.map_or_else(as_given, Ok).map_err(naming_accumulate)?;
        job.has_compiled();
        if self.generates(&model)?.is_some() {
            if !profile.fits() && !flags.allow_out_of_memory {
                self.advise(&target, &model, (fit, &profile), &mut job)?;
            }
            return report_generation(job, &parts);
        }
        job.record("samples_per_second", profile.samples_per_second());
        if !profile.fits() && !flags.allow_out_of_memory {
            self.advise(&target, &model, (fit, &profile), &mut job)?;
        }
        let rate = throughput(&profile);
        job.compiled_parts(&Vec::from_iter(&parts), || profile)?;
        rate.into_iter().try_for_each(|rate| job.say(format_args!("modelled: {rate}")))?;
        job.finish()
    }

    fn options(&self, target: &Target, fit: &Fit, batches: usize) -> Result<SessionOptions> {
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
            (false, true) => self.bits.apply(options).batches_per_run(batches),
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

    /// Compiles the model for runs of so many micro-batches.
    fn deploy(
        &self,
        target: &Target,
        model: &AnyModel,
        fit: &Fit,
        batches: usize,
    ) -> Result<Deployed> {
        if let Some(decoder) = self.generates(model)? {
            let ([batch, length], options) =
                (self.shapes.batch(model, self.context)?, self.options(target, fit, batches)?);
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
            return Ok(Deployed { parts, profile: profile.with_samples(samples) });
        }
        let (graph, options) = (self.graph(model, fit)?, self.options(target, fit, batches)?);
        if !self.train {
            let executable = Session::new(&graph, &options)?.executable().clone();
            let runs = batches.saturating_mul(self.deployment.replicas.get());
            let samples = graph.samples().map(|rows| rows.saturating_mul(runs));
            let profile = executable.profile().clone();
            let profile = samples.into_iter().fold(profile, tilegraph::Profile::with_samples);
            return Ok(Deployed { profile, parts: vec![executable] });
        }
        let training =
            Training::new(Loss::l1_norm(), self.optimizer.with_rate(0.01)).guess_parameters(true);
        let training = self.bits.precision.into_iter().fold(training, Training::precision);
        let training = fit.optimizer_state.into_iter().fold(training, Training::optimizer_state);
        let runs = Some(batches).filter(|&runs| runs > 1);
        let trainer = Trainer::new(
            &graph,
            &runs.into_iter().fold(training, Training::micro_batches),
            &options,
        )?;
        let parts = trainer.sessions().map(|session| session.executable().clone()).collect();
        Ok(Deployed { parts, profile: trainer.profile() })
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
            let deployed = self.deploy(target, model, trial, self.accumulate.get())?;
            Ok(last.insert(deployed).profile.clone())
        });
        // More chips would need more micro-batches, which only the search for other flags may add.
        let chips =
            chips.or_else(|error| stages_short_of_batches(&error).map(|_| None).ok_or(error))?;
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

/// Such as "2400.0 samples a second, with 64 in a run".
fn throughput(profile: &tilegraph::Profile) -> Option<String> {
    let (rate, samples) = (profile.samples_per_second()?, profile.samples()?);
    let updates = profile.labels().iter().any(|label| label.phase == Phase::Update);
    let what = if updates { "an update" } else { "a run" };
    Some(format!("{rate:.1} samples a second, with {samples} in {what}"))
}

fn naming_accumulate(error: anyhow::Error) -> anyhow::Error {
    match stages_short_of_batches(&error) {
        Some([stages, batches]) => {
            too_few_batches(stages, batches, format_args!("--accumulate {stages}"))
        }
        None => error,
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
