use ops_elementwise::{
    BinaryOp, Expr, UnaryOp, add_in_place, binary, binary_in_place, cast, cast_into, clamp,
    clamp_in_place, map, map_in_place, map_into, scale_and_add_in_place, scaled_add_in_place,
    select, select_in_place, unary, unary_in_place,
};
use tilegraph::{DType, Graph, Sequence, Target, Tensor};

use crate::harness::{Case, assert_close, index_of, rounded};

/// A random tensor that broadcasts to `shape`, and its values once it has.
fn operand(case: &mut Case, dtype: DType, shape: &[usize], is_whole: bool) -> (Tensor, Vec<f64>) {
    let dropped = if is_whole { 0 } else { case.rng.below(shape.len() + 1) };
    let own = shape[dropped..]
        .iter()
        .map(|&size| if is_whole || case.rng.below(3) > 0 { size } else { 1 });
    let own: Vec<usize> = own.collect();
    let values = case.rng.values(dtype, &own);
    let spread = (0..shape.iter().product()).map(|position| {
        let index = &index_of(position, shape)[dropped..];
        values[own.iter().zip(index).fold(0, |at, (size, i)| at * size + i % size)]
    });
    (case.tensor(dtype, &own, &values), spread.collect())
}

fn apply(op: BinaryOp, dtype: DType, x: f64, y: f64) -> f64 {
    let (integer, bits) =
        (!dtype.is_float(), |f: fn(i64, i64) -> i64| f(x as i64, y as i64) as f64);
    match op {
        BinaryOp::Div | BinaryOp::Rem | BinaryOp::Mod if integer && y == 0.0 => 0.0,
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x / y,
        BinaryOp::Rem => x % y,
        BinaryOp::Mod => (x % y + y) % y,
        BinaryOp::Max | BinaryOp::Or => x.max(y),
        BinaryOp::Min | BinaryOp::And => x.min(y),
        BinaryOp::Pow if integer && y < 0.0 => 0.0,
        BinaryOp::Pow if integer => bits(|x, y| x.wrapping_pow(y as u32) as i32 as i64),
        BinaryOp::Pow => x.powf(y),
        BinaryOp::Atan2 => x.atan2(y),
        BinaryOp::BitAnd => bits(|x, y| x & y),
        BinaryOp::BitOr => bits(|x, y| x | y),
        BinaryOp::BitXor => bits(|x, y| x ^ y),
        BinaryOp::BitXnor => bits(|x, y| !(x ^ y)),
        BinaryOp::ShiftLeft => bits(|x, y| (x as i32).unbounded_shl(y as u32).into()),
        BinaryOp::ShiftRightSigned => bits(|x, y| x.unbounded_shr(y as u32)),
        BinaryOp::ShiftRight => {
            (x as i64 & ((1 << (8 * dtype.size())) - 1)).unbounded_shr(y as i64 as u32) as f64
        }
        BinaryOp::Equal => (x == y).into(),
        BinaryOp::NotEqual => (x != y).into(),
        BinaryOp::Less => (x < y).into(),
        BinaryOp::LessEqual => (x <= y).into(),
        BinaryOp::Greater => (x > y).into(),
        BinaryOp::GreaterEqual => (x >= y).into(),
        BinaryOp::VarianceToInvStdDev => 1.0 / (x + y).sqrt(),
        BinaryOp::InvStdDevToVariance => 1.0 / (x * x) - y,
        _ => unreachable!("no reference for {op}"),
    }
}

#[test]
fn every_binary_op_broadcasts_on_any_view() {
    let types = [
        DType::Bool,
        DType::I8,
        DType::U16,
        DType::I32,
        DType::F16,
        DType::BF16,
        DType::F32,
        DType::F64,
    ];
    let pairs = BinaryOp::ALL.iter().flat_map(|&op| types.map(|dtype| (op, dtype)));
    for (seed, (op, dtype)) in (0..).zip(pairs.flat_map(|pair| [pair; 3])) {
        let Ok(result_type) = op.result_type(dtype) else { continue };
        let mut case = Case::new(seed);
        let (shape, first_is_whole) = (case.rng.shape(1500), seed % 3 > 0);
        let (a, xs) = operand(&mut case, dtype, &shape, first_is_whole);
        let (b, ys) = operand(&mut case, dtype, &shape, !first_is_whole);
        let result = if seed % 3 == 2 && result_type == dtype {
            binary_in_place(&mut case.graph, op, &a, &b, &mut case.program, "y").map(|()| a)
        } else {
            binary(&mut case.graph, op, &a, &b, &mut case.program, "y")
        };
        let result = result.unwrap();
        assert_eq!((result.shape(), result.dtype()), (&shape[..], result_type));
        let expected =
            xs.iter().zip(ys).map(|(&x, y)| rounded(apply(op, dtype, x, y), result_type));
        let tolerance = match op {
            BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::VarianceToInvStdDev if dtype.is_float() => {
                2e-7
            }
            _ => 0.0,
        };
        let context = format!("seed {seed}: {op} of {dtype}");
        assert_close(&case.run(&[&result])[0], &Vec::from_iter(expected), tolerance, &context);
    }
}

