//! From a scheduled graph to a `tilegraph` graph and program.

mod batch;
mod context;
mod control;
mod pipeline;
mod ports;
mod replicas;
mod tensors;
mod transfers;
mod weights;

use std::collections::HashMap;
use std::sync::Arc;

pub use context::Lowering;
use control::Code;
use formats::Array;
use pipeline::Pipeline;
pub(crate) use pipeline::Streams;
pub(crate) use ports::{INLINE_PORTS, Ports};
use tensors::Tensors;
use tilegraph::profile::Label;
use tilegraph::{Engine, PlanCache, Program, Sequence, Tensor};
pub(crate) use transfers::{Feed, Receive, Send, ToChip};
pub(crate) use weights::WeightStore;

use crate::compile::alias::{self, Misplaced, Plan, Record};
use crate::graph::{BodyId, NodeId};
use crate::limits::MAX_KNOWN_ROUNDS;
use crate::ops::fused::Chain;
use crate::{Error, Graph, Result, SessionOptions};

/// A graph that is ready to compile.
pub(crate) struct Lowered {
    pub(crate) graph: tilegraph::Graph,
    pub(crate) program: Sequence,
    pub(crate) ports: Ports,
    pub(crate) aliases: Record,
}

/// What lasts from node to node.
struct Lowerer<'a> {
    ir: &'a Graph,
    options: &'a SessionOptions,
    plan: &'a Plan,
    pipeline: Pipeline,
    tensors: Tensors<'a>,
    /// The bodies lowered so far.
    code: HashMap<BodyId, Code>,
    /// The two ends of each move that has been lowered.
    ends: Vec<Option<[Tensor; 2]>>,
    misplaced: Vec<Misplaced>,
    plans: PlanCache,
    is_training: bool,
}

/// Lowers `ir`. Weights that `store` lacks are laid out for their first user, and added to it.
pub(crate) fn lower(
    ir: &Graph,
    options: &SessionOptions,
    store: &mut WeightStore,
) -> Result<Lowered> {
    let (mut graph, mut program) = (tilegraph::Graph::new(options.target.clone()), Sequence::new());
    options.threads.into_iter().for_each(|threads| graph.plan_for_threads(threads));
    graph.set_replicas(options.replicas)?;
    let plan = Plan::new(ir, options.alias_zero_copy)?;
    let updates = |&node: &NodeId| ir.updates_weight(&ir[node]);
    let mut lowerer = Lowerer {
        ir,
        options,
        plan: &plan,
        pipeline: Pipeline::default(),
        tensors: Tensors::new(ir, &plan, store),
        code: HashMap::new(),
        ends: vec![None; plan.moves.len()],
        misplaced: Vec::new(),
        plans: PlanCache::new(),
        is_training: ir.bodies().into_iter().any(|body| ir[body].nodes.iter().any(updates)),
    };
    let mut ports = Ports::default();
    if options.streams_batches() {
        let (looped, streams) = lowerer.streamed(&mut graph, options.batches.unwrap_or(1))?;
        (program, ports.streams) = (looped, Some(streams));
    } else {
        ports = Ports::around(&mut lowerer, &mut graph, &mut program)?;
    }
    if cfg!(debug_assertions) {
        alias::check(ir, &plan)?;
    }
    let Lowerer { ends, misplaced, .. } = lowerer;
    if let Some(layout) = &options.update {
        program = replicas::share_out(&mut graph, program, layout, store)?;
    }
    Ok(Lowered { graph, program, ports, aliases: Record { plan, ends, misplaced } })
}

impl Lowering<'_> {
    /// The outputs of a graph that has no inputs, computed on the calling thread.
    pub(crate) fn run_once(ir: &Graph) -> Result<Vec<Array>> {
        let Lowered { graph, program, ports, .. } =
            lower(ir, &SessionOptions::new(), &mut <_>::default())?;
        let mut engine = Engine::with_threads(&graph.compile(program)?, 1)?;
        engine.limit_rounds(MAX_KNOWN_ROUNDS as u64);
        ports.run(&mut engine).map_err(|error| match error {
            Error::Cancelled => Error::invalid(format_args!(
                "a shape depends on it, and it has not ended after {MAX_KNOWN_ROUNDS} rounds, \
                 which is the limit; check its condition"
            )),
            other => other,
        })
    }
}

impl Lowerer<'_> {
    fn body(
        &mut self,
        body: BodyId,
        graph: &mut tilegraph::Graph,
        program: &mut Sequence,
    ) -> Result<()> {
        let ir = self.ir;
        // Views wait until they are read, so that the reader can choose the layout under them.
        for &id in ir[body].nodes.iter().filter(|&&id| !ir[id].is_view()) {
            let (tags, mut work) = (&ir[id].tags, Sequence::new());
            let lowered = match tags.chip {
                Some(chip) => self.node(id, &mut *graph.on_chip(chip)?, &mut work),
                None => self.node(id, graph, &mut work),
            };
            lowered.map_err(|error| error.in_node(ir.describe_node(id)))?;
            let operator = match ir[id].op_as::<Chain>() {
                Some(chain) => chain.operators().into(),
                None => Arc::from(ir[id].op.name()),
            };
            let work =
                Program::labelled(Label::new(tags.label.clone(), operator, tags.phase), work);
            match tags.section().filter(|_| body == BodyId::MAIN) {
                Some(section) => self.pipeline.sections.entry(section).or_default().add(work),
                None => program.add(work),
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        id: NodeId,
        graph: &mut tilegraph::Graph,
        program: &mut Sequence,
    ) -> Result<()> {
        let node = &self.ir[id];
        let name = match &**node.tags.common_label.as_ref().unwrap_or(&node.tags.label) {
            "" => node.op.name().to_owned(),
            label => format!("{label}/{}", node.op.name()),
        };
        match node.flow() {
            Some(flow) => self.control(id, flow, graph, program, &name),
            None => Lowering::run(self, id, graph, program, &name),
        }
    }
}
