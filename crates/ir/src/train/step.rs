//! Turning a graph of a loss into one of a training step.

use std::collections::HashMap;

use ops_elementwise::BinaryOp;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::gradients::{self, Change, squared_norm, tags};
use super::optimizer::{Rule, coefficient};
use super::rows::{AddRows, MergeRows, SgdRowsUpdate, StatefulRowsUpdate};
use super::selection::Trainable;
use super::update::{Accumulate, Descend, GradientFactor, LambDirection, LambRate, StatefulUpdate};
use super::{Plan, names, precision, statistics};
use crate::compile::passes::views::memory_under;
use crate::compile::passes::widen::narrow_source;
use crate::graph::{BodyId, Node, Phase, Tags};
use crate::ops::elementwise::Binary;
use crate::train::autodiff::Sweep;
use crate::{Builder, Data, Error, Graph, Result, SessionOptions, UnaryOp, Value};

/// Adds the gradients of the loss, and the nodes that apply them or add them to their sums.
/// Returns the weights that have a gradient.
pub(super) fn differentiate(
    graph: &mut Graph,
    plan: &Plan,
    options: &SessionOptions,
) -> Result<Vec<Trainable>> {
    if let Some(dtype) = plan.training.precision.filter(|&dtype| dtype != DType::F32) {
        precision::narrow(graph, dtype, options)?;
    }
    let trained = with_layers(graph, &plan.weights);
    let reached = graph.edit(BodyId::MAIN, |b| {
        let scale = loss_scale(b, plan)?;
        let loss = b.graph().output_names.iter().position(|name| **name == *names::LOSS);
        let loss = b.graph().main().outputs[loss.expect("passes keep every output")];
        let weights = plan.weights.iter().map(|weight| b.graph().value(&weight.name));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let sweep = Sweep::for_training(b, (loss, scale), &weights)?;
        let mut changes = gradients::changes(b, &sweep, &trained)?;
        if changes.is_empty() {
            let problem = "the loss is taken of this, and no trained weight reaches it; \
                           give it a float weight that is not frozen, and that no rounding to integers follows";
            return Err(Error::invalid(problem).in_node(&plan.prediction));
        }
        statistics::update(b, &plan.observations)?;
        let reached = changes.iter().map(|change| change.trainable.clone()).collect();
        if plan.training.accumulates {
            for change in changes {
                b.tagged(tags(change.trainable, Phase::Update), |b| change.accumulate(b, plan, options))?;
            }
        } else {
            let updater = Updater::new(b, plan, scale, &mut changes)?;
            for change in &changes {
                b.tagged(tags(change.trainable, Phase::Update), |b| {
                    let tensors = [&[change.weight][..], &updater.state(b, change)?].concat();
                    updater.add(b, change, &tensors)
                })?;
            }
        }
        Ok(reached)
    })?;
    super::autodiff::forget_gradients(graph)?;
    Ok(reached)
}

/// The weights, each with the label of its first reader.
fn with_layers(graph: &Graph, weights: &[Trainable]) -> Vec<Trainable> {
    let mut layers = HashMap::new();
    let steps = graph.main().nodes.iter().rev().map(|&id| &graph[id]);
    for node in steps.filter(|node| !node.is_view() && !node.tags.label.is_empty()) {
        let read = memory_under(graph, node.inputs.iter().copied());
        layers.extend(read.into_iter().map(|value| (value, &node.tags.label)));
    }
    let layer = |name: &str| layers.get(graph.names.get(name)?).map(|&label| label.clone());
    weights.iter().map(|it| Trainable { layer: layer(&it.name), ..it.clone() }).collect()
}

pub(super) fn loss_scale(b: &mut Builder, plan: &Plan) -> Result<Value> {
    match plan.loss_scale {
        Some(scale) => b.setting(names::LOSS_SCALE, Data::scalar(plan.real, scale)?),
        None => b.scalar(plan.real, 1),
    }
}

