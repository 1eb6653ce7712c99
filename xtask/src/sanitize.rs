//! `cargo xtask sanitize` and `cargo xtask stress`: checks of the `unsafe` code as it runs.

use anyhow::{Context, Result};

use crate::process::{self, cargo};
use crate::suite::Suite;

/// Valgrind rather than AddressSanitizer: it needs neither a nightly compiler nor another build,
/// and it sees masked vector loads and uninitialised memory.
const VALGRIND: &[&str] = &[
    "valgrind",
    "--quiet",
    "--error-exitcode=99",
    "--exit-on-first-error=yes",
    // A vector load that hangs over the end of an allocation is an error, even if it is aligned.
    "--partial-loads-ok=no",
    "--redzone-size=256",
    // Otherwise a spinning worker starves the thread that it waits for.
    "--fair-sched=yes",
];

pub(crate) fn valgrind(suite: &Suite) -> Result<()> {
    process::stdout(std::process::Command::new(VALGRIND[0]).arg("--version"))
        .context("this task needs Valgrind")?;
    let runner = format!("target.'cfg(all())'.runner = {VALGRIND:?}");
    process::run(suite.cargo_test().args(["--config", &runner, "--"]).args(&suite.args))
}

#[derive(clap::Args)]
pub(crate) struct StressArgs {
    /// Run this many times the cases of `cargo test`
    #[arg(long, value_name = "N", default_value = "500")]
    scale: u32,
}

pub(crate) fn stress(args: &StressArgs) -> Result<()> {
    let mut test = cargo(&["test", "--locked", "--package", "tilegraph", "--test", "it"]);
    test.args(["--", "--include-ignored", "stress::"]);
    process::run(test.env("TILEGRAPH_CASES", args.scale.to_string()))
}
