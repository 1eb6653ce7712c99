//! A sample of what `cargo xtask fuzz --corruptions` tries, and all that fuzzing has found.

use std::collections::BTreeSet;

use anyhow::Result;
use ir::Model;
use tilegraph_fuzz::{KINDS, Kind, Outcome};

fn try_input(kind: &Kind, bytes: &[u8]) -> Outcome {
    // Damage can ask for large tensors, which are slow and show nothing more.
    tilegraph::memory::set_limit(32 << 20);
    let outcome = kind.try_input(bytes);
    let (name, bytes) = (kind.name, bytes.escape_ascii());
    assert!(!matches!(outcome, Outcome::Failed { .. }), "{name}: {outcome:?} on b\"{bytes}\"");
    outcome
}

#[test]
fn damaged_input_gives_a_result_or_an_error() -> Result<()> {
    for kind in KINDS {
        let seeds = kind.seeds()?;
        assert_eq!(try_input(kind, &seeds[0]), Outcome::Accepted, "{}", kind.name);
        for len in (0..seeds[0].len()).step_by(seeds[0].len().div_ceil(40)) {
            try_input(kind, &seeds[0][..len]);
        }
        let outcomes = (0..100).map(|number| try_input(kind, &kind.corruption(&seeds, 7 * number)));
        let accepted = outcomes.filter(|outcome| *outcome == Outcome::Accepted).count();
        assert!((1..100).contains(&accepted), "{}: {accepted} were accepted", kind.name);
    }
    Ok(())
}

#[test]
fn an_error_that_quotes_its_input_is_no_bug() -> Result<()> {
    let outcome = try_input(Kind::named("flags")?, b"which is a bug");
    assert!(matches!(outcome, Outcome::Refused(why) if why.contains("which is a bug")));
    Ok(())
}

#[test]
fn the_seeds_have_every_operator() -> Result<()> {
    let (folder, mut seen) = (tempfile::tempdir()?, BTreeSet::new());
    let path = folder.path().join("model.onnx");
    for seed in Kind::named("onnx")?.seeds()? {
        std::fs::write(&path, seed)?;
        seen.extend(Model::load(&path)?.operators().map(|(name, _)| name.to_owned()));
    }
    let manual = include_str!("../../../../docs/operators.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| operator | opsets")).skip(2);
    let names = Vec::from_iter(table.filter_map(|row| row.split(' ').nth(1)));
    let missing = Vec::from_iter(names.iter().filter(|name| !seen.contains(**name)));
    assert!(names.len() > 100 && missing.is_empty(), "add rows to seeds.txt for {missing:?}");
    Ok(())
}
