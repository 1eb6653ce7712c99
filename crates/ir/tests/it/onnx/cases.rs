//! Behaviours that runtimes have got wrong.

use super::wire::{FLOAT, INT64, graph, model, node, port};
use super::{expect, ints, load, run};
use crate::support::floats;

fn counting(shape: &[usize]) -> ir::Array {
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(|i: usize| i as f32)))
}

fn with_lists(graph: super::Proto, lists: &[(&str, &[i64])]) -> super::Proto {
    lists
        .iter()
        .fold(graph, |graph, (name, list)| graph.initialised(name, &ints(&[list.len()], list)))
}

#[test]
fn slices_take_negative_steps_and_extreme_bounds() {
    let nodes = [
        node("reversed = Slice(x, max, min, last, back)"),
        node("again = Slice(reversed, max, min, last, back)"),
        node("strided = Slice(x, last, min, last, back_two)"),
        node("empty = Slice(x, min, last, last, back)"),
        // As in onnxruntime, the greatest end means the far end, whichever way the slice runs.
        node("first = Slice(x, min, max, last, back)"),
    ];
    let main = graph(&[port("x", FLOAT, "2 3")], &nodes, "reversed again strided empty first");
    let lists: [(_, &[_]); 5] = [
        ("max", &[i64::MAX]),
        ("min", &[i64::MIN]),
        ("last", &[-1]),
        ("back", &[-1]),
        ("back_two", &[-2]),
    ];
    let x = counting(&[2, 3]);
    let expected = [
        ("reversed", &floats(&[2, 3], &[2.0, 1.0, 0.0, 5.0, 4.0, 3.0])),
        ("again", &x),
        ("strided", &floats(&[2, 2], &[2.0, 0.0, 5.0, 3.0])),
        ("empty", &floats(&[2, 0], &[])),
        ("first", &floats(&[2, 1], &[0.0, 3.0])),
    ];
    expect(&load(model(13, with_lists(main, &lists))).unwrap(), &[("x", &x)], &expected);
}

#[test]
fn reshapes_copy_zeros_and_infer_minus_one() {
    let nodes = [
        node("t = Transpose(x)").with_ints("perm", &[1, 0, 2]),
        node("copied = Reshape(t, keep_first)"),
        node("zero = Reshape(nothing, three_by_zero)").with_int("allowzero", 1),
        node("scalar = Reshape(one, no_dims)"),
    ];
    let inputs =
        [port("x", FLOAT, "2 3 1"), port("nothing", FLOAT, "0 2"), port("one", FLOAT, "1 1")];
    let lists: [(_, &[_]); 3] =
        [("keep_first", &[0, -1]), ("three_by_zero", &[3, 0]), ("no_dims", &[])];
    let model = load(model(14, with_lists(graph(&inputs, &nodes, "copied zero scalar"), &lists)));
    let (x, nothing, one) = (counting(&[2, 3, 1]), counting(&[0, 2]), floats(&[1, 1], &[7.0]));
    let expected = [
        ("copied", &floats(&[3, 2], &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0])),
        ("zero", &floats(&[3, 0], &[])),
        ("scalar", &floats(&[], &[7.0])),
    ];
    expect(&model.unwrap(), &[("x", &x), ("nothing", &nothing), ("one", &one)], &expected);
}

#[test]
fn a_vector_multiplies_on_either_side() {
    let nodes =
        [node("left = MatMul(v, m)"), node("right = MatMul(m, v)"), node("dot = MatMul(v, v)")];
    let main = graph(&[port("v", FLOAT, "2"), port("m", FLOAT, "2 2 2")], &nodes, "left right dot");
    let expected = [
        ("left", &floats(&[2, 2], &[20.0, 31.0, 64.0, 75.0])),
        ("right", &floats(&[2, 2], &[10.0, 32.0, 54.0, 76.0])),
        ("dot", &floats(&[], &[101.0])),
    ];
    let inputs = [("v", &floats(&[2], &[1.0, 10.0])), ("m", &counting(&[2, 2, 2]))];
    expect(&load(model(13, main)).unwrap(), &inputs, &expected);
}

