//! Whole models on several chips, the search for flags that fit, and stored profiles.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::{classifier, tilegraph_in};

const PROFILE: &str = "profile bert --target small.toml --dim sequence=16";

/// Holds a small BERT with no weights, and a small machine.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let config = json!({
        "architectures": ["BertForMaskedLM"], "model_type": "bert", "hidden_size": 32, "num_hidden_layers": 4,
        "num_attention_heads": 2, "intermediate_size": 128, "vocab_size": 200, "max_position_embeddings": 16,
        "type_vocab_size": 2, "hidden_act": "gelu", "pad_token_id": 0,
    });
    fs::create_dir(folder.path().join("bert")).unwrap();
    fs::write(folder.path().join("bert/config.json"), config.to_string()).unwrap();
    let target = "version = 1\nbase = 'mk2'\ntiles_per_chip = 4\nbytes_per_tile = 400000";
    fs::write(folder.path().join("small.toml"), target).unwrap();
    folder
}

#[test]
fn a_deployment_is_profiled_shown_again_and_compared() {
    let folder = folder();
    let run = |command: &str| tilegraph_in(folder.path(), command);
    let plain = format!(
        "{PROFILE} --dim batch=2 --train --optimizer lamb --precision half --partials half --ipus 3 --accumulate 32 --recompute"
    );
    let serial = run(&format!("{plain} --json --profile-dir a")).json();
    let flags =
        "--pipeline --replicas 2 --optimizer-state off-chip --memory-proportion 0.2,0.3,0.3";
    let deployed = run(&format!("{plain} {flags} --json --profile --profile-dir b")).json();
    let [seconds, rate] =
        ["seconds", "samples_per_second"].map(|key| deployed[key].as_f64().unwrap());
    assert!(deployed["fits"] == true && (seconds * rate - 2.0 * 32.0 * 2.0).abs() < 1e-9);
    assert!(rate > 3.0 * serial["samples_per_second"].as_f64().unwrap());
    // The tied head lies with the embeddings, and no layer's backward pass is late.
    let stashes = deployed["profile"]["variables"].as_array().unwrap().iter();
    let widths = stashes
        .filter(|it| it["name"].as_str().unwrap().ends_with("Stash"))
        .map(|it| it["shape"][1].as_u64());
    assert_eq!(widths.max(), Some(Some(2 * 16 * 32)));

    let shown = run("profile b/profile.json").success();
    assert!(
        ["2 replicas", "chip 2", "encoder.layer.3", "recomputed"]
            .iter()
            .all(|it| shown.contains(it)),
        "{shown}"
    );
    let compared = run("compare a/profile.json b/profile.json").success();
    assert!(compared.contains("B / A") && compared.contains("encoder.layer.3"), "{compared}");
    // B has twice the samples, so its time alone would understate its gain.
    let totals = &run("compare a b --json").json()["totals"];
    assert_eq!(totals[0], json!(["samples", [64, 128]]));
    assert_eq!(totals[1][1][1], (1e9 / rate).round());
    assert!(shown.contains(&format!("{rate:.1} samples a second, with 128 in an update")));
    assert!(run("compare a/profile.json small.toml").failure(1).contains("small.toml"));
}

#[test]
fn the_flags_that_an_overflow_suggests_do_fit() {
    let folder = folder();
    let command = format!(
        "{PROFILE} --train --optimizer adamw --precision half --ipus 1 --accumulate 2 --memory-proportion 0.9 --json"
    );
    let outcome = tilegraph_in(folder.path(), &format!("{command} --dim batch=128"));
    let report: serde_json::Value = serde_json::from_str(&outcome.out).unwrap();
    let flags = Vec::from_iter(
        report["fitting_flags"].as_array().unwrap().iter().flat_map(|it| it.as_str()),
    )
    .join(" ");
    assert!(report["fits"] == false && outcome.failure(1).contains(&flags));
    // They are added to the first flags as they stand.
    let fitted = tilegraph_in(folder.path(), &format!("{command} --dim batch=128 {flags}")).json();
    assert_eq!(fitted["fits"], true);
}

#[test]
fn a_pipeline_is_advised_a_micro_batch_for_each_stage() {
    let folder = folder();
    let run = |command: &str| tilegraph_in(folder.path(), command);
    let small = fs::read_to_string(folder.path().join("small.toml")).unwrap();
    fs::write(folder.path().join("small.toml"), small.replace("400000", "200000")).unwrap();
    let command = format!("{PROFILE} --dim batch=1 --train --optimizer adamw --pipeline");
    let error = run(&command).failure(1);
    let flags = error.lines().last().unwrap();
    assert!(flags.contains("--accumulate") && !flags.contains("--ipus 1"), "{error}");
    assert_eq!(run(&format!("{command} {flags} --json")).json()["fits"], true);

    let error = run(&format!("{PROFILE} --dim batch=1 --pipeline --ipus 2")).failure(1);
    assert!(error.contains("but there are 1; give --accumulate"), "{error}");
    let error = run(&format!("{PROFILE} --dim batch=1 --place encoder.layer.2=2")).failure(1);
    assert!(error.contains("give --ipus 3"), "{error}");
}

#[test]
fn inference_turns_to_half_if_no_chip_holds_a_weight_and_takes_quantised_ones() {
    let folder = folder();
    let config = fs::read_to_string(folder.path().join("bert/config.json")).unwrap();
    fs::write(
        folder.path().join("bert/config.json"),
        config.replace(":200", ":12800").replace("ForMaskedLM", "Model"),
    )
    .unwrap();
    let error = tilegraph_in(folder.path(), &format!("{PROFILE} --dim batch=1")).failure(1);
    assert!(error.trim_end().ends_with("\n  --precision half"), "{error}");
    tilegraph_in(
        folder.path(),
        &format!("{PROFILE} --dim batch=1 --precision half --weights int8"),
    )
    .success();
}

#[test]
fn training_in_a_pipeline_gives_the_losses_of_plain_accumulation() {
    let folder = classifier::folder().unwrap();
    let losses = |flags: &str| {
        let command = format!(
            "{} --dropout off --optimizer adam --lr 0.01 --batch-size 24 --epochs 3 --no-save --json {flags}",
            classifier::TRAIN
        );
        let report = tilegraph_in(folder.path(), &command).json();
        Vec::from_iter(report["losses"].as_array().unwrap().iter().flat_map(|it| it.as_f64()))
    };
    let plain = losses("--accumulate 6");
    let deployed = losses(
        "--accumulate 3 --target mk2 --tiles 4 --ipus 2 --pipeline --replicas 2 --optimizer-state off-chip",
    );
    assert!(plain.len() == 6 && deployed.len() == 6, "{plain:?} {deployed:?}");
    assert!(
        plain.iter().zip(&deployed).all(|(a, b)| (a - b).abs() < 1e-5),
        "{plain:?} {deployed:?}"
    );
}
