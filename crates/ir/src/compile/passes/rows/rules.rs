//! Which operators treat each row alone, and what they become on `[rows, ..]`, where every
//! dimension is one place further on.

use std::sync::Arc;

use super::{RowLayout, holds_rows};
use crate::graph::info::Shape;
use crate::graph::{Node, Values};
use crate::ops::cumsum::CumSum;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::lookup::Gather;
use crate::ops::matmul::MatMul;
use crate::ops::norm::{Norm, NormKind};
use crate::ops::ranking::{ArgExtreme, TopK};
use crate::ops::reduce::{Mean, Reduce};
use crate::ops::shape::Detach;
use crate::ops::softmax::Softmax;
use crate::ops::view::{Broadcast, Concat, Permute, Reshape, Slice};
use crate::{Builder, Graph, Op, Result, Size, Value};

/// How one node runs on rows.
pub(in crate::compile::passes) struct Rule {
    action: Action,
    pub inputs: Vec<Operand>,
    /// The layout of each output.
    pub outputs: Vec<RowLayout>,
    /// Whether its results may lack the run-time extent of its operands' rows, or have it in pieces.
    pub drops_extent: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::compile::passes) enum Operand {
    /// All rows read the same fixed tensor.
    Shared,
    /// It is broadcast to these sizes, and then has this layout.
    Rows(Vec<Size>, RowLayout),
}

enum Action {
    Apply(Arc<dyn Op>),
    Reshape(Shape),
    Broadcast(Shape),
}

impl Rule {
    /// The rule for a node whose input number `lead` has `layout`.
    pub(in crate::compile::passes) fn find(
        graph: &Graph,
        node: &Node,
        lead: usize,
        layout: &RowLayout,
    ) -> Option<Self> {
        let sizes_of = |input: usize| graph.sizes_of(node.inputs[input]);
        let (from, to) = (&sizes_of(lead), &graph.sizes_of(node.outputs[0]));
        let carry = |target: &dyn Fn(usize) -> Option<usize>| layout.carry(from, to, target);
        let except = |used: usize| carry(&|dim| (dim != used).then_some(dim));
        let aligned = || carry(&|dim| Some(dim + to.len() - from.len()));
        let reduced = |dims: &[usize]| {
            carry(&|dim| (!dims.contains(&dim)).then(|| dim - dims.partition_point(|&d| d < dim)))
        };
        let own = || Operand::Rows(from.clone(), layout.clone());
        let shared =
            |input: usize| (!graph[node.inputs[input]].info.varies()).then_some(Operand::Shared);
        let broadcast = |output: &RowLayout| -> Option<Vec<_>> {
            (0..node.inputs.len())
                .map(|input| Operand::broadcast(output, to, sizes_of(input)))
                .collect()
        };
        let drops_extent = node.op_as::<Gather>().is_some_and(|it| lead == 0 || it.groups > 0)
            || node.op_as::<Concat>().is_some();
        let rule = |action, inputs, output| {
            Some(Self { action, inputs, outputs: vec![output; node.outputs.len()], drops_extent })
        };
        let apply = |op: Arc<dyn Op>, inputs, output| rule(Action::Apply(op), inputs, output);
        let single = |op: Arc<dyn Op>, output| apply(op, vec![own()], output);
        let shifted = |dims: &Shape| Shape::from_iter(dims.iter().map(|dim| dim + 1));
        // Every operand has the rows of the output, in its leading dimensions.
        let alike = |output: &RowLayout| -> Option<Vec<_>> {
            let part = |sizes: Vec<Size>| {
                let layout = output.carry(to, &sizes, |dim| (dim < sizes.len()).then_some(dim))?;
                Some(Operand::Rows(sizes, layout))
            };
            (0..node.inputs.len()).map(|input| part(sizes_of(input))).collect()
        };

        if is_row_wise_formula(graph, node) {
            Self::of_formula(graph, node, aligned()?)
        } else if node.op_as::<Reshape>().is_some() || node.op_as::<Detach>().is_some() {
            rule(Action::Reshape(layout.row_shape(to)?), vec![own()], layout.clone())
        } else if node.op_as::<Broadcast>().is_some() {
            let output = aligned()?;
            rule(Action::Broadcast(output.row_shape(to)?), broadcast(&output)?, output)
        } else if let Some(Permute(order)) = node.op_as() {
            let output = carry(&|dim| order.iter().position(|&source| source == dim))?;
            single(Arc::new(Permute([&[0], &shifted(order)[..]].concat().into())), output)
        } else if let Some(slice @ &Slice { dim, .. }) = node.op_as() {
            single(Arc::new(Slice { dim: dim + 1, ..*slice }), except(dim)?)
        } else if let Some(&Concat { dim }) = node.op_as() {
            let output = except(dim)?;
            apply(Arc::new(Concat { dim: dim + 1 }), alike(&output)?, output)
        } else if let Some(&Softmax { dim, log }) = node.op_as() {
            single(Arc::new(Softmax { dim: dim + 1, log }), except(dim)?)
        } else if let Some(sums @ &CumSum { dim, .. }) = node.op_as() {
            single(Arc::new(CumSum { dim: dim + 1, ..*sums }), except(dim)?)
        } else if let Some(top @ &TopK { dim, .. }) = node.op_as() {
            single(Arc::new(TopK { dim: dim + 1, ..*top }), except(dim)?)
        } else if let Some(&ArgExtreme { dim, least }) = node.op_as() {
            single(Arc::new(ArgExtreme { dim: dim + 1, least }), reduced(&[dim])?)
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
            let statistic =
                layout.carry(from, &from[..first], |dim| (dim < first).then_some(dim))?;
            let action = Action::Apply(Arc::new(Norm { kind, ..*norm }));
            Some(Self {
                action,
                inputs: broadcast(layout)?,
                outputs: vec![layout.clone(), statistic.clone(), statistic],
                drops_extent,
            })
        } else if let Some(MatMul { transposed: [is_transposed, _], .. }) = node.op_as() {
            if sizes_of(1).len() > 2 {
                let output = carry(&|dim| (dim + 2 < to.len()).then_some(dim))?;
                return apply(node.op.clone(), alike(&output)?, output);
            }
            let output = (lead == 0 && !is_transposed).then(|| except(from.len() - 1))??;
            apply(node.op.clone(), vec![own(), shared(1)?], output)
        } else if let Some(&Gather { dim, groups }) = node.op_as() {
            let op = Arc::new(Gather { dim: dim + 1, groups: groups + usize::from(groups > 0) });
            if groups > 0 {
                let output = carry(&|own| (own < groups).then_some(own))?;
                apply(op, alike(&output)?, output)
            } else if lead == 1 {
                let output = carry(&|own| (dim == 0).then_some(own))?;
                apply(node.op.clone(), vec![shared(0)?, own()], output)
            } else {
                let after = |own: usize| (own > dim).then(|| own + to.len() - from.len());
                apply(
                    op,
                    vec![own(), shared(1)?],
                    carry(&|own| if own < dim { Some(own) } else { after(own) })?,
                )
            }
        } else {
            None
        }
    }

