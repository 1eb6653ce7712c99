//! Which tokens of a batch are real, going by its masks.

use std::ops::Range;

use formats::Array;

use crate::Result;
use crate::compile::passes::pack::{Marks, TOKEN_TABLES};

/// A key whose score is lowered by this much has no weight in any float type. The least that
/// exporters use is 10,000.
const HIDING: f32 = 5000.0;

/// A token that sees itself this much less was meant as padding, but cannot safely be left out.
const FAINT: f32 = 50.0;

/// The tokens of one batch that run.
pub(crate) struct Tokens {
    pub(crate) tables: [Vec<i64>; TOKEN_TABLES.len()],
    /// Why that is all of them, although packing is on.
    pub(crate) why_padded: Option<String>,
}

impl Tokens {
    /// From the outputs of the probe, and the `values` of the symbols.
    pub(crate) fn new(marks: &Marks, probed: &[Array], values: &[i64]) -> Result<Self> {
        let [sequences, length] = marks.batch.each_ref().map(|size| size.evaluate(values) as usize);
        let (masks, zero) = probed.split_at(marks.masks);
        let masks = masks.iter().map(|mask| {
            Ok(Mask {
                values: mask.as_slice()?,
                shape: std::array::from_fn(|dim| mask.shape()[dim]),
            })
        });
        let real = marks.real.iter().map(|places| {
            let [start, len] = places.each_ref().map(|size| size.evaluate(values) as usize);
            start..start + len
        });
        let batch = ProbedBatch {
            masks: masks.collect::<Result<_>>()?,
            zero,
            real: real.collect(),
            length,
        };
        let (spans, why_padded) = match (0..sequences).map(|it| batch.real_span(it)).collect() {
            Ok(spans) => (spans, None),
            Err(why) => (vec![0..length; sequences], Some(why)),
        };
        let (mut positions, mut numbers) = (Vec::new(), vec![-1; sequences * length]);
        let [mut offsets, mut lengths, mut starts] = [const { Vec::new() }; 3];
        for (sequence, span) in spans.into_iter().enumerate() {
            offsets.push(positions.len() as i64);
            lengths.push(span.len() as i64);
            starts.push(span.start as i64);
            for position in span.map(|place| sequence * length + place) {
                numbers[position] = positions.len() as i64;
                positions.push(position as i64);
            }
        }
        let count = vec![positions.len() as i64];
        positions.resize(numbers.len(), 0);
        Ok(Self { tables: [count, positions, numbers, offsets, lengths, starts], why_padded })
    }
}

/// Numbers that are added to attention's scores, and broadcast to `[sequences, heads, queries, keys]`.
struct Mask<'a> {
    values: &'a [f32],
    shape: [usize; 4],
}

impl<'a> Mask<'a> {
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

struct ProbedBatch<'a> {
    masks: Vec<Mask<'a>>,
    /// These have a row for each position of the batch, which must be zero for padding.
    zero: &'a [Array],
    /// The places of each sequence that must hold real tokens.
    real: Vec<Range<usize>>,
    length: usize,
}

impl ProbedBatch<'_> {
    /// The real tokens of a sequence, or why the others cannot be left out.
    fn real_span(&self, sequence: usize) -> Result<Range<usize>, String> {
        let (masks, length) = (&self.masks, self.length);
        let refuse = |problem: &str| Err(format!("in sequence {sequence}, {problem}"));
        let is_real = |place: &usize| {
            let shows =
                |m: &Mask<'_>| (0..m.shape[1]).all(|h| m.own_key(sequence, h, *place) > -HIDING);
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
        if let Some(read) = self.real.iter().find(|read| read.start < first || read.end > span.end)
        {
            return refuse(&format!(
                "the model reads positions {read:?}, but only {span:?} are real"
            ));
        }
        for padding in [0..first, span.end..length] {
            if !masks.iter().all(|mask| mask.hides(sequence, &span, &padding)) {
                return refuse("the mask lets real tokens see the padding");
            }
            for factor in self.zero {
                let row = factor.as_bytes().len() / factor.shape()[0];
                let rows = &factor.as_bytes()[(sequence * length + padding.start) * row..];
                if rows[..padding.len() * row].iter().any(|&byte| byte != 0) {
                    return refuse("the model gives weight to the values of padded positions");
                }
            }
        }
        Ok(span)
    }
}
