//! Every gradient, against central differences, in `f64` wherever the operator takes that.

use ir::onnx::Shapes;
use ir::{
    Array, BinaryOp, Builder, DType, Graph, Model, NamedArrays, ReduceOp, Result, Session, UnaryOp,
    Update, Value,
};

use super::case::{Case, tensor};
use super::{check_rows, compare, rows};
use crate::onnx::wire;
use crate::support::each_target;

const TABLE: &str = include_str!("gradients.txt");
const TABLE_IN_F32: &str = include_str!("gradients_in_f32.txt");

/// A power of two, so that a cast to `f32` can keep it.
const STEP: f64 = 1.0 / (1 << 18) as f64;

/// Adds the outputs `loss`, a weighted sum of the float outputs, and `gradN` for each input of type
/// `dtype`. Also gives those numbers.
fn differentiate(
    graph: Graph,
    inputs: &[(&str, &Array)],
    dtype: DType,
) -> Result<(Graph, Vec<usize>)> {
    let floats = graph.outputs().filter(|output| output.1.dtype().is_float());
    let outputs = floats.map(|(name, _)| graph.value(name)).collect::<Result<Vec<_>>>()?;
    let varied = Vec::from_iter((0..inputs.len()).filter(|&i| inputs[i].1.dtype() == dtype));
    let of = varied.iter().map(|&i| graph.value(inputs[i].0)).collect::<Result<Vec<_>>>()?;
    assert!(!outputs.is_empty() && !of.is_empty(), "there is nothing to differentiate");

    let mut b = Builder::from_graph(graph);
    let mut loss = b.scalar(DType::F64, 0)?;
    for (index, y) in outputs.into_iter().enumerate() {
        let (len, y) = (b.info(y)?.len(), b.cast(y, DType::F64)?);
        let weights = b.constant(tensor(&format!("[{len}]"), 100 + index as u64))?;
        let terms = b.reshape(y, [len]).and_then(|y| b.mul(y, weights))?;
        loss = b.reduce(ReduceOp::Add, terms, [0]).and_then(|sum| b.add(loss, sum))?;
    }
    b.output("loss", loss)?;
    for (grad, &i) in b.gradients(loss, &of)?.into_iter().zip(&varied) {
        let zeros = b.constant(Array::zeros(dtype, inputs[i].1.shape())?)?;
        b.output(&format!("grad{i}"), grad.unwrap_or(zeros))?;
    }
    Ok((b.finish()?, varied))
}

fn check(graph: Graph, inputs: &[(&str, &Array)]) -> Result<NamedArrays> {
    check_in(DType::F64, [STEP, 1e-7], graph, inputs)
}

fn check_in(
    dtype: DType,
    [step, tolerance]: [f64; 2],
    graph: Graph,
    inputs: &[(&str, &Array)],
) -> Result<NamedArrays> {
    let (graph, varied) = differentiate(graph, inputs, dtype)?;
    let [host, tiles] = each_target().map(|options| Session::new(&graph, &options));
    let mut host = host?;
    let results = [("on the host", host.run(inputs)?), ("on tiles", tiles?.run(inputs)?)];

    for i in varied {
        let (name, x) = inputs[i];
        let mut loss_at = |element: usize, step: f64| -> Result<f64> {
            let (mut moved, mut inputs) = (x.convert(DType::F64)?, inputs.to_vec());
            moved.as_mut_slice::<f64>()?[element] += step;
            let moved = moved.convert(dtype)?;
            inputs[i].1 = &moved;
            Ok(host.run(&inputs)?["loss"].to_f64()[0])
        };
        let slopes =
            (0..x.len()).map(|at| Ok((loss_at(at, step)? - loss_at(at, -step)?) / (2.0 * step)));
        let slopes = Array::from_vec(x.shape(), slopes.collect::<Result<Vec<f64>>>()?)?;
        assert!(slopes.to_f64().iter().all(|slope| slope.is_finite()), "{name} leaves the domain");
        for (how, outputs) in &results {
            let grad = outputs[&*format!("grad{i}")].convert(DType::F64)?;
            compare(&format!("{name} {how}"), &grad, &slopes, tolerance)?;
        }
    }
    Ok(results[0].1.clone())
}

#[track_caller]
fn check_built(
    what: impl std::fmt::Debug,
    operands: &[&str],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) {
    let arrays = Vec::from_iter(operands.iter().zip(0..).map(|(text, seed)| tensor(text, seed)));
    let (mut b, inputs) =
        (Builder::new(), Vec::from_iter(["x", "y", "z"].into_iter().zip(&arrays)));
    let values = inputs.iter().map(|(name, x)| b.input(name, x.dtype(), x.shape()).unwrap());
    let values = Vec::from_iter(values);
    build(&mut b, &values).and_then(|result| b.output("result", result)).unwrap();
    check(b.finish().unwrap(), &inputs).unwrap_or_else(|error| panic!("{what:?}: {error}"));
}

