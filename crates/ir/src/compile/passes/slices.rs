//! Computes only the part of a value that is read.
//!
//! A classifier reads one token of its last layer. Moving that slice up through the operators that
//! treat each token alone saves their work on the others, and twice as much in their gradients.

use std::collections::HashMap;

use crate::graph::{BodyId, Node, NodeId, Values};
use crate::ops::matmul::MatMul;
use crate::ops::norm::{Norm, NormKind};
use crate::{Graph, Result, SessionOptions, Size, Value};

/// A dimension with a start and a length along it, or `None` for the whole value.
type Part = Option<(usize, [Size; 2])>;

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    // A gradient that is fetched must have the shape of its value.
    if !options.fusion || !options.fetches.is_empty() {
        return Ok(());
    }
    let narrowed = plan(graph);
    let mut parts: HashMap<Value, Value> = HashMap::new();
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        if node.run_of_positions().is_some() {
            return Ok(parts.get(&node.inputs[0]).map(|&part| Values::from_slice(&[part])));
        }
        let Some(wanted) = narrowed.get(&id) else { return Ok(None) };
        let mut inputs = Values::new();
        for (&input, wanted) in node.inputs.iter().zip(wanted) {
            inputs.push(match (parts.get(&input), wanted.clone()) {
                (Some(&part), _) => part,
                (None, Some((dim, [start, len]))) => b.narrow(input, dim, start, len)?,
                (None, None) => input,
            });
        }
        // The whole node stays until it is pruned.
        parts.insert(node.outputs[0], b.apply_shared(node.op, &inputs)?[0]);
        Ok(None)
    })
}

/// The nodes whose readers all want the same part, with the part that each needs of its inputs.
fn plan(graph: &Graph) -> HashMap<NodeId, Vec<Part>> {
    let (main, mut narrowed) = (&graph[BodyId::MAIN], HashMap::new());
    let mut read: HashMap<Value, Part> = main.outputs.iter().map(|&value| (value, None)).collect();
    for &id in main.nodes.iter().rev() {
        let node = &graph[id];
        let mut parts = vec![None; node.inputs.len()];
        if let Some(part) = node.run_of_positions().filter(|part| part.1[1] != 0) {
            parts[0] = Some(part);
        } else if let Some(Some((dim, range))) = read.get(&node.outputs[0])
            && node.outputs[1..].iter().all(|output| !read.contains_key(output))
            && let Some(dims) = input_dims(graph, node, *dim)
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
fn input_dims(graph: &Graph, node: &Node, dim: usize) -> Option<Vec<Option<usize>>> {
    let (inputs, output) = (graph.infos(&node.inputs), &graph[node.outputs[0]].info);
    if let Some(product) = node.op_as::<MatMul>() {
        let is_row = dim + 1 < output.rank() && inputs[1].rank() == 2 && !product.transposed[0];
        return is_row.then(|| vec![Some(dim), None]);
    }
    let is_alone = match node.op_as::<Norm>().map(|norm| norm.kind) {
        Some(NormKind::Layer(first) | NormKind::Rms(first)) => dim < first,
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
