//! Two ranks of Open MPI, on loopback.

#[path = "it/classifier.rs"]
mod classifier;
#[path = "../../models/tests/it/seeded.rs"]
mod seeded;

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

/// It has a language model, and `rows.csv` to tune it on.
fn texts() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    seeded::Seeded::named("llama").save(folder.path().join("llama"));
    let rows = (0..41).map(|row| {
        format!("{},{}\n", &"the tide comes in again"[row % 5..8 + row * 7 % 15], row % 3)
    });
    std::fs::write(
        folder.path().join("rows.csv"),
        String::from_iter(["text,label\n".into()].into_iter().chain(rows)),
    )
    .unwrap();
    folder
}

#[test]
fn two_ranks_tune_and_validate_as_one_process_does() -> anyhow::Result<()> {
    let folder = texts();
    for task in ["generate --lora 2", "classify --class-weights balanced"] {
        let run = format!(
            "train llama --data rows.csv --validation rows.csv --task {task} --batch-size 8 --steps 8 --lr 0.05 --optimizer sgd --no-save --json"
        );
        let alone = Command::new(env!("CARGO_BIN_EXE_tilegraph"))
            .args(run.split(' '))
            .current_dir(&folder)
            .output()?;
        let figures =
            [alone, mpirun(folder.path(), &format!("exec \"$0\" {run} --threads 1 --distributed"))]
                .map(|output| {
                    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
                    let validation =
                        report["validation"].as_array().unwrap().iter().map(|it| &it["loss"]);
                    Vec::from_iter(
                        report["losses"]
                            .as_array()
                            .unwrap()
                            .iter()
                            .chain(validation)
                            .map(|it| it.as_f64().unwrap()),
                    )
                });
        assert!(
            figures[1].len() == 10
                && figures[0].iter().zip(&figures[1]).all(|(x, y)| (x - y).abs() < 1e-4),
            "{figures:?}"
        );
    }
    Ok(())
}

#[test]
fn a_job_that_is_stopped_leaves_a_checkpoint_to_go_on_from() -> anyhow::Result<()> {
    let folder = texts();
    let run = "exec \"$0\" train llama --data rows.csv --task generate --lr 0.001 --threads 1 --distributed --checkpoint state --resume";
    // The parent is mpirun, which passes the request on and then kills the ranks.
    let stops = "if [ $OMPI_COMM_WORLD_RANK = 1 ]; then (until [ -e state ]; do sleep 0.05; done; kill $PPID) & fi";
    assert!(!mpirun(folder.path(), &format!("{stops}; {run} --steps 1000000000")).status.success());
    let output = mpirun(folder.path(), &format!("{run} --steps 0"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the checkpoint is at step"));
    Ok(())
}
