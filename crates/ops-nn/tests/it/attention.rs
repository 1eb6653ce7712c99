use std::ops::Range;

use ops_nn::{self as nn, AttentionOptions};
use tilegraph::{DType, Target, Tensor};

use crate::case::{Case, Outcome, cramped, for_cases};

/// Attention spelled out. Pairs are for the queries and the keys.
struct Reference {
    tokens: [usize; 2],
    heads: [usize; 2],
    /// Of the keys and of the values.
    sizes: [usize; 2],
    sequences: Vec<[Range<usize>; 2]>,
    scale: f64,
    causal: bool,
    mask: Option<([usize; 4], Vec<f64>)>,
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn add(sum: &mut [f64], factor: f64, x: &[f64]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += factor * x);
}

impl Reference {
    /// The shapes of `q`, `k`, `v` and the output.
    fn shapes(&self) -> [[usize; 3]; 4] {
        [(0, 0), (1, 0), (1, 1), (0, 1)]
            .map(|(side, kind)| [self.tokens[side], self.heads[side], self.sizes[kind]])
    }

    fn bias(&self, index @ [.., query, key]: [usize; 4]) -> f64 {
        if self.causal && key > query {
            return f64::NEG_INFINITY;
        }
        self.mask.as_ref().map_or(0.0, |(shape, values)| {
            values[shape.iter().zip(index).fold(0, |at, (&size, i)| at * size + i % size)]
        })
    }

