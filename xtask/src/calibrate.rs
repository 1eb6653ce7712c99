//! The device model against a table of benchmarks, through the `calibrate` program.

use std::ffi::OsString;
use std::path::Path;
use std::process::{self, Command};

use anyhow::Result;

use crate::process::{build_release, output, stdout};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The table, and any flags; `--help` lists them
    #[arg(value_name = "F.csv", required = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

fn program() -> Result<Command> {
    Ok(Command::new(build_release("tilegraph-benches", "calibrate")?))
}

/// The program has made its own complaints, so only its exit status is passed on.
pub(crate) fn run(args: &Args) -> Result<()> {
    let mut command = program()?;
    command.args(&args.args).stdout(process::Stdio::inherit()).stderr(process::Stdio::inherit());
    process::exit(output(&mut command)?.status.code().unwrap_or(1))
}

/// The agreement in words, or an error if it is less than is required.
pub(crate) fn check(table: &Path) -> Result<String> {
    Ok(stdout(program()?.arg(table).arg("--check"))?.trim_end().into())
}
