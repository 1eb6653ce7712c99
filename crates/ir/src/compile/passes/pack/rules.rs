//! Which operators treat each token alone, and what they become once the tokens are packed.
//!
//! A packed tensor has the tokens along a new first dimension, and then the shape of one token's
//! part. That keeps every other dimension, one place further on. An operator that is not listed here
//! is never packed.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::layout::{BatchShape, TokenLayout};
use crate::graph::Node;
use crate::graph::info::Shape;
use crate::ops::attention::Attention;
use crate::ops::lookup::Gather;
use crate::ops::matmul::MatMul;
use crate::ops::norm::{Norm, NormKind};
use crate::ops::reduce::{Mean, Reduce};
use crate::ops::softmax::Softmax;
use crate::ops::view::{Broadcast, Concat, Permute, Reshape, Slice};
use crate::{Graph, Op, Value};

/// How one node runs on packed tokens.
pub(super) struct Rule {
    pub(super) action: Action,
    /// The layout that each leading input must have.
    pub(super) inputs: SmallVec<[TokenLayout; 3]>,
    /// The layout of each leading output.
    pub(super) outputs: SmallVec<[TokenLayout; 3]>,
}

pub(super) enum Action {
    Apply(Arc<dyn Op>),
    /// The inputs broadcast together, so packed ones first get the rank of the output.
    ApplyAligned(Arc<dyn Op>),
    /// A product with a shared matrix. Each token may have several rows.
    Multiply(Arc<dyn Op>),
    Reshape,
    Broadcast,
    Attend(Attention),
}