    /// The rule for an element-wise node whose result is to have `layout`.
    pub(in crate::compile::passes) fn of_formula(
        graph: &Graph,
        node: &Node,
        layout: RowLayout,
    ) -> Option<Self> {
        let to = graph.sizes_of(node.outputs[0]);
        let inputs = node
            .inputs
            .iter()
            .map(|&input| Operand::broadcast(&layout, &to, graph.sizes_of(input)));
        let (action, inputs) = (Action::Apply(node.op.clone()), inputs.collect::<Option<_>>()?);
        Some(Self { action, inputs, outputs: vec![layout], drops_extent: false })
    }

    /// Adds the node, on `inputs` that are as the rule asks.
    pub(in crate::compile::passes) fn apply(
        &self,
        b: &mut Builder,
        inputs: &[Value],
    ) -> Result<Values> {
        let with_rows = |b: &Builder, row: &[usize]| -> Result<Vec<Size>> {
            Ok([vec![b.info(inputs[0])?.size(0)?], Size::list(row)].concat())
        };
        Ok(match &self.action {
            Action::Apply(op) => b.apply_shared(op.clone(), inputs)?,
            Action::Reshape(row) => {
                Values::from_slice(&[b.reshape_to(inputs[0], with_rows(b, row)?)?])
            }
            Action::Broadcast(row) => {
                Values::from_slice(&[b.expand(inputs[0], with_rows(b, row)?)?])
            }
        })
    }
}

impl Operand {
    /// For an operand of these sizes that broadcasts to `to`, which has the layout `output`.
    pub(in crate::compile::passes) fn broadcast(
        output: &RowLayout,
        to: &[Size],
        own: Vec<Size>,
    ) -> Option<Self> {
        let mut sizes = [vec![Size::from(1); to.len() - own.len()], own].concat();
        let mut is_shared = !sizes.iter().any(Size::varies);
        for (dim, _) in output.dims(to)?.iter().enumerate().filter(|dim| holds_rows(dim.1)) {
            is_shared &= sizes[dim] == 1;
            sizes[dim] = to[dim].clone();
        }
        if is_shared {
            return Some(Self::Shared);
        }
        let layout = output.carry(to, &sizes, Some)?;
        Some(Self::Rows(sizes, layout))
    }
}

/// Whether the node is element-wise, and its result does not depend on the position.
pub(in crate::compile::passes) fn is_row_wise_formula(graph: &Graph, node: &Node) -> bool {
    // These are most nodes, and compiling a formula is slow.
    if node.is_view() || node.op_as::<Unary>().is_some() || node.op_as::<Binary>().is_some() {
        return !node.is_view();
    }
    // Its mask follows the position, but any other mask is as good.
    if node.op_as::<crate::ops::dropout::Dropout>().is_some() {
        return true;
    }
    let infos = graph.infos(&node.inputs);
    let types = Vec::from_iter(infos.iter().map(|info| info.dtype()));
    node.op
        .formula_of(&infos)
        .is_some_and(|it| it.compile(&types).is_ok_and(|it| !it.reads_position()))
}
