//! Quantising and dequantising.

use super::tables::float_type;
use crate::error::require;
use crate::graph::info::sizes_agree;
use crate::onnx::{Operator, Reader};
use crate::ops::quantise::{DequantiseBlocks, Quantise, ValueRange, bounds};
use crate::{BinaryOp, Builder, DType, Result, Size, UnaryOp, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("DequantizeLinear", 10, |r| dequantize(r, r.opset())),
    Operator::multiple("DynamicQuantizeLinear", 11, |r| {
        let [x] = r.inputs()?;
        Ok(dynamically(r, x)?.into())
    })
    .note("As in onnxruntime, a tensor of zeros gets a scale of 1.")
    .without_gradient(),
    Operator::new("QuantizeLinear", 10, |r| quantize(r, r.opset())).without_gradient(),
];

/// How many scales a tensor has.
#[derive(Clone, Copy)]
enum Granularity {
    Tensor,
    Axis(usize),
    Blocks { dim: usize, block: usize, len: usize },
}

impl Granularity {
    /// Checks the node's scales and zero points, which are inputs 1 and 2, against `x`.
    fn read(r: &Reader<'_>, x: Value, opset: i64) -> Result<Self> {
        let (info, scales) = (r.info(x)?, r.info(r.input(1)?)?);
        let block = if opset < 21 { 0 } else { r.attribute_or("block_size", 0usize)? };
        if let Some(given) = r.optional_input(2).map(|it| r.info(it)).transpose()? {
            let are_single = given.elements() == 1 && scales.elements() == 1;
            require!(
                are_single || sizes_agree(&given.sizes(), &scales.sizes()),
                "its zero point is {given}, but must have the shape of its scale, which is {scales}"
            );
        }
        // A single scale has no use for an axis, which may then be out of range.
        let has_axis = opset >= 13 && r.has_attribute("axis");
        if scales.elements() == 1 && (block == 0 || !has_axis || scales.rank() < info.rank()) {
            return Ok(Self::Tensor);
        }
        require!(opset >= 13, "before opset 13 it takes one scale, not {:?}", scales.sizes());
        let dim = r.axis(x, 1)?;
        let len = info.dim(dim)?;
        let wanted = if block == 0 {
            vec![len.into()]
        } else {
            info.with_size(dim, len.div_ceil(block)).sizes()
        };
        require!(
            sizes_agree(&scales.sizes(), &wanted),
            "along dimension {dim} of {info}, with a `block_size` of {block}, its scales must have \
             the shape {wanted:?}, not {:?}",
            scales.sizes()
        );
        Ok(if block == 0 { Self::Axis(dim) } else { Self::Blocks { dim, block, len } })
    }

    /// Scales or zero points in a shape that broadcasts to a tensor of this rank.
    fn spread(self, b: &mut Builder, numbers: Value, rank: usize) -> Result<Value> {
        match self {
            Self::Tensor => b.reshape(numbers, []),
            Self::Axis(dim) => b.reshape_dims(numbers, 1..1, &vec![1; rank - dim - 1]),
            Self::Blocks { dim, block, len } => {
                b.upsample(numbers, dim, block.min(len)).and_then(|all| b.slice(all, dim, 0..len))
            }
        }
    }
}

/// An attribute that names a type from opset `since` on. The number 0 stands for none.
fn stated_type(r: &Reader<'_>, name: &str, since: i64, opset: i64) -> Result<Option<DType>> {
    (opset >= since && r.attribute_or(name, 0i64)? != 0).then(|| r.attribute(name)).transpose()
}

/// A zero point, unless it is a constant that changes nothing.
fn unless_zero(b: &Builder, zero_point: Option<Value>) -> Result<Option<Value>> {
    let Some(data) = zero_point.and_then(|it| b.graph().constant(it)) else {
        return Ok(zero_point);
    };
    let is_zero = data.load()?.as_bytes().iter().all(|&byte| byte == 0);
    Ok(zero_point.filter(|_| !is_zero))
}