    /// The gradients of `q`, `k` and `v`, the output, and the log-sum-exp. The gradients are for
    /// the `saved` output, if there is one, since that operand has been rounded to its type.
    fn compute(&self, [q, k, v, grad]: [&[f64]; 4], saved: Option<&[f64]>) -> [Vec<f64>; 5] {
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
                    let bias = self.bias([number, head, query - queries.start, key - keys.start]);
                    (
                        key_row(key),
                        self.scale * dot(&q[span(row, 0)], &k[span(key_row(key), 0)]) + bias,
                    )
                };
                let scores =
                    Vec::from_iter(keys.clone().map(score).filter(|(_, score)| score.is_finite()));
                let maximum =
                    scores.iter().fold(f64::NEG_INFINITY, |most, (_, score)| most.max(*score));
                let sum: f64 = scores.iter().map(|(_, score)| (score - maximum).exp()).sum();
                log_sums[row] = maximum + sum.ln();
                let weights = Vec::from_iter(
                    scores.iter().map(|&(key, score)| (key, (score - maximum).exp() / sum)),
                );
                for &(key, weight) in &weights {
                    add(&mut output[span(row, 1)], weight, &v[span(key, 1)]);
                }
                let grad = &grad[span(row, 1)];
                let alignment = dot(grad, &saved.unwrap_or(&output)[span(row, 1)]);
                for (key, weight) in weights {
                    let slope = self.scale * weight * (dot(grad, &v[span(key, 1)]) - alignment);
                    add(&mut v_grad[span(key, 1)], weight, grad);
                    add(&mut q_grad[span(row, 0)], slope, &k[span(key, 0)]);
                    add(&mut k_grad[span(key, 0)], slope, &q[span(row, 0)]);
                }
            }
        }
        [q_grad, k_grad, v_grad, output, log_sums]
    }

    /// Lays out sequences of these lengths, out of order and with gaps.
    fn packed(case: &mut Case, lengths: &[usize]) -> (Vec<Range<usize>>, usize) {
        let (mut spans, mut end, first) = (vec![0..0; lengths.len()], 0, case.below(lengths.len()));
        for index in (0..lengths.len()).map(|index| (first + index) % lengths.len()) {
            let start = end + case.below(3);
            end = start + lengths[index];
            spans[index] = start..end;
        }
        (spans, end + case.below(12))
    }

    fn random(case: &mut Case, longest: usize, cross: bool) -> Self {
        let side = |case: &mut Case| {
            let mut lengths = [longest, case.below(longest.min(20)), case.below(3)];
            lengths.rotate_left(case.below(3));
            Self::packed(case, &lengths)
        };
        let queries = side(case);
        let keys = if cross { side(case) } else { queries.clone() };
        let (heads, sizes) = match longest {
            ..60 => (case.pick(&[[1, 1], [2, 2], [4, 2], [3, 1]]), case.pick(&[[8, 8], [5, 17]])),
            _ => (case.pick(&[[1, 1], [2, 1]]), [4, 3]),
        };
        let shape =
            [3, heads[0], longest, longest].map(|size| if case.below(3) == 0 { 1 } else { size });
        let mask = case.flip().then(|| {
            let mut values = case.values(shape.iter().product(), 2.0);
            values
                .iter_mut()
                .filter(|bias| **bias < -1.2)
                .for_each(|bias| *bias = f64::NEG_INFINITY);
            (shape, values)
        });
        let sequences = queries.0.into_iter().zip(keys.0).map(<[_; 2]>::from).collect();
        let (scale, causal) = (case.pick(&[0.25, 1.0]), case.flip());
        Self { tokens: [queries.1, keys.1], heads, sizes, sequences, scale, causal, mask }
    }

    fn offsets_and_lengths(&self, case: &mut Case, side: usize) -> [Tensor; 2] {
        let measures: [fn(&Range<usize>) -> usize; 2] = [|span| span.start, |span| span.len()];
        measures.map(|measure| {
            let numbers =
                Vec::from_iter(self.sequences.iter().map(|spans| measure(&spans[side]) as i64));
            case.integers(&[numbers.len()], &numbers)
        })
    }

    /// Runs both passes, with NaN in every token that is in no sequence, and compares all results.
    fn check(&self, case: &mut Case, cross: bool, mut options: AttentionOptions) -> Outcome {
        let (mut tensors, mut values) = (Vec::new(), Vec::new());
        let ends = [0, 1]
            .map(|side| self.sequences.iter().map(|spans| spans[side].end).max().unwrap_or(0));
        let shortened = case.flip();
        for (shape, side) in self.shapes().into_iter().zip([0, 1, 1, 0]) {
            let mut numbers = case.values(shape.iter().product(), 1.5);
            for (token, numbers) in numbers.chunks_mut(shape[1] * shape[2]).enumerate() {
                if !self.sequences.iter().any(|spans| spans[side].contains(&token)) {
                    numbers.fill(f64::NAN);
                }
            }
            let tensor = case.tensor(case.dtype, &shape, &numbers);
            tensors.push(if shortened { case.shorten(&tensor, 0, ends[side]) } else { tensor });
            values.push(numbers);
        }
        options = options.scale(self.scale).causal(self.causal);
        if let Some((shape, values)) = &self.mask {
            options = options.mask(&case.tensor(case.dtype, shape, values));
        }
        if cross {
            let [offsets, lengths] = self.offsets_and_lengths(case, 1);
            options = options.key_sequences(&offsets, &lengths);
        }
        let [offsets, lengths] = &self.offsets_and_lengths(case, 0);
        let [q, k, v, grad] = std::array::from_fn(|index| &tensors[index]);
        let (graph, program) = (&mut case.graph, &mut case.program);
        let y = nn::attention_with(graph, q, k, v, offsets, lengths, &options, program, "y")?;
        let (output, log_sum_exp) = (&y.output, &y.log_sum_exp);
        let grads = nn::attention_grad_with(
            graph,
            q,
            k,
            v,
            offsets,
            lengths,
            output,
            log_sum_exp,
            grad,
            &options,
            program,
            "grad",
        )?;
        let found = case.run([&grads.q, &grads.k, &grads.v, output, log_sum_exp])?;

        let expected =
            self.compute(std::array::from_fn(|index| &values[index][..]), Some(&found[3]));
        case.assert_close("the output", &found[3], &expected[3]);
        for (index, name) in
            ["q's gradient", "k's gradient", "v's gradient"].into_iter().enumerate()
        {
            case.assert_within(name, &found[index], &expected[index], 2.0 * case.precision(), 1.0);
        }
        let live = self.heads[0] * if shortened { ends[0] } else { self.tokens[0] };
        let log_sums =
            Vec::from_iter(found[4].chunks(2).take(live).map(|parts| parts[0] + parts[1]));
        case.assert_within(
            "the log-sum-exp",
            &log_sums,
            &expected[4][..live],
            case.precision().min(2e-6),
            1.0,
        );
        Ok(())
    }
}

