//! The gradients of the element-wise opcodes, each as one formula.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, TAU};

use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use tilegraph::DType;

use super::activation::{Activate, OPCODES};
use crate::graph::formula::widened;
use crate::{Backward, Builder, Error, Op, Result};

/// Whether the slope is found from the result, which lets that overwrite the operand.
fn uses_result(op: UnaryOp) -> bool {
    use UnaryOp::*;
    matches!(op, Sqrt | Rsqrt | Cbrt | Reciprocal | Exp | Exp2 | Tan)
}

/// The gradient of the operand. `x` is the result if [`uses_result`] says so.
fn unary(op: UnaryOp, x: &Expr, grad: &Expr) -> Option<Expr> {
    use UnaryOp::*;
    let complement = (1.0 - x) * (1.0 + x);
    Some(match op {
        Abs => x.sign() * grad,
        Square => 2.0 * x * grad,
        Sqrt => grad / (2.0 * x),
        Rsqrt => -0.5 * x.square() * x * grad,
        Cbrt => grad / (3.0 * x.square()),
        Reciprocal => -x.square() * grad,
        Exp => x * grad,
        Exp2 => LN_2 * x * grad,
        Expm1 => x.exp() * grad,
        Log => grad / x,
        Log1p => grad / (1.0 + x),
        Sin => x.cos() * grad,
        Cos => -x.sin() * grad,
        Tan => (1.0 + x.square()) * grad,
        Asin => grad / complement.sqrt(),
        Acos => -grad / complement.sqrt(),
        Atan => grad / (1.0 + x.square()),
        Sinh => x.cosh() * grad,
        Cosh => x.sinh() * grad,
        Asinh => grad / (1.0 + x.square()).sqrt(),
        Acosh => grad / (-complement).sqrt(),
        Atanh => grad / complement,
        Erf => FRAC_2_SQRT_PI * (-x.square()).exp() * grad,
        NormalCdf => TAU.sqrt().recip() * (-0.5 * x.square()).exp() * grad,
        _ => return None,
    })
}

/// The gradients of the two operands.
fn binary(op: BinaryOp, x: &Expr, y: &Expr, grad: &Expr) -> Option<[Expr; 2]> {
    use BinaryOp::*;
    // Equal operands share the gradient.
    let chosen = |wins: Expr| wins.select(grad, x.eq(y).select(0.5 * grad, 0.0));
    Some(match op {
        Rem => [grad.clone(), -(x / y).trunc() * grad],
        Mod => [grad.clone(), -(x / y).floor() * grad],
        Max => [chosen(x.gt(y)), chosen(y.gt(x))],
        Min => [chosen(x.lt(y)), chosen(y.lt(x))],
        Pow => [
            y.eq(0.0).select(0.0, y * x.pow(y - 1.0) * grad),
            (x.eq(0.0) & y.ge(0.0)).select(0.0, x.pow(y) * x.log() * grad),
        ],
        Atan2 => [y.clone(), -x].map(|side| side / (x.square() + y.square()) * grad),
        VarianceToInvStdDev => [x, y].map(|_| -0.5 * (x + y).rsqrt() / (x + y) * grad),
        InvStdDevToVariance => [-2.0 * grad / (x.square() * x), -grad],
        _ => return None,
    })
}

/// Takes the operand or the result, as [`uses_result`] says, and then the result's gradient.
#[derive(Debug)]
struct UnaryGrad(UnaryOp);

impl Op for UnaryGrad {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let x = widened(x, types[0]);
        Some(unary(self.0, &x[0], &x[1])?.cast(types[0]))
    }
}

/// The gradient of one operand. Takes both, and then the result's gradient.
#[derive(Debug)]
struct BinaryGrad(BinaryOp, usize);

impl Op for BinaryGrad {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let x = widened(x, types[0]);
        Some(binary(self.0, &x[0], &x[1], &x[2])?[self.1].cast(types[0]))
    }
}

pub(super) fn of_unary(op: UnaryOp, b: &mut Builder, cx: &mut Backward) -> Result<()> {
    use UnaryOp::*;
    if let Some(&(_, function)) = OPCODES.iter().find(|pair| pair.0 == op) {
        return Activate(function).grad(b, cx);
    }
    let (point, grad) = (if uses_result(op) { cx.output(0)? } else { cx.input(0)? }, cx.grad()?);
    match op {
        Sign | Ceil | Floor | Trunc | Round | RoundEven => Ok(()),
        Neg => cx.set(0, b.unary(Neg, grad)?),
        _ if unary(op, &0.into(), &0.into()).is_none() => Err(Error::NoGradient),
        _ => cx.set(0, b.apply_one(UnaryGrad(op), &[point, grad])?),
    }
}

pub(super) fn of_binary(op: BinaryOp, b: &mut Builder, cx: &mut Backward) -> Result<()> {
    use BinaryOp::*;
    let ([x, y], grad) = ([cx.input(0)?, cx.input(1)?], cx.grad()?);
    for side in 0..2 {
        if !cx.wants(side) {
            continue;
        }
        let side_grad = match (op, side) {
            (Add, _) | (Sub | Rem | Mod, 0) => grad,
            (Sub, _) => b.unary(UnaryOp::Neg, grad)?,
            (Mul, _) => b.mul(grad, [y, x][side])?,
            (Div, 0) => b.div(grad, y)?,
            (Div, _) => {
                let quotient = b.div(grad, y)?;
                let product = b.mul(quotient, cx.output(0)?)?;
                b.unary(UnaryOp::Neg, product)?
            }
            _ if binary(op, &0.into(), &0.into(), &0.into()).is_none() => {
                return Err(Error::NoGradient);
            }
            _ => b.apply_one(BinaryGrad(op, side), &[x, y, grad])?,
        };
        cx.set(side, side_grad)?;
    }
    Ok(())
}
