//! What an operator sees when it is lowered.

use std::fmt;

use tilegraph::{DType, PlanCache, Program, Sequence, Tensor};

use super::pipeline::Pipeline;
use super::tensors::new_like;
use super::{Lowerer, WeightStore};
use crate::compile::alias::Misplaced;
use crate::error::require;
use crate::graph::{Node, NodeId};
use crate::{Error, Graph, Result, SessionOptions, Value, ValueInfo};

/// One node on its way to a `tilegraph` program, as [`Op::lower`](crate::Op::lower) sees it.
///
/// The fields are what the operation libraries take:
/// `ops_nn::softmax(cx.graph, &x, dim, cx.program, cx.name)`.
pub struct Lowering<'a> {
    /// The graph to make tensors in.
    pub graph: &'a mut tilegraph::Graph,
    /// The program to add work to.
    pub program: &'a mut Sequence,
    /// The node's name in profiles.
    pub name: &'a str,
    ir: &'a Graph,
    options: &'a SessionOptions,
    id: NodeId,
    node: &'a Node,
    state: &'a mut dyn State,
    destinations: Vec<Option<Tensor>>,
}

type Create<'a> = Box<dyn FnOnce(&mut tilegraph::Graph, &str) -> Result<Tensor> + 'a>;

/// The lowerer, with its own lifetime hidden.
trait State {
    fn get(&mut self, value: Value, graph: &mut tilegraph::Graph) -> Result<Tensor>;
    fn get_with(&mut self, v: Value, graph: &mut tilegraph::Graph, f: Create<'_>)
    -> Result<Tensor>;
    fn made(&self, value: Value) -> Option<&Tensor>;
    fn set(&mut self, value: Value, tensor: Tensor);
    fn note(&mut self, misplaced: Misplaced);
    fn plans(&self) -> &PlanCache;
    fn weights(&mut self) -> &mut WeightStore;
    fn is_training(&self) -> bool;
    fn pipeline(&mut self) -> &mut Pipeline;
}

impl State for Lowerer<'_> {
    fn get(&mut self, value: Value, graph: &mut tilegraph::Graph) -> Result<Tensor> {
        self.tensors.get(value, graph)
    }

    fn get_with(
        &mut self,
        v: Value,
        graph: &mut tilegraph::Graph,
        f: Create<'_>,
    ) -> Result<Tensor> {
        self.tensors.get_with(v, graph, f)
    }

    fn set(&mut self, value: Value, tensor: Tensor) {
        self.tensors.set(value, tensor);
    }

    fn made(&self, value: Value) -> Option<&Tensor> {
        self.tensors.made(value)
    }

    fn note(&mut self, misplaced: Misplaced) {
        self.misplaced.push(misplaced);
    }

    fn plans(&self) -> &PlanCache {
        &self.plans
    }

    fn weights(&mut self) -> &mut WeightStore {
        self.tensors.store
    }

    fn is_training(&self) -> bool {
        self.is_training
    }

    fn pipeline(&mut self) -> &mut Pipeline {
        &mut self.pipeline
    }
}

