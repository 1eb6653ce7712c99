//! Putting the loss on a model.

use std::sync::Arc;

use ops_elementwise::Expr;
use ops_nn::Reduction;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::options::{Terms, select};
use super::{Training, names, precision};
use crate::error::require;
use crate::graph::{BodyId, Origin};
use crate::ops::loss::Distance;
use crate::{Backward, Builder, Data, Error, Graph, Lowering, Op, Result, Value, ValueInfo};

const HALF_LOSS_SCALE: f64 = 32768.0;

/// A training run as it applies to one graph.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) training: Training,
    /// The float weights that are not frozen. Differentiating drops those that it does not reach.
    pub(super) weights: Vec<Trainable>,
    /// The type of the loss and the hyper-parameters.
    pub(super) real: DType,
    pub(super) loss_scale: Option<f64>,
    /// What the trainer gives to each run: the model's inputs and the labels.
    pub(super) inputs: Vec<(Arc<str>, ValueInfo)>,
    /// The samples in one run, if the inputs all have them along their first dimension.
    pub(super) rows: Option<usize>,
    /// Whether the terms do too, so that those of padding can be left out.
    pub(super) pads: bool,
    /// The number of terms in one run.
    pub(super) terms: usize,
    /// For cross-entropy, the number of classes.
    pub(super) classes: Option<usize>,
    /// What the loss is taken of, for messages.
    pub(super) prediction: String,
}

#[derive(Clone, Debug)]
pub(super) struct Trainable {
    pub(super) name: Arc<str>,
    /// The type that the model gives it. One of 16 bits is trained as `f32`.
    pub(super) dtype: DType,
    pub(super) is_pruned: bool,
}

impl Plan {
    /// The plan, and a graph whose one output is the loss.
    pub(super) fn new(model: &Graph, training: &Training) -> Result<(Self, Graph)> {
        training.check()?;
        let (mut graph, weights) = (model.clone(), trainable(model, training)?);
        require!(
            training.dropout != Some(true) || graph.has_dropout(),
            "dropout is turned on, but the model has no Dropout node; export it in training mode"
        );
        graph.switch_dropout(training.dropout)?;
        precision::widen_weights(&mut graph, &weights)?;
        let outputs = std::mem::take(&mut graph[BodyId::MAIN].outputs);
        let names = std::mem::take(&mut graph.output_names);
        let no_output = || Error::invalid("the graph has no output to take a loss of");
        let (name, &output) = names.first().zip(outputs.first()).ok_or_else(no_output)?;
        let info = graph[output].info.clone();
        require!(
            info.dtype().is_float() && !info.is_empty(),
            "the first output, `{name}`, is {info}, but a loss needs some floats"
        );

        let uses = |dtype| info.dtype() == dtype || weights.iter().any(|it| it.dtype == dtype);
        let in_half = uses(DType::F16) || training.precision == Some(DType::F16);
        let prediction = match graph[output].origin {
            Origin::Node(node) => graph.describe_node(node),
            _ => format!("the output `{name}`"),
        };
        let mut plan = Self {
            training: training.clone(),
            real: if uses(DType::F64) { DType::F64 } else { DType::F32 },
            loss_scale: training.loss_scale.or(in_half.then_some(HALF_LOSS_SCALE)),
            weights,
            inputs: Vec::new(),
            rows: None,
            pads: false,
            terms: 0,
            classes: None,
            prediction,
        };
        let mut b = Builder::from_graph(graph);
        let loss = b.scope("loss", |b| plan.add_loss(b, output))?;
        b.output(names::LOSS, loss)?;
        let graph = b.finish()?;
        plan.inputs = graph.inputs().map(|(name, info)| (name.into(), info.clone())).collect();
        Ok((plan, graph))
    }

