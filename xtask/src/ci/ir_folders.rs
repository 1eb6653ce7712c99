//! Inside `ir`, a folder uses only the folders below its own.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::workspace::rust_files;

const SOURCE: &str = "crates/ir/src";
/// From the bottom up.
const FOLDERS: [&str; 6] = ["graph", "ops", "compile", "onnx", "runtime", "train"];
/// Small files that any folder may use.
const SHARED: [&str; 5] = ["error.rs", "lib.rs", "limits.rs", "random.rs", "sink.rs"];
/// The signatures of `Op` name these, so any operator may use the first, and `Op` itself all.
const IN_SIGNATURES: [&str; 3] = ["Lowering", "onnx::Wire", "onnx::Writer"];

pub(super) fn violations(root: &Path) -> Result<Vec<String>> {
    let source = root.join(SOURCE);
    let read = |path: &Path| {
        fs::read_to_string(source.join(path)).with_context(|| format!("cannot read {path:?}"))
    };
    let (exports, mut violations) = (read("lib.rs".as_ref())?, Vec::new());
    for path in rust_files(&source, "".as_ref())? {
        let name = path.to_string_lossy().replace('\\', "/");
        violations.extend(check(&name, &read(&path)?, &exports));
    }
    Ok(violations)
}

/// What is wrong with one file. `exports` is the text of `lib.rs`.
fn check(file: &str, text: &str, exports: &str) -> Vec<String> {
    let row = |path: &str| FOLDERS.iter().position(|&it| path.split(['/', ':']).next() == Some(it));
    let Some(own) = row(file) else {
        let homeless = format!("{SOURCE}/{file} is in none of {FOLDERS:?}");
        return Vec::from_iter((!SHARED.contains(&file)).then_some(homeless));
    };
    let exported = paths_after("pub use ", exports);
    let home = |path: &str| {
        let name = path.split(':').next();
        row(path).or_else(|| row(exported.iter().find(|it| it.rsplit(':').next() == name)?))
    };
    let allowed = if file == "graph/op.rs" { &IN_SIGNATURES[..] } else { &IN_SIGNATURES[..1] };
    // From this many `super`s up is the crate's root.
    let depth = file.split('/').count() - usize::from(file.ends_with("/mod.rs"));
    let paths = ["crate::", &"super::".repeat(depth)].map(|root| paths_after(root, text));
    let upward = paths.into_iter().flatten().filter(|path| home(path) > Some(own));
    upward
        .filter(|path| !allowed.contains(&&**path))
        .map(|path| format!("{SOURCE}/{file} uses {path}, which is above `{}`", FOLDERS[own]))
        .collect()
}

/// The paths that follow `start` outside comments, with their braces multiplied out.
fn paths_after(start: &str, text: &str) -> Vec<String> {
    let code = Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//")));
    let mut paths = Vec::new();
    for rest in code.join("\n").split(start).skip(1) {
        let (mut path, mut prefixes) = (String::new(), Vec::new());
        for c in rest.chars().chain([';']) {
            if c.is_alphanumeric() || c == '_' || c == ':' {
                path.push(c);
            } else if c == '{' && (path.is_empty() || path.ends_with(':')) {
                prefixes.push(path.len());
            } else if !c.is_whitespace() || prefixes.is_empty() {
                if !path.is_empty() && !path.ends_with(':') {
                    paths.push(path.clone());
                }
                prefixes.pop_if(|_| c == '}');
                let Some(&prefix) = prefixes.last() else { break };
                path.truncate(prefix);
            }
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::check;

    const EXPORTS: &str = "pub use compile::lower::Lowering;\n\
                           pub use runtime::session::{BoundRun,\n Session};";

    #[test]
    fn every_way_to_reach_upwards_is_seen() {
        for (text, count) in [
            ("use crate::graph::{Node, op::exactly};", 0),
            ("use crate::{Lowering, Result};", 0),
            ("/// See [`crate::Session`].", 0),
            ("use super::{train, view::Slice};", 0),
            ("use crate::onnx::Writer;", 1),
            ("use crate::{graph::{Node, Tags}, Session, onnx::{Reader, Wire}};", 3),
            ("let session = crate::Session::new(graph);", 1),
            ("use super::super::train::Plan;", 1),
        ] {
            assert_eq!(check("ops/pad.rs", text, EXPORTS).len(), count, "{text}");
        }
        assert!(check("graph/op.rs", "use crate::onnx::{Wire, Writer};", EXPORTS).is_empty());
    }

    #[test]
    fn a_file_outside_the_folders_is_refused() {
        assert!(check("utils/mod.rs", "", EXPORTS)[0].contains("is in none of"));
    }
}
