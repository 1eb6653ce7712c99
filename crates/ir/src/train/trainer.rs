//! Taking training steps.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;
use ops_elementwise::Scalar;
use tilegraph::profile::TilePeak;
use tilegraph::{DType, with_element};

use super::batch::Batch;
use super::checkpoint::FirstWeights;
use super::objective::ShortRuns;
use super::optimizer::{Rule, coefficient};
use super::stage::{self, Stage};
use super::{Optimizer, Plan, Progress, Training, mixing, names, step};
use crate::compile::passes;
use crate::error::require;
use crate::graph::SEED;
use crate::graph::provenance::Rebatch;
use crate::random::mix;
use crate::{Error, Graph, NamedArrays, Result, Session, SessionOptions, ValueInfo};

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
    /// For each number of samples so far, what takes the place of `running` if they cannot be padded.
    short: HashMap<usize, Option<(Plan, Stage)>>,
    rebatch: Option<Rebatch>,
    options: SessionOptions,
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
    /// of [`Trainer::apply`] has none.
    pub fn outputs(&self) -> Option<&NamedArrays> {
        self.outputs.as_ref()
    }
}

impl Trainer {
    /// The name under which a batch holds its labels.
    pub const LABELS: &str = names::LABELS;

    /// Compiles `graph` with the loss of its first output, the gradients and the updates.
    pub fn new(graph: &Graph, training: &Training, options: &SessionOptions) -> Result<Self> {
        require!(options.batches.is_none(), "a trainer takes one batch in a run; leave that unset");
        let options = &SessionOptions { is_training: true, ..options.clone() };
        let (plan, whole) = stage::differentiated(graph, training, options)?;
        let (plan, session) = (Arc::new(plan), Session::new(&whole, options)?);
        let applying = match training.accumulates {
            true => {
                let options = SessionOptions { fetches: IndexMap::new(), ..options.clone() };
                Some(session.beside(&step::applying(&whole, &plan)?, &options)?)
            }
            false => None,
        };
        let progress = Progress {
            steps: 0,
            updates: 0,
            loss_scale: plan.loss_scale.unwrap_or(1.0),
            steps_at_scale: 0,
            seed: training.seed,
        };
        let trained: HashSet<&str> = plan.changed_weights().map(|weight| &*weight.name).collect();
        let is_added = |name: &str| {
            !graph.names.contains_key(name) && !name.ends_with(&names::gradient_sum(""))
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
            rebatch: graph.rebatch.clone(),
            options: options.clone(),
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
        let plan = self.plan.clone();
        let (batch, rows) = (Batch::new(&plan, batch)?, plan.rows.unwrap_or(1));
        if self.applying.is_some() {
            let (loss, outputs) = self.run_all(&batch, 0..batch.samples)?;
            return Ok(Step { outputs, ..self.apply(loss)? });
        }
        require!(
            batch.samples <= rows,
            "the batch has {} samples, but the graph takes {rows}; accumulate gradients to take more",
            batch.samples
        );
        let learning_rate = self.learning_rate();
        let outputs = self.run(&batch, 0..batch.samples)?;
        let (loss, gradient_norm) = (scalar(&outputs, names::LOSS)?, self.norm(&outputs)?);
        self.finish(Step { loss, learning_rate, gradient_norm, outputs: Some(outputs) })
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
        let plan = self.plan.clone();
        let batch = Batch::new(&plan, batch)?;
        require!(
            samples.start <= samples.end && samples.end <= batch.samples,
            "a batch of {} has no samples {samples:?}",
            batch.samples
        );
        Ok(self.run_all(&batch, samples)?.0)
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

    /// The most bytes that any tile needs. If the training accumulates, that is more than either
    /// profile shows, since what each half keeps between runs stays there during the other.
    pub fn max_tile_memory(&self) -> u64 {
        let running = self.session().profile();
        let applying = self.sessions().last().map_or(running, Session::profile);
        let on_tile = |(a, b): (&TilePeak, &TilePeak)| {
            let [a, b] = [a.memory, b.memory];
            let passing = (a.total() - a.always_live).max(b.total() - b.always_live);
            a.always_live.max(b.always_live) + passing
        };
        running.tiles().iter().zip(applying.tiles()).map(on_tile).max().unwrap_or(0)
    }

    fn check_accumulates(&self) -> Result<()> {
        require!(self.applying.is_some(), "a step has halves only with `Training::accumulate`");
        Ok(())
    }

    /// The loss of these samples, and the outputs of their last run.
    fn run_all(
        &mut self,
        batch: &Batch<'_>,
        samples: Range<usize>,
    ) -> Result<(f64, Option<NamedArrays>)> {
        let (rows, mut loss, mut last) = (self.plan.rows.unwrap_or(1), 0.0, None);
        for start in samples.clone().step_by(rows) {
            match self.run(batch, start..samples.end.min(start + rows)) {
                Ok(outputs) => loss += scalar(last.insert(outputs), names::LOSS)?,
                Err(error) => return self.clear_sums().and(Err(error)),
            }
        }
        Ok((loss, last))
    }

    /// The model for a run of so many samples, unless the usual graph can take them.
    fn short_graph(&self, samples: usize) -> Result<Option<Graph>> {
        let rows = self.plan.rows.unwrap_or(1);
        if samples.is_multiple_of(rows) {
            return Ok(None);
        }
        let why = match &self.plan.short_runs {
            ShortRuns::Padded => return Ok(None),
            ShortRuns::NeedOwnGraph(why) => why,
            ShortRuns::Unproven(forward) => {
                let options = SessionOptions { fetches: IndexMap::new(), ..self.options.clone() };
                let mut forward = Graph::clone(forward);
                passes::simplify(&mut forward, &options)?;
                if mixing::ignores_padding(
                    self.session().beside(&forward, &options)?,
                    samples,
                    rows,
                )? {
                    return Ok(None);
                }
                "the model mixes samples"
            }
        };
        // A model of a fixed size may have built that size into a mean over its batch.
        let rebatch =
            self.rebatch.as_ref().filter(|it| it.is_declared || self.plan.has_terms_by_sample);
        rebatch.and_then(|it| (it.make)(samples).ok()).map(Some).ok_or_else(|| {
            Error::invalid(format_args!(
                "{why}, so a run needs all {rows} samples, not {samples}; choose a batch size that \
                 divides their number"
            ))
        })
    }

    fn run(&mut self, batch: &Batch<'_>, samples: Range<usize>) -> Result<NamedArrays> {
        self.first_weights.read()?;
        if !self.short.contains_key(&samples.len()) {
            let own = self.short_graph(samples.len())?.map(|model| -> Result<_> {
                let (plan, graph) =
                    stage::differentiated(&model, &self.plan.training, &self.options)?;
                Ok((plan, Stage::new(self.running.session.beside(&graph, &self.options)?)))
            });
            self.short.insert(samples.len(), own.transpose()?);
        }
        let settings = self.applying.is_none().then(|| self.optimizer_settings());
        let (plan, stage) = match self.short.get_mut(&samples.len()) {
            Some(Some((plan, stage))) => (&*plan, stage),
            _ => (&*self.plan, &mut self.running),
        };
        settings.map_or(Ok(()), |settings| settings.write(stage))?;
        stage.set(names::SAMPLE_WEIGHTS, &batch.row_weights(plan, samples.len()))?;
        stage.set(names::LOSS_SCALE, &[self.progress.loss_scale])?;
        if stage.holds(SEED) {
            let Progress { seed, steps, .. } = self.progress;
            let seed = mix(mix(mix(seed) ^ steps) ^ samples.start as u64);
            stage.session.write_setting(SEED, &Array::from_vec(&[], vec![seed])?)?;
        }
        let arrays = batch.inputs(samples, plan.rows)?;
        let inputs = plan.inputs.iter().zip(&arrays).map(|(it, array)| (&*it.0, &**array));
        stage.session.run(&Vec::from_iter(inputs))
    }

    fn learning_rate(&self) -> f64 {
        self.optimizer.rate * self.plan.training.schedule.factor(self.progress.steps)
    }

    fn optimizer_settings(&self) -> OptimizerSettings {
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
struct OptimizerSettings {
    coefficients: [f64; coefficient::COUNT],
    loss_scale: f64,
}

impl OptimizerSettings {
    fn write(&self, stage: &mut Stage) -> Result<()> {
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

fn scalar(outputs: &NamedArrays, name: &str) -> Result<f64> {
    let array = outputs.get(name)?;
    Ok(with_element!(array.dtype(), T => {
        array.as_slice::<T>()?.iter().map(|&value| Scalar::from(value).to_f64()).sum()
    }))
}
