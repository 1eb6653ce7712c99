//! Attention over packed sequences in ONNX's terms: pad them, attend, and pack the result.

use tilegraph::DType;

use super::{Export, Wire, Writer};
use crate::Result;
use crate::error::require;
use crate::ops::attention::Attention;

impl Export for Attention {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(vec![attention(w, self)?])
    }
}

/// The sequences of the queries, or those of the keys.
#[derive(Clone, Copy)]
struct Sequences {
    /// `[sequences, 1]`, as are the lengths.
    offsets: Wire,
    lengths: Wire,
    tokens: usize,
    /// The length that each is padded to.
    padded: usize,
}

fn attention(w: &mut Writer<'_>, op: &Attention) -> Result<Wire> {
    require!(
        !op.erases && op.rules == <_>::default(),
        "a pass made it; save the graph that the builder or the model made"
    );
    let (inputs, y) = (w.all_inputs(), w.output_info(0)?);
    let (count, heads, dtype) = (w.input_info(3)?.len(), y.shape()[1], y.dtype());
    require!(count > 0 && !y.is_empty() && !w.input_info(1)?.is_empty(), "it has no tokens");
    require!(
        w.input_info(1)?.dtype() == dtype,
        "its keys have another type than its queries; cast them"
    );
    let queries = sequences(w, op, 0, 3)?;
    let keys = sequences(w, op, 1, if op.cross { 5 } else { 3 })?;
    let [q, k, v] = [(0, queries), (1, keys), (2, keys)].map(|(i, side)| pad(w, inputs[i], side));

    let (zero, never) = (w.scalar(dtype, 0)?, w.scalar(dtype, f64::NEG_INFINITY)?);
    let key_positions = w.range(keys.padded)?;
    let allowed = w.apply("Less", &[key_positions, keys.lengths]);
    let mut allowed = w.reshape(allowed, &[count, 1, 1, keys.padded]);
    if op.causal {
        let positions = w.range(queries.padded)?;
        let positions = w.reshape(positions, &[queries.padded, 1]);
        let mut distances = w.apply("Sub", &[positions, key_positions]);
        if op.from_end {
            let cached = w.apply("Sub", &[keys.lengths, queries.lengths]);
            let cached = w.reshape(cached, &[count, 1, 1, 1]);
            distances = w.apply("Add", &[distances, cached]);
        }
        let window = op.window.map(|keys| ("Less", keys.min(i64::MAX as usize) as i64));
        for (comparison, limit) in [("GreaterOrEqual", 0)].into_iter().chain(window) {
            let limit = w.scalar(DType::I64, limit)?;
            let is_near = w.apply(comparison, &[distances, limit]);
            allowed = w.apply("And", &[allowed, is_near]);
        }
    }
    let added = match op.mask_input() {
        None => zero,
        Some(input) => {
            let mask = w.cast(inputs[input], dtype);
            let mask = w.expand(mask, &[1; 4]);
            let [starts, axes] = [[0, 0], [2, 3]].map(|list| w.sizes(&list));
            let ends = w.sizes(&[queries.padded, keys.padded]);
            w.apply("Slice", &[mask, starts, ends, axes])
        }
    };
    let mask = w.apply("Where", &[allowed, added, never]);
    let mask = w.expand(mask, &[count, heads, queries.padded, keys.padded]);
    let attended =
        w.node("Attention", &[q?, k?, v?, mask]).float("scale", op.scale as f32).output();

    // Runtimes differ on a query that may see no key.
    let greatest = w.reduce("ReduceMax", mask, &[3]);
    let sees = w.apply("Greater", &[greatest, never]);
    let sees = w.reshape(sees, &[count, heads, queries.padded, 1]);
    let attended = w.apply("Where", &[sees, attended, zero]);
    let attended = w.permute(attended, &[0, 2, 1, 3]);
    let rows = w.reshape(attended, &[count * queries.padded, heads, y.shape()[2]]);
    pack(w, rows, queries, count, zero)
}

/// The sequences of input `operand`, whose offsets and lengths are the inputs from `first`.
fn sequences(
    w: &mut Writer<'_>,
    op: &Attention,
    operand: usize,
    first: usize,
) -> Result<Sequences> {
    let (count, tokens) = (w.input_info(first)?.len(), w.input_info(operand)?.shape()[0]);
    let [offsets, lengths] = [first, first + 1].map(|input| {
        let wide = w.cast(w.all_inputs()[input], DType::I64);
        w.reshape(wide, &[count, 1])
    });
    // No sequence is longer than a mask that does not broadcast.
    let mask = op.mask_input().map(|input| w.input_info(input)).transpose()?;
    let masked = mask.and_then(|mask| mask.shape().iter().copied().nth_back(1 - operand));
    let bounds = op.max_length.into_iter().chain(masked.filter(|&size| size != 1));
    Ok(Sequences { offsets, lengths, tokens, padded: bounds.fold(tokens, usize::min).max(1) })
}

/// `[tokens, heads, size]` as `[sequences, heads, padded, size]`. Padding repeats the last token,
/// since one that is in no sequence may hold anything.
fn pad(w: &mut Writer<'_>, x: Wire, side: Sequences) -> Result<Wire> {
    let [zero, one, top] = [0, 1, side.tokens as i64 - 1].map(|n| w.scalar(DType::I64, n));
    let (positions, last) = (w.range(side.padded)?, w.apply("Sub", &[side.lengths, one?]));
    let positions = w.apply("Min", &[positions, last]);
    let tokens = w.apply("Add", &[positions, side.offsets]);
    let tokens = w.apply("Clip", &[tokens, zero?, top?]);
    let padded = w.apply("Gather", &[x, tokens]);
    Ok(w.permute(padded, &[0, 2, 1, 3]))
}

/// Gives each token its row of `[sequences * padded, heads, size]`, or zeros if it has none.
fn pack(w: &mut Writer<'_>, rows: Wire, side: Sequences, count: usize, zero: Wire) -> Result<Wire> {
    let (tokens, first_row) = (w.range(side.tokens)?, w.scalar(DType::I64, 0)?);
    let positions = w.apply("Sub", &[tokens, side.offsets]);
    let started = w.apply("GreaterOrEqual", &[positions, first_row]);
    let unfinished = w.apply("Less", &[positions, side.lengths]);
    let inside = w.apply("And", &[started, unfinished]);

    let (numbers, padded) = (w.range(count)?, w.scalar(DType::I64, side.padded as i64)?);
    let starts = w.apply("Mul", &[numbers, padded]);
    let starts = w.reshape(starts, &[count, 1]);
    let (candidates, none) = (w.apply("Add", &[starts, positions]), w.scalar(DType::I64, -1)?);
    let candidates = w.apply("Where", &[inside, candidates, none]);
    let row = w.reduce("ReduceMax", candidates, &[0]);

    let (packed, live) = (w.apply("Gather", &[rows, row]), w.apply("Greater", &[row, none]));
    let live = w.reshape(live, &[side.tokens, 1, 1]);
    Ok(w.apply("Where", &[live, packed, zero]))
}
