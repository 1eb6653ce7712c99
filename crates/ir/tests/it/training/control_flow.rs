//! Gradients through subgraphs, and of the builder's losses, against central differences.

use ir::{
    BinaryOp, Builder, DType, ReduceOp, Reduction, Result, Session, UnaryOp, Value, ValueInfo,
};

use super::reference::{array, integers, numbers};
use crate::support::each_target;

/// `build` takes two matrices of [2, 2]. `seeds` picks their values.
fn check(
    seeds: &[usize],
    build: impl Fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<()> {
    const STEP: f64 = 1e-6;
    let mut b = Builder::new();
    let (x, w) = (b.input("x", DType::F64, [2, 2])?, b.input("w", DType::F64, [2, 2])?);
    let y = build(&mut b, x, w)?;
    b.output("y", y)?;
    for (name, grad) in ["x.grad", "w.grad"].into_iter().zip(b.gradients(y, &[x, w])?) {
        b.output(name, grad.unwrap())?;
    }
    let graph = b.finish()?;
    for options in each_target() {
        let mut session = Session::new(&graph, &options)?;
        let mut run = |values: &[f64]| {
            let [x, w] = [0, 4].map(|at| array(DType::F64, &[2, 2], &values[at..at + 4]));
            session.run(&[("x", &x), ("w", &w)]).unwrap()
        };
        for &seed in seeds {
            let values = numbers(seed, 8);
            let outputs = run(&values);
            let grads = [outputs["x.grad"].to_f64(), outputs["w.grad"].to_f64()].concat();
            for (at, grad) in grads.into_iter().enumerate() {
                let [above, below] = [STEP, -STEP].map(|by| {
                    let mut moved = values.clone();
                    moved[at] += by;
                    run(&moved)["y"].to_f64().iter().sum::<f64>()
                });
                let slope = (above - below) / (2.0 * STEP);
                assert!((grad - slope).abs() < 1e-7, "element {at}: {grad}, not {slope}");
            }
        }
    }
    Ok(())
}

fn layer(b: &mut Builder, x: Value, w: Value) -> Result<Value> {
    let product = b.matmul(x, w)?;
    b.unary(UnaryOp::Tanh, product)
}

#[test]
fn through_calls_with_captured_and_unused_values() -> Result<()> {
    check(&[1], |b, x, w| {
        let matrix = ValueInfo::new(DType::F64, [2, 2]);
        let f = b.function("f", &[matrix.clone(), matrix], |b, given| {
            Ok(vec![layer(b, given[0], w)?, b.mul(given[1], given[1])?, given[0]])
        })?;
        let first = b.call(&f, &[x, w])?;
        let second = b.call(&f, &[first[0], first[0]])?;
        let third = b.call(&f, &[second[1], x])?;
        b.mul(third[0], third[2])
    })
}

#[test]
fn through_either_branch() -> Result<()> {
    let sums = [1, 2].map(|seed| numbers(seed, 4).iter().sum::<f64>());
    check(&[1, 2], |b, x, w| {
        let sum = b.reduce(ReduceOp::Add, x, [0, 1])?;
        let between = b.scalar(DType::F64, (sums[0] + sums[1]) / 2.0)?;
        let is_small = b.binary(BinaryOp::Less, sum, between)?;
        Ok(b.if_else(is_small, |b| Ok(vec![layer(b, x, w)?]), |b| Ok(vec![b.mul(x, x)?]))?[0])
    })
}

#[test]
fn through_nested_loops_that_use_their_round() -> Result<()> {
    for count in [0, 3] {
        check(&[1], |b, x, w| {
            // One carried value starts as a constant, and one is an integer.
            let info = b.info(x)?.clone();
            let (ones, total) = (b.full(info.dtype(), info.shape(), 1)?, b.scalar(DType::I64, 1)?);
            let results = b.repeat(count, &[x, total, ones], |b, round, carried| {
                let inner = b.repeat(2, &carried[..1], |b, _, x| Ok(vec![layer(b, x[0], w)?]))?;
                let total = b.add(carried[1], round)?;
                let factor = b.cast(total, DType::F64)?;
                Ok(vec![b.mul(carried[2], factor)?, total, b.add(inner[0], x)?])
            })?;
            b.mul(results[0], w)
        })?;
    }
    Ok(())
}

#[test]
fn of_losses() -> Result<()> {
    check(&[1], |b, x, w| {
        let (row, labels) = (b.slice(w, 0, 0..1)?, b.constant(integers(&[1, -100]))?);
        let terms = b.squared_error_loss(x, w, Reduction::None)?;
        let mean = b.l1_loss(terms, row, Reduction::Mean)?;
        let entropy = b.cross_entropy_loss(x, labels, Reduction::Mean)?;
        b.mul(mean, entropy)
    })
}
