//! Questions that simplifying, recognising and fusing ask about a value.

use ops_elementwise::{BinaryOp, Scalar, UnaryOp};
use tilegraph::{DType, with_element};

use crate::graph::Origin;
use crate::ops::elementwise::{Binary, Cast, Unary};
use crate::ops::quantise::{Dequantise, DequantiseBlocks};
use crate::ops::view::{Broadcast, Permute, Reshape};
use crate::{Data, Graph, Op, Size, Value};

/// How far any search goes back through views, which keeps the passes linear.
pub(super) const MAX_VIEWS: usize = 12;

/// No larger constant is read to see what it holds.
const MAX_READ_BYTES: usize = 16 << 20;

impl Graph {
    /// The operator that makes `value`, if it is a `T`, with its inputs.
    pub(super) fn made_by<T: Op>(&self, value: Value) -> Option<(&T, &[Value])> {
        let node = self.producer(value).filter(|node| node.outputs[0] == value)?;
        Some((node.op_as()?, &node.inputs))
    }

    pub(super) fn unary_of(&self, op: UnaryOp, value: Value) -> Option<Value> {
        self.made_by::<Unary>(value).filter(|made| made.0.0 == op).map(|made| made.1[0])
    }

    pub(super) fn binary_of(&self, op: BinaryOp, value: Value) -> Option<[Value; 2]> {
        self.made_by::<Binary>(value).filter(|made| made.0.0 == op)?.1.try_into().ok()
    }

    /// The operands of a commutative operation in both orders, or nothing.
    pub(super) fn either_order(
        &self,
        op: BinaryOp,
        value: Value,
    ) -> impl Iterator<Item = [Value; 2]> + use<> {
        self.binary_of(op, value).into_iter().flat_map(|[x, y]| [[x, y], [y, x]])
    }

    pub(super) fn shape_of(&self, value: Value) -> &[usize] {
        self[value].info.shape()
    }

    pub(super) fn sizes_of(&self, value: Value) -> Vec<Size> {
        self[value].info.sizes()
    }

    /// Whether the two have the same type and shape in every run.
    pub(super) fn are_alike(&self, a: Value, b: Value) -> bool {
        self[a].info.is_same(&self[b].info)
    }

    /// What `value` is a reshape, a permutation or a broadcast of.
    pub(super) fn rearranged_from(&self, value: Value) -> Option<Value> {
        let node = self.producer(value)?;
        let rearranges = node.op_as::<Reshape>().is_some()
            || node.op_as::<Permute>().is_some()
            || node.op_as::<Broadcast>().is_some();
        rearranges.then(|| node.inputs[0])
    }

    /// The value under all the rearrangements that lead to `value`.
    pub(super) fn unarranged(&self, value: Value) -> Value {
        let chain = std::iter::successors(Some(value), |&value| self.rearranged_from(value));
        chain.take(MAX_VIEWS).last().unwrap_or(value)
    }

    pub(super) fn updates_weights(&self) -> bool {
        self.main().nodes.iter().any(|&node| self.updates_weight(&self[node]))
    }

    /// Whether `value` is a weight or a constant.
    pub(super) fn is_stored(&self, value: Value) -> bool {
        matches!(self[value].origin, Origin::Weight(_) | Origin::Constant(_))
    }

    /// Whether `value` is dequantised from so few bits that it had better not be stored as it is.
    pub(super) fn is_quantised_matrix(&self, value: Value) -> bool {
        let is_narrow =
            |values: Value| self[values].info.dtype().size() == 1 && self[values].info.rank() > 1;
        self.made_by::<DequantiseBlocks>(value).is_some()
            || self.made_by::<Dequantise>(value).is_some_and(|made| is_narrow(made.1[0]))
    }

    /// The 16-bit floats that `value` is a cast of to `f32`.
    pub(super) fn widened_from(&self, value: Value) -> Option<Value> {
        let (Cast(DType::F32), &[source]) = self.made_by::<Cast>(value)? else { return None };
        matches!(self[source].info.dtype(), DType::F16 | DType::BF16).then_some(source)
    }

    /// The data of a constant that is small enough to look at.
    pub(super) fn readable_constant(&self, value: Value) -> Option<&Data> {
        self.constant(value).filter(|data| data.info().bytes() <= MAX_READ_BYTES)
    }

    /// The one number that a constant has at every position.
    pub(crate) fn uniform(&self, value: Value) -> Option<Scalar> {
        let array = self.readable_constant(self.unarranged(value))?.load().ok()?;
        let (bytes, size) = (array.as_bytes(), array.dtype().size());
        if bytes.is_empty() || bytes[size..] != bytes[..bytes.len() - size] {
            return None;
        }
        with_element!(array.dtype(), T => Some(array.as_slice::<T>().ok()?[0].into()))
    }

    pub(super) fn number(&self, value: Value) -> Option<f64> {
        self.uniform(value).map(Scalar::to_f64)
    }

    /// For a product or a quotient with a number, the other operand and the factor on it.
    pub(super) fn scaled_from(&self, value: Value) -> Option<(Value, f64)> {
        let product = self.either_order(BinaryOp::Mul, value);
        let mut found = product.filter_map(|[x, factor]| Some((x, self.number(factor)?)));
        let quotient = || {
            let [x, divisor] = self.binary_of(BinaryOp::Div, value)?;
            Some((x, self.number(divisor)?.recip()))
        };
        found.next().or_else(quotient).filter(|&(x, _)| self.are_alike(x, value))
    }
}

/// Which values training may want a gradient for.
pub(super) struct Trained(Option<Vec<bool>>);

impl Trained {
    pub(super) fn new(graph: &Graph, is_training: bool) -> Self {
        if !is_training {
            return Self(None);
        }
        let source =
            |value: Value| matches!(graph[value].origin, Origin::Weight(_) | Origin::Parameter);
        let is_float = |value: Value| graph[value].info.dtype().is_float();
        let mut trained = Vec::from_iter(graph.values().map(|v: Value| source(v) && is_float(v)));
        for node in graph.bodies().into_iter().flat_map(|body| &graph[body].nodes) {
            if graph[*node].inputs.iter().any(|input| trained[input.index()]) {
                graph[*node].outputs.iter().for_each(|&y| trained[y.index()] = is_float(y));
            }
        }
        Self(Some(trained))
    }

    pub(super) fn is_training(&self) -> bool {
        self.0.is_some()
    }

    /// Takes in the values that have been made since it was last asked.
    pub(super) fn contains(&mut self, graph: &Graph, value: Value) -> bool {
        let Some(trained) = &mut self.0 else { return false };
        for new in graph.values_from(trained.len()) {
            let inputs = graph.producer(new).map_or(&[][..], |node| &node.inputs);
            let follows = inputs.iter().any(|input| trained.get(input.index()) != Some(&false));
            trained.push(follows && graph[new].info.dtype().is_float());
        }
        trained[value.index()]
    }
}
