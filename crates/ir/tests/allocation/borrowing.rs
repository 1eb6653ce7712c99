//! A runner reads the caller's slices where they lie.

use anyhow::{Result, ensure};
use ir::{ArrayView, Model, Runner, RunnerOptions};

use crate::counting::measure;
use crate::wire::{FLOAT, graph, model, node, port};

pub(crate) fn borrowed_inputs_are_not_copied() -> Result<()> {
    let main = graph(&[port("x", FLOAT, "n")], &[node("y = ReduceSum(x)")], "y");
    let runner = Runner::new(&Model::from_bytes(model(17, main))?, &RunnerOptions::new())?;
    // The slice starts off any boundary but that of its type.
    let (owned, shape) = (vec![0.5f32; (1 << 20) + 1], [1 << 20]);
    let inputs = [("x", ArrayView::new(&shape, &owned[1..])?)];
    runner.run_borrowed(&inputs)?;
    let (outputs, usage) = measure(|| runner.run_borrowed(&inputs));
    ensure!(outputs?["y"].to_f64() == [f64::from(1 << 19)], "the sum is wrong");
    ensure!(usage.peak < 1 << 16, "a run on 4 MiB took {usage:?}");
    let wide = [("x", ArrayView::new(&[2], &[1.0f64, 2.0])?)];
    ensure!(runner.run_borrowed(&wide)?["y"].to_f64() == [3.0], "the converted sum is wrong");
    Ok(())
}
