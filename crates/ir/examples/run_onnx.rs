//! Runs an ONNX model on `.npy` files, and says what each output holds.
//!
//! `cargo run --release -p ir --example run_onnx -- MODEL.onnx INPUT.npy…`
//!
//! The files are the model's inputs, in its order. With none, it lists what the model takes.

use std::error::Error;

use ir::formats::npy;
use ir::{Model, NamedArrays, Runner, RunnerOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args_os().skip(1);
    let model = Model::load(paths.next().ok_or("usage: run_onnx MODEL.onnx INPUT.npy...")?)?;
    if paths.len() != model.inputs().len() {
        model.inputs().iter().for_each(|input| eprintln!("{input}"));
        return Err("give one file for each of these inputs".into());
    }
    let read = model.inputs().iter().zip(paths).map(|(it, path)| Ok((it.name(), npy::read(path)?)));
    let inputs = read.collect::<ir::Result<NamedArrays>>()?;

    // Keep the runner: it serves any shapes, from any threads, on one copy of the weights.
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    for (name, array) in runner.run(&inputs.pairs())?.iter() {
        let first = &array.to_f64()[..array.len().min(4)];
        println!("{name}: {} {:?}, starting {first:.4?}", array.dtype(), array.shape());
    }
    Ok(())
}
