//! From a model to a graph: names, functions, branches, inputs and declarations.

use std::path::Path;

use formats::Bool;
use ir::onnx::{Dim, LoadOptions, Operator, Shapes};
use ir::{Array, DType, Model};

use super::wire::{BOOL, FLOAT, INT64, Proto, attribute, function, graph, model, node, port};
use super::{expect, graph_for, ints, load, messages};
use crate::support::floats;

fn flag(value: bool) -> Array {
    Array::from_vec(&[], vec![Bool::from(value)]).unwrap()
}

fn branches(text: &str, then: &[Proto], otherwise: &[Proto]) -> Proto {
    let branching = node(text).with_graph("then_branch", graph(&[], then, "t"));
    branching.with_graph("else_branch", graph(&[], otherwise, "t"))
}

#[test]
fn one_model_makes_graphs_of_many_shapes_on_many_threads() {
    let nodes = [node("y = Add(p, half)"), node("p = MatMul(x, w)")];
    let main = graph(&[port("x", FLOAT, "rows 2")], &nodes, "y")
        .initialised("w", &floats(&[2, 1], &[1.0, 10.0]))
        .initialised("half", &floats(&[], &[0.5]));
    let model = load(model(13, main)).unwrap();
    assert_eq!(model.inputs()[0].dims().unwrap(), [Dim::Named("rows".into()), Dim::Fixed(2)]);
    assert_eq!(Vec::from_iter(model.weights().map(|weight| weight.0)), ["w"]);
    insta::assert_snapshot!(model.graph(&Shapes::new().dim("rows", 3)).unwrap());
    std::thread::scope(|scope| {
        for (rows, model) in [0, 1, 5].map(|rows| (rows, model.clone())) {
            let x = floats(&[rows, 2], &[1.0, 2.0].repeat(rows));
            let y = floats(&[rows, 1], &vec![21.5; rows]);
            scope.spawn(move || expect(&model, &[("x", &x)], &[("y", &y)]));
        }
    });
}

#[test]
fn a_long_chain_in_reverse_order_needs_no_deep_stack() {
    const LENGTH: usize = 20_000;
    let nodes =
        Vec::from_iter((0..LENGTH).rev().map(|i| node(&format!("v{} = Relu(v{i})", i + 1))));
    let model = load(model(14, graph(&[port("v0", FLOAT, "1")], &nodes, &format!("v{LENGTH}"))));
    assert_eq!(model.unwrap().graph(&Shapes::new()).unwrap().node_count(), LENGTH);
}

#[test]
fn functions_are_inlined_with_their_attributes_and_omitted_inputs() {
    let from_call = |name, kind, of| attribute(name, kind).bytes(21, of);
    let amount = node("k = Constant()").bytes(5, from_call("value_float", 1, "by"));
    let shift = function("Shift", "x unused", &[node("y = Add(x, k)"), amount], "y x")
        .bytes(11, attribute("by", 1).float(2, 100.0));
    let inner = node("y = Shift(x)").in_domain("local").bytes(5, from_call("by", 1, "step"));
    let outer = function("Outer", "x", &[inner], "y").bytes(6, "step");
    let nodes = [
        node("a, same = Shift(x, )").in_domain("local").with_float("by", 2.0),
        node("b = Outer(a)").in_domain("local").with_float("step", 30.0),
        node("c = Outer(b)").in_domain("local"),
    ];
    let main = graph(&[port("x", FLOAT, "1")], &nodes, "c same");
    let model = load(model(13, main).each(25, [outer, shift])).unwrap();
    assert_eq!(Vec::from_iter(model.operators()), [("Add", 3), ("Constant", 3)]);
    let x = floats(&[1], &[1.0]);
    expect(&model, &[("x", &x)], &[("c", &floats(&[1], &[133.0])), ("same", &x)]);
}

