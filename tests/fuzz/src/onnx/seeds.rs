//! Sound models: one for each row of the operators' tables, and some that use the rest of the format.

use anyhow::Result;
use ir::onnx::write_tensor;
use ir::{Array, DType};

use super::case::{self, Case};
use super::wire::{
    BOOL, FLOAT, INT64, Proto, attribute, function, graph, header, model, node, port, tensor,
};
use crate::{arrays, written};

const TABLES: [&str; 3] = [
    include_str!("../../../../crates/ir/tests/it/onnx/operators/meanings.txt"),
    include_str!("../../../../crates/ir/tests/it/onnx/operators/gradients.txt"),
    include_str!("seeds.txt"),
];

pub(super) fn models() -> Result<Vec<Vec<u8>>> {
    let mut models = Vec::new();
    for (number, row) in TABLES.into_iter().flat_map(case::rows).enumerate() {
        let floats = [DType::F32, DType::F16, DType::F32, DType::F64][number % 4];
        let case = Case::parse(row).with_floats(floats)?;
        // Damage to the file can reach the values that it holds, and the shapes of its inputs.
        let mut inputs = case.inputs();
        inputs.truncate(if number % 2 == 0 { 1 } else { usize::MAX });
        inputs.retain(|(name, array)| {
            *name == "x0" && !array.shape().is_empty()
                || array.dtype().is_float() && array.len() > 1
        });
        models.push(if number % 7 == 0 { case.constant_model() } else { case.model(&inputs) });
    }
    // The larger ones have more in them to damage, so they come up more often.
    for _ in 0..8 {
        models.extend([
            encoder(),
            functions_and_branches(),
            loops_and_sequences(),
            stored_forms()?,
        ]);
    }
    Ok(models.into_iter().map(|model| model.0).collect())
}

pub(super) fn tensors() -> Result<Vec<Vec<u8>>> {
    let raw = arrays::examples()?.map(|array| written(|path| write_tensor(path, &array)));
    let typed = [
        header("f", FLOAT, &[2]).float(4, 1.0).float(4, -2.0),
        header("i", INT64, &[1, 3]).ints(7, &[1, -2, 3]),
        header("b", BOOL, &[2]).ints(5, &[1, 0]),
        header("u", 12, &[]).ints(11, &[7]),
    ];
    raw.into_iter().chain(typed.map(|tensor| Ok(tensor.0))).collect()
}

/// Nodes, one on each line, with any attributes of one integer or a list after a `;`.
fn nodes(lines: &str) -> Vec<Proto> {
    let parse = |line: &str| {
        let (call, attributes) = line.split_once(';').unwrap_or((line, ""));
        let attributes = attributes.split_whitespace().filter_map(|it| it.split_once('='));
        attributes.fold(node(call), |node, (name, value)| match value.parse() {
            Ok(number) => node.with_int(name, number),
            Err(_) => node.with_ints(name, &Vec::from_iter(value.split(',').flat_map(str::parse))),
        })
    };
    case::rows(lines).map(parse).collect()
}

/// A transformer's layer, spelled out as exporters do, for the passes that recognise and pack one.
fn encoder() -> Proto {
    let nodes = nodes(
        "e = Gather(table, ids)
        shape = Shape(e); end=2
        split = Concat(shape, heads); axis=0
        q0 = MatMul(e, wq)
        k0 = MatMul(e, wk)
        q1 = Reshape(q0, split)
        k1 = Reshape(k0, split)
        v1 = Reshape(e, split)
        q = Transpose(q1); perm=0,2,1,3
        k = Transpose(k1); perm=0,2,3,1
        v = Transpose(v1); perm=0,2,1,3
        m0 = Unsqueeze(mask, axes)
        m1 = Cast(m0); to=1
        m2 = Sub(one, m1)
        m = Mul(m2, low)
        s0 = MatMul(q, k)
        s1 = Div(s0, root)
        s = Add(s1, m)
        p = Softmax(s); axis=-1
        c0 = MatMul(p, v)
        c1 = Transpose(c0); perm=0,2,1,3
        c = Reshape(c1, joined)
        r = Add(c, e)
        mean = ReduceMean(r); axes=-1,
        d = Sub(r, mean)
        d2 = Pow(d, two)
        var = ReduceMean(d2); axes=-1,
        ve = Add(var, tiny)
        sd = Sqrt(ve)
        n = Div(d, sd)
        h0 = MatMul(n, wq)
        h = Add(h0, bias)
        g0 = Div(h, root)
        g1 = Erf(g0)
        g2 = Add(g1, one)
        g3 = Mul(h, g2)
        y0 = Mul(g3, half)",
    );
    let inputs = ["ids", "mask"].map(|name| port(name, INT64, "batch sequence"));
    let mut graph = graph(&inputs, &nodes, "y0");
    for (name, text) in [
        ("table", "f32[3 4]"),
        ("wq", "f32[4 4]"),
        ("wk", "f32[4 4]"),
        ("bias", "f32[4]"),
        ("heads", "{2 2}"),
        ("joined", "{0 0 -1}"),
        ("axes", "{1 2}"),
        ("one", "[]{1}"),
        ("two", "[]{2}"),
        ("half", "[]{0.5}"),
        ("root", "[]{1.4142135}"),
        ("low", "[]{-10000}"),
        ("tiny", "[]{0.00001}"),
    ] {
        graph = graph.initialised(name, &case::tensor(text, name.len() as u64));
    }
    model(17, graph)
}

