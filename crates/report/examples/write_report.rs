//! Profiles a toy network on Mk2 tiles, and writes `profile.html` and `trace.json`.
//!
//! ```text
//! cargo run -p tilegraph-report --example write_report -- [FOLDER [CHIPS [TILES [LAYERS [NAME]]]]]
//! ```

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use report::tilegraph::{
    Codelet, CodeletError, DType, Engine, Field, Function, Graph, Program, Sequence, Target,
    Tensor, Vertex,
};

/// Fills its output with copies of its input.
#[derive(Debug)]
struct Resize;

impl Codelet for Resize {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("x", DType::F32), Field::output("y", DType::F32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (x, y) = (vertex.read::<f32>(0)?, vertex.write::<f32>(1)?);
        y.chunks_mut(x.len()).for_each(|part| part.copy_from_slice(&x[..part.len()]));
        Ok(())
    }
}

/// A tensor with one row on each of the first tiles.
fn rows(graph: &mut Graph, shape: [usize; 2], name: &str) -> report::tilegraph::Result<Tensor> {
    let tensor = graph.add_variable(DType::F32, shape, name)?;
    (0..shape[0]).try_for_each(|tile| graph.map_to_tile(&tensor.index(0, tile)?, tile))?;
    Ok(tensor)
}

/// A step that makes each row of `y` from that of `x`, on the tile of that number.
fn resize(graph: &Graph, x: &Tensor, y: &Tensor, name: &str) -> report::tilegraph::Result<Program> {
    let (mut set, codelet) = (graph.compute_set(name), Arc::new(Resize));
    for tile in 0..x.shape()[0].min(y.shape()[0]) {
        set.add_vertex(tile, &codelet, &[&x.index(0, tile)?, &y.index(0, tile)?])?;
    }
    Ok(set.into())
}

/// Layers that share a function and each save a little on a few tiles, then a loop,
/// and a summary on one tile.
fn network(graph: &mut Graph, layers: usize, name: &str) -> report::tilegraph::Result<Sequence> {
    let (tiles, mut graph) = (graph.tiles(), graph.scope(name));
    let x = rows(&mut graph, [tiles, 16], "activations")?;
    let wide = rows(&mut graph, [tiles, 1024], "hidden")?;
    let mirrored = rows(&mut graph, [tiles, 1024], "mirrored")?;
    let mut body = Sequence::new();
    body.add(resize(&graph, &x, &wide, "widen")?);
    body.add(Program::copy(&wide.reverse(0)?, &mirrored)?);
    body.add(resize(&graph, &mirrored, &x, "narrow")?);
    let mix = Program::call(&Function::new(name, body));

    let (mut program, mut backward) = (Sequence::new(), Vec::new());
    for layer in 0..layers {
        let mut graph = graph.scope(&format!("layer{layer}"));
        let width = tiles.min(8 + 16 * (layer % 7));
        let first = layer * (tiles - width + 1) / layers;
        let (mut graph, x) =
            (graph.on_tiles(first..first + width)?, x.slice(0, first..first + width)?);
        let saved = rows(&mut graph, [width, 96], "saved")?;
        if layer % layers.div_ceil(8) == 0 {
            program.add(mix.clone());
        }
        program.add(resize(&graph, &x, &saved, "save")?);
        backward.push(resize(&graph, &saved, &x, "restore")?);
    }
    program.add(Program::repeat(3, mix));
    backward.into_iter().rev().for_each(|step| program.add(step));

    let summary = rows(&mut graph, [1, 1], "summary")?;
    let summarise =
        resize(&graph, &x.slice(1, 0..4)?.reshape([1, 4 * tiles])?, &summary, "summarise")?;
    let wanted = graph.add_constant([], &[1i32], "wanted")?;
    program.add(Program::if_else(&wanted, summarise, Program::sync())?);
    Ok(program)
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |at, default: &str| env::args().nth(at).unwrap_or(default.into());
    let folder = PathBuf::from(argument(1, "target/report"));
    let (chips, tiles) = (argument(2, "1").parse()?, argument(3, "64").parse()?);
    let mut graph = Graph::new(Target::mk2().with_chips(chips)?.with_tiles_per_chip(tiles)?);
    let program = network(&mut graph, argument(4, "4").parse()?, &argument(5, "net"))?;

    let mut engine = Engine::new(&graph.compile(program)?)?;
    engine.set_timing(true);
    engine.run()?;
    let profile = engine.profile();

    fs::create_dir_all(&folder)?;
    fs::write(folder.join("profile.html"), report::html(&profile))?;
    fs::write(folder.join("trace.json"), report::trace(&profile))?;
    println!("wrote profile.html and trace.json in {}", folder.display());
    Ok(())
}
