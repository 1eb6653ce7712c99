//! Attention for a few queries and some of their keys, as in decoding from a cache.
//!
//! So few queries would leave most lanes idle, so here the keys lie along the lanes, and each row of
//! scores is one head of one query. All rows meet a key, and then its value, in one product.

use std::ops::Range;

use bytemuck::Zeroable;

use super::band::outside;
use super::streamed::{CHUNK, Pitched, RowReader, mix, pair};
use super::{Band, KERNEL, NanRows, REGISTERS, ScoreRules, check_operand};
use crate::nn::arithmetic::{Arithmetic, Job, Real, computed_in, for_vectors};
use crate::nn::staging::{ALIGNMENT, Scratch, Stager};
use crate::{DType, Error, Result, SimdLevel, View, ViewMut, copy};

/// What some keys contribute to [`Attention`](super::Attention), for all the heads that share them.
///
/// The result for one head of one query is a *part*: the values as its weights mix them, then its
/// maximum score, then the sum of the weights, each of which is `exp(score - maximum)`.
/// [`MergeParts`](super::MergeParts) joins the parts of different keys.
///
/// ```
/// use kernels::internal::FewQueries;
/// use kernels::{DType, SimdLevel, View, ViewMut};
///
/// let (level, qk, v, mut part) = (SimdLevel::detect(), [1.0f32; 2], [2.0f32, 4.0], [0.0f32; 3]);
/// let (q, k) = (View::new(&qk, &[1, 1, 1])?, View::new(&qk, &[2, 1])?);
/// let mut scratch = vec![0; FewQueries::scratch_bytes(level, DType::F32, 1, 2, [1, 1])];
/// FewQueries::new(level, q, k, View::new(&v, &[2, 1])?, 0.5)?
///     .run(ViewMut::new(&mut part, &[1, 1, 3])?, &mut scratch)?;
/// assert_eq!(part, [6.0, 0.5, 2.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct FewQueries<'a> {
    level: SimdLevel,
    /// The type of the arithmetic.
    dtype: DType,
    q: View<'a>,
    k: View<'a>,
    v: View<'a>,
    mask: Option<View<'a>>,
    erased: Option<View<'a>>,
    scale: f64,
    band: Option<Band>,
    rules: ScoreRules,
}

impl<'a> FewQueries<'a> {
    /// The numbers that follow the mixed values in a part.
    pub const STATISTICS: usize = 2;

    /// Attention of `q`, of shape `[queries, heads, size]`, to `k`, `[keys, size]`, and `v`,
    /// `[keys, value_size]`.
    pub fn new(
        level: SimdLevel,
        q: View<'a>,
        k: View<'a>,
        v: View<'a>,
        scale: f64,
    ) -> Result<Self> {
        let dtype = computed_in(KERNEL, q.dtype())?;
        let (&[_, _, size], &[keys, value_size]) = (q.shape(), v.shape()) else {
            let what = "a `q` of rank 3 with a `v` of rank 2";
            return Err(Error::MissingOperand { kernel: KERNEL, what });
        };
        check_operand(dtype, &k, &[keys, size])?;
        check_operand(dtype, &v, &[keys, value_size])?;
        let rules = ScoreRules::default();
        Ok(Self { level, dtype, q, k, v, mask: None, erased: None, scale, band: None, rules })
    }

    /// Sets scores to zero where `erased` is not zero, and then adds `mask`. Each has the shape
    /// `[heads, queries, keys]`.
    pub fn masks(self, mask: Option<View<'a>>, erased: Option<View<'a>>) -> Result<Self> {
        let shape = [self.heads(), self.queries(), self.keys()];
        mask.iter().chain(&erased).try_for_each(|view| check_operand(self.dtype, view, &shape))?;
        Ok(Self { mask, erased, ..self })
    }

    /// What to do with extreme scores.
    pub fn rules(self, rules: ScoreRules) -> Self {
        Self { rules, ..self }
    }

    /// Lets each query see only the keys in `band`, if there is one.
    pub fn causal(self, band: Option<Band>) -> Self {
        Self { band, ..self }
    }

