//! Whole expressions: fusion, sharing, registers and refusals.

use std::collections::HashSet;

use kernels::{BinaryOp, DType, Distribution, MapBuilder, MapProgram, MapValue, Result};
use kernels::{SimdLevel, TernaryOp, UnaryOp, View, ViewMut};

use super::{Rng, build, evaluate, run, same, samples};

#[derive(Clone, Copy, Debug)]
enum Op {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Ternary(TernaryOp),
    Cast(DType),
}

fn apply(builder: &mut MapBuilder, op: Op, v: &[MapValue]) -> Result<MapValue> {
    match op {
        Op::Unary(op) => builder.unary(op, v[0]),
        Op::Binary(op) => builder.binary(op, v[0], v[1]),
        Op::Ternary(op) => builder.ternary(op, v[0], v[1], v[2]),
        Op::Cast(to) => builder.cast(v[0], to),
    }
}

#[test]
fn a_fused_expression_has_the_bits_of_its_separate_ops() {
    let (levels, len) = (Vec::from_iter(SimdLevel::available()), 601);
    for seed in 0..150 {
        let mut rng = Rng(seed);
        let level = rng.pick(&levels);
        let dtype = rng.pick(&[DType::F16, DType::BF16, DType::F32, DType::F64, DType::I32]);
        let mut builder = MapBuilder::new();
        let (choices, constant) = (samples(dtype), rng.pick(&samples(dtype)));
        let mut values = vec![builder.input(dtype), builder.input(dtype)];
        let mut columns = vec![Vec::new(); 2];
        columns.fill_with(|| (0..len).map(|_| rng.pick(&choices)).collect());
        values.push(builder.constant(dtype, constant));
        columns.push(vec![constant; len]);
        while values.len() < 15 {
            let op = match rng.below(10) {
                0 => Op::Cast(rng.pick(DType::ALL)),
                1 => Op::Ternary(rng.pick(TernaryOp::ALL)),
                2..5 => Op::Unary(rng.pick(UnaryOp::ALL)),
                5 => Op::Binary(rng.pick(BinaryOp::ALL)),
                _ => Op::Binary(rng.pick(&[BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul])),
            };
            let args =
                [values.len() - 1 - rng.below(2), rng.below(values.len()), rng.below(values.len())];
            let Ok(value) = apply(&mut builder, op, &args.map(|i| values[i])) else { continue };
            let alone = build(&args.map(|i| values[i].dtype()), |b, v| apply(b, op, v)).unwrap();
            columns.push(evaluate(&alone, level, &args.map(|i| &columns[i][..]), len));
            values.push(value);
        }
        let fused = builder.finish(values[14]).unwrap();
        let results = evaluate(&fused, level, &[&columns[0], &columns[1]], len);
        assert!(results.iter().zip(&columns[14]).all(|(&a, &b)| same(a, b)), "{seed}: {fused:#?}");
    }
}

#[test]
fn a_product_is_rounded_before_its_sum() {
    let mut rng = Rng(5);
    let [x, y, z] =
        [(); 3].map(|()| Vec::from_iter((0..99).map(|_| rng.between(-2.0, 2.0) as f32)));
    let views = [&x, &y, &z].map(|data| View::new(data, &[99]).unwrap());
    for level in SimdLevel::available() {
        for (op, sign) in [(BinaryOp::Add, 1.0), (BinaryOp::Sub, -1.0)] {
            for first in [0, 1] {
                let program = build(&[DType::F32; 3], |builder, v| {
                    let terms = [builder.binary(BinaryOp::Mul, v[0], v[1])?, v[2]];
                    builder.binary(op, terms[first], terms[1 - first])
                });
                let program = program.unwrap();
                assert_eq!(program.cycles_per_element(), 3.0);
                for (i, result) in run::<f32>(&program, level, &views, 99).into_iter().enumerate() {
                    let terms = [x[i] * y[i], z[i]];
                    assert_eq!(result, terms[first] + sign * terms[1 - first]);
                }
            }
        }
    }
}

fn chain(steps: usize) -> MapProgram {
    let tanh = |b: &mut MapBuilder, x| b.unary(UnaryOp::Tanh, x);
    build(&[DType::F32], |b, x| (0..steps).try_fold(x[0], |x, _| tanh(b, x))).unwrap()
}

#[test]
fn registers_are_reused_and_equal_programs_are_equal() {
    assert_eq!(chain(1000).scratch_bytes(), chain(3).scratch_bytes());
    assert_eq!(HashSet::from([chain(3), chain(3), chain(4)]).len(), 2);
    assert_eq!(MapProgram::fill(DType::F32, 1.5).scratch_bytes(), 0);
}

#[test]
fn shared_and_unused_values_cost_nothing_more() {
    let program = build(&[DType::F16], |builder, x| {
        builder.unary(UnaryOp::Sin, x[0])?;
        let (a, b) = (builder.unary(UnaryOp::Exp, x[0])?, builder.unary(UnaryOp::Exp, x[0])?);
        builder.binary(BinaryOp::Add, a, b)
    });
    assert_eq!(program.unwrap().cycles_per_element(), 1.0 + 0.75);
}

#[test]
fn refusals_name_the_problem() {
    let mut builder = MapBuilder::new();
    let [float, int, word] = [DType::F32, DType::I32, DType::U64].map(|t| builder.input(t));
    let (old, foreign) = (builder.old_output(DType::F32), MapBuilder::new().input(DType::F32));
    let is_nan = builder.unary(UnaryOp::IsNan, old).unwrap();
    let mut random = |distribution, dtype| builder.random(distribution, dtype, word, word).err();
    let mut errors = vec![
        random(Distribution::Uniform { low: 1.0, high: 1.0001 }, DType::F16),
        random(Distribution::UniformInteger { low: -1, high: 5 }, DType::U8),
        random(Distribution::Normal { mean: 0.0, std_dev: 1.0 }, DType::I32),
        random(Distribution::Bernoulli { probability: f64::NAN }, DType::Bool),
        builder.random(Distribution::Bernoulli { probability: 0.5 }, DType::Bool, int, word).err(),
        builder.unary(UnaryOp::Exp, int).err(),
        builder.binary(BinaryOp::Add, float, int).err(),
        builder.ternary(TernaryOp::Select, float, float, int).err(),
        builder.ternary(TernaryOp::Clamp, float, float, int).err(),
        builder.binary(BinaryOp::Add, float, foreign).err(),
        builder.finish(is_nan).err(),
    ];
    let (program, level) = (chain(2), SimdLevel::detect());
    let (floats, ints) = (View::new(&[0f32; 4], &[4]).unwrap(), View::new(&[0; 4], &[4]).unwrap());
    let mut run = |inputs: &[View], dtype, strides: &[isize], scratch| {
        let mut data = [0f32; 4];
        let output = ViewMut::new(&mut data, &[4]).unwrap().reinterpret(dtype).unwrap();
        errors.push(program.run_at(level, inputs, output, 0, strides, &mut vec![0; scratch]).err());
    };
    let enough = program.scratch_bytes();
    run(&[], DType::F32, &[1], enough);
    run(&[ints], DType::F32, &[1], enough);
    run(&[floats.slice(0, 0..3).unwrap()], DType::F32, &[1], enough);
    run(&[floats], DType::U32, &[1], enough);
    run(&[floats], DType::F32, &[], enough);
    run(&[floats], DType::F32, &[1], 10);
    let messages: Vec<_> = errors.into_iter().map(|error| error.unwrap().to_string()).collect();
    insta::assert_snapshot!(messages.join("\n").replace(&enough.to_string(), "[enough]"));
}