pub(super) fn dequantize(r: &mut Reader<'_>, opset: i64) -> Result<Value> {
    let ([x, scale], zero_point) = (r.inputs()?, r.optional_input(2));
    let (info, granularity) = (r.info(x)?.clone(), Granularity::read(r, x, opset)?);
    require!(
        bounds(info.dtype()).is_some() || info.dtype() == DType::I32,
        "it takes integers of 4, 8 or 16 bits, i32 or FP8, not {info}"
    );
    check_zero_point(r, zero_point, info.dtype())?;
    let dtype = stated_type(r, "output_dtype", 23, opset)?.unwrap_or(float_type(r, scale)?);
    require!(dtype.is_float(), "its `output_dtype` is {dtype}, but must be a float");
    let zero_point = unless_zero(r, zero_point)?;
    let y = match granularity {
        Granularity::Blocks { dim, block, len } => {
            let op = DequantiseBlocks { dim, block, len, bits: None, may_round: false };
            in_blocks(r, op, x, scale, zero_point)?
        }
        _ => {
            let zero_point =
                zero_point.map(|it| granularity.spread(r, it, info.rank())).transpose()?;
            let scale = granularity.spread(r, scale, info.rank())?;
            r.dequantise(x, zero_point, Some(scale))?
        }
    };
    r.cast(y, dtype)
}

/// Leaves a stored matrix in a form that a product can take as it is.
pub(super) fn in_blocks(
    b: &mut Builder,
    op: DequantiseBlocks,
    values: Value,
    scales: Value,
    zero_points: Option<Value>,
) -> Result<Value> {
    let inputs =
        Vec::from_iter([values, b.cast(scales, DType::F32)?].into_iter().chain(zero_points));
    let mut source = values;
    while let Some(view) =
        b.graph().producer(source).filter(|it| it.is_view() && it.inputs.len() == 1)
    {
        source = view.inputs[0];
    }
    match b.graph().constant(source).is_some() && b.info(values)?.rank() == 2 {
        true => b.apply_one(op, &inputs),
        false => op.spell_out(b, &inputs),
    }
}

pub(super) fn check_zero_point(b: &Builder, zero_point: Option<Value>, dtype: DType) -> Result<()> {
    let Some(given) = zero_point.map(|it| b.info(it)).transpose()? else { return Ok(()) };
    require!(
        given.dtype() == dtype,
        "its zero point is {given}, but the values are of type {dtype}"
    );
    Ok(())
}

pub(super) fn quantize(r: &mut Reader<'_>, opset: i64) -> Result<Value> {
    let ([x, scale], zero_point) = (r.inputs()?, r.optional_input(2));
    let (rank, granularity) = (r.info(x)?.rank(), Granularity::read(r, x, opset)?);
    let of_zero_point = zero_point.map(|it| r.info(it)).transpose()?.map(|it| it.dtype());
    let dtype = stated_type(r, "output_dtype", 21, opset)?.or(of_zero_point).unwrap_or(DType::U8);
    require!(bounds(dtype).is_some(), "it makes integers of 4, 8 or 16 bits, or FP8, not {dtype}");
    check_zero_point(r, zero_point, dtype)?;
    let saturates = opset < 19 || r.attribute_or("saturate", true)?;
    // As in onnxruntime, 16-bit floats are divided as `f32` unless the node says otherwise.
    let precision = stated_type(r, "precision", 23, opset)?.unwrap_or(DType::F32);
    require!(precision.is_float(), "its `precision` is {precision}, but must be a float");
    let mut inputs = vec![r.cast(x, precision)?];
    for (numbers, dtype) in [(Some(scale), precision), (unless_zero(r, zero_point)?, DType::F32)] {
        inputs.extend(
            numbers
                .map(|it| r.cast(it, dtype).and_then(|it| granularity.spread(r, it, rank)))
                .transpose()?,
        );
    }
    r.apply_one(Quantise { dtype, saturates }, &inputs)
}

