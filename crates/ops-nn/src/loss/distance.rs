//! Losses with a term for each element's distance from a target.

use ops_elementwise::{Expr, Operand};
use tilegraph::{Graph, Sequence, Tensor};

use super::{Reduction, count_where, quotient};
use crate::Result;
use crate::call::{Call, computed_in};

/// The loss whose terms are `|x - target|`. The target is a number, or broadcasts to `x`.
pub fn l1_loss(
    graph: &mut Graph,
    x: &Tensor,
    target: impl Into<Operand>,
    reduction: Reduction,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let distance = Distance { x, target: target.into(), reduction };
    Call::build(graph, program, name, |call| distance.loss(call, Expr::abs))
}

/// The gradient of the `x` of an [`l1_loss`], from the gradient of the loss, which is often 1. It
/// is zero where `x` equals the target.
pub fn l1_loss_grad(
    graph: &mut Graph,
    x: &Tensor,
    target: impl Into<Operand>,
    loss_grad: impl Into<Operand>,
    reduction: Reduction,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let distance = Distance { x, target: target.into(), reduction };
    Call::build(graph, program, name, |call| distance.grad(call, loss_grad.into(), Expr::sign))
}

/// The loss whose terms are `(x - target)^2`. The target is a number, or broadcasts to `x`.
pub fn squared_error_loss(
    graph: &mut Graph,
    x: &Tensor,
    target: impl Into<Operand>,
    reduction: Reduction,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let distance = Distance { x, target: target.into(), reduction };
    Call::build(graph, program, name, |call| distance.loss(call, Expr::square))
}

/// The gradient of the `x` of a [`squared_error_loss`], from the gradient of the loss.
pub fn squared_error_loss_grad(
    graph: &mut Graph,
    x: &Tensor,
    target: impl Into<Operand>,
    loss_grad: impl Into<Operand>,
    reduction: Reduction,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let distance = Distance { x, target: target.into(), reduction };
    Call::build(graph, program, name, |call| distance.grad(call, loss_grad.into(), |gap| 2.0 * gap))
}

struct Distance<'a> {
    x: &'a Tensor,
    target: Operand,
    reduction: Reduction,
}

impl Distance<'_> {
    fn loss(&self, call: &mut Call, term: fn(&Expr) -> Expr) -> Result<Tensor> {
        let ((gap, inputs), dtype) = (self.gap(call)?, self.x.dtype());
        let name = if self.reduction == Reduction::None { "" } else { "terms" };
        let terms = call.map(&term(&gap).cast(self.reduction.term_type(dtype)), &inputs, name)?;
        self.reduction.apply(call, terms, dtype, |call| self.count(call, &inputs))
    }

    fn grad(
        &self,
        call: &mut Call,
        loss_grad: Operand,
        slope: fn(&Expr) -> Expr,
    ) -> Result<Tensor> {
        let (x, (gap, inputs)) = (self.x, self.gap(call)?);
        let count = |call: &mut Call| self.count(call, &inputs);
        let term_grad = self.reduction.term_grad(call, (x, x.shape()), loss_grad, count)?;
        let mut inputs = inputs;
        let x_grad = slope(&gap) * quotient(&term_grad, computed_in(x.dtype()), &mut inputs);
        call.map(&x_grad.cast(x.dtype()), &inputs, "")
    }

    /// `x - target`, and the inputs of that expression.
    fn gap(&self, call: &Call) -> Result<(Expr, Vec<&Tensor>)> {
        let (mut inputs, dtype) = (vec![self.x], computed_in(self.x.dtype()));
        let target = self.target.to_expr(&mut inputs);
        call.check_floats(inputs.iter().copied())?;
        if let Some(target) = self.target.tensor() {
            call.broadcast("the target", target, self.x.shape())?;
        }
        Ok((Expr::input(0).cast(dtype) - target.cast(dtype), inputs))
    }

    fn count(&self, call: &mut Call, inputs: &[&Tensor]) -> Result<Operand> {
        if inputs.iter().any(|input| input.has_extents()) {
            return count_where(call, &true.into(), inputs, computed_in(self.x.dtype()));
        }
        Ok((self.x.len() as f64).into())
    }
}
