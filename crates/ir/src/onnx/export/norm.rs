//! Norms in ONNX's terms. Only the result is written, and not the statistics.

use super::{Export, Wire, Writer};
use crate::ops::batch_norm::TrainableBatchNorm;
use crate::ops::norm::{Norm, NormKind};
use crate::ops::softmax::Softmax;
use crate::{Error, Result};

impl Export for Norm {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(vec![norm(w, self)?])
    }
}

impl Export for TrainableBatchNorm {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(vec![w.all_inputs()[0]])
    }
}

impl Export for Softmax {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let operator = if self.log { "LogSoftmax" } else { "Softmax" };
        Ok(vec![w.node(operator, &w.all_inputs()).int("axis", self.dim as i64).output()])
    }
}

fn norm(w: &mut Writer<'_>, norm: &Norm) -> Result<Wire> {
    let (inputs, x) = (w.all_inputs(), w.input_info(0)?);
    let (dtype, shape) = (x.dtype(), x.shape());
    // ONNX always takes a scale, and wants it and the bias in the shape of what is normalised.
    let (operator, attribute, parameter_shape) = match norm.kind {
        NormKind::Layer(dim) => ("LayerNormalization", ("axis", dim), &shape[dim..]),
        NormKind::Rms(dim) => ("RMSNormalization", ("axis", dim), &shape[dim..]),
        NormKind::Group(groups) => ("GroupNormalization", ("num_groups", groups), &shape[1..2]),
    };
    if parameter_shape.is_empty() {
        return Err(Error::NoExport);
    }
    let (mut operands, mut afterwards) = (vec![inputs[0]], Vec::new());
    let steps =
        [("Mul", 1, norm.scale.then_some(1)), ("Add", 0, norm.bias.then(|| inputs.len() - 1))];
    for (step, neutral, input) in steps {
        let has_place = step == "Mul" || !matches!(norm.kind, NormKind::Rms(_));
        if let Some(input) = input {
            let info = w.input_info(input)?;
            let wire =
                if info.dtype() == dtype { inputs[input] } else { w.cast(inputs[input], dtype) };
            if has_place && afterwards.is_empty() && info.shape() == parameter_shape {
                operands.push(wire);
                continue;
            }
            afterwards.push((step, wire));
        }
        if has_place {
            let neutral = w.scalar(dtype, neutral)?;
            operands.push(w.expand(neutral, parameter_shape));
        }
    }
    let node = w.node(operator, &operands).int(attribute.0, attribute.1 as i64);
    let y = node.float("epsilon", norm.epsilon as f32).output();
    Ok(afterwards.into_iter().fold(y, |y, (step, parameter)| w.apply(step, &[y, parameter])))
}
