use ops_nn::{self as nn, Activation, AttentionOptions, Norm, Reduction};
use tilegraph::{DType, Graph, Sequence, Target};

use crate::case::{Case, Outcome};

#[test]
fn refusals_name_the_operands_and_add_nothing() -> Outcome {
    let (g, p) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let mut new = |dtype, shape: &[usize], name| g.add_mapped_variable(dtype, shape, name);
    let (x, row) = (&new(DType::F32, &[4, 6], "x")?, &new(DType::F32, &[5], "row")?);
    let (wide, n) = (&new(DType::F64, &[4, 6], "wide")?, &new(DType::I32, &[], "n")?);
    let (q, k) = (&new(DType::F16, &[8, 3, 4], "q")?, &new(DType::F16, &[8, 2, 4], "k")?);
    let (two, four) = (&new(DType::U32, &[2], "two")?, &new(DType::U32, &[4], "four")?);
    let foreign = &Graph::new(Target::host()).add_mapped_variable(DType::F32, [3], "foreign")?;
    let (mean, masked) = (Reduction::Mean, &AttentionOptions::new().mask(&x.reshape([4, 2, 3])?));
    let strides = &g.add_mapped_variable(DType::I64, [4], "strides")?;
    let options = AttentionOptions::new;
    let bad_options = [
        options().causal(true).window(0),
        options().window(3),
        options().mask(row).mask_strides(None, Some(strides)),
        options().mask(x).mask_strides(Some(strides), None),
        options().mask(row).mask_strides(Some(four), None),
        options().mask(row).mask_starts(strides),
    ];
    let bad_options =
        bad_options.map(|it| nn::attention_with(g, q, q, q, two, two, &it, p, "op").err());
    let errors = [
        nn::softmax(g, four, 0, p, "op").err(),
        nn::softmax(g, x, 2, p, "op").err(),
        nn::softmax(g, foreign, 0, p, "op").err(),
        nn::softmax_into(g, x, 1, &x.reverse(0)?, p, "op").err(),
        nn::softmax_in_place(g, &row.repeat(0, 2)?, 0, p, "op").err(),
        nn::softmax_grad(g, x, wide, 1, p, "op").err(),
        nn::log_softmax_grad(g, x, row, 1, p, "op").err(),
        nn::activation(g, Activation::Tanh, n, p, "op").err(),
        nn::rms_norm(g, x, row, p, "op").err(),
        nn::group_norm(g, x, row, row, 4, p, "op").err(),
        nn::group_norm(g, x, row, row, 3, p, "op").err(),
        nn::norm(g, x, None, None, &Norm::layer(3), p, "op").err(),
        nn::norm(g, x, None, None, &Norm::layer(1).epsilon(-1.0), p, "op").err(),
        nn::norm(g, &x.with_extent(1, n)?, None, None, &Norm::layer(1), p, "op").err(),
        nn::l1_loss(g, x, row, mean, p, "op").err(),
        nn::cross_entropy_loss(g, x, row, mean, p, "op").err(),
        nn::cross_entropy_loss(g, x, two, mean, p, "op").err(),
        nn::cross_entropy_loss_grad(g, x, four, row, mean, p, "op").err(),
        nn::dropout(g, x, n, n, 1.5, p, "op").err(),
        nn::dropout(g, x, two, n, 0.5, p, "op").err(),
        nn::attention(g, x, x, x, two, two, p, "op").err(),
        nn::attention(g, q, k, k, two, two, p, "op").err(),
        nn::attention(g, &k.slice(0, 0..5)?, k, k, two, two, p, "op").err(),
        nn::attention(g, q, q, q, two, four, p, "op").err(),
        nn::attention_with(g, q, q, q, two, two, masked, p, "op").err(),
    ];
    assert!(p.is_empty());
    let errors = errors.into_iter().chain(bad_options);
    let messages = Vec::from_iter(errors.map(|error| error.expect("a refusal").to_string()));
    insta::assert_snapshot!(messages.join("\n"));
    Ok(())
}

