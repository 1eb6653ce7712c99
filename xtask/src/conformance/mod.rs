//! Checks of the `tilegraph` program against results that other people recorded.

mod attention;
mod matrices;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use formats::DType;

use crate::{calibrate, process};

/// Every check: its name, the file or folder of data that it needs, and what it does.
#[rustfmt::skip]
const CHECKS: &[Check] = &[
    Check::new("attention half host", "bert-slicing", |c| attention::check(c, DType::F16, "host")),
    Check::new("attention half mk2", "bert-slicing", |c| attention::check(c, DType::F16, "mk2")),
    Check::new("attention float host", "bert-slicing", |c| attention::check(c, DType::F32, "host")),
    Check::new("attention float mk2", "bert-slicing", |c| attention::check(c, DType::F32, "mk2")),
    Check::new("matrices", "matrices", matrices::check),
    Check::new("calibration", "poplibs-benchmarks.csv", |c| calibrate::check(c.data)),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that holds the data sets, such as `bert-slicing/`
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Check this `tilegraph` program instead of building one
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

struct Check {
    name: &'static str,
    data: &'static str,
    /// Returns the errors that it measured, in words.
    run: fn(&Case<'_>) -> Result<String>,
}

/// What a check is given.
struct Case<'a> {
    program: &'a Path,
    /// The check's own file or folder of data, which exists.
    data: &'a Path,
    /// An empty folder, removed afterwards.
    scratch: &'a Path,
}

impl Check {
    const fn new(
        name: &'static str,
        data: &'static str,
        run: fn(&Case<'_>) -> Result<String>,
    ) -> Self {
        Self { name, data, run }
    }

    fn run(&self, program: &Path, all_data: &Path) -> Result<String> {
        let data = all_data.join(self.data);
        ensure!(data.exists(), "its data is missing: there is no `{}`", data.display());
        (self.run)(&Case { program, data: &data, scratch: tempfile::tempdir()?.path() })
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut out = io::stdout();
    let Some(data) = &args.data else {
        eprintln!("No check has data that can be downloaded; all {} need --data.", CHECKS.len());
        return Ok(writeln!(out, "0 passed, 0 failed")?);
    };
    let program = match &args.program {
        Some(program) => program.clone(),
        None => process::build_checked("--bin", "tilegraph")?,
    };
    let mut failed = 0;
    for check in CHECKS {
        match check.run(&program, data) {
            Ok(errors) => writeln!(out, "ok {}: {errors}", check.name)?,
            Err(why) => {
                failed += 1;
                writeln!(out, "FAILED {}: {why:#}", check.name)?;
            }
        }
    }
    writeln!(out, "{} passed, {failed} failed", CHECKS.len() - failed)?;
    ensure!(failed == 0, "not every check passed");
    Ok(())
}
