use ops_reduce::{
    ReduceOp, ReduceOptions, ReduceRequest, reduce, reduce_into_with, reduce_many, reduce_with,
};
use tilegraph::{DType, SimdLevel, Target};

use crate::harness::{Case, Rng, assert_close, rounded};
use crate::reference::{combine, groups, values_for, with_extents};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];
const INTEGERS: [DType; 6] = [DType::I8, DType::U8, DType::I16, DType::I32, DType::U32, DType::I64];

fn types_for(rng: &mut Rng, op: ReduceOp) -> (DType, DType) {
    match (op, rng.below(3), rng.pick(&INTEGERS)) {
        (ReduceOp::And | ReduceOp::Or, ..) => (DType::Bool, DType::Bool),
        (ReduceOp::LogAdd, ..) | (_, 1.., _) => (rng.pick(&FLOATS), rng.pick(&FLOATS)),
        (ReduceOp::Max | ReduceOp::Min, _, dtype) => (dtype, dtype),
        (.., dtype) => (dtype, rng.pick(&INTEGERS)),
    }
}

/// The test values sum exactly, so only a log-add has an error.
fn tolerance(op: ReduceOp, output: DType) -> f64 {
    match (op, output) {
        (ReduceOp::LogAdd, DType::BF16) => 8e-3,
        (ReduceOp::LogAdd, DType::F16) => 1e-3,
        (ReduceOp::LogAdd, DType::F32) => 1e-6,
        (ReduceOp::LogAdd, _) => 1e-13,
        _ => 0.0,
    }
}

/// One random reduction, into a new tensor or a given one, with any options that it takes.
fn check(seed: u64, has_extents: bool) {
    let mut case = Case::new(seed);
    let (op, shape) = (case.rng.pick(ReduceOp::ALL), case.rng.shape(3000));
    let (dtype, result_type) = types_for(&mut case.rng, op);
    let dims: Vec<usize> = (0..shape.len()).rev().filter(|_| case.rng.below(2) == 0).collect();
    let (groups, depth) = (groups(&shape, &dims), dims.iter().map(|&dim| shape[dim]).product());
    let values = values_for(&mut case, op, dtype, &shape, depth);
    let x = case.tensor(dtype, &shape, &values);
    let (x, extents) =
        if has_extents { with_extents(&mut case, &x, |_| true) } else { (x, vec![]) };

    let is_sum = matches!(op, ReduceOp::Add | ReduceOp::SquareAdd | ReduceOp::LogAdd);
    let (is_given, mut scale) = (case.rng.below(2) == 0, None);
    let update = is_given && is_sum && case.rng.below(2) == 0;
    let mut options = ReduceOptions::new().output_type(result_type).accumulate(update);
    if is_sum && dtype.is_float() && case.rng.below(2) == 0 {
        scale = Some(0.25);
        let tensor = case.tensor(DType::F16, &[1], &[0.25]);
        options = if case.rng.below(2) == 0 { options.scale(0.25) } else { options.scale(&tensor) };
    }
    let kept =
        Vec::from_iter((0..shape.len()).filter(|dim| !dims.contains(dim)).map(|dim| shape[dim]));
    let old = if is_given { case.rng.values(result_type, &kept) } else { vec![0.0; groups.len()] };
    let output = if is_given {
        let output = case.tensor(result_type, &kept, &old);
        reduce_into_with(&mut case.graph, op, &x, &dims, &output, &options, &mut case.program, "r")
            .map(|()| output)
    } else {
        reduce_with(&mut case.graph, op, &x, &dims, &options, &mut case.program, "r")
    };
    let context = format!("seed {seed}: {op} of {x} over {dims:?}, {options:?}, {extents:?}");
    let output = output.unwrap_or_else(|error| panic!("{context}: {error}"));
    assert_eq!((output.shape(), output.dtype()), (&kept[..], result_type), "{context}");

    let expected = groups.iter().zip(old).map(|(group, old)| {
        if extents.iter().any(|e| e.survives(&dims) && !e.allows(group[0], &shape)) {
            return old;
        }
        let live = group.iter().filter(|&&at| extents.iter().all(|e| e.allows(at, &shape)));
        let result = combine(op, dtype, live.map(|&at| values[at]));
        let result = match (op, update) {
            (ReduceOp::LogAdd, true) => (old.exp() + (result + scale.unwrap_or(0.0)).exp()).ln(),
            (ReduceOp::LogAdd, false) => result + scale.unwrap_or(0.0),
            _ => result * scale.unwrap_or(1.0) + if update { old } else { 0.0 },
        };
        rounded(result, result_type)
    });
    let expected: Vec<f64> = expected.collect();
    assert_close(&case.run(&[&output])[0], &expected, tolerance(op, result_type), &context);
}

#[test]
fn every_op_matches_a_plain_loop() {
    (0..700).for_each(|seed| check(seed, false));
}

#[test]
fn only_live_elements_count() {
    (1000..1500).for_each(|seed| check(seed, true));
}

