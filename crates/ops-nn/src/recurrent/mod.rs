//! LSTM, GRU and plain recurrent layers.
//!
//! One product multiplies the inputs of all steps. A loop then takes the steps, so that the size of
//! the program does not depend on their number. Its body is the hidden state's product, and one
//! compute set for all the element-wise work. A GRU that resets before its product has two of each.

mod activation;
mod backward;
mod codelet;
mod forward;
mod operands;
mod options;
mod problem;
mod sweep;

pub use activation::GateActivation;
pub use operands::{RecurrentGradOptions, RecurrentGrads, RecurrentInputs, RecurrentOutputs};
pub use options::{Cell, Direction, Recurrent};
use problem::Problem;
use tilegraph::{Graph, Sequence, Tensor};

use crate::Result;
use crate::call::Call;

/// Runs an LSTM, a GRU or a plain recurrent layer over a batch of sequences.
///
/// The hidden state is rounded to the type of `x` at each step. The gates and an LSTM's cell state
/// stay in `f32` or `f64`. No operand may have extents: give [lengths](RecurrentInputs::lengths)
/// instead. A length outside `0..=steps` fails the run.
///
/// ```
/// use ops_nn::{GateActivation, Recurrent, RecurrentInputs, recurrent};
/// use tilegraph::{DType, Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
/// // Three steps of two sequences, of which the second ends early.
/// let x = graph.add_constant([3, 2, 1], &[1.0f32, 5.0, 2.0, 6.0, 3.0, 7.0], "x")?;
/// let lengths = graph.add_constant([2], &[3u32, 2], "lengths")?;
///
/// let layer = Recurrent::rnn().activations([GateActivation::Relu]);
/// let w = layer.create_weights(&mut graph, DType::F32, 3 * 2, 1, 1, "w")?;
/// let r = layer.create_weights(&mut graph, DType::F32, 2, 1, 1, "r")?;
/// graph.set_initial_value(&w, &[1.0f32])?;
/// graph.set_initial_value(&r, &[10.0f32])?;
/// let inputs = RecurrentInputs::new(x, w, r).lengths(lengths);
/// let results = recurrent(&mut graph, &inputs, &layer, &mut program, "rnn")?;
///
/// let output = graph.host_read(&results.output, "output")?;
/// let last = graph.host_read(&results.hidden, "last")?;
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&output)?, [1.0, 5.0, 12.0, 56.0, 123.0, 0.0]);
/// assert_eq!(engine.read::<f32>(&last)?, [123.0, 56.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn recurrent(
    graph: &mut Graph,
    inputs: &RecurrentInputs,
    layer: &Recurrent,
    program: &mut Sequence,
    name: &str,
) -> Result<RecurrentOutputs> {
    Call::build(graph, program, name, |call| {
        let problem = Problem::new(call, layer, inputs)?;
        forward::forward(call, &problem)
    })
}

/// The gradients of the operands of a [`recurrent`] layer, from the tensor that it
/// [saved](RecurrentOutputs::saved) and the gradients of its outputs.
///
/// ```
/// use ops_nn::{Recurrent, RecurrentGradOptions, RecurrentInputs, recurrent, recurrent_grad};
/// use tilegraph::{Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let x = graph.add_constant([2, 1, 1], &[0.0f32; 2], "x")?;
/// let w = graph.add_constant([1, 1, 1], &[3.0f32], "w")?;
/// let r = graph.add_constant([1, 1, 1], &[0.5f32], "r")?;
/// let (layer, inputs) = (Recurrent::rnn().training(true), RecurrentInputs::new(x, w, r));
/// let saved = recurrent(&mut graph, &inputs, &layer, &mut program, "rnn")?.saved.unwrap();
///
/// let one = graph.add_constant([1, 1, 1], &[1.0f32], "one")?;
/// let options = RecurrentGradOptions::new().hidden_grad(one);
/// let grads = recurrent_grad(&mut graph, &inputs, &saved, &layer, &options, &mut program, "grad")?;
///
/// let x_grad = graph.host_read(&grads.x.unwrap(), "x")?;
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&x_grad)?, [1.5, 3.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn recurrent_grad(
    graph: &mut Graph,
    inputs: &RecurrentInputs,
    saved: &Tensor,
    layer: &Recurrent,
    options: &RecurrentGradOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<RecurrentGrads> {
    Call::build(graph, program, name, |call| {
        let problem = Problem::new(call, layer, inputs)?;
        backward::backward(call, &problem, saved, options)
    })
}
