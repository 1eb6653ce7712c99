//! `tilegraph train`.

use std::fs;
use std::path::Path;

use formats::{Array, npy};
use ir::{Builder, DType, Model};
use tempfile::TempDir;

use crate::tilegraph_in;

const X: [f32; 5] = [1.0, 2.0, -1.0, 0.5, 3.0];
const TARGETS: [f32; 5] = [3.0, 5.0, -1.0, 2.0, 7.0];
const LINE: &str = "train line.onnx --input x=x.npy --labels targets.npy --loss mse";
const SORT: &str = "train sort.onnx --input x=x.npy --loss cross-entropy";

fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array::from_vec(shape, values.to_vec()).unwrap()
}

/// `line.onnx` and `sort.onnx` are `x @ slope + offset` for two rows, with one column and with two.
/// `alone.onnx` has no input.
fn folder() -> anyhow::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, columns) in [("line", 1), ("sort", 2), ("alone", 1)] {
        let mut b = Builder::new();
        let x = match name {
            "alone" => b.weight("x", floats(&[2, 1], &[1.0, 2.0]))?,
            _ => b.input("x", DType::F32, [2, 1])?,
        };
        let slope = b.weight("slope", floats(&[1, columns], &vec![0.5; columns]))?;
        let offset = b.weight("offset", floats(&[columns], &vec![0.0; columns]))?;
        let product = b.matmul(x, slope)?;
        let y = b.add(product, offset)?;
        b.output("y", y)?;
        b.finish()?.save_onnx(folder.path().join(format!("{name}.onnx")), &[])?;
    }
    for (name, array) in [
        ("x", floats(&[5, 1], &X)),
        ("targets", floats(&[5], &TARGETS)),
        ("few", floats(&[4], &TARGETS[..4])),
        ("classes", Array::from_vec(&[5], vec![0u8, 1, 0, 0, 1])?),
        ("wrong", Array::from_vec(&[5], vec![0i32, 1, 0, 2, 1])?),
    ] {
        npy::write(folder.path().join(format!("{name}.npy")), &array)?;
    }
    Ok(folder)
}

fn weights(path: &Path) -> Vec<f64> {
    let model = Model::load(path).unwrap();
    let weight = |name| model.weights().find(|it| it.0 == name).unwrap().1.load().unwrap().to_f64();
    ["slope", "offset"].map(weight).concat()
}

fn losses(folder: &TempDir, arguments: &str) -> Vec<f64> {
    let report = tilegraph_in(folder.path(), &format!("{arguments} --json")).json();
    serde_json::from_value(report["losses"].clone()).unwrap()
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64]) {
    let close = got.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-5);
    assert!(close && got.len() == expected.len(), "{got:?}, not {expected:?}");
}

#[test]
fn batches_of_any_size_follow_gradient_descent() -> anyhow::Result<()> {
    let folder = folder()?;
    let cases = [
        ("", 2),
        ("--batch-size 1", 1),
        ("--accumulate 2", 4),
        ("--batch-size 3 --target mk2 --tiles 4", 3),
        ("--batch-size 99", 5),
    ];
    for (flags, size) in cases {
        let (mut slope, mut offset, mut expected) = (0.5, 0.0, Vec::new());
        for (x, targets) in (0..2).flat_map(|_| X.chunks(size).zip(TARGETS.chunks(size))) {
            let mean = |term: &dyn Fn(f64, f64) -> f64| {
                let pairs = x.iter().zip(targets).map(|(&x, &y)| (f64::from(x), f64::from(y)));
                pairs.map(|(x, y)| term(x, slope * x + offset - y)).sum::<f64>() / x.len() as f64
            };
            expected.push(mean(&|_, gap| gap * gap));
            (slope, offset) =
                (slope - 0.1 * mean(&|x, gap| x * gap), offset - 0.1 * mean(&|_, gap| gap));
        }
        let flags = format!("{LINE} --lr 0.05 --epochs 2 --no-shuffle --save out.onnx {flags}");
        assert_close(&losses(&folder, &flags), &expected);
        assert_close(&weights(&folder.path().join("out.onnx")), &[slope, offset]);
    }
    Ok(())
}

