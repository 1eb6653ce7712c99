//! `train --data`, and validation.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::seeded::Seeded;
use crate::tilegraph_in;

const TUNE: &str =
    "train bert-masked --data train.csv --validation held.csv --task classify --batch-size 8";

/// A text's letters are from the start of the alphabet, or from its end.
pub(crate) fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Seeded::named("bert-masked").save(folder.path().join("bert-masked"));
    let row = |row: usize| {
        let letters =
            (0..3 + row * 7 % 5).map(|at| char::from(b"ax"[row % 2] + (row / 2 * at % 3) as u8));
        format!("{};{}\r\n", String::from_iter(letters), ["früh", "spät"][row % 2])
    };
    for (name, rows) in [("train.csv", 0..37), ("held.csv", 40..50)] {
        fs::write(
            folder.path().join(name),
            String::from_iter(["Text;Label\r\n".into()].into_iter().chain(rows.map(row))),
        )
        .unwrap();
    }
    folder
}

#[test]
fn a_tuned_model_is_the_best_that_validation_saw_and_names_its_classes() {
    let folder = folder();
    let report = tilegraph_in(folder.path(), &format!("{TUNE} --lr 0.01 --epochs 4 --json")).json();
    let validation = report["validation"].as_array().unwrap();
    assert_eq!((validation.len(), report["losses"].as_array().unwrap().len()), (4, 20));
    let best = validation.iter().find(|it| it["step"] == report["best_step"]).unwrap();
    assert!(
        best["accuracy"] == 1.0
            && validation.iter().all(|it| it["loss"].as_f64() >= best["loss"].as_f64()),
        "{report}"
    );
    assert_eq!(report["saved"], "bert-masked-tuned");
    let found =
        tilegraph_in(folder.path(), "classify bert-masked-tuned --input held.csv --json").json();
    assert_eq!(found["labels"], serde_json::json!(["früh", "spät"].repeat(5)));
    let terms =
        (0..10).map(|row| -found["probabilities"][row][row % 2].as_f64().unwrap().ln() / 10.0);
    assert!((terms.sum::<f64>() - best["loss"].as_f64().unwrap()).abs() < 1e-5);

    let error = tilegraph_in(folder.path(), &format!("{TUNE} --save bert-masked-tuned")).failure(1);
    assert!(error.contains("holds a model") && error.contains("--force"), "{error}");
    for flags in ["--loss mse", "--optimizer sgd", "--input x.npy", "--lora-alpha 2"] {
        tilegraph_in(folder.path(), &format!("{TUNE} {flags}")).failure(2);
    }
}

#[test]
fn a_run_that_no_longer_improves_stops() {
    let folder = folder();
    let run = format!(
        "{TUNE} --lr 0 --steps 50 --validate-every 2 --patience 3 --checkpoint state --resume --json"
    );
    assert_eq!(tilegraph_in(folder.path(), &run).json()["losses"].as_array().unwrap().len(), 8);
    let again = tilegraph_in(folder.path(), &run).json();
    assert_eq!((again["losses"].as_array().unwrap().len(), &again["best_step"]), (0, &2.into()));
}

#[test]
fn an_onnx_model_is_validated_on_arrays() -> anyhow::Result<()> {
    let folder = crate::classifier::folder()?;
    let data = crate::classifier::TRAIN
        .replace("train model.onnx", "")
        .replace("--loss cross-entropy", "");
    let held_out =
        data.replace("--input", "--validation").replace("--labels", "--validation-labels");
    let run = format!(
        "{} {held_out} --lr 0.1 --epochs 5 --batch-size 8 --no-save --json",
        crate::classifier::TRAIN
    );
    let validation = tilegraph_in(folder.path(), &run).json()["validation"].take();
    assert!(validation[4]["loss"].as_f64() < validation[0]["loss"].as_f64(), "{validation}");
    assert!((0.5..=1.0).contains(&validation[4]["accuracy"].as_f64().unwrap()), "{validation}");
    Ok(())
}

#[test]
fn a_lora_run_that_is_killed_twenty_times_ends_with_the_same_bits() {
    let folder = folder();
    let run = |name: &str| {
        format!(
            "{TUNE} --lora 4 --epochs 30 --checkpoint {name}.state --checkpoint-every 2 --resume --save {name} --threads 1"
        )
    };
    tilegraph_in(folder.path(), &run("whole")).success();
    let (state, mut interrupted) = (|| fs::read(folder.path().join("killed.state")).ok(), 0);
    for kill in 0..20u64 {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilegraph"));
        command
            .args(run("killed").split(' '))
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let (before, mut child) = (state(), command.spawn().unwrap());
        // Most kills come a little after the run has got further, and some while it starts.
        while kill % 4 > 0 && state() == before && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(kill * 7919 % 9000));
        child.kill().unwrap();
        interrupted += u32::from(!child.wait().unwrap().success());
    }
    assert!(interrupted >= 5);
    for _ in 0..2 {
        tilegraph_in(folder.path(), &run("killed")).success();
    }
    for file in [".state", "/model.safetensors"] {
        let [whole, killed] = ["whole", "killed"]
            .map(|name| fs::read(folder.path().join(format!("{name}{file}"))).unwrap());
        assert!(whole == killed, "{file}");
    }
}

#[test]
fn resuming_takes_no_other_rows_and_replaces_no_other_run() {
    let folder = folder();
    let run = |rest: &str| {
        tilegraph_in(folder.path(), &format!("{TUNE} --save tuned --resume --checkpoint {rest}"))
    };
    run("state --steps 2").success();
    assert!(run("other --steps 1").failure(1).contains("holds a model"));
    let text = fs::read_to_string(folder.path().join("train.csv")).unwrap();
    fs::write(folder.path().join("train.csv"), text.replacen("früh", "spät", 1)).unwrap();
    assert!(run("state --steps 3 --force").failure(1).contains("checksum"));
}

#[test]
fn a_run_that_diverges_saves_its_best_weights() {
    let folder = folder();
    fs::write(folder.path().join("scores.csv"), "text,label\na,1\nb,3\n").unwrap();
    let run = "train bert-masked --data scores.csv --validation scores.csv --task regress --lr 9 --optimizer sgd --epochs 99 --save tuned";
    assert!(tilegraph_in(folder.path(), run).failure(1).contains("tuned has the weights of step"));
    tilegraph_in(folder.path(), "classify tuned --input scores.csv").success();
}
