//! What errors and listings say.

use std::fmt::Write;

use tilegraph::{
    CloneMethod, CodeletError, DType, Engine, Field, Function, Graph, LinearOptions, Program,
    Result, Sequence, Target, Tensor, TileMapping, Vertex,
};

use crate::codelets::custom;

/// A line for each mistake, with the message that it gets.
#[derive(Default)]
struct Transcript(String);

impl Transcript {
    fn note<T>(&mut self, mistake: &str, outcome: Result<T>) {
        let Err(error) = outcome else { panic!("{mistake}: no error") };
        writeln!(self.0, "{mistake}\n    {error}").unwrap();
    }
}

/// A graph of four tiles, with `x` f32[2, 3], `y` f32[4] and `n` i32[2].
fn small_graph() -> Result<(Graph, [Tensor; 3])> {
    let mut graph = Graph::new(Target::mk2().with_tiles_per_chip(4)?);
    let x = graph.scope("layer").add_mapped_variable(DType::F32, [2, 3], "x")?;
    let y = graph.add_mapped_variable(DType::F32, [4], "y")?;
    let n = graph.add_mapped_variable(DType::I32, [2], "n")?;
    Ok((graph, [x, y, n]))
}

fn in_and_out() -> [Field; 2] {
    [Field::input("from", DType::F32), Field::output("to", DType::F32)]
}

#[test]
fn bad_views() -> Result<()> {
    let ((mut graph, [x, y, n]), (_, [foreign, ..])) = (small_graph()?, small_graph()?);
    let (mut log, backwards) = (Transcript::default(), std::ops::Range { start: 2, end: 1 });
    log.note("a size that overflows", graph.add_variable(DType::F32, [1 << 40, 1 << 40], "vast"));
    log.note("repeats that overflow", x.repeat(1, 1 << 60));
    log.note("no such dimension", x.reverse(2));
    log.note("a vector transposed", y.transpose());
    log.note("a slice past the end", x.slice(1, 2..4));
    log.note("a slice that runs backwards", x.slice(1, backwards.clone()));
    log.note("an index past the end", x.at([1, 3]));
    log.note("a position past the end", x.first_alias(6));
    log.note("a region of a longer tensor", y.select(&x.all_positions().unwrap()));
    log.note("a dimension listed twice", x.permute([1, 1]));
    log.note("a dimension left out", x.permute([1]));
    log.note("moves that do not pair off", x.move_dims([0, 1], [0]));
    log.note("dimensions that run backwards", x.flatten_dims(backwards));
    log.note("squeezing a long dimension", x.squeeze([0]));
    log.note("unsqueezing past the end", x.unsqueeze([3]));
    log.note("a reshape of another length", x.reshape([4, 2]));
    log.note("a reshape whose length wraps round", x.reshape([(1 << 63) + 3, 2]));
    log.note("a partial reshape of another length", x.reshape_partial(1..2, [2, 2]));
    log.note("a broadcast that does not fit", x.broadcast_to([5, 2, 4]));
    log.note("a step of zero", x.subsample(0, 0));
    log.note("joining nothing", Tensor::concat([], 0));
    log.note("joining other shapes", Tensor::concat([&x, &y], 0));
    log.note("joining other types", Tensor::concat([&y, &n], 0));
    log.note("joining another graph's tensor", Tensor::concat([&x, &foreign], 0));
    log.note("joining other extents", Tensor::concat([&x, &x.with_extent(1, &n)?], 0));
    log.note("reinterpreting as another size", x.reinterpret(DType::F16));
    log.note("counts in the wrong shape", x.with_extent(0, &n));
    log.note("a count that is a float", x.with_extent(0, &y.index(0, 0)?));
    log.note("reordering other lengths", x.reorder_to_simplify(&[&y]));
    insta::assert_snapshot!(log.0);
    Ok(())
}

#[test]
fn bad_mappings_and_storage() -> Result<()> {
    let ((mut graph, [x, y, n]), (_, [foreign, ..])) = (small_graph()?, small_graph()?);
    let (mut log, bare) = (Transcript::default(), graph.add_variable(DType::F32, [4], "bare")?);
    log.note("no such tile", graph.map_to_tile(&x, 4));
    log.note(
        "no such first tile",
        graph.linear_mapping(DType::F32, 9, &LinearOptions::new().first_tile(4)),
    );
    log.note("no such tiles", graph.on_tiles(2..5));
    log.note("no such chip", graph.clone_to_chip(&x, 1, CloneMethod::default(), "clone"));
    log.note("outside a virtual graph", graph.on_tiles(2..4)?.tile_mapping(&x));
    log.note("an unmapped tensor", graph.tile_mapping(&bare));
    log.note(
        "another tensor's mapping",
        graph.tile_mapping(&y).and_then(|m| graph.set_tile_mapping(&x, &m)),
    );
    log.note("intervals that overlap", TileMapping::from_intervals(6, [(0, 0..4), (1, 3..6)]));
    log.note("cuts that stop short", TileMapping::grid([6], [vec![0, 4]], |_| 0));
    log.note("mapping another graph's tensor", graph.map_linearly(&foreign));
    log.note("too few values for a constant", graph.add_constant([2, 2], &[1, 2, 3], "c"));
    log.note("initial values of another type", graph.set_initial_value(&n, &[1u32, 2]));
    log.note("a host write through aliases", graph.host_write(&x.repeat(0, 2)?, "twice"));
    log.note("binding a permuted view", graph.bind_input(&x.transpose()?));
    log.note("sharing two variables", graph.share(&Tensor::concat([&y, &bare], 0)?));
    let input = graph.bind_input(&y)?;
    log.note("binding twice", graph.bind_output(&y));
    log.note("reading a bound tensor", graph.host_read(&y, "y"));
    log.note("a slice of the wrong length", input.bind(&[0.0f32; 5]));
    insta::assert_snapshot!(log.0);
    Ok(())
}

