//! Attention with masks of onnxruntime's kinds, spelled out in forms that a later pass recognises.

use super::super::attention::{Rotation, split_heads};
use super::super::quantised_products::{BY_COLUMN, WHOLE};
use super::super::quantize::from_bytes;
use super::{one, require_absent, require_defaults, several, with_bias};
use crate::error::require;
use crate::graph::info::{broadcast_sizes, sizes_agree};
use crate::onnx::{Operator, Reader};
use crate::{BinaryOp, Builder, DType, Error, Result, Size, Value};

pub(in crate::onnx::readers) const OPERATORS: &[Operator] = &[
    several("Attention", attention).note("Not with `do_rotary`, or a past that shares its buffer."),
    several("MultiHeadAttention", multi_head)
        .note("Not with packed queries, keys and values, or for beam search."),
    several("QAttention", quantised).without_gradient(),
    one("RotaryEmbedding", rotary_embedding),
];

/// `[batch, length, heads × size]` as `[batch, heads, length, size]`.
pub(super) fn by_head(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    require!(b.info(x)?.rank() == 3, "it takes [batch, length, features], not {}", b.info(x)?);
    split_heads(b, x, heads).and_then(|x| b.permute(x, [0, 2, 1, 3]))
}

/// The scaled scores of queries against keys that groups of heads share.
pub(super) fn scores(r: &mut Reader<'_>, q: Value, k: Value) -> Result<Value> {
    let (queries, keys) = (r.info(q)?.clone(), r.info(k)?.clone());
    let suits =
        keys.rank() == 4 && keys.dim(1)? > 0 && queries.dim(1)?.is_multiple_of(keys.dim(1)?);
    require!(suits, "the queries {queries} and the keys {keys} do not suit each other");
    let stated = r.number("scale", 0.0)?;
    let scale = if stated == 0.0 { (queries.dim(3)?.max(1) as f64).sqrt().recip() } else { stated };
    let k = r.upsample(k, 1, queries.dim(1)? / keys.dim(1)?).and_then(|k| r.transpose(k))?;
    r.matmul(q, k).and_then(|scores| r.scale(scores, scale))
}

/// `scores` plus a bias that broadcasts to them.
pub(super) fn biased(b: &mut Builder, scores: Value, bias: Value) -> Result<Value> {
    let (info, given) = (b.info(scores)?, b.info(bias)?);
    let fits = broadcast_sizes(&[info, given]).is_ok_and(|it| sizes_agree(&it, &info.sizes()));
    require!(fits, "the mask or bias {given} does not broadcast to the scores {info}");
    b.add(scores, bias)
}

/// Adds `fill` to the scores wherever `is_seen` does not hold.
pub(super) fn masked(b: &mut Builder, scores: Value, is_seen: Value, fill: f64) -> Result<Value> {
    let dtype = b.info(scores)?.dtype();
    let (zero, fill) = (b.scalar(dtype, 0)?, b.scalar(dtype, fill)?);
    b.select(is_seen, zero, fill).and_then(|bias| biased(b, scores, bias))
}

/// How far each key is ahead of each query, when the first query stands at `offset`.
pub(super) fn keys_ahead(b: &mut Builder, scores: Value, offset: Value) -> Result<Value> {
    let sizes = b.sizes(scores)?;
    let query = b.range(&sizes[2]).and_then(|query| b.reshape_dims(query, 1..1, &[1]))?;
    let (query, key) = (b.add(query, offset)?, b.range(&sizes[3])?);
    b.sub(key, query)
}

/// The values as the softmax of `scores` mixes them, as `[batch, length, features]`.
pub(super) fn mixed(b: &mut Builder, scores: Value, v: Value) -> Result<Value> {
    let sharing = b.info(scores)?.dim(1)? / b.info(v)?.dim(1)?.max(1);
    let (weights, v) = (b.softmax(scores, 3)?, b.upsample(v, 1, sharing)?);
    b.matmul(weights, v)
        .and_then(|y| b.permute(y, [0, 2, 1, 3]))
        .and_then(|y| b.flatten_dims(y, 2..4))
}

