//! LSTM, GRU and plain recurrent layers.

use ops_nn::{Cell, Recurrent, RecurrentGradOptions, RecurrentInputs};
use tilegraph::Tensor;

use crate::error::require;
use crate::graph::Values;
use crate::graph::formula::computed_in;
use crate::graph::info::sizes_agree;
use crate::{Backward, Builder, Lowering, Op, Result, Size, Value, ValueInfo};

/// The places of a layer's operands, which are in ONNX's order. All layers have the first three.
const X: usize = 0;
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 2;
const BIAS: usize = 3;
pub(crate) const LENGTHS: usize = 4;
pub(crate) const INITIAL_HIDDEN: usize = 5;
const INITIAL_CELL: usize = 6;
const PEEPHOLES: usize = 7;
const PLACES: usize = 8;

/// Takes the operands that it `has`. Gives the output at each step, the last hidden state, an LSTM's
/// last cell state, and what its gradient needs. That is computed only if something reads it.
#[derive(Clone, Debug)]
pub(crate) struct RecurrentLayer {
    pub(crate) layer: Recurrent,
    has: [bool; PLACES],
}

impl RecurrentLayer {
    /// A node's first inputs, each at its place.
    pub(crate) fn by_place<T>(&self, inputs: impl IntoIterator<Item = T>) -> [Option<T>; PLACES] {
        let mut inputs = inputs.into_iter();
        self.has.map(|has| has.then(|| inputs.next()).flatten())
    }

    fn input_count(&self) -> usize {
        self.has.iter().filter(|&&has| has).count()
    }

    /// The number of outputs that a user sees, which is also the place of the saved one.
    pub(crate) fn result_count(&self) -> usize {
        2 + usize::from(self.layer.cell == Cell::Lstm)
    }

    /// The operands' tensors. Weights that have no layout yet get that of their products.
    fn tensors(&self, cx: &mut Lowering<'_>) -> Result<RecurrentInputs> {
        let (x, hidden) = (cx.input_info(X)?, cx.input_info(RECURRENT_WEIGHTS)?.dim(2)?);
        let [steps, batch, width] = [x.dim(0)?, x.dim(1)?, x.dim(2)?];
        // As for any product, panels suit a weight only while no update writes it.
        if !(cx.graph.target().follows_cpu() && cx.is_training()) {
            for (place, rows, width) in
                [(INPUT_WEIGHTS, steps * batch, width), (RECURRENT_WEIGHTS, batch, hidden)]
            {
                cx.input_with(place, |graph, name| {
                    Ok(self.layer.create_weights(graph, x.dtype(), rows, width, hidden, name)?)
                })?;
            }
        }
        let tensors = (0..self.input_count()).map(|index| cx.input(index));
        let [.., bias, lengths, initial_hidden, initial_cell, peepholes] =
            self.by_place(tensors.collect::<Result<Vec<_>>>()?);
        let (weights, recurrent) = (cx.input(INPUT_WEIGHTS)?, cx.input(RECURRENT_WEIGHTS)?);
        Ok(RecurrentInputs::new(cx.input(X)?, weights, recurrent)
            .bias(bias)
            .lengths(lengths)
            .initial_hidden(initial_hidden)
            .initial_cell(initial_cell)
            .peepholes(peepholes))
    }

    fn check_options(&self) -> Result<()> {
        let Recurrent { cell, direction, ref activations, clip, .. } = self.layer;
        let (given, each) = (activations.len(), cell.default_activations().len());
        require!(
            given == each || given == each * direction.count(),
            "it has {given} activations; give {each}, or that many for each direction"
        );
        if let Some(clip) = clip {
            require!(clip > 0.0, "its clip is {clip}; give a bound above zero, or none");
        }
        let of_lstm = self.has[INITIAL_CELL] || self.has[PEEPHOLES] || self.layer.coupled_gates;
        require!(
            cell == Cell::Lstm || !of_lstm,
            "only an LSTM has a cell state, peepholes or coupled gates; leave them out"
        );
        require!(cell == Cell::Gru || !self.layer.reset_after, "only a GRU has a reset gate");
        Ok(())
    }
}

