//! Two ranks of Open MPI, on loopback.

#[path = "it/classifier.rs"]
mod classifier;

use std::path::Path;
use std::process::{Command, Output};

use ir::Model;

use crate::classifier::{TRAIN, folder};

const SGD: &str = "--lr 0.1 --momentum 0.9 --dropout off --threads 1";

/// Runs a shell script in each rank, with the program as `$0`.
fn mpirun(folder: &Path, script: &str) -> Output {
    let flags = "--allow-run-as-root --oversubscribe --timeout 60 -n 2 \
                 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include 127.0.0.0/8 sh -c";
    let mut command = Command::new("mpirun");
    command.args(flags.split_whitespace()).args([script, env!("CARGO_BIN_EXE_tilegraph")]);
    command.current_dir(folder).output().expect("mpirun is installed")
}

fn weights(path: &Path) -> Vec<f64> {
    let model = Model::load(path).unwrap();
    model.weights().flat_map(|weight| weight.1.load().unwrap().to_f64()).collect()
}

#[test]
fn two_ranks_give_the_weights_of_one_process() -> anyhow::Result<()> {
    let folder = folder()?;
    // The 37 samples end in a batch of one, of which the first rank gets nothing.
    let run = format!("{TRAIN} {SGD} --batch-size 4");
    let alone = format!("{run} --steps 25 --save one.onnx");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilegraph"));
    assert!(command.args(alone.split_whitespace()).current_dir(&folder).output()?.status.success());
    for steps in [11, 25] {
        let flags = format!("--steps {steps} --checkpoint state --resume --save two.onnx --json");
        let output = mpirun(folder.path(), &format!("exec \"$0\" {run} --distributed {flags}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        assert_eq!(report["losses"].as_array().unwrap().len(), if steps == 11 { 11 } else { 14 });
    }
    let [first, one, two] =
        ["model.onnx", "one.onnx", "two.onnx"].map(|name| weights(&folder.path().join(name)));
    let apart =
        |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(x, y)| (x - y).abs()).max_by(f64::total_cmp);
    assert!(apart(&one, &first).unwrap() > 0.1);
    assert!(apart(&one, &two).unwrap() < 1e-5, "{:?}", apart(&one, &two));
    Ok(())
}

#[test]
fn a_rank_that_dies_or_fails_ends_the_job() -> anyhow::Result<()> {
    let folder = folder()?;
    let run = format!("exec \"$0\" {TRAIN} {SGD} --distributed --steps 1000000000");
    let dies = "(until [ -e state ]; do sleep 0.05; done; kill -9 $$) &";
    for mishap in [dies, "cd /"] {
        let second = format!("if [ $OMPI_COMM_WORLD_RANK = 1 ]; then {mishap}\nfi");
        let script = format!("{second}; {run} --checkpoint state --checkpoint-every 5");
        let output = mpirun(folder.path(), &script);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && !complaint.contains("time limit"), "{complaint}");
        assert!(
            complaint.contains(if mishap == dies { "signal 9" } else { "model.onnx" }),
            "{complaint}"
        );
    }
    Ok(())
}