    /// Bytes of scratch that serve any call with at most this product of queries and heads, these
    /// keys and this `[size, value_size]`.
    pub fn scratch_bytes(
        level: SimdLevel,
        dtype: DType,
        rows: usize,
        keys: usize,
        sizes: [usize; 2],
    ) -> usize {
        let buffers = buffer_lens(level, rows, keys, sizes);
        let all = buffers.map(|len| len.saturating_mul(dtype.size().max(4)));
        all.into_iter().fold(0, |sum: usize, it| sum.saturating_add(it).saturating_add(ALIGNMENT))
    }

    /// Writes `parts`, `[queries, heads, value_size + 2]`, which has the type of the arithmetic.
    pub fn run(&self, parts: ViewMut, scratch: &mut [u8]) -> Result<()> {
        let shape = [self.queries(), self.heads(), self.sizes()[1] + Self::STATISTICS];
        check_operand(self.dtype, &parts.as_view(), &shape)?;
        if parts.is_empty() {
            return Ok(());
        }
        Parts { attention: self, parts, scratch }.dispatch::<REGISTERS>(self.level, self.dtype)
    }

    fn queries(&self) -> usize {
        self.q.shape()[0]
    }

    fn heads(&self) -> usize {
        self.q.shape()[1]
    }

    fn keys(&self) -> usize {
        self.v.shape()[0]
    }

    fn sizes(&self) -> [usize; 2] {
        [self.k.shape()[1], self.v.shape()[1]]
    }

    /// The keys that get a score. Hidden keys that have one are not checked for a shortcut, since
    /// the check would read as much memory as the products do.
    fn scored_keys(&self) -> Range<usize> {
        let band = self.band.filter(|_| self.rules.future.is_none());
        band.map_or(0..self.keys(), |band| band.keys_of(&(0..self.queries()), self.keys()))
    }

    /// Turns the products of one head of one query with `keys` into scores.
    #[inline(always)]
    fn score<A: Arithmetic>(
        &self,
        a: A,
        [query, head]: [usize; 2],
        keys: &Range<usize>,
        scores: &mut [A::Scalar],
        reader: &mut RowReader<A::Scalar>,
    ) -> Result<()> {
        let seen = self.band.map_or(keys.clone(), |it| it.keys_of(&(query..query + 1), keys.end));
        let (places, scale) = (seen.start - keys.start..seen.end - keys.start, a.splat(self.scale));
        let visible = &mut scores[places.clone()];
        let line =
            |mask| View::index(mask, 0, head)?.slice(0, query..query + 1)?.slice(1, seen.clone());
        if let Some(erased) = self.erased {
            let zero = A::Scalar::zeroed();
            let erased = reader.read(line(erased)?)?.row(0);
            for (score, &erased) in visible.iter_mut().zip(erased) {
                *score = if erased == zero { *score } else { zero };
            }
        }
        if let Some(mask) = self.mask {
            let mask = reader.read(line(mask)?)?.row(0);
            for_vectors!(A, visible.len(), |at| {
                let (score, mask) = (a.load(&visible[at.clone()]), a.load(&mask[at.clone()]));
                a.store(a.mul_add(score, scale, mask), &mut visible[at]);
            });
        } else {
            for_vectors!(A, visible.len(), |at| {
                a.store(a.load(&visible[at.clone()]) * scale, &mut visible[at]);
            });
        }
        self.rules.raise_to_floor(visible);

        for hidden in outside(&places, keys.len()) {
            let hidden = &mut scores[hidden];
            let Some(future) = self.rules.future else {
                hidden.fill(A::Scalar::from_f64(f64::NEG_INFINITY));
                continue;
            };
            let added = a.splat(future.added);
            for_vectors!(A, hidden.len(), |at| {
                let score = a.mul_add(a.load(&hidden[at.clone()]), scale, added);
                a.store(if future.erased { added } else { score }, &mut hidden[at]);
            });
            self.rules.raise_to_floor(hidden);
        }
        Ok(())
    }
}

