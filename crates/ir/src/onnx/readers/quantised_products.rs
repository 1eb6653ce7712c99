//! Products and convolutions of bytes, spelled out. A later pass finds those whose weights are stored.

use super::convolution;
use super::quantize::{FromEnd, from_bytes, to_bytes};
use crate::onnx::{Operator, Reader};
use crate::ops::integer_conv::IntegerConv;
use crate::{DType, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ConvInteger", 10, integer_convolution).without_gradient(),
    Operator::new("MatMulInteger", 10, |r| {
        let ([lhs, rhs], [of_lhs, of_rhs]) = (r.inputs()?, [2, 3].map(|it| r.optional_input(it)));
        let lhs = from_bytes(r, "A", lhs, [None, of_lhs], BY_ROW)?;
        from_bytes(r, "B", rhs, [None, of_rhs], BY_COLUMN).and_then(|rhs| r.matmul(lhs, rhs))
    })
    .without_gradient(),
    Operator::new("QLinearConv", 10, linear_convolution).without_gradient(),
    Operator::new("QLinearMatMul", 10, |r| {
        let (lhs, rhs) = (scaled(r, "a", 0, BY_ROW)?, scaled(r, "b", 3, BY_COLUMN)?);
        r.matmul(lhs, rhs).and_then(|y| requantised(r, y, 6))
    })
    .without_gradient(),
];

pub(super) const WHOLE: FromEnd = FromEnd(None);
pub(super) const BY_COLUMN: FromEnd = FromEnd(Some(0));
pub(super) const BY_ROW: FromEnd = FromEnd(Some(1));

/// The floats that input `first` stands for, with its scale and its zero point after it.
pub(super) fn scaled(
    r: &mut Reader<'_>,
    role: &str,
    first: usize,
    along: FromEnd,
) -> Result<Value> {
    let (values, numbers) =
        (r.input(first)?, [Some(r.input(first + 1)?), r.optional_input(first + 2)]);
    from_bytes(r, role, values, numbers, along)
}

/// `y` as bytes, for the scale that is input `first`, and the zero point after it.
pub(super) fn requantised(r: &mut Reader<'_>, y: Value, first: usize) -> Result<Value> {
    let (scale, zero_point) = (r.input(first)?, r.optional_input(first + 1));
    to_bytes(r, y, scale, zero_point)
}

/// A bias of `i32`, whose scale is the product of those that are inputs 1 and 4.
pub(super) fn integer_bias(r: &mut Reader<'_>, bias: Value) -> Result<Value> {
    let [lhs, rhs] = [1, 4].map(|index| {
        let scale = r.input(index)?;
        let rank = r.info(scale)?.rank();
        r.flatten_dims(scale, 0..rank).and_then(|it| r.cast(it, DType::F32))
    });
    let scale = r.mul(lhs?, rhs?)?;
    r.dequantise(bias, None, Some(scale))
}

fn by_output(r: &Reader<'_>, weights: Value) -> Result<FromEnd> {
    Ok(FromEnd(r.info(weights)?.rank().checked_sub(1)))
}

fn integer_convolution(r: &mut Reader<'_>) -> Result<Value> {
    /// So many products of two bytes are exact in `f32`.
    const MOST_EXACT_TERMS: usize = (1 << 24) / (255 * 255);
    let ([x, w], [of_x, of_w]) = (r.inputs()?, [2, 3].map(|it| r.optional_input(it)));
    let (conv, along, shape) = (convolution::read(r, w)?, by_output(r, w)?, r.shape(w)?);
    let operands =
        [from_bytes(r, "x", x, [None, of_x], WHOLE)?, from_bytes(r, "w", w, [None, of_w], along)?];
    // Groups have no kernel for bytes, nor have weights so few that they are a constant by now. Floats
    // serve if Winograd's method, which rounds, will not be chosen.
    let terms: usize = shape[1..].iter().product();
    let lacks_kernel = conv.groups > 1 || r.graph().constant(operands[1]).is_some();
    if lacks_kernel && terms <= MOST_EXACT_TERMS && (shape[1] < 16 || terms == shape[1]) {
        let operands = [r.cast(operands[0], DType::F32)?, r.cast(operands[1], DType::F32)?];
        return r.apply_one(conv, &operands).and_then(|y| r.cast(y, DType::I32));
    }
    r.apply_one(IntegerConv(conv), &operands)
}

fn linear_convolution(r: &mut Reader<'_>) -> Result<Value> {
    let (conv, along) = (convolution::read(r, r.input(3)?)?, by_output(r, r.input(3)?)?);
    let mut inputs = vec![scaled(r, "x", 0, WHOLE)?, scaled(r, "w", 3, along)?];
    inputs.extend(r.optional_input(8).map(|bias| integer_bias(r, bias)).transpose()?);
    r.apply_one(conv, &inputs).and_then(|y| requantised(r, y, 6))
}
