//! The device model against a table of benchmarks, through the `calibrate` program.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::{build_checked, hand_over, stdout};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The table, and any flags; `--help` lists them
    #[arg(value_name = "F.csv", required = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    hand_over("calibrate", &args.args)
}

/// The agreement in words, or an error if it is less than is required.
pub(crate) fn check(table: &Path) -> Result<String> {
    check_rows(table, "")
}

/// The same for the rows with `part` in their names.
pub(crate) fn check_rows(table: &Path, part: &str) -> Result<String> {
    let mut command = Command::new(build_checked("--bin", "calibrate")?);
    Ok(stdout(command.arg(table).args(["--check", "--only", part]))?.trim_end().into())
}
