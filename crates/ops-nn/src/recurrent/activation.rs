//! The functions that a recurrent layer applies to its gates.

use ops_elementwise::Expr;
use tilegraph::DType;

use crate::Activation;

/// A function of a [recurrent layer](crate::Recurrent::activations). These are ONNX's, with its
/// names for their parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each formula explains its fields")]
pub enum GateActivation {
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `x` above zero, and `alpha * x` elsewhere.
    LeakyRelu { alpha: f64 },
    /// `x` above `alpha`, and zero elsewhere.
    ThresholdedRelu { alpha: f64 },
    /// `x` above zero, and `alpha * (exp(x) - 1)` elsewhere.
    Elu { alpha: f64 },
    /// `alpha * x + beta`.
    Affine { alpha: f64, beta: f64 },
    /// `alpha * tanh(beta * x)`.
    ScaledTanh { alpha: f64, beta: f64 },
    /// `alpha * x + beta`, clamped to 0..=1.
    HardSigmoid { alpha: f64, beta: f64 },
}

/// An activation, with the bound on its argument and the type that it is computed in.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub(super) function: GateActivation,
    pub(super) clip: Option<f64>,
    pub(super) dtype: DType,
}

impl Gate {
    pub(super) fn of(self, x: Expr) -> Expr {
        let x = self.clip.map_or_else(|| x.clone(), |clip| x.clamp(-clip, clip));
        self.value_and_grad(&x, &x).0
    }

    /// The gradient of `x`, from that of the function's value.
    pub(super) fn grad(self, x: Expr, y_grad: Expr) -> Expr {
        let (_, grad) = self.value_and_grad(&x, &y_grad);
        self.clip.map_or_else(|| grad.clone(), |clip| x.abs().gt(clip).select(0.0, &grad))
    }

    fn value_and_grad(self, x: &Expr, y_grad: &Expr) -> (Expr, Expr) {
        let common = |function: Activation, x: &Expr| {
            let y = function.expr(x, self.dtype);
            let from_output = function.grad_expr_from_output(&y, y_grad, self.dtype);
            (y, from_output.unwrap_or_else(|| function.grad_expr(x, y_grad, self.dtype)))
        };
        match self.function {
            GateActivation::Sigmoid => common(Activation::Sigmoid, x),
            GateActivation::Tanh => common(Activation::Tanh, x),
            GateActivation::Relu => common(Activation::Relu, x),
            GateActivation::Softplus => common(Activation::Softplus, x),
            GateActivation::LeakyRelu { alpha } => common(Activation::LeakyRelu(alpha), x),
            GateActivation::Elu { alpha } => common(Activation::Elu(alpha), x),
            GateActivation::Softsign => (x / (x.abs() + 1.0), y_grad / (x.abs() + 1.0).square()),
            GateActivation::ThresholdedRelu { alpha } => {
                (x.le(alpha).select(0.0, x), x.le(alpha).select(0.0, y_grad))
            }
            GateActivation::Affine { alpha, beta } => (alpha * x + beta, alpha * y_grad),
            GateActivation::ScaledTanh { alpha, beta } => {
                let (y, grad) = common(Activation::Tanh, &(beta * x));
                (alpha * y, alpha * beta * grad)
            }
            GateActivation::HardSigmoid { alpha, beta } => {
                let line = alpha * x + beta;
                (line.clamp(0.0, 1.0), (line.gt(0.0) & line.lt(1.0)).select(alpha * y_grad, 0.0))
            }
        }
    }
}
