//! The vertex of attention and of its gradients.

use std::ops::Range;

use kernels::internal::{Attention, NanRows, ScoreRules};
use tilegraph::{
    Codelet, CodeletError, DType, Field, SimdLevel, Vertex, VertexInfo, View, ViewMut, with_element,
};

use super::sequences::Entry;

/// Which results a vertex writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    /// The output and the log-sum-exp.
    Forward,
    /// The gradient of `q`, and each output's product with its gradient.
    QueryGrad,
    /// The gradients of `k` and `v`.
    KeyGrads,
}

impl Pass {
    /// Whose tokens it writes: 0 for the queries' and 1 for the keys'.
    pub(super) fn side(self) -> usize {
        usize::from(self == Self::KeyGrads)
    }

    pub(super) fn step_name(self) -> &'static str {
        ["", "queries", "keys"][self as usize]
    }
}

const TABLE: usize = 0;
const WRITTEN: usize = 1;
const K: usize = 3;
const V: usize = 4;
/// After it come the other operands on the queries' side, and last the masks.
const Q: usize = 5;

/// One key head's work on a block of tokens. Its operands are `[tokens, heads, size]`, and its
/// arguments are the first token of the written side, that of the opposite one, and whether this is
/// the block's last stage.
#[derive(Debug)]
pub(super) struct Attend {
    pub(super) pass: Pass,
    pub(super) scale: f64,
    pub(super) causal: bool,
    pub(super) cross: bool,
    pub(super) rules: ScoreRules,
    /// Whether an earlier stage has written the results for other opposite tokens.
    pub(super) resumes: bool,
    /// The most opposite tokens in a sequence.
    pub(super) longest: usize,
    pub(super) query_types: Vec<DType>,
    pub(super) key_types: [DType; 2],
    /// Of the mask, and of the tensor that erases scores.
    pub(super) mask_types: [Option<DType>; 2],
    pub(super) written_types: [DType; 2],
}

/// Some of a sequence's tokens on one side.
struct Span {
    /// Their places in the vertex's fields.
    in_field: Range<usize>,
    /// Their places in the sequence.
    in_sequence: Range<usize>,
}

impl Span {
    const EMPTY: Self = Self { in_field: 0..0, in_sequence: 0..0 };

    /// The tokens of `sequence` that are among those of a `field`, if there are any.
    fn new(sequence: Range<usize>, field: &Range<usize>) -> Option<Self> {
        let (start, end) = (sequence.start.max(field.start), sequence.end.min(field.end));
        let from = |first: usize| start - first..end - first;
        (start < end)
            .then(|| Self { in_field: from(field.start), in_sequence: from(sequence.start) })
    }
}

fn is_last_stage(vertex: &Vertex) -> bool {
    vertex.args()[2] != 0
}

impl Attend {
    /// How many of a vertex's opposite tokens are beyond the diagonal for all its own. They are
    /// read only to see that they can be skipped.
    fn skipped_tokens(&self, vertex: &VertexInfo<'_>) -> usize {
        if self.rules.future.is_none() || self.cross {
            return 0;
        }
        let [own, opposite] = self.sides().map(|field| vertex.shape(field)[0]);
        let [own_start, start] = [0, 1].map(|arg| vertex.args()[arg] as usize);
        let beyond = match self.pass {
            Pass::KeyGrads => own_start.saturating_sub(start),
            _ => (start + opposite).saturating_sub(own_start + own),
        };
        beyond.min(opposite)
    }

    /// The fields that have the written side's tokens, and the opposite side's.
    fn sides(&self) -> [usize; 2] {
        if self.pass == Pass::KeyGrads { [K, Q] } else { [Q, K] }
    }

