//! Turning a graph of a loss into one of a training step.

use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::gradients::{self, Change, first_values, squared_norm, tags};
use super::optimizer::{Rule, coefficient};
use super::rows::{AddRows, MergeRows, SgdRowsUpdate, StatefulRowsUpdate};
use super::selection::Trainable;
use super::update::{
    Accumulate, Clear, GradientFactor, LambDirection, LambRate, SgdUpdate, StatefulUpdate,
};
use super::{Plan, names, precision, statistics};
use crate::graph::{BodyId, Phase, Tags};
use crate::train::autodiff::Sweep;
use crate::{Builder, Data, Error, Graph, Result, UnaryOp, Value};

/// Adds the gradients of the loss, and the nodes that apply them or add them to their sums.
/// Returns the weights that have a gradient.
pub(super) fn differentiate(graph: &mut Graph, plan: &Plan) -> Result<Vec<Trainable>> {
    if let Some(dtype) = plan.training.precision.filter(|&dtype| dtype != DType::F32) {
        precision::narrow(graph, dtype)?;
    }
    let reached = graph.edit(BodyId::MAIN, |b| {
        let scale = loss_scale(b, plan)?;
        let loss = b.graph().output_names.iter().position(|name| **name == *names::LOSS);
        let loss = b.graph().main().outputs[loss.expect("passes keep every output")];
        let weights = plan.weights.iter().map(|weight| b.graph().value(&weight.name));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let sweep = Sweep::for_training(b, (loss, scale), &weights)?;
        let changes = gradients::changes(b, &sweep, &plan.weights)?;
        if changes.is_empty() {
            let problem = "the loss is taken of this, and no trained weight reaches it; \
                           give it a float weight that is not frozen, and that no rounding to integers follows";
            return Err(Error::invalid(problem).in_node(&plan.prediction));
        }
        statistics::update(b, &plan.observations)?;
        let reached = changes.iter().map(|change| change.trainable.clone()).collect();
        if plan.training.accumulates {
            for change in changes {
                b.tagged(tags(change.trainable, Phase::Update), |b| change.accumulate(b))?;
            }
        } else {
            apply(b, plan, scale, changes)?;
        }
        Ok(reached)
    })?;
    super::autodiff::forget_gradients(graph)?;
    Ok(reached)
}

/// The graph that applies and clears the sums that `accumulating` adds to.
pub(super) fn applying(accumulating: &Graph, plan: &Plan) -> Result<Graph> {
    let (mut b, mut changes) = (Builder::new(), Vec::new());
    let scale = loss_scale(&mut b, plan)?;
    for trainable in &plan.weights {
        let sum = names::gradient_sum(&trainable.name);
        let [weight, gradient] = [&*trainable.name, &sum]
            .map(|name| b.weight(name, first_values(accumulating, accumulating.value(name)?)?));
        changes.push(Change { trainable, weight: weight?, gradient: gradient?, indices: None });
    }
    let sums = Vec::from_iter(changes.iter().map(|change| (change.trainable, change.gradient)));
    apply(&mut b, plan, scale, changes)?;
    for (trainable, sum) in sums {
        b.tagged(tags(trainable, Phase::Update), |b| b.apply(Clear, &[sum]))?;
    }
    b.finish()
}

fn loss_scale(b: &mut Builder, plan: &Plan) -> Result<Value> {
    match plan.loss_scale {
        Some(scale) => b.setting(names::LOSS_SCALE, Data::scalar(plan.real, scale)?),
        None => b.scalar(plan.real, 1),
    }
}

fn apply(b: &mut Builder, plan: &Plan, scale: Value, mut changes: Vec<Change<'_>>) -> Result<()> {
    let (rule, guarded) = (plan.training.optimizer.rule(), plan.is_guarded());
    let mut squares = Vec::new();
    for change in &mut changes {
        b.tagged(tags(change.trainable, Phase::Update), |b| -> Result<()> {
            if let Some(indices) = change.indices.filter(|_| guarded || rule != Rule::Sgd) {
                let merge = MergeRows { table_rows: b.info(change.weight)?.dim(0)? };
                change.gradient = b.apply_one(merge, &[indices, change.gradient])?;
            }
            if guarded && let Some(gradient) = change.counted_once(b, &plan.weights)? {
                let square = squared_norm(b, gradient)?;
                let square = b.cast(square, plan.real)?;
                squares.push(b.reshape(square, [1])?);
            }
            Ok(())
        })?;
    }
    let shared = Tags { label: "optimizer".into(), phase: Phase::Update, ..Tags::default() };
    let updater = b.tagged(shared, |b| Updater::new(b, plan, scale, &squares))?;
    changes
        .iter()
        .try_for_each(|it| b.tagged(tags(it.trainable, Phase::Update), |b| updater.add(b, it)))
}

