//! The workspace denies `unsafe`; this checks that only the fenced modules lift the ban.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::workspace::{Member, rust_files};

/// The starts of the paths that may lift it.
const FENCED: &[&str] = &[
    "crates/ir/tests/allocation/counting.rs",
    "crates/kernels/",
    "crates/python/src/arrays.rs",
    "crates/tilegraph/src/arena",
    "crates/tilegraph/src/pool",
    "crates/tilegraph/tests/allocation.rs",
];
const LINT: &str = "unsafe_code";

pub(super) fn violations(root: &Path, members: &[Member]) -> Result<Vec<String>> {
    let read = |path: &Path| {
        fs::read_to_string(root.join(path)).with_context(|| format!("cannot read {path:?}"))
    };
    let mut violations = Vec::new();
    for member in members {
        let manifest = member.folder.join("Cargo.toml");
        if !inherits_lints(&read(&manifest)?) {
            violations.push(format!("{} lacks `[lints] workspace = true`", manifest.display()));
        }
        for path in rust_files(root, &member.folder)? {
            let name = path.to_string_lossy().replace('\\', "/");
            if !FENCED.iter().any(|start| name.starts_with(start)) && lifts_ban(&read(&path)?) {
                violations.push(format!("{name} allows {LINT}, but is not among {FENCED:?}"));
            }
        }
    }
    Ok(violations)
}

/// The text without white space or whole-line comments.
fn squeeze(text: &str, comment: &str) -> String {
    let code = text.lines().filter(|line| !line.trim_start().starts_with(comment));
    code.flat_map(str::split_whitespace).collect()
}

fn inherits_lints(manifest: &str) -> bool {
    squeeze(manifest, "#").contains("[lints]workspace=true")
}

fn lifts_ban(source: &str) -> bool {
    let source = squeeze(source, "//");
    source.match_indices(LINT).any(|(at, _)| {
        source[..at].rsplit_once('(').is_some_and(|(before, lints)| {
            !lints.contains(')') && ["allow", "expect", "warn"].iter().any(|l| before.ends_with(l))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_lift_the_ban_is_seen() {
        for (source, lifts) in [
            ("#![allow(LINT)]", true),
            ("#[expect(\n    dead_code,\n    LINT\n)]", true),
            ("#[cfg_attr(test, warn(LINT))]", true),
            ("#![forbid(LINT)]", false),
            ("// Never #[allow(LINT)].", false),
            ("#[allow(dead_code)] struct LINT;", false),
        ] {
            assert_eq!(lifts_ban(&source.replace("LINT", LINT)), lifts, "{source}");
        }
    }

    #[test]
    fn only_files_outside_the_fence_are_reported() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("crates/tilegraph");
        fs::create_dir_all(folder.join("src/pool")).unwrap();
        for file in ["src/arena.rs", "src/pool/worker.rs", "src/lib.rs"] {
            fs::write(folder.join(file), format!("#![allow({LINT})]")).unwrap();
        }
        let check = |manifest| {
            fs::write(folder.join("Cargo.toml"), manifest).unwrap();
            let member = Member { folder: "crates/tilegraph".into(), ..Member::default() };
            violations(root.path(), &[member]).unwrap()
        };
        let found = check("[lints]\nworkspace = true\n");
        assert!(matches!(&found[..], [one] if one.starts_with("crates/tilegraph/src/lib.rs ")));
        assert!(check("[package]\n")[0].contains("lacks `[lints]"));
    }
}
