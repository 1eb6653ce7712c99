//! Runs on the caller's own slices.

use anyhow::Result;
use ir::{Builder, DType, Data, Fetch, Graph, ReduceOp, Session, SessionOptions, Target};

use crate::counting::measure;

const ROWS: usize = 64;
const WIDTH: usize = 128;

/// A look-up, and a loop of products, dropouts and softmaxes. Each row of `y` sums to 1.
fn graph() -> ir::Result<Graph> {
    let mut b = Builder::new();
    let ids = b.input("ids", DType::I64, [ROWS])?;
    let w = b.weight("w", Data::uniform(DType::F32, [WIDTH, WIDTH], -1.0..1.0, 1)?)?;
    let x = b.gather(w, ids, 0)?;
    let y = b.repeat(2, &[x], |b, _, x| {
        let scores = b.matmul(x[0], w).and_then(|scores| b.dropout(scores, 0.1))?;
        Ok(vec![b.softmax(scores, 1)?])
    })?[0];
    b.output("y", y)?;
    let total = b.reduce(ReduceOp::Add, y, [0, 1])?;
    b.name("total", total)?;
    b.finish()
}

pub(crate) fn runs_allocate_nothing() -> Result<()> {
    let tiles = Target::mk2().with_tiles_per_chip(16)?;
    for (target, threads, batches) in
        [(Target::host(), 1, 1), (Target::host(), 4, 3), (tiles, 2, 2)]
    {
        let options = SessionOptions::new().target(target).threads(threads);
        let options = options.batches_per_run(batches).fetch("total", Fetch::Sum);
        let mut session = Session::new(&graph()?, &options)?;
        let ids = Vec::from_iter((0..batches * ROWS).map(|id| (id % WIDTH) as i64));
        let mut y = vec![0.0f32; batches * ROWS * WIDTH];
        for number in 0..4 {
            let mut total = [0.0f32];
            let (result, usage) = measure(|| {
                let mut run = session.bind();
                run.input("ids", &ids)?.output("y", &mut y)?.output("total", &mut total)?.run()
            });
            result?;
            assert!((total[0] - (batches * ROWS) as f32).abs() < 1e-2, "the sum is {total:?}");
            // The first run loads the weights.
            assert_eq!(usage.total > 0, number == 0, "run {number} of {session:?}: {usage:?}");
        }
    }
    Ok(())
}
