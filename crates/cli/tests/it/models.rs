//! `run`, `check`, `inspect` and `profile`.

use std::fs;
use std::path::Path;

use formats::{Array, npy};
use tempfile::TempDir;

use crate::tilegraph_in;
use crate::wire::{self, FLOAT, INT64, graph, model, node, port};

pub(crate) fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array::from_vec(shape, values.to_vec()).unwrap()
}

/// A folder whose model.onnx gives `x·w + 1` as `dense/y`.
fn dense() -> TempDir {
    let nodes = [
        node("p = MatMul(x, w)"),
        node("one = Constant()").with_float("value_float", 1.0),
        node("dense/y = Add(p, one)"),
    ];
    let main = graph(&[port("x", FLOAT, "batch 2")], &nodes, "");
    let main = main.bytes(12, port("dense/y", FLOAT, "batch 1"));
    let folder = tempfile::tempdir().unwrap();
    let bytes = model(17, main.initialised("w", &floats(&[2, 1], &[1.0, 10.0])));
    fs::write(folder.path().join("model.onnx"), bytes).unwrap();
    folder
}

#[test]
fn run_converts_its_inputs_and_writes_each_output() {
    let folder = dense();
    let x = Array::from_vec(&[2, 2], vec![1.0f64, 2.0, 3.0, 4.0]).unwrap();
    npy::write(folder.path().join("x.npy"), &x).unwrap();
    for (number, flags) in ["x=x.npy", "x.npy --target mk2 --tiles 4 --profile"].iter().enumerate()
    {
        let command = format!("run model.onnx --json --output-dir out/{number} --input {flags}");
        let report = tilegraph_in(folder.path(), &command).json();
        assert!(report["run_seconds"].is_f64() && report["cycles"].is_u64() == (number == 1));
        let y = npy::read(folder.path().join(format!("out/{number}/dense_y.npy"))).unwrap();
        assert_eq!(y, floats(&[2, 1], &[22.0, 44.0]));
    }
    let packed =
        tilegraph_in(folder.path(), "run model.onnx --input x.npy --pack-sequences --repeat 3");
    assert!(packed.out.contains("the median of 3 warm runs took"), "{}", packed.out);
    tilegraph_in(folder.path(), "run model.onnx --input x.npy --repeat 0").failure(2);
    assert!(packed.status == 0 && packed.err.contains("running with the padding, because"));
    assert!(folder.path().join("dense_y.npy").exists());
}

#[test]
fn weights_and_precision_round_a_matrix_as_it_loads() {
    let folder = tempfile::tempdir().unwrap();
    let w = Vec::from_iter((0..64 * 64).map(|at| (at as f32).sin()));
    let main = graph(&[port("x", FLOAT, "1 64")], &[node("y = MatMul(x, w)")], "y");
    let bytes = model(17, main.initialised("w", &floats(&[64, 64], &w)));
    fs::write(folder.path().join("model.onnx"), bytes).unwrap();
    let first_row = Vec::from_iter((0..64).map(|at| f32::from(at == 0)));
    npy::write(folder.path().join("x.npy"), &floats(&[1, 64], &first_row)).unwrap();
    let steps =
        [("--weights int8", 1.0 / 127.0), ("--weights int4", 0.125), ("--precision bf16", 0.004)];
    for (number, (flag, step)) in steps.into_iter().enumerate() {
        let command = format!("run model.onnx --input x.npy --json --output-dir {number} {flag}");
        tilegraph_in(folder.path(), &command).json();
        let y = npy::read(folder.path().join(format!("{number}/y.npy"))).unwrap().to_f64();
        let worst = y.iter().zip(&w).map(|(y, &w)| (y - f64::from(w)).abs()).fold(0.0, f64::max);
        assert!((step / 4.0..=step).contains(&worst), "{flag} is off by {worst}");
    }
    tilegraph_in(folder.path(), "run model.onnx --input x.npy --weights int3").failure(2);
}

#[test]
fn bad_inputs_are_explained_and_write_nothing() {
    let folder = dense();
    npy::write(folder.path().join("wide.npy"), &floats(&[1, 3], &[0.0; 3])).unwrap();
    let commands = [
        "run model.onnx",
        "run model.onnx --input x=wide.npy",
        "run model.onnx --input y=wide.npy",
        "run model.onnx --input x=absent.npy",
        "run wide.npy",
        "profile model.onnx",
        "inspect model.onnx --dim rows=1",
    ];
    insta::assert_snapshot!(commands.map(|it| tilegraph_in(folder.path(), it).failure(1)).concat());
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    tilegraph_in(folder.path(), "profile model.onnx --dim batch").failure(2);
}

pub(crate) fn write_case(folder: &Path, model: &wire::Proto, sets: &[[Array; 2]]) {
    for (number, [input, output]) in sets.iter().enumerate() {
        let set = folder.join(format!("test_data_set_{number}"));
        fs::create_dir_all(&set).unwrap();
        fs::write(set.join("input_0.pb"), wire::tensor("", input)).unwrap();
        fs::write(set.join("output_0.pb"), wire::tensor("", output)).unwrap();
    }
    fs::write(folder.join("model.onnx"), model).unwrap();
}

