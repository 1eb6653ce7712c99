//! The programs that a trainer compiles as batches call for them: for other shapes, for packed tokens, and for
//! evaluating. All share its weights.

use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;

use super::objective::Purpose;
use super::stage::Stage;
use super::{Plan, Training, applying, autodiff, names, precision, step};
use crate::compile::passes::{self, pack};
use crate::error::require;
use crate::graph::{Origin, SEED};
use crate::runtime::padding::Tokens;
use crate::{Graph, Result, Session, SessionOptions, Value, ValueInfo};

/// The most forms that are kept, and the most programs for each. Those used longest ago are dropped.
const MOST_KEPT: usize = 48;

pub(super) type Inputs = Vec<(Arc<str>, ValueInfo)>;
pub(super) type Make = dyn Fn(&[(&str, ValueInfo)]) -> Result<Graph> + Send + Sync;

/// Which of the model's graphs a run needs.
#[derive(Clone, PartialEq)]
pub(super) enum Form {
    Usual,
    /// The one for this many samples.
    Samples(usize),
    /// The one that is made for these inputs.
    Made(Inputs),
}

/// One graph of the model, with its loss and before any gradients.
pub(super) struct Variant {
    form: Form,
    purpose: Purpose,
    pub(super) plan: Arc<Plan>,
    graph: Graph,
    /// What finds the padding, once that has been tried.
    probe: Option<Option<(Session, pack::Marks)>>,
    /// By the rows of packed tokens, if they are packed.
    stages: IndexMap<Option<usize>, Stage>,
}

/// The variants, with the one that was used last at the end.
#[derive(Default)]
pub(super) struct Programs(Vec<Variant>);

/// See [`Trainer::rows_for`](crate::Trainer::rows_for).
pub(super) fn rows_for(tokens: usize) -> usize {
    tokens.max(1).next_multiple_of((tokens.next_power_of_two() / 32).max(8))
}

impl Programs {
    /// Makes this variant the [current](Self::current) one, unless there is none.
    pub(super) fn select(&mut self, form: &Form, purpose: Purpose) -> bool {
        let place = self.0.iter().rposition(|it| it.is(form, purpose));
        place.map(|it| self.0[it..].rotate_left(1)).is_some()
    }

    pub(super) fn add(&mut self, variant: Variant) {
        self.0.drain(..(self.0.len() + 1).saturating_sub(MOST_KEPT));
        self.0.push(variant);
    }

    pub(super) fn current(&mut self) -> &mut Variant {
        self.0.last_mut().expect("one has been selected")
    }
}

impl Variant {
    pub(super) fn new(
        model: &Graph,
        (form, purpose): (Form, Purpose),
        training: &Training,
        options: &SessionOptions,
    ) -> Result<Self> {
        let (plan, mut graph) = Plan::new(model, training, purpose, matches!(form, Form::Made(_)))?;
        if purpose == Purpose::Evaluation {
            autodiff::forget_gradients(&mut graph)?;
        }
        passes::simplify(&mut graph, &for_purpose(options, purpose))?;
        Ok(Self {
            form,
            purpose,
            plan: Arc::new(plan),
            graph,
            probe: None,
            stages: IndexMap::new(),
        })
    }

    pub(super) fn is(&self, form: &Form, purpose: Purpose) -> bool {
        self.form == *form && self.purpose == purpose
    }

    /// The graph of a training step. The plan then has only the weights that its gradients reach.
    pub(super) fn differentiated(&mut self, options: &SessionOptions) -> Result<Graph> {
        let mut graph = self.graph.clone();
        let reached = differentiate(&mut graph, &self.plan, options)?;
        let keeps_copies =
            self.plan.training.accumulates && options.target.bytes_per_tile().is_some();
        if let Some(dtype) = self.plan.narrow.filter(|_| keeps_copies) {
            precision::read_working_copies(&mut graph, &reached, dtype)?;
        }
        Arc::get_mut(&mut self.plan).expect("it is new").weights = reached;
        Ok(graph)
    }

