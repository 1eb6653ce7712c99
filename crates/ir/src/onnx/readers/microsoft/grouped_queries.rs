//! GroupQueryAttention, in which each sequence says how much of its cache is in use.

use super::super::attention::Rotation;
use super::attention::{biased, by_head, keys_ahead, masked, mixed, scores};
use super::{require_absent, require_defaults, several};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::pad::Padding;
use crate::{BinaryOp, Builder, DType, Result, Size, UnaryOp, Value};

pub(in crate::onnx::readers) const OPERATORS: &[Operator] =
    &[several("GroupQueryAttention", attention)
        .note("Not with sinks, a smooth softmax or a quantised cache. Each run copies the cache. Results at padding differ from onnxruntime's.")
        .without_gradient()];

/// Where the new keys and values go.
struct Cache {
    /// The length of the result.
    room: Size,
    /// How many keys each sequence has already, as `[batch, 1, 1, 1]`. There is none for a first prompt.
    cached: Option<Value>,
}

impl Cache {
    /// Each sequence's cached rows, then its new ones, and then zeros.
    fn extended(&self, b: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
        let (sizes, zero) = (b.sizes(new)?, b.scalar(b.info(new)?.dtype(), 0)?);
        let padded = |b: &mut Builder, x: Value| {
            let missing = &self.room - b.info(x)?.size(2)?;
            if missing == 0 {
                Ok(x)
            } else {
                b.pad(x, 2, [0.into(), missing], Padding::Constant(zero))
            }
        };
        let (Some(past), Some(cached)) = (past, self.cached) else { return padded(b, new) };
        let place = b.range(&self.room).and_then(|it| b.reshape_dims(it, 1..1, &[1]))?;
        let (among_new, mut new) = (b.sub(place, cached)?, new);
        let (is_cached, is_used) = (
            b.with_number(BinaryOp::Less, among_new, 0)?,
            b.with_size(BinaryOp::Less, among_new, &sizes[2])?,
        );
        if sizes[2] != 1 {
            let (first, last) = (b.scalar(DType::I64, 0)?, b.size_value(&sizes[2] - 1)?);
            let rows = b.clamp(among_new, first, last)?;
            let rows =
                b.expand(rows, [&sizes[..2], &[self.room.clone(), sizes[3].clone()]].concat())?;
            new = b.gather_elements(new, rows, 2)?;
        }
        let (past, new) = (padded(b, past)?, b.select(is_used, new, zero)?);
        b.select(is_cached, past, new)
    }
}

/// The queries, the keys and the values, by head.
fn operands(r: &mut Reader<'_>) -> Result<[Value; 3]> {
    let (all, heads, shared) =
        (r.input(0)?, r.attribute::<usize>("num_heads")?, r.attribute::<usize>("kv_num_heads")?);
    if r.optional_input(1).is_some() {
        let [q, k, v] = r.inputs()?;
        return Ok([by_head(r, q, heads)?, by_head(r, k, shared)?, by_head(r, v, shared)?]);
    }
    let all = by_head(r, all, heads.saturating_add(shared.saturating_mul(2)))?;
    let [q, k, v] = [0..heads, heads..heads + shared, heads + shared..heads + 2 * shared]
        .map(|part| r.slice(all, 1, part));
    Ok([q?, k?, v?])
}

fn attention(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    require_absent(r, &[(11, "head_sink"), (12, "k_scale"), (13, "v_scale")])?;
    require_defaults(r, &[("causal", 1), ("qk_output", 0), ("sliding_window_cache", 0)])?;
    require!(r.attribute_or("smooth_softmax", 0i64)? != 1, "its `smooth_softmax` is not supported");
    let ([mut q, mut k, v], pasts, last_keys) =
        (operands(r)?, [3, 4].map(|it| r.optional_input(it)), r.input(5)?);
    require!(
        pasts[0].is_some() == pasts[1].is_some(),
        "past keys and past values must be given together"
    );
    let ([batch, _, length, _], [total]) =
        (&r.sizes(q)?[..], &r.size_list("total_sequence_length", 1, 6)?[..])
    else {
        return Err(crate::Error::invalid("its `total_sequence_length` must be one number"));
    };
    let held = pasts[0].map_or(Ok(0.into()), |past| r.info(past)?.size(2))?;
    require!(
        length.is_at_most(total) && total.is_at_most(&held + length),
        "a `total_sequence_length` of {total} does not suit {length} new keys and a past of {held}"
    );
    // The past may be a buffer with room to spare.
    let mut cache =
        Cache { room: if held.is_at_most(total) { total.clone() } else { held }, cached: None };
    if !total.is_at_most(length) {
        let last_keys =
            r.cast(last_keys, DType::I64).and_then(|it| r.reshape_to(it, [batch.clone()]))?;
        let cached = r.with_size(BinaryOp::Sub, last_keys, &(length - 1))?;
        cache.cached = Some(r.reshape_dims(cached, 1..1, &[1; 3])?);
    }
    let offset = cache.cached.map_or_else(|| r.scalar(DType::I64, 0), Ok)?;

    let (tables, positions) = ([7, 8].map(|it| r.optional_input(it)), r.optional_input(9));
    let interleaved = r.attribute_or("rotary_interleaved", false)?;
    if r.attribute_or("do_rotary", false)? {
        let [Some(cos), Some(sin)] = tables else {
            return Err(crate::Error::invalid("`do_rotary` needs both caches"));
        };
        let counted = r.range(length).and_then(|steps| r.add(offset, steps))?;
        let rank = r.info(counted)?.rank();
        let positions = positions.map_or_else(|| r.flatten_dims(counted, 0..rank - 1), Ok)?;
        let angles = [r.gather(cos, positions, 0)?, r.gather(sin, positions, 0)?];
        let rotation =
            Rotation { head_dim: 1, turned: Some(2 * r.info(cos)?.dim(1)?), interleaved };
        (q, k) = (rotation.apply(r, q, angles)?, rotation.apply(r, k, angles)?);
    }
    let (k, v) = (cache.extended(r, pasts[0], k)?, cache.extended(r, pasts[1], v)?);

    let [used_keys, used_values] = [k, v].map(|it| r.narrow(it, 2, 0, total));
    let (mut scores, cap) = (scores(r, q, used_keys?)?, r.number("softcap", 0.0)?);
    if cap > 0.0 {
        scores = r.with_number(BinaryOp::Div, scores, cap)?;
        scores = r.unary(UnaryOp::Tanh, scores).and_then(|it| r.scale(it, cap))?;
    }
    scores = r.optional_input(10).map_or(Ok(scores), |bias| biased(r, scores, bias))?;
    let (ahead, window) =
        (keys_ahead(r, scores, offset)?, r.attribute_or("local_window_size", -1i64)?);
    let mut is_seen = r.with_number(BinaryOp::LessEqual, ahead, 0)?;
    if window > 0 {
        is_seen = r
            .with_number(BinaryOp::Greater, ahead, -window)
            .and_then(|it| r.binary(BinaryOp::And, is_seen, it))?;
    }
    scores = masked(r, scores, is_seen, f64::NEG_INFINITY)?;
    Ok(vec![mixed(r, scores, used_values?)?, k, v])
}
