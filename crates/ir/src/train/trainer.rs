//! Taking training steps.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;
use tilegraph::DType;

use super::batch::Batch;
use super::checkpoint::FirstWeights;
use super::objective::Purpose;
use super::optimizer::{Rule, coefficient};
use super::programs::{self, Form, Make, Programs, Variant};
use super::runs::{inputs_of, made, scalar};
use super::stage::Stage;
use super::validation::Validations;
use super::{Optimizer, Plan, Progress, Training, applying, names};
use crate::error::require;
use crate::{
    Error, Graph, NamedArrays, OptimizerState, Result, Session, SessionOptions, ValueInfo,
};

/// A graph compiled for training, with its weights and its optimiser's state.
///
/// ```
/// use ir::{Array, Builder, DType, Loss, Optimizer, SessionOptions, Trainer, Training};
///
/// let mut b = Builder::new();
/// let x = b.input("x", DType::F32, [2, 1])?;
/// let w = b.weight("w", Array::from_vec(&[1, 1], vec![0.0f32])?)?;
/// let y = b.matmul(x, w)?;
/// b.output("y", y)?;
///
/// let training = Training::new(Loss::squared_error(), Optimizer::sgd(0.1));
/// let mut trainer = Trainer::new(&b.finish()?, &training, &SessionOptions::new())?;
/// let x = Array::from_vec(&[2, 1], vec![1.0f32, 2.0])?;
/// let labels = Array::from_vec(&[2, 1], vec![3.0f32, 6.0])?;
/// for _ in 0..20 {
///     trainer.step(&[("x", &x), ("labels", &labels)])?;
/// }
/// assert!((trainer.read_weight("w")?.to_f64()[0] - 3.0).abs() < 1e-4);
/// # Ok::<(), ir::Error>(())
/// ```
pub struct Trainer {
    pub(super) plan: Arc<Plan>,
    /// A whole step, or the part that adds to the sums of gradients.
    pub(super) running: Stage,
    /// The part that applies those sums.
    pub(super) applying: Option<Stage>,
    pub(super) state: IndexMap<Arc<str>, ValueInfo>,
    pub(super) progress: Progress,
    /// Weights that are not trained, but that a checkpoint has changed, and the model's types for them.
    pub(super) inherited: IndexMap<Arc<str>, DType>,
    pub(super) first_weights: FirstWeights,
    optimizer: Optimizer,
    pub(super) validations: Validations,
    /// The graph that `running` was compiled from, and its form.
    pub(super) model: Graph,
    pub(super) usual: Form,
    pub(super) make: Option<Box<Make>>,
    pub(super) programs: Programs,
    /// For each number of samples so far, the graph that they need if they cannot be padded.
    pub(super) short: HashMap<usize, Option<Graph>>,
    pub(super) packed_runs: u64,
    pub(super) options: SessionOptions,
}

/// What one step did.
#[derive(Clone, Debug)]
pub struct Step {
    loss: f64,
    learning_rate: f64,
    gradient_norm: Option<f64>,
    outputs: Option<NamedArrays>,
}

impl Step {
    /// The loss of the batch, before the weights changed.
    pub fn loss(&self) -> f64 {
        self.loss
    }

    /// The rate that the schedule gave.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// The norm of all the gradients before clipping, if they are clipped or the loss is scaled.
    pub fn gradient_norm(&self) -> Option<f64> {
        self.gradient_norm
    }

    /// Whether the scaled gradients overflowed, so that no weight changed.
    pub fn was_skipped(&self) -> bool {
        self.gradient_norm.is_some_and(|norm| !norm.is_finite())
    }

    /// What the step's last run returned, with the values that the session's options fetch. A step
    /// of [`Trainer::apply`] has none. A run of [micro-batches](Training::micro_batches) has them along a first dimension.
    pub fn outputs(&self) -> Option<&NamedArrays> {
        self.outputs.as_ref()
    }
}

impl Trainer {
    /// The name under which a batch holds its labels.
    pub const LABELS: &str = names::LABELS;

    /// Compiles `graph` with the loss of its first output, the gradients and the updates.
    pub fn new(graph: &Graph, training: &Training, options: &SessionOptions) -> Result<Self> {
        Self::compile(graph, Form::Usual, training, options)
    }

