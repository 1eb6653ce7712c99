//! The online softmax: each query keeps a maximum, a sum and a mix of values, and rescales the last
//! two whenever a block of keys raises the first.

use bytemuck::Zeroable;

use super::blocks::{LANES, ROWS, Side, Workspace, cut, scale_columns};
use super::{Attention, NanRows};
use crate::nn::arithmetic::{Arithmetic, Job, Real};
use crate::vector::{LINE, prefetch_far};
use crate::{Result, ViewMut};

pub(super) struct Forward<'a, 'b, 'c> {
    pub(super) attention: &'a Attention<'a>,
    pub(super) output: ViewMut<'b>,
    pub(super) log_sum_exp: ViewMut<'c>,
    pub(super) scratch: &'a mut [u8],
}

impl Job for Forward<'_, '_, '_> {
    #[inline(always)]
    fn run<A: Arithmetic>(self, a: A) -> Result<()> {
        let Self { attention, mut output, mut log_sum_exp, scratch } = self;
        let mut work = Workspace::<A::Scalar>::new(attention, Side::Queries, scratch)?;
        for queries in cut(0..attention.queries(), LANES) {
            let pitch = work.tools.enter(&queries, A::LEN);
            let vectors = (0..pitch / A::LEN).map(|index| index * A::LEN..(index + 1) * A::LEN);
            let mixed = attention.value_size() * pitch;
            work.tools.read(attention.q, work.own[0])?;

            let mut started = attention.accumulate;
            if started {
                work.tools.read(output.as_view(), work.sums[1])?;
                work.tools.read(log_sum_exp.as_view(), work.statistics)?;
                let sums = &mut work.statistics[pitch..];
                for at in vectors.clone() {
                    let sum = a.exp(a.load(&sums[at.clone()]));
                    scale_columns(a, &mut work.sums[1][..mixed], pitch, &at, sum);
                    a.store(sum, &mut sums[at]);
                }
            } else {
                work.statistics[..pitch].fill(A::Scalar::from_f64(f64::NEG_INFINITY));
                work.statistics[pitch..][..pitch].fill(A::Scalar::zeroed());
            }

            let (seen, hidden) = work.opposite_tokens(attention, Side::Queries);
            // The hidden keys come last, when the maxima tell whether they can matter.
            let mut hidden = hidden.into_iter().filter(|keys| !keys.is_empty());
            let mut blocks = cut_on_grid(seen);
            loop {
                let Some(keys) = blocks.next() else {
                    let Some(keys) = hidden.next() else { break };
                    let maxima = work.statistics[..queries.len()].iter().map(|&it| it.into());
                    if !attention.may_skip(&queries, &keys, maxima.fold(f64::INFINITY, f64::min))? {
                        blocks = cut_on_grid(keys);
                    }
                    continue;
                };
                work.score(a, attention, Side::Queries, &keys)?;
                let scores = &mut work.scores[..keys.len() * pitch];
                let (maxima, sums) = work.statistics.split_at_mut(pitch);
                for at in vectors.clone() {
                    let old = a.load(&maxima[at.clone()]);
                    let maximum = greatest_of_column(a, old, scores, pitch, at.start);
                    let shift = a.if_equal(maximum, f64::NEG_INFINITY, 0.0, maximum);
                    let mut sum = a.splat(0.0);
                    // Memory is idle meanwhile, so each vector fetches a line of its key's value.
                    let values = attention.values_at(keys.start, at.start / A::LEN * LINE);
                    for (key, row) in scores.chunks_exact_mut(pitch).enumerate() {
                        prefetch_far(values.row(key));
                        let vector = &mut row[at.start..][..A::LEN];
                        let power = a.exp_of_gap(a.load(vector) - shift);
                        sum = sum + power;
                        a.store(power, vector);
                    }
                    let mut decay = a.exp_of_gap(old - shift);
                    if started {
                        sum = a.mul_add(a.load(&sums[at.clone()]), decay, sum);
                    }
                    a.store(maximum, &mut maxima[at.clone()]);
                    a.store(sum, &mut sums[at.clone()]);
                    if attention.rules.nan_rows == NanRows::Zeroed && a.sum(sum).is_nan() {
                        let decays = &mut work.score_grads[..pitch];
                        a.store(decay, &mut decays[at.clone()]);
                        zero_nan_rows(at.clone(), scores, [maxima, &mut sums[..pitch], decays]);
                        decay = a.load(&decays[at.clone()]);
                    }
                    if started {
                        scale_columns(a, &mut work.sums[1][..mixed], pitch, &at, decay);
                    }
                }
                work.tools.mix(attention.v, &keys, scores, work.sums[1], started)?;
                started = true;
            }

            if !started {
                work.sums[1].fill(A::Scalar::zeroed());
            }
            let gives_nan = attention.is_last && attention.rules.nan_rows == NanRows::Kept;
            let if_hidden = if gives_nan { f64::NAN } else { 0.0 };
            let sums = &mut work.statistics[pitch..];
            for at in vectors {
                let sum = a.load(&sums[at.clone()]);
                let factor = a.if_equal(sum, 0.0, if_hidden, a.splat(1.0) / sum);
                scale_columns(a, &mut work.sums[1][..mixed], pitch, &at, factor);
                a.store(a.log(sum), &mut sums[at]);
            }
            work.tools.write(work.sums[1], &mut output)?;
            work.tools.write(work.statistics, &mut log_sum_exp)?;
        }
        Ok(())
    }
}

/// Cuts keys at multiples of [`ROWS`], so that no query's sums depend on where its block's window starts.
fn cut_on_grid(keys: std::ops::Range<usize>) -> impl Iterator<Item = std::ops::Range<usize>> {
    let blocks = cut(keys.start / ROWS * ROWS..keys.end, ROWS);
    blocks.map(move |it| it.start.max(keys.start)..it.end).filter(|it| !it.is_empty())
}

/// Raises `so_far` to the vector at `column` of each row. Two chains hide the latency.
#[inline(always)]
fn greatest_of_column<A: Arithmetic>(
    a: A,
    so_far: A::Vector,
    matrix: &[A::Scalar],
    pitch: usize,
    column: usize,
) -> A::Vector {
    let (mut even, mut odd, mut pairs) = (so_far, so_far, matrix.chunks_exact(2 * pitch));
    for pair in &mut pairs {
        even = a.raise(even, a.load(&pair[column..][..A::LEN]));
        odd = a.raise(odd, a.load(&pair[pitch + column..][..A::LEN]));
    }
    if !pairs.remainder().is_empty() {
        even = a.raise(even, a.load(&pairs.remainder()[column..][..A::LEN]));
    }
    a.raise(even, odd)
}

/// Gives weights of zero to the queries among `lanes` whose sums are NaN. A maximum of infinity
/// keeps their later weights zero too. What they have mixed so far is multiplied by zero, and so
/// stays NaN wherever a value was not finite.
#[cold]
fn zero_nan_rows<S: Real>(
    lanes: std::ops::Range<usize>,
    weights: &mut [S],
    [maxima, sums, decays]: [&mut [S]; 3],
) {
    for lane in lanes {
        if f64::is_nan(sums[lane].into()) {
            maxima[lane] = S::from_f64(f64::INFINITY);
            (sums[lane], decays[lane]) = (S::zeroed(), S::zeroed());
            weights[lane..].iter_mut().step_by(sums.len()).for_each(|it| *it = S::zeroed());
        }
    }
}
