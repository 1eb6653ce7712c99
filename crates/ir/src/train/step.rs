//! Turning a graph of a loss into one of a training step.

use formats::Array;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::objective::Trainable;
use super::optimizer::{Rule, coefficient};
use super::rows::{self, AddRows, MergeRows, SgdRowsUpdate, StatefulRowsUpdate};
use super::update::{
    Accumulate, Clear, GradientFactor, LambDirection, LambRate, SgdUpdate, StatefulUpdate,
};
use super::{Plan, names, precision};
use crate::autodiff::Sweep;
use crate::graph::{BodyId, Origin, Phase, Tags};
use crate::{Builder, Data, Error, Graph, Result, UnaryOp, Value};

/// A weight with its gradient.
struct Change<'a> {
    trainable: &'a Trainable,
    weight: Value,
    /// The whole gradient, or the rows that `indices` lists.
    gradient: Value,
    indices: Option<Value>,
}

/// Adds the gradients of the loss, and the nodes that apply them or add them to their sums.
/// Returns the weights that have a gradient.
pub(super) fn differentiate(graph: &mut Graph, plan: &Plan) -> Result<Vec<Trainable>> {
    if let Some(dtype) = plan.training.precision.filter(|&dtype| dtype != DType::F32) {
        precision::narrow(graph, dtype)?;
    }
    graph.edit(BodyId::MAIN, |b| {
        let scale = loss_scale(b, plan)?;
        let loss = b.graph().main().outputs[0];
        let weights = plan.weights.iter().map(|weight| b.graph().value(&weight.name));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let sweep = Sweep::for_training(b, (loss, scale), &weights)?;
        let mut changes = Vec::new();
        for (trainable, weight) in plan.weights.iter().zip(weights) {
            let tags = tags(trainable, Phase::Backward);
            changes.extend(b.tagged(tags, |b| Change::new(b, &sweep, trainable, weight))?);
        }
        if changes.is_empty() {
            let problem = "the loss is taken of this, and no trained weight reaches it; \
                           give it a float weight that is not frozen";
            return Err(Error::invalid(problem).in_node(&plan.prediction));
        }
        let reached = changes.iter().map(|change| change.trainable.clone()).collect();
        if plan.training.accumulates {
            for change in changes {
                b.tagged(tags(change.trainable, Phase::Update), |b| change.accumulate(b))?;
            }
        } else {
            apply(b, plan, scale, changes)?;
        }
        Ok(reached)
    })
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

fn tags(weight: &Trainable, phase: Phase) -> Tags {
    Tags { label: weight.name.clone(), phase, ..Tags::default() }
}

fn first_values(graph: &Graph, weight: Value) -> Result<Data> {
    match &graph[weight].origin {
        Origin::Weight(data) => Ok(data.clone()),
        _ => Err(Error::invalid(format_args!("{} is no weight", graph.describe_value(weight)))),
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
            if guarded {
                let square = squared_norm(b, change.gradient)?;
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

fn squared_norm(b: &mut Builder, x: Value) -> Result<Value> {
    b.reduce(ReduceOp::SquareAdd, x, Vec::from_iter(0..b.info(x)?.rank()))
}

impl<'a> Change<'a> {
    fn new(
        b: &mut Builder,
        sweep: &Sweep,
        trainable: &'a Trainable,
        weight: Value,
    ) -> Result<Option<Self>> {
        let (info, mut dense) = (b.info(weight)?.clone(), sweep.grad(weight));
        if !sweep.rows(weight).is_empty() {
            let rows = rows::join(b, &info, sweep.rows(weight))?;
            let are_few = b.info(rows.indices)?.len() < info.dim(0)?;
            if are_few && dense.is_none() && !trainable.is_pruned {
                let (gradient, indices) = (rows.values, Some(rows.indices));
                return Ok(Some(Self { trainable, weight, gradient, indices }));
            }
            let table = dense.map_or_else(|| b.filled(&info, 0), Ok)?;
            let sum =
                b.apply_one(AddRows { to_weight: false }, &[table, rows.indices, rows.values])?;
            _ = b.name(&format!("{}.grad", trainable.name), sum);
            dense = Some(sum);
        }
        let Some(mut gradient) = dense else { return Ok(None) };
        if trainable.is_pruned {
            // With no gradient and no state, every optimiser leaves a zero where it is.
            let mask = nonzeros(first_values(b.graph(), weight)?);
            let mask = b.weight(&format!("{}.mask", trainable.name), mask)?;
            let zero = b.scalar(info.dtype(), 0)?;
            gradient = b.select(mask, gradient, zero)?;
        }
        Ok(Some(Self { trainable, weight, gradient, indices: None }))
    }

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

fn nonzeros(data: Data) -> Data {
    Data::deferred(DType::Bool, data.info().clone().shape(), move || {
        let values = data.load()?;
        let mut mask = Array::zeros(DType::Bool, values.shape())?;
        let pairs = mask.as_mut_bytes().iter_mut().zip(values.to_f64());
        pairs.for_each(|(kept, value)| *kept = u8::from(value != 0.0));
        Ok(mask)
    })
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
