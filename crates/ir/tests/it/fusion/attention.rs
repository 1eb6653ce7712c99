//! Attention in each exporter's form, near misses, and the operator's gradient.

use ir::BinaryOp::{And, Div, Max};
use ir::{Array, AttentionOptions, Builder, DType, Graph, Result, Session, UnaryOp, Value};

use super::{assert_near, check, graph_of, input, listings, noise, run, weight, with};
use crate::support::each_target;

const BATCH: usize = 3;
const HEADS: usize = 4;
const LEN: usize = 5;
const SIZE: usize = 2;
const MIN: f64 = f32::MIN as f64;
const HIDDEN: f64 = f64::NEG_INFINITY;

/// `[batch, heads, len, size]`, from an input that has the tokens outside the heads.
fn heads(b: &mut Builder, name: &str, count: usize, len: usize) -> Result<Value> {
    let x = input(b, name, &[BATCH, len, count * SIZE])?;
    b.reshape(x, [BATCH, len, count, SIZE]).and_then(|x| b.permute(x, [0, 2, 1, 3]))
}

fn scores(b: &mut Builder, q: Value, k: Value) -> Result<Value> {
    b.transpose(k).and_then(|k| b.matmul(q, k))
}

fn softmax(b: &mut Builder, x: Value) -> Result<Value> {
    b.softmax(x, b.info(x)?.rank() - 1)
}

fn guarded_softmax(b: &mut Builder, x: Value) -> Result<Value> {
    let weights = softmax(b, x)?;
    let (is_nan, zero) = (b.unary(UnaryOp::IsNan, weights)?, b.scalar(DType::F32, 0)?);
    b.select(is_nan, zero, weights)
}

/// Which keys are real, as `[batch, 1, 1, keys]`.
fn padding(b: &mut Builder, dtype: DType) -> Result<Value> {
    let mask = b.input("mask", DType::I64, [BATCH, LEN])?;
    b.reshape(mask, [BATCH, 1, 1, LEN]).and_then(|mask| b.cast(mask, dtype))
}

/// True up to `shift` places past the diagonal.
fn triangle(b: &mut Builder, shift: usize) -> Result<Value> {
    let shown = (0..LEN * LEN).map(|i| i64::from(i % LEN <= i / LEN + shift));
    let shown = b.constant(Array::from_vec(&[LEN, LEN], shown.collect())?)?;
    b.cast(shown, DType::Bool)
}

fn fill(b: &mut Builder, shown: Value, x: Value, number: f64) -> Result<Value> {
    let number = b.scalar(b.info(x)?.dtype(), number)?;
    b.select(shown, x, number)
}

/// Adds a mask that is expanded first, and is `number` where `shown` is false.
fn add_mask(b: &mut Builder, x: Value, shown: Value, number: f64) -> Result<Value> {
    let shown = b.broadcast_to(shown, [BATCH, 1, LEN, LEN])?;
    let zero = b.scalar(b.info(x)?.dtype(), 0)?;
    fill(b, shown, zero, number).and_then(|mask| b.add(mask, x))
}

fn causal_and_padded(b: &mut Builder, x: Value, number: f64) -> Result<Value> {
    let (causal, real) = (triangle(b, 0)?, padding(b, DType::Bool)?);
    b.binary(And, causal, real).and_then(|shown| add_mask(b, x, shown, number))
}

/// Turns the scores into the weights.
type Middle = fn(&mut Builder, Value) -> Result<Value>;

fn around(middle: Middle) -> Graph {
    graph_of(|b| {
        let [q, k, v] = ["q", "k", "v"].map(|name| heads(b, name, HEADS, LEN).unwrap());
        let weights = scores(b, q, k).and_then(|scores| middle(b, scores))?;
        let y = b.matmul(weights, v).and_then(|y| b.permute(y, [0, 2, 1, 3]))?;
        b.reshape(y, [BATCH, LEN, HEADS * SIZE])
    })
}

/// The attention node, and the type of its last input if a node makes that.
fn summary(listing: &str) -> String {
    let Some(line) = listing.lines().find(|line| line.contains("= Attention")) else {
        return " = unfused".into();
    };
    let (op, inputs) = line[line.find(" = ").unwrap()..].split_once(" (").unwrap();
    let last = format!("  {}: ", inputs.rsplit(", ").next().unwrap().trim_end_matches(')'));
    let made = listing.lines().find_map(|line| line.strip_prefix(&last)?.split(" = ").next());
    format!("{op} {}", made.unwrap_or_default()).trim_end().into()
}