    /// Computes what some of a sequence's queries and keys add to the results.
    fn attend(
        &self,
        vertex: &Vertex,
        sequence: usize,
        [queries, keys]: [&Span; 2],
        written: &mut [ViewMut; 2],
        scratch: &mut [u8],
    ) -> Result<(), CodeletError> {
        let part = |field, span: &Span, head| -> Result<View, CodeletError> {
            Ok(vertex.view(field)?.slice(0, span.in_field.clone())?.index(1, head)?)
        };
        let (k, v) = (part(K, keys, 0)?, part(V, keys, 0)?);
        let own = if self.pass == Pass::KeyGrads { keys } else { queries };
        for head in 0..vertex.view(Q)?.shape()[1] {
            let operand = |index| part(Q + index, queries, head);
            let mut kernel = Attention::new(vertex.simd(), operand(0)?, k, v, self.scale)?
                .rules(self.rules)
                .accumulate(self.resumes || head > 0)
                .is_last(is_last_stage(vertex));
            if self.causal {
                let [query, key] = [queries, keys].map(|span| span.in_sequence.start as isize);
                kernel = kernel.causal(query - key);
            }
            let mask = |field: usize| -> Result<View, CodeletError> {
                let mut mask = vertex.view(Q + self.query_types.len() + field)?;
                let (rows, columns) = (queries.in_sequence.clone(), keys.in_sequence.clone());
                let shape = [rows.len(), columns.len()];
                let ranges = [sequence..sequence + 1, head..head + 1, rows, columns];
                for (dim, range) in ranges.into_iter().enumerate() {
                    if mask.shape()[dim] != 1 {
                        mask = mask.slice(dim, range)?;
                    }
                }
                Ok(mask.index(0, 0)?.index(0, 0)?.broadcast_to(&shape)?)
            };
            let [adds, erases] = self.mask_types.map(|dtype| dtype.is_some());
            if adds {
                kernel = kernel.mask(mask(0)?)?;
            }
            if erases {
                kernel = kernel.erase(mask(adds.into())?)?;
            }
            let [first, second] = written
                .each_mut()
                .map(|view| view.reborrow().slice(0, own.in_field.clone())?.index(1, 0));
            let saved = || Ok::<_, CodeletError>([operand(1)?, operand(2)?, operand(3)?]);
            match self.pass {
                Pass::Forward => kernel.forward(first?, second?, scratch),
                Pass::QueryGrad => kernel.query_grad(saved()?, [first?, second?], scratch),
                Pass::KeyGrads => kernel.key_grads(saved()?, [first?, second?], scratch),
            }?;
        }
        Ok(())
    }

    /// Gives `tokens` the results of meeting no opposite token, unless they have results already.
    fn blank(
        &self,
        level: SimdLevel,
        written: &mut [ViewMut; 2],
        tokens: Range<usize>,
    ) -> kernels::Result<()> {
        if self.resumes || tokens.is_empty() {
            return Ok(());
        }
        for (index, view) in written.iter_mut().enumerate() {
            let is_log = self.pass == Pass::Forward && index == 1;
            let value = kernels::Scalar::from(if is_log { f64::NEG_INFINITY } else { 0.0 });
            let view = view.reborrow().slice(0, tokens.clone())?;
            with_element!(view.dtype(), T => {
                let value = [value.to_element::<T>()];
                kernels::copy(level, View::new(&value, &[])?.broadcast_to(view.shape())?, view)?
            });
        }
        Ok(())
    }
}

impl Codelet for Attend {
    fn name(&self) -> &str {
        ["Attention", "AttentionQueryGrad", "AttentionKeyGrads"][self.pass as usize]
    }

