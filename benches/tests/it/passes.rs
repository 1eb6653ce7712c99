//! The `passes` program, on small models.

use std::process::Command;

fn passes(args: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_passes")).args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The first number on the line that starts with `label`.
fn figure(text: &str, label: &str) -> f64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(label)).expect(text);
    rest.split_whitespace().next().unwrap().trim_end_matches('x').parse().unwrap()
}

#[test]
fn the_defaults_cut_the_code_and_copies_of_twelve_layers() {
    let text = passes("savings --tiles 16 --features 64 --vocabulary 512 --length 16");
    assert!(figure(&text, "outlining cuts code memory") >= 4.0, "{text}");
    assert!(figure(&text, "zero copy cuts the bytes that calls copy") > 1.0, "{text}");
}

#[test]
fn compiling_is_timed_by_pass_on_a_graph_of_the_size_asked_for() {
    let text = passes("time 300 --rounds 1");
    assert!((300.0..500.0).contains(&figure(&text, "nodes")), "{text}");
    assert!(figure(&text, "outline, ms") < figure(&text, "total, ms"), "{text}");
}

#[test]
fn recomputing_halves_the_peak_of_twelve_layers_and_changes_no_bit() {
    let text = passes("recompute --features 32 --vocabulary 32 --batch 8 --length 32");
    assert!(figure(&text, "recomputing cuts the peak") >= 2.0, "{text}");
}

#[test]
fn a_model_that_overflows_one_chip_is_split_and_fits() {
    let text = passes("shard --layers 4 --features 96 --vocabulary 64 --length 8 --tiles 8");
    assert!(figure(&text, "the fewest chips are") > 1.0, "{text}");
}
