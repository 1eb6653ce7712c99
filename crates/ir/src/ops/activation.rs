//! Activation functions.

use ops_elementwise::{Expr, UnaryOp};
use ops_nn::Activation;
use tilegraph::DType;

use crate::error::require;
use crate::onnx::{Wire, Writer, export};
use crate::{Backward, Builder, Op, Result, Value};

/// The activations that are one opcode. They are always [`Unary`](super::elementwise::Unary) nodes.
pub(super) const OPCODES: [(UnaryOp, Activation); 7] = [
    (UnaryOp::Relu, Activation::Relu),
    (UnaryOp::Sigmoid, Activation::Sigmoid),
    (UnaryOp::HardSigmoid, Activation::HardSigmoid),
    (UnaryOp::Tanh, Activation::Tanh),
    (UnaryOp::Swish, Activation::Swish),
    (UnaryOp::GeluErf, Activation::GeluErf),
    (UnaryOp::GeluTanh, Activation::GeluTanh),
];

#[derive(Debug)]
pub(crate) struct Activate(pub(crate) Activation);

impl Op for Activate {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        Some(self.0.expr(&x[0], types[0]))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let from_output = self.0.grad_expr_from_output(&0.into(), &0.into(), DType::F32).is_some();
        let point = if from_output { cx.output(0)? } else { cx.input(0)? };
        cx.set(0, b.apply_one(ActivationGrad(self.0), &[point, cx.grad()?])?)
    }

    fn export(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![export::elementwise::activation(w, self.0, x)?])
    }
}

/// Takes the activation's output where that is enough, or else its input, and then the gradient.
#[derive(Debug)]
pub(crate) struct ActivationGrad(pub(crate) Activation);

impl Op for ActivationGrad {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let from_output = self.0.grad_expr_from_output(&x[0], &x[1], types[0]);
        Some(from_output.unwrap_or_else(|| self.0.grad_expr(&x[0], &x[1], types[0])))
    }
}

impl Builder {
    /// `function` of each element of `x`, which holds floats.
    pub fn activation(&mut self, function: Activation, x: Value) -> Result<Value> {
        let info = self.info(x)?;
        require!(info.dtype().is_float(), "{function:?} takes floats, not {info}");
        match OPCODES.iter().find(|pair| pair.1 == function) {
            Some(&(opcode, _)) => self.unary(opcode, x),
            None => self.apply_one(Activate(function), &[x]),
        }
    }
}
