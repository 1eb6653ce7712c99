//! What a run's masks say: which tokens are real, and what is left to mask among them.

use std::ops::Range;

use formats::Array;

use crate::Result;
use crate::compile::passes::pack::{Capacity, MaskShape, Wiring};

/// A key whose score is lowered by this much has no weight in any float type. The least that
/// exporters use is 10,000.
const HIDING: f32 = 5000.0;

/// A token that sees itself this much less was meant as padding, but cannot safely be left out.
const FAINT: f32 = 50.0;

/// The places of each sequence that run.
pub(super) type Spans = Vec<Range<usize>>;

/// Numbers that are added to attention's scores, and broadcast to `[sequences, heads, queries, keys]`.
pub(super) struct Mask<'a> {
    values: &'a [f32],
    shape: [usize; 4],
}

impl<'a> Mask<'a> {
    /// The masks among the outputs of the part before the core.
    pub(super) fn all(wiring: &Wiring, before: &'a [Array]) -> Result<Vec<Self>> {
        let mask = |array: &'a Array| {
            Ok(Self { values: array.as_slice()?, shape: std::array::from_fn(|i| array.shape()[i]) })
        };
        wiring.masks.iter().map(|it| mask(&before[it.output])).collect()
    }

    /// The least shape that holds what it says of the tokens that run.
    pub(super) fn least_shape(&self, spans: &Spans, capacity: Capacity) -> MaskShape {
        let (mut matters, mut by_query) = (false, false);
        for (sequence, span) in spans.iter().enumerate() {
            for head in 0..self.shape[1] {
                let first = self.keys(sequence, head, span.start, span);
                matters |= first.iter().any(|&x| x != 0.0);
                let differs = |query| self.keys(sequence, head, query, span) != first;
                by_query = by_query || self.shape[2] > 1 && span.clone().any(differs);
            }
        }
        let by_sequence = self.shape[0] > 1 || spans.iter().any(|span| *span != spans[0]);
        let size = |varies: bool, size: usize| if varies { size } else { 1 };
        (matters || by_query).then_some([
            size(by_sequence, capacity.sequences),
            self.shape[1],
            size(by_query, capacity.length),
            size(self.shape[3] > 1, capacity.length),
        ])
    }

    /// Writes it in its [least shape](Self::least_shape), with places counted from each span's start.
    pub(super) fn write(&self, spans: &Spans, shape: [usize; 4], to: &mut [f32]) {
        let [sequences, heads, queries, keys] = shape;
        for (sequence, span) in spans.iter().enumerate().take(sequences) {
            for head in 0..heads {
                let rows = to[(sequence * heads + head) * queries * keys..].chunks_mut(keys);
                for (query, row) in span.clone().zip(rows).take(queries) {
                    let values = self.keys(sequence, head, query, span);
                    row[..values.len()].copy_from_slice(values);
                }
            }
        }
    }

    /// One number for each of `keys`, or one for them all.
    fn keys(&self, sequence: usize, head: usize, query: usize, keys: &Range<usize>) -> &'a [f32] {
        let [sequences, heads, queries, len] = self.shape;
        let row = (sequence % sequences * heads + head) * queries + query % queries;
        let row = &self.values[row * len..][..len];
        if len == 1 { row } else { &row[keys.clone()] }
    }

    fn own_key(&self, sequence: usize, head: usize, place: usize) -> f32 {
        self.keys(sequence, head, place, &(place..place + 1))[0]
    }

    /// Whether no query in `span` sees a key in `padding`.
    fn hides(&self, sequence: usize, span: &Range<usize>, padding: &Range<usize>) -> bool {
        let hides = |head, query| {
            let limit = self.own_key(sequence, head, query) - HIDING;
            self.keys(sequence, head, query, padding).iter().all(|&x| x <= limit)
        };
        // A row that all queries share needs checking only for the query that sees itself least.
        let rows_hide = |head| {
            let own = |query: &usize| self.own_key(sequence, head, *query);
            match self.shape[2] {
                1 => span
                    .clone()
                    .min_by(|a, b| own(a).total_cmp(&own(b)))
                    .is_some_and(|q| hides(head, q)),
                _ => span.clone().all(|query| hides(head, query)),
            }
        };
        padding.is_empty() || (0..self.shape[1]).all(rows_hide)
    }
}

/// The real tokens of each sequence, or why the others cannot be left out.
pub(super) fn real_spans(
    wiring: &Wiring,
    masks: &[Mask<'_>],
    before: &[Array],
) -> Result<Spans, String> {
    let (needs, length) = (wiring.padding.as_ref()?, wiring.batch.length);
    let masks = masks.iter().zip(&wiring.masks).filter(|(_, output)| output.is_added);
    let masks = Vec::from_iter(masks.map(|(mask, _)| mask));
    let span_of = |sequence: usize| {
        let refuse = |problem: &str| Err(format!("in sequence {sequence}, {problem}"));
        let is_real = |place: &usize| {
            let shows =
                |m: &&Mask<'_>| (0..m.shape[1]).all(|h| m.own_key(sequence, h, *place) > -HIDING);
            masks.iter().all(shows)
        };
        let (Some(first), Some(last)) = ((0..length).find(is_real), (0..length).rfind(is_real))
        else {
            return refuse("the mask hides every token");
        };
        let span = first..last + 1;
        let is_faint = |place: &usize| {
            masks.iter().any(|m| (0..m.shape[1]).all(|h| m.own_key(sequence, h, *place) < -FAINT))
        };
        if let Some(place) = [first, last].into_iter().find(is_faint) {
            return refuse(&format!(
                "the mask lowers position {place} by less than the {HIDING} that would hide it"
            ));
        }
        if let Some(hole) = span.clone().find(|place| !is_real(place)) {
            return refuse(&format!("the mask has a hole at position {hole}"));
        }
        if let Some(read) = needs.real.iter().find(|read| read.start < first || read.end > span.end)
        {
            return refuse(&format!(
                "the model reads positions {read:?}, but only {span:?} are real"
            ));
        }
        for padding in [0..first, span.end..length] {
            if !masks.iter().all(|mask| mask.hides(sequence, &span, &padding)) {
                return refuse("the mask lets real tokens see the padding");
            }
            for factor in &needs.zero {
                let (bytes, mut is_zero) = (before[factor.output].as_bytes(), true);
                let check = |run: Range<usize>| is_zero &= bytes[run].iter().all(|&byte| byte == 0);
                if let Some(layout) = factor.layout {
                    layout.for_each_run(&factor.info, sequence, padding.clone(), check);
                }
                if !is_zero {
                    return refuse("the model gives weight to the values of padded positions");
                }
            }
        }
        Ok(span)
    };
    (0..wiring.batch.sequences).map(span_of).collect()
}