#[test]
fn unary_and_ternary_ops_and_casts_work_on_any_view() {
    for seed in 0..120 {
        let mut case = Case::new(seed);
        let shape = case.rng.shape(1500);
        let dtype = case.rng.pick(&[DType::I16, DType::I64, DType::F16, DType::F32, DType::F64]);
        let to = case.rng.pick(&[DType::I8, DType::I32, DType::BF16, DType::F64]);
        let [(x, xs), (a, olds), (b, bs), (c, cs)] =
            [(); 4].map(|()| operand(&mut case, dtype, &shape, true));
        let (low, lows) = operand(&mut case, dtype, &shape, false);
        let (flag, flags) = operand(&mut case, DType::Bool, &shape, false);
        let given = operand(&mut case, to, &shape, true).0;
        let Case { graph, program, .. } = &mut case;
        let new = [
            unary(graph, UnaryOp::Abs, &x, program, "abs").unwrap(),
            clamp(graph, &x, &low, 3, program, "clamp").unwrap(),
            select(graph, &flag, &low, &x, program, "select").unwrap(),
            cast(graph, &x, to, program, "cast").unwrap(),
        ];
        unary_in_place(graph, UnaryOp::Neg, &a, program, "neg").unwrap();
        clamp_in_place(graph, &b, -2, &low, program, "clamp").unwrap();
        select_in_place(graph, &flag, &c, 7, program, "select").unwrap();
        cast_into(graph, &low, &given, program, "cast").unwrap();
        let expected: [&dyn Fn(usize) -> f64; 8] = [
            &|i| xs[i].abs(),
            &|i| xs[i].max(lows[i]).min(3.0),
            &|i| if flags[i] == 1.0 { lows[i] } else { xs[i] },
            &|i| rounded(xs[i], to),
            &|i| -olds[i],
            &|i| bs[i].max(-2.0).min(lows[i]),
            &|i| if flags[i] == 1.0 { cs[i] } else { 7.0 },
            &|i| rounded(lows[i], to),
        ];
        let found = case.run(&Vec::from_iter(new.iter().chain([&a, &b, &c, &given])));
        for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
            let expected = Vec::from_iter((0..xs.len()).map(expected));
            assert_close(found, &expected, 0.0, &format!("seed {seed}, result {number}"));
        }
    }
}

#[test]
fn dead_positions_are_left_alone() {
    for seed in 0..200 {
        let mut case = Case::new(seed);
        let shape = [vec![1 + case.rng.below(4)], case.rng.shape(300)].concat();
        let mut operands = [(); 3].map(|()| operand(&mut case, DType::F32, &shape, true));
        let mut is_live = vec![true; operands[0].1.len()];
        for _ in 0..2 {
            let (dim, which) = (case.rng.below(shape.len()), case.rng.below(3));
            let groups = if dim > 0 && case.rng.below(2) == 0 { shape[0] } else { 1 };
            let counts = Vec::from_iter((0..groups).map(|_| case.rng.below(shape[dim] + 1) as f64));
            let tensor = &mut operands[which].0;
            *tensor =
                tensor.with_extent(dim, &case.tensor(DType::I32, &[groups], &counts)).unwrap();
            for (position, is_live) in is_live.iter_mut().enumerate() {
                let index = index_of(position, &shape);
                *is_live &= (index[dim] as f64) < counts[index[0] % groups];
            }
        }
        let [(a, xs), (b, ys), (output, old)] = operands;
        let Case { graph, program, .. } = &mut case;
        // The extents of the operands have to pass through the temporary.
        let sum = binary(graph, BinaryOp::Add, &a, &b, program, "sum").unwrap();
        map_into(graph, &(Expr::input(0) * 2), &[&sum], &output, program, "twice").unwrap();
        let expected =
            (0..xs.len()).map(|i| if is_live[i] { 2.0 * (xs[i] + ys[i]) } else { old[i] });
        assert_close(
            &case.run(&[&output])[0],
            &Vec::from_iter(expected),
            0.0,
            &format!("seed {seed}"),
        );
    }
}