/// Attention of operands that are by head, under a padding mask and a bias. `past` counts the cached keys.
fn attend(
    r: &mut Reader<'_>,
    [q, k, v]: [Value; 3],
    [mask, bias]: [Option<Value>; 2],
    past: Size,
) -> Result<Value> {
    let (mut scores, fill) = (scores(r, q, k)?, r.number("mask_filter_value", -10_000.0)?);
    let [batch, _, _, keys] = &r.sizes(scores)?[..] else { unreachable!("scores have rank 4") };
    if let Some(mask) = mask {
        let (given, mask) = (r.info(mask)?.clone(), r.cast(mask, DType::I64)?);
        let is_seen = match &given.sizes()[..] {
            [lengths] if lengths.equals(batch) => {
                let (key, lengths) = (r.range(keys)?, r.reshape_dims(mask, 1..1, &[1; 3])?);
                r.binary(BinaryOp::Less, key, lengths)?
            }
            [_, _] | [_, _, _] => {
                let mask = r.reshape_dims(mask, 1..1, &[1; 2][given.rank() - 2..])?;
                r.with_number(BinaryOp::Greater, mask, 0)?
            }
            _ => {
                return Err(Error::invalid(format_args!(
                    "its mask is {given}, but must be a length for each of {batch} sequences, or [batch, keys], or [batch, queries, keys]"
                )));
            }
        };
        scores = masked(r, scores, is_seen, fill)?;
    }
    scores = bias.map_or(Ok(scores), |bias| biased(r, scores, bias))?;
    if r.attribute_or("unidirectional", false)? {
        let ahead = r.size_value(past).and_then(|offset| keys_ahead(r, scores, offset))?;
        scores = r
            .with_number(BinaryOp::LessEqual, ahead, 0)
            .and_then(|it| masked(r, scores, it, f64::NEG_INFINITY))?;
    }
    mixed(r, scores, v)
}

/// Attention of the joint projection, with any past as `[2, batch, heads, length, size]`.
fn of_projection(
    r: &mut Reader<'_>,
    all: Value,
    masks: [Option<Value>; 2],
    past: Option<Value>,
) -> Result<Vec<Value>> {
    require_defaults(r, &[("do_rotary", 0), ("past_present_share_buffer", 0)])?;
    r.attribute_or("rotary_embedding_dim", 0i64)?;
    let (heads, width) = (r.attribute::<usize>("num_heads")?, r.info(all)?.dim(2)?);
    let even = [width as i64 / 3; 3];
    let widths = r
        .attribute_or::<&[i64]>("qkv_hidden_sizes", &[])
        .map(|it| if it.is_empty() { &even } else { it })?
        .to_vec();
    let fits = widths.len() == 3
        && widths.iter().all(|it| (0..=width as i64).contains(it))
        && widths.iter().sum::<i64>() == width as i64;
    require!(
        fits,
        "a projection of {width} features is not queries, keys and values of {widths:?}"
    );
    let mut end = 0;
    let [q, k, v] = [0, 1, 2].map(|part| {
        end += widths[part] as usize;
        r.slice(all, 2, end - widths[part] as usize..end).and_then(|x| by_head(r, x, heads))
    });
    let (mut operands, mut cached) = ([q?, k?, v?], Size::from(0));
    if let Some(past) = past {
        require!(
            r.info(past)?.rank() == 5,
            "its past is {}, but must be [2, batch, heads, length, size]",
            r.info(past)?
        );
        cached = r.info(past)?.size(3)?;
        for (part, new) in operands[1..].iter_mut().enumerate() {
            let old = r.slice(past, 0, part..part + 1).and_then(|it| r.flatten_dims(it, 0..2))?;
            *new = r.concat(&[old, *new], 2)?;
        }
    }
    let mut outputs = vec![attend(r, operands, masks, cached)?];
    if r.wants(1) {
        let stacked =
            [r.reshape_dims(operands[1], 0..0, &[1])?, r.reshape_dims(operands[2], 0..0, &[1])?];
        outputs.push(r.concat(&stacked, 0)?);
    }
    Ok(outputs)
}

