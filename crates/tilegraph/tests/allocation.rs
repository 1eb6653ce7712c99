//! What the core allocates, counted on every thread.
//!
//! There is no test harness, whose own threads would be counted too.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tilegraph::{
    Codelet, CodeletError, CompileOptions, DType, Engine, Field, Function, Graph, Program, Result,
    Sequence, Target, Tensor, Vertex, VertexInfo,
};

struct Counting;

static BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes that any thread asks for during `work`.
fn allocated(work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let before = BYTES.load(SeqCst);
    work()?;
    Ok(BYTES.load(SeqCst) - before)
}

/// Adds one row to another by way of scratch, and notes whether a pool's worker ever ran it.
#[derive(Debug)]
struct AddRow(AtomicUsize);

thread_local!(static IS_CALLER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

impl Codelet for AddRow {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("row", DType::F32), Field::in_out("sum", DType::F32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (row, scratch) = (vertex.read::<f32>(0)?, vertex.scratch::<f32>()?);
        scratch[..row.len()].copy_from_slice(row);
        vertex.write::<f32>(1)?.iter_mut().zip(scratch).for_each(|(sum, value)| *sum += *value);
        self.0.fetch_add(usize::from(!IS_CALLER.get()), SeqCst);
        std::thread::yield_now();
        Ok(())
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        vertex.len(0) * size_of::<f32>()
    }

    fn cycles(&self, _: &VertexInfo<'_>) -> u64 {
        1 << 20
    }
}

fn a_run_allocates_nothing(target: Target, threads: usize, poison: bool) -> Result<()> {
    const SIDE: usize = 200;
    const LIVE: usize = 150;
    let mut graph = Graph::new(target);
    let mut square = |name| graph.add_mapped_variable(DType::F32, [SIDE, SIDE], name);
    let (x, y, weights, turned) =
        (square("x")?, square("y")?, square("weights")?, square("turned")?);
    let (rows, go) = (
        graph.add_mapped_variable(DType::U32, [], "rows")?,
        graph.add_mapped_variable(DType::U8, [], "go")?,
    );
    let (input, output, shared) =
        (graph.bind_input(&x)?, graph.bind_output(&y)?, graph.share(&weights)?);
    let (counts, flags) = (
        graph.add_input_stream(DType::U32, 1, "counts")?,
        graph.add_input_stream(DType::U8, 1, "flags")?,
    );
    let ring = graph.add_output_stream(DType::F32, SIDE, "ring")?;
    let sink = graph.add_output_stream(DType::F32, SIDE, "sink")?;

    let (mut set, codelet) = (graph.compute_set("add"), Arc::new(AddRow(AtomicUsize::new(0))));
    let (columns, sums) = (turned.transpose()?, weights.transpose()?.with_extent(0, &rows)?);
    for row in 0..SIDE {
        set.add_vertex(row, &codelet, &[&columns.index(0, row)?, &sums.index(0, row)?])?;
    }
    let add = Program::repeat(2, Program::call(&Function::new("add", set)));
    let program = Sequence::from_iter([
        Program::copy_from_stream(&counts, &rows)?,
        Program::copy(&x.transpose()?, &turned)?,
        Program::repeat_while(Program::copy_from_stream(&flags, &go)?, &go, add)?,
        Program::if_else(&go, Program::abort("still going"), Program::copy(&sums, &y)?)?,
        Program::copy_to_stream(&y.slice(1, 0..1)?, &ring)?,
        Program::copy_to_stream(&y.index(0, 0)?, &sink)?,
        Program::print("corner", &y.block([0..2, 0..2])?),
    ]);
    let executable = graph.compile_with(program, &CompileOptions::new().poison(poison))?;
    let mut engine = Engine::with_threads(&executable, threads)?;
    engine.connect_input_with(&counts, |count| {
        count[0] = LIVE as u32;
        Ok(())
    })?;
    engine.connect_input(&flags, &[1u8, 1, 0])?;
    engine.connect_output(&ring, 3)?;
    engine.connect_output_with::<f32>(&sink, |_| Ok(()))?;
    engine.print_to(std::io::sink());

    engine.set_timing(threads == 8);
    let (ones, mut result, mut runs) = (vec![1.0f32; SIDE * SIDE], vec![0.0f32; SIDE * SIDE], 0);
    while runs < 3 || (threads > 1 && codelet.0.load(SeqCst) == 0) {
        let run = || engine.run_with(&mut [input.bind(&ones)?, output.bind(&mut result)?]);
        assert_eq!(allocated(run)?, 0, "run {runs} of {engine:?}");
        runs += 1;
        assert!(runs < 2000, "no worker ever took a task");
        // Long enough for the workers to fall asleep.
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let sum = 4.0 * runs as f32;
    assert_eq!(result, [vec![sum; LIVE * SIDE], vec![0.0; (SIDE - LIVE) * SIDE]].concat());
    assert_eq!(shared.read::<f32>()?[LIVE - 1..=LIVE], [sum, 0.0]);
    Ok(())
}

/// Work in the core shows up as allocation, so this tells linear from quadratic with no clock.
fn grows_linearly(what: &str, size: usize, work: impl Fn(usize) -> Result<()>) -> Result<()> {
    let (small, large) = (allocated(|| work(size))?, allocated(|| work(8 * size))?);
    assert!(
        0 < small && large < 12 * small,
        "{what}: {small} bytes, then {large} for 8 times the size"
    );
    Ok(())
}

/// Every tile gets a little from every other: part of a matrix transposed, and one row repeated.
fn profile_all_to_all(tiles: usize) -> Result<()> {
    let mut graph = Graph::new(Target::mk2().with_tiles_per_chip(tiles)?);
    let side = 3 * tiles + 1;
    let x =
        graph.add_mapped_variable(DType::F32, [side, 2 * side + 5], "x")?.slice(1, 3..3 + side)?;
    let y = graph.add_mapped_variable(DType::F32, [side, side], "y")?;
    let column = x.slice(1, 0..1)?.transpose()?.broadcast_to([side, side])?;
    let copies = [Program::copy(&x.transpose()?, &y)?, Program::copy(&column, &y)?];
    assert_eq!(
        graph.compile_many(copies, &CompileOptions::new())?.profile().steps()[0]
            .inputs
            .sent
            .count_nonzero(),
        tiles
    );
    Ok(())
}

fn append(count: usize, dim: usize) -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let mut all = graph.add_variable(DType::F32, [2, 2], "all")?;
    for _ in 0..count {
        all = all.append(&graph.add_variable(DType::F32, [2], "item")?, dim)?;
    }
    graph.map_linearly(&all)
}

fn map_rows_one_by_one(count: usize) -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let matrix = graph.add_variable(DType::F32, [7, count], "matrix")?.transpose()?;
    graph.map_to_tile(&matrix, 0)?;
    for row in (0..count).map(|row| row * 7 % count) {
        graph.map_to_tile(&matrix.index(0, row)?, row % 1472)?;
        graph.tile_mapping(&matrix.index(0, row / 2)?)?;
    }
    Ok(())
}