    /// A trainer whose batches may have any shapes, as packed sequences do. `make` builds the graph for the inputs
    /// that it is given, and each set of shapes is compiled when it is first met. So round their number of tokens
    /// up to [`rows_for`](Self::rows_for). `first` is a batch, whose program is the [session](Self::session)'s.
    ///
    /// Every graph must have the same weights. A batch is run whole; to accumulate, give it
    /// [in parts](Self::step_in_parts).
    pub fn from_fn(
        make: impl Fn(&[(&str, ValueInfo)]) -> Result<Graph> + Send + Sync + 'static,
        first: &[(&str, &Array)],
        training: &Training,
        options: &SessionOptions,
    ) -> Result<Self> {
        let inputs = inputs_of(first);
        let trainer = Self::compile(&made(&make, &inputs)?, Form::Made(inputs), training, options)?;
        Ok(Self { make: Some(Box::new(make)), ..trainer })
    }

    /// The rows to give so many packed tokens: at most a sixteenth more, or seven. Batches of similar lengths
    /// then share a few programs.
    pub fn rows_for(tokens: usize) -> usize {
        programs::rows_for(tokens)
    }

    fn compile(
        graph: &Graph,
        usual: Form,
        training: &Training,
        options: &SessionOptions,
    ) -> Result<Self> {
        require!(
            options.batches.is_none(),
            "a trainer has no batches in a run; use `Training::micro_batches`"
        );
        require!(
            options.weights.is_none() || training.precision.is_none_or(|it| it == DType::F32),
            "frozen weights that are quantised are widened to f32; leave out the precision, or the quantising"
        );
        require!(
            !options.pipeline || usual == Form::Usual,
            "a pipeline needs batches of one shape, and packed texts have many; train an export on arrays, or leave it out"
        );
        let is_off_chip = training.optimizer_state == OptimizerState::OffChip;
        let is_deployed = training.micro_batches.is_some()
            || options.pipeline
            || options.replicas > 1
            || is_off_chip;
        let training = &training.clone().accumulate(training.accumulates || is_deployed);
        let batches = training.micro_batches.or(options.pipeline.then_some(1));
        let mut options = SessionOptions { is_training: true, batches, ..options.clone() };
        if !options.streams_batches() || usual != Form::Usual {
            options.batches = None;
        }
        let mut variant =
            Variant::new(graph, (usual.clone(), Purpose::Training), training, &options)?;
        let (whole, plan, mut programs) =
            (variant.differentiated(&options)?, variant.plan.clone(), Programs::default());
        options.changed_weights = plan.changed_weights().map(|it| it.name.clone()).collect();
        programs.add(variant);
        if training.accumulates && !is_off_chip {
            let tensors =
                training.optimizer.rule().state().count() + usize::from(plan.narrow.is_some());
            options.state_bytes = (tensors * plan.real.size()) as f64 / options.replicas as f64;
        }
        let session = Session::new(&whole, &options)?;
        require!(
            options.weights.is_none() || !session.graph().compiled_in.is_empty(),
            "only weights that are not trained can be quantised, and there are none; use LoRA, or freeze some"
        );
        let applying = training
            .accumulates
            .then(|| applying::compile(&session, &plan, &options))
            .transpose()?;
        let progress = Progress {
            steps: 0,
            updates: 0,
            loss_scale: plan.loss_scale.unwrap_or(1.0),
            steps_at_scale: 0,
            seed: training.seed,
        };
        let trained: HashSet<&str> = plan.changed_weights().map(|weight| &*weight.name).collect();
        let is_added = |name: &str| {
            let is_derived = [names::gradient_sum(""), names::working_copy("")]
                .iter()
                .any(|it| name.ends_with(it));
            !graph.names.contains_key(name) && !is_derived
        };
        let weights =
            std::iter::once(&session).chain(&applying).flat_map(|it| it.graph().weights());
        let state = weights.filter(|weight| trained.contains(weight.0) || is_added(weight.0));
        let state = state.map(|(name, data)| (name.into(), data.info().clone())).collect();
        let (running, applying) = (Stage::new(session), applying.map(Stage::new));
        Ok(Self {
            plan,
            running,
            applying,
            state,
            progress,
            inherited: IndexMap::new(),
            first_weights: FirstWeights::of(graph),
            optimizer: training.optimizer,
            short: HashMap::new(),
            validations: Validations::default(),
            model: graph.clone(),
            usual,
            make: None,
            programs,
            packed_runs: 0,
            options,
        })
    }

