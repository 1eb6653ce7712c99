//! Norms with the sum before them.

use super::{several, with_bias};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::norm::NormKind;
use crate::{DType, ReduceOp, Result, Value};

pub(in crate::onnx::readers) const OPERATORS: &[Operator] = &[
    several("EmbedLayerNormalization", embed),
    several("SkipLayerNormalization", |r| skip(r, true)),
    several("SkipSimplifiedLayerNormalization", |r| skip(r, false)),
];

/// Gives the result, the two statistics, and the sum.
fn skip(r: &mut Reader<'_>, is_centred: bool) -> Result<Vec<Value>> {
    let ([x, skip, scale], epsilon) = (r.inputs()?, r.number("epsilon", 1e-12)?);
    let (shift, bias) = (
        is_centred.then(|| r.optional_input(3)).flatten(),
        r.optional_input(3 + usize::from(is_centred)),
    );
    // The bias comes first, so that it stays with the product that it follows.
    let sum = with_bias(r, x, bias).and_then(|x| r.add(x, skip))?;
    let last = r.info(sum)?.rank().saturating_sub(1);
    let kind = if is_centred { NormKind::Layer(last) } else { NormKind::Rms(last) };
    let mut outputs = r.norm(kind, sum, Some(scale), shift, epsilon)?;
    for (index, statistic) in outputs.iter_mut().enumerate().skip(1) {
        if r.wants(index) {
            *statistic = r.reshape_dims(*statistic, last..last, &[1])?;
        }
    }
    outputs.push(sum);
    Ok(outputs)
}

/// Gives the result, the length of each sequence, and the sum.
fn embed(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let (ids, words, places, scale, shift) =
        (r.input(0)?, r.input(2)?, r.input(3)?, r.input(5)?, r.input(6)?);
    let (sizes, epsilon) = (r.sizes(ids)?, r.number("epsilon", 1e-12)?);
    require!(sizes.len() == 2, "its ids must be [batch, length], not {sizes:?}");
    // It says only whether there is a mask.
    r.attribute_or("mask_index_type", 0i64)?;
    let positions = r.optional_input(8).map_or_else(|| r.range(&sizes[1]), Ok)?;
    r.check_known_indices(places, positions, 0)?;
    let (mut sum, by_place) = (r.gather(words, ids, 0)?, r.gather(places, positions, 0)?);
    sum = r.add(sum, by_place)?;
    match [r.optional_input(1), r.optional_input(4)] {
        [Some(segments), Some(table)] => {
            sum = r.gather(table, segments, 0).and_then(|it| r.add(sum, it))?
        }
        [segments, table] => {
            require!(
                segments.or(table).is_none(),
                "segment ids and their table must be given together"
            );
        }
    }
    let lengths = match r.optional_input(7) {
        Some(mask) => r.cast(mask, DType::I32).and_then(|it| r.reduce(ReduceOp::Add, it, [1]))?,
        None => r.scalar(DType::I32, 0).and_then(|zero| r.expand(zero, &sizes[..1]))?,
    };
    Ok(vec![r.layer_norm(sum, scale, shift, epsilon)?, lengths, sum])
}
