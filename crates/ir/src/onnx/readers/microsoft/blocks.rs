//! Matrices and tables that are quantised in blocks.

use super::super::axes::dim_of;
use super::super::quantize::in_blocks;
use super::super::tables::float_type;
use super::{one, require_absent, with_bias};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::quantise::DequantiseBlocks;
use crate::{BinaryOp, Builder, DType, Result, Value};

pub(in crate::onnx::readers) const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", gather)
        .note("As in onnxruntime, an index out of range gives zeros.")
        .without_gradient(),
    one("MatMulNBits", multiply)
        .note("Activations are rounded to bytes only at `accuracy_level` 4. `g_idx` is refused."),
];

fn bits_and_block(r: &Reader<'_>, default_block: Option<usize>) -> Result<[usize; 2]> {
    let bits = r.attribute_or("bits", 4usize)?;
    let block = default_block
        .map_or_else(|| r.attribute("block_size"), |it| r.attribute_or("block_size", it))?;
    require!([2, 4, 8].contains(&bits), "its `bits` is {bits}, but must be 2, 4 or 8");
    require!(
        block.is_power_of_two() && (16..=1 << 20).contains(&block),
        "its `block_size` is {block}, but must be a power of two from 16 to 1048576"
    );
    Ok([bits, block])
}

/// `numbers` in this shape. Older files store them flat.
fn shaped(b: &mut Builder, name: &str, numbers: Value, shape: &[usize]) -> Result<Value> {
    let given = b.info(numbers)?;
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
    let fits = given.shape() == shape || given.rank() == 1 && len == Some(given.len());
    require!(fits, "its input `{name}` is {given}, but must have the shape {shape:?}");
    b.reshape(numbers, shape)
}

fn multiply(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, values, scales], [bits, block]) = (r.inputs()?, bits_and_block(r, None)?);
    let (inner, columns, dtype) =
        (r.attribute::<usize>("K")?, r.attribute::<usize>("N")?, float_type(r, x)?);
    let prepacked = r.attribute_or("weight_prepacked", 0i64)?;
    require!(
        prepacked == 0,
        "its `weight_prepacked` is {prepacked}, so its weights are in a layout for a GPU; quantise the model for a CPU"
    );
    require_absent(r, &[(4, "g_idx")])?;
    let (blocks, may_round) = (inner.div_ceil(block), r.attribute_or("accuracy_level", 0i64)? == 4);
    require!(
        r.info(values)?.dtype() == DType::U8,
        "its input `B` is {}, but must be of type u8",
        r.info(values)?
    );
    let values = shaped(r, "B", values, &[columns, blocks, block * bits / 8])
        .and_then(|it| r.flatten_dims(it, 1..3))?;
    let (_, scales) = (float_type(r, scales)?, shaped(r, "scales", scales, &[columns, blocks])?);
    let zero_points = r.optional_input(3).map(|given| match r.info(given)?.dtype() {
        DType::U8 => {
            let bytes = shaped(r, "zero_points", given, &[columns, (blocks * bits).div_ceil(8)])?;
            r.unpack(bytes, bits).and_then(|all| r.slice(all, 1, 0..blocks))
        }
        _ => float_type(r, given).and_then(|_| shaped(r, "zero_points", given, &[columns, blocks])),
    });
    let (zero_points, bias) = (zero_points.transpose()?, r.optional_input(5));
    let op = DequantiseBlocks { dim: 1, block, len: inner, bits: Some(bits), may_round };
    let weights = in_blocks(r, op, values, scales, zero_points)?;
    let weights = r.cast(weights, dtype).and_then(|it| r.transpose(it))?;
    r.matmul(x, weights).and_then(|y| with_bias(r, y, bias))
}

fn gather(r: &mut Reader<'_>) -> Result<Value> {
    let ([table, indices, scales], [bits, block]) = (r.inputs()?, bits_and_block(r, Some(128))?);
    let (info, dtype) = (r.info(table)?.clone(), float_type(r, scales)?);
    require!(
        matches!(info.dtype(), DType::I4 | DType::U4 | DType::U8),
        "its data must be i4, u4 or u8, not {info}"
    );
    let [along, dim] = [("gather_axis", 0), ("quantize_axis", 1)]
        .map(|(name, default)| dim_of(r.attribute_or(name, default)?, info.rank()));
    let (along, dim, bits) = (along?, dim?, (info.dtype() == DType::U8).then_some(bits));
    require!(
        along != dim,
        "its `gather_axis` and its `quantize_axis` are both {dim}, which is not supported"
    );
    require!(
        bits.is_none() || dim + 1 == info.rank(),
        "bytes must be quantised along their last dimension, not along {dim}"
    );
    let len = info.dim(dim)? * bits.map_or(1, |bits| 8 / bits);
    let shape = info.with_size(dim, len.div_ceil(block));
    let mut operands = vec![table, shaped(r, "scales", scales, shape.shape())?];
    if let Some(zero_points) = r.optional_input(3) {
        let stored = shape.with_size(dim, (shape.dim(dim)? * bits.unwrap_or(8)).div_ceil(8));
        require!(
            r.info(zero_points)?.dtype() == info.dtype(),
            "its zero points must have the type of {info}"
        );
        operands.push(shaped(r, "zero_points", zero_points, stored.shape())?);
    }

    let (rows, indices) = (info.dim(along)? as i64, r.cast(indices, DType::I64)?);
    let (low, high) = (
        r.with_number(BinaryOp::GreaterEqual, indices, -rows)?,
        r.with_number(BinaryOp::Less, indices, rows)?,
    );
    let (is_inside, first) = (r.binary(BinaryOp::And, low, high)?, r.scalar(DType::I64, 0)?);
    let (indices, rank) = (r.select(is_inside, indices, first)?, r.info(indices)?.rank());
    for operand in &mut operands {
        *operand = r.gather(*operand, indices, along)?;
    }
    let is_inside = r.reshape_dims(is_inside, rank..rank, &vec![1; info.rank() - along - 1])?;
    let (scales, zero) = (r.cast(operands[1], DType::F32)?, r.scalar(DType::F32, 0)?);
    operands[1] = r.select(is_inside, scales, zero)?;
    if let (Some(bits), Some(zero_points)) = (bits, operands.get_mut(2)) {
        *zero_points = r.unpack(*zero_points, bits)?;
    }
    let op = DequantiseBlocks {
        dim: if dim > along { dim + rank - 1 } else { dim },
        block,
        len,
        bits,
        may_round: false,
    };
    op.spell_out(r, &operands).and_then(|y| r.cast(y, dtype))
}
