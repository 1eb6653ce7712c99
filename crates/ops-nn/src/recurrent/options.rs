//! The kinds of recurrent layer, and their options.

use ops_matmul::{MatMulOptions, MatMulPlan};
use tilegraph::{DType, Graph, Tensor};

use super::GateActivation;
use super::activation::Gate;
use crate::Result;

/// What a recurrent layer computes at each step, from the input `x` and the hidden state `h`.
///
/// The gates lie in the weights in ONNX's order, which is the one below. `W` and `R` are a gate's
/// rows of the input and recurrent weights, and each product has a bias. `f`, `g` and `k` are the
/// layer's [activations](Recurrent::activations).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cell {
    /// `h = f(W x + R h)`, where `f` is tanh by default.
    Rnn,
    /// By default `f` is the sigmoid and `g` is tanh.
    ///
    /// ```text
    /// update    = f(W x + R h)
    /// reset     = f(W x + R h)
    /// candidate = g(W x + R (reset * h))
    /// h         = (1 - update) * candidate + update * h
    /// ```
    Gru,
    /// It also has a cell state `c`. By default `f` is the sigmoid, `g` and `k` are tanh, and the
    /// peepholes `P` are zero.
    ///
    /// ```text
    /// input     = f(W x + R h + P * c)
    /// output    = f(W x + R h + P * new c)
    /// forget    = f(W x + R h + P * c)
    /// candidate = g(W x + R h)
    /// new c     = forget * c + input * candidate
    /// h         = output * k(new c)
    /// ```
    Lstm,
}

impl Cell {
    /// The number of gates. The weights have `hidden` rows for each.
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The activations of one direction, unless others are given.
    pub fn default_activations(self) -> &'static [GateActivation] {
        use GateActivation::{Sigmoid, Tanh};
        match self {
            Self::Rnn => &[Tanh],
            Self::Gru => &[Sigmoid, Tanh],
            Self::Lstm => &[Sigmoid, Tanh, Tanh],
        }
    }

    /// How many vectors of `hidden` elements training keeps for each step: the argument of each
    /// gate, the hidden state before the step, and for a GRU or an LSTM one more.
    #[doc(hidden)] // For `ir`.
    pub fn saved_vectors(self) -> usize {
        self.gates() + if self == Self::Rnn { 1 } else { 2 }
    }
}

/// The order in which a recurrent layer reads its steps. Outputs always keep the input's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// From the first step.
    #[default]
    Forward,
    /// From the last step of each sequence.
    Reverse,
    /// Forward and then in reverse, each with its own weights and states.
    Both,
}

impl Direction {
    /// The size of the operands' dimension of directions.
    pub fn count(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }

    pub(super) fn is_reverse(self, index: usize) -> bool {
        self == Self::Reverse || index == 1
    }
}

/// A kind of recurrent layer, with its options. Its sizes come from its operands.
///
/// ```
/// use ops_nn::{Direction, Recurrent};
///
/// let like_pytorch = Recurrent::gru().reset_after(true).direction(Direction::Both);
/// assert_ne!(like_pytorch, Recurrent::gru());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Recurrent {
    // The fields are for `ir`. The method that sets each explains it.
    #[doc(hidden)]
    pub cell: Cell,
    #[doc(hidden)]
    pub direction: Direction,
    #[doc(hidden)]
    pub activations: Vec<GateActivation>,
    #[doc(hidden)]
    pub clip: Option<f64>,
    #[doc(hidden)]
    pub reset_after: bool,
    #[doc(hidden)]
    pub coupled_gates: bool,
    #[doc(hidden)]
    pub training: bool,
}

impl Recurrent {
    /// A forward layer of these cells, for inference.
    pub fn new(cell: Cell) -> Self {
        Self {
            cell,
            direction: Direction::Forward,
            activations: cell.default_activations().into(),
            clip: None,
            reset_after: false,
            coupled_gates: false,
            training: false,
        }
    }

    /// A layer of [`Cell::Rnn`].
    pub fn rnn() -> Self {
        Self::new(Cell::Rnn)
    }

    /// A layer of [`Cell::Gru`].
    pub fn gru() -> Self {
        Self::new(Cell::Gru)
    }

    /// A layer of [`Cell::Lstm`].
    pub fn lstm() -> Self {
        Self::new(Cell::Lstm)
    }

    /// The order of the steps. The default is forward.
    pub fn direction(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    /// The [cell](Cell)'s one, two or three functions. A layer of both directions may have twice as
    /// many, of which the second half is for the reverse one.
    pub fn activations(self, activations: impl Into<Vec<GateActivation>>) -> Self {
        Self { activations: activations.into(), ..self }
    }

    /// Clamps the argument of each gate to within `bound` of zero. As in onnxruntime, an LSTM's
    /// cell state is not clamped.
    pub fn clip(self, bound: f64) -> Self {
        Self { clip: Some(bound), ..self }
    }

    /// Whether a GRU's candidate is `g(W x + reset * (R h))`, as in PyTorch. The recurrent bias is
    /// then reset too, and a step takes one product in place of two.
    pub fn reset_after(self, reset_after: bool) -> Self {
        Self { reset_after, ..self }
    }

    /// Whether an LSTM's forget gate is `1 - input`. Its own weights then have no effect.
    pub fn coupled_gates(self, coupled_gates: bool) -> Self {
        Self { coupled_gates, ..self }
    }

    /// Whether the layer [saves](crate::RecurrentOutputs::saved) what its gradients need.
    pub fn training(self, training: bool) -> Self {
        Self { training, ..self }
    }

    /// New weights of shape `[directions, gates × hidden, width]`, laid out for products with `rows`
    /// vectors of `width` elements.
    ///
    /// | weights | `rows` | `width` |
    /// |---|---|---|
    /// | input | `steps × batch` | the size of an input |
    /// | recurrent | `batch` | `hidden` |
    ///
    /// Recurrent weights in any other layout are copied into this one, once in each run.
    pub fn create_weights(
        &self,
        graph: &mut Graph,
        dtype: DType,
        rows: usize,
        width: usize,
        hidden: usize,
        name: &str,
    ) -> Result<Tensor> {
        let (groups, columns) = (self.direction.count(), hidden.saturating_mul(self.cell.gates()));
        let (lhs, rhs) = ([groups, rows, width], [groups, width, columns]);
        let options = MatMulOptions::new().output_type(crate::call::computed_in(dtype));
        let plan = MatMulPlan::new(graph, dtype, lhs, rhs, &options)?;
        Ok(plan.create_rhs(graph, name)?.transpose()?)
    }

    /// `f`, `g` and `k` for one direction. Those that the cell lacks repeat its last.
    pub(super) fn gates_of(&self, direction: usize, dtype: DType) -> [Gate; 3] {
        let count = self.cell.default_activations().len();
        let own = &self.activations[direction * count % self.activations.len()..];
        std::array::from_fn(|index| Gate {
            function: own[index.min(count - 1)],
            clip: self.clip.filter(|_| index < 2),
            dtype,
        })
    }
}
