//! Simplifying, recognising and fusing, against the same graph with fusion off.

mod attention;
mod chains;
mod composites;
mod meaning;
mod projections;
mod pruned;
mod shapes;
mod simplifying;
mod training;

use ir::{Array, Builder, DType, Graph, Result, Session, SessionOptions, Value};

use crate::support::each_target;

/// Numbers from -1 to 1 that depend on `seed` alone.
fn noise(shape: &[usize], seed: u64) -> Array {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    Array::from_vec(shape, Vec::from_iter((0..shape.iter().product()).map(next))).unwrap()
}

fn input(b: &mut Builder, name: &str, shape: &[usize]) -> Result<Value> {
    b.input(name, DType::F32, shape)
}

fn weight(b: &mut Builder, name: &str, shape: &[usize]) -> Result<Value> {
    let seed = b.graph().weights().count() as u64;
    b.weight(name, noise(shape, 100 + seed))
}

/// `op(x, number)`.
fn with(b: &mut Builder, op: ir::BinaryOp, x: Value, number: f64) -> Result<Value> {
    let number = b.scalar(b.info(x)?.dtype(), number)?;
    b.binary(op, x, number)
}

/// The graph whose output `y` is what `build` returns.
fn graph_of(build: impl FnOnce(&mut Builder) -> Result<Value>) -> Graph {
    let mut b = Builder::new();
    let y = build(&mut b).unwrap();
    b.output("y", y).unwrap();
    b.finish().unwrap()
}

/// Every output, on noise. An input of integers is a padding mask, whose last row is all padding.
fn run(session: &mut Session, graph: &Graph) -> Vec<f64> {
    let inputs = graph.inputs().enumerate().map(|(seed, (name, info))| {
        if info.dtype() == DType::F32 {
            return (name, noise(info.shape(), seed as u64));
        }
        let (rows, keys) = (info.shape()[0], info.len() / info.shape()[0]);
        let kept = (0..info.len()).map(|i| i / keys + 1 < rows && (i % keys + i / keys) % 3 != 0);
        (name, Array::from_vec(info.shape(), Vec::from_iter(kept.map(i64::from))).unwrap())
    });
    let inputs = Vec::from_iter(inputs);
    let outputs = session.run(&Vec::from_iter(inputs.iter().map(|(name, x)| (*name, x)))).unwrap();
    outputs.iter().flat_map(|(_, array)| array.to_f64()).collect()
}

/// With no tolerance, even the signs of zeros agree.
#[track_caller]
fn assert_near(found: &[f64], wanted: &[f64], tolerance: f64, context: &str) {
    assert_eq!(found.len(), wanted.len());
    for (x, y) in found.iter().zip(wanted) {
        let agrees = x.to_bits() == y.to_bits()
            || x.is_nan() && y.is_nan()
            || (x - y).abs() < tolerance * y.abs().max(1.0);
        assert!(agrees, "{x} is not {y} in\n{context}");
    }
}

/// Checks two runs with fusion against two without, on each target. Returns the host's listing.
#[track_caller]
fn check(graph: &Graph, tolerance: f64) -> String {
    let [host, _] = each_target().map(|options| check_with(graph, options, tolerance));
    host
}

#[track_caller]
fn check_with(graph: &Graph, options: SessionOptions, tolerance: f64) -> String {
    let mut fused = Session::new(graph, &options).unwrap();
    let mut plain = Session::new(graph, &options.fusion(false).sparse_weights(false)).unwrap();
    let listing = fused.graph().to_string();
    for _ in 0..2 {
        assert_near(&run(&mut fused, graph), &run(&mut plain, graph), tolerance, &listing);
    }
    listing
}

/// The nodes and results of each named listing.
fn listings(cases: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let mut text = String::new();
    for (name, listing) in cases {
        let lines = listing.lines().filter(|line| line.contains(" = ") || line.contains("return"));
        text.extend([name].into_iter().chain(lines).flat_map(|line| [line, "\n"]));
    }
    text
}
