//! Past a limit the refusal is clear, and nothing has been allocated.

use std::process::Command;

use ir::onnx::Shapes;
use ir::{Array, Builder, DType, Data, Model, Session, SessionOptions};
use tilegraph::memory;

use crate::wire::{FLOAT, Proto, graph, model, node, port};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const MIB: usize = 1 << 20;

/// The limit is the whole process's, so a test that sets it runs again in a process of its own.
/// Returns whether this is that one.
fn is_alone() -> Result<bool> {
    const ALONE: &str = "TILEGRAPH_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return Ok(true);
    }
    let mut again = Command::new(std::env::current_exe()?);
    again.args([
        "--exact",
        std::thread::current().name().filter(|&it| it != "main").ok_or("no name")?,
    ]);
    let report = String::from_utf8(again.env(ALONE, "1").output()?.stdout)?;
    assert!(report.contains("ok. 1 passed"), "{report}");
    Ok(false)
}

fn run(model: Proto) -> Result {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("m.onnx"), model)?;
    let graph = Model::load(folder.path().join("m.onnx"))?.graph(&Shapes::new())?;
    let mut session = Session::new(&graph, &SessionOptions::new())?;
    session.run(&[("x", &Array::zeros(DType::F32, &[1])?)])?;
    Ok(())
}

#[test]
fn arrays_weights_and_temporaries_share_one_limit() -> Result {
    if !is_alone()? {
        return Ok(());
    }
    memory::set_limit(20 * MIB);
    let first = Array::zeros(DType::U8, &[12 * MIB])?;
    assert_eq!(
        Array::zeros(DType::F32, &[3, MIB]).unwrap_err().to_string(),
        "no memory for an array of f32 [3, 1048576]: 12.0 MiB is needed beside the 12.0 MiB in use, \
         but the memory limit is 20.0 MiB; use smaller tensors, or raise the limit"
    );
    let second = first.clone();
    assert_eq!(memory::in_use(), 24 * MIB);
    drop((first, second));

    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2048, 1])?;
    let wide = b.weight("wide", Data::zeros(DType::F32, [1, 2048]))?;
    let square = b.weight("square", Data::zeros(DType::F32, [2048, 2048]))?;
    let outer = b.matmul(x, wide)?;
    let sum = b.add(outer, square)?;
    let y = b.matmul(sum, x)?;
    b.output("y", y)?;
    // Compiling and profiling take no memory for tensors. Running takes 16 MiB twice.
    let mut session = Session::new(&b.finish()?, &SessionOptions::new())?;
    assert!(session.profile().total_memory().total() > 32 << 20 && memory::in_use() < MIB);
    let x = Array::zeros(DType::F32, &[2048, 1])?;
    let error = session.run(&[("x", &x)]).unwrap_err().to_string();
    assert!(error.contains("the memory limit is 20.0 MiB"), "{error}");
    memory::set_limit(48 * MIB);
    assert_eq!(session.run(&[("x", &x)])?["y"], x);
    assert!(memory::in_use() > 32 * MIB);
    drop((session, x));
    assert_eq!(memory::in_use(), 0);
    Ok(())
}

#[test]
fn a_tiny_model_that_claims_terabytes_is_refused() -> Result {
    for (nodes, expected) in [
        ("y = ConstantOfShape(big)", "no memory for"),
        ("y = Expand(x, big)", "no memory for"),
        ("y = Tile(x, big)", "no memory for"),
        ("y = Range(one, big, one)", "no memory for"),
        ("e = Expand(x, big); z = Softmax(e); y = ReduceSum(z)", "no memory for"),
        ("r = Range(one, big, one); s = ReduceMin(r); y = Reshape(x, s)", "over the limit"),
    ] {
        let nodes = Vec::from_iter(nodes.split("; ").map(node));
        let graph = graph(&[port("x", FLOAT, "1")], &nodes, "y")
            .initialised("big", &Array::from_slice(&[1], &[1i64 << 44])?)
            .initialised("one", &Array::from_slice(&[1], &[1i64])?);
        let error = run(model(18, graph)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

#[test]
fn subgraphs_nest_32_deep_and_no_deeper() {
    let nested = |depth| {
        let leaf = || graph(&[], &[node("y = Neg(x)")], "y");
        let wrap = |inner| {
            node("y = If(c)").with_graph("then_branch", inner).with_graph("else_branch", leaf())
        };
        let inner = (1..depth).fold(leaf(), |inner, _| graph(&[], &[wrap(inner)], "y"));
        let nodes = [node("c = IsNaN(x)"), wrap(inner)];
        run(model(18, graph(&[port("x", FLOAT, "1")], &nodes, "y")))
    };
    nested(32).unwrap();
    for depth in [33, 34, 1000] {
        let error = nested(depth).unwrap_err().to_string();
        assert!(error.ends_with("subgraphs exceeds the limit of 32"), "{depth}: {error}");
    }
}

#[test]
fn a_value_has_rank_64_and_no_more() {
    let input = |rank| Builder::new().input("x", DType::F32, vec![1; rank]);
    assert!(input(64).is_ok());
    assert_eq!(input(65).unwrap_err().to_string(), "a value has rank 65, but the limit is 64");
}