#[test]
fn bad_labels_and_sequences_fail_the_run() -> Outcome {
    let mut messages = Vec::new();
    for (row, label) in [(77, 3), (5, -1)] {
        let (mut case, mut numbers) = (Case::new(Target::mk2(), DType::F32, 0), [0; 100]);
        numbers[row] = label;
        let ((logits, _), labels) =
            (case.random(&[10, 10, 3], 1.0), case.integers(&[10, 10], &numbers));
        let (graph, program) = (&mut case.graph, &mut case.program);
        let loss =
            nn::cross_entropy_loss(graph, &logits, &labels, Reduction::Sum, program, "loss")?;
        messages.push(case.run([&loss]).unwrap_err().to_string());
    }
    let sequences = [
        ([0, 8], [4, 3], 10),
        ([0, 4], [4, 3], 6),
        ([-1, 4], [2, 3], 10),
        ([0, 4], [4, -3], 10),
        ([5, 2], [2, 4], 10),
        ([0, 1], [1, 7], 10),
    ];
    for (offsets, lengths, live) in sequences {
        let mut case = Case::new(Target::host(), DType::F32, 0);
        let (x, _) = case.random(&[10, 1, 2], 1.0);
        let x = &case.shorten(&x, 0, live);
        let (offsets, lengths) = (case.integers(&[2], &offsets), case.integers(&[2], &lengths));
        let (graph, program, options) =
            (&mut case.graph, &mut case.program, AttentionOptions::new().max_length(6));
        let y = nn::attention_with(graph, x, x, x, &offsets, &lengths, &options, program, "y")?;
        messages.push(case.run([&y.output]).unwrap_err().to_string());
    }
    insta::assert_snapshot!(messages.join("\n"));
    Ok(())
}

#[test]
fn broken_promises_and_places_outside_a_mask_fail_the_run() -> Outcome {
    const HUGE: f64 = i64::MAX as f64;
    // The mask's strides, the start, how many starts are live, and the most queries.
    let problems = [
        (None, 0.0, 1, 1),
        (None, 1.0, 1, 2),
        (None, -1.0, 1, 2),
        (None, 0.0, 0, 2),
        (Some([0.0, 0.0, 6.0, 1.0]), 0.0, 1, 2),
        (Some([0.0, 0.0, -1.0, 1.0]), 0.0, 1, 2),
        (Some([HUGE; 4]), HUGE, 1, 2),
    ];
    let mut messages = [Vec::new(), Vec::new()];
    for (messages, has_few_queries) in messages.iter_mut().zip([true, false]) {
        for (strides, start, live, most) in problems.into_iter().skip(usize::from(!has_few_queries))
        {
            let mut case = Case::new(Target::host(), DType::F32, 0);
            let ((x, _), (mask, _)) = (case.random(&[6, 1, 2], 1.0), case.random(&[2, 6], 1.0));
            let [zero, queries, keys] = &[0, 2, 6].map(|number| case.integers(&[1], &[number]));
            let starts = case.tensor(DType::I64, &[1], &[start]);
            let options = AttentionOptions::new()
                .key_sequences(zero, keys)
                .max_queries(if has_few_queries { most } else { 5 })
                .mask_starts(&case.shorten(&starts, 0, live));
            let options = match strides.map(|strides| case.tensor(DType::I64, &[4], &strides)) {
                Some(strides) => options
                    .mask(&case.shorten(&mask.reshape([12])?, 0, 11))
                    .mask_strides(Some(&strides), None),
                None => options.mask(&mask),
            };
            let (graph, program) = (&mut case.graph, &mut case.program);
            let y = nn::attention_with(graph, &x, &x, &x, zero, queries, &options, program, "y")?;
            messages.push(case.run([&y.output]).unwrap_err().to_string());
        }
    }
    insta::assert_snapshot!(messages.concat().join("\n"));
    Ok(())
}