#[test]
fn the_seed_decides_the_order_and_every_optimizer_learns() -> anyhow::Result<()> {
    let folder = folder()?;
    let run =
        |flags: &str| losses(&folder, &format!("{SORT} --labels classes.npy --lr 0.1 {flags}"));
    assert_eq!(run("--steps 7"), run("--steps 7 --seed 0 --threads 1"));
    assert_ne!(run("--steps 7"), run("--steps 7 --seed 1"));
    for flags in [
        "sgd --momentum 0.9 --nesterov --weight-decay 0.001",
        "adam --betas 0.8,0.99 --epsilon 1e-7 --precision half",
        "adamw --clip-norm 1 --warmup-steps 3 --lr-schedule cosine",
        "lamb",
    ] {
        let losses = run(&format!("--batch-size 5 --steps 60 --optimizer {flags}"));
        assert!(losses[59] < 0.5 * losses[0], "{flags}: {losses:?}");
    }
    Ok(())
}

#[test]
fn a_model_with_no_inputs_trains_but_for_what_is_frozen() -> anyhow::Result<()> {
    let folder = folder()?;
    let flags = "train alone.onnx --loss l1:2 --lr 0.1 --freeze off* --save alone.onnx --force \
                 --outline-threshold -1 --no-copy-cost-pruning --alias-zero-copy on";
    let report = tilegraph_in(folder.path(), &format!("{flags} --steps 1 --json")).json();
    assert_eq!(report["losses"], serde_json::json!([1.5]));
    assert!(report["calls"].is_u64() && report["call_copy_bytes"].is_u64(), "{report}");
    assert_close(&weights(&folder.path().join("alone.onnx")), &[0.2, 0.0]);
    assert!(losses(&folder, &format!("{flags} --compile-only")).is_empty());
    let text = tilegraph_in(folder.path(), &format!("{flags} --explain --profile")).success();
    assert!(text.contains("the loss was 0.580000") && text.contains("wrote alone.onnx"), "{text}");
    Ok(())
}

#[test]
fn mistakes_are_named_and_overwrite_nothing() -> anyhow::Result<()> {
    let folder = folder()?;
    fs::write(folder.path().join("out.onnx"), "precious")?;
    let cases = [
        format!("{LINE} --lr 1e30 --steps 9 --no-shuffle"),
        format!("{LINE} --lr 3e38 --steps 1 --no-shuffle"),
        format!("{LINE} --lr -1"),
        format!("{LINE} --lr 1 --freeze *"),
        format!("{LINE} --lr 1 --freeze bias"),
        format!("{SORT} --lr 1 --labels wrong.npy"),
        format!("{SORT} --lr 1 --labels targets.npy"),
        format!("{LINE} --lr 1 --dropout on"),
        "train line.onnx --loss mse --lr 1 --input x=x.npy --labels few.npy".into(),
        "train line.onnx --loss l1 --lr 1".into(),
        "train line.onnx --loss l1 --lr 1 --input x=targets.npy".into(),
    ];
    let run = |flags| tilegraph_in(folder.path(), &format!("{flags} --save out.onnx")).failure(1);
    insta::assert_snapshot!(cases.map(run).concat());
    assert_eq!(fs::read_to_string(folder.path().join("out.onnx"))?, "precious");
    let nowhere = tilegraph_in(folder.path(), &format!("{LINE} --lr 1 --save no/out.onnx"));
    assert!(nowhere.out.is_empty() && nowhere.failure(1).contains("does not exist"));
    for flags in [
        "--loss l2 --lr 1",
        "--loss l1",
        "--loss l1 --lr 1 --steps 1 --epochs 1",
        "--loss mse --lr 1",
        "--loss l1 --lr 1 --betas 0.9,0.9",
        "--loss l1 --lr 1 --place y=0",
    ] {
        tilegraph_in(folder.path(), &format!("train alone.onnx {flags}")).failure(2);
    }
    Ok(())
}

#[test]
fn a_shape_that_a_node_refuses_is_told_as_the_file_has_it() -> anyhow::Result<()> {
    use crate::wire::{FLOAT, graph, model, node, port};

    let (folder, w) = (folder()?, floats(&[3, 1], &[0.0; 3]));
    let main = graph(&[port("x", FLOAT, "rows columns")], &[node("y = MatMul(x, w)")], "y");
    fs::write(folder.path().join("any.onnx"), model(17, main.initialised("w", &w)))?;
    let flags = "train any.onnx --input x.npy --loss l1 --lr 1 --batch-size 2";
    let error = tilegraph_in(folder.path(), flags).failure(1);
    assert!(
        error.ends_with("the inputs are `x` f32[5, 1], taken 2 samples at a time\n"),
        "{error}"
    );
    Ok(())
}
