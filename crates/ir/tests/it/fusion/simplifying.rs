//! Views and identities.

use ir::BinaryOp::{Add, Div, Mul, Sub};
use ir::{Builder, DType, Result, UnaryOp, Value};

use super::{check, check_with, graph_of, input, listings, noise, weight, with};
use crate::support::each_target;

type Case = (&'static str, fn(&mut Builder, Value) -> Result<Value>);

#[test]
fn needless_nodes_go_and_others_stay() {
    let cases: [Case; 7] = [
        ("identities", |b, x| {
            let steps = [(Mul, 1.0), (Div, 1.0), (Sub, 0.0), (Add, -0.0)];
            steps.into_iter().try_fold(x, |x, (op, number)| with(b, op, x, number))
        }),
        ("adding +0 changes -0", |b, x| with(b, Add, x, 0.0)),
        ("a wider type and back", |b, x| b.cast(x, DType::F64).and_then(|x| b.cast(x, DType::F32))),
        ("a narrower type and back", |b, x| {
            b.cast(x, DType::F16).and_then(|x| b.cast(x, DType::F32))
        }),
        ("a transpose by way of reshapes", |b, x| {
            let flat = b.reshape(x, [6, 4])?;
            let turned = b.transpose(flat)?;
            b.reshape(turned, [4, 2, 3]).and_then(|x| b.permute(x, [1, 0, 2]))
        }),
        ("a transposed operand", |b, x| {
            let w = weight(b, "w", &[5, 4])?;
            b.transpose(w).and_then(|w| b.matmul(x, w))
        }),
        ("work under a broadcast", |b, x| {
            b.broadcast_to(x, [5, 2, 3, 4]).and_then(|x| b.unary(UnaryOp::Exp, x))
        }),
    ];
    insta::assert_snapshot!(listings(cases.map(|(name, build)| {
        (name, check(&graph_of(|b| input(b, "x", &[2, 3, 4]).and_then(|x| build(b, x))), 0.0))
    })));
}

#[test]
fn random_chains_of_views_show_the_same_elements() {
    const SHAPES: [&[usize]; 8] = [
        &[36],
        &[6, 6],
        &[4, 9],
        &[2, 3, 6],
        &[3, 1, 12],
        &[2, 2, 3, 3],
        &[3, 2, 3, 2],
        &[1, 9, 4],
    ];
    let mut choices = noise(&[4096], 7).to_f64().into_iter();
    let mut below = |bound: usize| ((choices.next().unwrap() + 1.0) * 4096.0) as usize % bound;
    let graph = graph_of(|b| {
        let x = input(b, "x", &[36])?;
        for chain in 0..150 {
            let mut y = x;
            for _ in 0..2 + below(6) {
                let mut order = Vec::from_iter(0..b.info(y)?.rank());
                (1..order.len()).for_each(|i| order.swap(i, below(i + 1)));
                y = if below(2) == 0 {
                    b.reshape(y, SHAPES[below(8)])
                } else {
                    b.permute(y, order)
                }?;
            }
            b.output(&format!("y{chain}"), y)?;
        }
        Ok(x)
    });
    let [host, _] = each_target();
    let listing = check_with(&graph, host, 0.0);
    assert!(listing.matches(" = ").count() < graph.node_count() / 2);
}
