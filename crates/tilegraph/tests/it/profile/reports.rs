//! The summary, the overflow error and the JSON.

use tilegraph::profile::FindingKind;
use tilegraph::{CompileOptions, DType, Error, Function, Graph, Profile, Program, Target};

use super::{copy, machine, on_tile, sequence, work};

/// A stream, a transposing copy, and a function that one tile does alone, on two chips.
fn example() -> Profile {
    let mut graph = machine(2, 4);
    let mut matrix = |name| graph.add_mapped_variable(DType::F32, [64, 64], name).unwrap();
    let (x, turned, y) = (matrix("x"), matrix("turned"), matrix("y"));
    let total = on_tile(&mut graph, 0, [1], "total");
    let flag = graph.add_constant([], &[1i32], "flag").unwrap();
    let stream = graph.add_input_stream(DType::F32, 64 * 64, "batch").unwrap();
    let rows = |x: &tilegraph::Tensor, tile: usize| x.slice(0, 8 * tile..8 * tile + 8).unwrap();
    let blocks: Vec<_> =
        (0..8).map(|t| (rows(&turned, t).transpose().unwrap(), rows(&y, t))).collect();
    let vertices: Vec<_> = blocks.iter().enumerate().map(|(tile, (x, y))| (tile, x, y)).collect();
    let layer =
        sequence([copy(&x.transpose().unwrap(), &turned), work(&graph, "scale", 900, &vertices)]);
    let sum = work(&graph, "sum", 5000, &[(0, &y, &total)]);
    let program = sequence([
        Program::copy_from_stream(&stream, &x).unwrap(),
        Program::repeat(3, Program::call(&Function::new("layer", layer))),
        Program::if_else(&flag, sum, Program::sync()).unwrap(),
    ]);
    graph.compile(program).unwrap().profile().clone()
}

#[test]
fn summary() {
    insta::assert_snapshot!(example());
}

#[test]
fn a_long_program_is_cut_short_unless_all_is_asked_for() {
    let mut graph = machine(1, 1);
    let (x, y) = (on_tile(&mut graph, 0, [1], "x"), on_tile(&mut graph, 0, [1], "y"));
    let steps = (1..=100).map(|n| work(&graph, &format!("step\n{n}"), n, &[(0, &x, &y)]));
    let executable = graph.compile(sequence(steps)).unwrap();
    let (short, full) =
        (format!("{}", executable.profile()), format!("{:#}", executable.profile()));
    assert!(short.contains("and 41 more steps") && short.contains("step\u{fffd}100:"), "{short}");
    assert_eq!((short.matches("x Work").count(), full.matches("x Work").count()), (59 + 8, 100));
}

#[test]
fn an_overflow_says_where_when_and_what_to_try() {
    let mut graph = machine(1, 16);
    let lump = on_tile(&mut graph, 3, [400, 400], "lump");
    let mut spread = |shape, name| graph.add_mapped_variable(DType::F32, shape, name).unwrap();
    let (x, vast, copied) =
        (spread([400, 400], "x"), spread([2000, 1000], "vast"), spread([2000, 1000], "copied"));
    let total = on_tile(&mut graph, 5, [1], "total");
    let programs =
        [copy(&x, &lump), copy(&vast, &copied), work(&graph, "sum", 1, &[(5, &x, &total)])];
    let errors = programs.clone().map(|program| graph.compile(program).unwrap_err());
    assert!(matches!(&errors[0], Error::TileOverflow(overflow) if overflow.tile == 3));
    insta::assert_snapshot!(errors.map(|error| error.to_string()).join("\n\n"));

    let allowed = graph.compile_many(programs, &CompileOptions::new().allow_out_of_memory(true));
    assert_eq!(allowed.unwrap().profile().findings()[0].kind, FindingKind::Overflow);
}

#[test]
fn a_full_tile_fits_and_one_more_byte_does_not() {
    let compile = |target: Target, len: usize| {
        let mut graph = Graph::new(target);
        let x = graph.add_variable(DType::U8, [len], "x").unwrap();
        graph.map_to_tile(&x, 0).unwrap();
        graph.host_read(&x, "x").unwrap();
        graph.compile(sequence([])).map(|executable| executable.profile().overflow())
    };
    assert!(matches!(compile(Target::mk2(), 638_976 - 256), Ok(None)));
    assert!(matches!(compile(Target::mk2(), 638_976 - 255), Err(Error::TileOverflow(_))));
    assert!(matches!(compile(Target::host(), 1 << 30), Ok(None)));
}

#[test]
fn json_reads_back_and_damage_is_refused() {
    let (profile, json) = (example(), example().to_json());
    assert_eq!(Profile::from_json(&json).unwrap(), profile);
    let damaged = [
        ("\"version\":2", "\"version\":3"),
        ("\"chips\":2", "\"chips\":1"),
        ("\"workers\":6", "\"workers\":0"),
        ("\"events\":[{\"step\":", "\"events\":[{\"step\":9"),
        ("\"bytes\":[[0,8,", "\"bytes\":[[1,8,"),
        ("\"findings\"", "\"notes\""),
    ];
    let errors = damaged.map(|(from, to)| {
        let error = Profile::from_json(&json.replacen(from, to, 1)).unwrap_err().to_string();
        error.split(" at line").next().unwrap().to_owned()
    });
    insta::assert_snapshot!(errors.join("\n"));
}