fn attention(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let ([x, weights], [bias, mask, past, scores_bias]) =
        (r.inputs()?, [2, 3, 4, 5].map(|it| r.optional_input(it)));
    require_absent(r, &[(6, "past_sequence_length")])?;
    let all = r.matmul(x, weights).and_then(|y| with_bias(r, y, bias))?;
    of_projection(r, all, [mask, scores_bias], past)
}

fn quantised(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let ([x, weights, bias, of_x, of_weights], [mask, x_zero, weights_zero, past]) =
        (r.inputs()?, [5, 6, 7, 8].map(|it| r.optional_input(it)));
    let x = from_bytes(r, "the input", x, [Some(of_x), x_zero], WHOLE)?;
    let weights =
        from_bytes(r, "the weights", weights, [Some(of_weights), weights_zero], BY_COLUMN)?;
    let dtype = r.info(bias)?.dtype();
    let all = r
        .matmul(x, weights)
        .and_then(|y| r.cast(y, dtype))
        .and_then(|y| with_bias(r, y, Some(bias)))?;
    of_projection(r, all, [mask, None], past)
}

fn multi_head(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    require_absent(r, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let (mut operands, heads, mut end) = (r.inputs::<3>()?, r.attribute::<usize>("num_heads")?, 0);
    for operand in &mut operands {
        // Keys and values that are by head already have had their bias.
        if r.info(*operand)?.rank() == 4 && end > 0 {
            continue;
        }
        let start = end;
        end += r.info(*operand)?.dim(2)?;
        let bias = r.optional_input(3).map(|all| r.slice(all, 0, start..end)).transpose()?;
        *operand = with_bias(r, *operand, bias).and_then(|x| by_head(r, x, heads))?;
    }
    let mut cached = Size::from(0);
    match [r.optional_input(6), r.optional_input(7)] {
        [Some(keys), Some(values)] => {
            cached = r.info(keys)?.size(2)?;
            (operands[1], operands[2]) =
                (r.concat(&[keys, operands[1]], 2)?, r.concat(&[values, operands[2]], 2)?);
        }
        [keys, values] => {
            require!(keys.or(values).is_none(), "past keys and past values must be given together");
        }
    }
    let masks = [r.optional_input(4), r.optional_input(5)];
    Ok(vec![attend(r, operands, masks, cached)?, operands[1], operands[2]])
}

fn rotary_embedding(r: &mut Reader<'_>) -> Result<Value> {
    let ([input, mut positions, cos, sin], mut heads) =
        (r.inputs()?, r.attribute_or("num_heads", 0usize)?);
    require_defaults(r, &[("is_packed_batching", 0)])?;
    // The CPU's kernel in onnxruntime ignores it too.
    r.number("scale", 1.0)?;
    let (shape, pairs) = (r.sizes(input)?, r.info(cos)?.dim(1)?);
    require!(
        (3..=4).contains(&shape.len()) && pairs > 0,
        "it takes an input of rank 3 or 4 and caches that are not empty"
    );
    let turned = Some(r.attribute_or("rotary_embedding_dim", 0usize)?).filter(|&it| it > 0);
    let (x, head_dim) = if shape.len() == 3 {
        heads = if heads == 0 { shape[2].pin() / (2 * pairs) } else { heads };
        (split_heads(r, input, heads)?, 2)
    } else {
        (input, 1)
    };
    // One position alone is that of the first token.
    if r.info(positions)?.elements() == 1 {
        let (first, steps) = (r.reshape(positions, [1, 1])?, r.range(&shape[3 - head_dim])?);
        positions = r.cast(first, DType::I64).and_then(|first| r.add(first, steps))?;
    }
    let rotation =
        Rotation { head_dim, turned, interleaved: r.attribute_or("interleaved", false)? };
    let half = turned.unwrap_or(r.info(x)?.dim(3)?) / 2;
    let [cos, sin] = [cos, sin].map(|cache| {
        r.gather(cache, positions, 0).and_then(|it| r.slice(it, 2, 0..half.min(pairs)))
    });
    rotation.apply(r, x, [cos?, sin?]).and_then(|y| r.reshape_to(y, shape))
}
