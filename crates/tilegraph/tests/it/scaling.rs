//! Large and deep graphs, judged by what is counted and not by the clock.

use tilegraph::{
    CompileOptions, DType, Engine, Error, Function, Graph, Program, Result, Sequence, Target,
    Tensor,
};

use crate::array::indices;
use crate::blocked_copy::{BlockedCopy, SHAPES, Spread};

#[test]
fn a_blocked_copy_costs_the_same_with_ten_million_and_ten_billion_elements() -> Result<()> {
    let (spreads, mut failures) = ([Spread::Linear, Spread::ColumnBlocks], Vec::new());
    for choice in indices(&[2; 4]) {
        let (view, plain) = (spreads[choice[0]], spreads[choice[1]]);
        let copy = BlockedCopy {
            view,
            plain,
            map_through_view: choice[2] == 1,
            into_view: choice[3] == 1,
        };
        let mut vertices = [0; 2];
        for (vertices, shape) in vertices.iter_mut().zip(SHAPES) {
            let (graph, executable) = copy.compile(shape)?;
            *vertices = executable.vertices();
            // Each element is received or copied locally, and counting that enumerates nothing.
            let step = &executable.profile().steps()[0];
            assert_eq!(
                step.exchange_bytes() + step.copied.total(),
                (2 * shape[0] * shape[1]) as u64
            );
            assert_eq!(step.inputs.sent.total(), step.exchange_bytes());
            // A tile's run of a matrix is a head, a body and a tail, in each of two variables.
            let expected = graph.tiles()..=6 * graph.tiles();
            if graph.enumerated_runs() > 0 || !expected.contains(vertices) {
                failures.push(format!(
                    "{copy:?} {shape:?}: {vertices} vertices, {} runs",
                    graph.enumerated_runs()
                ));
            }
        }
        // Where the cuts happen to fall decides whether some of those merge.
        if vertices[0].abs_diff(vertices[1]) > vertices[0] / 4 {
            failures.push(format!("{copy:?}: {vertices:?} vertices"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

#[test]
fn strides_that_do_not_factor_are_counted() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let matrix = graph.add_mapped_variable(DType::F32, [1009, 1013], "matrix")?;
    let twisted = matrix.transpose()?.reshape([1009, 1013])?.transpose()?;
    assert_eq!(graph.enumerated_runs(), 0);
    graph.host_read(&twisted, "twisted")?;
    assert!(graph.enumerated_runs() > 100);
    Ok(())
}

#[test]
fn ten_thousand_appends_in_a_row() -> Result<()> {
    const COUNT: usize = 10_000;
    let values: Vec<i32> = (0..2 * COUNT as i32).collect();
    let order = || (0..COUNT).map(|item| item * item % COUNT);
    for dim in 0..2 {
        let mut graph = Graph::new(Target::mk2());
        let pairs = graph.add_constant([COUNT, 2], &values, "pairs")?;
        let none = pairs.slice(0, 0..0)?.move_dim(0, dim)?;
        let all = order().try_fold(none, |all, item| all.append(&pairs.index(0, item)?, dim))?;
        let result = graph.host_read(&all.move_dim(dim, 0)?, "all")?;
        let read = Engine::new(&graph.compile(Sequence::new())?)?.read::<i32>(&result)?;
        assert!(
            read.into_iter().eq(order().flat_map(|item| [2 * item as i32, 2 * item as i32 + 1]))
        );
    }
    Ok(())
}

#[test]
fn sequences_nest_to_any_depth() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let ring = graph.add_mapped_variable(DType::I32, [7], "ring")?;
    let spare = graph.clone_tensor(&ring, "spare")?;
    graph.set_initial_value(&ring, &[0, 1, 2, 3, 4, 5, 6])?;
    let turned = Tensor::concat(&spare.slices(0, &[1..7, 0..1])?, 0)?;
    let turn = Program::from(Sequence::from_iter([
        Program::copy(&ring, &spare)?,
        Program::copy(&turned, &ring)?,
    ]));
    let wrap = |inner: Program, _| Sequence::from_iter([inner, turn.clone()]).into();
    let result = graph.host_read(&ring, "ring")?;
    let mut engine = Engine::new(&graph.compile((0..100_000).fold(Program::sync(), wrap))?)?;
    engine.run()?;
    assert!(engine.read::<i32>(&result)?.into_iter().eq((0..7).map(|at| (at + 100_000) % 7)));
    Ok(())
}

#[test]
fn control_flow_that_nests_too_deeply_is_refused_and_can_be_dropped() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let yes = graph.add_constant([], &[1u8], "yes")?;
    let wrap = |inner: Program, level: usize| match level % 5 {
        0 => Ok(Program::repeat(1, inner)),
        1 => Program::if_else(&yes, inner, Program::sync()),
        2 => Program::repeat_until(inner, &yes, Program::sync()),
        3 => Program::switch_exhaustive(&yes, [(1, inner)]),
        _ => Ok(Program::call(&Function::new("level", inner))),
    };
    let deepest = graph.compile((0..200).try_fold(Program::abort("the bottom"), wrap)?)?;
    assert!(deepest.to_string().contains("abort"));
    assert!(matches!(Engine::new(&deepest)?.run(), Err(Error::Aborted { .. })));

    let too_deep = (0..200_000).try_fold(Program::sync(), wrap)?;
    assert!(format!("{too_deep:?}").len() < 1000);
    assert!(matches!(graph.compile(too_deep), Err(Error::ProgramTooLarge { .. })));
    Ok(())
}

#[test]
fn the_largest_tensors_do_not_overflow() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let huge = graph.add_mapped_variable(DType::U8, [(1 << 29) - 3, 1 << 30], "huge")?;
    let corners = huge.subsample(0, (1 << 29) - 4)?.reverse(1)?.subsample(1, usize::MAX)?;
    assert!(graph.tile_mapping(&corners)?.used_tiles().eq([0, 1471]));
    let turned = huge.transpose()?.reverse(0)?.reverse(1)?;
    assert_eq!(graph.innermost_grouping(&turned.flatten())?, 1);
    let clone = graph.clone_tensor(&turned, "clone")?;
    assert_eq!(turned.flatten().first_alias(huge.len() - 1)?, huge.len() - 1);
    let programs = [Program::copy(&turned, &clone)?];
    assert!(matches!(graph.compile(programs[0].clone()), Err(Error::TileOverflow(_))));
    let executable =
        graph.compile_many(programs, &CompileOptions::new().allow_out_of_memory(true))?;
    assert_eq!(graph.enumerated_runs(), 0);
    assert!(matches!(Engine::new(&executable), Err(Error::OutOfMemory { .. })));
    Ok(())
}