    /// Updates the weights once. `batch` holds the graph's inputs and any
    /// [labels](Self::LABELS), with the samples along the first dimension.
    ///
    /// There may be fewer samples than the graph has, and more if the training
    /// [accumulates](Training::accumulate). If a model mixes its samples, as a batch norm does, the
    /// first short batch of each size compiles another program. Numbers are converted to the types that the graph takes.
    ///
    /// A loss that is not finite is an error, after which the weights may not be finite either.
    pub fn step(&mut self, batch: &[(&str, &Array)]) -> Result<Step> {
        let plan = self.plan_for(batch, Purpose::Training)?;
        let (batch, rows) = (Batch::new(&plan, batch)?, plan.rows.unwrap_or(1));
        if self.applying.is_some() {
            let (loss, outputs) = self.run_all(&batch, 0..batch.samples, 0)?;
            return Ok(Step { outputs, ..self.apply(loss)? });
        }
        require!(
            batch.samples <= rows,
            "the batch has {} samples, but the graph takes {rows}; accumulate gradients to take more",
            batch.samples
        );
        let learning_rate = self.learning_rate();
        let outputs = self.run(&batch, 0..batch.samples, Purpose::Training, 0)?;
        let (loss, gradient_norm) = (scalar(&outputs, names::LOSS)?, self.norm(&outputs)?);
        self.finish(Step { loss, learning_rate, gradient_norm, outputs: Some(outputs) })
    }

    /// One [step](Self::step) on several batches, whose terms are averaged together. For more than one, the
    /// training must [accumulate](Training::accumulate), and the loss must have labels.
    pub fn step_in_parts(&mut self, parts: &[Vec<(&str, &Array)>]) -> Result<Step> {
        if let [whole] = parts {
            return self.step(whole);
        }
        let loss = self.accumulate_parts(parts, 0..parts.len())?;
        self.apply(loss)
    }

    /// Adds to the sums what the `own` of some parts contribute, and returns their share of the loss.
    pub(super) fn accumulate_parts(
        &mut self,
        parts: &[Vec<(&str, &Array)>],
        own: Range<usize>,
    ) -> Result<f64> {
        self.check_accumulates()?;
        let labels = parts.iter().map(|part| part.iter().find(|it| it.0 == Self::LABELS));
        let divisor: Option<f64> =
            labels.map(|it| Some(self.plan.training.loss.divisor(it?.1))).sum();
        let divisor = divisor.filter(|_| !parts.is_empty());
        let divisor = divisor
            .ok_or_else(|| Error::invalid("a step needs some parts, each with its labels"))?;
        let mut accumulate = |number: usize| {
            let plan = self.plan_for(&parts[number], Purpose::Training)?;
            let mut batch = Batch::new(&plan, &parts[number])?;
            batch.divisor = divisor;
            Ok(self.run_all(&batch, 0..batch.samples, number)?.0)
        };
        let loss: Result<f64> = own.map(&mut accumulate).sum();
        loss.or_else(|error| self.clear_sums().and(Err(error)))
    }

    /// How many runs have [left out the padding](Training::pack_sequences) of their batch.
    pub fn packed_runs(&self) -> u64 {
        self.packed_runs
    }

    /// Checks a batch or a whole data set as [`step`](Self::step) would, with its labels and its
    /// tokens, and counts its samples.
    pub fn check_batch(&self, batch: &[(&str, &Array)]) -> Result<usize> {
        let samples = Batch::new(&self.plan, batch)?.samples;
        batch.iter().try_for_each(|(name, values)| self.plan.lookups.check(name, values))?;
        Ok(samples)
    }

    /// An error unless a step, or one trainer's share of it, may have this many samples.
    pub fn check_batch_size(&self, samples: usize) -> Result<()> {
        self.short_graph(samples % self.plan.rows.unwrap_or(1)).map(drop)
    }

    /// The first half of a step: adds to the [sums](Self::gradient_sums) what some `samples` of a
    /// batch contribute to its gradients, and returns what they contribute to its loss.
    ///
    /// Trainers that share out one batch add up these results and their sums, and then each
    /// [applies](Self::apply) them. A run that fails clears the sums.
    pub fn accumulate(&mut self, batch: &[(&str, &Array)], samples: Range<usize>) -> Result<f64> {
        self.check_accumulates()?;
        let plan = self.plan_for(batch, Purpose::Training)?;
        let batch = Batch::new(&plan, batch)?;
        require!(
            samples.start <= samples.end && samples.end <= batch.samples,
            "a batch of {} has no samples {samples:?}",
            batch.samples
        );
        Ok(self.run_all(&batch, samples, 0)?.0)
    }