#[test]
fn branches_see_outer_names_and_choose_at_run_time() {
    let inner = branches("t = If(d)", &[node("t = Add(late, w)")], &[node("t = Relu(late)")]);
    let nodes =
        [branches("y = If(c)", &[inner], &[node("t = Add(x, w)")]), node("late = Add(x, x)")];
    let inputs = [port("x", FLOAT, "2"), port("c", BOOL, ""), port("d", BOOL, "")];
    let main = graph(&inputs, &nodes, "y").initialised("w", &floats(&[2], &[10.0, 20.0]));
    let graph = load(model(16, main)).unwrap().graph(&Shapes::new()).unwrap();
    let x = floats(&[2], &[1.0, -2.0]);
    for (c, d, y) in [(true, true, [12., 16.]), (true, false, [2., 0.]), (false, true, [11., 18.])]
    {
        let inputs = [("x", &x), ("c", &flag(c)), ("d", &flag(d))];
        for outputs in crate::support::run_on_each_target(&graph, &inputs) {
            assert_eq!(outputs["y"], floats(&[2], &y));
        }
    }
}

#[test]
fn branches_of_different_shapes_specialise_on_the_condition() {
    let choice = branches("y = If(c)", &[node("t = Relu(x)")], &[node("t = MatMul(x, x)")]);
    let main = graph(&[port("x", FLOAT, "2"), port("c", BOOL, "")], &[choice], "y");
    let (model, x) = (load(model(16, main)).unwrap(), floats(&[2], &[1.0, -2.0]));
    expect(&model, &[("x", &x), ("c", &flag(true))], &[("y", &floats(&[2], &[1.0, 0.0]))]);
    expect(&model, &[("x", &x), ("c", &flag(false))], &[("y", &floats(&[], &[5.0]))]);
    let error = model.graph(&Shapes::new()).unwrap_err().to_string();
    assert!(error.contains("depends on the values of input `c`"), "{error}");
}

/// Keeps as many elements as its second input says.
const TAKE: Operator = Operator::new("Take", 1, |r| {
    let ([x, _], count) = (r.inputs()?, r.float(1)? as usize);
    let start = r.attribute_or("start", 0usize)?;
    r.slice(x, 0, start..start + count)
})
.domain("com.example");

#[test]
fn an_own_operator_may_need_the_values_of_inputs_and_weights() {
    let nodes = [
        node("count = Add(n, more)"),
        node("part = Take(x, count)").in_domain("com.example").with_int("start", 1),
        node("y = Add(part, w)"),
    ];
    let main = graph(&[port("x", FLOAT, "4"), port("n", FLOAT, "1")], &nodes, "y n")
        .initialised("more", &floats(&[1], &[1.0]))
        .initialised("w", &floats(&[1], &[10.0]));
    let model =
        Model::from_bytes_with(model(13, main), &LoadOptions::new().operator(TAKE)).unwrap();
    let x = floats(&[4], &[0.0, 1.0, 2.0, 3.0]);
    for (n, y) in [(0.0, &[11.0][..]), (2.0, &[11.0, 12.0, 13.0])] {
        let n = floats(&[1], &[n]);
        expect(&model, &[("x", &x), ("n", &n)], &[("y", &floats(&[y.len()], y)), ("n", &n)]);
        // Only the input that decides a shape needs values, and only the other weight remains one.
        let graph = model.graph(&Shapes::new().array("n", &n)).unwrap();
        assert_eq!(Vec::from_iter(graph.weights().map(|weight| weight.0)), ["w"]);
    }
}

#[test]
fn inputs_are_converted_or_told_against_what_the_model_wants() {
    let inputs = [port("a", INT64, "batch 2"), port("b", INT64, "batch 2"), port("x", 3, "?")];
    let nodes = [node("y = Add(a, b)"), node("z = Identity(x)")];
    let model = load(model(14, graph(&inputs, &nodes, "y z"))).unwrap();
    let runner = ir::Runner::new(&model, &ir::RunnerOptions::new()).unwrap();
    let (a, x) = (ints(&[2, 2], &[1, 2, 3, 4]), ints(&[1], &[5]));
    let narrow = a.convert(DType::I32).unwrap();
    let outputs = runner.run(&[("x", &x), ("b", &narrow), ("a", &a)]).unwrap();
    assert_eq!(outputs["y"], ints(&[2, 2], &[2, 4, 6, 8]));
    assert_eq!(outputs["z"], x.convert(DType::I8).unwrap());

    let arrange = |inputs: &[_]| runner.run(inputs).map(drop);
    let graph = |shapes| model.graph(&shapes).map(drop);
    let results = [
        arrange(&[("a", &a), ("x", &x)]),
        arrange(&[("a", &a), ("a", &a)]),
        arrange(&[("A", &a)]),
        arrange(&[("a", &x)]),
        arrange(&[("a", &ints(&[1, 3], &[0; 3]))]),
        arrange(&[("a", &floats(&[1, 2], &[0.0; 2]))]),
        arrange(&[("x", &ints(&[1], &[300]))]),
        graph_for(&model, &[("a", &a), ("b", &ints(&[3, 2], &[0; 6])), ("x", &x)]).map(drop),
        graph(Shapes::new().shape("x", [1])),
        graph(Shapes::new().dim("batch", 1)),
        graph(Shapes::new().dim("bath", 1)),
    ];
    insta::assert_snapshot!(messages(results, Path::new("none")));
}

