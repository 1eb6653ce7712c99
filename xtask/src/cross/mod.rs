//! `cargo xtask cross`: the tests on emulated CPUs, for instructions that this one may lack.

mod bochs;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process;
use crate::suite::Suite;

const ARM: &str = "aarch64-unknown-linux-gnu";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The instructions to emulate
    #[arg(default_value = "neon")]
    cpu: Cpu,
    /// For NEON, the folder that holds the `lib` of AArch64
    #[arg(long, value_name = "DIR", default_value = "/usr/aarch64-linux-gnu")]
    sysroot: PathBuf,
    /// For AVX-512, the Linux kernel to boot
    #[arg(long, value_name = "FILE", default_value = "/vmlinuz")]
    linux: PathBuf,
    #[command(flatten)]
    suite: Suite,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cpu {
    /// AArch64 under qemu-user
    Neon,
    /// A Skylake-X under Bochs
    Avx512,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    match args.cpu {
        Cpu::Neon => neon(args),
        Cpu::Avx512 => bochs::test(&args.suite, &args.linux),
    }
}

fn neon(Args { sysroot, suite, .. }: &Args) -> Result<()> {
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
