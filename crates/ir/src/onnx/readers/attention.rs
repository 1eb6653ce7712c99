//! ONNX's operators on attention heads, spelled out. A later pass recognises the attention.

use ops_elementwise::{BinaryOp, UnaryOp};
use tilegraph::DType;

use crate::error::require;
use crate::graph::info::{broadcast_sizes, sizes_agree};
use crate::onnx::{Operator, Reader};
use crate::ops::pad::Padding;
use crate::{Builder, Error, Result, Size, Value, ValueInfo};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("Attention", 23, attention).note(
        "As specified for opset 25: the soft cap comes before the mask, a causal mask ends at the \
         last key of a cache, and a query that sees no key gives zeros.",
    ),
    Operator::new("RotaryEmbedding", 23, rotary_embedding),
];

/// Splits the last dimension of `[batch, length, width]` into heads.
pub(super) fn split_heads(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    let width = b.info(x)?.dim(2)?;
    require!(heads > 0 && width.is_multiple_of(heads), "a width of {width} is not {heads} heads");
    b.reshape_dims(x, 2..3, &[heads, width / heads])
}

/// Input `index` as `[batch, heads, length, size]`.
fn operand(r: &mut Reader<'_>, index: usize, attribute: &str) -> Result<Value> {
    let x = r.input(index)?;
    let (info, rank) = (r.info(x)?.clone(), r.info(r.input(0)?)?.rank());
    let suits = info.rank() == rank && (3..=4).contains(&rank) && info.dtype().is_float();
    require!(suits, "Q, K and V must be floats, all of rank 3 or all of rank 4, but one is {info}");
    if rank == 4 {
        let stated = r.optional_attribute::<usize>(attribute)?;
        require!(
            stated.is_none_or(|n| info.size(1).is_ok_and(|heads| heads.equals(n))),
            "`{attribute}` contradicts {info}"
        );
        return Ok(x);
    }
    let heads = r.attribute(attribute)?;
    split_heads(r, x, heads).and_then(|x| r.permute(x, [0, 2, 1, 3]))
}

/// What is added to the scores.
struct Bias {
    value: Value,
    /// Whether some query may see no key at all.
    may_blind: bool,
}

/// Joins the mask, the causal limit, the window and the lengths. `past` counts the cached keys.
fn bias(r: &mut Reader<'_>, scores: &ValueInfo, past: Option<Size>) -> Result<Option<Bias>> {
    let [batch, _, queries, keys] = &scores.sizes()[..] else { unreachable!("scores have rank 4") };
    let dtype = scores.dtype();
    let (zero, hidden) = (r.scalar(dtype, 0)?, r.scalar(dtype, f64::NEG_INFINITY)?);
    let mut value = None;
    if let Some(mask) = r.optional_input(3) {
        let (info, is_bool) = (r.info(mask)?.clone(), r.info(mask)?.dtype() == DType::Bool);
        let mut mask = if is_bool { r.select(mask, zero, hidden)? } else { r.cast(mask, dtype)? };
        if let Some(len) = info.sizes().last()
            && (*len == 1 || len.current() != keys.current())
            && !keys.is_at_most(len)
            && (*len != 1 || r.opset() >= 24)
        {
            mask =
                r.pad(mask, info.rank() - 1, [0.into(), keys - len], Padding::Constant(hidden))?;
        }
        let fits = broadcast_sizes(&[scores, r.info(mask)?])
            .is_ok_and(|it| sizes_agree(&it, &scores.sizes()));
        require!(fits, "the mask {info} does not broadcast to the scores {scores}");
        value = Some(mask);
    }

    let lengths = if r.opset() < 24 { None } else { r.optional_input(6) };
    let window = |name| -> Result<Option<i64>> {
        let size = if r.opset() < 25 { -1 } else { r.attribute_or(name, -1i64)? };
        require!(size >= -1, "`{name}` must be -1 or more, not {size}");
        Ok((size >= 0).then_some(size))
    };
    let (left, right) = (window("left_window_size")?, window("right_window_size")?);
    let right = if r.flag("is_causal", 23, false)? { Some(0) } else { right };
    let may_blind = value.is_some() || lengths.is_some() || left.is_some();

    let (key, mut limits) = (r.range(keys)?, Vec::new());
    let mut offset = r.size_value(past.clone().unwrap_or(0.into()))?;
    if let Some(lengths) = lengths {
        require!(past.is_none(), "`nonpad_kv_seqlen` cannot be given with past keys");
        let lengths = r.cast(lengths, DType::I64).and_then(|n| r.reshape_to(n, [batch.clone()]))?;
        let lengths = r.reshape_dims(lengths, 1..1, &[1; 3])?;
        limits.push(r.binary(BinaryOp::Less, key, lengths)?);
        offset = r.with_size(BinaryOp::Sub, lengths, queries)?;
    }
    if left.or(right).is_some() {
        let query = r.range(queries).and_then(|query| r.reshape_dims(query, 1..1, &[1]))?;
        let query = r.add(query, offset)?;
        let ahead = r.sub(key, query)?;
        for (op, bound) in
            [(BinaryOp::GreaterEqual, left.map(|n| -n)), (BinaryOp::LessEqual, right)]
        {
            limits.extend(bound.map(|bound| r.with_number(op, ahead, bound)).transpose()?);
        }
    }
    for limit in limits {
        value = Some(r.select(limit, value.unwrap_or(zero), hidden)?);
    }
    Ok(value.map(|value| Bias { value, may_blind }))
}

