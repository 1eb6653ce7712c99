//! Recurrent layers in ONNX's terms. What they save for their gradients is not written.

use ops_nn::{Cell, Direction, GateActivation, Recurrent};
use tilegraph::DType;

use super::writer::attribute;
use super::{Export, NewNode, Wire, Writer};
use crate::onnx::file::proto::{AttributeFields, attribute_kind as kind};
use crate::ops::recurrent::{INITIAL_HIDDEN, LENGTHS, RecurrentLayer};
use crate::{Error, Result};

impl Export for RecurrentLayer {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let (layer, given) = (&self.layer, self.by_place(w.all_inputs()));
        let (output, state) = (w.output_info(0)?, w.output_info(1)?);
        let [steps, batch, directions, hidden] = [0, 1, 2, 3].map(|dim| output.shape()[dim]);

        // An input that is left out before the last one is written as its default.
        let (count, mut inputs) =
            (given.iter().rposition(Option::is_some).unwrap_or(0) + 1, vec![]);
        for (place, wire) in given.into_iter().enumerate().take(count) {
            let (dtype, value, shape) = match (place, wire) {
                (LENGTHS, Some(lengths)) => {
                    inputs.push(w.cast(lengths, DType::I32));
                    continue;
                }
                (_, Some(wire)) => {
                    inputs.push(wire);
                    continue;
                }
                (LENGTHS, None) => (DType::I32, steps as i64, vec![batch]),
                (INITIAL_HIDDEN.., None) => (state.dtype(), 0, state.shape().to_vec()),
                _ => (state.dtype(), 0, vec![directions, 2 * layer.cell.gates() * hidden]),
            };
            let default = w.scalar(dtype, value)?;
            inputs.push(w.expand(default, &shape));
        }

        let node = match layer.cell {
            Cell::Lstm => w.node("LSTM", &inputs).int("input_forget", layer.coupled_gates.into()),
            Cell::Gru => {
                w.node("GRU", &inputs).int("linear_before_reset", layer.reset_after.into())
            }
            _ => w.node("RNN", &inputs),
        };
        let direction = match layer.direction {
            Direction::Forward => "forward",
            Direction::Reverse => "reverse",
            Direction::Both => "bidirectional",
        };
        let node = node.int("hidden_size", hidden as i64).string("direction", direction);
        let node = layer.clip.into_iter().fold(node, |node, clip| node.float("clip", clip as f32));
        let mut outputs = with_activations(node, layer)?.outputs(self.result_count());
        outputs[0] = w.permute(outputs[0], &[0, 2, 1, 3]);

        // Here a sequence of no steps keeps its states, but a runtime may give zeros.
        for (last, initial) in outputs[1..].iter_mut().zip(&given[INITIAL_HIDDEN..]) {
            let &Some(initial) = initial else { continue };
            let (column, zero) =
                (w.reshape(inputs[LENGTHS], &[batch, 1]), w.scalar(DType::I32, 0)?);
            let has_steps = w.apply("Greater", &[column, zero]);
            *last = w.apply("Where", &[has_steps, *last, initial]);
        }
        Ok(outputs)
    }
}

fn with_activations<'w, 'a>(node: NewNode<'w, 'a>, layer: &Recurrent) -> Result<NewNode<'w, 'a>> {
    let count = layer.cell.default_activations().len() * layer.direction.count();
    let (mut strings, mut alphas, mut betas) = (Vec::new(), Vec::new(), Vec::new());
    for &function in layer.activations.iter().cycle().take(count) {
        let (name, alpha, beta) = match function {
            GateActivation::Sigmoid => ("Sigmoid", None, None),
            GateActivation::Tanh => ("Tanh", None, None),
            GateActivation::Relu => ("Relu", None, None),
            GateActivation::Softplus => ("Softplus", None, None),
            GateActivation::Softsign => ("Softsign", None, None),
            GateActivation::LeakyRelu { alpha } => ("LeakyRelu", Some(alpha), None),
            GateActivation::ThresholdedRelu { alpha } => ("ThresholdedRelu", Some(alpha), None),
            GateActivation::Elu { alpha } => ("Elu", Some(alpha), None),
            GateActivation::Affine { alpha, beta } => ("Affine", Some(alpha), Some(beta)),
            GateActivation::ScaledTanh { alpha, beta } => ("ScaledTanh", Some(alpha), Some(beta)),
            GateActivation::HardSigmoid { alpha, beta } => ("HardSigmoid", Some(alpha), Some(beta)),
            _ => return Err(Error::NoExport),
        };
        strings.push(name.into());
        alphas.extend(alpha.map(|alpha| alpha as f32));
        betas.extend(beta.map(|beta| beta as f32));
    }
    let node = node.with(AttributeFields { strings, ..attribute("activations", kind::STRINGS) });
    let lists = [("activation_alpha", alphas), ("activation_beta", betas)];
    Ok(lists.into_iter().filter(|list| !list.1.is_empty()).fold(node, |node, (name, floats)| {
        node.with(AttributeFields { floats, ..attribute(name, kind::FLOATS) })
    }))
}
