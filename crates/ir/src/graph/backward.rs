//! What an operator sees when it is differentiated.

use crate::graph::{Node, Values};
use crate::{Error, Result, Value};

/// One node in the backward pass, as [`Op::grad`](crate::Op::grad) sees it.
#[derive(Debug)]
pub struct Backward {
    inputs: Values,
    outputs: Values,
    wanted: Vec<bool>,
    output_grads: Vec<Option<Value>>,
    input_grads: Vec<Option<Value>>,
}

impl Backward {
    /// The node's inputs.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// One of the node's inputs.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.inputs.get(index).copied().ok_or_else(|| absent("input", index))
    }

    /// One of the node's outputs.
    pub fn output(&self, index: usize) -> Result<Value> {
        self.outputs.get(index).copied().ok_or_else(|| absent("output", index))
    }

    /// The gradient of the first output. An operator with only one always has it.
    pub fn grad(&self) -> Result<Value> {
        self.output_grad(0).ok_or(Error::NoGradient)
    }

    /// The gradient of an output, unless the loss does not depend on it.
    pub fn output_grad(&self, index: usize) -> Option<Value> {
        self.output_grads.get(index).copied().flatten()
    }

    /// Whether an input's gradient is needed. Giving one that is not does no harm.
    pub fn wants(&self, index: usize) -> bool {
        self.wanted.get(index) == Some(&true)
    }

    /// Gives an input's gradient, which is otherwise zero. If the operator broadcast the input,
    /// the gradient may have the larger shape, and is summed for you.
    pub fn set(&mut self, index: usize, grad: Value) -> Result<()> {
        let wanted = self.wants(index).then_some(grad);
        *self.input_grads.get_mut(index).ok_or_else(|| absent("input", index))? = wanted;
        Ok(())
    }

    pub(crate) fn new(
        node: &Node,
        wanted: impl Fn(Value) -> bool,
        grad: impl Fn(Value) -> Option<Value>,
    ) -> Self {
        Self {
            wanted: node.inputs.iter().copied().map(wanted).collect(),
            output_grads: node.outputs.iter().copied().map(grad).collect(),
            input_grads: vec![None; node.inputs.len()],
            inputs: node.inputs.clone(),
            outputs: node.outputs.clone(),
        }
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.wanted.contains(&true) && self.output_grads.iter().any(Option::is_some)
    }

    /// The outputs that have a gradient, by number, with that gradient.
    pub(crate) fn output_grads(&self) -> Vec<(usize, Value)> {
        self.output_grads.iter().enumerate().filter_map(|(i, &grad)| Some((i, grad?))).collect()
    }

    /// Each input that was given a gradient, with that gradient.
    pub(crate) fn into_input_grads(self) -> impl Iterator<Item = (Value, Value)> {
        self.inputs.into_iter().zip(self.input_grads).filter_map(|(x, grad)| Some((x, grad?)))
    }
}

fn absent(what: &str, index: usize) -> Error {
    Error::invalid(format_args!("its gradient asks for {what} {index}, which it does not have"))
}
