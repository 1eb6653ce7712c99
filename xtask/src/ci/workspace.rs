//! The workspace's packages, as Cargo sees them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::{self, cargo};

/// A package. Folders are relative to the top of the workspace.
#[derive(Debug, PartialEq)]
pub(super) struct Member {
    pub folder: PathBuf,
    /// The folders of its local dependencies, leaving out those of tests and build scripts.
    pub dependencies: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    /// Absent from a normal dependency.
    kind: Option<String>,
    path: Option<PathBuf>,
}

pub(super) fn members() -> Result<Vec<Member>> {
    parse(&process::stdout(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]))?)
}

fn parse(json: &str) -> Result<Vec<Member>> {
    let Metadata { workspace_root, packages } =
        serde_json::from_str(json).context("cannot understand `cargo metadata`")?;
    let relative = |path: &Path| path.strip_prefix(&workspace_root).unwrap_or(path).to_owned();
    let members = packages.iter().map(|package| {
        let normal = package.dependencies.iter().filter(|dependency| dependency.kind.is_none());
        Member {
            folder: relative(package.manifest_path.parent().unwrap_or(&workspace_root)),
            dependencies: normal.filter_map(|d| d.path.as_deref().map(relative)).collect(),
        }
    });
    Ok(members.collect())
}

#[cfg(test)]
mod tests {
    use super::{Member, parse};

    #[test]
    fn only_normal_local_dependencies_count() {
        let json = r#"{"workspace_root": "/w", "packages": [{
            "manifest_path": "/w/crates/a/Cargo.toml",
            "dependencies": [
                {"kind": null, "path": "/w/crates/b"},
                {"kind": "dev", "path": "/w/crates/c"},
                {"kind": null}
            ]}]}"#;
        let expected = Member { folder: "crates/a".into(), dependencies: vec!["crates/b".into()] };
        assert_eq!(parse(json).unwrap(), [expected]);
    }
}
