//! Convolution and its transpose.

use super::windows::{AutoPad, Sliding, field_of, share, sizes};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::conv::Conv;
use crate::{Result, Value};

const NOTE: &str = "One to three spatial dimensions, and no `f64`.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Conv", 1, convolution).note(NOTE),
    Operator::new("ConvTranspose", 1, transposed).note(NOTE),
];

pub(super) fn convolution(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, w], bias) = (r.inputs()?, r.optional_input(2));
    let conv = read(r, w)?;
    r.apply_one(conv, &Vec::from_iter([x, w].into_iter().chain(bias)))
}

/// The convolution of the node's first input with `weights` that its attributes describe.
pub(super) fn read(r: &Reader<'_>, weights: Value) -> Result<Conv> {
    let sliding = Sliding::read(r, Some(&r.shape(weights)?), true)?;
    let window = sliding.with_padding(sliding.padding_of(&field_of(r)?));
    Ok(Conv { window, groups: groups(r)?, transposed: None })
}

fn groups(r: &Reader<'_>) -> Result<usize> {
    let groups: i64 = r.attribute_or("group", 1)?;
    require!(groups > 0, "its attribute `group` is {groups}, but must be at least 1");
    Ok(groups as usize)
}

fn transposed(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, w], bias, groups) = (r.inputs()?, r.optional_input(2), groups(r)?);
    let (sliding, field) = (Sliding::read(r, Some(&r.shape(w)?), true)?, field_of(r)?);
    let rank = field.len();
    let extra = sizes(r, "output_padding", rank, 0)?.unwrap_or(vec![0; rank]);
    // Some exporters list the batch and the channels too.
    let is_whole =
        r.optional_attribute::<&[i64]>("output_shape")?.is_some_and(|it| it.len() == rank + 2);
    let skipped = if is_whole { 2 } else { 0 };
    let wanted = sizes(r, "output_shape", skipped + rank, 0)?;

    let (mut result, mut padding) = (Vec::new(), Vec::new());
    for (dim, &size) in field.iter().enumerate() {
        let span = sliding.span(dim, size);
        let full = span + extra[dim] as i64;
        let [before, after] = match wanted.as_ref().map(|shape| shape[skipped + dim] as i64) {
            Some(wanted) => {
                let before =
                    share(full - wanted, sliding.auto_pad == AutoPad::Same { is_upper: true })[0];
                [before, full - wanted - before]
            }
            None => sliding.padding(dim, full - size as i64 * sliding.strides[dim] as i64),
        };
        let len = full - before - after;
        require!(
            len > 0 && size > 0,
            "along dimension {} the input has {size} positions and the result would have {len}; give a larger input or less padding",
            2 + dim
        );
        result.push(len as usize);
        padding.push([before, span - len - before]);
    }
    r.transposed_convolution(x, w, bias, &sliding.with_padding(padding), groups, result)
}
