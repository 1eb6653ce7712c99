//! The workspace's packages, as Cargo sees them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::{self, cargo};

/// A package. Folders are relative to the top of the workspace.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Member {
    pub name: String,
    pub version: String,
    pub folder: PathBuf,
    /// The folders of its local dependencies, leaving out those of tests and build scripts.
    pub dependencies: Vec<PathBuf>,
    /// The main file of each example.
    pub examples: Vec<PathBuf>,
}

impl Member {
    /// Whether users get it, as they do not the tests and tools.
    pub(crate) fn is_product(&self) -> bool {
        self.folder.starts_with("crates")
    }

    /// Whether users get it from pip, and not from Cargo.
    pub(crate) fn is_wheel(&self) -> bool {
        self.folder.ends_with("python")
    }

    pub(crate) fn is_library(&self) -> bool {
        self.is_product() && !self.folder.ends_with("cli") && !self.is_wheel()
    }
}

#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

#[derive(Deserialize)]
struct Dependency {
    /// Absent from a normal dependency.
    kind: Option<String>,
    path: Option<PathBuf>,
}

pub(crate) fn members() -> Result<Vec<Member>> {
    parse(&process::stdout(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]))?)
}

fn parse(json: &str) -> Result<Vec<Member>> {
    let Metadata { workspace_root, packages } =
        serde_json::from_str(json).context("cannot understand `cargo metadata`")?;
    let relative = |path: &Path| path.strip_prefix(&workspace_root).unwrap_or(path).to_owned();
    let members = packages.iter().map(|package| {
        let normal = package.dependencies.iter().filter(|dependency| dependency.kind.is_none());
        let examples = package.targets.iter().filter(|target| target.kind == ["example"]);
        Member {
            name: package.name.clone(),
            version: package.version.clone(),
            examples: examples.map(|example| relative(&example.src_path)).collect(),
            folder: relative(package.manifest_path.parent().unwrap_or(&workspace_root)),
            dependencies: normal.filter_map(|d| d.path.as_deref().map(relative)).collect(),
        }
    });
    Ok(members.collect())
}

/// The Rust files under `folder`, with paths from `root`.
pub(crate) fn rust_files(root: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(rust_files(root, &path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::{Member, parse};

    #[test]
    fn only_examples_and_normal_local_dependencies_count() {
        let json = r#"{"workspace_root": "/w", "packages": [{
            "name": "a",
            "version": "1.0.0",
            "targets": [
                {"kind": ["lib"], "src_path": "/w/crates/a/src/lib.rs"},
                {"kind": ["example"], "src_path": "/w/crates/a/examples/e.rs"}
            ],
            "manifest_path": "/w/crates/a/Cargo.toml",
            "dependencies": [
                {"kind": null, "path": "/w/crates/b"},
                {"kind": "dev", "path": "/w/crates/c"},
                {"kind": null}
            ]}]}"#;
        let expected = Member {
            name: "a".into(),
            version: "1.0.0".into(),
            examples: vec!["crates/a/examples/e.rs".into()],
            folder: "crates/a".into(),
            dependencies: vec!["crates/b".into()],
        };
        assert_eq!(parse(json).unwrap(), [expected]);
    }
}
