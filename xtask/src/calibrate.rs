//! The device model against a table of benchmarks, through the `calibrate` program.

use std::ffi::OsString;
use std::path::Path;
use std::process::{self, Command};

use anyhow::Result;

use crate::process::{build_checked, build_release, output, stdout};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The table, and any flags; `--help` lists them
    #[arg(value_name = "F.csv", required = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// The program has made its own complaints, so only its exit status is passed on.
pub(crate) fn run(args: &Args) -> Result<()> {
    let mut command = Command::new(build_release("tilegraph-benches", "calibrate")?);
    command.args(&args.args).stdout(process::Stdio::inherit()).stderr(process::Stdio::inherit());
    process::exit(output(&mut command)?.status.code().unwrap_or(1))
}

/// The agreement in words, or an error if it is less than is required.
pub(crate) fn check(table: &Path) -> Result<String> {
    let mut command = Command::new(build_checked("--bin", "calibrate")?);
    Ok(stdout(command.arg(table).arg("--check"))?.trim_end().into())
}
