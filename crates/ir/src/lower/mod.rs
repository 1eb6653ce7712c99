//! From a scheduled graph to a `tilegraph` graph and program.

mod context;
mod control;
mod ports;
mod tensors;
mod weights;

use std::collections::HashMap;

pub use context::Lowering;
use formats::Array;
use ops_matmul::PlanCache;
pub(crate) use ports::{INLINE_PORTS, Ports};
use tensors::Tensors;
use tilegraph::{Engine, Function, Sequence, Target};
pub(crate) use weights::WeightStore;

use crate::graph::{BodyId, NodeId};
use crate::ops::control::Control;
use crate::{Graph, Result};

/// A graph that is ready to compile.
pub(crate) struct Lowered {
    pub(crate) graph: tilegraph::Graph,
    pub(crate) program: Sequence,
    pub(crate) ports: Ports,
}

/// What lasts from node to node.
struct Lowerer<'a> {
    ir: &'a Graph,
    tensors: Tensors<'a>,
    /// The bodies that calls have lowered so far.
    functions: HashMap<BodyId, Function>,
    plans: PlanCache,
    is_training: bool,
}

/// Lowers `ir`. Weights that `store` lacks are laid out for their first user, and added to it.
pub(crate) fn lower(ir: &Graph, target: &Target, store: &mut WeightStore) -> Result<Lowered> {
    let (mut graph, mut program) = (tilegraph::Graph::new(target.clone()), Sequence::new());
    let updates = |&node: &NodeId| matches!(ir[node].op.aliasing(), crate::Aliasing::Updates(_));
    let mut lowerer = Lowerer {
        ir,
        tensors: Tensors::new(ir, store),
        functions: HashMap::new(),
        plans: PlanCache::new(),
        is_training: ir.bodies().into_iter().any(|body| ir[body].nodes.iter().any(updates)),
    };
    let ports = Ports::around(&mut lowerer, &mut graph, &mut program)?;
    Ok(Lowered { graph, program, ports })
}

/// The outputs of a graph that has no inputs, computed on the calling thread.
pub(crate) fn run_once(ir: &Graph) -> Result<Vec<Array>> {
    let Lowered { graph, program, ports } = lower(ir, &Target::host(), &mut <_>::default())?;
    let mut engine = Engine::with_threads(&graph.compile(program)?, 1)?;
    ports.run(&mut engine, &[])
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
            self.node(id, graph, program).map_err(|error| error.in_node(ir.describe_node(id)))?;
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
        let name = match &*node.tags.label {
            "" => node.op.name().to_owned(),
            label => format!("{label}/{}", node.op.name()),
        };
        match node.op_as::<Control>() {
            Some(control) => self.control(node, control.flow, graph, program, &name),
            None => Lowering::run(self, node, graph, program, &name),
        }
    }
}
