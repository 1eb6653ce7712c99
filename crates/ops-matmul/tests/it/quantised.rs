//! Quantised products against plain loops, with any format, on any target.

use ops_elementwise::UnaryOp;
use ops_matmul::{
    Activations, Epilogue, QuantisedFormat, QuantisedOptions, Result, quantised_matmul, value_range,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tilegraph::{DType, Element, Engine, Graph, Sequence, Target, Tensor};

use crate::products::targets;

/// Bytes of every value, and often of the two ends.
fn bytes(len: usize, seed: u64) -> Vec<i8> {
    let mix = |x: u64| (x ^ x >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let byte =
        |bits: u64| [-128, 127, (bits >> 40) as i8, (bits >> 48) as i8][(bits >> 62) as usize];
    (0..len as u64).map(|at| byte(mix(mix(at + (seed << 40))))).collect()
}

fn read<T: Element>(mut graph: Graph, program: Sequence, tensor: &Tensor) -> Result<Vec<T>> {
    let handle = graph.host_read(&tensor.without_extents(), "y")?;
    let mut engine = Engine::with_threads(&graph.compile(program)?, 2)?;
    engine.run()?;
    Ok(engine.read(&handle)?)
}

fn shapes() -> impl Strategy<Value = [usize; 3]> {
    (prop_oneof![Just(1), 0..40usize], 0..200usize, 0..70usize).prop_map(Into::into)
}

fn check_bytes(target: Target, [rows, inner, columns]: [usize; 3], zero_point: u8) -> Result<()> {
    let (mut graph, mut program) = (Graph::new(target), Sequence::new());
    let x = Vec::from_iter(bytes(rows * inner, 1).into_iter().map(|it| it as u8 ^ 0x80));
    let (w, offsets) = (bytes(inner * columns, 2), bytes(columns, 3));
    let format = QuantisedFormat::int8([inner, columns]).zero_points(true);
    let packed = format.pack_integers(
        &w,
        &vec![1.0; columns],
        &Vec::from_iter(offsets.iter().map(|&it| it.into())),
    )?;
    let weights = graph.add_constant(format.packed_shape()?, &packed, "w")?;
    let lhs = graph.add_constant([rows, inner], &x, "x")?;
    let options =
        QuantisedOptions::new().zero_point(&graph.add_constant([], &[zero_point], "zero")?);
    let y = quantised_matmul(&mut graph, &lhs, &weights, &format, &options, &mut program, "y")?;

    let expected = (0..rows * columns).map(|at| {
        let (row, column) = (at / columns, at % columns);
        let term = |k: usize| {
            (i32::from(x[row * inner + k]) - i32::from(zero_point))
                * (i32::from(w[k * columns + column]) - i32::from(offsets[column]))
        };
        (0..inner).map(term).sum::<i32>()
    });
    assert_eq!(read::<i32>(graph, program, &y)?, Vec::from_iter(expected));
    Ok(())
}

#[derive(Clone, Debug)]
struct FloatCase {
    is_int4: bool,
    block: Option<usize>,
    has_zero_points: bool,
    has_totals: bool,
    rounds: bool,
    is_fused: bool,
    is_ragged: bool,
}

fn float_cases() -> impl Strategy<Value = FloatCase> {
    (prop::option::of(select(&[8, 32, 64])), any::<[bool; 6]>()).prop_map(
        |(block, [is_int4, has_zero_points, has_totals, rounds, is_fused, is_ragged])| {
            let has_totals = has_totals && block.is_some();
            FloatCase { is_int4, block, has_zero_points, has_totals, rounds, is_fused, is_ragged }
        },
    )
}

fn check_floats(
    target: Target,
    [rows, inner, columns]: [usize; 3],
    case: &FloatCase,
) -> Result<()> {
    let (mut graph, mut program) = (Graph::new(target), Sequence::new());
    let format =
        [QuantisedFormat::int8, QuantisedFormat::int4][usize::from(case.is_int4)]([inner, columns]);
    let format = case.block.map_or(format, |block| format.blocks(block));
    let format = format.zero_points(case.has_zero_points).totals(case.has_totals);
    let (blocks, shift) =
        (case.block.map_or(1, |it| inner.div_ceil(it)), 4 * u8::from(case.is_int4));
    let w = Vec::from_iter(bytes(inner * columns, 2).into_iter().map(|it| it >> shift));
    let floats = |len, seed| bytes(len, seed).into_iter().map(f32::from);
    let scales = Vec::from_iter(floats(blocks * columns, 3).map(|it| it / 1000.0));
    let with_zero_points = if case.has_zero_points { blocks * columns } else { 0 };
    let zero_points = Vec::from_iter(floats(with_zero_points, 4).map(|it| it % 8.0));
    let packed = format.pack_integers(&w, &scales, &zero_points)?;
    let weights = graph.add_constant(format.packed_shape()?, &packed, "w")?;

    let live = if case.is_ragged && inner > 0 { rows * 2 / 3 } else { rows };
    let mut x = Vec::from_iter(floats(rows * inner, 1).map(|it| (it * 0.37).sin()));
    x[live * inner..].fill(f32::NAN);
    let mut lhs = graph.add_constant([rows, inner], &x, "x")?;
    if live < rows {
        lhs = lhs.with_extent(0, &graph.add_constant([], &[live as u32], "rows")?)?;
    }
    let (bias, mut options) = (Vec::from_iter(floats(columns, 5)), QuantisedOptions::new());
    if case.rounds {
        options = options.activations(case.block.map_or(Activations::Rows, Activations::Blocks));
    }
    if case.is_fused {
        let bias = graph.add_constant([columns], &bias, "bias")?;
        options = options.bias(&bias).epilogue(Epilogue::new().unary(UnaryOp::Neg));
    }
    let y = quantised_matmul(&mut graph, &lhs, &weights, &format, &options, &mut program, "y")?;

    for (at, &got) in read::<f32>(graph, program, &y)?[..live * columns].iter().enumerate() {
        let (row, column, mut sum, mut reach) = (at / columns, at % columns, 0.0, 0.0);
        for k in 0..inner {
            let block = case.block.map_or(0, |it| k / it) * columns + column;
            let zero_point = zero_points.get(block).copied().unwrap_or(0.0);
            let weight =
                f64::from((f32::from(w[k * columns + column]) - zero_point) * scales[block]);
            (sum, reach) = (sum + f64::from(x[row * inner + k]) * weight, reach + weight.abs());
        }
        let expected = if case.is_fused { -sum - f64::from(bias[column]) } else { sum };
        // An activation is at most 1, and rounding moves it by half of one of 127 steps.
        let limit = 2e-5 + reach * if case.rounds { 0.5 / 127.0 } else { 2e-6 };
        assert!(
            (f64::from(got) - expected).abs() <= limit,
            "element {at} is {got}, not {expected}"
        );
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn bytes_give_exact_sums(target in targets(), shape in shapes(), zero_point in select(&[0, 3, 128, 255])) {
        check_bytes(target, shape, zero_point).unwrap();
    }

    #[test]
    fn floats_are_within_their_rounding(target in targets(), shape in shapes(), case in float_cases()) {
        check_floats(target, shape, &case).unwrap();
    }
}

#[test]
fn a_row_of_zeros_or_with_an_infinity_harms_no_other() -> Result<()> {
    let format = QuantisedFormat::int8([64, 20]);
    let floats = |len, seed| Vec::from_iter(bytes(len, seed).into_iter().map(f32::from));
    let ways =
        [(format, Activations::Rows), (format.blocks(32).totals(true), Activations::Blocks(32))];
    for (format, activations) in ways {
        let product = |x: &[f32]| {
            let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
            let packed = format.pack_floats(&floats(64 * 20, 2))?;
            let weights = graph.add_constant(format.packed_shape()?, &packed, "w")?;
            let lhs = graph.add_constant([x.len() / 64, 64], x, "x")?;
            let options = QuantisedOptions::new().activations(activations);
            let y =
                quantised_matmul(&mut graph, &lhs, &weights, &format, &options, &mut program, "y")?;
            read::<f32>(graph, program, &y)
        };
        let mut x = floats(3 * 64, 1);
        x[..64].fill(0.0);
        x[70] = f32::INFINITY;
        let y = product(&x)?;
        assert_eq!(y[..20], [0.0; 20]);
        assert!(y[20..40].iter().all(|it| !it.is_finite()));
        assert_eq!(y[40..], product(&x[128..])?);
    }
    Ok(())
}

#[test]
fn a_range_includes_zero_and_passes_over_nan_and_dead_rows() -> Result<()> {
    for target in [Target::host(), Target::mk2().with_tiles_per_chip(7)?] {
        let (mut graph, mut program) = (Graph::new(target), Sequence::new());
        let mut x = Vec::from_iter((1..=60_000).map(|it| it as f32));
        x[5] = f32::NAN;
        let rows = graph.add_constant([], &[450u32], "rows")?;
        let x = graph.add_constant([600, 100], &x, "x")?.with_extent(0, &rows)?;
        let range = value_range(&mut graph, &x, &mut program, "range")?;
        assert_eq!(read::<f32>(graph, program, &range)?, [0.0, 45_000.0]);
    }
    Ok(())
}

#[test]
fn bad_formats_and_operands_are_explained() -> Result<()> {
    let (int8, int4) = (QuantisedFormat::int8([16, 2]), QuantisedFormat::int4([16, 2]));
    let mut messages = Vec::from_iter(
        [
            int4.blocks(12).pack_floats(&[0.0; 32]),
            int8.totals(true).pack_floats(&[0.0; 32]),
            QuantisedFormat::bf16([16, 2]).zero_points(true).pack_floats(&[0.0; 32]),
            QuantisedFormat::int8([usize::MAX, 2]).pack_floats(&[]),
            int8.pack_floats(&[0.0; 31]),
            int8.blocks(8).pack_integers(&[0; 32], &[1.0; 2], &[]),
            int8.zero_points(true).pack_integers(&[0; 32], &[1.0; 2], &[0.0; 3]),
            int4.pack_integers(&[8; 32], &[1.0; 2], &[]),
        ]
        .map(|result| result.unwrap_err().to_string()),
    );
    let (mut graph, plain) = (Graph::new(Target::host()), QuantisedOptions::new);
    let one = graph.add_constant([], &[1f32], "one")?;
    for (dtype, inner, format, options) in [
        (DType::F32, 15, int8, plain()),
        (DType::F64, 16, int8, plain()),
        (DType::U8, 16, int4, plain()),
        (DType::U8, 16, int8, plain().zero_point(&one)),
        (DType::F32, 16, int8, plain().scale(&one)),
        (DType::F32, 16, int8, plain().bias(&one)),
        (DType::F32, 16, int8.blocks(8), plain().activations(Activations::Rows)),
    ] {
        let x = graph.add_mapped_variable(dtype, [3, inner], "x")?;
        let w = graph.add_mapped_variable(DType::U8, format.packed_shape()?, "w")?;
        let result =
            quantised_matmul(&mut graph, &x, &w, &format, &options, &mut Sequence::new(), "y");
        messages.push(result.unwrap_err().to_string());
    }
    insta::assert_snapshot!(messages.join("\n"));
    Ok(())
}
