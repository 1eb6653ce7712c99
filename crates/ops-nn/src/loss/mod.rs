//! Losses, and what becomes of their terms.

mod cross_entropy;
mod distance;
mod labels;

pub use cross_entropy::{
    CrossEntropyOptions, cross_entropy_loss, cross_entropy_loss_grad, cross_entropy_loss_grad_with,
    cross_entropy_loss_with,
};
pub use distance::{l1_loss, l1_loss_grad, squared_error_loss, squared_error_loss_grad};
use ops_elementwise::{Expr, Operand};
use tilegraph::{DType, Tensor};

use crate::Result;
use crate::call::{Call, computed_in};

/// What a loss does with its terms. Dead and ignored ones never count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean, as a scalar. The mean of no terms is NaN.
    #[default]
    Mean,
    /// Their sum, as a scalar.
    Sum,
    /// Each on its own.
    None,
}

impl Reduction {
    /// The type of the terms of a loss of type `dtype`. Only the loss itself is rounded to that.
    fn term_type(self, dtype: DType) -> DType {
        if self == Self::None { dtype } else { computed_in(dtype) }
    }

    /// The loss, of type `dtype`. `count` gives the number of terms.
    fn apply(
        self,
        call: &mut Call,
        terms: Tensor,
        dtype: DType,
        count: impl FnOnce(&mut Call) -> Result<Operand>,
    ) -> Result<Tensor> {
        match self {
            Self::None => Ok(terms),
            Self::Sum => total(call, &terms, dtype, ""),
            Self::Mean => {
                let (sum, count) = (total(call, &terms, terms.dtype(), "sum")?, count(call)?);
                let mut inputs = vec![&sum];
                let mean = Expr::input(0) / count.to_expr(&mut inputs);
                call.map(&mean.cast(dtype), &inputs, "")
            }
        }
    }

    /// The gradient of each term, as two operands to divide, which broadcast to the terms' `shape`.
    fn term_grad(
        self,
        call: &mut Call,
        (x, shape): (&Tensor, &[usize]),
        loss_grad: Operand,
        count: impl FnOnce(&mut Call) -> Result<Operand>,
    ) -> Result<[Operand; 2]> {
        if let Some(grad) = loss_grad.tensor() {
            call.check_floats([x, grad])?;
            let shape = if self == Self::None { shape } else { &[] };
            call.broadcast("the loss's gradient", grad, shape)?;
        }
        Ok([loss_grad, if self == Self::Mean { count(call)? } else { 1.0.into() }])
    }
}

/// The quotient of [`Reduction::term_grad`] as `dtype`, over `inputs`, which it extends.
fn quotient<'a>(operands: &'a [Operand; 2], dtype: DType, inputs: &mut Vec<&'a Tensor>) -> Expr {
    operands[0].to_expr(inputs).cast(dtype) / operands[1].to_expr(inputs).cast(dtype)
}

fn total(call: &mut Call, terms: &Tensor, dtype: DType, name: &str) -> Result<Tensor> {
    call.sum(terms, &Vec::from_iter(0..terms.rank()), dtype, name)
}

/// At how many live positions of `inputs` `counts` is true, as a scalar of type `dtype`.
fn count_where(
    call: &mut Call,
    counts: &Expr,
    inputs: &[&Tensor],
    dtype: DType,
) -> Result<Operand> {
    let ones = call.map(&counts.cast(dtype), inputs, "counted")?;
    Ok((&total(call, &ones, dtype, "count")?).into())
}