/// The rule for a node whose input number `lead` has `layout`.
pub(super) fn row_wise(
    graph: &Graph,
    node: &Node,
    lead: usize,
    layout: TokenLayout,
) -> Option<Rule> {
    let shape_of = |input: usize| graph[node.inputs[input]].info.shape();
    let (from, to) = (shape_of(lead), graph[node.outputs[0]].info.shape());
    let carry = |target: &dyn Fn(usize) -> Option<usize>| layout.carry(from, to, target);
    let except = |used: usize| carry(&|dim| (dim != used).then_some(dim));
    let aligned = || carry(&|dim| Some(dim + to.len() - from.len()));
    let operands = |output: TokenLayout| -> Option<SmallVec<_>> {
        (0..node.inputs.len()).map(|input| output.of_operand(to, shape_of(input))).collect()
    };
    let rule = |action, inputs, output| Some(Rule { action, inputs, outputs: smallvec![output] });
    let single = |op: Arc<dyn Op>, output| rule(Action::Apply(op), smallvec![layout], output);
    let shifted = |dims: &Shape| Shape::from_iter(dims.iter().map(|dim| dim + 1));
    let reduced = |dims: &Shape| {
        carry(&|dim| (!dims.contains(&dim)).then(|| dim - dims.partition_point(|&d| d < dim)))
    };

    let infos = graph.infos(&node.inputs);
    if let Some(formula) = node.op.formula_of(&infos) {
        let types = Vec::from_iter(infos.iter().map(|info| info.dtype()));
        let output =
            aligned().filter(|_| formula.compile(&types).is_ok_and(|f| !f.reads_position()))?;
        rule(Action::ApplyAligned(node.op.clone()), operands(output)?, output)
    } else if node.op_as::<Reshape>().is_some() {
        layout.token_shape(to).and_then(|_| rule(Action::Reshape, smallvec![layout], layout))
    } else if node.op_as::<Broadcast>().is_some() {
        rule(Action::Broadcast, smallvec![layout], aligned()?)
    } else if let Some(Permute(order)) = node.op_as() {
        let output = carry(&|dim| order.iter().position(|&source| source == dim))?;
        single(Arc::new(Permute([&[0], &shifted(order)[..]].concat().into())), output)
    } else if let Some(slice @ &Slice { dim, .. }) = node.op_as() {
        single(Arc::new(Slice { dim: dim + 1, ..*slice }), except(dim)?)
    } else if let Some(&Concat { dim }) = node.op_as() {
        let output = except(dim)?;
        let parts = (0..node.inputs.len()).map(|part| output.carry(to, shape_of(part), Some));
        rule(
            Action::Apply(Arc::new(Concat { dim: dim + 1 })),
            parts.collect::<Option<_>>()?,
            output,
        )
    } else if let Some(&Softmax { dim, log }) = node.op_as() {
        single(Arc::new(Softmax { dim: dim + 1, log }), except(dim)?)
    } else if let Some(Reduce { op, dims }) = node.op_as() {
        single(Arc::new(Reduce { op: *op, dims: shifted(dims) }), reduced(dims)?)
    } else if let Some(Mean { dims }) = node.op_as() {
        single(Arc::new(Mean { dims: shifted(dims) }), reduced(dims)?)
    } else if let Some(norm @ &Norm { kind, .. }) = node.op_as().filter(|_| lead == 0) {
        let (first, kind) = match kind {
            NormKind::Layer(dim) => (dim, NormKind::Layer(dim + 1)),
            NormKind::Rms(dim) => (dim, NormKind::Rms(dim + 1)),
            NormKind::Group(_) => return None,
        };
        let statistic = layout.carry(from, &from[..first], |dim| (dim < first).then_some(dim))?;
        let action = Action::ApplyAligned(Arc::new(Norm { kind, ..*norm }));
        let outputs = smallvec![layout, statistic, statistic];
        Some(Rule { action, inputs: operands(layout)?, outputs })
    } else if let Some(MatMul { transposed: [false, _], .. }) = node.op_as() {
        let output = (lead == 0 && shape_of(1).len() == 2).then(|| except(from.len() - 1))??;
        rule(Action::Multiply(node.op.clone()), smallvec![layout, TokenLayout::SHARED], output)
    } else if let Some(&Gather { dim, groups: 0 }) = node.op_as() {
        if lead == 1 {
            let output = carry(&|own| (dim == 0).then_some(own))?;
            return rule(
                Action::Apply(node.op.clone()),
                smallvec![TokenLayout::SHARED, layout],
                output,
            );
        }
        let after = |own: usize| (own > dim).then(|| own + to.len() - from.len());
        let output = carry(&|own| if own < dim { Some(own) } else { after(own) })?;
        let action = Action::Apply(Arc::new(Gather { dim: dim + 1, groups: 0 }));
        rule(action, smallvec![layout, TokenLayout::SHARED], output)
    } else {
        None
    }
}

/// The padded batch, if `node` is attention within each of its sequences.
pub(super) fn batch_of(graph: &Graph, node: &Node) -> Option<BatchShape> {
    node.op_as::<Attention>().filter(|attention| !attention.cross)?;
    let table = |input: usize| Some(graph.constant(node.inputs[input])?.load().ok()?.to_f64());
    let (offsets, lengths) = (table(3)?, table(4)?);
    let batch = BatchShape { sequences: offsets.len(), length: *lengths.first()? as usize };
    let is_padded = lengths.iter().all(|&length| length == batch.length as f64)
        && (0..).zip(&offsets).all(|(i, &offset)| offset == (i * batch.length) as f64)
        && batch.sequences.checked_mul(batch.length) == Some(graph[node.inputs[0]].info.shape()[0]);
    is_padded.then_some(batch)
}

/// The rule for attention over `batch`. Its offsets, lengths and mask are replaced.
pub(super) fn attention(graph: &Graph, node: &Node, batch: BatchShape) -> Option<Rule> {
    let attention = *node.op_as::<Attention>().filter(|_| batch_of(graph, node) == Some(batch))?;
    let layout = |&value: &Value| {
        TokenLayout::leading(batch, graph[value].info.shape()[1..].iter().product())
    };
    Some(Rule {
        action: Action::Attend(attention),
        inputs: node.inputs[..3].iter().map(layout).collect(),
        outputs: smallvec![layout(&node.outputs[0])],
    })
}