/// The lengths of the queries, the scores, the parts, a chunk or a line of a mask, and a 16-bit copy.
fn buffer_lens(level: SimdLevel, rows: usize, keys: usize, sizes: [usize; 2]) -> [usize; 5] {
    let pitch = keys.max(1).checked_next_multiple_of(REGISTERS * level.lanes());
    let lens = [sizes[0], pitch.unwrap_or(keys), sizes[1].saturating_add(FewQueries::STATISTICS)];
    let [q, scores, parts] = lens.map(|len| len.saturating_mul(rows));
    let staged = sizes[0].max(sizes[1]).saturating_mul(keys.min(CHUNK)).max(keys);
    [q, scores, parts, staged, q.max(staged)]
}

struct Parts<'a, 'b> {
    attention: &'a FewQueries<'a>,
    parts: ViewMut<'b>,
    scratch: &'a mut [u8],
}

impl Job for Parts<'_, '_> {
    #[inline(always)]
    fn run<A: Arithmetic>(self, a: A) -> Result<()> {
        let Self { attention, parts, scratch } = self;
        let (level, heads, keys) = (attention.level, attention.heads(), attention.scored_keys());
        let (rows, sizes @ [size, value_size]) = (attention.queries() * heads, attention.sizes());
        let needed = FewQueries::scratch_bytes(level, attention.dtype, rows, keys.len(), sizes);
        let mut scratch = Scratch::new(KERNEL, scratch, needed)?;
        let [q, scores, results, staged, halves] = buffer_lens(level, rows, keys.len(), sizes);
        let [q, scores, results, buffer] =
            [q, scores, results, staged].map(|len| scratch.take::<A::Scalar>(len));
        let stager = Stager { level, halves: scratch.take(halves) };
        let mut reader = RowReader { stager, buffer };
        let [mut scores, mut results] =
            [scores, results].map(|elements| Pitched { pitch: elements.len() / rows, elements });
        let (k, v) = (attention.k.slice(0, keys.clone())?, attention.v.slice(0, keys.clone())?);

        for query in 0..attention.queries() {
            let to = &mut q[query * heads * size..];
            reader.stager.read(attention.q.index(0, query)?, to, size)?;
        }
        pair(a, rows, q, [&k, &v], &mut scores, &mut reader)?;

        results.elements.fill(A::Scalar::zeroed());
        for (row, scores) in scores.elements.chunks_exact_mut(scores.pitch).enumerate() {
            attention.score(a, [row / heads, row % heads], &keys, scores, &mut reader)?;
            scores[keys.len()..].fill(A::Scalar::from_f64(f64::NEG_INFINITY));
            let statistics = weigh(a, scores, attention.rules.nan_rows).map(A::Scalar::from_f64);
            results.elements[row * results.pitch..][value_size..results.pitch]
                .copy_from_slice(&statistics);
        }

        mix(a, rows, &mut scores, &v, &mut results, &mut reader)?;
        copy(level, View::new(results.elements, parts.shape())?, parts)
    }
}

/// Turns whole vectors of scores into weights, and returns their maximum and the weights' sum.
#[inline(always)]
fn weigh<A: Arithmetic>(a: A, scores: &mut [A::Scalar], nan_rows: NanRows) -> [f64; 2] {
    let mut maxima = a.splat(f64::NEG_INFINITY);
    for vector in scores.chunks_exact(A::LEN) {
        maxima = a.raise(maxima, a.load(vector));
    }
    let maximum = a.greatest(maxima);
    let shift = a.splat(if maximum == f64::NEG_INFINITY { 0.0 } else { maximum });
    let mut sums = a.splat(0.0);
    for vector in scores.chunks_exact_mut(A::LEN) {
        let weight = a.exp_of_gap(a.load(vector) - shift);
        sums = sums + weight;
        a.store(weight, vector);
    }
    let sum = a.sum(sums);
    if sum.is_nan() && nan_rows == NanRows::Zeroed {
        // The maximum tells the merge to give the other parts no weight either.
        scores.fill(A::Scalar::zeroed());
        return [f64::INFINITY, 0.0];
    }
    [maximum, sum]
}
