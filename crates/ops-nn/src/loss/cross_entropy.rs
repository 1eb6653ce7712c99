//! Softmax cross-entropy against integer labels.

use kernels::internal::RowFn;
use ops_elementwise::{Expr, Operand};
use tilegraph::{Graph, Sequence, Tensor};

use super::{Reduction, count_where, labels, quotient};
use crate::call::{Call, computed_in, live_with, outline};
use crate::rows::Rowwise;
use crate::softmax::rows_along;
use crate::{Error, Result};

/// The options of [`cross_entropy_loss_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropyOptions {
    class_dim: Option<usize>,
    ignored_label: Option<i64>,
}

impl CrossEntropyOptions {
    /// The defaults: the classes are the last dimension, and no label is ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dimension of the logits that runs over the classes.
    pub fn class_dim(self, dim: usize) -> Self {
        Self { class_dim: Some(dim), ..self }
    }

    /// Rows with this label have no loss and no gradient, and do not count towards a mean.
    pub fn ignore_label(self, label: i64) -> Self {
        Self { ignored_label: Some(label), ..self }
    }
}

/// The loss whose terms are `-log_softmax(logits)[label]`, with the classes along the last dimension.
///
/// `labels` holds integers, in the shape of the other dimensions. One that is no class fails the
/// run, and the error gives its flat position as the row.
pub fn cross_entropy_loss(
    graph: &mut Graph,
    logits: &Tensor,
    labels: &Tensor,
    reduction: Reduction,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let options = CrossEntropyOptions::new();
    cross_entropy_loss_with(graph, logits, labels, reduction, &options, program, name)
}

/// Like [`cross_entropy_loss`], with options.
pub fn cross_entropy_loss_with(
    graph: &mut Graph,
    logits: &Tensor,
    labels: &Tensor,
    reduction: Reduction,
    options: &CrossEntropyOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        let problem = Problem::new(call, logits, labels, options)?;
        let name = if reduction == Reduction::None { "" } else { "terms" };
        let terms = call.variable(reduction.term_type(logits.dtype()), labels.shape(), name)?;
        let mut rowwise = problem.rowwise(call, RowFn::CrossEntropy)?;
        rowwise.results[0] = Some(terms.clone());
        rowwise.emit(call)?;
        let terms = terms.with_extents_of(&problem.classes)?;
        reduction.apply(call, terms, logits.dtype(), |call| problem.count(call))
    })
}

/// The gradient of the logits of a [`cross_entropy_loss`], from the gradient of the loss, which is
/// often 1. It needs nothing from the forward pass.
pub fn cross_entropy_loss_grad(
    graph: &mut Graph,
    logits: &Tensor,
    labels: &Tensor,
    loss_grad: impl Into<Operand>,
    reduction: Reduction,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let options = &CrossEntropyOptions::new();
    cross_entropy_loss_grad_with(
        graph, logits, labels, loss_grad, reduction, options, program, name,
    )
}

/// Like [`cross_entropy_loss_grad`], with options.
pub fn cross_entropy_loss_grad_with(
    graph: &mut Graph,
    logits: &Tensor,
    labels: &Tensor,
    loss_grad: impl Into<Operand>,
    reduction: Reduction,
    options: &CrossEntropyOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        let problem = Problem::new(call, logits, labels, options)?;
        let (terms, count) = ((logits, labels.shape()), |call: &mut Call| problem.count(call));
        let (term_grad, mut inputs) =
            (reduction.term_grad(call, terms, loss_grad.into(), count)?, Vec::new());
        let weights = quotient(&term_grad, computed_in(logits.dtype()), &mut inputs);
        let weights = call.map(&weights, &inputs, "weights")?.broadcast_to(labels.shape())?;

        let grad = call.variable(logits.dtype(), logits.shape(), "")?;
        let mut rowwise = problem.rowwise(call, RowFn::CrossEntropyGrad)?;
        rowwise.values[1] = Some(weights.clone());
        rowwise.output = Some(rows_along(call, &grad, problem.dim)?);
        rowwise.emit(call)?;
        live_with(&grad, &[problem.classes.with_extents_of(&weights)?.unsqueeze([problem.dim])?])
    })
}

struct Problem<'a> {
    logits: &'a Tensor,
    dim: usize,
    /// The checked labels, live where both operands are. An ignored one is -1.
    classes: Tensor,
    ignores: bool,
}

impl<'a> Problem<'a> {
    fn new(
        call: &mut Call,
        logits: &'a Tensor,
        labels: &Tensor,
        options: &CrossEntropyOptions,
    ) -> Result<Self> {
        call.check_floats([logits])?;
        call.check_integers(labels)?;
        let dim = options.class_dim.unwrap_or(logits.rank().saturating_sub(1));
        let (name, tensor, limit) = (call.name(), logits.info(), i32::MAX as usize);
        let mut shape = logits.shape().to_vec();
        let count = match shape.get(dim) {
            None => return Err(Error::NoSuchDim { name, tensor, dim }),
            Some(&count) if count > limit => {
                return Err(Error::TooLong { name, tensor, dim, limit });
            }
            Some(_) => shape.remove(dim),
        };
        call.check_shape("the labels", labels, &shape)?;
        call.check_no_extents(logits, [dim])?;
        let labels = live_with(labels, &outline(logits, dim..dim + 1)?)?;
        let classes = labels::check(call, &labels, count, options.ignored_label)?;
        Ok(Self { logits, dim, classes, ignores: options.ignored_label.is_some() })
    }

    fn rowwise(&self, call: &Call, op: RowFn) -> Result<Rowwise> {
        let mut rowwise = Rowwise::new(op, rows_along(call, self.logits, self.dim)?);
        rowwise.values[0] = Some(self.classes.clone());
        Ok(rowwise)
    }

    fn count(&self, call: &mut Call) -> Result<Operand> {
        if self.ignores || self.classes.has_extents() {
            let dtype = computed_in(self.logits.dtype());
            return count_where(call, &Expr::input(0).ge(0), &[&self.classes], dtype);
        }
        Ok((self.classes.len() as f64).into())
    }
}
