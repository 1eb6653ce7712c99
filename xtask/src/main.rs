//! The project's checks and benchmarks, run as `cargo xtask`.

mod accuracy;
mod bench;
mod browser;
mod calibrate;
mod ci;
mod conformance;
mod process;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// tilegraph's checks and benchmarks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check the format, the crate layering, where `unsafe` is allowed, Clippy, the tests and docs.
    Ci(ci::Args),
    /// Check the `tilegraph` program against outside data.
    Conformance(conformance::Args),
    /// Test the profile page in headless Chromium.
    Browser(browser::Args),
    /// Time the workloads, alone or against other libraries.
    Bench(bench::Args),
    /// Check the error bounds of the element-wise functions over the range of `f32`.
    Accuracy(accuracy::Args),
    /// Set the device model's figures beside those of a table of benchmarks.
    #[command(disable_help_flag = true)]
    Calibrate(calibrate::Args),
    /// Measure what the IR's passes save and what they cost, on a transformer in training.
    #[command(disable_help_flag = true)]
    Passes {
        /// `savings` or `time`, and any flags; `--help` lists them
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Ci(args) => ci::run(&args),
        Task::Conformance(args) => conformance::run(&args),
        Task::Browser(args) => browser::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Accuracy(args) => accuracy::run(&args),
        Task::Calibrate(args) => calibrate::run(&args),
        Task::Passes { args } => process::hand_over("passes", &args),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