#[test]
fn old_models_list_their_weights_as_inputs() {
    let nodes = [
        node("part = Slice(x)").with_ints("starts", &[1]).with_ints("ends", &[3]),
        node("row = Unsqueeze(part)").with_ints("axes", &[0]),
        node("y = Gemm(row, w, b)")
            .with_float("alpha", 2.0)
            .with_float("beta", 0.5)
            .with_int("transB", 1),
    ];
    let inputs = [port("w", FLOAT, "3 2"), port("x", FLOAT, "4"), port("b", FLOAT, "3")];
    let main = graph(&inputs, &nodes, "y").initialised("w", &counting(&[3, 2]));
    let model = load(model(8, main.initialised("b", &counting(&[3])))).unwrap();
    assert_eq!(Vec::from_iter(model.inputs().iter().map(|port| port.name())), ["x"]);
    expect(&model, &[("x", &counting(&[4]))], &[("y", &floats(&[1, 3], &[4.0, 16.5, 29.0]))]);
}

#[test]
fn outputs_may_be_inputs_constants_or_each_other() {
    let nodes = [node("sum = Add(x, k)"), node("copy = Identity(sum)")];
    let (k, w) = (ints(&[1], &[1 << 40]), floats(&[1], &[0.5]));
    let main = graph(&[port("x", INT64, "1")], &nodes, "x k w sum copy sum");
    let model = load(model(13, main.initialised("k", &k).initialised("w", &w))).unwrap();
    assert_eq!(model.outputs().len(), 6);
    for value in [3, -(1 << 50)] {
        let (x, sum) = (ints(&[1], &[value]), ints(&[1], &[value + (1 << 40)]));
        let expected = [("x", &x), ("k", &k), ("w", &w), ("sum", &sum), ("copy", &sum)];
        expect(&model, &[("x", &x)], &expected);
    }
}

#[test]
fn nodes_may_be_unsorted_and_skip_inputs() {
    let nodes = [
        node("y = Slice(clipped, one, max, , one)"),
        node("clipped = Clip(product, , top)"),
        node("product = Gemm(x, x, )"),
    ];
    let main =
        graph(&[port("x", FLOAT, "2 2")], &nodes, "y").initialised("top", &floats(&[], &[8.0]));
    let model = load(model(13, with_lists(main, &[("one", &[1]), ("max", &[i64::MAX])]))).unwrap();
    expect(&model, &[("x", &counting(&[2, 2]))], &[("y", &floats(&[1, 2], &[6.0, 8.0]))]);
}

#[test]
fn activations_saturate() {
    let nodes = [
        node("tanh = Tanh(x)"),
        node("sigmoid = Sigmoid(x)"),
        node("erf = Erf(x)"),
        node("gelu = Gelu(x)"),
        node("quick = Gelu(x)").with_string("approximate", "tanh"),
    ];
    let model =
        load(model(20, graph(&[port("x", FLOAT, "n")], &nodes, "tanh sigmoid erf gelu quick")));
    let x = Vec::from_iter([30.0, 100.0, 1e4, 1e13, 1e20, 1e30].into_iter().flat_map(|x| [x, -x]));
    let x = floats(&[x.len()], &x);
    for outputs in run(&model.unwrap(), &[("x", &x)]) {
        for (name, y) in outputs.iter() {
            for (x, y) in x.to_f64().into_iter().zip(y.to_f64()) {
                let limit = match name {
                    "tanh" | "erf" => x.signum(),
                    "sigmoid" => x.signum().max(0.0),
                    _ => x.max(0.0),
                };
                assert!((y - limit).abs() <= 1e-6 * limit.abs().max(1.0), "{name}({x}) = {y}");
            }
        }
    }
}

#[test]
fn shape_arithmetic_leaves_no_node_and_needs_no_values() {
    let nodes = [
        node("shape = Shape(x)"),
        node("rows = Gather(shape, zero)"),
        node("new = Concat(rows, two, rest)").with_int("axis", 0),
        node("y = Reshape(x, new)"),
    ];
    let main = graph(&[port("x", FLOAT, "n 6")], &nodes, "y");
    let model =
        load(model(13, with_lists(main, &[("zero", &[0]), ("two", &[2]), ("rest", &[-1])])));
    let graph = model.unwrap().graph(&ir::onnx::Shapes::new().dim("n", 5)).unwrap();
    assert_eq!(
        (graph.node_count(), graph.outputs().next().unwrap().1.shape()),
        (1, &[5, 2, 3][..])
    );
}
