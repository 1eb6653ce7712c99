//! Small ONNX models with symbolic dimensions, written field by field.

const FLOAT: u64 = 1;
const INT64: u64 = 7;

/// `input_ids` and `attention_mask`, both `[batch, sequence]`, give `logits` of `[batch, 2]`.
pub(crate) fn classifier() -> Vec<u8> {
    let tokens = ["batch", "sequence"];
    model(&[
        input("input_ids", INT64, &tokens),
        input("attention_mask", INT64, &tokens),
        weight("table", [8192, 8]),
        weight("head", [8, 2]),
        node("Gather", &["table", "input_ids"], "embedded", &[]),
        node("Cast", &["attention_mask"], "mask", &[("to", FLOAT)]),
        node("Flatten", &["mask"], "column", &[("axis", 2)]),
        node("Flatten", &["embedded"], "rows", &[("axis", 2)]),
        node("Mul", &["rows", "column"], "kept", &[]),
        node("Shape", &["embedded"], "shape", &[]),
        node("Reshape", &["kept", "shape"], "sequences", &[]),
        bytes(5, &[int(1, 1), int(2, INT64), int(7, 1), text(8, "axes")].concat()),
        node("ReduceSum", &["sequences", "axes"], "pooled", &[("keepdims", 0)]),
        node("MatMul", &["pooled", "head"], "logits", &[]),
        output("logits", &["batch", "2"]),
    ])
}

/// `x` of `[batch, 64]` gives `hidden` of `[batch, 32]`, and then `y` of `[batch, 10]`.
pub(crate) fn mlp() -> Vec<u8> {
    model(&[
        input("x", FLOAT, &["batch", "64"]),
        weight("w1", [64, 32]),
        weight("w2", [32, 10]),
        node("MatMul", &["x", "w1"], "product", &[]),
        node("Relu", &["product"], "hidden", &[]),
        node("MatMul", &["hidden", "w2"], "y", &[]),
        output("y", &["batch", "10"]),
    ])
}

/// `input_ids` are embedded and joined to `past`, which gives `present`. `logits` are their sums.
pub(crate) fn decoder() -> Vec<u8> {
    model(&[
        input("input_ids", INT64, &["batch", "sequence"]),
        input("past", FLOAT, &["batch", "earlier", "2"]),
        weight("table", [16384, 2]),
        node("Gather", &["table", "input_ids"], "embedded", &[]),
        node("Concat", &["past", "embedded"], "present", &[("axis", 1)]),
        bytes(5, &[int(1, 1), int(2, INT64), int(7, 1), text(8, "axes")].concat()),
        node("ReduceSum", &["present", "axes"], "logits", &[("keepdims", 0)]),
        output("logits", &["batch", "2"]),
        output("present", &["batch", "total", "2"]),
    ])
}

fn model(graph: &[Vec<u8>]) -> Vec<u8> {
    let (version, opset) = (int(1, 8), bytes(8, &int(2, 17)));
    [version, bytes(7, &graph.concat()), opset].concat()
}

fn node(operator: &str, inputs: &[&str], output: &str, attributes: &[(&str, u64)]) -> Vec<u8> {
    const IS_INT: u64 = 2;
    let mut fields = Vec::from_iter(inputs.iter().map(|input| text(1, input)));
    fields.extend([text(2, output), text(4, operator)]);
    for &(name, value) in attributes {
        fields.push(bytes(5, &[text(1, name), int(3, value), int(20, IS_INT)].concat()));
    }
    bytes(1, &fields.concat())
}

fn weight(name: &str, [rows, columns]: [u64; 2]) -> Vec<u8> {
    let values = (0..rows * columns).flat_map(|i| (0.1 * (i as f32).sin()).to_le_bytes());
    let header = [int(1, rows), int(1, columns), int(2, FLOAT), text(8, name)];
    bytes(5, &[header.concat(), bytes(9, &Vec::from_iter(values))].concat())
}

fn input(name: &str, dtype: u64, dims: &[&str]) -> Vec<u8> {
    bytes(11, &value_info(name, dtype, dims))
}

fn output(name: &str, dims: &[&str]) -> Vec<u8> {
    bytes(12, &value_info(name, FLOAT, dims))
}

fn value_info(name: &str, dtype: u64, dims: &[&str]) -> Vec<u8> {
    let dim = |dim: &&str| bytes(1, &dim.parse().map_or(text(2, dim), |size| int(1, size)));
    let tensor = [int(1, dtype), bytes(2, &Vec::from_iter(dims.iter().flat_map(dim)))];
    [text(1, name), bytes(2, &bytes(1, &tensor.concat()))].concat()
}

fn text(field: u64, text: &str) -> Vec<u8> {
    bytes(field, text.as_bytes())
}

fn bytes(field: u64, bytes: &[u8]) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

fn int(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn varint(value: u64) -> Vec<u8> {
    match value >> 7 {
        0 => vec![value as u8],
        rest => [vec![value as u8 | 0x80], varint(rest)].concat(),
    }
}
