//! What ten times the nodes, tokens, tiles, pixels, weights or non-zeros cost.

use std::time::{Duration, Instant};

use anyhow::Result;
use ir::onnx::Shapes;
use ir::tilegraph::{CompileOptions, Engine, Sequence};
use ir::{
    Array, AttentionOptions, Builder, DType, Data, Graph, Loss, Model, Optimizer, Pooling, Session,
    SessionOptions, Target, Trainer, Training, WeightType, Window,
};
use ops_sparse::{Coo, SparseOptions, SparsePlan, SparseProblem, sparse_dense};

use crate::counting::{Usage, measure};
use crate::models::Kind;

/// A growing list may double once more, so ten times the size may take this much more.
const ALLOWED: usize = 14;

/// The name, the allocations and the time of each stage of some work.
#[derive(Default)]
struct Costs(Vec<(&'static str, Usage, Duration)>);

impl Costs {
    fn of<T>(&mut self, stage: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (start, busy) = (Instant::now(), time_on_cpu());
        let (result, usage) = measure(work);
        let time = time_on_cpu().zip(busy).map_or(start.elapsed(), |(now, before)| now - before);
        self.0.push((stage, usage, time));
        result
    }
}

/// This thread's, where Linux tells it. Unlike the clock, it leaves out what else the machine does.
fn time_on_cpu() -> Option<Duration> {
    // The figure is brought up to date when the thread leaves the processor.
    std::thread::sleep(Duration::from_micros(1));
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(Duration::from_nanos(figures.split(' ').next()?.parse().ok()?))
}

/// Work shows up as allocation, so only that is checked. Times are printed for the reader.
pub(crate) fn costs_grow_with_the_work(in_full: bool) -> Result<()> {
    type Work = fn(usize, &mut Costs) -> Result<()>;
    // Each has a size for `cargo test`, and the usual size.
    let trials: [(&str, Work, [usize; 2]); 6] = [
        ("layers of 19 nodes", layers, [2, 16]),
        ("tokens", tokens, [128, 4096]),
        ("tiles", tiles, [16, 1472]),
        ("rows of 64 pixels", pixels, [16, 224]),
        ("columns of 256 weights", quantised, [1280, 4096]),
        ("non-zeros", non_zeros, [2000, 200_000]),
    ];
    for (unit, work, sizes) in trials {
        let size = sizes[usize::from(in_full)];
        // What is made once in a process is made here.
        work(sizes[0], &mut Costs::default())?;
        let (mut usual, mut tenfold) = (Costs::default(), Costs::default());
        work(size, &mut usual)?;
        work(10 * size, &mut tenfold)?;
        for ((stage, small, short), (_, large, long)) in usual.0.into_iter().zip(tenfold.0) {
            let times = |small: usize, large: usize| large as f64 / small.max(1) as f64;
            let report = format!(
                "{size} {unit}, {stage}: {short:.1?} and {} KiB; ten times as many take {:.1}x the \
                 time, hold {:.1}x the memory and allocate {:.1}x as much",
                small.peak >> 10,
                long.div_duration_f64(short),
                times(small.peak, large.peak),
                times(small.total, large.total),
            );
            if in_full {
                println!("{report}");
            }
            assert!(large.total <= ALLOWED * small.total, "{report}");
            assert!(large.peak <= ALLOWED * small.peak, "{report}");
        }
    }
    Ok(())
}

fn on_host() -> SessionOptions {
    SessionOptions::new().threads(1)
}

fn on_tiles(tiles: usize) -> Result<SessionOptions> {
    let options = SessionOptions::new().target(Target::mk2().with_tiles_per_chip(tiles)?);
    Ok(options.compile_options(CompileOptions::new().allow_out_of_memory(true)))
}

fn layers(layers: usize, costs: &mut Costs) -> Result<()> {
    let (file, shapes) =
        (Kind::Encoder.file(layers), Shapes::new().dim("batch", 2).dim("length", 8));
    let graph = costs.of("importing", || Ok(Model::from_bytes(file)?.graph(&shapes)?))?;
    let training = Training::new(Loss::squared_error(), Optimizer::adam(0.01));
    costs.of("compiling", || Ok(Session::new(&graph, &on_host())?))?;
    costs.of("compiling for tiles", || Ok(Session::new(&graph, &on_tiles(16)?)?))?;
    costs.of("compiling for training", || Ok(Trainer::new(&graph, &training, &on_host())?))?;
    Ok(())
}

const WIDTH: usize = 128;
const LENGTH: usize = 64;

/// A projection, attention within packed sequences, and a softmax.
fn attention(tokens: usize, options: &AttentionOptions) -> Result<Graph> {
    let (mut b, sequences) = (Builder::new(), tokens / LENGTH);
    let x = b.input("x", DType::F32, [tokens, WIDTH])?;
    let offsets = b.input("offsets", DType::U32, [sequences])?;
    let lengths = b.input("lengths", DType::U32, [sequences])?;
    let w = b.weight("w", Data::uniform(DType::F32, [WIDTH, WIDTH], -1.0..1.0, 1)?)?;
    let projected = b.matmul(x, w)?;
    let heads = b.reshape(projected, [tokens, 4, WIDTH / 4])?;
    let mixed = b.attention_with(heads, heads, heads, offsets, lengths, options)?;
    let y = b.softmax(mixed, 2)?;
    b.output("y", y)?;
    Ok(b.finish()?)
}

fn tokens(tokens: usize, costs: &mut Costs) -> Result<()> {
    let (graph, sequences) = (attention(tokens, &AttentionOptions::new())?, tokens / LENGTH);
    let x = Array::zeros(DType::F32, &[tokens, WIDTH])?;
    let offsets = Array::from_vec(&[sequences], (0..tokens as u32).step_by(LENGTH).collect())?;
    let lengths = Array::from_vec(&[sequences], vec![LENGTH as u32; sequences])?;
    let inputs = [("x", &x), ("offsets", &offsets), ("lengths", &lengths)];
    let mut session = costs.of("compiling and a first run", || {
        let mut session = Session::new(&graph, &on_host())?;
        session.run(&inputs)?;
        Ok(session)
    })?;
    let outputs = costs.of("a run", || Ok(session.run(&inputs)?))?;
    assert!(outputs["y"].as_slice::<f32>()?.iter().all(|&y| y == 4.0 / WIDTH as f32));
    Ok(())
}

/// The tokens grow with the tiles, so that each has work. Without a longest length, every tile
/// would be sent every key, and the program itself would grow with the square.
fn tiles(tiles: usize, costs: &mut Costs) -> Result<()> {
    let graph = attention(4 * tiles, &AttentionOptions::new().max_length(LENGTH))?;
    let profile = costs.of("compiling and profiling", || {
        Ok(Session::new(&graph, &on_tiles(tiles)?)?.profile().clone())
    })?;
    assert_eq!(profile.target().tiles(), tiles);
    Ok(())
}

/// Compiles a graph of one input, and runs it on ones.
fn first_run(
    b: Builder,
    shape: &[usize],
    options: &SessionOptions,
    costs: &mut Costs,
) -> Result<Array> {
    let (graph, x) = (b.finish()?, Array::from_vec(shape, vec![1f32; shape.iter().product()])?);
    let run = || Ok(Session::new(&graph, options)?.run(&[("x", &x)])?);
    Ok(costs.of("compiling and a first run", run)?["y"].clone())
}

fn pixels(rows: usize, costs: &mut Costs) -> Result<()> {
    let (mut b, shape) = (Builder::new(), [1, 16, rows, 64]);
    let x = b.input("x", DType::F32, shape)?;
    let w = b.weight("w", Array::from_vec(&[16, 16, 3, 3], vec![1f32; 2304])?)?;
    let sums = b.convolution(x, w, None, &Window::new([3, 3]), 1)?;
    let y = b.pool(Pooling::Max, sums, &Window::new([2, 2]))?;
    b.output("y", y)?;
    let y = first_run(b, &shape, &on_host(), costs)?;
    assert!(y.to_f64().iter().all(|sum| (sum - 144.0).abs() < 0.01));
    Ok(())
}

fn quantised(columns: usize, costs: &mut Costs) -> Result<()> {
    let (mut b, shape) = (Builder::new(), [8, 256]);
    let x = b.input("x", DType::F32, shape)?;
    let w = b.weight("w", Array::from_vec(&[256, columns], vec![1f32; 256 * columns])?)?;
    let y = b.matmul(x, w)?;
    b.output("y", y)?;
    let y = first_run(b, &shape, &on_host().weights(WeightType::Int8), costs)?;
    assert!(y.to_f64().iter().all(|sum| (sum - 256.0).abs() < 0.01));
    Ok(())
}

fn non_zeros(count: usize, costs: &mut Costs) -> Result<()> {
    const EACH_ROW: usize = 20;
    const COLUMNS: usize = 32;
    let side = count / EACH_ROW;
    let entry = |at: usize| {
        let row = at / EACH_ROW;
        (row as u32, ((row + at % EACH_ROW * (side / EACH_ROW)) % side) as u32, 1.0f32)
    };
    let (problem, options) =
        (SparseProblem::new(DType::F32, [side; 2], COLUMNS), SparseOptions::new());
    let matrix =
        costs.of("sorting", || Ok([Coo::from_entries([side; 2], (0..count).map(entry))?]))?;
    for stages in [["a static plan", "its run"], ["a dynamic plan", "its run"]] {
        let (mut graph, mut program) = (ir::tilegraph::Graph::new(Target::host()), Sequence::new());
        let (mut engine, result) = costs.of(stages[0], || {
            let plan = match stages[0] {
                "a static plan" => SparsePlan::for_pattern(&graph, &problem, &matrix, &options)?,
                _ => SparsePlan::dynamic(&graph, &problem, count, &options)?,
            };
            let a = plan.create_sparse(&mut graph, "a")?;
            let x = a.create_dense(&mut graph, "x")?;
            let y = sparse_dense(&mut graph, &a, &x, &mut program, "y")?;
            let (lhs, rhs) = (a.host_write(&mut graph, "a")?, graph.host_write(&x, "x")?);
            let result = graph.host_read(&y, "y")?;
            let mut engine = Engine::with_threads(&graph.compile(program)?, 1)?;
            lhs.write(&mut engine, &matrix)?;
            engine.write(&rhs, &vec![1.0f32; side * COLUMNS])?;
            engine.run()?;
            Ok((engine, result))
        })?;
        costs.of(stages[1], || Ok(engine.run()?))?;
        assert!(engine.read::<f32>(&result)?.iter().all(|&sum| sum == EACH_ROW as f32));
    }
    Ok(())
}
