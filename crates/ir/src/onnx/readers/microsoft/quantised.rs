//! Operators on bytes with one scale, or one for each column.

use ops_conv::Pooling;
use ops_nn::{Activation, Recurrent};

use super::super::quantised_products::{
    BY_COLUMN, BY_ROW, WHOLE, integer_bias, requantised, scaled,
};
use super::super::quantize::{check_zero_point, dequantize, dynamically, from_bytes, quantize};
use super::super::{pooling, recurrent};
use super::{one, require_defaults, several, with_bias};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{BinaryOp, Builder, Result, UnaryOp, Value};

const fn of_bytes(name: &'static str, read: fn(&mut Reader<'_>) -> Result<Value>) -> Operator {
    one(name, read).without_gradient()
}

/// The version of ONNX's own operators that has the same attributes.
const LIKE_OPSET: i64 = 13;

pub(in crate::onnx::readers) const OPERATORS: &[Operator] = &[
    of_bytes("DequantizeLinear", |r| dequantize(r, LIKE_OPSET)),
    several("DynamicQuantizeLSTM", lstm).note("Its activations stay floats.").without_gradient(),
    of_bytes("DynamicQuantizeMatMul", |r| {
        let ([x, weights, scale], [zero_point, bias]) =
            (r.inputs()?, [3, 4].map(|it| r.optional_input(it)));
        dynamic_product(r, x, weights, [Some(scale), zero_point])
            .and_then(|y| with_bias(r, y, bias))
    }),
    of_bytes("MatMulIntegerToFloat", |r| {
        let ([lhs, rhs, of_lhs, of_rhs], [lhs_zero, rhs_zero, bias]) =
            (r.inputs()?, [4, 5, 6].map(|it| r.optional_input(it)));
        let lhs = from_bytes(r, "A", lhs, [Some(of_lhs), lhs_zero], BY_ROW)?;
        let rhs = from_bytes(r, "B", rhs, [Some(of_rhs), rhs_zero], BY_COLUMN)?;
        let dtype = r.info(of_lhs)?.dtype();
        r.matmul(lhs, rhs).and_then(|y| r.cast(y, dtype)).and_then(|y| with_bias(r, y, bias))
    }),
    of_bytes("QGemm", gemm),
    of_bytes("QLinearAdd", |r| binary(r, BinaryOp::Add)),
    of_bytes("QLinearAveragePool", |r| {
        require_defaults(r, &[("channels_last", 0)])?;
        let (window, counts_padding) =
            (pooling::window(r, [1, i64::MAX])?, r.attribute_or("count_include_pad", false)?);
        let pooling = if counts_padding { Pooling::AverageWithPadding } else { Pooling::Average };
        unary(r, |b, x| b.pool(pooling, x, &window))
    }),
    of_bytes("QLinearConcat", |r| {
        let parts =
            (2..r.input_count()).step_by(3).map(|first| scaled(r, "an input", first, WHOLE));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let dim = r.axis(r.input(2)?, r.attribute("axis")?)?;
        r.concat(&parts, dim).and_then(|y| requantised(r, y, 0))
    }),
    of_bytes("QLinearGlobalAveragePool", |r| {
        let (rank, first) = (
            r.info(r.input(0)?)?.rank(),
            if r.attribute_or("channels_last", false)? { 1 } else { 2 },
        );
        require!(rank > 2, "it takes an image, not a tensor of rank {rank}");
        unary(r, |b, x| {
            let means = b.mean(x, Vec::from_iter(first..first + rank - 2))?;
            b.reshape_dims(means, first..first, &vec![1; rank - 2])
        })
    }),
    of_bytes("QLinearLeakyRelu", |r| {
        let slope = r.number("alpha", 0.01)?;
        unary(r, |b, x| b.activation(Activation::LeakyRelu(slope), x))
    }),
    of_bytes("QLinearMul", |r| binary(r, BinaryOp::Mul)),
    of_bytes("QLinearSigmoid", |r| unary(r, |b, x| b.unary(UnaryOp::Sigmoid, x))),
    of_bytes("QLinearSoftmax", |r| {
        let (x, opset) = (r.input(0)?, r.attribute::<i64>("opset")?);
        let (dim, sizes) = (r.axis(x, -1)?, r.sizes(x)?);
        // Before opset 13 it takes all later dimensions together.
        let end = if opset < 13 { sizes.len() } else { dim + 1 };
        unary(r, |b, x| {
            b.flatten_dims(x, dim..end)
                .and_then(|x| b.softmax(x, dim))
                .and_then(|y| b.reshape_to(y, sizes))
        })
    }),
    of_bytes("QLinearWhere", |r| {
        let (condition, then, otherwise) =
            (r.input(0)?, scaled(r, "X", 1, WHOLE)?, scaled(r, "Y", 4, WHOLE)?);
        r.select(condition, then, otherwise).and_then(|y| requantised(r, y, 7))
    }),
    of_bytes("QuantizeLinear", |r| quantize(r, LIKE_OPSET)),
];

