//! Everything that a change must pass, quickest first.

mod ir_folders;
mod layering;
mod unsafe_fence;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::process::{self, cargo};
use crate::{manual, workspace};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The steps to run [default: all]
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Step {
    Format,
    Layering,
    Unsafe,
    Clippy,
    Test,
    Manual,
    Docs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let steps = if args.steps.is_empty() { Step::value_variants() } else { &args.steps };
    for step in steps {
        let name = format!("{step:?}").to_lowercase();
        eprintln!("== {name}");
        step.run().with_context(|| format!("the {name} step failed"))?;
    }
    Ok(())
}

impl Step {
    fn run(self) -> Result<()> {
        match self {
            Self::Format => process::run(&mut cargo(&["fmt", "--all", "--check"])),
            Self::Layering => {
                refuse(&layering::violations(&workspace::members()?))?;
                refuse(&ir_folders::violations(&process::root())?)
            }
            Self::Unsafe => {
                refuse(&unsafe_fence::violations(&process::root(), &workspace::members()?)?)
            }
            Self::Clippy => process::run(
                cargo(&["clippy", "--workspace", "--all-targets"]).args(["--", "-D", "warnings"]),
            ),
            Self::Test => process::run(&mut cargo(&["test", "--workspace"])),
            Self::Manual => manual::check_quickly(),
            Self::Docs => process::run(
                cargo(&["doc", "--workspace", "--no-deps"]).env("RUSTDOCFLAGS", "-D warnings"),
            ),
        }
    }
}

fn refuse(violations: &[String]) -> Result<()> {
    ensure!(violations.is_empty(), "\n  {}", violations.join("\n  "));
    Ok(())
}
