//! The one node that does a group's work.

use std::sync::Arc;

use indexmap::IndexSet;
use ops_elementwise::Expr;

use super::groups::{Group, shape_within};
use crate::graph::info::{Shape, broadcast_shape};
use crate::graph::{NodeId, Tags};
use crate::ops::conv::{Conv, FusedConv};
use crate::ops::fused::{Argument, Chain, ChainLink, FusedMatMul};
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::QuantisedProduct;
use crate::{Builder, Graph, Op, Result, Value};

/// The most tensors that a product's epilogue can read.
const MAX_EPILOGUE_INPUTS: usize = 8;

/// Adds the group's node and returns its result, unless only one step would be left in it.
pub(super) fn fused(b: &mut Builder, group: &Group) -> Result<Option<Value>> {
    let shape = Shape::from(b.graph().shape_of(b.graph()[group.root()].outputs[0]));
    if let Some(id) = group.product
        && let Some(draft) = Draft::new(b.graph(), group, Some(id), true)
        && draft.suits_epilogue(b.graph(), id)
    {
        let node = b.graph()[id].clone();
        let mut inputs = [&draft.add_inputs(b)?[..], &node.inputs].concat();
        let tags = Tags { label: node.tags.label.clone(), ..b.tags.clone() };
        let (epilogue, operands) = (draft.chain, draft.inputs.len());
        let op: Arc<dyn Op> = match (node.op_as::<MatMul>(), node.op_as::<Conv>()) {
            (Some(&product), _) => Arc::new(FusedMatMul { product, epilogue, shape }),
            (_, Some(conv)) => Arc::new(FusedConv { conv: conv.clone(), epilogue, operands }),
            _ => {
                let product: &QuantisedProduct =
                    node.op_as().expect("nothing else has an epilogue");
                let result = b.graph()[b.graph()[group.root()].outputs[0]].info.clone();
                inputs.rotate_left(operands);
                Arc::new(QuantisedProduct { epilogue: Some(epilogue), result, ..product.clone() })
            }
        };
        return b.tagged(tags, |b| Ok(Some(b.apply_shared(op, &inputs)?[0])));
    }
    // A broadcast constant stays an input if it is what gives the chain its shape.
    let mut drafts = [true, false].into_iter().flat_map(|x| Draft::new(b.graph(), group, None, x));
    let draft = drafts.find(|draft| draft.fills(b.graph(), &shape));
    let Some(draft) = draft.filter(|draft| draft.chain.steps.len() > 1) else { return Ok(None) };
    let inputs = draft.add_inputs(b)?;
    b.apply_one(draft.chain, &inputs).map(Some)
}

struct Draft {
    chain: Chain,
    /// Each with the shape in which it broadcasts to the root's.
    inputs: IndexSet<(Value, Shape)>,
}

impl Draft {
    fn new(graph: &Graph, group: &Group, product: Option<NodeId>, inline: bool) -> Option<Self> {
        let root = &graph[group.root()];
        let (shape, updates) = (graph.shape_of(root.outputs[0]), !root.overwrites.is_empty());
        let (mut steps, mut inputs) = (Vec::new(), IndexSet::new());
        if updates {
            inputs.insert((root.inputs[0], shape.into()));
        }
        let mut made = Vec::from_iter(product.map(|id| (graph[id].outputs[0], Argument::Product)));
        for node in group.members.iter().rev().map(|&id| &graph[id]) {
            let output = node.outputs[0];
            let own = graph.shape_of(if node.is_view() { node.inputs[0] } else { output });
            let arguments = node.inputs.iter().map(|&input| {
                if let Some(&(_, argument)) = made.iter().find(|made| made.0 == input) {
                    return Some(argument);
                }
                Some(match graph.uniform(input).filter(|_| inline) {
                    Some(number) => Argument::Constant(graph[input].info.dtype(), number),
                    None => {
                        let within = shape_within(graph, input, own, shape)?;
                        Argument::Input(inputs.insert_full((input, within)).0)
                    }
                })
            });
            let arguments: smallvec::SmallVec<_> = arguments.collect::<Option<_>>()?;
            if node.is_view() {
                made.push((output, arguments[0]));
                continue;
            }
            made.push((output, Argument::ChainLink(steps.len())));
            steps.push(ChainLink {
                op: node.op.clone(),
                text: node.key.text.clone(),
                arguments,
                argument_types: node.inputs.iter().map(|&x| graph[x].info.dtype()).collect(),
                dtype: graph[output].info.dtype(),
            });
        }
        Some(Self { chain: Chain { steps, updates }, inputs })
    }

    /// Whether the inputs together have this shape.
    fn fills(&self, graph: &Graph, shape: &Shape) -> bool {
        let infos = self.inputs.iter().map(|(input, shape)| graph[*input].info.with_shape(shape));
        let infos = Vec::from_iter(infos);
        broadcast_shape(&Vec::from_iter(&infos)).is_ok_and(|common| common == *shape)
    }

    /// A product's blocks do not know their positions, which random numbers depend on too.
    fn suits_epilogue(&self, graph: &Graph, product: NodeId) -> bool {
        let values = self.inputs.iter().map(|input| input.0).chain([graph[product].outputs[0]]);
        let types = Vec::from_iter(values.map(|value| graph[value].info.dtype()));
        let exprs = Vec::from_iter((0..types.len()).map(Expr::input));
        let program = self.chain.compose(&exprs, exprs.last()).map(|expr| expr.compile(&types));
        self.inputs.len() <= MAX_EPILOGUE_INPUTS
            && matches!(program, Some(Ok(program)) if !program.reads_position())
    }

    fn add_inputs(&self, b: &mut Builder) -> Result<Vec<Value>> {
        self.inputs.iter().map(|(input, shape)| b.reshape(*input, shape)).collect()
    }
}