impl<'a> Lowering<'a> {
    /// The type and shape of an input.
    pub fn input_info(&self, index: usize) -> Result<&'a ValueInfo> {
        Ok(&self.ir[pick(&self.node.inputs, "input", index)?].info)
    }

    /// The type and shape of an output.
    pub fn output_info(&self, index: usize) -> Result<&'a ValueInfo> {
        Ok(&self.ir[pick(&self.node.outputs, "output", index)?].info)
    }

    /// An input, which may be any view. It must not be written, unless it is a destination too.
    pub fn input(&mut self, index: usize) -> Result<Tensor> {
        self.state.get(pick(&self.node.inputs, "input", index)?, self.graph)
    }

    /// All the inputs.
    pub fn inputs(&mut self) -> Result<Vec<Tensor>> {
        (0..self.node.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// Like [`input`](Self::input). If this node is the first to read a weight, `create` is given
    /// its name, and makes a new tensor in the layout that the operator likes best.
    pub fn input_with(
        &mut self,
        index: usize,
        create: impl FnOnce(&mut tilegraph::Graph, &str) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.state.get_with(pick(&self.node.inputs, "input", index)?, self.graph, Box::new(create))
    }

    /// The tensor that an output must end up in, if there is one. Writing it saves a copy.
    pub fn destination(&self, index: usize) -> Option<Tensor> {
        self.destinations.get(index).cloned().flatten()
    }

    /// Gives an output: its destination, or else a new tensor. Anything else is copied, which the
    /// [alias report](crate::AliasReport) shows.
    pub fn set_output(&mut self, index: usize, mut tensor: Tensor) -> Result<()> {
        let info = self.output_info(index)?;
        require!(
            (info.dtype(), info.shape()) == (tensor.dtype(), tensor.shape()),
            "it infers {info} for output {index}, but lowers to {}",
            tensor.info()
        );
        // Later nodes may write over the output or over an input, each without regard to the other.
        let others = self.node.inputs.iter().chain(&self.node.outputs);
        let mut others = others.filter_map(|&other| self.state.made(other));
        let home = match self.destination(index) {
            None if !tensor.is_writable() || others.any(|other| other.intersects(&tensor)) => {
                Some(new_like(&tensor, self.graph, self.name)?)
            }
            home => home.filter(|home| !home.is_same_view(&tensor)),
        };
        if let Some(home) = home {
            self.program.add(Program::copy(&tensor, &home)?);
            let ends = [tensor.clone(), home.clone()];
            self.state.note(Misplaced { node: self.id, output: index, ends });
            tensor = home.with_extents_of(&tensor)?;
        }
        self.state.set(self.node.outputs[index], tensor);
        Ok(())
    }

    /// A tensor for the first output that starts with the values of `input`. For an operator that
    /// changes only part of it, and [may overwrite](crate::Aliasing::MayOverwrite) that input.
    pub fn copy_of_input(&mut self, input: usize) -> Result<Tensor> {
        let source = self.input(input)?;
        let copy = match self.destination(0) {
            Some(home) => home,
            None => new_like(&source, self.graph, self.name)?,
        };
        if !copy.is_same_view(&source) {
            self.program.add(Program::copy(&source, &copy)?);
        }
        Ok(copy)
    }

    /// The type that the options give the partial sums of products of `operands`.
    pub fn partials(&self, operands: DType) -> DType {
        let is_narrow =
            matches!(operands, DType::F16 | DType::BF16) && self.options.partials == DType::F16;
        if is_narrow && !self.graph.target().follows_cpu() { operands } else { DType::F32 }
    }

    /// The share of a tile's memory that the options let this node use for temporaries.
    pub fn memory_proportion(&self) -> f64 {
        self.options.memory_proportion_on(self.node.tags.chip)
    }

    pub(super) fn graph_and_pipeline(&mut self) -> (&mut tilegraph::Graph, &mut Pipeline) {
        (self.graph, self.state.pipeline())
    }

    /// The entry that the batch at hand has in a stash of so many.
    pub(super) fn slot_of_batch(&mut self, entries: u32) -> Result<Tensor> {
        self.state.pipeline().slot(
            self.graph,
            self.node.tags.section().unwrap_or_default(),
            entries,
        )
    }

    pub(crate) fn node(&self) -> (&'a Graph, &'a Node) {
        (self.ir, self.node)
    }

    pub(crate) fn plans(&self) -> &PlanCache {
        self.state.plans()
    }

    pub(crate) fn graph_and_weights(&mut self) -> (&mut tilegraph::Graph, &mut WeightStore) {
        (self.graph, self.state.weights())
    }

    /// Whether the graph updates any weight.
    pub(crate) fn is_training(&self) -> bool {
        self.state.is_training()
    }

    pub(super) fn run(
        lowerer: &mut Lowerer<'_>,
        id: NodeId,
        graph: &mut tilegraph::Graph,
        program: &mut Sequence,
        name: &str,
    ) -> Result<()> {
        let (tensors, node) = (&mut lowerer.tensors, &lowerer.ir[id]);
        // An operand that shares memory with an output must be laid out before the output can be.
        let plan = lowerer.plan;
        let home = |value: Value| plan.memory.whole(value).map(|buffer| plan.home(buffer));
        for &input in &node.inputs {
            if node.outputs.iter().any(|&output| home(input) == Some(plan.home(output))) {
                tensors.get(input, graph)?;
            }
        }
        let destinations = node.outputs.iter().map(|&output| tensors.destination(output, graph));
        let mut destinations = destinations.collect::<Result<Vec<_>>>()?;
        // Optimiser state is first met here, and lies best on the tiles of its weight.
        let (mut first, spread) = (None::<Tensor>, tensors.spread.clone());
        let proportion = lowerer.options.memory_proportion_on(node.tags.chip);
        for overwrite in &node.overwrites {
            let (input, info) =
                (node.inputs[overwrite.input], &lowerer.ir[node.inputs[overwrite.input]].info);
            let tensor = match first.as_ref().filter(|first| first.shape() == info.shape()) {
                Some(like) => tensors.get_with(input, graph, |graph, name| {
                    Ok(graph.clone_as(like, info.dtype(), <_>::default(), name)?)
                })?,
                None => tensors.get_with(input, graph, |graph, name| {
                    let own =
                        node.op.lay_out(graph, &lowerer.ir.infos(&node.inputs), proportion, name);
                    own.unwrap_or_else(|| spread.add(graph, info, name))
                })?,
            };
            first.get_or_insert_with(|| tensor.clone());
            destinations[overwrite.output] = Some(tensor);
        }
        let (ir, options) = (lowerer.ir, lowerer.options);
        node.op.lower(&mut Lowering {
            graph,
            program,
            name,
            ir,
            options,
            id,
            node,
            state: lowerer,
            destinations,
        })
    }
}

fn pick(values: &[Value], what: &str, index: usize) -> Result<Value> {
    let absent = || Error::invalid(format_args!("it asks for {what} {index}, which it lacks"));
    values.get(index).copied().ok_or_else(absent)
}

impl fmt::Debug for Lowering<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lowering({})", self.name)
    }
}
