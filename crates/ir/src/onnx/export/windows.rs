//! Convolutions and pools.

use ops_conv::{Pooling, Window};

use super::{Export, NewNode, Wire, Writer};
use crate::ops::conv::Conv;
use crate::ops::pool::Pool;
use crate::{DType, Error, Result};

fn ints(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// Adds all of a window but its padding.
fn sliding<'w, 'a>(node: NewNode<'w, 'a>, window: &Window) -> NewNode<'w, 'a> {
    let (strides, dilations, ..) = window.parts();
    let node = node.ints("kernel_shape", &ints(window.kernel())).ints("strides", &ints(strides));
    node.ints("dilations", &ints(dilations))
}

/// ONNX's windows take no negative padding, but its `Pad` does.
fn crop(w: &mut Writer<'_>, x: Wire, [before, after]: [&[i64]; 2]) -> Wire {
    if before.iter().chain(after).all(|&pad| pad == 0) {
        return x;
    }
    let pads = w.ints(&[&[0, 0], before, &[0, 0], after].concat());
    w.apply("Pad", &[x, pads])
}

/// Applies the negative part of a padding to `x`, and gives the rest as the attribute `pads`.
fn cropped(w: &mut Writer<'_>, x: Wire, padding: &[Vec<i64>; 2]) -> (Wire, Vec<i64>) {
    let [before, after] =
        padding.each_ref().map(|pads| Vec::from_iter(pads.iter().map(|&pad| pad.min(0))));
    (crop(w, x, [&before, &after]), padding.concat().iter().map(|&pad| pad.max(0)).collect())
}

impl Export for Conv {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let (mut inputs, (strides, dilations, padding, rounds_up)) =
            (w.all_inputs(), self.window.parts());
        if rounds_up {
            return Err(Error::NoExport);
        }
        let Some(field) = &self.transposed else {
            let pads;
            (inputs[0], pads) = cropped(w, inputs[0], padding);
            let node = sliding(w.node("Conv", &inputs), &self.window).ints("pads", &pads);
            return Ok(node.int("group", self.groups as i64).outputs(1));
        };
        // The whole result is made, and then cut or padded to the field.
        let node = sliding(w.node("ConvTranspose", &inputs[..2]), &self.window);
        let (whole, sizes) =
            (node.int("group", self.groups as i64).output(), w.input_info(0)?.shape());
        let before = Vec::from_iter(padding[0].iter().map(|pad| -pad));
        let after = Vec::from_iter((0..field.len()).map(|dim| {
            let span = sizes[2 + dim].saturating_sub(1) * strides[dim]
                + (self.window.kernel()[dim] - 1) * dilations[dim]
                + 1;
            field[dim] as i64 - span as i64 - before[dim]
        }));
        let y = crop(w, whole, [&before, &after]);
        let Some(&bias) = inputs.get(2) else { return Ok(vec![y]) };
        let bias = w.reshape(bias, &[w.input_info(2)?.shape(), &vec![1; field.len()]].concat());
        Ok(vec![w.apply("Add", &[y, bias])])
    }
}

impl Export for Pool {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], (.., padding, rounds_up)) = (w.inputs()?, self.window.parts());
        let (operator, attribute) = match self.pooling {
            Pooling::Max => ("MaxPool", ("storage_order", 0)),
            Pooling::Average => ("AveragePool", ("count_include_pad", 0)),
            Pooling::AverageWithPadding => ("AveragePool", ("count_include_pad", 1)),
            Pooling::Sum if !rounds_up => ("AveragePool", ("count_include_pad", 1)),
            Pooling::Lp(p) if p.fract() == 0.0 => ("LpPool", ("p", p as i64)),
            _ => return Err(Error::NoExport),
        };
        let ((x, pads), info) = (cropped(w, x, padding), w.input_info(0)?);
        let node = sliding(w.node(operator, &[x]), &self.window).ints("pads", &pads);
        let node = node.int("ceil_mode", rounds_up.into()).int(attribute.0, attribute.1);
        let mut outputs = node.outputs(1 + usize::from(self.has_positions));
        if self.pooling == Pooling::Sum {
            let taps =
                w.scalar(info.dtype(), self.window.kernel().iter().product::<usize>() as f64)?;
            outputs[0] = w.apply("Mul", &[outputs[0], taps]);
        }
        if self.has_positions {
            let field =
                w.scalar(DType::I64, info.shape()[2..].iter().product::<usize>().max(1) as i64)?;
            outputs[1] = w.apply("Mod", &[outputs[1], field]);
        }
        Ok(outputs)
    }
}