    fn fields(&self) -> Vec<Field> {
        let (written, saved) = match self.pass {
            Pass::Forward => (["output", "log_sum_exp"], ""),
            Pass::QueryGrad => (["q_grad", "alignment"], "output"),
            Pass::KeyGrads => (["k_grad", "v_grad"], "alignment"),
        };
        let declare = if self.resumes { Field::in_out } else { Field::output };
        let written = written.into_iter().zip(self.written_types).map(|(name, t)| declare(name, t));
        let keys = ["k", "v"].into_iter().zip(self.key_types);
        let queries = ["q", saved, "output_grad", "log_sum_exp"].into_iter();
        let inputs = keys
            .chain(queries.zip(self.query_types.iter().copied()))
            .chain(
                ["mask", "erased"]
                    .into_iter()
                    .zip(self.mask_types)
                    .flat_map(|it| Some(it.0).zip(it.1)),
            )
            .map(|(name, dtype)| Field::input(name, dtype));
        let table = Field::input("sequences", DType::U32);
        [table].into_iter().chain(written.chain(inputs).map(Field::strided)).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let table: &[Entry] = bytemuck::cast_slice(vertex.read::<u32>(TABLE)?);
        let mut written = [vertex.view_mut(WRITTEN)?, vertex.view_mut(WRITTEN + 1)?];
        let scratch = vertex.scratch()?;
        let tokens =
            |arg: usize, len| vertex.args()[arg] as usize..vertex.args()[arg] as usize + len;
        let own = tokens(0, written[0].shape()[0].min(written[1].shape()[0]));
        let others = vertex.view(self.sides()[1])?;
        // With no heads, there is nothing to meet.
        let opposite = tokens(1, if others.shape()[1] == 0 { 0 } else { others.shape()[0] });

        // Only the last stage knows that a query has seen no key, even if it brings that one none.
        let settles = self.pass == Pass::Forward
            && self.rules.nan_rows == NanRows::Kept
            && is_last_stage(vertex);

        let first = table.partition_point(|entry| entry.own().end <= own.start);
        let mut done = 0;
        for entry in table[first..].iter().take_while(|entry| entry.own().start < own.end) {
            let there = Span::new(entry.opposite(), &opposite).or(settles.then_some(Span::EMPTY));
            let (Some(here), Some(there)) = (Span::new(entry.own(), &own), there) else { continue };
            self.blank(vertex.simd(), &mut written, done..here.in_field.start)?;
            let spans = if self.pass == Pass::KeyGrads { [&there, &here] } else { [&here, &there] };
            self.attend(vertex, entry.number(), spans, &mut written, scratch)?;
            done = here.in_field.end;
        }
        Ok(self.blank(vertex.simd(), &mut written, done..own.len())?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let tokens = self.sides().map(|field| vertex.shape(field)[0]);
        let sizes = [K, V].map(|field| vertex.shape(field)[2]);
        Attention::scratch_bytes(vertex.target().simd(), self.key_types[0], tokens, sizes)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, dtype) = (vertex.target(), self.key_types[0]);
        let [own, opposite] = self.sides().map(|field| vertex.shape(field)[0]);
        let (skipped, heads) = (self.skipped_tokens(vertex), vertex.shape(Q)[1]);
        let opposite = (opposite - skipped).min(self.longest + own) * heads;
        let [size, value_size] = [K, V].map(|field| vertex.shape(field)[2]);
        // Products that give a score for each pair of tokens, and those that sum over such pairs.
        let (pairing, mixing): (&[usize], &[usize]) = match self.pass {
            Pass::Forward => (&[size], &[value_size]),
            Pass::QueryGrad => (&[size, value_size], &[size]),
            Pass::KeyGrads => (&[size, value_size], &[size, value_size]),
        };
        let scores = own as f64 * opposite as f64;
        if target.is_host() {
            let lanes = if dtype == DType::F64 { 0.5 } else { target.simd().lanes() as f64 };
            let features: usize = pairing.iter().chain(mixing).sum();
            return 1000 + (scores * (0.6 * features as f64 + 12.0) / lanes) as u64;
        }

        // The written side stays in the matrix unit while the opposite side's rows stream past.
        let (inner, units) = (target.matrix_inner(dtype), target.matrix_units(dtype, DType::F32));
        let fixed = 130 + target.matrix_load_cycles(dtype, DType::F32);
        let product = |depth: usize, rows: usize| {
            let pass = (fixed + target.matrix_row_cycles(dtype) * rows as u64) as f64;
            50.0 + depth.div_ceil(inner) as f64 * (15.0 + own.div_ceil(units) as f64 * pass)
        };
        let products = pairing.iter().map(|&depth| product(depth, opposite));
        let products: f64 =
            products.chain(mixing.iter().map(|&rows| product(opposite, rows))).sum();
        // A scaling, a maximum, a subtraction, an exponential and a sum, all in `f32`.
        let softmax = 9.0 + 1.5 * self.mask_types.iter().flatten().count() as f64;
        // A tile reads eight bytes in a cycle.
        let scan = skipped.min(self.longest) * heads * (size + value_size) * dtype.size() / 8;
        (products + softmax * scores) as u64 + scan as u64
    }
}
