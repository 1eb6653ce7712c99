//! Losses.

use ops_elementwise::Expr;
use ops_nn::{Activation, CrossEntropyOptions, Reduction};
use ops_reduce::ReduceOp;
use tilegraph::DType;

use crate::error::require;
use crate::graph::info::broadcast_shape;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Lowering, Op, Result, UnaryOp, Value, ValueInfo};

/// The label of a position that has no loss, as in PyTorch.
pub(crate) const IGNORED_LABEL: i64 = -100;

/// How far each element is from its target. Takes the values, and the targets unless they are 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Distance {
    L1,
    SquaredError,
}

pub(crate) fn gap(operands: &[Expr]) -> Option<Expr> {
    match operands {
        [x] => Some(x.clone()),
        [x, target] => Some(x - target),
        _ => None,
    }
}

impl Op for Distance {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(if *self == Self::L1 { gap(x)?.abs() } else { gap(x)?.square() })
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let grad = b.apply_one(DistanceGrad(*self), &[&[cx.grad()?], cx.inputs()].concat())?;
        if cx.wants(1) {
            cx.set(1, b.unary(UnaryOp::Neg, grad)?)?;
        }
        cx.set(0, grad)
    }
}

/// Takes the gradient of the distances, and then their inputs.
#[derive(Debug)]
struct DistanceGrad(Distance);

impl Op for DistanceGrad {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let gap = gap(&x[1..])?;
        Some(if self.0 == Distance::L1 { gap.sign() } else { 2.0 * gap } * &x[0])
    }
}

/// Takes logits, whose last dimension is the classes, and a label for each of their rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CrossEntropy(pub(crate) Reduction);

fn ignoring() -> CrossEntropyOptions {
    CrossEntropyOptions::new().ignore_label(IGNORED_LABEL)
}

impl Op for CrossEntropy {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [logits, labels] = exactly(inputs)?;
        require!(logits.dtype().is_float(), "the logits must be floats; cast them");
        require!(labels.dtype().is_integer(), "the labels must be integers; cast them");
        require!(
            logits.shape().split_last().is_some_and(|(_, rows)| rows == labels.shape()),
            "the labels must have the shape of the logits, less its last dimension"
        );
        Ok(vec![logits.with_shape(if self.0 == Reduction::None { labels.shape() } else { &[] })])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (logits, labels, options) = (cx.input(0)?, cx.input(1)?, ignoring());
        let loss = ops_nn::cross_entropy_loss_with(
            cx.graph, &logits, &labels, self.0, &options, cx.program, cx.name,
        )?;
        cx.set_output(0, loss)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let inputs = [cx.input(0)?, cx.input(1)?, cx.grad()?];
        cx.set(0, b.apply_one(CrossEntropyGrad(self.0), &inputs)?)
    }
}

/// Takes the logits, the labels and the gradient of the loss.
#[derive(Debug)]
struct CrossEntropyGrad(Reduction);

impl Op for CrossEntropyGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (logits, labels, grad, options) =
            (cx.input(0)?, cx.input(1)?, cx.input(2)?, ignoring());
        let grad = ops_nn::cross_entropy_loss_grad_with(
            cx.graph, &logits, &labels, &grad, self.0, &options, cx.program, cx.name,
        )?;
        cx.set_output(0, grad)
    }
}

/// Losses. Each has a term for every element or label, and `reduction` says what becomes of them.
impl Builder {
    /// The loss whose terms are `|x - target|`. The target broadcasts to `x`.
    pub fn l1_loss(&mut self, x: Value, target: Value, reduction: Reduction) -> Result<Value> {
        self.loss_of(x, target, reduction, |b, operands| b.apply_one(Distance::L1, &operands))
    }

    /// The loss whose terms are `(x - target)^2`. The target broadcasts to `x`.
    pub fn squared_error_loss(
        &mut self,
        x: Value,
        target: Value,
        reduction: Reduction,
    ) -> Result<Value> {
        self.loss_of(x, target, reduction, |b, operands| {
            b.apply_one(Distance::SquaredError, &operands)
        })
    }

    /// The loss whose terms are `-log_softmax(logits)[label]`, with the classes along the last
    /// dimension. A label of -100 is ignored, and any other that is no class fails the run.
    pub fn cross_entropy_loss(
        &mut self,
        logits: Value,
        labels: Value,
        reduction: Reduction,
    ) -> Result<Value> {
        self.apply_one(CrossEntropy(reduction), &[logits, labels])
    }

    /// The loss whose terms are `-sum(probabilities * log_softmax(logits))`, along the last dimension.
    pub fn soft_cross_entropy_loss(
        &mut self,
        logits: Value,
        probabilities: Value,
        reduction: Reduction,
    ) -> Result<Value> {
        let last = self.info(logits)?.rank().saturating_sub(1);
        self.loss_of(logits, probabilities, reduction, |b, [x, probabilities]| {
            let terms = b.log_softmax(x, last).and_then(|it| b.mul(it, probabilities))?;
            b.reduce(ReduceOp::Add, terms, [last]).and_then(|it| b.unary(UnaryOp::Neg, it))
        })
    }

    /// The loss whose terms are `-target * log(p) - (1 - target) * log(1 - p)`, where `p` is `sigmoid(logits)`.
    pub fn binary_cross_entropy_loss(
        &mut self,
        logits: Value,
        target: Value,
        reduction: Reduction,
    ) -> Result<Value> {
        self.loss_of(logits, target, reduction, |b, [x, target]| {
            let one = b.scalar(b.info(x)?.dtype(), 1)?;
            let absent = b.sub(one, target)?;
            b.binary_cross_entropy(x, [target, absent])
        })
    }

    /// Those terms, with a factor on each of their two parts.
    pub(crate) fn binary_cross_entropy(
        &mut self,
        x: Value,
        [present, absent]: [Value; 2],
    ) -> Result<Value> {
        let opposite = self.unary(UnaryOp::Neg, x)?;
        let [present, absent] = [(opposite, present), (x, absent)].map(|(x, factor)| {
            self.activation(Activation::Softplus, x).and_then(|it| self.mul(it, factor))
        });
        self.add(present?, absent?)
    }

    fn loss_of(
        &mut self,
        x: Value,
        target: Value,
        reduction: Reduction,
        terms: impl FnOnce(&mut Self, [Value; 2]) -> Result<Value>,
    ) -> Result<Value> {
        let (info, wanted) = (self.info(x)?.clone(), self.info(target)?);
        require!(info.dtype().is_float(), "a loss takes floats, not {info}; cast them");
        require!(
            broadcast_shape(&[&info, wanted]).is_ok_and(|shape| *shape == *info.shape()),
            "a loss's target {wanted} must broadcast to its values {info}; reshape it"
        );
        // A sum of 16-bit terms would overflow long before their mean.
        let wide = if info.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let operands = [self.cast(x, wide)?, self.cast(target, wide)?];
        let mut loss = terms(self, operands)?;
        let terms = self.info(loss)?.clone();
        if reduction != Reduction::None {
            loss = self.reduce(ReduceOp::Add, loss, Vec::from_iter(0..terms.rank()))?;
        }
        if reduction == Reduction::Mean {
            loss = self.scale(loss, 1.0 / terms.len() as f64)?;
        }
        self.cast(loss, info.dtype())
    }
}
