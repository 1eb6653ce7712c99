//! Profiles a transposing copy on Mk2 tiles, and writes its page and its trace to a temporary folder.
//!
//! `cargo run -p tilegraph-report --example transpose`

use std::error::Error;
use std::{env, fs, process};

use report::tilegraph::{DType, Graph, Program, Target};

fn main() -> Result<(), Box<dyn Error>> {
    let mut graph = Graph::new(Target::mk2());
    let x = graph.add_mapped_variable(DType::F32, [256, 256], "x")?;
    let y = graph.clone_tensor(&x, "y")?;
    // Both are mapped by rows, so each tile needs elements from many others.
    let executable = graph.compile(Program::copy(&x.transpose()?, &y)?)?;
    let profile = executable.profile();
    println!("{} cycles, {} bytes exchanged", profile.cycles().total(), profile.exchange_bytes());

    let folder = env::temp_dir().join(format!("tilegraph-report-{}", process::id()));
    fs::create_dir(&folder)?;
    fs::write(folder.join("profile.html"), report::html(profile))?;
    fs::write(folder.join("trace.json"), report::trace(profile))?;
    println!("wrote profile.html and trace.json in {}", folder.display());
    Ok(())
}
