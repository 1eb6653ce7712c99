//! Writes some graphs as ONNX models, with inputs and the outputs that tilegraph gives for them.
//!
//! `cargo run -p ir --example export_onnx -- FOLDER`

mod graphs;

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use ir::formats::npy;
use ir::{Session, SessionOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder to write in")?);
    for (name, build) in graphs::ALL {
        let (graph, inputs) = graphs::make(*build)?;
        let folder = root.join(name);
        ["in", "out"].iter().try_for_each(|side| fs::create_dir_all(folder.join(side)))?;
        graph.save_onnx(folder.join("model.onnx"), &[])?;

        let inputs = Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array)));
        let outputs = Session::new(&graph, &SessionOptions::new())?.run(&inputs)?;
        for (name, array) in inputs {
            npy::write(folder.join(format!("in/{name}.npy")), array)?;
        }
        for (name, array) in outputs.iter() {
            npy::write(folder.join(format!("out/{name}.npy")), array)?;
        }
    }
    Ok(())
}
