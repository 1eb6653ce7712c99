//! What plans and refusals say.

use ops_conv::{
    ConvOptions, ConvPlan, Pooling, Result, Window, convolution, pool, transposed_convolution,
};
use tilegraph::{DType, Graph, Sequence, SimdLevel, Target};

fn padded(side: usize) -> Window {
    Window::new([side; 2]).padding([side as i64 / 2; 2], [side as i64 / 2; 2])
}

#[test]
fn plans_of_common_layers() -> Result<()> {
    let mut text = String::new();
    for (target, dtype) in
        [(Target::host().with_simd(SimdLevel::PORTABLE), DType::F32), (Target::mk2(), DType::F16)]
    {
        let graph = Graph::new(target);
        for (input, weights, groups) in [
            ([1, 64, 56, 56], [64, 64, 3, 3], 1),
            ([1, 1024, 14, 14], [256, 1024, 1, 1], 1),
            ([1, 144, 56, 56], [144, 1, 3, 3], 144),
        ] {
            let options = ConvOptions::new().groups(groups);
            text += &format!(
                "{}\n\n",
                ConvPlan::new(&graph, dtype, input, weights, &padded(weights[2]), &options)?
            );
        }
    }
    insta::assert_snapshot!(text);
    Ok(())
}

#[test]
fn a_smaller_proportion_takes_steps_and_saves_memory_in_the_profile() -> Result<()> {
    let measure = |proportion: f64| -> Result<(usize, usize, u64, u64)> {
        let (mut graph, mut program) =
            (Graph::new(Target::mk2().with_tiles_per_chip(16)?), Sequence::new());
        let (window, options) = (padded(3), ConvOptions::new().memory_proportion(proportion));
        let plan =
            ConvPlan::new(&graph, DType::F16, [4, 64, 28, 28], [128, 64, 3, 3], &window, &options)?;
        let (x, w) = (plan.create_input(&mut graph, "x")?, plan.create_weights(&mut graph, "w")?);
        convolution(&mut graph, &x, &w, &window, &options, &mut program, "y")?;
        Ok((
            plan.steps(),
            plan.temporary_bytes(),
            plan.cycles(),
            graph.compile(program)?.profile().cycles().total(),
        ))
    };
    let (roomy, tight) = (measure(0.6)?, measure(0.05)?);
    assert!(
        roomy.0 == 1 && tight.0 > 1 && tight.1 <= 31_948 && tight.3 > roomy.3,
        "{roomy:?} {tight:?}"
    );
    for (.., planned, profiled) in [roomy, tight] {
        assert!(planned.abs_diff(profiled) < profiled / 5, "{planned} and {profiled}");
    }
    Ok(())
}

#[test]
fn refusals_give_the_numbers() -> Result<()> {
    let (mut graph, program) = (Graph::new(Target::host()), &mut Sequence::new());
    let mut variable = |dtype, shape: &[usize]| graph.add_mapped_variable(dtype, shape, "x");
    let (x, w) = (variable(DType::F32, &[1, 6, 2, 9])?, variable(DType::F32, &[4, 3, 3, 3])?);
    let (whole, count) = (variable(DType::I32, &[1, 6, 2, 9])?, variable(DType::U32, &[])?);
    let (two, graph) = (|| ConvOptions::new().groups(2), &mut graph);
    let cases = [
        (&x, Window::new([3, 3]), two()),
        (&x, padded(3), ConvOptions::new()),
        (&x, padded(3), ConvOptions::new().groups(4)),
        (&x, padded(5), two()),
        (&x, Window::new([3]), two()),
        (&x, padded(3).strides([1]), two()),
        (&x, padded(3).strides([1, 0]), two()),
        (&x, padded(3).padding([0, 0], [i64::MAX, 0]), two()),
        (&x, padded(3), two().bias(&w)),
        (&x, padded(3), two().clamp(1.0, 0.0)),
        (&x, padded(3), two().memory_proportion(f64::NAN)),
        (&whole, padded(3), two()),
        (&x.with_extent(0, &count)?, padded(3), two()),
    ];
    let mut refusals = Vec::from_iter(
        cases
            .iter()
            .map(|(x, window, options)| convolution(graph, x, &w, window, options, program, "y")),
    );
    refusals.push(transposed_convolution(
        graph,
        &x,
        &w,
        [1, 6, 2, 9],
        &padded(3),
        &two(),
        program,
        "y",
    ));
    refusals.push(pool(graph, Pooling::Lp(0.0), &x, &padded(3), program, "y"));
    insta::assert_snapshot!(
        Vec::from_iter(refusals.into_iter().map(|it| it.unwrap_err().to_string())).join("\n")
    );
    Ok(())
}