#[test]
fn views_mappings_and_simd_levels_change_no_bit() {
    let levels = Vec::from_iter(SimdLevel::available());
    let problems: [(&[usize], &[usize]); 4] =
        [(&[9, 7, 37], &[1, 2]), (&[300, 21], &[0]), (&[5, 40, 19], &[0, 2]), (&[2500], &[0])];
    for (shape, dims) in problems {
        let mut rng = Rng(1);
        // Huge terms that nearly cancel, so that even sums in f64 show their order.
        let term = |_| (rng.below(3) as f64 - 1.0) * 2f64.powi(rng.pick(&[0, 1, 60, 60]));
        let values: Vec<f64> = (0..shape.iter().product::<usize>()).map(term).collect();
        for target in [Target::host(), Target::mk2().with_tiles_per_chip(12).unwrap()] {
            let results = levels.iter().cycle().zip(0..12).map(|(&level, seed)| {
                let mut case = Case::on(target.clone().with_simd(level), seed);
                let x = case.tensor(DType::F32, shape, &values);
                let sum = reduce(&mut case.graph, ReduceOp::Add, &x, dims, &mut case.program, "r");
                case.run(&[&sum.unwrap()]).remove(0)
            });
            let results: Vec<Vec<f64>> = results.collect();
            assert!(results.iter().all(|result| *result == results[0]), "{shape:?} on {target}");
        }
    }
}

#[test]
fn long_sums_keep_their_accuracy() {
    const LEN: usize = 1 << 22;
    for target in [Target::host(), Target::mk2().with_tiles_per_chip(1).unwrap(), Target::mk2()] {
        for (dtype, epsilon) in [(DType::F32, f32::EPSILON.into()), (DType::F64, f64::EPSILON)] {
            let mut case = Case::on(target.clone(), 0);
            let tenth = case.tensor(dtype, &[], &[0.1]);
            let sums = [vec![LEN], vec![LEN / 8, 8]].map(|shape| {
                let x = tenth.broadcast_to(shape).unwrap();
                reduce(&mut case.graph, ReduceOp::Add, &x, [0], &mut case.program, "r").unwrap()
            });
            let (found, exact) = (case.run(&sums.each_ref()), rounded(0.1, dtype) * LEN as f64);
            assert_close(&found[0], &[exact], 2.0 * epsilon, "one sum");
            assert_close(&found[1], &[exact / 8.0; 8], 2.0 * epsilon, "eight sums");
        }
    }
}

#[test]
fn large_reductions_on_the_host_match() {
    for (shape, dims) in
        [([3, 40, 1100], vec![0]), ([700, 9, 21], vec![0, 1]), ([2, 33, 2100], vec![2])]
    {
        for dtype in [DType::F16, DType::F32] {
            let mut case = Case::on(Target::host(), shape[0] as u64 + dtype.size() as u64);
            let values = case.rng.values(dtype, &shape);
            let x = case.tensor(dtype, &shape, &values);
            let sum = reduce(&mut case.graph, ReduceOp::Add, &x, &dims, &mut case.program, "r");
            let expected = groups(&shape, &dims)
                .into_iter()
                .map(|group| rounded(group.iter().map(|&at| values[at]).sum(), dtype));
            assert_close(&case.run(&[&sum.unwrap()])[0], &Vec::from_iter(expected), 0.0, "sum");
        }
    }
}

#[test]
fn log_add_survives_huge_and_infinite_elements() {
    let (mut case, inf) = (Case::new(0), f64::INFINITY);
    let x = case.tensor(
        DType::F32,
        &[5, 2],
        &[1e4, 1e4, -1e4, -1e4, -inf, -inf, inf, 1.0, f64::NAN, 0.0],
    );
    let y = reduce(&mut case.graph, ReduceOp::LogAdd, &x, [1], &mut case.program, "r").unwrap();
    let expected = [1e4 + 2f64.ln(), 2f64.ln() - 1e4, -inf, inf, f64::NAN];
    assert_close(&case.run(&[&y])[0], &expected, 1e-7, "log-add");
}

#[test]
fn many_reductions_give_what_each_would() {
    let mut case = Case::on(Target::mk2(), 5);
    let (shape, ops) =
        ([40, 70], [ReduceOp::Add, ReduceOp::Max, ReduceOp::SquareAdd, ReduceOp::LogAdd]);
    let (values, dims) =
        (case.rng.values(DType::F32, &shape), [vec![0, 1], vec![0], vec![1], vec![1]]);
    let x = case.tensor(DType::F32, &shape, &values);
    let reductions =
        Vec::from_iter(ops.iter().zip(&dims).map(|(&op, dims)| ReduceRequest::new(op, &x, dims)));
    let results = reduce_many(&mut case.graph, &reductions, &mut case.program, "all").unwrap();
    for ((found, op), dims) in case.run(&Vec::from_iter(&results)).iter().zip(ops).zip(dims) {
        let expected = groups(&shape, &dims)
            .into_iter()
            .map(|group| combine(op, DType::F32, group.iter().map(|&at| values[at])));
        assert_close(found, &Vec::from_iter(expected), tolerance(op, DType::F32), &op.to_string());
    }
}

#[test]
fn any_rank_reduces() {
    let (mut case, shape, dims) = (Case::new(3), [2; 12], [0, 1, 2, 4, 5, 6, 8, 9, 11]);
    let values = case.rng.values(DType::I32, &shape);
    let x = case.tensor(DType::I32, &shape, &values);
    let sum = reduce(&mut case.graph, ReduceOp::Add, &x, dims, &mut case.program, "r").unwrap();
    let expected =
        groups(&shape, &dims).into_iter().map(|group| group.iter().map(|&at| values[at]).sum());
    assert_eq!(case.run(&[&sum])[0], Vec::<f64>::from_iter(expected));
}
