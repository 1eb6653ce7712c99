use kernels::{SimdLevel, View, ViewMut};
use ops_elementwise::{Expr, map, map_into};
use tilegraph::DType;

use crate::harness::Case;

fn evaluate(expr: &Expr, dtype: DType, values: &[f64]) -> (DType, Vec<f64>) {
    let mut case = Case::new(0);
    let x = case.tensor(dtype, &[values.len()], values);
    let y = map(&mut case.graph, expr, &[&x], &mut case.program, "y").unwrap();
    (y.dtype(), case.run(&[&y]).remove(0))
}

#[test]
fn plain_numbers_take_the_type_of_their_neighbours() {
    let x = Expr::input(0);
    let sign = x.lt(0).select(-1, 1);
    assert_eq!(evaluate(&(&sign * &x), DType::F16, &[-2.5, 3.0]), (DType::F16, vec![2.5, 3.0]));
    assert_eq!(evaluate(&sign, DType::F16, &[-2.5, 3.0]), (DType::I32, vec![-1.0, 1.0]));
    assert_eq!(evaluate(&(&sign * 0.5), DType::I8, &[-2.0]), (DType::F32, vec![-0.5]));
    assert_eq!(evaluate(&(200 - &x * 2.0), DType::U8, &[101.0]), (DType::U8, vec![254.0]));
    assert_eq!(evaluate(&(Expr::from(0.1) * 3 + &x), DType::F64, &[0.0]).1, [0.1 * 3.0]);
    assert_eq!(evaluate(&Expr::from(0.1).cast(DType::F64), DType::I8, &[0.0]).1, [0.1]);

    let mut case = Case::new(0);
    let output = case.tensor(DType::U64, &[1], &[0.0]);
    map_into(&mut case.graph, &(Expr::from(1) << 40), &[], &output, &mut case.program, "y")
        .unwrap();
    assert_eq!(case.run(&[&output])[0], [2f64.powi(40)]);
}

#[test]
fn operators_mean_what_they_do_in_rust() {
    let (x, values) = (Expr::input(0), [-37, -1, 0, 6, 100]);
    let check = |expr: Expr, plain: fn(i32) -> i32| {
        let found = evaluate(&expr.cast(DType::I32), DType::I32, &values.map(f64::from)).1;
        assert_eq!(found, values.map(|x| f64::from(plain(x))), "{expr:?}");
    };
    check(-&x / 4 + &x % 5, |x| -x / 4 + x % 5);
    check((&x >> 2) ^ (&x << 3) | (!&x & 12), |x| (x >> 2) ^ (x << 3) | (!x & 12));
    check(x.cast(DType::U32) >> 28, |x| (x.cast_unsigned() >> 28).cast_signed());
    check(!x.gt(0) & x.ne(-1) | x.ge(100) ^ x.eq(6), |x| (matches!(x, -37 | 0 | 6 | 100)).into());
}

#[test]
fn deep_shared_and_wide_expressions_work() {
    let deep = (0..30_000).fold(Expr::input(0), |sum, _| sum + 1);
    assert_eq!(evaluate(&deep, DType::I32, &[5.0]).1, [30_005.0]);
    let doubled = (0..60).fold(Expr::input(0), |x, _| &x + &x);
    assert_eq!(evaluate(&doubled, DType::F32, &[1.0]).1, [2f64.powi(60)]);

    let mut case = Case::new(2);
    let inputs = Vec::from_iter((0..127).map(|i| case.tensor(DType::I32, &[2], &[1.0, i.into()])));
    let sum = (1..127).fold(Expr::input(0), |sum, i| sum + Expr::input(i));
    let y = map(&mut case.graph, &sum, &Vec::from_iter(&inputs), &mut case.program, "y").unwrap();
    assert_eq!(case.run(&[&y])[0], [127.0, 127.0 * 63.0]);
}

#[test]
fn a_program_compiled_in_place_takes_only_the_other_inputs() {
    let program = (Expr::input(0) - Expr::input(1)).compile_in_place(&[DType::F32; 2]).unwrap();
    let (mut y, mut scratch) = ([5.0f32, 7.0], vec![0; program.scratch_bytes()]);
    let (input, output) = (View::new(&[1.0f32, 2.0], &[2]), ViewMut::new(&mut y, &[2]));
    program.run(SimdLevel::detect(), &[input.unwrap()], output.unwrap(), &mut scratch).unwrap();
    assert_eq!(y, [4.0, 5.0]);
}