/// The squared norm of each gradient, if the plan needs them. Rows that repeat are merged first.
fn squares(b: &mut Builder, plan: &Plan, changes: &mut [Change<'_>]) -> Result<Vec<Value>> {
    let (rule, guarded) = (plan.training.optimizer.rule(), plan.is_guarded());
    let mut squares = Vec::new();
    for change in changes {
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
    Ok(squares)
}

impl Change<'_> {
    /// A new weight of zeros like this one.
    fn state(&self, b: &mut Builder, name: &str) -> Result<Value> {
        let info = b.info(self.weight)?;
        b.weight(name, Data::zeros(info.dtype(), info.shape()))
    }

    /// With micro-batches, each term of a gradient is added as soon as it is made. Otherwise that of a tied
    /// head would wait in a stash for the lookups' term.
    fn accumulate(&self, b: &mut Builder, plan: &Plan, options: &SessionOptions) -> Result<()> {
        // A sum of gradients carries on the sums of their products, and so has the type of those partials.
        let is_half = plan.narrow == Some(DType::F16)
            && options.partials == DType::F16
            && !options.target.follows_cpu();
        let info = b.info(self.weight)?;
        let dtype = if is_half && info.dtype() == DType::F32 { DType::F16 } else { info.dtype() };
        let mut sum =
            b.weight(&names::gradient_sum(&self.trainable.name), Data::zeros(dtype, info.shape()))?;
        let (mut terms, mut whole) = (Vec::new(), vec![self.gradient]);
        if let Some(indices) = self.indices {
            terms.push([indices, whole.remove(0)].to_vec());
        }
        while let Some(term) = whole.pop() {
            let (graph, info) = (b.graph(), b.info(term)?);
            let adds = |node: &Node| {
                node.op_as::<Binary>().is_some_and(|it| it.0 == BinaryOp::Add)
                    && graph.infos(&node.inputs) == [info; 2]
            };
            match graph.producer(term).filter(|_| plan.training.micro_batches.is_some()) {
                Some(node) if adds(node) => whole.extend(&node.inputs),
                Some(node) if node.op_as::<AddRows>().is_some() => {
                    terms.push(node.inputs[1..].to_vec());
                    whole.extend(
                        Some(node.inputs[0])
                            .filter(|&it| graph.uniform(it).is_none_or(|it| it.to_f64() != 0.0)),
                    );
                }
                _ => terms.push(vec![term]),
            }
        }
        for term in terms.into_iter().rev() {
            sum = match term[..] {
                [indices, rows] => {
                    let rows = b.cast(rows, dtype)?;
                    b.apply_one(AddRows { to_weight: true }, &[sum, indices, rows])?
                }
                _ => {
                    let narrow = before_widening(b, term[0])?;
                    b.apply_one(Accumulate, &[sum, narrow.unwrap_or(term[0])])?
                }
            };
        }
        Ok(())
    }
}

/// The 16-bit value that `gradient` is the cast of, through at most one view. Adding that frees memory, so it is
/// scheduled at once, where the cast would be put off.
fn before_widening(b: &mut Builder, gradient: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let view = graph.producer(gradient).filter(|it| it.is_view() && it.inputs.len() == 1).cloned();
    match (narrow_source(graph, view.as_ref().map_or(gradient, |it| it.inputs[0])), view) {
        (Some(narrow), Some(view)) => Ok(Some(b.apply_shared(view.op, &[narrow])?[0])),
        (narrow, _) => Ok(narrow),
    }
}

/// What the updates of all weights share.
pub(super) struct Updater {
    rule: Rule,
    guarded: bool,
    /// For plain SGD, the rate on the gradient as it comes and the share of a weight that is kept.
    /// For any other rule, the coefficients and the factor on the gradient.
    scalars: [Value; 2],
}

impl Updater {
    pub(super) fn new(
        b: &mut Builder,
        plan: &Plan,
        scale: Value,
        changes: &mut [Change<'_>],
    ) -> Result<Self> {
        let squares = squares(b, plan, changes)?;
        let shared = Tags { label: "optimizer".into(), phase: Phase::Update, ..Tags::default() };
        b.tagged(shared, |b| Self::with_norms(b, plan, scale, &squares))
    }

    fn with_norms(b: &mut Builder, plan: &Plan, scale: Value, squares: &[Value]) -> Result<Self> {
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

    /// New weights for what the rule keeps beside a weight.
    pub(super) fn state(&self, b: &mut Builder, change: &Change<'_>) -> Result<Vec<Value>> {
        self.rule
            .state()
            .map(|part| change.state(b, &format!("{}.{part}", change.trainable.name)))
            .collect()
    }

    /// Updates `tensors`, which are the weight and then its [state](Self::state), and returns their new values.
    pub(super) fn add(
        &self,
        b: &mut Builder,
        change: &Change<'_>,
        tensors: &[Value],
    ) -> Result<Vec<Value>> {
        let (&Change { gradient, indices, .. }, weight) = (change, tensors[0]);
        let dtype = b.info(weight)?.dtype();
        let scalars = [b.cast(self.scalars[0], dtype)?, b.cast(self.scalars[1], dtype)?];
        if self.rule == Rule::Sgd {
            let inputs = [weight, gradient, scalars[0], scalars[1]];
            return match indices {
                Some(indices) => b.apply(SgdRowsUpdate, &[&inputs[..], &[indices]].concat()),
                None => b.apply(Descend { guarded: self.guarded, rule: self.rule }, &inputs),
            };
        }
        let mut inputs = tensors[tensors.len() - self.rule.changed().len()..].to_vec();
        inputs.extend(scalars.into_iter().chain([gradient]).chain(indices));
        let mut changed = match indices {
            Some(_) => b.apply(StatefulRowsUpdate(self.rule), &inputs)?,
            None => b.apply(StatefulUpdate(self.rule), &inputs)?,
        };
        if self.rule == Rule::Lamb {
            changed.insert(0, self.finish_lamb(b, weight, &changed, scalars)?);
        }
        Ok(changed)
    }

    fn finish_lamb(
        &self,
        b: &mut Builder,
        weight: Value,
        moments: &[Value],
        [coefficients, factor]: [Value; 2],
    ) -> Result<Value> {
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
        b.apply_one(
            Descend { guarded: self.guarded, rule: self.rule },
            &[weight, direction, rate, all],
        )
    }
}
