//! Softmax and its logarithm.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;

use super::elementwise::{Cast, Select, Unary};
use super::view::Reshape;
use crate::error::require;
use crate::graph::op::exactly;
use crate::{Aliasing, Backward, Builder, Graph, Lowering, Op, Result, Value, ValueInfo};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Softmax {
    pub(crate) dim: usize,
    pub(crate) log: bool,
}

impl Op for Softmax {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        x.size(self.dim)?;
        require!(x.dtype().is_float(), "it takes floats; cast the input");
        Ok(vec![x.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::MayOverwrite(0)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = cx.input(0)?;
        let y = match cx.destination(0) {
            Some(y) => {
                let into = if self.log { ops_nn::log_softmax_into } else { ops_nn::softmax_into };
                into(cx.graph, &x, self.dim, &y, cx.program, cx.name)?;
                y.with_extents_of(&x)?
            }
            None => {
                let new = if self.log { ops_nn::log_softmax } else { ops_nn::softmax };
                new(cx.graph, &x, self.dim, cx.program, cx.name)?
            }
        };
        cx.set_output(0, y)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (mut y, grad) = (cx.output(0)?, cx.grad()?);
        // Exporters zero the NaNs of a wholly masked row. They must not come back in its gradient.
        if is_zero_at_nans(b.graph(), y, grad) {
            let (is_nan, zero) = (b.unary(UnaryOp::IsNan, y)?, b.scalar(b.info(y)?.dtype(), 0)?);
            y = b.select(is_nan, zero, y)?;
        }
        cx.set(0, b.apply_one(SoftmaxGrad(*self), &[y, grad])?)
    }
}

/// Whether `grad` comes back through a choice of zero wherever `y` is NaN.
fn is_zero_at_nans(graph: &Graph, y: Value, grad: Value) -> bool {
    let keeps_elements = |node: &&crate::graph::Node| {
        node.op_as::<Cast>().is_some() || node.op_as::<Reshape>().is_some()
    };
    let source = |x: Value| {
        let earlier = |&x: &Value| Some(graph.producer(x).filter(keeps_elements)?.inputs[0]);
        std::iter::successors(Some(x), earlier).last().unwrap_or(x)
    };
    let guard = || {
        let select =
            graph.producer(source(grad)).filter(|node| node.op_as::<Select>().is_some())?;
        let (test, then) = (graph.producer(select.inputs[0])?, graph.constant(select.inputs[1])?);
        let is_zero = then.info().len() == 1 && then.load().ok()?.to_f64() == [0.0];
        Some(is_zero && test.op_as::<Unary>()?.0 == UnaryOp::IsNan && source(test.inputs[0]) == y)
    };
    guard() == Some(true)
}

/// Takes the softmax's output, and the gradient of that.
#[derive(Debug)]
struct SoftmaxGrad(Softmax);

impl Op for SoftmaxGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (y, y_grad) = (cx.input(0)?, cx.input(1)?);
        let grad = if self.0.log { ops_nn::log_softmax_grad } else { ops_nn::softmax_grad };
        let x_grad = grad(cx.graph, &y, &y_grad, self.0.dim, cx.program, cx.name)?;
        cx.set_output(0, x_grad)
    }
}

impl Builder {
    /// `exp(x) / sum(exp(x))` along `dim`.
    pub fn softmax(&mut self, x: Value, dim: usize) -> Result<Value> {
        self.apply_one(Softmax { dim, log: false }, &[x])
    }

    /// The softmax along the last dimension, but zeros for a row that is all minus infinity.
    pub(crate) fn softmax_or_zeros(&mut self, x: Value) -> Result<Value> {
        let (last, zero) = (self.info(x)?.rank() - 1, self.scalar(self.info(x)?.dtype(), 0)?);
        let highest = self.reduce(ReduceOp::Max, x, [last])?;
        let highest = self.reshape_dims(highest, last..last, &[1])?;
        let hidden = self.with_number(BinaryOp::Equal, highest, f64::NEG_INFINITY)?;
        let weights = self.select(hidden, zero, x).and_then(|finite| self.softmax(finite, last))?;
        self.select(hidden, zero, weights)
    }

    /// `x - log(sum(exp(x)))` along `dim`.
    pub fn log_softmax(&mut self, x: Value, dim: usize) -> Result<Value> {
        self.apply_one(Softmax { dim, log: true }, &[x])
    }
}