/// `x` as bytes of the zero point's type, or else `u8`, for one scale and one zero point.
pub(super) fn to_bytes(
    b: &mut Builder,
    x: Value,
    scale: Value,
    zero_point: Option<Value>,
) -> Result<Value> {
    let dtype = zero_point.map_or(Ok(DType::U8), |it| b.info(it).map(|it| it.dtype()))?;
    require!(
        matches!(dtype, DType::I8 | DType::U8),
        "the zero point of its result must be i8 or u8, not {dtype}"
    );
    let mut inputs = vec![b.cast(x, DType::F32)?];
    for number in [scale].into_iter().chain(unless_zero(b, zero_point)?) {
        require!(
            b.info(number)?.elements() == 1,
            "its result takes one scale and one zero point, not {}",
            b.info(number)?
        );
        inputs.push(b.reshape(number, []).and_then(|it| b.cast(it, DType::F32))?);
    }
    b.apply_one(Quantise { dtype, saturates: true }, &inputs)
}

/// Which dimension of an operand may have a scale and a zero point for each position, counting from the end.
#[derive(Clone, Copy)]
pub(super) struct FromEnd(pub(super) Option<usize>);

/// Bytes less their zero point, as `i32`, or else scaled as `f32`. `role` names them in errors.
pub(super) fn from_bytes(
    b: &mut Builder,
    role: &str,
    values: Value,
    [scale, zero_point]: [Option<Value>; 2],
    FromEnd(along): FromEnd,
) -> Result<Value> {
    let info = b.info(values)?.clone();
    require!(
        info.dtype().size() == 1 && bounds(info.dtype()).is_some(),
        "{role} must be bytes, not {info}"
    );
    check_zero_point(b, zero_point, info.dtype())?;
    let along = along.filter(|&back| back < info.rank());
    let zero_point = unless_zero(b, zero_point)?;
    let [scale, zero_point] = [scale, zero_point].map(|numbers| {
        let Some(numbers) = numbers else { return Ok(None) };
        let given = b.info(numbers)?.clone();
        let wanted = |back: usize, rank: usize| {
            let size = |dim: usize| {
                if dim + back + 1 == rank || dim + 2 < rank && back < 2 {
                    info.sizes()[dim + info.rank() - rank].clone()
                } else {
                    Size::from(1)
                }
            };
            Vec::from_iter((0..rank).map(size))
        };
        match along {
            _ if given.elements() == 1 => b.reshape(numbers, []),
            Some(back) if sizes_agree(&given.sizes(), &wanted(back, back + 1)[..1]) => {
                b.reshape_dims(numbers, 1..1, &vec![1; back])
            }
            Some(back) if back < 2 && sizes_agree(&given.sizes(), &wanted(back, info.rank())) => {
                Ok(numbers)
            }
            _ => Err(crate::Error::invalid(format_args!(
                "a scale or a zero point of {role}, which is {info}, is {given}; give one number{}",
                along.map_or(String::new(), |back| format!(
                    ", or one for each position of dimension {}",
                    info.rank() - 1 - back
                ))
            ))),
        }
        .map(Some)
    });
    b.dequantise(values, zero_point?, scale?)
}

/// `x` as `u8` over its own range, with the scale and the zero point.
pub(super) fn dynamically(b: &mut Builder, x: Value) -> Result<[Value; 3]> {
    let rank = b.info(x)?.rank();
    // The rows hold all that varies. An image is left as it is, to be read in the order of its memory.
    let fixed = b.sizes(x)?.iter().rev().take_while(|size| !size.varies()).count();
    let matrix = match fixed < rank {
        true => b
            .flatten_dims(x, rank - fixed..rank)
            .and_then(|it| b.flatten_dims(it, 0..rank - fixed))?,
        false => x,
    };
    let range = b.apply_one(ValueRange, &[matrix])?;
    let [low, high] =
        [0, 1].map(|end| b.slice(range, 0, end..end + 1).and_then(|it| b.reshape(it, [])));
    let (low, high, one) = (low?, high?, b.scalar(DType::F32, 1)?);
    let scale = b.sub(high, low).and_then(|width| b.with_number(BinaryOp::Div, width, 255))?;
    let scale = b
        .with_number(BinaryOp::Equal, scale, 0)
        .and_then(|is_flat| b.select(is_flat, one, scale))?;
    let zero_point = b.unary(UnaryOp::Neg, low).and_then(|it| to_bytes(b, it, scale, None))?;
    Ok([to_bytes(b, x, scale, Some(zero_point))?, scale, zero_point])
}
