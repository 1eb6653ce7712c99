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
    insta::assert_snapshot!(errors.map(|error| error.expect("a refusal").to_string()).join("\n"));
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