#[test]
fn the_reference_agrees_with_finite_differences() {
    for seed in 0..4 {
        let mut case = Case::new(Target::host(), DType::F64, seed);
        let reference = Reference::random(&mut case, 5, seed % 2 == 0);
        let values = reference.shapes().map(|shape| case.values(shape.iter().product(), 1.0));
        let operands = values.each_ref().map(Vec::as_slice);
        let grads = reference.compute(operands, None);
        for index in 0..3 {
            case.assert_gradient(
                "an operand",
                (&grads[index], 1.0),
                (operands[index], operands[3]),
                |x| {
                    let mut operands = operands;
                    operands[index] = x;
                    reference.compute(operands, None)[3].clone()
                },
            );
        }
    }
}

#[test]
fn short_ragged_sequences() {
    for_cases(48, |case| {
        let (longest, cross) = (case.pick(&[2, 17, 33]), case.below(3) == 0);
        let options = AttentionOptions::new().max_length(case.pick(&[longest, usize::MAX]));
        Reference::random(case, longest, cross).check(case, cross, options)
    });
}

#[test]
fn sequences_of_several_blocks() {
    for_cases(36, |case| {
        let (longest, cross) = (case.pick(&[97, 140]), case.below(3) == 0);
        Reference::random(case, longest, cross).check(
            case,
            cross,
            AttentionOptions::new().max_length(longest),
        )
    });
}

#[test]
fn a_mask_of_the_least_float_throughout_gives_the_mean() -> Outcome {
    for target in [Target::host(), cramped()] {
        let (sequences, mask) = (vec![[0..70, 0..70]], Some(([1; 4], vec![f32::MIN.into()])));
        let reference = Reference {
            tokens: [70; 2],
            heads: [1; 2],
            sizes: [4; 2],
            sequences,
            scale: 0.5,
            causal: false,
            mask,
        };
        reference.check(&mut Case::new(target, DType::F32, 0), false, AttentionOptions::new())?;
    }
    Ok(())
}

#[test]
fn a_sequence_has_the_same_bits_wherever_it_lies() -> Outcome {
    let mut outputs = Vec::new();
    let values = Case::new(Target::host(), DType::F32, 0).values(130 * 16, 2.0);
    for (seed, offset) in [0, 37].into_iter().enumerate() {
        let mut case = Case::new(Target::host(), DType::F32, seed);
        let x = case.tensor(
            DType::F32,
            &[offset + 130, 2, 8],
            &[&vec![0.0; offset * 16][..], &values].concat(),
        );
        let (offsets, lengths) =
            (case.integers(&[1], &[offset as i64]), case.integers(&[1], &[130]));
        let y =
            nn::attention(&mut case.graph, &x, &x, &x, &offsets, &lengths, &mut case.program, "y")?;
        outputs.extend(case.run([&y.output.slice(0, offset..offset + 130)?])?);
    }
    assert_eq!(outputs[0], outputs[1]);
    Ok(())
}

#[test]
fn no_tokens_heads_features_or_sequences() {
    for_cases(3, |case| {
        for (shape, sequences) in [([0, 2, 4], 1), ([3, 0, 4], 1), ([3, 2, 0], 1), ([3, 2, 4], 0)] {
            let (x, _) = case.random(&shape, 1.0);
            let offsets = &case.integers(&[sequences], &vec![0; sequences]);
            let lengths = &case.integers(&[sequences], &vec![shape[0] as i64; sequences]);
            let (graph, program, options) =
                (&mut case.graph, &mut case.program, &AttentionOptions::new());
            let y = nn::attention_with(graph, &x, &x, &x, offsets, lengths, options, program, "y")?;
            let grads = nn::attention_grad_with(
                graph,
                &x,
                &x,
                &x,
                offsets,
                lengths,
                &y.output,
                &y.log_sum_exp,
                &x,
                options,
                program,
                "grad",
            )?;
            let found = case.run([&y.output, &grads.q, &grads.k, &grads.v])?;
            assert_eq!(found, [(); 4].map(|()| vec![0.0; x.len()]));
        }
        Ok(())
    });
}
