//! The projections of one input onto queries, keys and values, as one product.
//!
//! The joint weight is a concatenation, which is a view. So each part keeps its name and its one
//! copy, and the product lays them out side by side.

use std::collections::HashMap;

use indexmap::IndexMap;
use ops_elementwise::BinaryOp;

use crate::graph::{NodeId, Origin, Uses, Values};
use crate::ops::matmul::MatMul;
use crate::{Builder, Graph, Result, Value};

/// Queries, keys and values. More would keep the keys of every layer of a decoder alive at once.
const MAX_PARTS: usize = 3;

#[derive(Clone, Copy)]
struct Projection {
    product: NodeId,
    /// As it is stored, which may be in fewer bits than the product has.
    weight: Value,
    bias: Option<Value>,
    /// The product, or its sum with the bias.
    result: Value,
}

/// Returns whether it changed anything.
pub(super) fn merge(graph: &mut Graph) -> Result<bool> {
    let (uses, mut siblings) = (graph.uses(), IndexMap::<_, Vec<Projection>>::new());
    for &id in &graph.main().nodes {
        if let Some(projection) = Projection::at(graph, &uses, id) {
            let node = &graph[id];
            let Origin::Weight(data) = &graph[projection.weight].origin else { continue };
            let storage = (data.info().dtype(), data.blocks().map(|it| it.0));
            let kind = (node.inputs[0], node.key.clone(), node.tags.chip, storage);
            siblings.entry(kind).or_default().push(projection);
        }
    }
    let groups = siblings.values().flat_map(|siblings| siblings.chunks(MAX_PARTS));
    let groups: HashMap<NodeId, &[Projection]> =
        groups.filter(|group| group.len() > 1).map(|group| (group[0].product, group)).collect();
    if groups.is_empty() {
        return Ok(false);
    }
    let mut slices = HashMap::new();
    graph.rewrite(|b, id| {
        if let Some(group) = groups.get(&id) {
            slices.extend(group.iter().map(|part| part.result).zip(join(b, group)?));
        }
        Ok(slices.remove(&b.graph()[id].outputs[0]).map(|slice| Values::from_slice(&[slice])))
    })?;
    Ok(true)
}

impl Projection {
    /// A product with a weight, whose result is only viewed, so that it would have no epilogue.
    fn at(graph: &Graph, uses: &Uses, product: NodeId) -> Option<Self> {
        let node = &graph[product];
        let transposed = node.op_as::<MatMul>()?.transposed[1];
        let weight = graph.widened_from(node.inputs[1]).unwrap_or(node.inputs[1]);
        let (mut result, mut bias) = (node.outputs[0], None);
        let Origin::Weight(data) = &graph[weight].origin else { return None };
        let &[rows, columns] = data.info().shape() else { return None };
        let width = if transposed { rows } else { columns };
        if let (&[reader], false) = (uses.readers(result), uses.is_returned(result)) {
            let sum = graph[reader].outputs[0];
            let is_bias = |&[_, x]: &[Value; 2]| {
                graph.is_stored(graph.widened_from(x).unwrap_or(x)) && graph.shape_of(x) == [width]
            };
            if let Some([_, addend]) = graph.either_order(BinaryOp::Add, sum).find(is_bias) {
                (result, bias) = (sum, Some(addend));
            }
        }
        let only_viewed = uses.readers(result).iter().all(|&reader| {
            graph[reader].is_view()
                || graph[reader].op.formula_of(&graph.infos(&graph[reader].inputs)).is_none()
        });
        (only_viewed && !uses.is_returned(result) && rows * columns > 0).then_some(Self {
            product,
            weight,
            bias,
            result,
        })
    }
}

/// Adds the joint product, and returns the slice of it for each part.
fn join(b: &mut Builder, parts: &[Projection]) -> Result<Vec<Value>> {
    let first = &b.graph()[parts[0].product];
    let (x, op) = (first.inputs[0], first.op_as::<MatMul>().copied().unwrap_or_default());
    let weights = Values::from_iter(parts.iter().map(|part| part.weight));
    let weights = b.concat(&weights, usize::from(!op.transposed[1]))?;
    let weights = b.cast(weights, b.info(x)?.dtype())?;
    let mut joint = b.apply_one(op, &[x, weights])?;

    let info = b.info(joint)?.clone();
    let last = info.rank() - 1;
    let widths =
        Vec::from_iter(parts.iter().map(|part| b.graph().sizes_of(part.result)[last].pin()));
    if parts.iter().any(|part| part.bias.is_some()) {
        let mut biases = Values::new();
        for (part, &width) in parts.iter().zip(&widths) {
            biases.push(part.bias.map_or_else(|| b.filled(&info.with_shape([width]), -0.0), Ok)?);
        }
        let biases = b.concat(&biases, 0)?;
        joint = b.add(joint, biases)?;
    }
    let mut end = 0;
    let slice = |width: usize| {
        end += width;
        b.slice(joint, last, end - width..end)
    };
    widths.into_iter().map(slice).collect()
}
