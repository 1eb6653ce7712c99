//! Target files, overflow and the profile, which every command that compiles shares.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tilegraph::Profile;

use crate::{tilegraph, tilegraph_in};

const PRODUCT: &str = "matmul --m 48 --k 40 --n 24";

/// The profile in a folder that must hold the three files and no other.
fn profile_in(folder: &Path) -> Profile {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let profile = Profile::from_json(&read("profile.json")).unwrap();
    assert!(read("profile.html") == report::html(&profile));
    assert!(read("trace.json") == report::trace(&profile));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 3);
    profile
}

fn is_measured(profile: &Profile) -> bool {
    profile.steps().iter().any(|step| step.measured.is_some())
}

#[test]
fn attention_with_1024_features_fits_a_mk2_but_not_16_of_its_tiles() {
    let command = "attention --features 1024 --target mk2 --profile --compile-only";
    let out = tilegraph(command).success();
    assert!(
        out.contains("Profile for mk2 (1472 tiles)") && out.contains("Execution steps"),
        "{out}"
    );

    let outcome = tilegraph(&format!("{command} --tiles 16"));
    assert!(outcome.out.contains("Profile for mk2 (16 tiles)"), "{}", outcome.out);
    let error = outcome.failure(1);
    for part in
        ["out of memory: tile ", "at step `", "more than its 638,976", "tensors:", "to try:"]
    {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn json_has_the_figures_of_the_profile_and_the_files_have_measured_times() {
    let folder = tempfile::tempdir().unwrap();
    let command = format!("{PRODUCT} --target bow --json --profile --profile-dir new/folder");
    let report = tilegraph_in(folder.path(), &command).json();
    let profile = profile_in(&folder.path().join("new/folder"));
    assert!(is_measured(&profile));
    assert_eq!(Profile::from_json(&report["profile"].to_string()).unwrap(), profile);
    assert_eq!(report["cycles"], profile.cycles().total());
    assert_eq!(report["total_memory"], profile.total_memory().total());
    assert_eq!(report["max_tile_memory"], profile.max_tile_memory().total());
    assert_eq!(report["exchange_bytes"], profile.exchange_bytes());

    let unasked = tilegraph(&format!("{PRODUCT} --target bow --json --compile-only")).json();
    assert!(unasked["cycles"] == report["cycles"] && unasked.get("profile").is_none());
}

#[test]
fn the_host_has_a_profile_but_no_modelled_figures() {
    assert!(tilegraph(&format!("{PRODUCT} --json")).json().get("cycles").is_none());
    let out = tilegraph(&format!("{PRODUCT} --profile")).success();
    // The last column is as wide as the times that were measured.
    let words = Vec::from_iter(out.split_whitespace()).join(" ");
    assert!(out.contains("Profile for host") && words.contains("received this CPU"), "{out}");
}

#[test]
fn an_overflow_fails_after_its_profile_unless_it_is_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let small = tilegraph("targets mk2").success().replace("= 638976", "= 4096");
    fs::write(folder.path().join("small.toml"), small).unwrap();
    let run = |flags: &str| {
        tilegraph_in(folder.path(), &format!("{PRODUCT} --target small.toml --tiles 1 {flags}"))
    };
    let refused = run("--json");
    assert!(refused.out.is_empty() && refused.failure(1).contains("more than its 4,096"));

    let refused = run("--json --profile-dir out");
    let report: Value = serde_json::from_str(&refused.out).unwrap();
    assert!(report["max_tile_memory"].as_u64() > Some(4096) && report["run_seconds"].is_null());
    assert!(refused.failure(1).starts_with("error: out of memory"));
    let profile = profile_in(&folder.path().join("out"));
    assert!(profile.overflow().is_some() && !is_measured(&profile));

    let allowed = run("--allow-out-of-memory");
    assert!(allowed.err.starts_with("warning: tile 0 needs"), "{}", allowed.err);
    assert!(allowed.success().contains("ok: relative error"));
}

#[test]
fn bad_target_files_and_folders_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    let misspelt = tilegraph("targets mk1").success().replace("workers =", "wrokers =");
    fs::write(folder.path().join("machine"), misspelt).unwrap();
    for (arguments, expected) in [
        ("targets machine", "`wrokers` is not a key"),
        ("targets mk9", "unknown target `mk9`"),
        (&format!("{PRODUCT} --target absent.toml"), "cannot read the target file absent.toml"),
        (&format!("{PRODUCT} --profile-dir machine"), "cannot make the folder machine"),
    ] {
        let error = tilegraph_in(folder.path(), arguments).failure(1);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn targets_are_listed() {
    insta::assert_snapshot!(tilegraph("targets").success());
}
