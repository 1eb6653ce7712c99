//! The scratch of attention, and the steps that all its passes share.

use std::ops::Range;

use super::band::outside;
use super::{Attention, KERNEL, REGISTERS};
use crate::nn::arithmetic::{Arithmetic, Real};
use crate::nn::staging::{ALIGNMENT, Scratch, Stager};
use crate::{DType, Gemm, Result, SimdLevel, View, ViewMut};

/// The most tokens across a block of scores.
pub(super) const LANES: usize = 64;
/// The most tokens down it: whole tiles of the product, and within the first-level cache.
pub(super) const ROWS: usize = 96;

/// Cuts `range` at every `size` from its start.
pub(super) fn cut(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Whose results are written, and so lie along the lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// The largest block of a call.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    level: SimdLevel,
    lanes: usize,
    rows: usize,
    features: [usize; 2],
}

impl Sizes {
    pub(super) fn new(level: SimdLevel, [lanes, rows]: [usize; 2], features: [usize; 2]) -> Self {
        let lanes = lanes.clamp(1, LANES).next_multiple_of(REGISTERS * level.lanes());
        Self { level, lanes, rows: rows.min(ROWS), features }
    }

    /// The lengths of the buffers of a [`Workspace`], in the order of its fields.
    fn buffers(self) -> [usize; 8] {
        let [size, value_size] = self.features.map(|size| size.saturating_mul(self.lanes));
        let (block, per_token) = (self.rows * self.lanes, 3 * self.lanes.max(self.rows));
        [size, value_size, size, value_size, block, block, block, per_token]
    }

    fn largest_buffer(self) -> usize {
        self.buffers().into_iter().fold(0, usize::max)
    }

    pub(super) fn scratch_bytes(self, dtype: DType) -> usize {
        let (gemm, size) = (Gemm::new(self.level), self.features[0].max(self.features[1]));
        let products = (gemm.scratch_bytes(self.rows, size, self.lanes))
            .max(gemm.scratch_bytes(size, self.rows, self.lanes));
        let buffers = self.buffers().map(|len| len.saturating_mul(dtype.size().max(4)));
        let halves = self.largest_buffer().saturating_mul(size_of::<u16>());
        let all = buffers.into_iter().chain([halves, products]);
        all.fold(0, |sum: usize, bytes| sum.saturating_add(bytes).saturating_add(ALIGNMENT))
    }
}

/// Matrices that have a column for each token of the written side.
pub(super) struct Workspace<'a, S> {
    /// That side's operands: `q` and the output's gradient, or `k` and `v`.
    pub(super) own: [&'a mut [S]; 2],
    /// Its results so far, as large as those.
    pub(super) sums: [&'a mut [S]; 2],
    pub(super) scores: &'a mut [S],
    pub(super) score_grads: &'a mut [S],
    mask: &'a mut [S],
    /// Three rows of a number for each query.
    pub(super) statistics: &'a mut [S],
    pub(super) tools: Tools<'a>,
}

/// Moves and multiplies the matrices of a [`Workspace`].
pub(super) struct Tools<'a> {
    pub(super) stager: Stager<'a>,
    gemm: Gemm,
    gemm_scratch: &'a mut [u8],
    /// The tokens along the lanes.
    lanes: Range<usize>,
    /// Their number, rounded up to whole vectors: the length of each row.
    pitch: usize,
}

/// How a block of a mask lies in its buffer.
struct StagedMask {
    row_stride: usize,
    /// Whether one number stands for a whole row.
    repeats_across: bool,
}