#[test]
fn masks_and_near_misses() {
    let cases: [(&str, Middle); 19] = [
        ("bare", softmax),
        ("old exporter", |b, x| {
            let (real, one) = (padding(b, DType::F32)?, b.scalar(DType::F32, 1)?);
            let mask = b.sub(one, real).and_then(|padded| b.scale(padded, MIN))?;
            with(b, Div, x, 2.0).and_then(|x| b.add(x, mask)).and_then(|x| softmax(b, x))
        }),
        ("minus infinity, guarded", |b, x| {
            let real = padding(b, DType::Bool)?;
            add_mask(b, x, real, HIDDEN).and_then(|x| guarded_softmax(b, x))
        }),
        ("minus infinity, so NaN for a row of padding", |b, x| {
            let real = padding(b, DType::Bool)?;
            add_mask(b, x, real, HIDDEN).and_then(|x| softmax(b, x))
        }),
        ("filled with the lowest number", |b, x| {
            let real = padding(b, DType::Bool)?;
            fill(b, real, x, MIN).and_then(|x| softmax(b, x))
        }),
        ("filled with -10000", |b, x| {
            let real = padding(b, DType::Bool)?;
            fill(b, real, x, -1e4).and_then(|x| softmax(b, x))
        }),
        ("a position bias, then a scale and a floor", |b, x| {
            let (bias, real) = (weight(b, "bias", &[HEADS, LEN, LEN])?, padding(b, DType::Bool)?);
            let x = b.add(x, bias).and_then(|x| b.scale(x, 0.5))?;
            let x = add_mask(b, x, real, HIDDEN).and_then(|x| with(b, Max, x, MIN))?;
            softmax(b, x)
        }),
        ("heads in the batch for the softmax", |b, x| {
            let real = padding(b, DType::Bool)?;
            let x =
                add_mask(b, x, real, MIN).and_then(|x| b.reshape(x, [BATCH * HEADS, LEN, LEN]))?;
            softmax(b, x).and_then(|x| b.reshape(x, [BATCH, HEADS, LEN, LEN]))
        }),
        ("causal", |b, x| {
            triangle(b, 0).and_then(|c| fill(b, c, x, MIN)).and_then(|x| softmax(b, x))
        }),
        ("not quite causal", |b, x| {
            triangle(b, 1).and_then(|c| fill(b, c, x, MIN)).and_then(|x| softmax(b, x))
        }),
        ("causal and padded, minus infinity", |b, x| {
            causal_and_padded(b, x, HIDDEN).and_then(|x| guarded_softmax(b, x))
        }),
        ("causal and padded, where a hidden row sees the future", |b, x| {
            causal_and_padded(b, x, MIN).and_then(|x| guarded_softmax(b, x))
        }),
        ("causal by filling, padded by adding", |b, x| {
            let (causal, real) = (triangle(b, 0)?, padding(b, DType::Bool)?);
            let x = fill(b, causal, x, MIN).and_then(|x| add_mask(b, x, real, MIN))?;
            softmax(b, x)
        }),
        ("miss: filled with a small number", |b, x| {
            let real = padding(b, DType::Bool)?;
            fill(b, real, x, -3.0).and_then(|x| softmax(b, x))
        }),
        ("miss: softmax over the queries", |b, x| b.softmax(x, 2)),
        ("miss: log softmax", |b, x| b.log_softmax(x, 3)),
        ("miss: the weights are returned", |b, x| {
            let weights = softmax(b, x)?;
            b.output("weights", weights).map(|()| weights)
        }),
        ("miss: the scores are returned", |b, x| {
            b.output("scores", x).and_then(|()| softmax(b, x))
        }),
        ("miss: dropout", |b, x| softmax(b, x).and_then(|x| b.dropout(x, 0.5))),
    ];
    let summaries = cases.map(|(name, middle)| (name, summary(&check(&around(middle), 2e-6))));
    insta::assert_snapshot!(listings(summaries));
}