#[test]
fn bad_programs() -> Result<()> {
    let ((mut graph, [x, y, n]), (other, [foreign, ..])) = (small_graph()?, small_graph()?);
    let (mut log, bare) = (Transcript::default(), graph.add_variable(DType::F32, [4], "bare")?);
    let (constant, first) = (graph.add_constant([4], &[0.0f32; 4], "zeros")?, n.index(0, 0)?);
    log.note("copying another length", Program::copy(&x, &y));
    log.note("copying another type", Program::copy(&n, &y.slice(0, 0..2)?));
    log.note("copying from another graph", Program::copy(&foreign, &x));
    log.note("copying to a constant", Program::copy(&y, &constant));
    log.note("copying to aliases", Program::copy(&y, &x.at([0, 0])?.broadcast_to([4])?));
    log.note("copying onto itself", Program::copy(&y, &y.reverse(0)?));
    log.note("a predicate of two elements", Program::abort_if(&n, "never"));
    log.note(
        "a case given twice",
        Program::switch_exhaustive(&first, [(3, Program::sync()), (3, Program::sync())]),
    );
    let stream = graph.add_input_stream(DType::F32, 4, "batches")?;
    log.note("a batch of another length", Program::copy_from_stream(&stream, &x));

    let (mut set, codelet) = (graph.compute_set("step"), custom(in_and_out(), |_| Ok(())));
    log.note("a vertex on no tile", set.add_vertex(4, &codelet, &[&x, &y]));
    log.note("too few fields", set.add_vertex(0, &codelet, &[&x]));
    log.note("a field of another type", set.add_vertex(0, &codelet, &[&n, &y]));
    log.note("a field from another graph", set.add_vertex(0, &codelet, &[&foreign, &y]));
    log.note("a constant output", set.add_vertex(0, &codelet, &[&x, &constant]));
    log.note("an aliased output", set.add_vertex(0, &codelet, &[&x, &y.upsample(0, 2)?]));
    log.note("a field of rank 9", set.add_vertex(0, &codelet, &[&x.unsqueeze([0; 7])?, &y]));
    log.note("a ragged field", set.add_vertex(0, &codelet, &[&x.with_extent(1, &n)?, &y]));
    let wide = custom(vec![Field::input("x", DType::F32); 129], |_| Ok(()));
    log.note("too many fields", set.add_vertex(0, &wide, &[&x; 129]));
    assert!(set.is_empty());

    let compile = |graph: &Graph, vertices: &[[&Tensor; 2]]| {
        let mut set = graph.compute_set("step");
        vertices
            .iter()
            .enumerate()
            .try_for_each(|(tile, fields)| set.add_vertex(tile, &codelet, fields))?;
        graph.compile(set)
    };
    let (row, column) = (x.index(0, 1)?, x.slice(1, 2..3)?);
    log.note("two writers", compile(&graph, &[[&y, &row], [&y, &column]]));
    log.note("a writer and a reader", compile(&graph, &[[&constant, &row], [&column, &y]]));
    log.note("one vertex reading what it writes", compile(&graph, &[[&y, &y]]));
    let (limited, counts) = (y.with_extent(0, &first)?, n.reinterpret(DType::F32)?);
    log.note("writing an extent in use", compile(&graph, &[[&limited, &counts]]));
    log.note("an unmapped field", compile(&graph, &[[&bare, &y]]));
    log.note("an unmapped copy", graph.compile(Program::copy(&y, &bare)?));
    log.note("compiling on another graph", other.compile(Program::copy(&constant, &y)?));
    set.add_vertex(0, &codelet, &[&x, &y])?;
    log.note("another graph's compute set", other.compile(set));
    graph.bind_input(&y)?;
    log.note("writing an input", compile(&graph, &[[&x, &y]]));
    let deep = (0..300).fold(Program::sync(), |inner, _| Program::repeat(1, inner));
    log.note("nesting too deeply", graph.compile(deep));
    insta::assert_snapshot!(log.0);
    Ok(())
}