impl Tools<'_> {
    /// Moves on to these tokens of the written side, and returns the length of a row.
    pub(super) fn enter(&mut self, lanes: &Range<usize>, vector: usize) -> usize {
        (self.lanes, self.pitch) = (lanes.clone(), lanes.len().next_multiple_of(vector));
        self.pitch
    }

    /// Reads the current tokens of `from`, transposed.
    pub(super) fn read<S: Real>(&mut self, from: View, to: &mut [S]) -> Result<()> {
        self.stager.read(from.slice(0, self.lanes.clone())?.swap_dims(0, 1)?, to, self.pitch)
    }

    /// Writes the current tokens of `to`, transposed.
    pub(super) fn write<S: Real>(&mut self, from: &[S], to: &mut ViewMut) -> Result<()> {
        let to = to.reborrow().slice(0, self.lanes.clone())?.swap_dims(0, 1)?;
        self.stager.write(from, self.pitch, to)
    }

    /// Sets `out` to the scaled product of each of `rows` of `opposite` with each token of `own`.
    #[inline(never)]
    pub(super) fn pair<S: Real>(
        &mut self,
        opposite: View,
        rows: &Range<usize>,
        own: &[S],
        out: &mut [S],
        scale: f64,
    ) -> Result<()> {
        self.multiply(self.gemm.scale(scale), opposite.slice(0, rows.clone())?, own, out)
    }

    /// Sets `sums` to `rows` of `opposite` as each column of `weights` mixes them, or adds that.
    #[inline(never)]
    pub(super) fn mix<S: Real>(
        &mut self,
        opposite: View,
        rows: &Range<usize>,
        weights: &[S],
        sums: &mut [S],
        add: bool,
    ) -> Result<()> {
        self.multiply(
            self.gemm.accumulate(add),
            opposite.slice(0, rows.clone())?.swap_dims(0, 1)?,
            weights,
            sums,
        )
    }

    /// The lanes in whose pair with an opposite `token` the query sees the key.
    #[inline(always)]
    fn seen_lanes(&self, attention: &Attention, side: Side, token: usize) -> Range<usize> {
        let (first, tokens) = (self.lanes.start, token..token + 1);
        let seen = match (attention.band, side) {
            (None, _) => return 0..self.pitch,
            (Some(band), Side::Queries) => band.queries_of(&tokens, first + self.pitch),
            (Some(band), Side::Keys) => band.keys_of(&tokens, first + self.pitch),
        };
        seen.start.saturating_sub(first)..seen.end.saturating_sub(first)
    }

    /// The lanes on either side of the [seen](Self::seen_lanes) ones.
    #[inline(always)]
    fn hidden_lanes(&self, attention: &Attention, side: Side, token: usize) -> [Range<usize>; 2] {
        outside(&self.seen_lanes(attention, side, token), self.pitch)
    }

    /// Copies the block of a `[queries, keys]` mask for `rows` and the current tokens. A padding
    /// mask repeats along one side, and only one line of it is copied.
    #[inline(never)]
    fn stage_mask<S: Real>(
        &mut self,
        mask: View,
        side: Side,
        rows: &Range<usize>,
        to: &mut [S],
    ) -> Result<StagedMask> {
        let mask = if side == Side::Queries { mask.swap_dims(0, 1)? } else { mask };
        let mask = mask.slice(0, rows.clone())?.slice(1, self.lanes.clone())?;
        let (repeats_down, repeats_across) = (mask.strides()[0] == 0, mask.strides()[1] == 0);
        let (mask, pitch) = match (repeats_across, repeats_down) {
            (true, _) => (mask.slice(1, 0..1)?, 1),
            (_, true) => (mask.slice(0, 0..1)?, self.pitch),
            _ => (mask, self.pitch),
        };
        self.stager.read(mask, to, pitch)?;
        Ok(StagedMask { row_stride: if repeats_down { 0 } else { pitch }, repeats_across })
    }

    /// Zeroes the elements of a `block` of scores, or of their gradients, that are to be erased.
    /// The rules alone speak for hidden keys.
    #[inline(always)]
    fn erase<S: Real>(
        &mut self,
        attention: &Attention,
        side: Side,
        rows: &Range<usize>,
        buffer: &mut [S],
        block: &mut [S],
    ) -> Result<()> {
        let Some(erased) = attention.erased else { return Ok(()) };
        let (staged, zero) = (self.stage_mask(erased, side, rows, buffer)?, S::zeroed());
        for (row, elements) in block.chunks_exact_mut(self.pitch).enumerate() {
            let seen = self.seen_lanes(attention, side, rows.start + row);
            let (elements, erased) =
                (&mut elements[seen.clone()], &buffer[row * staged.row_stride..]);
            if !staged.repeats_across {
                for (element, &erased) in elements.iter_mut().zip(&erased[seen]) {
                    *element = if erased == zero { *element } else { zero };
                }
            } else if erased[0] != zero {
                elements.fill(zero);
            }
        }
        Ok(())
    }

    fn multiply<S: Real>(&mut self, gemm: Gemm, lhs: View, rhs: &[S], out: &mut [S]) -> Result<()> {
        let rhs = View::new(rhs, &[lhs.shape()[1], self.pitch])?;
        let out = ViewMut::new(out, &[lhs.shape()[0], self.pitch])?;
        gemm.run(lhs, rhs, out, self.gemm_scratch)
    }
}

impl<'a, S: Real> Workspace<'a, S> {
    pub(super) fn new(attention: &Attention, side: Side, scratch: &'a mut [u8]) -> Result<Self> {
        let (level, queries, keys) = (attention.level, attention.queries(), attention.keys());
        let tokens = if side == Side::Queries { [queries, keys] } else { [keys, queries] };
        let sizes = Sizes::new(level, tokens, [attention.size(), attention.value_size()]);
        let mut scratch = Scratch::new(KERNEL, scratch, sizes.scratch_bytes(S::DTYPE))?;
        let [own, own_values, sums, value_sums, scores, score_grads, mask, statistics] =
            sizes.buffers().map(|len| scratch.take(len));
        let stager = Stager { level, halves: scratch.take(sizes.largest_buffer()) };
        let gemm = Gemm::new(level);
        let tools = Tools { stager, gemm, gemm_scratch: scratch.0, lanes: 0..0, pitch: 0 };
        let (own, sums) = ([own, own_values], [sums, value_sums]);
        Ok(Self { own, sums, scores, score_grads, mask, statistics, tools })
    }

