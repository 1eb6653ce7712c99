//! Padding.

use super::axes::dims_of;
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::pad::Padding;
use crate::{Result, Size, Value};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("Pad", 2, pad)];

fn pad(r: &mut Reader<'_>) -> Result<Value> {
    let (mut x, pads, opset) = (r.input(0)?, r.size_list("pads", 11, 1)?, r.opset());
    let (dtype, rank) = (r.info(x)?.dtype(), r.info(x)?.rank());
    let (number, given) =
        if opset < 11 { (r.number("value", 0.0)?, None) } else { (0.0, r.optional_scalar(2)?) };
    let value = given.map_or_else(|| r.scalar(dtype, number), Ok)?;
    require!(r.info(value)?.dtype() == dtype, "the padding's value must be {dtype}");
    let modes = [
        ("constant", Padding::Constant(value)),
        ("reflect", Padding::Reflect),
        ("edge", Padding::Edge),
        ("wrap", Padding::Wrap),
    ];
    let padding = r.choice("mode", &modes[..if opset < 19 { 3 } else { 4 }])?;
    let axes = if opset < 18 { None } else { r.list("axes", 18, 3)? };
    let dims = axes.map_or_else(|| Ok((0..rank).collect()), |axes| dims_of(&axes, rank))?;
    require!(pads.len() == 2 * dims.len(), "the pads {pads:?} are not two for each of {dims:?}");

    for (i, &dim) in dims.iter().enumerate() {
        let amounts = [&pads[i], &pads[i + dims.len()]];
        let added = amounts.map(|amount| amount.max(0));
        let [front, back] = amounts.map(|amount| Size::from(0) - amount.min(0));
        let crop = |r: &mut Reader<'_>, x| {
            let len = r.info(x)?.size(dim)? - &front - &back;
            require!(!len.is_negative(), "the pads {pads:?} remove more than dimension {dim} has");
            r.narrow(x, dim, &front, len)
        };
        // A constant may itself be cropped. The other modes repeat only what is left.
        x = match padding {
            Padding::Constant(_) => r.pad(x, dim, added, padding).and_then(|x| crop(r, x))?,
            _ => crop(r, x).and_then(|x| r.pad(x, dim, added, padding))?,
        };
    }
    Ok(x)
}
