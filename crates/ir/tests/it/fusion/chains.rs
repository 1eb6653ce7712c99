//! Element-wise chains and epilogues, which change no bit.

use ir::BinaryOp::{Add, Greater};
use ir::UnaryOp::{Exp, GeluErf, Tanh};
use ir::{Aliasing, Builder, DType, Expr, Op, ReduceOp, Result, Value};

use super::{check, graph_of, input, listings, weight, with};

type Case = (&'static str, fn(&mut Builder, Value) -> Result<Value>);

fn listings_of<const N: usize>(cases: [Case; N]) -> String {
    listings(cases.map(|(name, build)| {
        (name, check(&graph_of(|b| input(b, "x", &[2, 5, 8]).and_then(|x| build(b, x))), 0.0))
    }))
}

fn layer(b: &mut Builder, name: &str, x: Value) -> Result<Value> {
    let (w, bias) = (weight(b, name, &[8, 8])?, weight(b, &format!("{name}.bias"), &[8])?);
    b.matmul(x, w).and_then(|y| b.add(y, bias))
}

/// Takes a weight and a gradient.
#[derive(Debug)]
struct Descend;

impl Op for Descend {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(&x[0] - 0.1 * &x[1])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}

#[test]
fn chains() {
    insta::assert_snapshot!(listings_of([
        ("a diamond, with rounding to f16 inside", |b, x| {
            let half = b.cast(x, DType::F16).and_then(|x| b.scale(x, 3.3))?;
            let (exp, positive) = (b.unary(Exp, half)?, with(b, Greater, half, 0.0)?);
            b.select(positive, exp, half).and_then(|y| b.cast(y, DType::F32))
        }),
        ("through a reshape", |b, x| {
            let sum = weight(b, "row", &[8]).and_then(|row| b.add(x, row))?;
            b.reshape(sum, [10, 8]).and_then(|x| b.unary(Tanh, x))
        }),
        ("a broadcast that the reshape would break", |b, x| {
            let sum = weight(b, "column", &[5, 1]).and_then(|column| b.add(x, column))?;
            b.reshape(sum, [8, 10]).and_then(|x| b.unary(Tanh, x))
        }),
        ("nothing is recomputed under a broadcast", |b, x| {
            let row = weight(b, "row", &[8]).and_then(|row| b.unary(Exp, row))?;
            b.mul(x, row).and_then(|x| b.relu(x))
        }),
        ("another reader", |b, x| {
            let exp = b.scale(x, 2.0).and_then(|x| b.unary(Exp, x))?;
            let sum = b.reduce(ReduceOp::Add, exp, [0, 1])?;
            b.div(exp, sum)
        }),
        ("dropout", |b, x| b.relu(x).and_then(|x| b.dropout(x, 0.5)).and_then(|x| b.unary(Exp, x))),
    ]));
}

#[test]
fn epilogues() {
    insta::assert_snapshot!(listings_of([
        ("bias, activation and residual, through reshapes", |b, x| {
            let y = b.reshape(x, [10, 8]).and_then(|x| layer(b, "w", x))?;
            let y = b.reshape(y, [2, 5, 8]).and_then(|y| b.unary(GeluErf, y))?;
            b.add(x, y)
        }),
        ("a gate", |b, x| {
            let gate = layer(b, "gate", x).and_then(|gate| b.unary(Tanh, gate))?;
            layer(b, "up", x).and_then(|up| b.mul(gate, up))
        }),
        ("an operand with no strides as a matrix", |b, x| {
            let (y, positions) = (layer(b, "w", x)?, weight(b, "positions", &[5, 8])?);
            b.add(y, positions)
        }),
        ("the sum is returned", |b, x| {
            let y = layer(b, "w", x)?;
            b.output("sum", y).and_then(|()| b.relu(y))
        }),
        ("miss: another type", |b, x| layer(b, "w", x).and_then(|y| b.cast(y, DType::F16))),
        ("miss: random numbers", |b, x| layer(b, "w", x).and_then(|y| b.dropout(y, 0.5))),
    ]));
}

#[test]
fn updates() {
    insta::assert_snapshot!(listings_of([
        ("an update is its gradient's epilogue", |b, x| {
            let (w, x) = (weight(b, "w", &[8, 8])?, b.reshape(x, [10, 8])?);
            let y = b.matmul(x, w)?;
            let gradient = b.transpose(x).and_then(|x| b.matmul(x, y))?;
            b.apply(Descend, &[w, gradient]).map(|_| y)
        }),
        ("unless the product reads the weight", |b, _| {
            let w = weight(b, "w", &[8, 8])?;
            b.matmul(w, w).and_then(|gradient| b.apply_one(Descend, &[w, gradient]))
        }),
        ("or a step reads it in another order", |b, _| {
            let w = weight(b, "w", &[8, 8])?;
            let gradient = b.transpose(w).and_then(|turned| b.unary(Tanh, turned))?;
            b.apply_one(Descend, &[w, gradient])
        }),
        ("a copy of the old weight is no identity", |b, x| {
            let w = weight(b, "w", &[2, 5, 8])?;
            let old = b.scale(w, 1.0)?;
            b.apply_one(Descend, &[w, x]).and_then(|new| b.mul(old, new))
        }),
        ("a read stays before the overwrite", |b, x| {
            let (w, step) = (weight(b, "w", &[2, 5, 8])?, b.softmax(x, 2)?);
            let old = with(b, Add, w, 1.0)?;
            b.apply_one(Descend, &[w, step]).and_then(|new| b.mul(old, new))
        }),
    ]));
}

#[test]
fn an_update_by_partial_sums_keeps_the_old_weight() {
    let graph = graph_of(|b| {
        let (w, x) = (weight(b, "w", &[3, 3])?, input(b, "x", &[40_000, 3])?);
        let gradient = b.transpose(x).and_then(|turned| b.matmul(turned, x))?;
        b.apply_one(Descend, &[w, gradient])
    });
    assert!(check(&graph, 0.0).contains("MatMul then"));
}

#[test]
fn bodies_are_fused_within_themselves() {
    let graph = graph_of(|b| {
        let x = input(b, "x", &[5, 8])?;
        let looped = b.repeat(3, &[x], |b, _, x| {
            let y = layer(b, "w", x[0]).and_then(|y| b.unary(Tanh, y))?;
            Ok(vec![b.add(y, x[0])?])
        })?;
        b.relu(looped[0])
    });
    assert_eq!(check(&graph, 0.0).matches(" then ").count(), 1);
}