fn attention(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let q = operand(r, 0, "q_num_heads")?;
    let (mut k, mut v) = (operand(r, 1, "kv_num_heads")?, operand(r, 2, "kv_num_heads")?);
    let past = match [r.optional_input(4), r.optional_input(5)] {
        [None, None] => None,
        [Some(keys), Some(values)] => {
            (k, v) = (r.concat(&[keys, k], 2)?, r.concat(&[values, v], 2)?);
            Some(r.info(keys)?.size(2)?)
        }
        _ => return Err(Error::invalid("past keys and past values must be given together")),
    };
    let [query, key, value] = [r.sizes(q)?, r.sizes(k)?, r.sizes(v)?];
    let [heads, key_heads, size] = [&query[1], &key[1], &query[3]].map(Size::pin);
    require!(
        query[0].equals(&key[0])
            && sizes_agree(&key[..3], &value[..3])
            && key_heads > 0
            && heads.is_multiple_of(key_heads),
        "queries {query:?}, keys {key:?} and values {value:?} do not suit each other"
    );
    let (dtype, sharing) = (r.info(q)?.dtype(), heads / key_heads);
    let scale = r.optional_attribute::<f32>("scale")?.map(f64::from);
    let scale = scale.unwrap_or((size.max(1) as f64).sqrt().recip());

    // Each operand takes half of the scale, which keeps a 16-bit product in range.
    let root = scale.abs().sqrt();
    let (queries, keys) = (r.scale(q, root.copysign(scale))?, r.upsample(k, 1, sharing)?);
    let keys = r.transpose(keys).and_then(|keys| r.scale(keys, root))?;
    let scores = r.matmul(queries, keys)?;
    let (cap, mut capped) = (r.number("softcap", 0.0)?, scores);
    if cap > 0.0 {
        capped = r.with_number(BinaryOp::Div, scores, cap)?;
        capped = r.unary(UnaryOp::Tanh, capped).and_then(|x| r.scale(x, cap))?;
    }
    let info = r.info(scores)?.clone();
    let bias = bias(r, &info, past)?;
    let biased = bias.as_ref().map_or(Ok(capped), |bias| r.add(capped, bias.value))?;

    let precision = r.attribute_or("softmax_precision", dtype)?;
    // The softmax of a 16-bit type is computed in `f32` in any case.
    let precision =
        if precision == crate::graph::formula::computed_in(dtype) { dtype } else { precision };
    let weights = r.computed_as(precision, biased, |b, x| match bias {
        Some(Bias { may_blind: true, .. }) => b.softmax_or_zeros(x),
        _ => b.softmax(x, 3),
    })?;
    let values = r.cast(v, dtype).and_then(|values| r.upsample(values, 1, sharing))?;
    let mut y = r.matmul(weights, values)?;
    if r.info(r.input(0)?)?.rank() == 3 {
        y = r.permute(y, [0, 2, 1, 3]).and_then(|y| r.flatten_dims(y, 2..4))?;
    }
    let stage = r.attribute_or("qk_matmul_output_mode", 0usize)?;
    require!(stage < 4, "`qk_matmul_output_mode` must be 0 to 3, not {stage}");
    Ok(vec![y, k, v, [scores, capped, biased, weights][stage]])
}

