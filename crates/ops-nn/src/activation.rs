//! Activation functions and their gradients.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use ops_elementwise::{Expr, UnaryOp, map_in_place};
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::Result;
use crate::call::{Call, computed_in};

/// An element-wise function of a float. It saturates without giving NaN, and so does its gradient.
///
/// Its expressions fuse with others in a [`map`](ops_elementwise::map), or into a product. They
/// take operands of type `dtype`, and round to it once.
///
/// ```
/// use ops_elementwise::Expr;
/// use ops_nn::Activation;
/// use tilegraph::DType;
///
/// let with_bias = Activation::GeluErf.expr(&(Expr::input(0) + Expr::input(1)), DType::F16);
/// assert_eq!(with_bias.result_type(&[DType::F16; 2])?, DType::F16);
/// # Ok::<(), ops_elementwise::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x` above zero, and this slope times `x` elsewhere.
    LeakyRelu(f64),
    /// `x` above zero, and this factor times `exp(x) - 1` elsewhere.
    Elu(f64),
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `0.2 * x + 0.5`, clamped to 0..=1.
    HardSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * sigmoid(x)`, also called SiLU.
    Swish,
    /// `x` times `x / 6 + 0.5` clamped to 0..=1.
    HardSwish,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x * (1 + erf(x / sqrt(2))) / 2`.
    GeluErf,
    /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
    GeluTanh,
}

impl Activation {
    /// The function of `x`.
    pub fn expr(self, x: &Expr, dtype: DType) -> Expr {
        let x = x.cast(computed_in(dtype));
        let y = match self {
            Self::Relu => x.relu(),
            Self::LeakyRelu(slope) => x.gt(0.0).select(&x, slope * &x),
            Self::Elu(factor) => x.gt(0.0).select(&x, factor * x.expm1()),
            Self::Sigmoid => x.sigmoid(),
            Self::HardSigmoid => x.hard_sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Swish => x.swish(),
            Self::HardSwish => x.max(-3.0) * ((&x + 3.0).clamp(0.0, 6.0) / 6.0),
            Self::Softplus => x.relu() + (-x.abs()).exp().log1p(),
            Self::GeluErf => x.gelu_erf(),
            Self::GeluTanh => x.gelu_tanh(),
        };
        y.cast(dtype)
    }

    /// The gradient of `x`, from `x` and the gradient of the function's value.
    pub fn grad_expr(self, x: &Expr, y_grad: &Expr, dtype: DType) -> Expr {
        /// Beyond this every smooth slope has reached its limit, even in `f64`.
        const FLAT: f64 = 800.0;
        const GELU_LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
        const GELU_CUBIC: f64 = GELU_LINEAR * 0.044715;
        let (x, grad) = (x.cast(computed_in(dtype)), y_grad.cast(computed_in(dtype)));
        let finite = x.clamp(-FLAT, FLAT);
        let x_grad = match self {
            Self::Relu => x.le(0.0).select(0.0, grad),
            Self::LeakyRelu(slope) => x.gt(0.0).select(&grad, slope * &grad),
            Self::Elu(factor) => x.gt(0.0).select(&grad, factor * x.exp() * &grad),
            Self::Sigmoid => logistic_slope(&x) * grad,
            Self::HardSigmoid => x.abs().lt(2.5).select(0.2 * grad, 0.0),
            Self::Tanh => 4.0 * logistic_slope(&(2.0 * x)) * grad,
            Self::Swish => (x.sigmoid() + finite * logistic_slope(&x)) * grad,
            Self::HardSwish => {
                x.le(-3.0).select(0.0, x.ge(3.0).select(&grad, (&x / 3.0 + 0.5) * &grad))
            }
            Self::Softplus => x.sigmoid() * grad,
            Self::GeluErf => {
                let density = (-0.5 * finite.square()).exp() * (GELU_LINEAR / 4.0);
                (x.unary(UnaryOp::NormalCdf) + finite * density) * grad
            }
            Self::GeluTanh => {
                let inner = (GELU_CUBIC * finite.square() + GELU_LINEAR) * &finite;
                let inner_slope = 3.0 * GELU_CUBIC * finite.square() + GELU_LINEAR;
                (inner.sigmoid() + finite * inner_slope * logistic_slope(&inner)) * grad
            }
        };
        x_grad.cast(dtype)
    }

    /// The gradient of `x` from the function's value `y`, for ReLU, the sigmoid and tanh. It lets
    /// the function overwrite `x`.
    pub fn grad_expr_from_output(self, y: &Expr, y_grad: &Expr, dtype: DType) -> Option<Expr> {
        let (y, grad) = (y.cast(computed_in(dtype)), y_grad.cast(computed_in(dtype)));
        let x_grad = match self {
            Self::Relu => y.le(0.0).select(0.0, grad),
            Self::Sigmoid => (1.0 - &y) * y * grad,
            Self::Tanh => (1.0 - y.square()) * grad,
            _ => return None,
        };
        Some(x_grad.cast(dtype))
    }
}

/// `sigmoid(x) * sigmoid(-x)`, in a form in which nothing cancels.
fn logistic_slope(x: &Expr) -> Expr {
    let small = (-x.abs()).exp();
    &small / (&small + 1.0).square()
}

/// A new tensor that holds `function` of `x`.
pub fn activation(
    graph: &mut Graph,
    function: Activation,
    x: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        call.check_floats([x])?;
        call.map(&function.expr(&Expr::input(0), x.dtype()), &[x], "")
    })
}

/// Like [`activation`], but replaces the values of `x`.
pub fn activation_in_place(
    graph: &mut Graph,
    function: Activation,
    x: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    Call::build(graph, program, name, |call| {
        call.check_floats([x])?;
        let expr = function.expr(&Expr::input(0), x.dtype());
        Ok(map_in_place(call.graph, &expr, &[x], &mut call.steps, "")?)
    })
}

/// The gradient of the `x` of an [`activation`], from the gradient of its result.
pub fn activation_grad(
    graph: &mut Graph,
    function: Activation,
    x: &Tensor,
    y_grad: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        call.check_floats([x, y_grad])?;
        call.check_shape("the gradient", y_grad, x.shape())?;
        let expr = function.grad_expr(&Expr::input(0), &Expr::input(1), x.dtype());
        call.map(&expr, &[x, y_grad], "")
    })
}
