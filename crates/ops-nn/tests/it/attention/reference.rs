//! Attention spelled out in `f64`.

use std::ops::Range;

use ops_nn::{NanRows, ScoreRules};

/// Pairs are for the queries and the keys.
#[derive(Default)]
pub(super) struct Reference {
    pub(super) tokens: [usize; 2],
    pub(super) heads: [usize; 2],
    /// Of the keys and of the values.
    pub(super) sizes: [usize; 2],
    pub(super) sequences: Vec<[Range<usize>; 2]>,
    pub(super) cross: bool,
    pub(super) scale: f64,
    pub(super) causal: bool,
    pub(super) from_end: bool,
    pub(super) window: Option<usize>,
    pub(super) mask: Option<Mask>,
    pub(super) erased: Option<Mask>,
    pub(super) starts: Option<Vec<usize>>,
    pub(super) rules: ScoreRules,
}

pub(super) struct Mask {
    pub(super) shape: [usize; 4],
    pub(super) values: Vec<f64>,
}

impl Mask {
    fn at(&self, index: [usize; 4]) -> f64 {
        self.values[self.shape.iter().zip(index).fold(0, |at, (&size, i)| at * size + i % size)]
    }
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn add(sum: &mut [f64], factor: f64, x: &[f64]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += factor * x);
}

impl Reference {
    /// The shapes of `q`, `k`, `v` and the output.
    pub(super) fn shapes(&self) -> [[usize; 3]; 4] {
        [(0, 0), (1, 0), (1, 1), (0, 1)]
            .map(|(side, kind)| [self.tokens[side], self.heads[side], self.sizes[kind]])
    }

    /// The score of a `product`, and whether it was erased, unless the key takes no part.
    fn score(&self, [sequence, head, query, key]: [usize; 4], product: f64) -> Option<(f64, bool)> {
        let [queries, keys] = self.sequences[sequence].each_ref().map(|span| span.len() as isize);
        let age = query as isize + if self.from_end { keys - queries } else { 0 } - key as isize;
        let (added, erased) = if self.causal
            && (age < 0 || self.window.is_some_and(|keys| age >= keys as isize))
        {
            self.rules.future.map(|future| (future.added, future.erased))?
        } else {
            let start = self.starts.as_ref().map_or(0, |starts| starts[sequence]);
            let at = |mask: &Mask| mask.at([sequence, head, start + query, start + key]);
            let [added, erased] = [&self.mask, &self.erased].map(|it| it.as_ref().map_or(0.0, at));
            (added, erased != 0.0)
        };
        let score = added + if erased { 0.0 } else { self.scale * product };
        Some((self.rules.floor.filter(|&floor| score < floor).unwrap_or(score), erased))
    }

    /// The gradients of `q`, `k` and `v`, the output, and the log-sum-exp. The gradients are for
    /// the `saved` output, if there is one, since that operand has been rounded to its type.
    pub(super) fn compute(
        &self,
        [q, k, v, grad]: [&[f64]; 4],
        saved: Option<&[f64]>,
    ) -> [Vec<f64>; 5] {
        let [mut q_grad, mut k_grad, mut v_grad, mut output] =
            [q, k, v, grad].map(|x| vec![0.0; x.len()]);
        let mut log_sums = vec![f64::NEG_INFINITY; self.tokens[0] * self.heads[0]];
        let span = |row: usize, kind: usize| row * self.sizes[kind]..(row + 1) * self.sizes[kind];
        for (number, [queries, keys]) in self.sequences.iter().enumerate() {
            for (query, head) in
                queries.clone().flat_map(|query| (0..self.heads[0]).map(move |head| (query, head)))
            {
                let row = query * self.heads[0] + head;
                let key_row =
                    |key: usize| key * self.heads[1] + head / (self.heads[0] / self.heads[1]);
                let score = |key: usize| {
                    let product = dot(&q[span(row, 0)], &k[span(key_row(key), 0)]);
                    let index = [number, head, query - queries.start, key - keys.start];
                    self.score(index, product).map(|(score, erased)| (key_row(key), score, erased))
                };
                let scores = keys.clone().filter_map(score);
                let scores = Vec::from_iter(scores.filter(|it| it.1 != f64::NEG_INFINITY));
                let maximum = scores.iter().fold(f64::NEG_INFINITY, |most, it| most.max(it.1));
                let sum: f64 = scores.iter().map(|it| (it.1 - maximum).exp()).sum();
                log_sums[row] = maximum + sum.ln();
                match self.rules.nan_rows {
                    NanRows::Kept if scores.is_empty() => output[span(row, 1)].fill(f64::NAN),
                    NanRows::Zeroed if sum.is_nan() => continue,
                    _ => {}
                }
                let weights = Vec::from_iter(
                    scores
                        .iter()
                        .map(|&(key, it, erased)| (key, (it - maximum).exp() / sum, erased)),
                );
                for &(key, weight, _) in &weights {
                    add(&mut output[span(row, 1)], weight, &v[span(key, 1)]);
                }
                let grad = &grad[span(row, 1)];
                let alignment = dot(grad, &saved.unwrap_or(&output)[span(row, 1)]);
                for (key, weight, erased) in weights {
                    let scale = if erased { 0.0 } else { self.scale };
                    let slope = scale * weight * (dot(grad, &v[span(key, 1)]) - alignment);
                    add(&mut v_grad[span(key, 1)], weight, grad);
                    add(&mut q_grad[span(row, 0)], slope, &k[span(key, 0)]);
                    add(&mut k_grad[span(key, 0)], slope, &q[span(row, 0)]);
                }
            }
        }
        [q_grad, k_grad, v_grad, output, log_sums]
    }
}
