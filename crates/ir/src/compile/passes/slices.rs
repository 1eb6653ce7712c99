//! Computes only the part of a value that is read.
//!
//! A classifier reads one token of its last layer. Moving that slice up through the operators that
//! treat each token alone saves their work on the others, and twice as much in their gradients.

use std::collections::HashMap;

use crate::graph::{BodyId, Node, NodeId, Origin, Values};
use crate::ops::dropout::Dropout;
use crate::ops::lookup::Gather;
use crate::ops::matmul::MatMul;
use crate::ops::norm::{Norm, NormKind};
use crate::{Graph, Result, SessionOptions, Size, Value};

/// A dimension with some positions along it, or `None` for the whole value.
type Part = Option<(usize, Positions)>;

#[derive(Clone, PartialEq)]
enum Positions {
    /// A start and a length.
    Run([Size; 2]),
    /// An input of the graph lists them, as for the first tokens of packed sequences.
    Listed(Value),
}

/// The part of its first input that a node takes, if that is all that it does.
fn taken(graph: &Graph, node: &Node, options: &SessionOptions) -> Part {
    if let Some((dim, run)) = node.run_of_positions() {
        return (run[1] != 0).then_some((dim, Positions::Run(run)));
    }
    let (Gather { dim: 0, groups: 0 }, true) = (node.op_as()?, options.is_training) else {
        return None;
    };
    let (table, list) = (&graph[node.inputs[0]], &graph[node.inputs[1]]);
    let are_few = matches!(*list.info.shape(), [count] if count < table.info.shape()[0]);
    (are_few && matches!(list.origin, Origin::Input))
        .then_some((0, Positions::Listed(node.inputs[1])))
}

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    // A gradient that is fetched must have the shape of its value.
    if !options.fusion || !options.fetches.is_empty() {
        return Ok(());
    }
    let narrowed = plan(graph, options);
    let mut parts: HashMap<Value, Value> = HashMap::new();
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        if taken(b.graph(), &node, options).is_some() {
            return Ok(parts.get(&node.inputs[0]).map(|&part| Values::from_slice(&[part])));
        }
        let Some(wanted) = narrowed.get(&id) else { return Ok(None) };
        let mut inputs = Values::new();
        for (&input, wanted) in node.inputs.iter().zip(wanted) {
            inputs.push(match (parts.get(&input), wanted.clone()) {
                (Some(&part), _) => part,
                (None, Some((dim, Positions::Run([start, len])))) => {
                    b.narrow(input, dim, start, len)?
                }
                (None, Some((dim, Positions::Listed(list)))) => b.gather(input, list, dim)?,
                (None, None) => input,
            });
        }
        // The whole node stays until it is pruned.
        parts.insert(node.outputs[0], b.apply_shared(node.op, &inputs)?[0]);
        Ok(None)
    })
}

/// The nodes whose readers all want the same part, with the part that each needs of its inputs.
fn plan(graph: &Graph, options: &SessionOptions) -> HashMap<NodeId, Vec<Part>> {
    let (main, mut narrowed) = (&graph[BodyId::MAIN], HashMap::new());
    let mut read: HashMap<Value, Part> = main.outputs.iter().map(|&value| (value, None)).collect();
    for &id in main.nodes.iter().rev() {
        let node = &graph[id];
        let mut parts = vec![None; node.inputs.len()];
        if let Some(part) = taken(graph, node, options) {
            parts[0] = Some(part);
        } else if let Some(Some((dim, range))) = read.get(&node.outputs[0])
            && node.outputs[1..].iter().all(|output| !read.contains_key(output))
            && let Some(dims) = input_dims(graph, node, *dim, range)
        {
            parts = dims.into_iter().map(|dim| Some((dim?, range.clone()))).collect();
            narrowed.insert(id, parts.clone());
        }
        for (&input, part) in node.inputs.iter().zip(parts) {
            let known = read.entry(input).or_insert_with(|| part.clone());
            if *known != part {
                *known = None;
            }
        }
    }
    narrowed
}

/// If the node treats each position along `dim` of its output alone, the matching dimension of each
/// input that has one.
fn input_dims(
    graph: &Graph,
    node: &Node,
    dim: usize,
    positions: &Positions,
) -> Option<Vec<Option<usize>>> {
    let (inputs, output) = (graph.infos(&node.inputs), &graph[node.outputs[0]].info);
    if let Some(product) = node.op_as::<MatMul>() {
        let is_row = dim + 1 < output.rank() && inputs[1].rank() == 2 && !product.transposed[0];
        return is_row.then(|| vec![Some(dim), None]);
    }
    let is_alone = match node.op_as::<Norm>().map(|norm| norm.kind) {
        Some(NormKind::Layer(first) | NormKind::Rms(first)) => dim < first,
        // Its mask would change, and checkpoints of exported models, which slice, resume with the same masks.
        _ if node.op_as::<Dropout>().is_some() => matches!(positions, Positions::Listed(_)),
        _ => {
            let types = Vec::from_iter(inputs.iter().map(|input| input.dtype()));
            let formula = node.op.formula_of(&inputs).filter(|_| node.overwrites.is_empty())?;
            formula.compile(&types).is_ok_and(|program| !program.reads_position())
        }
    };
    let (sizes, mut dims) = (output.sizes(), Vec::new());
    for input in inputs.iter().filter(|_| is_alone) {
        let own = (dim + input.rank()).checked_sub(output.rank());
        let own = own.filter(|&own| input.size(own).is_ok_and(|size| size != 1 || sizes[dim] == 1));
        dims.push(own);
    }
    is_alone.then_some(dims)
}