    fn add_loss(&mut self, b: &mut Builder, output: Value) -> Result<Value> {
        let (kind, x) = (self.training.loss.terms, b.cast(output, self.real)?);
        let mut shape = b.info(x)?.shape().to_vec();
        if kind == Terms::CrossEntropy {
            self.classes = shape.pop();
            require!(
                self.classes.is_some_and(|classes| classes > 1),
                "cross-entropy needs logits of two classes or more, but the output is {}",
                b.info(x)?
            );
        }
        let dtype = if kind == Terms::CrossEntropy { DType::I64 } else { self.real };
        let has_labels = !matches!(kind, Terms::Magnitude | Terms::Output);

        let leading =
            Vec::from_iter(b.graph().inputs().map(|input| input.1.shape().first().copied()));
        let rows = leading.first().copied().flatten();
        let rows =
            rows.filter(|&rows| rows > 0 && leading.iter().all(|&other| other == Some(rows)));
        // A model may fold other dimensions into that of the samples, as with [samples * tokens].
        self.pads = rows.zip(shape.first()).is_some_and(|(rows, size)| size.is_multiple_of(rows));
        self.rows = rows.filter(|_| self.pads || !has_labels);
        self.terms = shape.iter().product();
        let (mut by_sample, mut weights) = (shape.clone(), Vec::new());
        if let Some(rows) = rows.filter(|_| self.pads) {
            if shape[0] != rows {
                by_sample.splice(..1, [rows, shape[0] / rows]);
            }
            weights = vec![1; by_sample.len()];
            weights[0] = rows;
        }

        let mut operands = vec![x];
        if has_labels {
            let labels = b.input(names::LABELS, dtype, &by_sample)?;
            operands.push(b.reshape(labels, &shape)?);
        }
        let terms = match kind {
            Terms::Output => x,
            Terms::Magnitude | Terms::AbsoluteError => b.apply_one(Distance::L1, &operands)?,
            Terms::SquaredError => b.apply_one(Distance::SquaredError, &operands)?,
            Terms::CrossEntropy => b.cross_entropy_loss(x, operands[1], Reduction::None)?,
        };
        let terms = b.reshape(terms, &by_sample)?;
        let weights = b.setting(names::SAMPLE_WEIGHTS, Data::zeros(self.real, weights))?;
        b.apply_one(WeightedSum, &[terms, weights])
    }

    /// Whether the norm of the gradients is taken, and a step is skipped if it is not finite.
    pub(super) fn is_guarded(&self) -> bool {
        self.loss_scale.is_some() || self.training.max_norm.is_some()
    }
}

fn trainable(graph: &Graph, training: &Training) -> Result<Vec<Trainable>> {
    let floats = graph.weights().filter(|weight| weight.1.info().dtype().is_float());
    let (names, data): (Vec<&str>, Vec<&Data>) = floats.unzip();
    let uses = graph.uses();
    let other_name = |&name: &&str| {
        let reader =
            uses.readers(*graph.names.get(name)?).first().filter(|_| name.contains("::"))?;
        Some(graph[*reader].tags.label.trim_start_matches('/').replace('/', "."))
    };
    let others = Vec::from_iter(names.iter().map(|it| other_name(it).unwrap_or(it.to_string())));
    let frozen = select(&training.frozen, &names, &others)?;
    let pruned = select(&training.pruned, &names, &others)?;
    let trained = (0..names.len()).filter(|&i| !frozen[i] && !data[i].info().is_empty());
    let describe = |i: usize| Trainable {
        name: names[i].into(),
        dtype: data[i].info().dtype(),
        is_pruned: pruned[i],
    };
    Ok(trained.map(describe).collect())
}

/// Takes terms and weights that broadcast to them. The weights make the mean over a batch out of
/// runs that hold only part of it, or padding.
#[derive(Debug)]
pub(super) struct WeightedSum;

impl Op for WeightedSum {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].with_shape([])])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (inputs, product) = (cx.inputs()?, Expr::input(0) * Expr::input(1));
        let (graph, name) = (&mut *cx.graph, cx.name);
        let terms =
            ops_elementwise::map(graph, &product, &Vec::from_iter(&inputs), cx.program, name)?;
        let dims = Vec::from_iter(0..terms.rank());
        let sum = ops_reduce::reduce(graph, ReduceOp::Add, &terms, dims, cx.program, name)?;
        cx.set_output(0, sum)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (terms, mut weights) = (b.info(cx.input(0)?)?.clone(), cx.input(1)?);
        let known = b.graph().constant(cx.grad()?).map(Data::load).transpose()?;
        if known.is_none_or(|grad| grad.to_f64() != [1.0]) {
            weights = b.mul(weights, cx.grad()?)?;
        }
        cx.set(0, b.broadcast_to(weights, terms.shape())?)
    }
}
