//! The time to build graphs of slices for many tiles, and to run attention's sequence slices.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, Result, SliceOptions, Update, multi_slice_with,
    multi_update_with, sequence_slice_with,
};
use tilegraph::{DType, Engine, Executable, Graph, Sequence, Target, Tensor};

fn slice_runs(
    graph: &mut Graph,
    from: &Tensor,
    to: &Tensor,
    entries: [&[u32]; 3],
) -> Result<Executable> {
    let [lengths, sources, destinations] =
        entries.map(|list| graph.add_constant([list.len()], list, "entries"));
    let (options, mut program) = (SliceOptions::new().zero_unused(true), Sequence::new());
    sequence_slice_with(
        graph,
        from,
        to,
        &lengths?,
        &sources?,
        &destinations?,
        &options,
        &mut program,
        "slice",
    )?;
    Ok(graph.compile(program)?)
}

/// The graph of PopLibs' `SeqSliceTest`, with a plan.
fn seq_slice(tiles: usize) -> Result<Executable> {
    let graph = &mut Graph::new(Target::mk2().with_tiles_per_chip(tiles)?);
    let table = EmbeddingPlan::new(graph, DType::F16, [1501, 8], 5, &EmbeddingOptions::new())?
        .create_table(graph, "table")?;
    let slices = graph.clone_tensor(&table.slice(0, 0..512)?, "slices")?;
    slice_runs(
        graph,
        &table,
        &slices,
        [&[55, 44, 33, 22, 11], &[1000, 901, 800, 701, 500], &[100, 200, 301, 401, 501]],
    )
}

/// A lookup and an update that use every tile.
fn embedding(tiles: usize) -> Result<Executable> {
    let (graph, mut program) =
        (&mut Graph::new(Target::mk2().with_tiles_per_chip(tiles)?), Sequence::new());
    let plan =
        EmbeddingPlan::new(graph, DType::F16, [100_000, 200], 1440, &EmbeddingOptions::new())?;
    let (table, indices) =
        (plan.create_table(graph, "table")?, plan.create_indices(graph, DType::U32, "indices")?);
    let options = SliceOptions::new().plan(&plan);
    let rows = multi_slice_with(graph, &table, &indices, 0, &options, &mut program, "slice")?;
    multi_update_with(
        graph,
        &table,
        &rows,
        &indices,
        0,
        &options.update(Update::Add),
        &mut program,
        "add",
    )?;
    Ok(graph.compile(program)?)
}

fn building(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("plan, build and compile");
    for (name, build) in [("seq-slice", seq_slice as fn(_) -> _), ("embedding", embedding)] {
        for tiles in [128, 256, 512, 1024] {
            group.bench_function(BenchmarkId::new(name, tiles), |b| {
                b.iter(|| build(tiles).unwrap())
            });
        }
    }
}

/// Two sequences of one of three interleaved tensors, to or from a matrix product's operand that is
/// stored in the shape `stored`. `order` brings its sequence, rows, head and features into order.
fn attention(target: Target, stored: &[usize], order: &[usize], backwards: bool) -> Result<Engine> {
    let graph = &mut Graph::new(target);
    let packed = graph.add_mapped_variable(DType::F32, [2048, 16, 3, 64], "qkv")?;
    let operand = graph.add_mapped_variable(DType::F32, stored, "operand")?;
    for tensor in [&packed, &operand] {
        graph.set_initial_value(tensor, &vec![1.0f32; tensor.len()])?;
    }
    let operand = operand.permute(order)?.reshape([1024, 1024])?;
    let (from, to) = match backwards {
        false => (packed.slice(2, 1..2)?, operand),
        true => (operand, packed.flatten().slice(0, 0..1 << 20)?.reshape([1024, 1024])?),
    };
    Ok(Engine::new(&slice_runs(graph, &from, &to, [&[512, 512], &[0, 512], &[512, 0]])?)?)
}

fn running(criterion: &mut Criterion) {
    let layouts: [(&str, &[usize], &[usize]); 4] = [
        ("plain", &[2, 512, 16, 64], &[0, 1, 2, 3]),
        ("by head", &[2, 16, 512, 64], &[0, 2, 1, 3]),
        ("transposed", &[2, 16, 64, 512], &[0, 3, 1, 2]),
        ("panels", &[2, 16, 32, 64, 16], &[0, 2, 4, 1, 3]),
    ];
    let mut group = criterion.benchmark_group("sequence slice");
    group.throughput(Throughput::Bytes(4 << 20));
    for target in [Target::host(), Target::mk2()] {
        for (layout, stored, order) in layouts {
            for (direction, backwards) in [("to", false), ("from", true)] {
                let name = BenchmarkId::new(target.name(), format!("{direction} {layout}"));
                let mut engine = attention(target.clone(), stored, order, backwards).unwrap();
                group.bench_function(name, |b| b.iter(|| engine.run().unwrap()));
            }
        }
    }
}

criterion_group!(benches, building, running);
criterion_main!(benches);