#[test]
fn operands_in_other_arrangements() {
    let current_exporter = graph_of(|b| {
        let [q, k, v] = ["q", "k", "v"].map(|name| heads(b, name, HEADS, LEN).unwrap());
        let k = b.reshape(k, [BATCH * HEADS, LEN, SIZE]).and_then(|k| b.transpose(k))?;
        let k = b.reshape(k, [BATCH, HEADS, SIZE, LEN]).and_then(|k| b.scale(k, 0.5))?;
        let (q, real) = (b.scale(q, 0.5)?, padding(b, DType::Bool)?);
        let x = b.matmul(q, k).and_then(|x| add_mask(b, x, real, MIN))?;
        let y = guarded_softmax(b, x).and_then(|weights| b.matmul(weights, v))?;
        b.permute(y, [0, 2, 1, 3]).and_then(|y| b.reshape(y, [BATCH, LEN, HEADS * SIZE]))
    });
    let grouped_and_cross = graph_of(|b| {
        let q = heads(b, "q", HEADS, LEN)?;
        let mut repeated = |name| {
            let x = heads(b, name, 2, 7).and_then(|x| b.reshape(x, [BATCH, 2, 1, 7, SIZE]))?;
            b.broadcast_to(x, [BATCH, 2, 2, 7, SIZE])
                .and_then(|x| b.reshape(x, [BATCH, 4, 7, SIZE]))
        };
        let (k, v) = (repeated("k")?, repeated("v")?);
        scores(b, q, k).and_then(|x| softmax(b, x)).and_then(|x| b.matmul(x, v))
    });
    let heads_in_the_batch = graph_of(|b| {
        let [q, k, v] = ["q", "k", "v"].map(|name| {
            heads(b, name, HEADS, LEN)
                .and_then(|x| b.reshape(x, [BATCH * HEADS, LEN, SIZE]))
                .unwrap()
        });
        let q = b.scale(q, 0.25)?;
        scores(b, q, k).and_then(|x| softmax(b, x)).and_then(|x| b.matmul(x, v))
    });
    let two_layers = graph_of(|b| {
        let (x, w) = (input(b, "x", &[8, 4])?, weight(b, "w", &[4, 4])?);
        b.matmul(x, w).and_then(|x| softmax(b, x)).and_then(|x| b.matmul(x, w))
    });
    let cases = [
        ("current exporter", current_exporter),
        ("grouped and cross", grouped_and_cross),
        ("heads in the batch", heads_in_the_batch),
        ("miss: products with weights", two_layers),
    ];
    insta::assert_snapshot!(listings(cases.map(|(name, graph)| (name, check(&graph, 2e-6)))));
}

#[test]
fn half_precision_with_a_wide_softmax() {
    let graph = graph_of(|b| {
        let [q, k, v] = ["q", "k", "v"]
            .map(|name| heads(b, name, HEADS, LEN).and_then(|x| b.cast(x, DType::F16)).unwrap());
        let (x, real) = (scores(b, q, k)?, padding(b, DType::Bool)?);
        let x = add_mask(b, x, real, -65504.0).and_then(|x| b.cast(x, DType::F32))?;
        softmax(b, x).and_then(|x| b.cast(x, DType::F16)).and_then(|x| b.matmul(x, v))
    });
    assert!(check(&graph, 3e-3).contains("Attention"));
}

#[test]
fn the_operator_has_the_gradients_of_the_spelled_out_form() {
    let graph = |spelled_out: bool| {
        graph_of(|b| {
            let x @ [q, k, v] = ["q", "k", "v"].map(|x| input(b, x, &[2 * LEN, 2, SIZE]).unwrap());
            let mask = b.constant(noise(&[2, 1, 1, LEN], 8))?;
            let y = if spelled_out {
                let [q, k, v] = [q, k, v].map(|x| {
                    b.reshape(x, [2, LEN, 2, SIZE])
                        .and_then(|x| b.permute(x, [0, 2, 1, 3]))
                        .unwrap()
                });
                let (x, causal) = (scores(b, q, k).and_then(|x| b.scale(x, 0.7))?, triangle(b, 0)?);
                let x = b.add(x, mask).and_then(|x| fill(b, causal, x, HIDDEN))?;
                let y = softmax(b, x).and_then(|x| b.matmul(x, v))?;
                b.permute(y, [0, 2, 1, 3]).and_then(|y| b.reshape(y, [2 * LEN, 2, SIZE]))?
            } else {
                let offsets = b.constant(Array::from_vec(&[2], vec![0, LEN as i32])?)?;
                let lengths = b.full(DType::I32, [2], LEN as i32)?;
                let options = AttentionOptions::new().scale(0.7).causal(true).mask(mask);
                b.attention_with(q, k, v, offsets, lengths, &options)?
            };
            let loss = b.mul(y, y)?;
            let grads = Vec::from_iter(b.gradients(loss, &x)?.into_iter().flatten());
            b.concat(&[&grads[..], &[y]].concat(), 0)
        })
    };
    for options in each_target() {
        let [operator, spelled_out] = [graph(false), graph(true)].map(|graph| {
            run(&mut Session::new(&graph, &options.clone().fusion(false)).unwrap(), &graph)
        });
        assert_eq!(operator.len(), 4 * 2 * LEN * 2 * SIZE);
        assert_near(&operator, &spelled_out, 1e-5, "the gradients");
    }
}
