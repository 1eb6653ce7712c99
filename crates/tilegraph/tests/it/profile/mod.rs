//! The device model.

mod brute_force;
mod by_hand;
mod machines;
mod reports;
mod target_files;

use std::sync::Arc;

use tilegraph::{
    Codelet, CodeletError, DType, Field, Graph, Program, Target, Tensor, Vertex, VertexInfo,
};

/// A codelet that has fields and a cost, and does nothing.
#[derive(Debug)]
struct Work {
    fields: Vec<Field>,
    cycles: u64,
}

impl Codelet for Work {
    fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    fn run(&self, _: &Vertex<'_>) -> Result<(), CodeletError> {
        Ok(())
    }

    fn cycles(&self, _: &VertexInfo<'_>) -> u64 {
        self.cycles
    }
}

/// The cycles that an exchange takes to start on a Mk2.
const START: u64 = 1000;

/// Chips of Mk2 tiles: 4 bytes a cycle, 125 cycles a sync, and 600 more between chips.
fn machine(chips: usize, tiles: usize) -> Graph {
    Graph::new(Target::mk2().with_chips(chips).unwrap().with_tiles_per_chip(tiles).unwrap())
}

fn on_tile(graph: &mut Graph, tile: usize, shape: impl AsRef<[usize]>, name: &str) -> Tensor {
    let tensor = graph.add_variable(DType::F32, shape, name).unwrap();
    graph.map_to_tile(&tensor, tile).unwrap();
    tensor
}

/// A compute set with a vertex of so many cycles for each `(tile, input, output)`.
fn work(graph: &Graph, name: &str, cycles: u64, vertices: &[(usize, &Tensor, &Tensor)]) -> Program {
    let fields = vec![Field::input("x", DType::F32), Field::output("y", DType::F32)];
    let (mut set, codelet) = (graph.compute_set(name), Arc::new(Work { fields, cycles }));
    for &(tile, x, y) in vertices {
        set.add_vertex(tile, &codelet, &[x, y]).unwrap();
    }
    set.into()
}

fn copy(from: &Tensor, to: &Tensor) -> Program {
    Program::copy(from, to).unwrap()
}

fn sequence(parts: impl IntoIterator<Item = Program>) -> Program {
    parts.into_iter().collect::<tilegraph::Sequence>().into()
}
