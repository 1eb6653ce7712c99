//! Writing a builder's graph as ONNX. The conformance checks also run these in onnxruntime.

#[path = "../../../examples/export_onnx/graphs.rs"]
mod graphs;

use ir::onnx::{LoadOptions, Operator, Shapes, Wire, Writer};
use ir::{
    BinaryOp, Builder, DType, Expr, Graph, Model, Op, Result, Session, SessionOptions, Value,
};

use super::wire::{self, FLOAT, node, port};
use super::{expect, ints, load, messages};
use crate::support::floats;

fn round_trip(graph: &Graph, options: &LoadOptions) -> Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    graph.save_onnx(folder.path().join("m.onnx"), &[])?;
    Model::from_bytes_with(std::fs::read(folder.path().join("m.onnx")).unwrap(), options)
}

#[test]
fn graphs_come_back_with_the_same_weights_and_results() {
    for (name, build) in graphs::ALL {
        let (graph, inputs) = graphs::make(*build).unwrap();
        let again = round_trip(&graph, &LoadOptions::new()).unwrap().graph(&Shapes::new()).unwrap();
        assert!(graph.weights().map(|w| w.0).eq(again.weights().map(|w| w.0)), "{name}");
        assert!(graph.inputs().eq(again.inputs()) && graph.outputs().eq(again.outputs()), "{name}");
        let inputs = Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array)));
        let [before, after] = [graph, again].map(|graph| {
            Session::new(&graph, &SessionOptions::new()).unwrap().run(&inputs).unwrap()
        });
        for (output, expected) in before.iter() {
            for (a, e) in after[output].to_f64().into_iter().zip(expected.to_f64()) {
                assert!((a - e).abs() <= 1e-5 * (1.0 + e.abs()), "{name}, {output}: {a}, not {e}");
            }
        }
    }
}

#[test]
fn backward_and_strided_slices_survive() {
    let main = wire::graph(&[port("x", FLOAT, "5")], &[node("y = Slice(x, s, e, , step)")], "y");
    let x = floats(&[5], &[0.0, 1.0, 2.0, 3.0, 4.0]);
    for ([start, end, step], y) in
        [([4, -9, -2], &[4., 2., 0.][..]), ([3, 0, -1], &[3., 2., 1.]), ([1, 5, 3], &[1., 4.])]
    {
        let bounds = [("s", start), ("e", end), ("step", step)].into_iter();
        let main = bounds.fold(main.clone(), |g, (name, n)| g.initialised(name, &ints(&[1], &[n])));
        let graph = load(wire::model(13, main)).unwrap().graph(&Shapes::new()).unwrap();
        let model = round_trip(&graph, &LoadOptions::new()).unwrap();
        expect(&model, &[("x", &x)], &[("y", &floats(&[y.len()], y))]);
    }
}

#[derive(Debug)]
struct Times(f32);

impl Op for Times {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x.first()? * f64::from(self.0))
    }

    fn export(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let node = w.node("Times", &w.all_inputs()).domain("com.example", 2);
        Ok(vec![node.float("factor", self.0).output()])
    }
}

#[test]
fn an_own_operator_and_new_weights_are_written() {
    let mut b = Builder::new();
    let w = b.weight("w", floats(&[1], &[1.0])).unwrap();
    b.apply_one(Times(3.0), &[w]).and_then(|y| b.output("y", y)).unwrap();
    // No output needs it, so it does not matter that it cannot be written.
    b.binary(BinaryOp::Atan2, w, w).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    b.finish().unwrap().save_onnx(&path, &[("w", &floats(&[1], &[5.0]))]).unwrap();

    let times = Operator::new("Times", 2, |r| {
        let ([x], factor) = (r.inputs()?, r.attribute("factor")?);
        r.apply_one(Times(factor), &[x])
    });
    let model = Model::load_with(path, &LoadOptions::new().operator(times.domain("com.example")));
    expect(&model.unwrap(), &[], &[("y", &floats(&[1], &[15.0]))]);
}

#[test]
fn an_operator_that_onnx_lacks_is_named_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let save = |build: fn(&mut Builder, Value) -> Result<Value>| {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, [2])?;
        b.scope("part", |b| build(b, x)).and_then(|y| b.output("y", y))?;
        b.finish()?.save_onnx(folder.path().join("m.onnx"), &[])
    };
    let results = [
        save(|b, x| b.binary(BinaryOp::Atan2, x, x)),
        save(|b, x| Ok(b.softmax(x, 0).and_then(|y| b.gradients(y, &[x]))?[0].unwrap())),
    ];
    insta::assert_snapshot!(messages(results, folder.path()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn dropout_in_a_function_is_written_as_for_inference() -> Result<()> {
    let (mut b, x) = (Builder::new(), floats(&[2], &[1.0, 2.0]));
    let input = b.input("x", DType::F32, [2])?;
    let f = b.function("f", &[], |b, _| Ok(vec![b.dropout(input, 0.5)?]))?;
    b.call(&f, &[]).and_then(|y| b.output("y", y[0]))?;
    expect(&round_trip(&b.finish()?, &LoadOptions::new())?, &[("x", &x)], &[("y", &x)]);
    Ok(())
}
