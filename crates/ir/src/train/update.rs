//! The operators that change weights and the optimiser's state.

use ops_elementwise::Expr;
use tilegraph::DType;

use super::codelet;
use super::optimizer::Rule;
use crate::{Aliasing, Lowering, Op, Result, ValueInfo};

/// Takes a weight, its gradient or another direction, the rate and the share of the weight that
/// decay leaves.
#[derive(Debug)]
pub(super) struct Descend {
    /// Whether a rate of NaN leaves the weight as it is.
    pub(super) guarded: bool,
    pub(super) rule: Rule,
}

impl Op for Descend {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [weight, gradient, rate, kept] = x else { return None };
        let new = weight * kept - gradient * rate;
        Some(if self.guarded { rate.is_nan().select(weight, new) } else { new })
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}

/// A rule with state. Takes the tensors that it changes, the coefficients, the factor on the
/// gradient, and the gradient.
#[derive(Debug)]
pub(super) struct StatefulUpdate(pub(super) Rule);

impl Op for StatefulUpdate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(inputs[..self.0.changed().len()].iter().map(|&info| info.clone()).collect())
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(self.0.changed().len())
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let inputs = cx.inputs()?;
        let (changed, read) = inputs.split_at(self.0.changed().len());
        let (scalars, gradient) = ([&read[0], &read[1]], Some(&read[2]));
        codelet::emit(cx.graph, self.0, changed, scalars, gradient, cx.program, cx.name)?;
        changed.iter().enumerate().try_for_each(|(i, tensor)| cx.set_output(i, tensor.clone()))
    }
}

/// Takes a weight, its two moments, their bias corrections, epsilon and the weight decay.
#[derive(Debug)]
pub(super) struct LambDirection;

impl Op for LambDirection {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [weight, first, second, correct_first, correct_second, epsilon, decay] = x else {
            return None;
        };
        Some(first * correct_first / ((second * correct_second).sqrt() + epsilon) + weight * decay)
    }
}

/// Takes the learning rate, and the squared norms of a weight and of its direction.
#[derive(Debug)]
pub(super) struct LambRate;

impl Op for LambRate {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [rate, weight, direction] = x else { return None };
        Some((weight.gt(0) & direction.gt(0)).select(rate * weight.sqrt() / direction.sqrt(), rate))
    }
}

/// What each gradient is multiplied by, or NaN to skip the step. Takes the true norm of the
/// gradients, and the loss scale.
#[derive(Debug)]
pub(super) struct GradientFactor {
    pub(super) max_norm: Option<f64>,
}

impl Op for GradientFactor {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [norm, scale] = x else { return None };
        let factor = match self.max_norm {
            Some(most) => (most / (norm + 1e-6)).min(1.0) / scale,
            None => scale.recip(),
        };
        Some(norm.is_finite().select(factor, f64::NAN))
    }
}

/// Adds a gradient to a sum. If their types differ, one is `f32` and the other has 16 bits.
#[derive(Debug)]
pub(super) struct Accumulate;

impl Op for Accumulate {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let (&[sum, gradient], [so_far, term]) = (types, x) else { return None };
        Some(if sum == gradient {
            so_far + term
        } else {
            (so_far.cast(DType::F32) + term.cast(DType::F32)).cast(sum)
        })
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}

/// Sets a sum to zero.
#[derive(Debug)]
pub(super) struct Clear;

impl Op for Clear {
    fn formula(&self, _: &[Expr], types: &[DType]) -> Option<Expr> {
        Some(Expr::constant(*types.first()?, 0))
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}
