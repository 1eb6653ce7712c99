//! Choosing tests, for the tasks that run them in some slow way.

use std::process::Command;

use crate::process::cargo;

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
}