    /// The tokens of the opposite side that the current ones meet, and the two runs that are outside
    /// the band for all of them.
    pub(super) fn opposite_tokens(
        &self,
        attention: &Attention,
        side: Side,
    ) -> (Range<usize>, [Range<usize>; 2]) {
        let len = if side == Side::Queries { attention.keys() } else { attention.queries() };
        let seen = match (attention.band, side) {
            (None, _) => 0..len,
            (Some(band), Side::Queries) => band.keys_of(&self.tools.lanes, len),
            (Some(band), Side::Keys) => band.queries_of(&self.tools.lanes, len),
        };
        (seen.clone(), outside(&seen, len))
    }

    /// Computes the scaled and masked scores of the current tokens against `rows`.
    #[inline(always)]
    pub(super) fn score<A: Arithmetic<Scalar = S>>(
        &mut self,
        a: A,
        attention: &Attention,
        side: Side,
        rows: &Range<usize>,
    ) -> Result<()> {
        let opposite = if side == Side::Queries { attention.k } else { attention.q };
        // With nothing to add to them, the product scales the scores as it stores them.
        let is_plain = attention.mask.is_none()
            && attention.erased.is_none()
            && attention.rules.future.is_none();
        self.tools.pair(
            opposite,
            rows,
            self.own[0],
            self.scores,
            if is_plain { attention.scale } else { 1.0 },
        )?;
        let (pitch, scale) = (self.tools.pitch, a.splat(attention.scale));
        let (scores, spare) = (&mut self.scores[..rows.len() * pitch], &mut *self.score_grads);

        // The masks overwrite the products that the scores of hidden keys are made of.
        let added_to_hidden = attention.rules.future.filter(|it| !it.erased).map(|it| it.added);
        if let Some(added) = added_to_hidden {
            let rows =
                rows.clone().zip(scores.chunks_exact(pitch).zip(spare.chunks_exact_mut(pitch)));
            for (token, (scores, spare)) in rows {
                if self.tools.seen_lanes(attention, side, token).len() < pitch {
                    for (score, to) in
                        scores.chunks_exact(A::LEN).zip(spare.chunks_exact_mut(A::LEN))
                    {
                        a.store(a.mul_add(a.load(score), scale, a.splat(added)), to);
                    }
                }
            }
        }

        self.tools.erase(attention, side, rows, self.mask, scores)?;
        if let Some(mask) = attention.mask {
            let staged = self.tools.stage_mask(mask, side, rows, self.mask)?;
            for (row, scores) in scores.chunks_exact_mut(pitch).enumerate() {
                let mask = &self.mask[row * staged.row_stride..];
                let repeated = a.splat(mask[0].into());
                for (index, scores) in scores.chunks_exact_mut(A::LEN).enumerate() {
                    let at = index * A::LEN..(index + 1) * A::LEN;
                    let mask = if staged.repeats_across { repeated } else { a.load(&mask[at]) };
                    a.store(a.mul_add(a.load(scores), scale, mask), scores);
                }
            }
        } else if !is_plain {
            for scores in scores.chunks_exact_mut(A::LEN) {
                a.store(a.load(scores) * scale, scores);
            }
        }

        // Hidden keys that take no part must not be raised to the floor.
        let rules = attention.rules;
        if rules.future.is_none() {
            rules.raise_to_floor(scores);
        }
        if attention.band.is_some() {
            let fill = rules.future.map_or(f64::NEG_INFINITY, |future| future.added);
            for (row, (token, scores)) in
                rows.clone().zip(scores.chunks_exact_mut(pitch)).enumerate()
            {
                for lanes in self.tools.hidden_lanes(attention, side, token) {
                    match added_to_hidden {
                        _ if lanes.is_empty() => {}
                        Some(_) => {
                            scores[lanes.clone()].copy_from_slice(&spare[row * pitch..][lanes]);
                        }
                        None => scores[lanes].fill(S::from_f64(fill)),
                    }
                }
            }
        }
        if rules.future.is_some() {
            rules.raise_to_floor(scores);
        }
        Ok(())
    }

    /// Zeroes the gradients of the scores that were erased.
    #[inline(always)]
    pub(super) fn erase_score_grads(
        &mut self,
        attention: &Attention,
        side: Side,
        rows: &Range<usize>,
    ) -> Result<()> {
        let grads = &mut self.score_grads[..rows.len() * self.tools.pitch];
        self.tools.erase(attention, side, rows, self.mask, grads)?;
        if attention.rules.future.is_some_and(|future| future.erased) {
            for (token, grads) in rows.clone().zip(grads.chunks_exact_mut(self.tools.pitch)) {
                for lanes in self.tools.hidden_lanes(attention, side, token) {
                    grads[lanes].fill(S::zeroed());
                }
            }
        }
        Ok(())
    }
}

/// Multiplies the vector at column `at` of each row of `matrix` by `factor`.
#[inline(always)]
pub(super) fn scale_columns<A: Arithmetic>(
    a: A,
    matrix: &mut [A::Scalar],
    pitch: usize,
    at: &Range<usize>,
    factor: A::Vector,
) {
    for row in matrix.chunks_exact_mut(pitch) {
        let vector = &mut row[at.clone()];
        a.store(a.load(vector) * factor, vector);
    }
}
