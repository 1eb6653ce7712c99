//! Checks of the built-in declarations, and the manual's table of them.

use std::fmt::Write;

use super::{NEWEST_OPSET, Registry, opsets_in_words, qualified};

/// The built-in operators as a Markdown table: name, opsets, gradient and notes.
fn support_table() -> String {
    let registry = Registry::new(&[]);
    let mut operators: Vec<_> = registry.0.iter().collect();
    operators.sort_by_key(|&(key, _)| key);
    let mut table = "| operator | opsets | gradient | notes |\n|---|---|---|---|\n".to_owned();
    for (&(domain, name), versions) in operators {
        let mut notes: Vec<_> =
            versions.iter().map(|o| o.entry.note).filter(|n| !n.is_empty()).collect();
        notes.dedup();
        let (name, opsets) = (qualified(domain, name), opsets_in_words(versions));
        let gradient = if versions.iter().all(|o| o.entry.has_gradient) { "yes" } else { "" };
        let _ = writeln!(table, "| {name} | {opsets} | {gradient} | {} |", notes.join(" "));
    }
    table
}

#[test]
fn the_manual_has_the_present_support_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let manual = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let text = manual.split("| operator | opsets |").next().unwrap();
    let fresh = format!("{text}{}", support_table());
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(path, fresh).unwrap();
    } else {
        assert!(manual == fresh, "docs/operators.md is stale; run this with INSTA_UPDATE=always");
    }
}

#[test]
fn no_version_of_an_operator_is_declared_twice() {
    for (key, versions) in &Registry::new(&[]).0 {
        for opset in 1..=NEWEST_OPSET {
            let covering = versions.iter().filter(|o| o.opsets().contains(&opset));
            assert!(covering.count() <= 1, "{key:?} at opset {opset}");
        }
    }
}
