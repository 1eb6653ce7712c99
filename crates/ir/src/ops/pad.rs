//! Padding, which is made of views.

use super::axes::dims_of;
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{Builder, Result, Value};

pub(crate) const ONNX: &[Operator] = &[Operator::new("Pad", 2, pad)];

/// What fills the new positions. Each example pads `a b c` by two at both ends.
#[derive(Clone, Copy)]
pub(super) enum Padding {
    /// A value of rank 0: `0 0 a b c 0 0`.
    Constant(Value),
    /// `a a a b c c c`.
    Edge,
    /// `c b a b c b a`.
    Reflect,
    /// `b c a b c a b`.
    Wrap,
}

impl Builder {
    /// Adds `amounts` positions before and after dimension `dim`.
    pub(super) fn pad(
        &mut self,
        x: Value,
        dim: usize,
        amounts: [usize; 2],
        padding: Padding,
    ) -> Result<Value> {
        let mut parts = vec![x];
        if amounts[1] > 0 {
            parts.push(self.sequel(x, dim, amounts[1], padding)?);
        }
        if amounts[0] > 0 {
            // What precedes a tensor is what follows its reverse, reversed.
            let before = match padding {
                Padding::Constant(_) => self.sequel(x, dim, amounts[0], padding)?,
                _ => {
                    let reversed = self.reverse(x, dim)?;
                    let sequel = self.sequel(reversed, dim, amounts[0], padding)?;
                    self.reverse(sequel, dim)?
                }
            };
            parts.insert(0, before);
        }
        self.concat(&parts, dim)
    }

    /// The `len` positions that follow the end of `x`.
    fn sequel(&mut self, x: Value, dim: usize, len: usize, padding: Padding) -> Result<Value> {
        let (mut shape, size) = (self.shape(x)?, self.info(x)?.dim(dim)?);
        shape[dim] = len;
        let period = match padding {
            Padding::Constant(value) => return self.broadcast_to(value, shape),
            Padding::Reflect if size > 1 => {
                let back = self.slice(x, dim, 0..size - 1).and_then(|x| self.reverse(x, dim))?;
                let forth = self.slice(x, dim, 1..size)?;
                if len < size { back } else { self.concat(&[back, forth], dim)? }
            }
            _ => {
                require!(size > 0, "dimension {dim} is empty, so only a constant can pad it");
                if let Padding::Wrap = padding { x } else { self.slice(x, dim, size - 1..size)? }
            }
        };
        let periods = self.tile(period, dim, len.div_ceil(self.info(period)?.dim(dim)?))?;
        self.slice(periods, dim, 0..len)
    }
}

fn pad(r: &mut Reader<'_>) -> Result<Value> {
    let (mut x, pads, opset) = (r.input(0)?, r.required_list("pads", 11, 1)?, r.opset());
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
        let amounts = [pads[i], pads[i + dims.len()]];
        let added = amounts.map(|amount| amount.max(0) as usize);
        let [front, back] = amounts.map(|amount| amount.min(0).unsigned_abs() as usize);
        let crop = |r: &mut Reader<'_>, x| {
            let size = r.info(x)?.dim(dim)?;
            let fits = front.saturating_add(back) <= size;
            require!(fits, "the pads {pads:?} remove more than dimension {dim} has");
            r.slice(x, dim, front..size - back)
        };
        // A constant may itself be cropped. The other modes repeat only what is left.
        x = match padding {
            Padding::Constant(_) => r.pad(x, dim, added, padding).and_then(|x| crop(r, x))?,
            _ => crop(r, x).and_then(|x| r.pad(x, dim, added, padding))?,
        };
    }
    Ok(x)
}
