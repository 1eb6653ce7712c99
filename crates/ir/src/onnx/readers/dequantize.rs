//! Turning quantised integers into floats.

use super::tables::float_type;
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::graph::info::sizes_agree;
use crate::onnx::{Operator, Reader};
use crate::{DType, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("DequantizeLinear", 10, dequantize)
    .note("It takes integers of 8 and 16 bits, and i32.")];

fn dequantize(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, scale], zero_point) = (r.inputs()?, r.optional_input(2));
    let (info, scales) = (r.info(x)?.clone(), r.info(scale)?.clone());
    require!(
        info.dtype().is_integer() && info.dtype().size() <= 2 || info.dtype() == DType::I32,
        "it takes integers of 8 or 16 bits, or i32, not {info}"
    );
    let mut dtype = float_type(r, scale)?;
    // The number 0 stands for the scale's type.
    if r.opset() >= 23 && r.attribute_or("output_dtype", 0i64)? != 0 {
        dtype = r.attribute("output_dtype")?;
        require!(dtype.is_float(), "its `output_dtype` is {dtype}, but must be a float");
    }
    let wide = computed_in(dtype);
    let mut y = r.cast(x, wide)?;
    if let Some(zero_point) = zero_point {
        let given = r.info(zero_point)?;
        let are_single = given.elements() == 1 && scales.elements() == 1;
        require!(
            given.dtype() == info.dtype()
                && (are_single || sizes_agree(&given.sizes(), &scales.sizes())),
            "its zero point is {given}, but must have the type of {info} and the shape of {scales}"
        );
        let zero_point = r.cast(zero_point, wide).and_then(|it| spread(r, it, x))?;
        y = r.sub(y, zero_point)?;
    }
    let scale = r.cast(scale, wide).and_then(|scale| spread(r, scale, x))?;
    r.mul(y, scale).and_then(|y| r.cast(y, dtype))
}

/// Scales or zero points in a shape that broadcasts to `x`. There is one for the whole tensor, for
/// each position along the axis, or for each block along it.
fn spread(r: &mut Reader<'_>, numbers: Value, x: Value) -> Result<Value> {
    let (given, info) = (r.info(numbers)?.clone(), r.info(x)?.clone());
    let block = if r.opset() < 21 { 0 } else { r.attribute_or("block_size", 0usize)? };
    if r.opset() >= 13 {
        // A single scale has no use for it, and it may then be out of range.
        r.optional_attribute::<i64>("axis")?;
    }
    if given.elements() == 1 {
        return r.reshape(numbers, []);
    }
    require!(r.opset() >= 13, "before opset 13 it takes one scale, not {:?}", given.sizes());
    let dim = r.axis(x, 1)?;
    let len = info.dim(dim)?;
    let wanted = match block {
        0 => vec![len.into()],
        _ => info.with_size(dim, len.div_ceil(block)).sizes(),
    };
    require!(
        sizes_agree(&given.sizes(), &wanted),
        "along dimension {dim} of {info}, with a `block_size` of {block}, its scales must have \
         the shape {wanted:?}, not {:?}",
        given.sizes()
    );
    match block {
        0 => r.reshape_dims(numbers, 1..1, &vec![1; info.rank() - dim - 1]),
        _ => r.upsample(numbers, dim, block.min(len)).and_then(|all| r.slice(all, dim, 0..len)),
    }
}
