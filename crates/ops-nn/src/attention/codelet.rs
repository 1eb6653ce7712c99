//! The vertex of attention and of its gradients.

use std::ops::Range;

use kernels::internal::{Attention, NanRows, ScoreRules};
use tilegraph::{
    Codelet, CodeletError, DType, Field, SimdLevel, Vertex, VertexInfo, View, ViewMut, with_element,
};

use super::causality::Causality;
use super::masks::{MaskFields, ScoreBlock};
use super::sequences::{Entry, Span};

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
    pub(super) causal: Option<Causality>,
    pub(super) cross: bool,
    pub(super) rules: ScoreRules,
    pub(super) partials: DType,
    /// Whether an earlier stage has written the results for other opposite tokens.
    pub(super) resumes: bool,
    /// The most opposite tokens in a sequence.
    pub(super) longest: usize,
    pub(super) query_types: Vec<DType>,
    pub(super) key_types: [DType; 2],
    pub(super) masks: MaskFields,
    pub(super) written_types: [DType; 2],
}

/// The output and the log-sum-exp of a token that is in no sequence.
pub(super) const UNATTENDED: [f64; 2] = [0.0, f64::NEG_INFINITY];

/// Sets `tokens` of each of two results to one value.
pub(super) fn fill_tokens(
    level: SimdLevel,
    results: &mut [ViewMut; 2],
    tokens: Range<usize>,
    values: [f64; 2],
) -> kernels::Result<()> {
    if tokens.is_empty() {
        return Ok(());
    }
    for (view, value) in results.iter_mut().zip(values) {
        let view = view.reborrow().slice(0, tokens.clone())?;
        with_element!(view.dtype(), T => {
            let value = [kernels::Scalar::from(value).to_element::<T>()];
            kernels::copy(level, View::new(&value, &[])?.broadcast_to(view.shape())?, view)?
        });
    }
    Ok(())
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
        let key_part = |field, size| match keys.in_field.is_empty() {
            // A field that is wholly dead has lost its other dimensions too.
            true => Ok(vertex.view(field)?.slice(0, 0..0)?.reshape(&[0, size])?),
            false => part(field, keys, 0),
        };
        let (k, v) =
            (key_part(K, vertex.view(Q)?.shape()[2])?, key_part(V, written[0].shape()[2])?);
        let own = if self.pass == Pass::KeyGrads { keys } else { queries };
        let heads = vertex.view(Q)?.shape()[1];
        let block = ScoreBlock::new(sequence, heads, [queries, keys]);
        let band = self.causal.map(|causal| causal.band([queries, keys]));
        let [mask, erased] = self.masks.views(vertex, Q + self.query_types.len(), &block)?;
        for head in 0..heads {
            let operand = |index| part(Q + index, queries, head);
            let mut kernel = Attention::new(vertex.simd(), operand(0)?, k, v, self.scale)?
                .rules(self.rules)
                .causal(band)
                .accumulate(self.resumes || head > 0)
                .is_last(is_last_stage(vertex));
            if let Some(mask) = mask {
                kernel = kernel.mask(mask.index(0, head)?)?;
            }
            if let Some(erased) = erased {
                kernel = kernel.erase(erased.index(0, head)?)?;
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
        if self.resumes {
            return Ok(());
        }
        let is_forward = self.pass == Pass::Forward;
        fill_tokens(level, written, tokens, if is_forward { UNATTENDED } else { [0.0; 2] })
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
            .map(|(name, dtype)| Field::input(name, dtype));
        let table = Field::input("sequences", DType::U32);
        let operands = written.chain(inputs).map(Field::strided);
        [table].into_iter().chain(operands).chain(self.masks.declare()).collect()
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

        let mut done = 0;
        for entry in Entry::meeting(table, own.clone()) {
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
        let (mut skipped, heads) = (self.skipped_tokens(vertex), vertex.shape(Q)[1]);
        let reached = (opposite - skipped).min(self.longest + own);
        let window = self.causal.and_then(|causal| causal.window);
        let seen = window.map_or(reached, |keys| reached.min(keys.saturating_add(own)));
        if self.rules.future.is_some() {
            skipped += reached - seen;
        }
        let opposite = seen * heads;
        let [size, value_size] = [K, V].map(|field| vertex.shape(field)[2]);
        // Products that give a score for each pair of tokens, and those that sum over such pairs.
        let (pairing, mixing): (&[usize], &[usize]) = match self.pass {
            Pass::Forward => (&[size], &[value_size]),
            Pass::QueryGrad => (&[size, value_size], &[size]),
            Pass::KeyGrads => (&[size, value_size], &[size, value_size]),
        };
        let scores = own as f64 * opposite as f64;
        if target.follows_cpu() {
            let lanes = if dtype == DType::F64 { 0.5 } else { target.simd().lanes() as f64 };
            let features: usize = pairing.iter().chain(mixing).sum();
            return 1000 + (scores * (0.6 * features as f64 + 12.0) / lanes) as u64;
        }

        // The written side stays in the matrix unit while the opposite side's rows stream past.
        let (inner, units) =
            (target.matrix_inner(dtype), target.matrix_units(dtype, self.partials));
        let fixed = 130 + target.matrix_load_cycles(dtype, self.partials);
        let product = |depth: usize, rows: usize| {
            let pass = (fixed + target.matrix_row_cycles(dtype) * rows as u64) as f64;
            50.0 + depth.div_ceil(inner) as f64 * (15.0 + own.div_ceil(units) as f64 * pass)
        };
        let products = pairing.iter().map(|&depth| product(depth, opposite));
        let products: f64 =
            products.chain(mixing.iter().map(|&rows| product(opposite, rows))).sum();
        // A scaling, a maximum, a subtraction, an exponential and a sum, all in `f32`.
        let softmax = 9.0 + 1.5 * self.masks.count() as f64;
        // A tile reads eight bytes in a cycle.
        let scan = skipped.min(self.longest) * heads * (size + value_size) * dtype.size() / 8;
        (products + target.vector_cycles(softmax * scores + scan as f64)) as u64
    }

    /// Each score and its use count once, as if none were computed again.
    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        let [own, opposite] = self.sides().map(|field| vertex.shape(field)[0]);
        let scores =
            own * (opposite - self.skipped_tokens(vertex)).min(self.longest) * vertex.shape(Q)[1];
        Some((
            scores.saturating_mul(vertex.shape(K)[2] + vertex.shape(V)[2]) as u64,
            self.key_types[0],
        ))
    }
}