fn rotary_embedding(r: &mut Reader<'_>) -> Result<Value> {
    let [input, cos, sin] = r.inputs()?;
    let (shape, heads) = (r.sizes(input)?, r.attribute_or("num_heads", 0usize)?);
    require!((3..=4).contains(&shape.len()), "its input must have rank 3 or 4, not {shape:?}");
    let (x, head_dim) =
        if shape.len() == 3 { (split_heads(r, input, heads)?, 2) } else { (input, 1) };
    let turned = Some(r.attribute_or("rotary_embedding_dim", 0usize)?).filter(|&n| n > 0);
    let rotation = Rotation { head_dim, turned, interleaved: r.flag("interleaved", 23, false)? };
    let positions = r.optional_input(3);
    let [cos, sin] =
        [cos, sin].map(|cache| positions.map_or(Ok(cache), |ids| r.gather(cache, ids, 0)));
    rotation.apply(r, x, [cos?, sin?]).and_then(|y| r.reshape_to(y, shape))
}

/// How the features of a tensor of rank 4 are turned in pairs.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    /// The dimension of the heads: 1 or 2.
    pub(super) head_dim: usize,
    /// How many leading features are turned, unless all are.
    pub(super) turned: Option<usize>,
    pub(super) interleaved: bool,
}

impl Rotation {
    /// The cosines and the sines are `[batch, length, pairs]`.
    pub(super) fn apply(self, b: &mut Builder, x: Value, angles: [Value; 2]) -> Result<Value> {
        let (size, head_dim) = (b.info(x)?.dim(3)?, self.head_dim);
        let (turned, half) = (self.turned.unwrap_or(size), self.turned.unwrap_or(size) / 2);
        require!(
            turned <= size && turned == 2 * half,
            "it cannot turn {turned} of {size} in pairs"
        );

        // The two members of a pair lie along a dimension of their own.
        let (pair_dim, paired) = if self.interleaved { (4, [half, 2]) } else { (3, [2, half]) };
        let [cos, sin] = angles.map(|angles| {
            let given = b.sizes(angles)?;
            let suits = given.len() == 3 && given[2].equals(half);
            require!(suits, "its caches give {given:?}, not [batch, length, {half}]");
            let angles = b.reshape_dims(angles, head_dim..head_dim, &[1])?;
            b.reshape_dims(angles, pair_dim..pair_dim, &[1])
        });
        let (cos, sin) = (cos?, sin?);
        let pairs = b.slice(x, 3, 0..turned).and_then(|x| b.reshape_dims(x, 3..4, &paired))?;
        let (real, imaginary) = (b.slice(pairs, pair_dim, 0..1)?, b.slice(pairs, pair_dim, 1..2)?);
        let terms =
            [b.mul(cos, real)?, b.mul(sin, imaginary)?, b.mul(sin, real)?, b.mul(cos, imaginary)?];
        let pairs = [b.sub(terms[0], terms[1])?, b.add(terms[2], terms[3])?];
        let y = b.concat(&pairs, pair_dim).and_then(|pairs| b.flatten_dims(pairs, 3..5))?;
        if turned == size {
            return Ok(y);
        }
        b.slice(x, 3, turned..size).and_then(|rest| b.concat(&[y, rest], 3))
    }
}