/// Fills a temporary row by row, each through a temporary of its own, in ever deeper sequences.
fn compile_a_long_program(steps: usize) -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let (table, row) = (
        graph.add_mapped_variable(DType::F32, [steps, 8], "table")?,
        graph.add_constant([8], &[0.0f32; 8], "row")?,
    );
    let (mut program, flag): (Program, Tensor) =
        (Program::sync(), graph.add_constant([], &[1], "flag")?);
    for step in 0..steps {
        let between = graph.clone_tensor(&row, "between")?;
        let fill = Program::copy(&between, &table.index(0, step)?)?;
        let again = Program::if_else(&flag, fill.clone(), Sequence::new())?;
        program =
            Sequence::from_iter([program, Program::copy(&row, &between)?, fill, again]).into();
    }
    graph.compile_with(program, &CompileOptions::new().allow_out_of_memory(true)).map(drop)
}

fn main() -> Result<()> {
    IS_CALLER.set(true);
    for (target, threads, poison) in
        [(Target::host(), 2, false), (Target::mk2(), 1, true), (Target::mk2(), 8, false)]
    {
        a_run_allocates_nothing(target, threads, poison)?;
    }
    grows_linearly("appending rows", 2500, |count| append(count, 0))?;
    grows_linearly("appending columns", 2500, |count| append(count, 1))?;
    grows_linearly("mapping rows", 500, map_rows_one_by_one)?;
    grows_linearly("profiling", 200, profile_all_to_all)?;
    grows_linearly("compiling", 1000, compile_a_long_program)
}
