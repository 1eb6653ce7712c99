//! Threads, failures, streams, shared tensors and handles.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};

use tilegraph::{
    CodeletError, CompileOptions, ComputeSet, DType, Engine, Error, Field, Graph, Program, Result,
    Sequence, Target, Tensor, Vertex, f16,
};

use crate::codelets::custom;

const THREADS: [usize; 3] = [1, 2, 8];

/// One vertex for each row of `tensor`, on a tile of its own, that updates the row.
fn for_each_row(
    graph: &Graph,
    tensor: &Tensor,
    body: impl Fn(&Vertex<'_>) -> Result<(), CodeletError> + Send + Sync + 'static,
) -> Result<ComputeSet> {
    let (mut set, codelet) =
        (graph.compute_set("rows"), custom([Field::in_out("row", tensor.dtype())], body));
    for row in (0..tensor.dim(0)?).rev() {
        set.add_vertex_with(row, &codelet, &[&tensor.index(0, row)?], &[row as i64])?;
    }
    Ok(set)
}

fn increment(vertex: &Vertex<'_>) -> Result<(), CodeletError> {
    vertex.write::<i32>(0)?.iter_mut().for_each(|value| *value += 1);
    Ok(())
}

#[test]
fn floats_have_the_same_bits_on_any_number_of_threads() -> Result<()> {
    const SIDE: usize = 61;
    let smooth = |row: &mut [f32], sums: &mut [f32]| {
        sums.fill(0.0);
        row.iter().enumerate().for_each(|(at, value)| sums[at % 16] += value);
        row.iter_mut()
            .enumerate()
            .for_each(|(at, value)| *value = *value * 0.3 + sums[at % 13] / 5.3);
    };
    let mut expected: Vec<f32> = (0..SIDE * SIDE).map(|at| (at as f32).sin()).collect();
    let mut graph = Graph::new(Target::mk2());
    let matrix = graph.add_mapped_variable(DType::F32, [SIDE, SIDE], "matrix")?;
    graph.set_initial_value(&matrix, &expected)?;
    let mut sweep = Sequence::new();
    // The columns are gathered, so both kinds of scratch are in use.
    for lines in [matrix.clone(), matrix.transpose()?] {
        sweep.add(for_each_row(&graph, &lines, move |vertex| {
            smooth(vertex.write(0)?, vertex.scratch()?);
            Ok(())
        })?);
    }
    for _ in 0..2 * 20 {
        expected.chunks_mut(SIDE).for_each(|row| smooth(row, &mut [0.0; 16]));
        expected = (0..SIDE * SIDE).map(|at| expected[at % SIDE * SIDE + at / SIDE]).collect();
    }
    let bits = graph.host_read(&matrix.reinterpret(DType::U32)?, "bits")?;
    let executable = graph.compile(Program::repeat(20, sweep))?;
    for threads in THREADS {
        let mut engine = Engine::with_threads(&executable, threads)?;
        engine.run()?;
        assert!(engine.read::<u32>(&bits)?.into_iter().eq(expected.iter().map(|x| x.to_bits())));
    }
    Ok(())
}

#[test]
fn a_failing_codelet_gives_the_lowest_tiles_error_and_spoils_nothing() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let counts = graph.add_mapped_variable(DType::I32, [64, 3], "counts")?;
    let shared = graph.share(&counts)?;
    let mode = Arc::new(AtomicUsize::new(0));
    let seen = mode.clone();
    let set = for_each_row(&graph, &counts, move |vertex| match seen.load(Relaxed) {
        1 if vertex.args()[0] >= 17 => Err("no good".into()),
        2 if vertex.args()[0] >= 17 => std::panic::resume_unwind(Box::new("no good")),
        3 if vertex.args()[0] >= 17 => std::panic::resume_unwind(Box::new(17)),
        _ => increment(vertex),
    })?;
    let executable = graph.compile(Program::repeat(3, set))?;
    for threads in THREADS {
        let mut engine = Engine::with_threads(&executable, threads)?;
        for failure in (1..=3).cycle().take(30) {
            mode.store(failure, Relaxed);
            match engine.run() {
                Err(Error::VertexFailed { tile: 17, .. }) if failure == 1 => {}
                Err(Error::VertexPanicked { tile: 17, .. }) if failure > 1 => {}
                other => panic!("{other:?}"),
            }
            mode.store(0, Relaxed);
            shared.write(&[0; 192])?;
            engine.run()?;
            assert_eq!(shared.read::<i32>()?, [3; 192]);
        }
    }
    Ok(())
}

