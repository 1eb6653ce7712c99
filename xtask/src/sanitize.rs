//! `cargo xtask sanitize` and `cargo xtask stress`: checks of the `unsafe` code as it runs.

use std::process::Command;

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

/// Valgrind 3.19 makes AVX's ordered "not equal" true of a NaN, and so `is_finite` too.
const MISEMULATED: [&str; 2] = ["--skip", "f16_is_right_on_all_inputs"];

pub(crate) fn valgrind(suite: &Suite) -> Result<()> {
    process::stdout(Command::new(VALGRIND[0]).arg("--version"))
        .context("this task needs Valgrind")?;
    for test in suite.programs()? {
        eprintln!("== {}", test.path.display());
        let mut valgrind = Command::new(VALGRIND[0]);
        valgrind.args(&VALGRIND[1..]).arg(&test.path).args(MISEMULATED).args(&suite.args);
        let package = test.manifest.with_file_name("");
        process::run(valgrind.current_dir(&package).env("CARGO_MANIFEST_DIR", package))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct StressArgs {
    /// Run this many times the cases of `cargo test`
    #[arg(long, value_name = "N", default_value = "500")]
    scale: u32,
}

pub(crate) fn stress(args: &StressArgs) -> Result<()> {
    let mut test = cargo(&["test", "--locked", "--workspace", "--test", "it"]);
    test.args(["--", "--include-ignored", "stress::"]);
    process::run(test.env("TILEGRAPH_CASES", args.scale.to_string()))
}
