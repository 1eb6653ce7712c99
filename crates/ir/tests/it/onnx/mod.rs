//! ONNX files: reading them, making graphs of them, and writing them.

mod cases;
mod export;
mod files;
mod import;
mod loops;
mod misreading;
mod operators;
mod quantised;
mod recurrent;
mod running;
mod saving;
pub(crate) mod wire;

use ir::onnx::Shapes;
use ir::{Array, Graph, Model, NamedArrays, Result};
use wire::Proto;

use crate::support::run_on_each_target;

fn load(bytes: Proto) -> Result<Model> {
    Model::from_bytes(bytes)
}

fn ints(shape: &[usize], values: &[i64]) -> Array {
    Array::from_vec(shape, values.to_vec()).unwrap()
}

fn graph_for(model: &Model, inputs: &[(&str, &Array)]) -> Result<Graph> {
    model.graph(&inputs.iter().fold(Shapes::new(), |all, (name, array)| all.array(name, array)))
}

fn run(model: &Model, inputs: &[(&str, &Array)]) -> [NamedArrays; 2] {
    run_on_each_target(&graph_for(model, inputs).unwrap(), inputs)
}

/// Checks every output exactly, on each target.
#[track_caller]
fn expect(model: &Model, inputs: &[(&str, &Array)], expected: &[(&str, &Array)]) {
    for outputs in run(model, inputs) {
        assert_eq!(Vec::from_iter(outputs.iter()), expected);
    }
}

/// The errors, a line each, with `folder` left out of any path.
fn messages<T>(results: impl IntoIterator<Item = Result<T>>, folder: &std::path::Path) -> String {
    let message = |result: Result<T>| result.err().map_or("ACCEPTED".into(), |e| e.to_string());
    let text = Vec::from_iter(results.into_iter().map(message)).join("\n");
    text.replace(&format!("{}{}", folder.display(), std::path::MAIN_SEPARATOR), "")
}