#[test]
fn a_codelet_may_run_another_engine_on_the_same_pool() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let counts = graph.add_mapped_variable(DType::I32, [8, 2], "counts")?;
    let result = graph.host_read(&counts, "counts")?;
    let (inner, read) = (graph.compile(for_each_row(&graph, &counts, increment)?)?, result.clone());
    let outer = for_each_row(&graph, &counts, move |vertex| {
        let mut engine = Engine::with_threads(&inner, 2)?;
        engine.run()?;
        vertex.write(0)?.fill(engine.read::<i32>(&read)?.iter().sum::<i32>());
        Ok(())
    })?;
    let mut engine = Engine::with_threads(&graph.compile(outer)?, 2)?;
    engine.run()?;
    assert_eq!(engine.read::<i32>(&result)?, [16; 16]);
    Ok(())
}

#[test]
fn runs_that_write_shared_tensors_exclude_all_others() -> Result<()> {
    const RUNS: i32 = 100;
    let mut owner = Graph::new(Target::mk2());
    let mut shared = Vec::new();
    for name in ["a", "b"] {
        let stored = owner.add_mapped_variable(DType::I32, [4, 16], name)?;
        shared.push(owner.share(&stored.transpose()?)?);
    }
    // Two writers and two readers, of whom half take the tensors in the other order.
    let start = Barrier::new(4);
    let user = |number: usize| -> Result<()> {
        let mut graph = Graph::new(Target::mk2());
        let parts = [graph.import(&shared[number % 2])?, graph.import(&shared[1 - number % 2])?];
        let both = Tensor::concat(&parts, 0)?;
        let snapshot = graph.clone_tensor(&both, "snapshot")?;
        let (mut program, result) = (Sequence::new(), graph.host_read(&snapshot, "snapshot")?);
        for part in parts.iter().filter(|_| number < 2) {
            program.add(for_each_row(&graph, part, increment)?);
        }
        program.add(Program::copy(&both, &snapshot)?);
        let mut engine = Engine::with_threads(&graph.compile(program)?, 2)?;
        start.wait();
        for _ in 0..RUNS {
            engine.run()?;
            let values = engine.read::<i32>(&result)?;
            assert_eq!(values, [values[0]; 128]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let users = [0, 1, 2, 3].map(|number| scope.spawn(move || user(number)));
        users.into_iter().try_for_each(|user| user.join().unwrap())
    })?;
    assert_eq!([shared[0].read::<i32>()?, shared[1].read()?], [[2 * RUNS; 64]; 2]);
    Ok(())
}

#[test]
fn importing_twice_hides_no_overlap() -> Result<()> {
    let mut owner = Graph::new(Target::host());
    let weights = owner.add_mapped_variable(DType::I32, [4], "weights")?;
    let shared = [owner.share(&weights)?, owner.share(&weights.reverse(0)?)?];
    for mut graph in [Graph::new(Target::mk1()), owner] {
        let copy = Program::copy(&graph.import(&shared[0])?, &graph.import(&shared[1])?);
        assert!(matches!(copy, Err(Error::OverlappingCopy { .. })));
    }
    Ok(())
}

#[test]
fn engines_of_one_executable_run_at_once_with_their_own_state() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let state = graph.add_mapped_variable(DType::I32, [16, 4], "state")?;
    let work = graph.clone_tensor(&state, "work")?;
    let (write, read) = (graph.host_write(&state, "state")?, graph.host_read(&state, "state")?);
    let step = for_each_row(&graph, &work, increment)?.into();
    let program = [Program::copy(&state, &work)?, step, Program::copy(&work, &state)?];
    let executable = graph.compile(Sequence::from_iter(program))?;
    assert_eq!(executable.arena_bytes(), 256);
    let user = |first: i32| -> Result<()> {
        let mut engine = Engine::with_threads(&executable, 2)?;
        engine.write(&write, &[first; 64])?;
        (0..200).try_for_each(|_| engine.run())?;
        assert_eq!(engine.read::<i32>(&read)?, [first + 200; 64]);
        Ok(())
    };
    std::thread::scope(|scope| {
        let users = [0, 1000, 2000].map(|first| scope.spawn(move || user(first)));
        users.into_iter().try_for_each(|user| user.join().unwrap())
    })
}

