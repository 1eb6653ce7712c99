//! Recurrent layers.

use ops_elementwise::BinaryOp;
use ops_nn::{Cell, Direction, GateActivation, Recurrent, RecurrentInputs};

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{Error, Result, Value};

const ZERO_LENGTHS: &str =
    "As in onnxruntime, a sequence of length 0 ends with zeros for its state. Sizes are pinned.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("GRU", 7, |r| {
        let layer = Recurrent::gru().reset_after(r.flag("linear_before_reset", 7, false)?);
        recurrent(r, layer)
    })
    .note(ZERO_LENGTHS),
    Operator::multiple("LSTM", 7, |r| {
        let layer = Recurrent::lstm().coupled_gates(r.flag("input_forget", 7, false)?);
        recurrent(r, layer)
    })
    .note(
        "As in onnxruntime, a sequence of length 0 ends with zeros for its states, and `clip` \
         bounds the gates but not the cell state. Sizes are pinned.",
    ),
    Operator::multiple("RNN", 7, |r| recurrent(r, Recurrent::rnn())).note(ZERO_LENGTHS),
];

const DIRECTIONS: &[(&str, Direction)] = &[
    ("forward", Direction::Forward),
    ("reverse", Direction::Reverse),
    ("bidirectional", Direction::Both),
];

fn recurrent(r: &mut Reader<'_>, layer: Recurrent) -> Result<Vec<Value>> {
    let operands = r.inputs()?;
    with_operands(r, layer, operands)
}

/// The same for this input, and these weights of the input and of the state.
pub(super) fn with_operands(
    r: &mut Reader<'_>,
    layer: Recurrent,
    [x, input_weights, recurrent_weights]: [Value; 3],
) -> Result<Vec<Value>> {
    let mut layer = layer.direction(r.choice("direction", DIRECTIONS)?);
    layer.clip = r.optional_attribute::<f32>("clip")?.map(f64::from);
    layer.activations = activations(r, &layer)?;
    let is_lstm = layer.cell == Cell::Lstm;
    if let Some(hidden) = r.optional_attribute::<usize>("hidden_size")? {
        let weights = r.info(recurrent_weights)?;
        require!(
            weights.shape().last() == Some(&hidden),
            "its `hidden_size` is {hidden}, which must be the last size of its recurrent weights, \
             {weights}"
        );
    }

    // With layout 1, the first two dimensions of the input and of each state are exchanged.
    let is_batch_first = r.flag("layout", 14, false)?;
    let exchange = |r: &mut Reader<'_>, value: Value| match r.info(value)?.rank() {
        3 if is_batch_first => r.permute(value, [1, 0, 2]),
        _ => Ok(value),
    };
    let [bias, lengths, hidden] = [3, 4, 5].map(|index| r.optional_input(index));
    let [cell, peepholes] = [6, 7].map(|index| is_lstm.then(|| r.optional_input(index)).flatten());
    let inputs = RecurrentInputs::new(exchange(r, x)?, input_weights, recurrent_weights)
        .bias(bias)
        .lengths(lengths)
        .initial_hidden(hidden.map(|state| exchange(r, state)).transpose()?)
        .initial_cell(cell.map(|state| exchange(r, state)).transpose()?)
        .peepholes(peepholes);
    let results = r.recurrent(&inputs, &layer)?;

    let order = if is_batch_first { [1, 0, 2, 3] } else { [0, 2, 1, 3] };
    let mut outputs = vec![r.permute(results.output, order)?];
    for (last, initial) in [(Some(results.hidden), hidden), (results.cell, cell)] {
        let Some(mut last) = last else { continue };
        // ONNX does not say what state an empty sequence ends with.
        if let Some(lengths) = lengths.filter(|_| initial.is_some()) {
            let column = r.reshape_dims(lengths, 1..1, &[1])?;
            let has_steps = r.with_number(BinaryOp::Greater, column, 0)?;
            let zeros = r.full_like(last, 0)?;
            last = r.select(has_steps, last, zeros)?;
        }
        outputs.push(exchange(r, last)?);
    }
    Ok(outputs)
}

/// Each activation that has an `alpha` or a `beta` takes the next of that list, while there is one.
fn activations(r: &Reader<'_>, layer: &Recurrent) -> Result<Vec<GateActivation>> {
    let mut alphas = r.attribute_or::<&[f32]>("activation_alpha", &[])?.iter();
    let mut betas = r.attribute_or::<&[f32]>("activation_beta", &[])?.iter();
    let Some(mut names) = r.optional_attribute::<&[String]>("activations")? else {
        return Ok(layer.activations.clone());
    };
    // RNN's own default lists two, whatever its direction.
    if layer.cell == Cell::Rnn && names.len() == 2 {
        names = &names[..layer.direction.count()];
    }
    let mut alpha = |default: f32| f64::from(*alphas.next().unwrap_or(&default));
    let mut beta = |default: f32| f64::from(*betas.next().unwrap_or(&default));
    let function = |name: &String| {
        Ok(match &*name.to_ascii_lowercase() {
            "sigmoid" => GateActivation::Sigmoid,
            "tanh" => GateActivation::Tanh,
            "relu" => GateActivation::Relu,
            "softplus" => GateActivation::Softplus,
            "softsign" => GateActivation::Softsign,
            "leakyrelu" => GateActivation::LeakyRelu { alpha: alpha(0.01) },
            "thresholdedrelu" => GateActivation::ThresholdedRelu { alpha: alpha(1.0) },
            "elu" => GateActivation::Elu { alpha: alpha(1.0) },
            "affine" => GateActivation::Affine { alpha: alpha(1.0), beta: beta(0.0) },
            "scaledtanh" => GateActivation::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
            "hardsigmoid" => GateActivation::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) },
            _ => {
                return Err(Error::invalid(format_args!(
                    "it has no activation `{name}`; choose from Sigmoid, Tanh, Relu, Softplus, \
                     Softsign, LeakyRelu, ThresholdedRelu, Elu, Affine, ScaledTanh and HardSigmoid"
                )));
            }
        })
    };
    names.iter().map(function).collect()
}