impl Change<'_> {
    /// A new weight of zeros like this one.
    fn state(&self, b: &mut Builder, name: &str) -> Result<Value> {
        let info = b.info(self.weight)?;
        b.weight(name, Data::zeros(info.dtype(), info.shape()))
    }

    fn accumulate(&self, b: &mut Builder) -> Result<()> {
        let sum = self.state(b, &names::gradient_sum(&self.trainable.name))?;
        match self.indices {
            Some(indices) => {
                b.apply(AddRows { to_weight: true }, &[sum, indices, self.gradient])?
            }
            None => b.apply(Accumulate, &[sum, self.gradient])?,
        };
        Ok(())
    }
}

/// What the updates of all weights share.
struct Updater {
    rule: Rule,
    guarded: bool,
    /// For plain SGD, the rate on the gradient as it comes and the share of a weight that is kept.
    /// For any other rule, the coefficients and the factor on the gradient.
    scalars: [Value; 2],
}

impl Updater {
    fn new(b: &mut Builder, plan: &Plan, scale: Value, squares: &[Value]) -> Result<Self> {
        let (rule, guarded) = (plan.training.optimizer.rule(), plan.is_guarded());
        let mut factor = scale;
        if guarded {
            let squares = b.concat(squares, 0)?;
            let sum = b.reduce(ReduceOp::Add, squares, [0])?;
            let scaled = b.unary(UnaryOp::Sqrt, sum)?;
            let norm = b.div(scaled, scale)?;
            b.output(names::GRADIENT_NORM, norm)?;
            let max_norm = plan.training.max_norm;
            factor = b.apply_one(GradientFactor { max_norm }, &[norm, scale])?;
        }
        let scalars = if rule == Rule::Sgd {
            let rate = b.setting(names::RATE, Data::scalar(plan.real, 0)?)?;
            let kept = b.setting(names::KEPT, Data::scalar(plan.real, 1)?)?;
            [if guarded { b.mul(rate, factor)? } else { rate }, kept]
        } else {
            [b.setting(names::COEFFICIENTS, Data::zeros(plan.real, [coefficient::COUNT]))?, factor]
        };
        Ok(Self { rule, guarded, scalars })
    }

    fn add(&self, b: &mut Builder, change: &Change<'_>) -> Result<()> {
        let &Change { trainable, weight, gradient, indices } = change;
        let dtype = b.info(weight)?.dtype();
        let scalars = [b.cast(self.scalars[0], dtype)?, b.cast(self.scalars[1], dtype)?];
        if self.rule == Rule::Sgd {
            let inputs = [weight, gradient, scalars[0], scalars[1]];
            match indices {
                Some(indices) => b.apply(SgdRowsUpdate, &[&inputs[..], &[indices]].concat())?,
                None => b.apply(SgdUpdate { guarded: self.guarded }, &inputs)?,
            };
            return Ok(());
        }
        let mut inputs = Vec::new();
        for &part in self.rule.changed() {
            inputs.push(match part {
                "weight" => weight,
                _ => change.state(b, &format!("{}.{part}", trainable.name))?,
            });
        }
        inputs.extend(scalars.into_iter().chain([gradient]).chain(indices));
        let changed = match indices {
            Some(_) => b.apply(StatefulRowsUpdate(self.rule), &inputs)?,
            None => b.apply(StatefulUpdate(self.rule), &inputs)?,
        };
        if self.rule == Rule::Lamb {
            self.finish_lamb(b, weight, &changed, scalars)?;
        }
        Ok(())
    }

    fn finish_lamb(
        &self,
        b: &mut Builder,
        weight: Value,
        moments: &[Value],
        [coefficients, factor]: [Value; 2],
    ) -> Result<()> {
        use coefficient::{DECAY, EPSILON, FIRST, RATE, SECOND};
        let mut inputs = [&[weight], moments].concat();
        for at in [FIRST + 2, SECOND + 2, EPSILON, DECAY, RATE] {
            let one = b.slice(coefficients, 0, at..at + 1)?;
            inputs.push(b.reshape(one, [])?);
        }
        let mut rate = inputs.remove(inputs.len() - 1);
        if self.guarded {
            let skipped = b.unary(UnaryOp::IsNan, factor)?;
            rate = b.select(skipped, factor, rate)?;
        }
        let direction = b.apply_one(LambDirection, &inputs)?;
        let norms = [squared_norm(b, weight)?, squared_norm(b, direction)?];
        let rate = b.apply_one(LambRate, &[rate, norms[0], norms[1]])?;
        let all = b.scalar(b.info(weight)?.dtype(), 1)?;
        b.apply(SgdUpdate { guarded: self.guarded }, &[weight, direction, rate, all]).map(drop)
    }
}