/// An engine that twice takes a batch of four and sends it back transposed.
fn transposer() -> Result<(Engine, tilegraph::InputStream, tilegraph::OutputStream)> {
    let mut graph = Graph::new(Target::mk2());
    let batch = graph.add_mapped_variable(DType::I16, [2, 2], "batch")?;
    let input = graph.add_input_stream(DType::I16, 4, "in")?;
    let output = graph.add_output_stream(DType::I16, 4, "out")?;
    let body = [
        Program::copy_from_stream(&input, &batch)?,
        Program::copy_to_stream(&batch.transpose()?, &output)?,
    ];
    let program = Program::repeat(2, Sequence::from_iter(body));
    let executable = graph.compile_with(program, &CompileOptions::new().poison(true))?;
    Ok((Engine::new(&executable)?, input, output))
}

#[test]
fn rings_wrap_and_carry_on_between_runs() -> Result<()> {
    let (mut engine, input, output) = transposer()?;
    engine.connect_input(&input, &(1..=12).collect::<Vec<i16>>())?;
    engine.connect_output(&output, 4)?;
    engine.run()?;
    assert_eq!(
        engine.output_buffer::<i16>(&output)?,
        [1, 3, 2, 4, 5, 7, 6, 8, 0, 0, 0, 0, 0, 0, 0, 0]
    );
    engine.run()?;
    engine.run()?;
    assert_eq!(
        engine.output_buffer::<i16>(&output)?,
        [5, 7, 6, 8, 9, 11, 10, 12, 9, 11, 10, 12, 1, 3, 2, 4]
    );
    Ok(())
}

#[test]
fn a_callback_that_fails_or_panics_fails_that_run_alone() -> Result<()> {
    let (mut engine, input, output) = transposer()?;
    let (mut call, taken) = (0, Arc::new(Mutex::new(Vec::new())));
    engine.connect_input_with(&input, move |batch: &mut [i16]| {
        call += 1;
        batch.copy_from_slice(&[call, 0, 1, 2]);
        match call {
            2 => Err("dry".into()),
            3 => panic!("dry"),
            _ => Ok(()),
        }
    })?;
    let sink = taken.clone();
    engine.connect_output_with(&output, move |batch: &[i16]| {
        assert_ne!(batch[0], 4, "full");
        sink.lock().unwrap().extend_from_slice(batch);
        Ok(())
    })?;
    for (stream, problem) in [("in", "dry"), ("in", "dry"), ("out", "full")] {
        let Err(Error::StreamFailed { name, cause, .. }) = engine.run() else {
            panic!("the run must fail")
        };
        assert!(name.as_str() == stream && cause.to_string().contains(problem), "{name}: {cause}");
    }
    engine.run()?;
    assert_eq!(*taken.lock().unwrap(), [1, 1, 0, 2, 5, 1, 0, 2, 6, 1, 0, 2]);
    Ok(())
}

#[test]
fn empty_tensors_pass_through_every_door() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let (from, to) = (
        graph.add_variable(DType::F64, [3, 0], "from")?,
        graph.add_variable(DType::F64, [0], "to")?,
    );
    let (input, output) = (graph.bind_input(&from)?, graph.bind_output(&to)?);
    let source = graph.add_input_stream(DType::F64, 0, "in")?;
    let sink = graph.add_output_stream(DType::F64, 0, "out")?;
    let (read, calls) = (graph.host_read(&to, "to")?, Arc::new(AtomicUsize::new(0)));
    let seen = calls.clone();
    let rows = for_each_row(&graph, &from, move |vertex| {
        seen.fetch_add(1 + vertex.write::<f64>(0)?.len(), Relaxed);
        Ok(())
    })?;
    let program = Sequence::from_iter([
        Program::copy_from_stream(&source, &from)?,
        Program::copy(&from, &to)?,
        rows.into(),
        Program::copy_to_stream(&to, &sink)?,
    ]);
    let mut engine = Engine::new(&graph.compile(program)?)?;
    engine.connect_input::<f64>(&source, &[])?;
    engine.connect_output(&sink, 2)?;
    engine.run_with(&mut [input.bind::<f64>(&[])?, output.bind::<f64>(&mut [])?])?;
    assert!(
        engine.read::<f64>(&read)?.is_empty() && engine.output_buffer::<f64>(&sink)?.is_empty()
    );
    assert_eq!(calls.load(Relaxed), 3);
    Ok(())
}