impl Op for RecurrentLayer {
    fn name(&self) -> &str {
        match self.layer.cell {
            Cell::Lstm => "Lstm",
            Cell::Gru => "Gru",
            _ => "Rnn",
        }
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        self.check_options()?;
        let (x, weights) = (inputs[X], inputs[RECURRENT_WEIGHTS]);
        require!(
            x.dtype().is_float() && x.rank() == 3,
            "its input is {x}, but must be floats of shape [steps, batch, inputs]"
        );
        require!(
            weights.rank() == 3,
            "its recurrent weights are {weights}, but must be [directions, gates * hidden, hidden]"
        );
        let (steps, batch, hidden) = (x.size(0)?, x.size(1)?, weights.dim(2)?);
        let (cell, directions) = (self.layer.cell, Size::from(self.layer.direction.count()));
        let vectors = |count: usize| Size::from(count * hidden);
        let rows = [directions.clone(), vectors(cell.gates())];
        let state = vec![directions.clone(), batch.clone(), vectors(1)];
        let expected = [
            ("input", x.sizes()),
            ("input weights", [&rows[..], &[x.size(2)?]].concat()),
            ("recurrent weights", [&rows[..], &[vectors(1)]].concat()),
            ("bias", vec![directions.clone(), vectors(2 * cell.gates())]),
            ("lengths", vec![batch.clone()]),
            ("initial hidden state", state.clone()),
            ("initial cell state", state.clone()),
            ("peepholes", vec![directions.clone(), vectors(3)]),
        ];
        for (place, (info, (role, sizes))) in self.by_place(inputs).iter().zip(expected).enumerate()
        {
            let Some(info) = info else { continue };
            let (is_typed, wanted) = match place {
                LENGTHS => (info.dtype().is_integer(), "integers"),
                _ => (info.dtype() == x.dtype(), x.dtype().name()),
            };
            require!(is_typed, "its {role}, {info}, must hold {wanted}; add a cast");
            require!(
                sizes_agree(&info.sizes(), &sizes),
                "its {role}, {info}, must have the shape {sizes:?}, for an input of {x}, a hidden \
                 size of {hidden} and {directions} direction(s)"
            );
        }
        let output = [steps.clone(), batch.clone(), directions.clone(), vectors(1)];
        let mut outputs = vec![x.with_sizes(output)];
        outputs.resize(self.result_count(), x.with_sizes(state));
        let saved = [directions, steps, batch, vectors(cell.saved_vectors())];
        outputs.push(ValueInfo::sized(computed_in(x.dtype()), saved));
        Ok(outputs)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (inputs, (graph, node)) = (self.tensors(cx)?, cx.node());
        let (uses, saved) = (graph.uses(), node.outputs[self.result_count()]);
        let is_read = uses.is_returned(saved) || !uses.readers(saved).is_empty();
        let layer = self.layer.clone().training(is_read);
        let results = ops_nn::recurrent(cx.graph, &inputs, &layer, cx.program, cx.name)?;
        let outputs = [Some(results.output), Some(results.hidden), results.cell, results.saved];
        set_outputs(cx, outputs)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let count = self.result_count();
        let output_grads = [0, 1, 2].map(|index| cx.output_grad(index).filter(|_| index < count));
        let indices = self.by_place(0..);
        let wants = |place: usize| indices[place].is_some_and(|index| cx.wants(index));
        let op = RecurrentGrad {
            forward: self.clone(),
            has: output_grads.map(|grad| grad.is_some()),
            for_x: wants(X),
            for_parameters: [INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIAS, PEEPHOLES]
                .into_iter()
                .any(wants),
        };
        let mut inputs = Values::from_slice(cx.inputs());
        inputs.push(cx.output(count)?);
        inputs.extend(output_grads.into_iter().flatten());
        let differentiated = op.differentiated();
        let mut grads = differentiated.into_iter().zip(b.apply(op, &inputs)?);
        grads.try_for_each(|(index, grad)| cx.set(index, grad))
    }
}

/// Takes a layer's inputs, its saved output, and the gradients that it `has` of the other outputs.
/// Gives the gradients of [some inputs](Self::differentiated).
#[derive(Debug)]
struct RecurrentGrad {
    forward: RecurrentLayer,
    has: [bool; 3],
    for_x: bool,
    for_parameters: bool,
}

