//! What running and compiling allocate. There is no test harness, whose own threads would be
//! counted too.
//!
//! `cargo test` takes a small sample. With `TILEGRAPH_RUNS=100000`, each model is run that often,
//! growth is measured from the usual sizes, and the figures are printed.

mod borrowing;
mod bound;
mod counting;
mod endurance;
mod growth;
mod models;
mod saving;
#[path = "../it/onnx/wire.rs"]
mod wire;

fn main() -> anyhow::Result<()> {
    let runs = std::env::var("TILEGRAPH_RUNS").ok().map(|runs| runs.parse()).transpose()?;
    bound::runs_allocate_nothing()?;
    saving::saving_copies_no_whole_weight()?;
    borrowing::borrowed_inputs_are_not_copied()?;
    endurance::changing_shapes_keep_memory_flat(runs)?;
    growth::costs_grow_with_the_work(runs.is_some())
}