#[test]
fn onnx_operators_in_double_and_in_half() {
    let [host, _] = each_target();
    check_rows(TABLE, |case| {
        let (exact, half) = (check(case.graph()?, &case.inputs())?, case.with_floats(DType::F16)?);
        let (graph, varied) = differentiate(half.graph()?, &half.inputs(), DType::F16)?;
        let rounded = Session::new(&graph, &host)?.run(&half.inputs())?;
        varied.iter().map(|i| format!("grad{i}")).try_for_each(|name| {
            compare("in half", &rounded[&*name], &exact[&*name].convert(DType::F16)?, 2e-2)
        })
    });
}

#[test]
fn windows_in_single_precision() {
    check_rows(TABLE_IN_F32, |case| {
        let case = case.with_floats(DType::F32)?;
        check_in(DType::F32, [1.0 / 256.0, 1e-3], case.graph()?, &case.inputs()).map(drop)
    });
}

#[test]
fn loops_that_carry_and_scan() -> Result<()> {
    const DOUBLE: i64 = 11;
    let body = |inputs: &str, first: &str, outputs| {
        let inputs =
            Vec::from_iter(inputs.split(' ').map(|name| wire::Proto::default().bytes(1, name)));
        wire::graph(
            &inputs,
            &[first, "p = Mul(state, row)", "next = Sin(p)"].map(wire::node),
            outputs,
        )
    };
    let counted = body("i go state", "row = Gather(x, i)", "go next p");
    let scanning = body("state part", "row = Neg(part)", "next p");
    for node in [
        wire::node("y, all = Loop(n, , s)").with_graph("body", counted),
        wire::node("y, all = Scan(s, x)")
            .with_graph("body", scanning)
            .with_int("num_scan_inputs", 1),
    ] {
        let inputs = [wire::port("x", DOUBLE, "3 2"), wire::port("s", DOUBLE, "2")];
        let main = wire::graph(&inputs, &[node], "y all")
            .initialised("n", &Array::from_slice(&[], &[3i64])?);
        let graph = Model::from_bytes(wire::model(17, main))?.graph(&Shapes::new())?;
        check(graph, &[("x", &tensor("[3 2]", 0)), ("s", &tensor("[2]", 1))])?;
    }
    Ok(())
}

/// These two work only together, and a row of the table has one node.
#[test]
fn a_part_of_a_split_sequence() -> Result<()> {
    const DOUBLE: i64 = 11;
    let nodes = ["parts = SplitToSequence(x, n)", "y = SequenceAt(parts, n)"].map(wire::node);
    let main = wire::graph(&[wire::port("x", DOUBLE, "7 2")], &nodes, "y");
    let model = Model::from_bytes(wire::model(
        17,
        main.initialised("n", &Array::from_slice(&[], &[2i64])?),
    ))?;
    check(model.graph(&Shapes::new())?, &[("x", &tensor("[7 2]", 0))]).map(drop)
}

#[test]
fn every_differentiable_declaration_has_a_row() {
    let mut tested =
        Vec::from_iter(rows(TABLE).chain(rows(TABLE_IN_F32)).map(|row| Case::parse(row).operator));
    tested.extend(["SplitToSequence", "SequenceAt", "Loop", "Scan"].map(Into::into));
    // A unit test keeps this page in step with the declarations.
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let page = std::fs::read_to_string(page).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| operator | opsets |"));
    let cells = table.map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    let mut declared =
        Vec::from_iter(cells.filter(|cells| cells[3] == "yes").map(|cells| cells[1]));
    assert!(tested.iter().all(|name| declared.contains(&&**name)), "a row is not differentiable");
    declared.retain(|name| !tested.iter().any(|row| row == name));
    assert!(declared.is_empty(), "gradients.txt needs rows for {declared:?}");
}

#[test]
fn every_opcode_on_floats() {
    for &op in UnaryOp::ALL.iter().filter(|op| op.result_type(DType::F64) == Ok(DType::F64)) {
        let domain = match op {
            UnaryOp::Acosh => "[6]1.2..3",
            UnaryOp::Sqrt | UnaryOp::Rsqrt | UnaryOp::Log => "[6]0.2..3",
            UnaryOp::Asin | UnaryOp::Acos | UnaryOp::Atanh | UnaryOp::Log1p => "[6]-0.9..0.9",
            _ => "[6]-4..4",
        };
        check_built(op, &[domain], |b, x| b.unary(op, x[0]));
    }
    for &op in BinaryOp::ALL.iter().filter(|op| op.result_type(DType::F64) == Ok(DType::F64)) {
        check_built(op, &["[2 3]0.5..3", "[3]0.5..3"], |b, x| b.binary(op, x[0], x[1]));
    }
}

#[test]
fn scatters_along_an_inner_dimension_with_repeats() {
    for update in [Update::Replace, Update::Add, Update::Mul, Update::Max, Update::Min] {
        let operands = ["[2 3 2]", "{2 0 -1}", "[2 3 2]"];
        check_built(update, &operands, |b, x| b.scatter(update, x[0], x[1], x[2], 1));
    }
}