#[test]
fn a_binding_lasts_for_one_run_and_an_output_starts_with_the_callers_values() -> Result<()> {
    let mut graph = Graph::new(Target::host());
    let counts = graph.add_mapped_variable(DType::I32, [2, 2], "counts")?;
    let output = graph.bind_output(&counts)?;
    let mut engine =
        Engine::new(&graph.compile(for_each_row(&graph, &counts.transpose()?, increment)?)?)?;
    let mut values = [1, 2, 3, 4];
    engine.run_with(&mut [output.bind(&mut values)?])?;
    assert!(matches!(engine.run(), Err(Error::Unbound { .. })));
    assert_eq!(values, [2, 3, 4, 5]);
    Ok(())
}

#[derive(Clone, Default)]
struct Page(Arc<Mutex<Vec<u8>>>);

impl Write for Page {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn print_shows_the_values_at_that_point_and_abort_stops_there() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let counts = graph.add_mapped_variable(DType::I32, [2, 1, 2], "counts")?;
    let half = graph.add_constant([], &[f16::from_f32(1.5)], "half")?;
    let body = Sequence::from_iter([
        Program::print("counts", &counts),
        Program::abort_if(&counts.at([1, 0, 1])?, "counted")?,
        for_each_row(&graph, &counts.slice(2, 1..2)?, increment)?.into(),
        Program::print("half", &half),
        Program::print("none", &counts.slice(1, 0..0)?),
    ]);
    let (mut engine, page) =
        (Engine::new(&graph.compile(Program::repeat(5, body))?)?, Page::default());
    engine.print_to(page.clone());
    assert!(matches!(engine.run(), Err(Error::Aborted { .. })));
    insta::assert_snapshot!(String::from_utf8_lossy(&page.0.lock().unwrap()), @r"
    counts: [[[0, 0]], [[0, 0]]]
    half: 1.5
    none: []
    counts: [[[0, 1]], [[0, 1]]]
    ");
    Ok(())
}

#[test]
fn handles_from_another_graph_or_made_after_compiling_are_refused() -> Result<()> {
    let build = || -> Result<_> {
        let mut graph = Graph::new(Target::host());
        let x = graph.add_mapped_variable(DType::I32, [1], "x")?;
        let y = graph.add_mapped_variable(DType::I32, [1], "y")?;
        let z = graph.add_mapped_variable(DType::I32, [1], "z")?;
        Ok((graph, [x, y, z]))
    };
    let handles = |(graph, [x, y, z]): &mut (Graph, [Tensor; 3])| -> Result<_> {
        let streams = (
            graph.add_input_stream(DType::I32, 1, "in")?,
            graph.add_output_stream(DType::I32, 1, "out")?,
        );
        Ok((
            graph.host_write(x, "x")?,
            graph.host_read(x, "x")?,
            graph.bind_input(y)?,
            graph.bind_output(z)?,
            streams,
        ))
    };
    let (mut late, mut twin, mut foreign) = (build()?, build()?, build()?);
    handles(&mut twin)?;
    let compile = |(graph, [x, y, z]): &(Graph, [Tensor; 3])| {
        Engine::new(
            &graph.compile(Sequence::from_iter([Program::copy(y, x)?, Program::copy(x, z)?]))?,
        )
    };
    for (mut engine, handles) in
        [(compile(&late)?, handles(&mut late)?), (compile(&twin)?, handles(&mut foreign)?)]
    {
        let (write, read, input, output, (source, sink)) = handles;
        for outcome in [
            engine.write(&write, &[1]),
            engine.read::<i32>(&read).map(drop),
            engine.run_with(&mut [input.bind(&[1])?]),
            engine.run_with(&mut [output.bind(&mut [1])?]),
            engine.connect_input(&source, &[1]),
            engine.connect_output(&sink, 1),
            engine.output_buffer::<i32>(&sink).map(drop),
        ] {
            assert!(matches!(outcome, Err(Error::UnknownHandle { .. })), "{outcome:?}");
        }
    }
    Ok(())
}
