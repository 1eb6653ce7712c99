use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, Error, Padding, SliceOptions, Update, create_sliceable,
    dynamic_slice, dynamic_update, multi_slice, multi_slice_with, multi_update, multi_update_add,
    multi_update_with, pad, sequence_slice,
};
use tilegraph::{DType, Engine, Graph, Sequence, Target};

use crate::support::Outcome;

#[test]
fn bad_arguments_are_explained_and_add_nothing() -> Outcome {
    let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let mut add = |dtype, shape: &[usize], name| graph.add_mapped_variable(dtype, shape, name);
    let (table, rows) = (add(DType::F32, &[5, 4], "table")?, add(DType::F32, &[2, 4], "rows")?);
    let (one, two) = (add(DType::U32, &[1], "one")?, add(DType::U32, &[2], "two")?);
    let (flags, counts) = (add(DType::Bool, &[2], "flags")?, add(DType::I32, &[2], "counts")?);
    let (narrow, repeated) = (table.slice(1, 0..3)?, table.repeat(0, 2)?);
    let unmapped = graph.add_variable(DType::F32, [5, 4], "unmapped")?;
    let foreign = Graph::new(Target::mk2()).add_mapped_variable(DType::U32, [2], "foreign")?;
    let plan = EmbeddingPlan::new(graph, DType::F32, [5000, 4], 2, &EmbeddingOptions::new())?;
    let (plain, grouped) = (SliceOptions::new(), SliceOptions::new().group_dims(1));
    let unused = EmbeddingOptions::new().used_for_slice(false).used_for_update(None);
    let greedy = EmbeddingOptions::new().memory_proportion(f64::NAN);
    let (short_columns, short_rows) = (rows.with_extent(1, &one)?, rows.with_extent(0, &one)?);
    let ragged = table.slice(1, 0..2)?.slice(0, 0..2)?.with_extent(1, &counts)?;
    let outcomes = [
        dynamic_slice(graph, &table, &one, [2], [1], program, "x").err(),
        dynamic_slice(graph, &table, &two, [0, 0], [1, 1], program, "x").err(),
        dynamic_slice(graph, &table, &one, [0], [6], program, "x").err(),
        dynamic_slice(graph, &table, &two, [0], [1], program, "x").err(),
        dynamic_slice(graph, &unmapped, &one, [0], [1], program, "x").err(),
        dynamic_update(graph, &table, &narrow, &one, [0], program, "x").err(),
        dynamic_update(graph, &repeated, &rows, &one, [0], program, "x").err(),
        sequence_slice(graph, &rows, &narrow, &two, &two, &two, program, "x").err(),
        sequence_slice(graph, &rows, &table, &two, &one, &two, program, "x").err(),
        sequence_slice(graph, &rows, &table, &flags, &two, &two, program, "x").err(),
        multi_slice(graph, &table, &rows, 0, program, "x").err(),
        multi_slice(graph, &table, &foreign, 0, program, "x").err(),
        multi_slice_with(graph, &table, &two, 0, &grouped, program, "x").err(),
        multi_slice_with(graph, &table, &two, 1, &grouped, program, "x").err(),
        multi_slice_with(graph, &table, &two, 0, &plain.clone().plan(&plan), program, "x").err(),
        multi_update(graph, &table, &rows, &one, 0, program, "x").err(),
        multi_update(graph, &table, &short_columns, &two, 0, program, "x").err(),
        multi_update(graph, &rows, &ragged, &two, 1, program, "x").err(),
        multi_update_add(graph, &table, &rows, &two, 0, &one, program, "x").err(),
        multi_update_add(graph, &counts, &counts, &two, 0, 0.5, program, "x").err(),
        multi_update_with(
            graph,
            &flags,
            &flags,
            &two,
            0,
            &plain.clone().update(Update::Max),
            program,
            "x",
        )
        .err(),
        create_sliceable(graph, DType::F32, [4], [1], 1, "x").err(),
        graph.on_tiles(0..4).map(|mut few| plan.create_table(&mut few, "x").err())?,
        EmbeddingPlan::new(graph, DType::F32, [5, 4], 2, &unused).err(),
        EmbeddingPlan::new(graph, DType::F32, [5, 4], 2, &greedy).err(),
        EmbeddingPlan::new(graph, DType::F32, [usize::MAX, 4], 2, &EmbeddingOptions::new()).err(),
        pad(graph, &table, [0], &[], Padding::Edge, "x").err(),
        pad(graph, &table, [0], &[(-3, -3)], Padding::Edge, "x").err(),
        pad(graph, &table, [0], &[(-5, 1)], Padding::Edge, "x").err(),
        pad(graph, &table, [0], &[(isize::MAX, isize::MAX)], Padding::Wrap, "x").err(),
        pad(graph, &short_rows, [0], &[(1, 1)], Padding::Edge, "x").err(),
    ];
    let messages = outcomes.map(|error| error.map_or("ACCEPTED".into(), |error| error.to_string()));
    insta::assert_snapshot!(messages.join("\n"));
    assert!(program.is_empty());
    Ok(())
}

#[test]
fn a_bad_index_fails_one_run_and_is_named() -> Outcome {
    let graph = &mut Graph::new(Target::host());
    let table = graph.add_mapped_variable(DType::I32, [5, 1], "table")?;
    let rows = graph.add_mapped_variable(DType::I32, [2, 1], "rows")?;
    let indices = graph.add_mapped_variable(DType::I64, [2], "indices")?;
    let (zeros, ones) =
        (graph.add_constant([2], &[0u8; 2], "zeros")?, graph.add_constant([2], &[1u8; 2], "ones")?);
    let mut programs = [(); 4].map(|()| Sequence::new());
    dynamic_slice(graph, &table, &indices, [1, 0], [1, 2], &mut programs[0], "window")?;
    sequence_slice(graph, &table, &rows, &ones, &indices, &zeros, &mut programs[1], "unpack")?;
    multi_slice(graph, &table, &indices, 0, &mut programs[2], "lookup")?;
    let sevens = graph.add_constant([2, 1], &[7, 7], "sevens")?;
    multi_update_add(graph, &table, &sevens, &indices, 0, 1, &mut programs[3], "learn")?;
    let (set, get) = (graph.host_write(&indices, "indices")?, graph.host_read(&table, "table")?);
    let executable = graph.compile_many(programs.map(Into::into), &Default::default())?;

    let (mut engine, mut messages) = (Engine::new(&executable)?, Vec::new());
    for (number, index) in [5, i64::MIN, -1, i64::MAX].into_iter().enumerate() {
        engine.write(&set, &[0, index])?;
        let error = engine.run_program(number, &mut []).unwrap_err();
        assert!(
            matches!(&error, tilegraph::Error::VertexFailed { cause, .. } if cause.is::<Error>())
        );
        messages.push(error.to_string());
        engine.write(&set, &[0i64, 4])?;
        engine.run_program(number, &mut [])?;
    }
    assert_eq!(engine.read::<i32>(&get)?, [7, 0, 0, 0, 7]);
    insta::assert_snapshot!(messages.join("\n"));
    Ok(())
}
