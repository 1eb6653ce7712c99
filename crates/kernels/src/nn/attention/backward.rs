//! The gradients, from probabilities that are recomputed from the saved log-sum-exp.
//!
//! The gradient of a score is `p * (output_grad·v - output_grad·output)`. Queries and keys each sum
//! it over the other side, in separate passes, so that no two callers write the same element.

use std::ops::Range;

use bytemuck::Zeroable;

use super::blocks::{LANES, ROWS, Side, Workspace, cut};
use super::{Attention, NanRows};
use crate::magnitude::largest_magnitude;
use crate::nn::arithmetic::{Arithmetic, Job, Real};
use crate::{Result, View, ViewMut};

/// Which gradients, with the operand that they alone need.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    Queries { output: View<'a> },
    Keys { alignment: View<'a> },
}

pub(super) struct Backward<'a, 'b> {
    pub(super) attention: &'a Attention<'a>,
    pub(super) wanted: Wanted<'a>,
    pub(super) output_grad: View<'a>,
    pub(super) log_sum_exp: View<'a>,
    /// The gradient of `q` and the alignment, or the gradients of `k` and `v`.
    pub(super) written: [ViewMut<'b>; 2],
    pub(super) scratch: &'a mut [u8],
}

impl Job for Backward<'_, '_> {
    #[inline(always)]
    fn run<A: Arithmetic>(self, a: A) -> Result<()> {
        let Self { attention, wanted, output_grad, log_sum_exp, mut written, scratch } = self;
        let (queries, keys) = ([attention.q, output_grad], [attention.k, attention.v]);
        let (side, own, opposite, gradients) = match wanted {
            Wanted::Queries { .. } => (Side::Queries, queries, keys, 1),
            Wanted::Keys { .. } => (Side::Keys, keys, queries, 2),
        };
        let mut work = Workspace::<A::Scalar>::new(attention, side, scratch)?;
        let if_hidden = if attention.rules.nan_rows == NanRows::Kept { f64::NAN } else { 0.0 };
        for lanes in cut(0..own[0].shape()[0], LANES) {
            let pitch = work.tools.enter(&lanes, A::LEN);
            let vectors = (0..pitch / A::LEN).map(|index| index * A::LEN..(index + 1) * A::LEN);
            work.tools.read(own[0], work.own[0])?;
            work.tools.read(own[1], work.own[1])?;
            if let Wanted::Queries { output } = wanted {
                work.tools.read(log_sum_exp, work.statistics)?;
                work.tools.read(output, work.sums[1])?;
                let alignment = &mut work.statistics[2 * pitch..];
                for at in vectors.clone() {
                    let mut sum = a.splat(0.0);
                    for row in 0..attention.value_size() {
                        let at = row * pitch + at.start..row * pitch + at.end;
                        let output = a.load(&work.sums[1][at.clone()]);
                        sum = a.mul_add(output, a.load(&work.own[1][at]), sum);
                    }
                    a.store(sum, &mut alignment[at]);
                }
                work.tools.write(alignment, &mut written[1])?;
            }

            let mut started = attention.accumulate;
            for (view, sums) in written.iter().zip(&mut work.sums).take(gradients) {
                if started {
                    work.tools.read(view.as_view(), sums)?;
                }
            }
            let (seen, mut hidden) = work.opposite_tokens(attention, side);
            for tokens in &mut hidden {
                let (pair, alignment) = match wanted {
                    Wanted::Queries { .. } => ([&lanes, &*tokens], written[1].as_view()),
                    Wanted::Keys { alignment } => ([&*tokens, &lanes], alignment),
                };
                if may_skip::<A::Scalar>(attention, pair, log_sum_exp, alignment)? {
                    *tokens = 0..0;
                }
            }
            for rows in [seen].into_iter().chain(hidden).flat_map(|tokens| cut(tokens, ROWS)) {
                work.score(a, attention, side, &rows)?;
                work.tools.pair(opposite[1], &rows, work.own[1], work.score_grads, 1.0)?;
                let mut stride = pitch;
                if let Wanted::Keys { alignment } = wanted {
                    stride = rows.len();
                    for (view, at) in [(log_sum_exp, 0), (alignment, 2 * stride)] {
                        let view = view.slice(0, rows.clone())?.swap_dims(0, 1)?;
                        work.tools.stager.read(view, &mut work.statistics[at..], stride)?;
                    }
                }

                let scale = a.splat(attention.scale);
                let scores = work.scores[..rows.len() * pitch].chunks_exact_mut(pitch);
                let grads = work.score_grads.chunks_exact_mut(pitch);
                for (row, (scores, grads)) in scores.zip(grads).enumerate() {
                    for at in vectors.clone() {
                        let mut statistics = [scale; 3];
                        for (index, statistic) in statistics.iter_mut().enumerate() {
                            let numbers = &work.statistics[index * stride..];
                            *statistic = match side {
                                Side::Queries => a.load(&numbers[at.clone()]),
                                Side::Keys => a.splat(numbers[row].into()),
                            };
                        }
                        let [maximum, log_sum, alignment] = statistics;
                        let (score, grad) = (&mut scores[at.clone()], &mut grads[at]);
                        let power = a.exp_of_gap(a.load(score) - maximum - log_sum);
                        let probability = a.if_equal(log_sum, f64::NEG_INFINITY, if_hidden, power);
                        a.store(probability, score);
                        let slope = probability * (a.load(grad) - alignment) * scale;
                        a.store(a.if_equal(log_sum, f64::NEG_INFINITY, if_hidden, slope), grad);
                    }
                }

                work.erase_score_grads(attention, side, &rows)?;
                work.tools.mix(opposite[0], &rows, work.score_grads, work.sums[0], started)?;
                if side == Side::Keys {
                    work.tools.mix(opposite[1], &rows, work.scores, work.sums[1], started)?;
                }
                started = true;
            }
            for (view, sums) in written.iter_mut().zip(&mut work.sums).take(gradients) {
                if !started {
                    sums.fill(A::Scalar::zeroed());
                }
                work.tools.write(sums, view)?;
            }
        }
        Ok(())
    }
}

/// Whether hidden `keys` add nothing to the gradients. A query whose output or its gradient is not
/// finite has an alignment that is not either, and passes that on to every key.
#[inline(never)]
fn may_skip<S: Real>(
    attention: &Attention,
    [queries, keys]: [&Range<usize>; 2],
    log_sum_exp: View,
    alignment: View,
) -> Result<bool> {
    if attention.rules.future.is_none() || queries.is_empty() || keys.is_empty() {
        return Ok(true);
    }
    let maxima = log_sum_exp.slice(0, queries.clone())?.index(1, 0)?;
    let least = maxima.iter::<S>()?.map(Into::into).fold(f64::INFINITY, f64::min);
    Ok(largest_magnitude(attention.level, alignment.slice(0, queries.clone())?)?.is_finite()
        && attention.may_skip(queries, keys, least)?)
}
