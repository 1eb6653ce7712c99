//! The built-in operators, from tables with a model of one node on each line.

mod case;
mod dropout;
mod gradients;
mod images;
mod random;

use case::{Case, rows};
use ir::{Array, Graph, Model, Result, Session};

use crate::support::each_target;

impl Case {
    fn graph(&self) -> Result<Graph> {
        let inputs = self.inputs();
        super::graph_for(&super::load(self.model(&inputs))?, &inputs)
    }

    fn constant_graph(&self) -> Result<Graph> {
        super::graph_for(&super::load(self.constant_model())?, &[])
    }
}

/// Runs `check` on every row, and then fails with all that went wrong.
#[track_caller]
fn check_rows(table: &str, check: impl Fn(&Case) -> Result<()>) {
    let failure = |row| check(&Case::parse(row)).err().map(|error| format!("{row}\n    {error}"));
    let failures = Vec::from_iter(rows(table).filter_map(failure));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn compare(how: &str, got: &Array, expected: &Array, tolerance: f64) -> Result<()> {
    let close = |(x, y): (f64, f64)| {
        x == y || x.is_nan() && y.is_nan() || (x - y).abs() / y.abs().max(1.0) <= tolerance
    };
    let alike = (got.dtype(), got.shape()) == (expected.dtype(), expected.shape());
    let is_float = got.dtype().is_float();
    if got == expected
        || alike && is_float && got.to_f64().into_iter().zip(expected.to_f64()).all(close)
    {
        return Ok(());
    }
    let show = |x: &Array| format!("{}{:?} {:?}", x.dtype(), x.shape(), x.to_f64());
    Err(ir::Error::invalid(format_args!("{how}: {}, not {}", show(got), show(expected))))
}

#[test]
fn each_version_has_its_meaning_when_run_folded_or_written_out() {
    let folder = tempfile::tempdir().unwrap();
    let (path, [host, tiles]) = (folder.path().join("written.onnx"), each_target());
    check_rows(include_str!("meanings.txt"), |case| {
        let (inputs, graph) = (case.inputs(), case.graph()?);
        let mut ways = vec![
            ("as constants", case.constant_graph()?, &host, &[][..]),
            ("on the host", graph.clone(), &host, &inputs),
            ("on tiles", graph.clone(), &tiles, &inputs),
        ];
        // Files are written for opset 23.
        if case.opset <= 23 {
            graph.save_onnx(&path, &[])?;
            ways.push((
                "written out",
                super::graph_for(&Model::load(&path)?, &inputs)?,
                &host,
                &inputs,
            ));
        }
        for (how, graph, options, inputs) in ways {
            let outputs = Session::new(&graph, options)?.run(inputs)?;
            for ((_, got), expected) in outputs.iter().zip(&case.outputs) {
                compare(how, got, expected, if got.dtype().size() == 2 { 1e-3 } else { 1e-5 })?;
            }
        }
        Ok(())
    });
}

#[test]
fn bad_nodes_are_refused() {
    let [host, _] = each_target();
    let refusal = |row| {
        let case = Case::parse(row);
        let run = case.graph().and_then(|graph| Session::new(&graph, &host)?.run(&case.inputs()));
        format!("{row}\n    {}", run.expect_err(row))
    };
    let refusals = Vec::from_iter(rows(include_str!("refusals.txt")).map(refusal));
    insta::assert_snapshot!(refusals.join("\n"));
}
