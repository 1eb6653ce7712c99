//! One stored copy of each weight serves every shape, padded or packed.

use ir::{
    Array, Builder, DType, Graph, Result, Runner, RunnerOptions, SessionOptions, UnaryOp, ValueInfo,
};

use super::pruned::{SIDE, pruned};
use super::{assert_near, noise, weight};
use crate::support::each_target;

#[derive(Clone, Copy, PartialEq)]
enum Matrices {
    Weights,
    Transposed,
    Constants,
    Pruned,
}

/// An encoder layer with its attention spelled out.
fn layer(matrices: Matrices, batch: usize, length: usize) -> Result<Graph> {
    let mut builder = Builder::new();
    let b = &mut builder;
    let x = b.input("x", DType::F32, [batch, length, SIDE])?;
    let mask = b.input("mask", DType::F32, [batch, 1, 1, length])?;
    let project = |b: &mut Builder, seed: u64, x| {
        let values = pruned(if matrices == Matrices::Pruned { 0.1 } else { 1.0 }, 1, seed);
        let w = match matrices {
            Matrices::Constants => b.constant(values)?,
            Matrices::Transposed => {
                b.weight(&format!("w{seed}"), values).and_then(|w| b.transpose(w))?
            }
            _ => b.weight(&format!("w{seed}"), values)?,
        };
        let (product, bias) = (b.matmul(x, w)?, weight(b, &format!("b{seed}"), &[SIDE])?);
        b.add(product, bias)
    };
    let mut heads = |seed, order| {
        let y = project(b, seed, x).and_then(|y| b.reshape(y, [batch, length, 8, SIDE / 8]))?;
        b.permute(y, order)
    };
    let [q, k, v] = [heads(1, [0, 2, 1, 3])?, heads(2, [0, 2, 3, 1])?, heads(3, [0, 2, 1, 3])?];
    let scores = b.matmul(q, k).and_then(|x| b.scale(x, 0.1)).and_then(|x| b.add(x, mask))?;
    let y = b.softmax(scores, 3).and_then(|weights| b.matmul(weights, v))?;
    let y = b.permute(y, [0, 2, 1, 3]).and_then(|y| b.reshape(y, [batch, length, SIDE]))?;
    let y =
        project(b, 4, y).and_then(|y| b.unary(UnaryOp::GeluErf, y)).and_then(|y| b.add(y, x))?;
    b.output("y", y)?;
    builder.finish()
}

fn runner(matrices: Matrices, options: SessionOptions, packs: bool) -> Result<Runner> {
    let options = RunnerOptions::new().session_options(options).pack_sequences(packs);
    let build = move |inputs: &[(&str, ValueInfo)]| {
        let (_, x) = inputs.iter().find(|input| input.0 == "x").unwrap();
        layer(matrices, x.dim(0)?, x.dim(1)?)
    };
    Runner::from_fn(build, &options)
}

#[test]
fn later_shapes_read_the_first_layout_without_gathers() -> Result<()> {
    let [host, _] = each_target();
    for matrices in [Matrices::Weights, Matrices::Transposed, Matrices::Constants, Matrices::Pruned]
    {
        let fused = runner(matrices, host.clone(), true)?;
        let plain = runner(matrices, host.clone().fusion(false).sparse_weights(false), false)?;
        for lengths in [&[5][..], &[20, 3, 17]] {
            let (batch, length) = (lengths.len(), lengths[0]);
            let real =
                Vec::from_iter((0..batch * length).map(|i| i % length < lengths[i / length]));
            let mask = real.iter().map(|&real| if real { 0.0 } else { f32::MIN });
            let mask = Array::from_vec(&[batch, 1, 1, length], mask.collect())?;
            let x = noise(&[batch, length, SIDE], 1);
            let inputs = [("x", &x), ("mask", &mask)];

            let prepared = fused.prepare(&inputs)?;
            let (graph, steps) = (prepared.graph().to_string(), prepared.executable().to_string());
            assert_eq!(prepared.why_padded(), None);
            assert!(!steps.contains("gathered"), "{steps}");
            let products = if matrices == Matrices::Constants { 4 } else { 2 };
            assert_eq!(graph.matches("= MatMul").count(), products, "{graph}");
            assert_eq!(steps.contains("SparseMatMul"), matrices == Matrices::Pruned, "{steps}");

            let mut wanted = plain.run(&inputs)?["y"].to_f64();
            wanted.chunks_mut(SIDE).zip(&real).filter(|row| !row.1).for_each(|row| row.0.fill(0.0));
            assert_near(&prepared.run()?["y"].to_f64(), &wanted, 1e-4, &graph);
        }
    }
    Ok(())
}
