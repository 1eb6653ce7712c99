//! Taking training steps.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;
use ops_elementwise::Scalar;
use tilegraph::profile::TilePeak;
use tilegraph::with_element;

use super::batch::Batch;
use super::checkpoint::Untrained;
use super::optimizer::{Rule, coefficient};
use super::{Optimizer, Plan, Progress, Training, names, step};
use crate::error::require;
use crate::ops::dropout;
use crate::random::mix;
use crate::{Error, Graph, NamedArrays, Result, Session, SessionOptions, ValueInfo, passes};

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
    pub(super) untrained: Untrained,
    optimizer: Optimizer,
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
        let (mut plan, mut whole) = Plan::new(graph, training)?;
        passes::simplify(&mut whole, options)?;
        plan.weights = tracing::debug_span!("differentiate")
            .in_scope(|| step::differentiate(&mut whole, &plan))?;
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
        let trained: HashSet<&str> = plan.weights.iter().map(|weight| &*weight.name).collect();
        let is_added = |name: &str| {
            !graph.names.contains_key(name) && !name.ends_with(&names::gradient_sum(""))
        };
        let weights =
            std::iter::once(&session).chain(&applying).flat_map(|it| it.graph().weights());
        let state = weights.filter(|weight| trained.contains(weight.0) || is_added(weight.0));
        let state = state.map(|(name, data)| (name.into(), data.info().clone())).collect();
        let untrained = Untrained::new(graph, &state);
        let (running, applying) = (Stage::new(session), applying.map(Stage::new));
        Ok(Self {
            plan,
            running,
            applying,
            state,
            progress,
            untrained,
            optimizer: training.optimizer,
        })
    }

    /// Updates the weights once. `batch` holds the graph's inputs and any
    /// [labels](Self::LABELS), with the samples along the first dimension.
    ///
    /// There may be fewer samples than the graph has, and more if the training
    /// [accumulates](Training::accumulate). Numbers are converted to the types that the graph takes.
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
        let learning_rate = self.set_coefficients()?;
        let outputs = self.run(&batch, 0..batch.samples)?;
        let (loss, gradient_norm) = (scalar(&outputs, names::LOSS)?, self.norm(&outputs)?);
        self.finish(Step { loss, learning_rate, gradient_norm, outputs: Some(outputs) })
    }

    /// Checks a batch or a whole data set as [`step`](Self::step) would, and counts its samples.
    pub fn check_batch(&self, batch: &[(&str, &Array)]) -> Result<usize> {
        Ok(Batch::new(&self.plan, batch)?.samples)
    }

    /// An error unless a step, or one trainer's share of it, may have this many samples.
    pub fn check_batch_size(&self, samples: usize) -> Result<()> {
        let rows = self.plan.rows.unwrap_or(1);
        self.plan.check_run(Some(samples % rows).filter(|&rest| rest > 0).unwrap_or(rows))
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
        let learning_rate = self.set_coefficients()?;
        let mut gradient_norm = None;
        match &mut self.applying {
            Some(applying) if loss.is_finite() => {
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

    fn run(&mut self, batch: &Batch<'_>, samples: Range<usize>) -> Result<NamedArrays> {
        self.running.set(names::SAMPLE_WEIGHTS, &batch.row_weights(samples.len()))?;
        self.running.set(names::LOSS_SCALE, &[self.progress.loss_scale])?;
        if self.running.session.graph().names.contains_key(dropout::SEED) {
            let Progress { seed, steps, .. } = self.progress;
            let seed = mix(mix(mix(seed) ^ steps) ^ samples.start as u64);
            self.running
                .session
                .write_setting(dropout::SEED, &Array::from_vec(&[], vec![seed])?)?;
        }
        let arrays = batch.inputs(samples)?;
        let inputs = self.plan.inputs.iter().zip(&arrays).map(|(it, array)| (&*it.0, &**array));
        self.running.session.run(&Vec::from_iter(inputs))
    }

    /// Returns the learning rate.
    fn set_coefficients(&mut self) -> Result<f64> {
        let rate = self.optimizer.rate * self.plan.training.schedule.factor(self.progress.steps);
        let coefficients = self.optimizer.coefficients(rate, self.progress.updates + 1);
        let stage = self.applying.as_mut().unwrap_or(&mut self.running);
        stage.set(names::RATE, &[rate])?;
        stage.set(names::KEPT, &[coefficients[coefficient::KEPT]])?;
        stage.set(names::COEFFICIENTS, &coefficients)?;
        stage.set(names::LOSS_SCALE, &[self.progress.loss_scale])?;
        Ok(rate)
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

/// A session, and what its settings were last set to.
pub(super) struct Stage {
    pub(super) session: Session,
    settings: Vec<(&'static str, ValueInfo, Vec<f64>)>,
}

impl Stage {
    fn new(session: Session) -> Self {
        use names::{COEFFICIENTS, KEPT, LOSS_SCALE, RATE, SAMPLE_WEIGHTS};
        let graph = session.graph();
        let setting = |name| Some((name, graph[*graph.names.get(name)?].info.clone(), Vec::new()));
        let all = [SAMPLE_WEIGHTS, LOSS_SCALE, RATE, KEPT, COEFFICIENTS];
        Self { settings: all.into_iter().filter_map(setting).collect(), session }
    }

    /// Sets a setting, if the graph has it and it would change.
    fn set(&mut self, name: &str, values: &[f64]) -> Result<()> {
        if let Some((_, info, last)) =
            self.settings.iter_mut().find(|it| it.0 == name && it.2 != values)
        {
            let array = Array::from_vec(info.shape(), values.to_vec())?;
            self.session.write_setting(name, &array.convert(info.dtype())?)?;
            values.clone_into(last);
        }
        Ok(())
    }
}
