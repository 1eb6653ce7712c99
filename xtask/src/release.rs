//! `cargo xtask semver` and `cargo xtask deny`: what is promised to users, and what is passed on.

use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{self, cargo};
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct SemverArgs {
    /// The git revision to stay compatible with, such as the last release's tag
    #[arg(long, value_name = "REV")]
    baseline: String,
    /// A package to check; repeat for several [default: every library]
    #[arg(short, long = "package", value_name = "NAME")]
    packages: Vec<String>,
}

pub(crate) fn semver(args: &SemverArgs) -> Result<()> {
    require("semver-checks")?;
    let mut packages = args.packages.clone();
    if packages.is_empty() {
        let mut list = Command::new("git");
        list.args(["ls-tree", "-d", "--name-only", &args.baseline, "crates/"]);
        let folders = process::stdout(list.current_dir(process::root()))?;
        for member in workspace::members()?.into_iter().filter(workspace::Member::is_library) {
            match folders.lines().any(|folder| member.folder.ends_with(folder)) {
                true => packages.push(member.name),
                false => eprintln!("{} is new, so it has no API to keep", member.name),
            }
        }
    }
    // Additions are allowed and nothing else is, whatever the two version numbers would excuse.
    let mut check = cargo(&["semver-checks", "--release-type", "minor", "--default-features"]);
    check.args(["--baseline-rev", &args.baseline]);
    process::run(check.args(packages.iter().flat_map(|package| ["--package", package])))
}

#[derive(clap::Args)]
pub(crate) struct DenyArgs {
    /// Also look for known vulnerabilities, which needs the network
    #[arg(long)]
    advisories: bool,
}

pub(crate) fn deny(args: &DenyArgs) -> Result<()> {
    require("deny")?;
    let mut check = cargo(&["deny", "--workspace", "--locked", "check"]);
    check.args(["licenses", "bans", "sources"]).args(args.advisories.then_some("advisories"));
    process::run(&mut check)
}

fn require(subcommand: &str) -> Result<()> {
    let found = process::stdout(&mut cargo(&[subcommand, "--version"]));
    found.map(drop).with_context(|| format!("run `cargo install --locked cargo-{subcommand}`"))
}
