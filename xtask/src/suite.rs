//! Choosing tests, for the tasks that run them in some slow way.

use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{self, Executable, cargo};
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Suite {
    /// A package to test; repeat for several
    #[arg(short, long = "package", value_name = "NAME", default_values = DEFAULT)]
    packages: Vec<String>,
    /// Arguments for each test program, such as a filter
    #[arg(last = true)]
    pub(crate) args: Vec<String>,
}

/// The packages that have `unsafe` code, and with it all that depends on the CPU.
const DEFAULT: [&str; 2] = ["tilegraph-kernels", "tilegraph"];

impl Suite {
    /// `cargo test` of the packages' unit and integration tests, to which flags can be added.
    pub(crate) fn cargo_test(&self) -> Command {
        let mut command = cargo(&["test", "--locked", "--tests", "--no-fail-fast"]);
        command.args(self.packages.iter().flat_map(|package| ["--package", package]));
        command
    }

    /// The packages' test programs, as `cargo test --workspace` builds them. Selecting packages
    /// would change the features of their dependencies, and so compile the kernels again.
    pub(crate) fn programs(&self) -> Result<Vec<Executable>> {
        let (members, mut manifests) = (workspace::members()?, Vec::new());
        for name in &self.packages {
            let member = members.iter().find(|member| member.name == *name);
            let member = member.with_context(|| format!("there is no package `{name}`"))?;
            manifests.push(process::root().join(&member.folder).join("Cargo.toml"));
        }
        let mut build = cargo(&["test", "--locked", "--workspace", "--tests", "--no-run"]);
        let mut built = process::executables(&mut build)?;
        built.retain(|program| program.profile.test && manifests.contains(&program.manifest));
        anyhow::ensure!(!built.is_empty(), "Cargo built no tests for {:?}", self.packages);
        Ok(built)
    }
}
