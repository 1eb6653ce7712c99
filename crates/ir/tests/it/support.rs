//! What many tests share.

use ir::{Array, Graph, NamedArrays, Session, SessionOptions, Target};
use tilegraph::CompileOptions;

/// Options for the host and for a small tile machine, both with dead memory poisoned.
pub(crate) fn each_target() -> [SessionOptions; 2] {
    [Target::host(), Target::mk2().with_tiles_per_chip(16).unwrap()].map(|target| {
        SessionOptions::new().target(target).compile_options(CompileOptions::new().poison(true))
    })
}

pub(crate) fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array::from_vec(shape, values.to_vec()).unwrap()
}

/// The outputs of one run on each target.
pub(crate) fn run_on_each_target(graph: &Graph, inputs: &[(&str, &Array)]) -> [NamedArrays; 2] {
    each_target().map(|options| Session::new(graph, &options).unwrap().run(inputs).unwrap())
}
