//! The page's data and the trace. `cargo xtask browser` tests the page itself.

mod page;
mod trace;

use tilegraph::{DType, Engine, Function, Graph, Profile, Program, Sequence, Target};

const HOSTILE: &str = "</script><!--<script>\"'\\\u{2028}&amp;{data}";

/// A Mk2 at 1 GHz, so that a cycle is a nanosecond.
fn machine(tiles: usize) -> Target {
    let file = Target::mk2().to_toml().replace("1330000000", "1000000000");
    Target::from_toml(&file).unwrap().with_tiles_per_chip(tiles).unwrap()
}

/// A timed run of a loop of calls, an empty call and a branch, which copy from the first tile to
/// the last.
fn example(tiles: usize, name: &str) -> Profile {
    let mut graph = Graph::new(machine(tiles));
    let x = graph.add_variable(DType::F32, [100], name).unwrap();
    let y = graph.add_variable(DType::F32, [100], "y").unwrap();
    graph.map_to_tile(&x, 0).unwrap();
    graph.map_to_tile(&y, tiles - 1).unwrap();
    let flag = graph.add_constant([], &[0i32], "flag").unwrap();
    let copy = Program::copy(&x, &y).unwrap();
    let mut program = Sequence::new();
    program.add(Program::repeat(3, Program::call(&Function::new(name, copy.clone()))));
    program.add(Program::call(&Function::new("nothing", Sequence::new())));
    program.add(Program::if_else(&flag, copy, Program::sync()).unwrap());
    let mut engine = Engine::new(&graph.compile(program).unwrap()).unwrap();
    engine.set_timing(true);
    engine.run().unwrap();
    engine.profile()
}

fn empty() -> Profile {
    Graph::new(Target::host()).compile(Sequence::new()).unwrap().profile().clone()
}