    /// The second half of a step: updates the weights from the sums, and clears them. `loss` is
    /// that of the whole batch, and no weight changes unless it is finite.
    pub fn apply(&mut self, loss: f64) -> Result<Step> {
        self.check_accumulates()?;
        let (learning_rate, settings) = (self.learning_rate(), self.optimizer_settings());
        let mut gradient_norm = None;
        match &mut self.applying {
            Some(applying) if loss.is_finite() => {
                settings.write(applying)?;
                let outputs = applying.session.run(&[])?;
                gradient_norm = self.norm(&outputs)?;
            }
            _ => self.clear_sums()?,
        }
        self.finish(Step { loss, learning_rate, gradient_norm, outputs: None })
    }

    /// The optimiser, with its present hyper-parameters.
    pub fn optimizer(&self) -> Optimizer {
        self.optimizer
    }

    /// Changes hyper-parameters from the next step on, without compiling. The kind of optimiser
    /// must stay, and SGD cannot gain momentum that it started without.
    pub fn set_optimizer(&mut self, optimizer: Optimizer) -> Result<()> {
        optimizer.check()?;
        let (old, new) = (self.plan.training.optimizer.rule(), optimizer.rule());
        require!(
            old == new || (old, new) == (Rule::Momentum, Rule::Sgd),
            "the trainer was compiled for {old:?}; make another for {new:?}"
        );
        self.optimizer = optimizer;
        Ok(())
    }

    /// The session that runs the model, with its graph and profile. To evaluate on the weights as
    /// they are trained, compile the model [beside](Session::beside) it.
    pub fn session(&self) -> &Session {
        &self.running.session
    }

    /// The session, for timing it or for changing the model's own settings.
    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.running.session
    }

    /// Every session of a step, in order: that one, and then, if the training accumulates, the one
    /// that applies the sums.
    pub fn sessions(&self) -> impl Iterator<Item = &Session> {
        std::iter::once(&self.running).chain(&self.applying).map(|stage| &stage.session)
    }

    fn check_accumulates(&self) -> Result<()> {
        require!(self.applying.is_some(), "a step has halves only with `Training::accumulate`");
        Ok(())
    }

    fn learning_rate(&self) -> f64 {
        self.optimizer.rate * self.plan.training.schedule.factor(self.progress.steps)
    }

    pub(super) fn optimizer_settings(&self) -> OptimizerSettings {
        let coefficients =
            self.optimizer.coefficients(self.learning_rate(), self.progress.updates + 1);
        OptimizerSettings { coefficients, loss_scale: self.progress.loss_scale }
    }

    fn norm(&self, outputs: &NamedArrays) -> Result<Option<f64>> {
        self.plan.is_guarded().then(|| scalar(outputs, names::GRADIENT_NORM)).transpose()
    }

    fn finish(&mut self, step: Step) -> Result<Step> {
        // Halving a scale that is already tiny would not cure the gradients.
        let may_skip = self.plan.loss_scale.is_some() && self.progress.loss_scale > 1.0 / 65536.0;
        let norm = step.gradient_norm.filter(|_| !may_skip).unwrap_or(0.0);
        for (what, value) in [("loss", step.loss), ("norm of the gradients", norm)] {
            if !value.is_finite() {
                return Err(Error::Diverged { what, value, step: self.progress.steps + 1 });
            }
        }
        self.progress.advance(step.was_skipped(), self.plan.loss_scale.is_some());
        Ok(step)
    }

    pub(super) fn clear_sums(&mut self) -> Result<()> {
        for name in Vec::from_iter(self.gradient_sums()) {
            let mut sum = self.read_weight(&name)?;
            sum.as_mut_bytes().fill(0);
            self.write_weight(&name, &sum)?;
        }
        Ok(())
    }
}

/// What the updates of one step multiply by.
pub(super) struct OptimizerSettings {
    coefficients: [f64; coefficient::COUNT],
    loss_scale: f64,
}

impl OptimizerSettings {
    pub(super) fn write(&self, stage: &mut Stage) -> Result<()> {
        stage.set(names::RATE, &[self.coefficients[coefficient::RATE]])?;
        stage.set(names::KEPT, &[self.coefficients[coefficient::KEPT]])?;
        stage.set(names::COEFFICIENTS, &self.coefficients)?;
        stage.set(names::LOSS_SCALE, &[self.loss_scale])
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trainer({:?} after {} steps)", self.session(), self.progress.steps)
    }
}
