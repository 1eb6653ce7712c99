//! `cargo xtask cross`: the tests on AArch64 under qemu-user, so that the NEON kernels are run.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process;
use crate::suite::Suite;

const ARM: &str = "aarch64-unknown-linux-gnu";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that holds the `lib` of AArch64
    #[arg(long, value_name = "DIR", default_value = "/usr/aarch64-linux-gnu")]
    sysroot: PathBuf,
    #[command(flatten)]
    suite: Suite,
}

pub(crate) fn run(Args { sysroot, suite }: &Args) -> Result<()> {
    let (linker, emulator) = ("aarch64-linux-gnu-gcc", "qemu-aarch64");
    for tool in [linker, emulator] {
        process::stdout(Command::new(tool).arg("--version"))
            .context("docs/testing.md says what this task needs")?;
    }
    let mut test = suite.cargo_test();
    test.args(["--target", ARM, "--config", &format!("target.{ARM}.linker = {linker:?}")]);
    test.args(["--config", &format!("target.{ARM}.runner = {emulator:?}")]);
    process::run(test.env("QEMU_LD_PREFIX", sysroot).arg("--").args(&suite.args))
}
