//! Compiling and profiling, from one Mk2 to sixteen. Time per vertex should stay level.

#![allow(missing_docs, reason = "criterion's macros make public items")]

use std::sync::Arc;
use std::time::Duration;

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};
use tilegraph::{
    Codelet, CodeletError, CompileOptions, DType, Field, Graph, Program, Result, Sequence, Target,
    TileMapping, Vertex,
};

/// A Mk2's tiles as a grid. More chips add rows.
const GRID: [usize; 2] = [32, 46];
const BLOCK: usize = 24;
const LAYERS: usize = 7;

#[derive(Debug)]
struct Block(usize);

impl Codelet for Block {
    fn fields(&self) -> Vec<Field> {
        let inputs = (0..self.0).map(|_| Field::input("x", DType::F16).strided());
        inputs.chain([Field::output("y", DType::F16).strided()]).collect()
    }

    fn run(&self, _: &Vertex<'_>) -> Result<(), CodeletError> {
        Ok(())
    }
}

/// Layers with the traffic of a product, in which each tile reads a band of rows and a band of
/// the weights' columns; of a local map; and of a copy from blocks to runs that cut across them.
fn layers(chips: usize) -> Result<(Graph, Program)> {
    let mut graph = Graph::new(Target::mk2().with_chips(chips)?);
    let (grid, mut program) = ([GRID[0] * chips, GRID[1]], Sequence::new());
    let shape = grid.map(|blocks| blocks * BLOCK);
    let cuts = grid.map(|blocks| (0..=blocks).map(|block| block * BLOCK).collect::<Vec<_>>());
    let blocks = TileMapping::grid(shape, cuts, |block| block[0] * grid[1] + block[1])?;
    let band = |number: usize| number * BLOCK..(number + 1) * BLOCK;
    let (product, map) = (Arc::new(Block(2)), Arc::new(Block(1)));

    let mut x = graph.add_mapped_variable(DType::F16, shape, "x")?;
    for _ in 0..LAYERS {
        let weights =
            graph.on_chip(0)?.add_mapped_variable(DType::F16, [shape[1]; 2], "weights")?;
        let y = graph.add_variable(DType::F16, shape, "y")?;
        graph.set_tile_mapping(&y, &blocks)?;
        let z = graph.clone_tensor(&y, "z")?;
        let (mut multiply, mut activate) = (graph.compute_set("product"), graph.compute_set("map"));
        for tile in 0..graph.tiles() {
            let (rows, columns) = (band(tile / grid[1]), band(tile % grid[1]));
            let (lhs, rhs) = (x.slice(0, rows.clone())?, weights.slice(1, columns.clone())?);
            let block = [rows, columns];
            multiply.add_vertex(tile, &product, &[&lhs, &rhs, &y.block(&block)?])?;
            activate.add_vertex(tile, &map, &[&y.block(&block)?, &z.block(&block)?])?;
        }
        x = graph.add_mapped_variable(DType::F16, shape, "x")?;
        program.add(multiply);
        program.add(activate);
        program.add(Program::copy(&z, &x)?);
    }
    Ok((graph, program.into()))
}

fn scaling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mk2");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.warm_up_time(Duration::from_millis(1)).measurement_time(Duration::from_millis(500));
    // With no overflow to look for, compiling leaves the profile until it is asked for.
    let options = CompileOptions::new().allow_out_of_memory(true);
    for chips in [1, 4, 16] {
        let (graph, program) = layers(chips).expect("the graph is valid");
        let compile = || graph.compile_with(program.clone(), &options).expect("it compiles");
        group.throughput(Throughput::Elements(compile().vertices() as u64));
        group.bench_function(BenchmarkId::new("compile", chips), |b| b.iter(compile));
        group.bench_function(BenchmarkId::new("profile", chips), |b| {
            b.iter_batched_ref(compile, |e| e.profile().cycles(), BatchSize::PerIteration);
        });
    }
}

criterion::criterion_group!(benches, scaling);
criterion::criterion_main!(benches);
