//! Whether a model treats each sample of a batch alone. Only then can a short batch be padded.

use tilegraph::{Bool, DType};

use crate::graph::{Node, NodeId};
use crate::ops::conv::Conv;
use crate::ops::cumsum::CumSum;
use crate::ops::lookup::Gather;
use crate::ops::matmul::MatMul;
use crate::ops::norm::{Norm, NormKind};
use crate::ops::pool::Pool;
use crate::ops::reduce::{Mean, Reduce};
use crate::ops::shape::Detach;
use crate::ops::softmax::Softmax;
use crate::ops::view::{Broadcast, Concat, Permute, Reshape, Slice};
use crate::random::mix;
use crate::{Array, Graph, Result, Session, Value};

/// How a value depends on the samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dependence {
    None,
    /// Each element depends on one sample, whose number is the digit of its row-major position
    /// that has this stride.
    OnOwn(usize),
    /// It has passed through an operator that no rule here follows.
    Unknown,
    /// This node has combined different samples.
    Mixed(NodeId),
}

/// What a node does with one dimension of an input.
enum Fate {
    /// Each position goes to the same position of this dimension of the output.
    Becomes(usize),
    Combined,
    Unknown,
}

/// How `output` depends on the samples, of which each input has this many along its first dimension.
pub(super) fn dependence(graph: &Graph, output: Value, samples: usize) -> Dependence {
    let mut known = vec![Dependence::None; graph.values().len()];
    for &input in &graph.main().inputs {
        known[input.index()] = Dependence::OnOwn((graph[input].info.len() / samples).max(1));
    }
    let is_float = |value: &Value| graph[*value].info.dtype().is_float();
    for &id in &graph.main().nodes {
        let (node, mut joint) = (&graph[id], Dependence::None);
        for (place, input) in node.inputs.iter().enumerate() {
            let own = match known[input.index()] {
                Dependence::OnOwn(stride) => follow(graph, id, place, stride, samples),
                other => other,
            };
            joint = match (joint, own) {
                (Dependence::OnOwn(a), Dependence::OnOwn(b)) if a != b => Dependence::Mixed(id),
                (Dependence::Mixed(_), _) | (_, Dependence::None) => joint,
                (Dependence::Unknown, Dependence::OnOwn(_)) => joint,
                _ => own,
            };
        }
        for (place, &output) in node.outputs.iter().enumerate() {
            known[output.index()] = match joint {
                // Masks and positions are rearranged in many ways, which all keep samples apart.
                Dependence::Unknown if !is_float(&output) && !node.inputs.iter().any(is_float) => {
                    Dependence::None
                }
                Dependence::OnOwn(_) if place > 0 => Dependence::Unknown,
                _ => joint,
            };
        }
    }
    known[output.index()]
}

/// Whether the first `samples` of `rows` get the same results when the others change. This settles
/// by trial what no rule does. `forward` gives the prediction.
pub(super) fn ignores_padding(mut forward: Session, samples: usize, rows: usize) -> Result<bool> {
    let ports =
        Vec::from_iter(forward.inputs().map(|(name, info)| (name.to_owned(), info.clone())));
    let mut predict = |padding: u64| -> Result<Vec<f64>> {
        let mut arrays = Vec::new();
        for (_, info) in &ports {
            // Small positive floats, and integers of 0 or 1, suit any token, mask or logarithm.
            let seed = |at: usize| if at < info.len() / rows * samples { 1 } else { padding };
            let float = |at: usize| (mix(mix(seed(at)) ^ at as u64) % 255 + 1) as f64 / 256.0;
            let (shape, all) = (info.shape(), 0..info.len());
            let array = match info.dtype() {
                DType::Bool => {
                    Array::from_vec(shape, all.map(|at| Bool::from(seed(at) == 1)).collect())
                }
                dtype if dtype.is_float() => Array::from_vec(shape, all.map(float).collect()),
                _ => Array::from_vec(shape, all.map(seed).collect()),
            };
            arrays.push(array?.convert(info.dtype())?);
        }
        let inputs = Vec::from_iter(ports.iter().map(|port| &*port.0).zip(&arrays));
        let outputs = forward.run(&inputs)?;
        let mut prediction = outputs.iter().next().map(|it| it.1.to_f64()).unwrap_or_default();
        prediction.truncate(prediction.len() / rows * samples);
        Ok(prediction)
    };
    Ok(matches!((predict(0), predict(1)), (Ok(first), Ok(second)) if first == second))
}

