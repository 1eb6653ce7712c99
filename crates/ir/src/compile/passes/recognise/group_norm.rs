//! A group norm of a convolution's result, spelled out so that the channels can stay side by side.
//!
//! The norm's own kernel wants each group in one run of memory, which would take two transposes.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;
use tilegraph::DType;

use crate::compile::passes::pattern::MAX_VIEWS;
use crate::graph::{Node, Values};
use crate::ops::channels::ChannelSums;
use crate::ops::conv::Conv;
use crate::ops::norm::{Norm, NormKind};
use crate::ops::pool::Pool;
use crate::ops::view::{Concat, Reshape};
use crate::{Builder, Graph, Result, Value};

/// Returns whether it changed anything.
pub(super) fn spell_out(graph: &mut Graph) -> Result<bool> {
    let mut changed = false;
    graph.rewrite(|b, id| {
        let (graph, node) = (b.graph(), b.graph()[id].clone());
        let Some(&norm @ Norm { kind: NormKind::Group(groups), .. }) = node.op_as() else {
            return Ok(None);
        };
        // PyTorch reshapes the image so that each group is one channel.
        let x = node.inputs[0];
        let image = graph.made_by::<Reshape>(x).map_or(x, |made| made.1[0]);
        let info = &graph[image].info;
        let suits = has_channels_last(graph, image)
            && info.dtype() == DType::F32
            && !info.is_empty()
            && info.rank() > 2
            && info.shape()[0] == graph.shape_of(x)[0]
            && info.shape()[1].is_multiple_of(graph.shape_of(x)[1]);
        changed |= suits;
        suits.then(|| normalise(b, &node, norm, groups, image)).transpose()
    })?;
    Ok(changed)
}

fn has_channels_last(graph: &Graph, image: Value) -> bool {
    let source = |&value: &Value| {
        let node = graph.producer(value)?;
        let is_like = |input: &Value| graph[*input].info.rank() == graph[value].info.rank();
        let keeps_order = node.is_elementwise(graph) || node.op_as::<Concat>().is_some();
        node.inputs.iter().copied().find(is_like).filter(|_| keeps_order)
    };
    let mut sources = std::iter::successors(Some(image), source).take(4 * MAX_VIEWS);
    sources.any(|it| graph.made_by::<Conv>(it).is_some() || graph.made_by::<Pool>(it).is_some())
}

fn normalise(
    b: &mut Builder,
    node: &Node,
    norm: Norm,
    groups: usize,
    image: Value,
) -> Result<Values> {
    let (info, shape) = (b.info(image)?.clone(), b.shape(image)?);
    let (batch, channels, mut means) = (shape[0], shape[1], Vec::new());
    for sums in b.apply(ChannelSums, &[image])? {
        let sums = b.reshape(sums, [batch, groups, channels / groups])?;
        let sums = b.reduce(ReduceOp::Add, sums, [2])?;
        means.push(b.with_number(BinaryOp::Div, sums, (info.len() / batch / groups) as f64)?);
    }
    let variance = b.mul(means[0], means[0]).and_then(|square| b.sub(means[1], square))?;
    let variance =
        b.relu(variance).and_then(|it| b.with_number(BinaryOp::Add, it, norm.epsilon))?;
    let inverse =
        b.unary(UnaryOp::Sqrt, variance).and_then(|it| b.unary(UnaryOp::Reciprocal, it))?;
    let (mean, inverse) = (b.cast(means[0], DType::F32)?, b.cast(inverse, DType::F32)?);

    let by_channel = |b: &mut Builder, numbers: Value| {
        let (numbers, last) = (b.cast(numbers, DType::F32)?, b.info(numbers)?.rank() - 1);
        let numbers = b.upsample(numbers, last, channels / b.info(numbers)?.dim(last)?)?;
        b.reshape_dims(numbers, last + 1..last + 1, &vec![1; shape.len() - 2])
    };
    let mut factor = by_channel(b, inverse)?;
    if norm.scale {
        factor = by_channel(b, node.inputs[1]).and_then(|scale| b.mul(factor, scale))?;
    }
    let deviation = by_channel(b, mean).and_then(|mean| b.sub(image, mean))?;
    let mut y = b.mul(deviation, factor)?;
    if let Some(&bias) = node.inputs.last().filter(|_| norm.bias) {
        y = by_channel(b, bias).and_then(|bias| b.add(y, bias))?;
    }
    Ok(Values::from_slice(&[b.reshape_to(y, b.sizes(node.outputs[0])?)?, mean, inverse]))
}