#[test]
fn scaled_sums_round_once() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let (shape, dtype) =
            (case.rng.shape(500), case.rng.pick(&[DType::F16, DType::F32, DType::I32]));
        let [(a, xs), (b, ys), (c, zs)] = [(); 3].map(|()| operand(&mut case, dtype, &shape, true));
        let (term, terms) = operand(&mut case, dtype, &shape, false);
        // As an f16, this scale would be 3.
        let (scale, scale_type) =
            if dtype.is_float() { (3.0 + 1.0 / 1024.0, DType::F32) } else { (3.0, dtype) };
        let tensor = case.tensor(scale_type, &[1, 1], &[scale]);
        let Case { graph, program, .. } = &mut case;
        add_in_place(graph, &a, &term, program, "a").unwrap();
        scaled_add_in_place(graph, &b, &term, -scale, program, "b").unwrap();
        scale_and_add_in_place(graph, &c, 2, &term, &tensor, program, "c").unwrap();
        let found = case.run(&[&a, &b, &c]);
        for (found, (old, own, other)) in
            found.iter().zip([(xs, 1.0, 1.0), (ys, 1.0, -scale), (zs, 2.0, scale)])
        {
            let expected = old.iter().zip(&terms).map(|(x, y)| rounded(own * x + other * y, dtype));
            assert_close(found, &Vec::from_iter(expected), 0.0, &format!("seed {seed}"));
        }
    }
}

#[test]
fn an_input_that_is_the_output_is_its_old_value() {
    let mut case = Case::new(1);
    let x = case.tensor(DType::I32, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let (again, rows) =
        (x.transpose().unwrap().transpose().unwrap(), [0, 1].map(|row| x.index(0, row).unwrap()));
    let Case { graph, program, .. } = &mut case;
    map_into(graph, &(Expr::input(0) * Expr::input(1)), &[&again, &x], &x, program, "square")
        .unwrap();
    map_in_place(graph, &Expr::input(0), &[&x], program, "nothing").unwrap();
    add_in_place(graph, &rows[0], &rows[1], program, "disjoint").unwrap();
    assert_eq!(case.run(&[&x])[0], [10.0, 20.0, 9.0, 16.0]);
}

#[test]
fn work_stays_on_the_tiles_of_the_data_and_costs_nothing_per_element() {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
    let x = graph
        .on_tiles(100..400)
        .unwrap()
        .add_mapped_variable(DType::F16, [30_011, 771], "x")
        .unwrap();
    let bias = graph.add_mapped_variable(DType::F16, [771], "bias").unwrap();
    let y =
        map(&mut graph, &(Expr::input(0) + Expr::input(1)).tanh(), &[&bias, &x], &mut program, "y")
            .unwrap();
    assert!(graph.tile_mapping(&y).unwrap().iter().eq(graph.tile_mapping(&x).unwrap().iter()));
    // At most the end of a row, whole rows and the start of a row on each tile.
    assert!((300..=900).contains(&graph.compile(program).unwrap().vertices()));
    assert_eq!(graph.enumerated_runs(), 0);
}

/// These chains run as one step each.
#[test]
fn quantising_and_dequantising_round_as_their_steps_do() {
    for seed in 0..40 {
        let (mut case, dtype) = (Case::new(seed), [DType::U8, DType::I8][seed as usize % 2]);
        let (len, zero, scale) = (5 + case.rng.below(200), case.rng.below(100) as f64, 0.25);
        let mut x = Vec::from_iter(case.rng.values(DType::F32, &[len]).iter().map(|it| it * 9.0));
        x[..3].copy_from_slice(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        let tensor = case.tensor(DType::F32, &[len], &x);
        let level = (Expr::input(0) / scale).unary(UnaryOp::RoundEven) + zero;
        let (graph, program) = (&mut case.graph, &mut case.program);
        let bytes = map(graph, &level.cast(dtype), &[&tensor], program, "bytes").unwrap();
        let back = (Expr::input(0).cast(DType::F32) - zero) * scale;
        let floats = map(graph, &back, &[&bytes], program, "floats").unwrap();

        let least = if dtype == DType::I8 { -128.0 } else { 0.0 };
        let level = |x: f64| ((x / scale).round_ties_even() + zero).clamp(least, least + 255.0);
        let levels = Vec::from_iter(x.iter().map(|&x| f64::from(level(x) as i32)));
        let values = Vec::from_iter(levels.iter().map(|level| (level - zero) * scale));
        assert_eq!(case.run(&[&bytes, &floats]), [levels, values], "seed {seed}");
    }
}
