//! Norms with the sum before them.

use super::super::quantised_products::WHOLE;
use super::super::quantize::from_bytes;
use super::{several, with_bias};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::norm::NormKind;
use crate::{DType, ReduceOp, Result, Value};

pub(in crate::onnx::readers) const OPERATORS: &[Operator] = &[
    several("EmbedLayerNormalization", |r| embed(r, false)),
    several("QEmbedLayerNormalization", |r| embed(r, true)).without_gradient(),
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
fn embed(r: &mut Reader<'_>, is_quantised: bool) -> Result<Vec<Value>> {
    // The scales and then the zero points of the five quantised operands follow the mask.
    let mut operand = |index: usize| match r.optional_input(index) {
        Some(bytes) if is_quantised => {
            let numbers = [Some(r.input(index + 6)?), r.optional_input(index + 11)];
            from_bytes(r, "a table", bytes, numbers, WHOLE).map(Some)
        }
        given => Ok(given),
    };
    let (Some(words), Some(places), by_segment, Some(scale), Some(shift)) =
        (operand(2)?, operand(3)?, operand(4)?, operand(5)?, operand(6)?)
    else {
        return Err(crate::Error::invalid(
            "it needs tables of words and of positions, a scale and a shift",
        ));
    };
    let ids = r.input(0)?;
    let (sizes, epsilon) = (r.sizes(ids)?, r.number("epsilon", 1e-12)?);
    require!(sizes.len() == 2, "its ids must be [batch, length], not {sizes:?}");
    // It says only whether there is a mask.
    r.attribute_or("mask_index_type", 0i64)?;
    let positions =
        r.optional_input(8).filter(|_| !is_quantised).map_or_else(|| r.range(&sizes[1]), Ok)?;
    r.check_known_indices(places, positions, 0)?;
    let (mut sum, by_place) = (r.gather(words, ids, 0)?, r.gather(places, positions, 0)?);
    sum = r.add(sum, by_place)?;
    match [r.optional_input(1), by_segment] {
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