fn follow(graph: &Graph, id: NodeId, input: usize, stride: usize, samples: usize) -> Dependence {
    let node = &graph[id];
    if node.op_as::<Reshape>().is_some() || node.op_as::<Detach>().is_some() {
        return Dependence::OnOwn(stride);
    }
    let [from, to] = [node.inputs[input], node.outputs[0]].map(|it| graph[it].info.shape());
    let below = |shape: &[usize], dim: usize| shape[dim + 1..].iter().product::<usize>();
    let holds_digit = |&dim: &usize| {
        stride.is_multiple_of(below(from, dim))
            && (below(from, dim) * from[dim]).is_multiple_of(stride * samples)
    };
    let Some(dim) = (0..from.len()).find(holds_digit).filter(|_| !from.contains(&0)) else {
        return Dependence::Unknown;
    };
    match fate(graph, node, input, dim) {
        Fate::Becomes(new) => Dependence::OnOwn(stride / below(from, dim) * below(to, new)),
        Fate::Combined => Dependence::Mixed(id),
        Fate::Unknown => Dependence::Unknown,
    }
}

fn fate(graph: &Graph, node: &Node, input: usize, dim: usize) -> Fate {
    let [from, to] = [node.inputs[input], node.outputs[0]].map(|it| graph[it].info.rank());
    let kept_unless =
        |is_used: bool, otherwise| if is_used { otherwise } else { Fate::Becomes(dim) };
    let reduced =
        node.op_as::<Reduce>().map(|it| &it.dims).or(node.op_as::<Mean>().map(|it| &it.dims));
    let summed =
        node.op_as::<Softmax>().map(|it| it.dim).or(node.op_as::<CumSum>().map(|it| it.dim));
    let cut = node.op_as::<Slice>().map(|it| it.dim).or(node.op_as::<Concat>().map(|it| it.dim));
    if node.is_elementwise(graph) || node.op_as::<Broadcast>().is_some() {
        Fate::Becomes(dim + to - from)
    } else if let Some(Permute(order)) = node.op_as() {
        order.iter().position(|&source| source == dim).map_or(Fate::Unknown, Fate::Becomes)
    } else if let Some(dims) = reduced {
        dims.binary_search(&dim)
            .map_or_else(|before| Fate::Becomes(dim - before), |_| Fate::Combined)
    } else if let Some(along) = summed {
        kept_unless(along == dim, Fate::Combined)
    } else if let Some(along) = cut {
        kept_unless(along == dim, Fate::Unknown)
    } else if let Some(norm) = node.op_as::<Norm>().filter(|_| input == 0) {
        match norm.kind {
            NormKind::Layer(first) | NormKind::Rms(first) => {
                kept_unless(dim >= first, Fate::Combined)
            }
            NormKind::Group(_) => {
                kept_unless(dim > 0, if dim > 1 { Fate::Combined } else { Fate::Unknown })
            }
        }
    } else if let Some(product) = node.op_as::<MatMul>() {
        // The left operand keeps its rows, and the right its columns.
        match (dim + 2).checked_sub(from).map(|side| side ^ usize::from(product.transposed[input]))
        {
            None => Fate::Becomes(dim),
            Some(side) if side == input => Fate::Becomes(to - 2 + side),
            Some(_) => Fate::Combined,
        }
    } else if node.op_as::<Conv>().is_some() || node.op_as::<Pool>().is_some() {
        kept_unless(input > 0 || dim > 0, Fate::Unknown)
    } else if let Some(&Gather { dim: along, groups }) = node.op_as() {
        match input {
            0 if dim > along => Fate::Becomes(dim + to - from),
            0 => kept_unless(dim == along, Fate::Unknown),
            _ => Fate::Becomes(if dim < groups { dim } else { dim - groups + along }),
        }
    } else {
        Fate::Unknown
    }
}
