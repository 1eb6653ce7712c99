//! Loading, importing and compiling, at ten times the nodes.

use std::time::{Duration, Instant};

use anyhow::Result;
use ir::onnx::Shapes;
use ir::{Loss, Model, Optimizer, Session, SessionOptions, Target, Trainer, Training};

use crate::counting::{Usage, measure};
use crate::models::Kind;

/// A growing list may double once more, so ten times the nodes may take this much more.
const ALLOWED: usize = 14;
const STAGES: [&str; 4] =
    ["load and import", "compile for the host", "compile for 16 tiles", "compile for training"];

fn timed<T>(work: impl FnOnce() -> ir::Result<T>) -> Result<(T, (Usage, Duration))> {
    let (start, busy) = (Instant::now(), time_on_cpu());
    let (result, usage) = measure(work);
    let time = time_on_cpu().zip(busy).map_or(start.elapsed(), |(now, before)| now - before);
    Ok((result?, (usage, time)))
}

/// This thread's, where Linux tells it. Unlike the clock, it leaves out what else the machine does.
fn time_on_cpu() -> Option<Duration> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(Duration::from_nanos(figures.split(' ').next()?.parse().ok()?))
}

/// The model's nodes, and the cost of each stage.
fn costs(layers: usize) -> Result<(usize, [(Usage, Duration); 4])> {
    let (file, shapes) =
        (Kind::Encoder.file(layers), Shapes::new().dim("batch", 2).dim("length", 8));
    let ((model, graph), import) = timed(|| {
        let model = Model::from_bytes(file)?;
        model.graph(&shapes).map(|graph| (model, graph))
    })?;
    let host = SessionOptions::new();
    let tiles = SessionOptions::new().target(Target::mk2().with_tiles_per_chip(16)?);
    let tiles =
        tiles.compile_options(ir::tilegraph::CompileOptions::new().allow_out_of_memory(true));
    let training = Training::new(Loss::squared_error(), Optimizer::adam(0.01));
    let costs = [
        import,
        timed(|| Session::new(&graph, &host))?.1,
        timed(|| Session::new(&graph, &tiles))?.1,
        timed(|| Trainer::new(&graph, &training, &host))?.1,
    ];
    Ok((model.operators().map(|(_, count)| count).sum(), costs))
}

/// Work shows up as allocation, so only that is checked. Times are printed for the reader.
pub(crate) fn compiling_grows_with_the_nodes(in_full: bool) -> Result<()> {
    // The usual transformer has a few hundred nodes.
    let depths: &[usize] = if in_full { &[16, 160, 1600] } else { &[2, 20] };
    costs(1)?;
    let all = depths.iter().map(|&layers| costs(layers)).collect::<Result<Vec<_>>>()?;
    for (stage, name) in STAGES.iter().enumerate() {
        for (nodes, costs) in all.iter().filter(|_| in_full) {
            let (Usage { total, peak }, time) = costs[stage];
            let (total, peak) = (total >> 10, peak >> 10);
            println!(
                "{name:<21}{nodes:>6} nodes{time:>10.1?}{peak:>8} KiB at most{total:>9} KiB in all"
            );
        }
        for pair in all.windows(2) {
            let [small, large] = [&pair[0], &pair[1]].map(|(_, costs)| costs[stage].0);
            assert!(
                large.total < ALLOWED * small.total && large.peak < ALLOWED * small.peak,
                "{name}: {small:?} for {} nodes, but {large:?} for {}",
                pair[0].0,
                pair[1].0
            );
        }
    }
    Ok(())
}