#[test]
fn check_gives_a_verdict_on_each_case() {
    let root = tempfile::tempdir().unwrap();
    let of = |kind, text| model(14, graph(&[port("x", kind, "n")], &[node(text)], "y"));
    let (double, exact) = (of(FLOAT, "y = Add(x, x)"), of(INT64, "y = Add(x, x)"));
    let pair = |x: &[f32], y: &[f32]| [floats(&[x.len()], x), floats(&[y.len()], y)];
    let large = [1i64 << 60, (1 << 61) + 1].map(|n| Array::from_vec(&[1], vec![n]).unwrap());
    let unbounded = [f32::NAN, f32::INFINITY];
    let cases = [
        ("near", &double, vec![pair(&[500.0, 0.0], &[1000.9, 9e-6]), pair(&unbounded, &unbounded)]),
        ("far", &double, vec![pair(&[1.0], &[2.0]), pair(&[0.0, 500.0], &[0.0, 1001.5])]),
        ("nan", &double, vec![pair(&[f32::NAN], &[0.0])]),
        ("finite", &double, vec![pair(&[1.0], &[f32::INFINITY])]),
        ("shape", &double, vec![pair(&[1.0], &[2.0, 2.0])]),
        ("integer", &exact, vec![large]),
        ("unsupported", &of(FLOAT, "y = DeformConv(x)"), vec![pair(&[1.0], &[1.0])]),
    ];
    cases.iter().for_each(|(name, model, sets)| write_case(&root.path().join(name), model, sets));
    let all = tilegraph_in(root.path(), &format!("check {}", cases.map(|case| case.0).join(" ")));
    assert_eq!(all.status, 1);
    insta::assert_snapshot!(all.out);
    assert_eq!(tilegraph_in(root.path(), "check near/").success(), "ok near\n1 passed, 0 failed\n");

    // Each has a program of its own, which its data sets of one length share.
    assert_eq!(tilegraph_in(root.path(), "check near near --json").json()["compilations"], 2);
    let loose = tilegraph_in(root.path(), "check far --relative-error 2e-3 --json").json();
    assert!((loose["cases"][0]["relative_error"].as_f64().unwrap() - 1.5e-3).abs() < 1e-5);
    let tight = tilegraph_in(root.path(), "check far unsupported --relative-error 1e-3 --json");
    let report: serde_json::Value = serde_json::from_str(&tight.out).unwrap();
    assert_eq!([0, 1].map(|case| &report["cases"][case]["outcome"]), ["wrong", "refused"]);
}

#[test]
fn inspect_lists_all_that_is_unsupported() {
    let folder = tempfile::tempdir().unwrap();
    let nodes = [node("a = DeformConv(x)").named("stem"), node("b = Relu(a)"), node("y = Det(b)")];
    let inputs = [port("x", FLOAT, "batch 3 ?"), port("text", 8, "1")];
    fs::write(folder.path().join("model.onnx"), model(17, graph(&inputs, &nodes, "y"))).unwrap();
    insta::assert_snapshot!(tilegraph_in(folder.path(), "inspect model.onnx").success());
    let report = tilegraph_in(folder.path(), "inspect model.onnx --json").json();
    assert_eq!(report["inputs"][0]["shape"], serde_json::json!(["batch", 3, null]));
    assert_eq!(report["unsupported"][0]["nodes"][0], "stem");
}

#[test]
fn inspect_shows_the_graph_after_each_pass() {
    let text = tilegraph_in(dense().path(), "inspect model.onnx --dim batch=5 --passes").success();
    for part in
        ["dense/y: f32 [5, 1]", "after import: 2 nodes", "\nmain(%x: f32[5, 2])", "after prune"]
    {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn fusion_can_be_turned_off() {
    let nodes_left = |flag| {
        let command = format!("inspect model.onnx --dim batch=5 --passes --json {flag}");
        let report = tilegraph_in(dense().path(), &command).json();
        report["passes"].as_array().unwrap().last().unwrap()["nodes"].as_u64().unwrap()
    };
    assert_eq!(["", "--no-fusion"].map(nodes_left), [1, 2]);
}

#[test]
fn profile_needs_no_data_and_says_what_does_not_fit() {
    let folder = dense();
    let profile = |flags| tilegraph_in(folder.path(), &format!("profile model.onnx {flags}"));
    assert!(profile("--dim batch=8").success().contains("mk2"));
    let [small, large] =
        ["--dim batch=8 --json", "--shape x=80000,2 --json"].map(|f| profile(f).json());
    assert!(small["total_memory"].as_u64().unwrap() < large["total_memory"].as_u64().unwrap());
    let training = profile("--dim batch=8 --train --json").json();
    assert!(small["cycles"].as_u64().unwrap() < training["cycles"].as_u64().unwrap());
    assert!(profile("--dim batch=1000000 --tiles 4").failure(1).contains("tile"));
}
