//! `cargo xtask accuracy`: the sweep behind the bounds in `docs/accuracy.md`.

use std::num::NonZeroU32;

use anyhow::Result;

use crate::process;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The functions to check [default: all]
    functions: Vec<String>,
    /// Check every Nth bit pattern of `f32`.
    #[arg(long, value_name = "N", default_value = "1")]
    step: NonZeroU32,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let sweep = ["bench", "--package", "tilegraph-kernels", "--bench", "accuracy"];
    let options = ["--", "--step", &args.step.to_string()];
    process::run(process::cargo(&sweep).args(options).args(&args.functions))
}