/// `x`, quantised over its own range, times bytes with a scale and a zero point.
fn dynamic_product(
    b: &mut Builder,
    x: Value,
    weights: Value,
    numbers: [Option<Value>; 2],
) -> Result<Value> {
    let [bytes, scale, zero_point] = dynamically(b, x)?;
    let x = from_bytes(b, "A", bytes, [Some(scale), Some(zero_point)], WHOLE)?;
    from_bytes(b, "B", weights, numbers, BY_COLUMN).and_then(|weights| b.matmul(x, weights))
}

/// Its weights are transposed, with a scale and a zero point for each direction, or for each column too.
fn lstm(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let mut operands = r.inputs::<3>()?;
    for (weights, first) in operands[1..].iter_mut().zip([8, 10]) {
        let (info, given) = (r.info(*weights)?.clone(), [r.input(first)?, r.input(first + 1)?]);
        require!(info.rank() == 3, "its weights must be [directions, inputs, gates], not {info}");
        check_zero_point(r, Some(given[1]), info.dtype())?;
        let each = [info.dim(0)?, info.dim(2)?];
        let [scale, zero_point] = given.map(|numbers| match r.shape(numbers)? {
            shape if *shape == each[..1] => r.reshape(numbers, [each[0], 1, 1]),
            shape if *shape == each => r.reshape(numbers, [each[0], 1, each[1]]),
            shape => Err(crate::Error::invalid(format_args!(
                "the scales and zero points of {info} must have the shape {:?} or {each:?}, not {shape:?}",
                &each[..1]
            ))),
        });
        *weights = r
            .dequantise(*weights, Some(zero_point?), Some(scale?))
            .and_then(|it| r.transpose(it))?;
    }
    let layer = Recurrent::lstm().coupled_gates(r.attribute_or("input_forget", false)?);
    recurrent::with_operands(r, layer, operands)
}

fn unary(
    r: &mut Reader<'_>,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let x = scaled(r, "X", 0, WHOLE)?;
    function(r, x).and_then(|y| like_first_input(r, y, 3))
}

fn binary(r: &mut Reader<'_>, op: BinaryOp) -> Result<Value> {
    let (lhs, rhs) = (scaled(r, "A", 0, WHOLE)?, scaled(r, "B", 3, WHOLE)?);
    r.binary(op, lhs, rhs).and_then(|y| like_first_input(r, y, 6))
}

/// As [`requantised`], but with no zero point the result has the type of the first input.
fn like_first_input(r: &mut Reader<'_>, y: Value, first: usize) -> Result<Value> {
    let (scale, dtype) = (r.input(first)?, r.info(r.input(0)?)?.dtype());
    let zero_point = r.optional_input(first + 1).map_or_else(|| r.scalar(dtype, 0), Ok)?;
    super::super::quantize::to_bytes(r, y, scale, Some(zero_point))
}

fn gemm(r: &mut Reader<'_>) -> Result<Value> {
    let [turns_lhs, turns_rhs] = ["transA", "transB"].map(|name| r.attribute_or(name, false));
    let (turns_lhs, turns_rhs, alpha) = (turns_lhs?, turns_rhs?, r.number("alpha", 1.0)?);
    let (lhs, rhs) =
        (scaled(r, "A", 0, WHOLE)?, scaled(r, "B", 3, if turns_rhs { BY_ROW } else { BY_COLUMN })?);
    let [lhs, rhs] = [(lhs, turns_lhs), (rhs, turns_rhs)]
        .map(|(x, turns)| if turns { r.transpose(x) } else { Ok(x) });
    let mut y = r.matmul(lhs?, rhs?)?;
    if let Some(bias) = r.optional_input(6) {
        y = integer_bias(r, bias).and_then(|bias| r.add(y, bias))?;
    }
    y = if alpha == 1.0 { y } else { r.scale(y, alpha)? };
    if r.optional_input(7).is_some() { like_first_input(r, y, 7) } else { Ok(y) }
}
