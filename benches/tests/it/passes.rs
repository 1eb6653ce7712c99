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