impl RecurrentGrad {
    /// The numbers of the inputs whose gradients it gives.
    fn differentiated(&self) -> Vec<usize> {
        let is_given = |place| match place {
            X => self.for_x,
            LENGTHS => false,
            INITIAL_HIDDEN | INITIAL_CELL => true,
            _ => self.for_parameters,
        };
        let indices = self.forward.by_place(0..).into_iter().enumerate();
        indices.filter_map(|(place, index)| index.filter(|_| is_given(place))).collect()
    }
}

impl Op for RecurrentGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(self.differentiated().into_iter().map(|index| inputs[index].clone()).collect())
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (inputs, count) = (self.forward.tensors(cx)?, self.forward.input_count());
        let (saved, mut later) = (cx.input(count)?, cx.inputs()?.into_iter().skip(count + 1));
        let [output, hidden, cell] = self.has.map(|has| has.then(|| later.next()).flatten());
        let options = RecurrentGradOptions::new()
            .output_grad(output)
            .hidden_grad(hidden)
            .cell_grad(cell)
            .for_x(self.for_x)
            .for_parameters(self.for_parameters);
        let layer = &self.forward.layer;
        let grads = ops_nn::recurrent_grad(
            cx.graph, &inputs, &saved, layer, &options, cx.program, cx.name,
        )?;
        let outputs = [
            grads.x,
            grads.input_weights,
            grads.recurrent_weights,
            grads.bias,
            grads.initial_hidden,
            grads.initial_cell,
            grads.peepholes,
        ];
        set_outputs(cx, outputs)
    }
}

/// Sets the node's first outputs to those of `tensors` that exist.
fn set_outputs<const N: usize>(cx: &mut Lowering<'_>, tensors: [Option<Tensor>; N]) -> Result<()> {
    let mut tensors = tensors.into_iter().flatten().enumerate();
    tensors.try_for_each(|(index, tensor)| cx.set_output(index, tensor))
}

/// The results of [`Builder::recurrent`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RecurrentValues {
    /// The hidden state after each step: `[steps, batch, directions, hidden]`.
    pub output: Value,
    /// The hidden state after the last step that is read: `[directions, batch, hidden]`. For a
    /// sequence of no steps it is the initial one.
    pub hidden: Value,
    /// The same for an LSTM's cell state.
    pub cell: Option<Value>,
}

impl Builder {
    /// An LSTM, a GRU or a plain recurrent layer, as in [`ops_nn::recurrent`]. Its floats have one
    /// type. It saves what its gradient needs whenever one is taken, whatever `layer.training` is.
    ///
    /// It pins any sizes that vary, so pad a batch and give its lengths to share one program.
    ///
    /// ```
    /// use ir::{Builder, DType, Data, Direction, Recurrent, RecurrentInputs};
    ///
    /// let (steps, batch, inputs, hidden) = (20, 3, 8, 16);
    /// let mut b = Builder::new();
    /// let x = b.input("x", DType::F32, [steps, batch, inputs])?;
    /// let lengths = b.input("lengths", DType::I32, [batch])?;
    /// let w = b.weight("w", Data::zeros(DType::F32, [2, 4 * hidden, inputs]))?;
    /// let r = b.weight("r", Data::zeros(DType::F32, [2, 4 * hidden, hidden]))?;
    ///
    /// let layer = Recurrent::lstm().direction(Direction::Both);
    /// let results = b.recurrent(&RecurrentInputs::new(x, w, r).lengths(lengths), &layer)?;
    /// assert_eq!(b.info(results.output)?.shape(), [steps, batch, 2, hidden]);
    /// # Ok::<(), ir::Error>(())
    /// ```
    pub fn recurrent(
        &mut self,
        inputs: &RecurrentInputs<Value>,
        layer: &Recurrent,
    ) -> Result<RecurrentValues> {
        let operands = [
            Some(inputs.x),
            Some(inputs.input_weights),
            Some(inputs.recurrent_weights),
            inputs.bias,
            inputs.lengths,
            inputs.initial_hidden,
            inputs.initial_cell,
            inputs.peepholes,
        ];
        let op = RecurrentLayer { layer: layer.clone(), has: operands.map(|it| it.is_some()) };
        let outputs = self.apply(op, &Values::from_iter(operands.into_iter().flatten()))?;
        let cell = (layer.cell == Cell::Lstm).then(|| outputs[2]);
        Ok(RecurrentValues { output: outputs[0], hidden: outputs[1], cell })
    }
}