#[test]
fn bad_runs() -> Result<()> {
    let (mut graph, [x, y, n]) = small_graph()?;
    let (mut log, first) = (Transcript::default(), n.index(0, 0)?);
    graph.set_initial_value(&n, &[7, 0])?;
    let (write, read) = (graph.host_write(&x, "x")?, graph.host_read(&x, "x")?);
    let stream = graph.add_input_stream(DType::F32, 4, "batches")?;
    let bound = graph.clone_tensor(&y, "bound")?;
    graph.bind_input(&bound)?;
    let run = |program: Program| Engine::new(&graph.compile(program)?)?.run();
    let run_codelet = |body: fn(&Vertex<'_>) -> Result<(), CodeletError>| {
        let mut set = graph.compute_set("step");
        set.add_vertex(2, &custom(in_and_out(), body), &[&x, &y])?;
        run(set.into())
    };
    log.note("a codelet's error", run_codelet(|_| Err("no square root of -1".into())));
    log.note(
        "a codelet's panic",
        run_codelet(|_| panic!("row {} is missing", std::hint::black_box(7))),
    );
    log.note("writing an input field", run_codelet(|v| Ok(v.write::<f32>(0).map(drop)?)));
    log.note("reading an output field", run_codelet(|v| Ok(v.read::<f32>(1).map(drop)?)));
    log.note(
        "a field taken twice",
        run_codelet(|v| Ok(v.write::<f32>(1).and(v.write::<f32>(1)).map(drop)?)),
    );
    log.note(
        "scratch taken twice",
        run_codelet(|v| Ok(v.scratch::<u8>().and(v.scratch::<u8>()).map(drop)?)),
    );
    log.note("no such field", run_codelet(|v| Ok(v.view_mut(200).map(drop)?)));
    log.note("a field read as another type", run_codelet(|v| Ok(v.read::<u32>(0).map(drop)?)));
    log.note(
        "an extent out of range",
        run(Program::copy(&x.index(0, 0)?.with_extent(0, &first)?, &x.index(0, 1)?)?),
    );
    log.note("no case", run(Program::switch_exhaustive(&first, [(0, Program::sync())])?));
    log.note("an abort", run(Program::abort_if(&first, "the loss is NaN")?));
    log.note("no slice", run(Program::copy(&bound, &y)?));

    let executable = graph.compile(Program::copy_from_stream(&stream, &y)?)?;
    let mut engine = Engine::new(&executable)?;
    log.note("no threads", Engine::with_threads(&executable, 0));
    log.note("no such program", engine.run_program(1, &mut []));
    log.note("an unconnected stream", engine.run());
    log.note("half a batch", engine.connect_input(&stream, &[0.0f32; 6]));
    engine.connect_input_with::<f32>(&stream, |_| Err("the file ended".into()))?;
    log.note("a callback's error", engine.run());
    log.note("a host buffer of the wrong size", engine.write(&write, &[0.0f32; 5]));
    log.note("a host buffer of the wrong type", engine.read::<f64>(&read));
    log.note("a handle made too late", engine.read::<f32>(&graph.host_read(&y, "late")?));
    insta::assert_snapshot!(log.0);
    Ok(())
}

#[test]
fn an_executable_lists_its_programs_and_memory() -> Result<()> {
    let (mut graph, [x, y, n]) = small_graph()?;
    let weights = graph.add_constant([2, 3], &[0.5f32; 6], "weights")?;
    let [early, late, result] =
        ["early", "late", "result"].map(|name| graph.clone_tensor(&x, name));
    let (early, late, result, flag) = (early?, late?, result?, n.index(0, 0)?);
    graph.share(&x)?;
    graph.bind_output(&result)?;
    let input = graph.add_input_stream(DType::F32, 4, "in")?;
    let output = graph.add_output_stream(DType::F32, 4, "out")?;
    let (mut set, codelet) =
        (graph.scope("layer").compute_set("turn"), custom(in_and_out(), |_| Ok(())));
    for column in 0..3 {
        set.add_vertex(
            column,
            &codelet,
            &[&early.slice(1, column..column + 1)?, &x.slice(1, column..column + 1)?],
        )?;
    }
    let turn =
        Function::new("turn", Sequence::from_iter([Program::copy(&weights, &early)?, set.into()]));
    let first = Sequence::from_iter([
        Program::repeat(3, Program::call(&turn)),
        Program::copy(&x, &late)?,
        Program::if_else(&flag, Program::copy(&late, &result)?, Program::print("late", &late))?,
        Program::discard(&late),
        Program::abort_if(&flag, "flagged")?,
    ]);
    let (take, give) =
        (Program::copy_from_stream(&input, &y)?, Program::copy_to_stream(&y, &output)?);
    let second = Program::repeat_while(take, &flag, Sequence::from_iter([give, Program::sync()]))?;
    insta::assert_snapshot!(graph.compile_many([first.into(), second], &Default::default())?);
    Ok(())
}
