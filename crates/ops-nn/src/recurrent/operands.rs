//! What goes into a recurrent layer and its gradient, and what comes out.

use tilegraph::Tensor;

/// The operands of a recurrent layer. The weights, biases and states have ONNX's shapes.
///
/// `T` is a [`Tensor`] here, and a value in a graph of operators.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct RecurrentInputs<T = Tensor> {
    /// `[steps, batch, inputs]`.
    pub x: T,
    /// `[directions, gates × hidden, inputs]`.
    pub input_weights: T,
    /// `[directions, gates × hidden, hidden]`.
    pub recurrent_weights: T,
    /// `[directions, 2 × gates × hidden]`: the input product's, and then the recurrent one's.
    pub bias: Option<T>,
    /// `[batch]` integers from 0 to `steps`, which each run reads. Past its length a sequence keeps
    /// its states and has zeros for outputs, whatever `x` holds there.
    pub lengths: Option<T>,
    /// `[directions, batch, hidden]`, in place of zeros.
    pub initial_hidden: Option<T>,
    /// The same for an LSTM's cell state.
    pub initial_cell: Option<T>,
    /// `[directions, 3 × hidden]`, for an LSTM's input, output and forget gates.
    pub peepholes: Option<T>,
}

impl<T> RecurrentInputs<T> {
    /// The operands that every layer needs.
    pub fn new(x: T, input_weights: T, recurrent_weights: T) -> Self {
        Self {
            x,
            input_weights,
            recurrent_weights,
            bias: None,
            lengths: None,
            initial_hidden: None,
            initial_cell: None,
            peepholes: None,
        }
    }

    /// Sets the [biases](Self#structfield.bias).
    pub fn bias(self, bias: impl Into<Option<T>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Sets the [lengths](Self#structfield.lengths) of the sequences.
    pub fn lengths(self, lengths: impl Into<Option<T>>) -> Self {
        Self { lengths: lengths.into(), ..self }
    }

    /// Sets the [hidden state](Self#structfield.initial_hidden) before the first step.
    pub fn initial_hidden(self, state: impl Into<Option<T>>) -> Self {
        Self { initial_hidden: state.into(), ..self }
    }

    /// Sets an LSTM's [cell state](Self#structfield.initial_cell) before the first step.
    pub fn initial_cell(self, state: impl Into<Option<T>>) -> Self {
        Self { initial_cell: state.into(), ..self }
    }

    /// Sets an LSTM's [peepholes](Self#structfield.peepholes).
    pub fn peepholes(self, peepholes: impl Into<Option<T>>) -> Self {
        Self { peepholes: peepholes.into(), ..self }
    }
}

/// The results of a recurrent layer, in the type of its input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecurrentOutputs {
    /// The hidden state after each step: `[steps, batch, directions, hidden]`. With its last two
    /// dimensions flattened, it is the input of another layer.
    pub output: Tensor,
    /// The hidden state after the last step that is read: `[directions, batch, hidden]`. For a
    /// sequence of no steps it is the initial one.
    pub hidden: Tensor,
    /// The same for an LSTM's cell state.
    pub cell: Option<Tensor>,
    /// What a layer for [training](crate::Recurrent::training) keeps for its gradients, in `f32` or
    /// `f64`: `[directions, steps, batch, `[`saved_vectors`](crate::Cell::saved_vectors)` × hidden]`.
    pub saved: Option<Tensor>,
}

/// The gradients of a recurrent layer's [outputs](RecurrentOutputs), which are zero unless they are
/// given, and the choice of those to compute from them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RecurrentGradOptions {
    pub(super) output: Option<Tensor>,
    pub(super) hidden: Option<Tensor>,
    pub(super) cell: Option<Tensor>,
    pub(super) skips_x: bool,
    pub(super) skips_parameters: bool,
}

impl RecurrentGradOptions {
    /// No gradient is given, and all are computed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient of the output at each step.
    pub fn output_grad(self, grad: impl Into<Option<Tensor>>) -> Self {
        Self { output: grad.into(), ..self }
    }

    /// The gradient of the last hidden state.
    pub fn hidden_grad(self, grad: impl Into<Option<Tensor>>) -> Self {
        Self { hidden: grad.into(), ..self }
    }

    /// The gradient of an LSTM's last cell state.
    pub fn cell_grad(self, grad: impl Into<Option<Tensor>>) -> Self {
        Self { cell: grad.into(), ..self }
    }

    /// Whether to compute the gradient of `x`, which a network's first layer does not need.
    pub fn for_x(self, wanted: bool) -> Self {
        Self { skips_x: !wanted, ..self }
    }

    /// Whether to compute the gradients of the weights, biases and peepholes.
    pub fn for_parameters(self, wanted: bool) -> Self {
        Self { skips_parameters: !wanted, ..self }
    }
}

/// The gradient of each [operand](RecurrentInputs) that was given and is wanted, in its type and shape.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field has its operand's name")]
pub struct RecurrentGrads {
    pub x: Option<Tensor>,
    pub input_weights: Option<Tensor>,
    pub recurrent_weights: Option<Tensor>,
    pub bias: Option<Tensor>,
    pub initial_hidden: Option<Tensor>,
    pub initial_cell: Option<Tensor>,
    pub peepholes: Option<Tensor>,
}