#[test]
fn unsupported_operators_are_listed_together_and_can_still_be_described() {
    let mut nodes = Vec::from_iter((0..6).map(|i| node(&format!("c{i} = DeformConv(x)"))));
    nodes.push(node("f = Fused(x)").in_domain("com.example").named("block/fused"));
    nodes.push(node("s = Add(x, x)").named("too_old"));
    nodes.push(branches(
        "y = If(x)",
        &[node("t = LSTM(x)").named("inner")],
        &[node("t = Relu(x)")],
    ));
    let bytes = model(6, graph(&[port("x", FLOAT, "1")], &nodes, "y"));
    let error = load(bytes.clone()).unwrap_err().to_string();
    insta::assert_snapshot!(error);
    let model = Model::from_bytes_with(bytes, &LoadOptions::new().allow_unsupported(true)).unwrap();
    assert_eq!(model.unsupported()[0].nodes.len(), 6);
    assert_eq!(model.graph(&Shapes::new()).unwrap_err().to_string(), error);
}

#[test]
fn ill_formed_models_are_explained_by_node() {
    let main = |nodes: &[Proto]| model(13, graph(&[port("x", FLOAT, "2 3")], nodes, "y"));
    let call = |text: &str| node(text).in_domain("local");
    let doubling = (0..30).map(|i| {
        let [first, second] =
            ["t = F{}(x)", "y = F{}(t)"].map(|t| t.replace("{}", &format!("{}", i + 1)));
        function(&format!("F{i}"), "x", &[call(&first), call(&second)], "y")
    });
    let chain = (0..40)
        .map(|i| function(&format!("F{i}"), "x", &[call(&format!("y = F{}(x)", i + 1))], "y"));
    let relu = || function("F", "x", &[node("y = Relu(x)")], "y");
    let models = [
        main(&[node("y = Relu(z)").named("first"), node("z = Relu(y)").named("second")]),
        main(&[node("y = Relu(z)")]),
        main(&[node("z = Relu(x)")]),
        main(&[node("y = Relu(x)"), node("y = Relu(x)").named("again")]),
        main(&[node("y = Relu(x)").with_int("alpha", 1)]),
        main(&[node("y = Relu(x, x)")]),
        main(&[node("y, z = Relu(x)")]),
        main(&[node("y = Add(x, )")]),
        main(&[node("y = MatMul(x, x)").named("product")]),
        main(&[node("y = Constant()").with_float("value_int", 1.0)]),
        main(&[node("y = Constant()").with_int("value_int", 1).with_int("value_int", 1)]),
        main(&[node("y = Constant()").with_string("value_string", "text")]),
        main(&[call("y = F(x)")]).bytes(25, function("F", "x", &[call("y = F(x)")], "y")),
        main(&[call("y = F(x)").with_int("n", 1)]).bytes(25, relu()),
        main(&[call("y = F(x, x)")]).bytes(25, relu()),
        main(&[call("y = F0(x)")]).each(25, doubling),
        main(&[call("y = F0(x)")]).each(25, chain),
        model(99, graph(&[port("x", FLOAT, "1")], &[node("y = MatMul(x, x)")], "y")),
        model(13, graph(&[port("y", FLOAT, &"1 ".repeat(65))], &[], "y")),
    ];
    let results = models.map(|bytes| load(bytes)?.graph(&Shapes::new()));
    insta::assert_snapshot!(messages(results, Path::new("none")));
}
