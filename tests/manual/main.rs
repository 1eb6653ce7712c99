//! Every Rust sample in the README and in `docs/`, compiled and run. `build.rs` finds them.

mod onnx;
#[path = "../../crates/models/tests/it/seeded.rs"]
mod seeded;

use std::error::Error;
use std::process::{ExitCode, Termination};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

// A sample may show how to get a value and leave its use to the reader.
#[allow(unused, unreachable_pub, clippy::all)]
mod samples {
    include!(concat!(env!("OUT_DIR"), "/samples.rs"));
}

/// Runs a sample in a folder of its own, which holds the models that the pages name.
fn run(sample: fn() -> Result<(), Box<dyn Error>>) {
    // The process has one working folder.
    static FOLDER: Mutex<()> = Mutex::new(());
    let _alone = FOLDER.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir().unwrap();
    env::set_current_dir(&folder).unwrap();
    fs::write("model.onnx", onnx::classifier()).unwrap();
    fs::write("mlp.onnx", onnx::mlp()).unwrap();
    fs::write("decoder.onnx", onnx::decoder()).unwrap();
    // A folder comes before a name on the hub.
    seeded::Seeded::named("llama").save("HuggingFaceTB/SmolLM2-135M-Instruct");
    seeded::Seeded::named("bert").save("sentence-transformers/all-MiniLM-L6-v2");
    let result = sample();
    env::set_current_dir(env::temp_dir()).unwrap();
    result.unwrap_or_else(|error| panic!("the sample failed: {error}"));
}

/// Checks what the `main` of a whole program returned.
fn finish(result: impl Termination) {
    assert_eq!(result.report(), ExitCode::SUCCESS);
}