    /// The rows and the tables of a run on these `inputs`, if it is to leave out their padding.
    pub(super) fn packing(
        &mut self,
        inputs: &[(&str, &Array)],
        first: &Session,
        options: &SessionOptions,
    ) -> Result<Option<(usize, Vec<Array>)>> {
        if self.probe.is_none() {
            self.probe = Some(self.make_probe(first, options)?);
        }
        let Some(Some((probe, marks))) = &mut self.probe else { return Ok(None) };
        let probed = Vec::from_iter(probe.run(inputs)?.iter().map(|it| it.1.clone()));
        let Tokens { tables, .. } = Tokens::new(marks, &probed, &[])?;
        let (rows, padded) = (rows_for(tables[0][0] as usize), tables[1].len());
        let arrays = tables
            .into_iter()
            .enumerate()
            .map(|(number, table)| Ok(Array::from_vec(&[table.len()][..number.min(1)], table)?));
        (rows < padded).then(|| Ok((rows, arrays.collect::<Result<_>>()?))).transpose()
    }

    fn make_probe(
        &self,
        first: &Session,
        options: &SessionOptions,
    ) -> Result<Option<(Session, pack::Marks)>> {
        // What a caller fetches or sets belongs to the first session, and a tile machine's profile is that one's.
        let is_callers = |(name, &value): (&Arc<str>, &Value)| {
            matches!(self.graph[value].origin, Origin::Setting(_))
                && !name.starts_with("train.")
                && **name != *SEED
        };
        let suits = self.plan.training.packs_sequences
            && !options.target.has_exchange()
            && options.fetches.is_empty()
            && !matches!(self.form, Form::Made(_))
            && !self.graph.names.iter().any(is_callers);
        let packed =
            suits.then(|| pack::run(&mut self.graph.clone(), pack::Room::Fixed(2))).transpose()?;
        let Some(Ok(pack::Padding { probe, marks })) = packed else { return Ok(None) };
        Ok(Some((first.beside(&probe, &for_purpose(options, Purpose::Evaluation))?, marks)))
    }

    /// Its program for so many rows of packed tokens, or for none. The `first` session has the plan `usual`.
    pub(super) fn stage(
        &mut self,
        rows: Option<usize>,
        (first, usual): (&Session, &Plan),
        options: &SessionOptions,
    ) -> Result<&mut Stage> {
        let stage = match self.stages.shift_remove(&rows) {
            Some(stage) => stage,
            None => {
                let mut graph = self.graph.clone();
                if let Some(rows) = rows {
                    pack::run(&mut graph, pack::Room::Fixed(rows))?
                        .map_err(crate::Error::invalid)?;
                }
                if self.purpose == Purpose::Training {
                    let reached = differentiate(&mut graph, &self.plan, options)?;
                    require!(
                        reached
                            .iter()
                            .map(|it| &it.name)
                            .eq(usual.weights.iter().map(|it| &it.name)),
                        "the graph for these inputs trains other weights than the first did"
                    );
                    if let Some(dtype) = usual.narrow {
                        let used = applying::weights_in_use(first.graph());
                        let mut copied = reached;
                        copied.retain(|it| used.contains_key(&*names::working_copy(&it.name)));
                        precision::read_working_copies(&mut graph, &copied, dtype)?;
                    }
                }
                Stage::new(first.beside(&graph, &for_purpose(options, self.purpose))?)
            }
        };
        self.stages.drain(..(self.stages.len() + 1).saturating_sub(MOST_KEPT));
        Ok(self.stages.entry(rows).or_insert(stage))
    }
}

fn differentiate(
    graph: &mut Graph,
    plan: &Plan,
    options: &SessionOptions,
) -> Result<Vec<super::selection::Trainable>> {
    tracing::debug_span!("differentiate").in_scope(|| step::differentiate(graph, plan, options))
}

pub(super) fn for_purpose(options: &SessionOptions, purpose: Purpose) -> SessionOptions {
    let mut options = options.clone();
    // The first program alone is deployed so. The others only have to give their results.
    if options.streams_batches() {
        options.compile = options.compile.allow_out_of_memory(true);
    }
    (options.batches, options.pipeline) = (None, false);
    match purpose {
        Purpose::Training => options,
        Purpose::Evaluation => {
            SessionOptions { fetches: IndexMap::new(), recompute: false, ..options }
        }
    }
}
