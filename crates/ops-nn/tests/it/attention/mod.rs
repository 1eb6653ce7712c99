mod problems;
mod reference;

use ops_nn::{self as nn, AttentionOptions};
use reference::{Mask, Reference};
use tilegraph::{DType, Target};

use crate::case::{Case, Outcome, cramped, for_cases};

#[test]
fn the_reference_agrees_with_finite_differences() {
    for seed in 0..12 {
        let mut case = Case::new(Target::host(), DType::F64, seed);
        let reference = Reference::random(&mut case, [5; 2], seed % 2 == 0);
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
        Reference::random(case, [longest; 2], cross).check(case, options)
    });
}

#[test]
fn sequences_of_several_blocks() {
    for_cases(36, |case| {
        let (longest, cross) = (case.pick(&[97, 140]), case.below(3) == 0);
        Reference::random(case, [longest; 2], cross)
            .check(case, AttentionOptions::new().max_length(longest))
    });
}

#[test]
fn few_queries_over_several_ranges_of_keys() {
    for_cases(72, |case| {
        let longest = [case.pick(&[1, 1, 2, 4]), case.pick(&[3, 40, 130, 290])];
        let options = AttentionOptions::new().max_queries(longest[0]);
        Reference::random(case, longest, true).check(case, options)
    });
}

#[test]
fn extreme_scores_follow_the_rules() {
    for_cases(72, |case| {
        let longest = case.pick(&[[1, 140], [3, 140], [4, 9], [9, 100]]);
        let options = AttentionOptions::new().max_queries(longest[0]);
        Reference::random(case, longest, true).with_extremes(case).check(case, options)
    });
}

#[test]
fn a_cache_gives_the_same_bits_on_any_threads() -> Outcome {
    let mut results = Vec::new();
    for threads in [1, 2, 5] {
        let mut case = Case::new(Target::host(), DType::F32, 0);
        case.threads = threads;
        let ((q, _), (cache, _)) = (case.random(&[1, 6, 64], 1.0), case.random(&[600, 2, 64], 1.0));
        let cache = &case.shorten(&cache, 0, 300);
        let [zero, one, keys] = &[0, 1, 300].map(|number| case.integers(&[1], &[number]));
        let options = &AttentionOptions::new().key_sequences(zero, keys);
        let (graph, program) = (&mut case.graph, &mut case.program);
        let y = nn::attention_with(graph, &q, cache, cache, zero, one, options, program, "y")?;
        results.push(case.run([&y.output, &y.log_sum_exp])?);
    }
    assert!(results.iter().all(|result| *result == results[0]));
    Ok(())
}

#[test]
fn a_mask_of_the_least_float_throughout_gives_the_mean() -> Outcome {
    for target in [Target::host(), cramped()] {
        let reference = Reference {
            tokens: [70; 2],
            heads: [1; 2],
            sizes: [4; 2],
            sequences: vec![[0..70, 0..70]],
            scale: 0.5,
            mask: Some(Mask { shape: [1; 4], values: vec![f32::MIN.into()] }),
            ..Reference::default()
        };
        reference.check(&mut Case::new(target, DType::F32, 0), AttentionOptions::new())?;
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
