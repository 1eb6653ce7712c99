//! What running and compiling allocate. There is no test harness, whose own threads would be
//! counted too.
//!
//! `cargo test` takes a small sample. With `TILEGRAPH_RUNS=100000`, each model is run that often,
//! the growth of compiling is measured on larger ones, and the figures are printed.

mod bound;
mod counting;
mod endurance;
mod growth;
mod models;
#[path = "../it/onnx/wire.rs"]
mod wire;

fn main() -> anyhow::Result<()> {
    let runs = std::env::var("TILEGRAPH_RUNS").ok().map(|runs| runs.parse()).transpose()?;
    bound::runs_allocate_nothing()?;
    growth::compiling_grows_with_the_nodes(runs.is_some())?;
    endurance::changing_shapes_keep_memory_flat(runs)
}