fn functions_and_branches() -> Proto {
    let call = |text| node(text).in_domain("local");
    let alpha = attribute("alpha", 1).bytes(21, "slope");
    let inner = function("Inner", "a", &[node("b = LeakyRelu(a)").bytes(5, alpha)], "b");
    let inner = inner.bytes(11, attribute("slope", 1).float(2, 0.5));
    let twice = [call("b = Inner(a)").with_float("slope", 0.1), call("c = Inner(b)")];
    let branch = |condition: &str, output: &str, then: Proto| {
        let otherwise = graph(&[], &nodes(&format!("{output}e = Neg(x0)")), &format!("{output}e"));
        node(&format!("{output} = If({condition})"))
            .with_graph("then_branch", then)
            .with_graph("else_branch", otherwise)
    };
    let nested = branch("x1", "t", graph(&[], &[call("u = Outer(x0)")], "u"));
    let inputs = [port("x0", FLOAT, "n 2"), port("x1", BOOL, "")];
    let main = graph(&inputs, &[branch("x1", "y0", graph(&[], &[nested], "t"))], "y0");
    let opset = Proto::default().bytes(1, "local").int(2, 1);
    model(18, main).bytes(8, opset).each(25, [inner, function("Outer", "a", &twice, "c")])
}

fn loops_and_sequences() -> Proto {
    let body = |inputs: &str, lines, outputs| {
        let inputs = inputs.split(' ').map(|name| Proto::default().bytes(1, name));
        graph(&Vec::from_iter(inputs), &nodes(lines), outputs)
    };
    let mut all = nodes(
        "two = Constant(); value_int=2
        zero = Constant(); value_int=0
        parts = SplitToSequence(x0, two)
        part = SequenceAt(parts, zero)",
    );
    let round = body("i go v", "next = Add(v, part)\n more = Less(i, two)", "more next v");
    all.push(node("last, stack = Loop(two, , part)").with_graph("body", round));
    let step = body("sum row", "total = Mul(sum, row)", "total total");
    all.push(
        node("y0, y1 = Scan(last, stack)").with_graph("body", step).with_int("num_scan_inputs", 1),
    );
    model(18, graph(&[port("x0", FLOAT, "4 3")], &all, "y0 y1"))
}

/// Sparse and typed tensors, constants in attributes, and shapes that are worked out from them.
fn stored_forms() -> Result<Proto> {
    let values = tensor("sparse", &Array::from_slice(&[2], &[1.0f32, 2.0])?);
    let indices = tensor("", &Array::from_slice(&[2, 2], &[0i64, 1, 1, 2])?);
    let sparse = Proto::default().bytes(1, values).bytes(2, indices).ints(3, &[2, 3]);
    let fill = attribute("value", 4).bytes(5, header("", FLOAT, &[1]).float(4, 0.5));
    let mut nodes = nodes(
        "zero = Constant(); value_int=0
        one = Constant(); value_int=1
        tiles = Constant(); value_ints=2,1
        rows = Gather(size, zero)
        count = Range(zero, rows, one)
        picked = Gather(sparse, count)
        sum = Add(picked, filled)
        wide = Expand(x0, size)
        product = Mul(sum, wide)
        y0 = Tile(product, tiles)",
    );
    nodes.push(node("filled = ConstantOfShape(size)").bytes(5, fill));
    let graph = graph(&[port("x0", FLOAT, "3")], &nodes, "y0 sum");
    Ok(model(18, graph.bytes(15, sparse).bytes(5, header("size", INT64, &[2]).ints(7, &[2, 3]))))
}
