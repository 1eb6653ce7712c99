//! Random problems, and comparing the library's results for them with the reference's.

use std::ops::Range;

use ops_nn::{self as nn, AttentionOptions, FutureKeys, NanRows};
use tilegraph::{DType, Tensor};

use super::reference::{Mask, Reference};
use crate::case::{Case, Outcome};

impl Mask {
    /// Values up to 2, where those below `least` are replaced by `low`. Some masks are all zeros.
    fn random(case: &mut Case, shape: [usize; 4], least: f64, low: f64) -> Self {
        let shape = shape.map(|size| if case.below(3) == 0 { 1 } else { size });
        let mut values = case.values(shape.iter().product(), 2.0);
        values.iter_mut().filter(|it| **it < least).for_each(|it| *it = low);
        let zeros = case.pick(&[0, 0, 0, values.len() / 2, values.len()]);
        values[..zeros].fill(0.0);
        Self { shape, values }
    }

    /// The mask in its own shape, or else as a vector with a dead tail and its strides.
    fn tensors(&self, case: &mut Case) -> (Tensor, Option<Tensor>) {
        let Self { shape, values } = self;
        if case.flip() {
            return (case.tensor(case.dtype, shape, values), None);
        }
        let stride =
            |dim: usize| usize::from(shape[dim] > 1) * shape[dim + 1..].iter().product::<usize>();
        let strides = case.tensor(DType::I64, &[4], &[0, 1, 2, 3].map(|dim| stride(dim) as f64));
        let padded = [&values[..], &[f64::NAN; 5]].concat();
        let vector = case.tensor(case.dtype, &[padded.len()], &padded);
        (case.shorten(&vector, 0, values.len()), Some(strides))
    }
}

impl Reference {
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

    /// A problem whose longest sequences have these queries and keys.
    pub(super) fn random(case: &mut Case, longest: [usize; 2], cross: bool) -> Self {
        let side = |case: &mut Case, longest: usize| {
            let mut lengths =
                [longest, case.below(longest.min(20) + 1), case.below(3).min(longest)];
            lengths.rotate_left(case.below(3));
            Self::packed(case, &lengths)
        };
        let queries = side(case, longest[0]);
        let keys = if cross { side(case, longest[1]) } else { queries.clone() };
        let (heads, sizes) = match longest[0] {
            ..60 => (
                case.pick(&[[1, 1], [2, 2], [4, 2], [3, 1]]),
                case.pick(&[[8, 8], [5, 17], [19, 4]]),
            ),
            _ => (case.pick(&[[1, 1], [2, 1]]), [4, 3]),
        };
        let starts = case.flip().then(|| Vec::from_iter((0..3).map(|_| case.below(4))));
        let shape = [3, heads[0], longest[0] + 3, longest[1] + 3];
        let mut problem = Self {
            tokens: [queries.1, keys.1],
            heads,
            sizes,
            sequences: queries.0.into_iter().zip(keys.0).map(<[_; 2]>::from).collect(),
            cross,
            scale: case.pick(&[0.25, 1.0]),
            causal: case.below(3) > 0,
            from_end: case.flip(),
            mask: case.flip().then(|| Mask::random(case, shape, -1.2, f64::NEG_INFINITY)),
            erased: (case.below(4) == 0).then(|| Mask::random(case, shape, 1.0, 0.0)),
            starts,
            ..Self::default()
        };
        if problem.causal {
            problem.window = case.flip().then(|| 1 + case.below(longest[1] / 2 + 1));
            // Under the last two, hidden keys can be skipped.
            let added = case.pick(&[-3.0, -3.0, -2000.0, f64::NEG_INFINITY]);
            // Scores near -2000 are too coarse in `f32` to be all that a query has.
            let is_coarse = added == -2000.0 && (cross || problem.mask.is_some());
            let future = FutureKeys { added, erased: case.flip() || is_coarse };
            problem.rules.future = case.flip().then_some(future);
        }
        problem
    }

    /// Adds the rules for extreme scores, and a mask that brings such scores about.
    pub(super) fn with_extremes(mut self, case: &mut Case) -> Self {
        self.rules.nan_rows = case.pick(&[NanRows::ZeroIfHidden, NanRows::Kept, NanRows::Zeroed]);
        self.rules.floor = (case.below(3) == 0).then_some(-1.0);
        let longest = |side: usize| self.sequences.iter().map(|it| it[side].len()).max().unwrap();
        let shape = [3, self.heads[0], longest(0) + 3, longest(1) + 3];
        let mut values = case.values(shape.iter().product(), 2.0);
        for row in values.chunks_mut(shape[3]) {
            match case.below(6) {
                0 => row.fill(f64::NEG_INFINITY),
                1 | 2 => row[case.below(shape[3])] = case.pick(&[f64::NAN, f64::INFINITY]),
                _ => {}
            }
        }
        Self { mask: Some(Mask { shape, values }), ..self }
    }

    fn options(&self, case: &mut Case, mut options: AttentionOptions) -> AttentionOptions {
        options = options.scale(self.scale).rules(self.rules);
        options = options.causal(self.causal).causal_from_end(self.from_end);
        if let Some(keys) = self.window {
            options = options.window(keys);
        }
        let mut strides = [None, None];
        if let Some(mask) = &self.mask {
            let (mask, its_strides) = mask.tensors(case);
            (options, strides[0]) = (options.mask(&mask), its_strides);
        }
        if let Some(erased) = &self.erased {
            let (erased, its_strides) = erased.tensors(case);
            (options, strides[1]) = (options.erase(&erased), its_strides);
        }
        if let Some(starts) = &self.starts {
            let starts = Vec::from_iter(starts.iter().map(|&start| start as f64));
            let tensor = case.tensor(DType::I64, &[starts.len()], &starts);
            options = options.mask_starts(&case.shorten(&tensor, 0, starts.len()));
        }
        if self.cross {
            let [offsets, lengths] = self.offsets_and_lengths(case, 1);
            options = options.key_sequences(&offsets, &lengths);
        }
        options.mask_strides(strides[0].as_ref(), strides[1].as_ref())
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
    pub(super) fn check(&self, case: &mut Case, options: AttentionOptions) -> Outcome {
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
        let options = self.options(case, options);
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
        // How far a row that is not a number spreads in the gradients depends on the blocks.
        let has_nan = expected[3].iter().chain(&expected[4]).any(|x| x.is_nan());
        let names = ["q's gradient", "k's gradient", "v's gradient"];
        for (index, name) in names.into_iter().enumerate().filter(|_| !has_nan) {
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
