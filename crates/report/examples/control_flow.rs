//! Writes the pages of four small programs: `cargo run -p tilegraph-report --example control_flow -- FOLDER`

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use report::tilegraph::profile::{Label, Phase};
use report::tilegraph::{CompileOptions, DType, Graph, Program, Result, Sequence, Target};

/// Transposes a matrix of its own on the first 64 tiles of a chip.
fn turn(graph: &mut Graph, chip: usize, size: usize, layer: &str) -> Result<Program> {
    let mut chip = graph.on_chip(chip)?;
    let mut tiles = chip.on_tiles(0..64)?;
    let x = tiles.add_mapped_variable(DType::F32, [size, size], "x")?;
    let copy = Program::copy(&x.transpose()?, &tiles.clone_tensor(&x, "y")?)?;
    Ok(Program::labelled(Label::new(layer, "Transpose", Phase::Forward), copy))
}

/// Two chips side by side in a loop, then a loop on a flag, and a branch.
fn control(graph: &mut Graph) -> Result<Sequence> {
    let (small, large) = (turn(graph, 0, 128, "small")?, turn(graph, 1, 512, "large")?);
    let flag = graph.add_mapped_variable(DType::Bool, [], "flag")?;
    Ok(Sequence::from_iter([
        Program::repeat(10, Program::parallel([small.clone(), large.clone()])),
        Program::repeat_while(Sequence::new(), &flag, small.clone())?,
        Program::if_else(&flag, small, large)?,
    ]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = env::args_os().nth(1).map_or_else(env::temp_dir, PathBuf::from);
    let mut graph = Graph::new(Target::mk2().with_chips(2)?);
    // Both steps have one name. The first takes longer, and the second overflows.
    let overflow = [
        Program::repeat(9999, turn(&mut graph, 0, 128, "small")?),
        turn(&mut graph, 1, 4096, "huge")?,
    ];
    let programs = [
        ("control", control(&mut graph)?),
        ("overflow", Sequence::from_iter(overflow)),
        ("empty", Sequence::new()),
    ];
    let options = CompileOptions::new().allow_out_of_memory(true);
    for (name, program) in programs {
        let executable = graph.compile_with(program, &options)?;
        fs::write(folder.join(format!("{name}.html")), report::html(executable.profile()))?;
    }
    let on_host = Graph::new(Target::host()).compile(Sequence::new())?;
    fs::write(folder.join("host.html"), report::html(on_host.profile()))?;
    println!("wrote control.html, overflow.html, empty.html and host.html in {}", folder.display());
    Ok(())
}
