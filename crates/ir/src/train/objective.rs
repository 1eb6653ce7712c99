//! Putting the loss on a model.

use std::sync::Arc;

use ops_elementwise::Expr;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::logits;
use super::loss::Terms;
use super::mixing::{self, Dependence};
use super::selection::{Selection, Trainable};
use super::statistics::{self, Observation};
use super::{Training, names, precision};
use crate::error::require;
use crate::graph::{BodyId, Origin};
use crate::runtime::session::Lookups;
use crate::{Backward, Builder, Data, Error, Graph, Lowering, Op, Result, Value, ValueInfo};

const HALF_LOSS_SCALE: f64 = 32768.0;

/// A training run as it applies to one graph.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) training: Training,
    /// The weights to train. Differentiating drops those that it does not reach.
    pub(super) weights: Vec<Trainable>,
    pub(super) observations: Vec<Observation>,
    pub(super) lookups: Lookups,
    /// The type of the loss and the hyper-parameters.
    pub(super) real: DType,
    pub(super) loss_scale: Option<f64>,
    /// The 16-bit type that the model runs in, if it has one.
    pub(super) narrow: Option<DType>,
    /// What the trainer gives to each run: the model's inputs and the labels.
    pub(super) inputs: Vec<(Arc<str>, ValueInfo)>,
    /// The samples in one run, if the inputs all have them along their first dimension.
    pub(super) rows: Option<usize>,
    /// Whether the terms do too, so that each sample's can have a weight of their own.
    pub(super) has_terms_by_sample: bool,
    pub(super) short_runs: ShortRuns,
    /// The number of terms in one run.
    pub(super) terms: usize,
    /// For cross-entropy, the number of classes.
    pub(super) classes: Option<usize>,
    /// What the loss is taken of, for messages.
    pub(super) prediction: String,
}

/// What a program is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Training,
    /// The forward pass alone, as for inference. The graph also gives the logits of a cross-entropy.
    Evaluation,
}

/// What is done with a run that has fewer samples than the graph.
#[derive(Debug)]
pub(super) enum ShortRuns {
    /// Copies of a sample fill it up, and their terms count for nothing.
    Padded,
    /// Padding might change the results, for this reason. So it needs a graph of its own size.
    NeedOwnGraph(String),
    /// No rule tells which. This graph, whose one output is the prediction, is run to find out.
    Unproven(Box<Graph>),
}

