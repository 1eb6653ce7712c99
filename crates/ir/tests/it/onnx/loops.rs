//! `Loop` and `Scan`: counted, conditional, unrolled, and never ending.

use ir::onnx::Shapes;
use ir::{Array, Error, Model, Result, Runner, RunnerOptions, Session, SessionOptions};

use super::wire::{FLOAT, INT64, Proto, graph, model, node, port};
use super::{expect, ints, load};
use crate::support::floats;

fn body(inputs: &str, nodes: &[&str], outputs: &str) -> Proto {
    let inputs = Vec::from_iter(inputs.split(' ').map(|name| Proto::default().bytes(1, name)));
    graph(&inputs, &Vec::from_iter(nodes.iter().map(|it| node(it))), outputs)
}

/// Doubles `x` until it reaches `end`, for at most `limit` rounds. `all` scans what each round gets.
fn doubling(outputs: &str) -> Result<Model> {
    let scanned = if outputs == "y" { "" } else { " seen" };
    let nodes = ["next = Add(v, v)", "more = Less(next, end)", "seen = Identity(v)"];
    let body = body("i go v", &nodes, &format!("more next{scanned}"));
    let repeat = node(&format!("{} = Loop(limit, starts, x)", outputs.replace(' ', ", ")));
    let inputs = [port("x", FLOAT, ""), port("end", FLOAT, ""), port("limit", INT64, "")];
    load(model(
        17,
        graph(&inputs, &[node("starts = Less(x, end)"), repeat.with_graph("body", body)], outputs),
    ))
}

#[test]
fn a_conditional_loop_is_compiled_once_and_survives_a_save() -> Result<()> {
    let (model, folder) = (doubling("y")?, tempfile::tempdir().unwrap());
    model.graph(&Shapes::new())?.save_onnx(folder.path().join("saved.onnx"), &[])?;
    let (saved, scanning) = (Model::load(folder.path().join("saved.onnx"))?, doubling("y all")?);
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    for (end, limit) in [(100.0, i64::MAX), (100.0, 2), (1.0, 9), (100.0, 0), (100.0, -1), (4.0, 9)]
    {
        let seen = std::iter::successors(Some(3.0), |x| Some(x * 2.0)).take_while(|&x| x < end);
        let seen = Vec::from_iter(seen.take(limit.max(0) as usize));
        let y = floats(&[], &[seen.last().map_or(3.0, |last| last * 2.0)]);
        let (x, end, limit) = (floats(&[], &[3.0]), floats(&[], &[end]), ints(&[], &[limit]));
        let inputs = [("x", &x), ("end", &end), ("limit", &limit)];
        assert_eq!(runner.run(&inputs)?["y"], y);
        expect(&model, &inputs, &[("y", &y)]);
        expect(&saved, &inputs, &[("y", &y)]);
        expect(&scanning, &inputs, &[("y", &y), ("all", &floats(&[seen.len()], &seen))]);
    }
    assert_eq!(runner.compilations(), 1);
    Ok(())
}

#[test]
fn a_loop_that_never_ends_is_cancelled_or_refused() -> Result<()> {
    let (zero, one, limit) = (floats(&[], &[0.0]), floats(&[], &[1.0]), ints(&[], &[i64::MAX]));
    let (endless, ending) = (
        [("x", &zero), ("end", &one), ("limit", &limit)],
        [("x", &one), ("end", &one), ("limit", &limit)],
    );
    let on_100th_ask = || {
        let mut asked = 1..;
        move || asked.next() == Some(100)
    };
    let model = doubling("y")?;
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    assert!(matches!(runner.prepare(&endless)?.run_until(on_100th_ask()), Err(Error::Cancelled)));
    assert_eq!(runner.run(&[("x", &floats(&[], &[0.25])), endless[1], endless[2]])?["y"], one);
    let mut session = Session::new(&model.graph(&Shapes::new())?, &SessionOptions::new())?;
    session.cancel_when(on_100th_ask());
    assert!(matches!(session.run(&endless), Err(Error::Cancelled)));
    assert_eq!(session.run(&ending)?["y"], one);

    let error = Runner::new(&doubling("y all")?, &RunnerOptions::new())?.run(&endless).unwrap_err();
    assert!(error.to_string().contains("which is the limit; check its condition"), "{error}");
    Ok(())
}

#[test]
fn a_loop_whose_shapes_change_is_unrolled() -> Result<()> {
    // The list grows by its own sum until that reaches `end`.
    let nodes = ["sum = ReduceSum(list)", "longer = Concat(list, sum)", "more = Less(sum, end)"];
    let nodes =
        nodes.map(|it| if it.contains("Concat") { node(it).with_int("axis", 0) } else { node(it) });
    let inputs = ["i", "go", "list"].map(|name| Proto::default().bytes(1, name));
    let repeat =
        node("y, sums = Loop(, , x)").with_graph("body", graph(&inputs, &nodes, "more longer sum"));
    let model = load(model(
        17,
        graph(&[port("x", FLOAT, "n"), port("end", FLOAT, "")], &[repeat], "y sums"),
    ))?;
    let (y, sums) = (floats(&[5], &[1.0, 2.0, 3.0, 6.0, 12.0]), floats(&[3, 1], &[3.0, 6.0, 12.0]));
    let (x, end) = (floats(&[2], &[1.0, 2.0]), floats(&[], &[10.0]));
    expect(&model, &[("x", &x), ("end", &end)], &[("y", &y), ("sums", &sums)]);
    Ok(())
}

#[test]
fn a_scan_follows_its_axes_and_directions() -> Result<()> {
    let scan = node("total, sums, rows = Scan(start, x, x)")
        .with_graph("body", body("sum a b", &["next = Add(sum, a)"], "next next b"))
        .with_int("num_scan_inputs", 2)
        .with_ints("scan_input_axes", &[1, -1])
        .with_ints("scan_input_directions", &[1, 0])
        .with_ints("scan_output_axes", &[-1, 0])
        .with_ints("scan_output_directions", &[1, 0]);
    let main = graph(&[port("x", INT64, "2 n")], &[scan], "total sums rows");
    let model = load(model(16, main.initialised("start", &ints(&[2], &[0, 100]))))?;
    let check = |x: Array, [total, sums, rows]: [Array; 3]| {
        expect(&model, &[("x", &x)], &[("total", &total), ("sums", &sums), ("rows", &rows)]);
    };
    let sums = ints(&[2, 3], &[6, 5, 3, 115, 111, 106]);
    check(
        ints(&[2, 3], &[1, 2, 3, 4, 5, 6]),
        [ints(&[2], &[6, 115]), sums, ints(&[3, 2], &[1, 4, 2, 5, 3, 6])],
    );
    check(ints(&[2, 0], &[]), [ints(&[2], &[0, 100]), ints(&[2, 0], &[]), ints(&[0, 2], &[])]);
    Ok(())
}