impl Plan {
    /// The plan, and a graph whose outputs are the loss and the observed statistics. If each run `is_whole`, it has
    /// exactly the graph's shapes, whatever those say of samples.
    pub(super) fn new(
        model: &Graph,
        training: &Training,
        purpose: Purpose,
        is_whole: bool,
    ) -> Result<(Self, Graph)> {
        training.check()?;
        let no_output = || Error::invalid("the graph has no output to take a loss of");
        let (name, info) = model.outputs().next().ok_or_else(no_output)?;
        require!(
            info.dtype().is_float() && !info.is_empty(),
            "the first output, `{name}`, is {info}, but a loss needs some floats"
        );
        require!(
            training.dropout != Some(true) || model.has_dropout(),
            "dropout is turned on, but the model has no Dropout node; export it in training mode"
        );
        let Selection { trained: mut weights, frozen } =
            Selection::new(model, model.main().outputs[0], training)?;
        let mut graph = model.clone();
        graph[BodyId::MAIN].outputs.truncate(1);
        graph.output_names.truncate(1);
        let observations = match purpose {
            Purpose::Training => statistics::observe(&mut graph, &frozen)?,
            Purpose::Evaluation => statistics::observe(&mut graph.clone(), &frozen)?,
        };
        weights.retain(|it| observations.iter().all(|seen| seen.weight.name != it.name));
        graph.switch_dropout(if purpose == Purpose::Training {
            training.dropout
        } else {
            Some(false)
        })?;
        let changed = weights.iter().chain(observations.iter().map(|it| &it.weight));
        precision::widen_weights(&mut graph, &Vec::from_iter(changed))?;
        let output = graph[BodyId::MAIN].outputs.remove(0);
        graph.output_names.remove(0);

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
            narrow: [DType::F16, DType::BF16]
                .into_iter()
                .find(|&it| training.precision.map_or(uses(it), |own| own == it)),
            weights,
            observations,
            lookups: Lookups::of(model),
            inputs: Vec::new(),
            rows: None,
            has_terms_by_sample: false,
            short_runs: ShortRuns::Padded,
            terms: 0,
            classes: None,
            prediction,
        };
        let mut b = Builder::from_graph(graph);
        let [loss, logits] = b.scope("loss", |b| plan.add_loss(b, output, is_whole))?;
        b.output(names::LOSS, loss)?;
        if purpose == Purpose::Evaluation && training.loss.is_of_logits() {
            b.output(names::PREDICTION, logits)?;
        }
        let graph = b.finish()?;
        plan.short_runs = plan.choose_short_runs(&graph, output, model);
        plan.inputs = graph.inputs().map(|(name, info)| (name.into(), info.clone())).collect();
        Ok((plan, graph))
    }

    fn choose_short_runs(&self, graph: &Graph, output: Value, model: &Graph) -> ShortRuns {
        let takes_any_number = model.rebatch.as_ref().is_some_and(|it| it.is_declared);
        let dependence =
            self.rows.filter(|&rows| rows > 1).map(|it| mixing::dependence(graph, output, it));
        ShortRuns::NeedOwnGraph(match dependence {
            _ if !self.has_terms_by_sample => "the output has no row for each sample".into(),
            Some(Dependence::Mixed(node)) => format!("{} mixes samples", graph.describe_node(node)),
            Some(Dependence::Unknown) if takes_any_number => "the model may mix samples".into(),
            Some(Dependence::Unknown) => {
                let mut forward = Box::new(graph.clone());
                forward[BodyId::MAIN].outputs = vec![output];
                forward.output_names = vec![names::PREDICTION.into()];
                return ShortRuns::Unproven(forward);
            }
            _ => return ShortRuns::Padded,
        })
    }

    /// Gives the loss, and what it is taken of.
    fn add_loss(&mut self, b: &mut Builder, output: Value, is_whole: bool) -> Result<[Value; 2]> {
        let (loss, kind) = (self.training.loss.clone(), self.training.loss.terms);
        let x = if loss.is_of_logits() {
            logits::of(b, output, !loss.picks_a_class())?
        } else {
            output
        };
        let x = b.cast(x, self.real)?;
        let mut shape = b.info(x)?.shape().to_vec();
        require!(
            kind != Terms::Sum || shape.is_empty(),
            "a sum of terms is one number, but the output is {}",
            b.info(x)?
        );
        if loss.picks_a_class() {
            self.classes = shape.pop();
            require!(
                self.classes.is_some_and(|classes| classes > 1),
                "cross-entropy needs logits of two classes or more, but the output is {}",
                b.info(x)?
            );
        }
        let dtype =
            if matches!(kind, Terms::CrossEntropy | Terms::Sum) { DType::I64 } else { self.real };
        let has_labels = !matches!(kind, Terms::Magnitude | Terms::Output);

        let leading =
            Vec::from_iter(b.graph().inputs().map(|input| input.1.shape().first().copied()));
        let rows = leading.first().copied().flatten();
        let rows = rows.filter(|&rows| {
            !is_whole && rows > 0 && leading.iter().all(|&other| other == Some(rows))
        });
        // A model may fold other dimensions into that of the samples, as with [samples * tokens].
        self.has_terms_by_sample =
            rows.zip(shape.first()).is_some_and(|(rows, size)| size.is_multiple_of(rows));
        self.rows = rows.filter(|_| self.has_terms_by_sample || !has_labels);
        self.terms = shape.iter().product();
        let (mut by_sample, mut weights) = (shape.clone(), Vec::new());
        if let Some(rows) = rows.filter(|_| self.has_terms_by_sample) {
            if shape[0] != rows {
                by_sample.splice(..1, [rows, shape[0] / rows]);
            }
            weights = vec![1; by_sample.len()];
            weights[0] = rows;
        }

        let mut labels = None;
        if has_labels {
            let each = Vec::from_iter(self.classes.filter(|_| kind == Terms::SoftCrossEntropy));
            let given = b.input(names::LABELS, dtype, [&by_sample[..], &each].concat())?;
            labels = Some(b.reshape(given, [shape, each].concat())?);
        }
        let terms = loss.add_terms(b, x, labels)?;
        let terms = b.reshape(terms, &by_sample)?;
        let weights = b.setting(names::SAMPLE_WEIGHTS, Data::zeros(self.real, weights))?;
        Ok([b.apply_one(WeightedSum, &[terms, weights])?, x])
    }

    /// The trained weights, and then the running statistics.
    pub(super) fn changed_weights(&self) -> impl Iterator<Item = &Trainable> {
        self.weights.iter().chain(self.observations.iter().map(|it| &it.weight))
    }

    /// Whether the norm of the gradients is taken, and a step is skipped if it is not finite.
    pub(super) fn is_guarded(&self) -> bool {
        self.loss_scale.is_some() || self.training.max_norm.is_some()
    }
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
