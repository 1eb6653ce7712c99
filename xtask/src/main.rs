//! The project's checks and benchmarks, run as `cargo xtask`.

mod accuracy;
mod bench;
mod browser;
mod calibrate;
mod ci;
mod conformance;
mod cross;
mod fuzz;
mod install;
mod manual;
mod process;
mod release;
mod sanitize;
mod suite;
mod workspace;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// tilegraph's checks and benchmarks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check the format, the crate layering, where `unsafe` is allowed, Clippy, the tests, the
    /// manual's links and commands, and rustdoc.
    Ci(ci::Args),
    /// Check the `tilegraph` program against outside data.
    Conformance(conformance::Args),
    /// Test the profile page in headless Chromium.
    Browser(browser::Args),
    /// Check the manual's links, and run its commands to their ends with a release build.
    Manual(manual::Args),
    /// Run the tests on an emulated AArch64 CPU, which has NEON.
    Cross(cross::Args),
    /// Run the tests under Valgrind.
    Sanitize(suite::Suite),
    /// Stress the thread pool, and check that a container's quota sets its size.
    Stress(sanitize::StressArgs),
    /// Check that the libraries keep the public API of an earlier revision.
    Semver(release::SemverArgs),
    /// Check the licences and sources of the dependencies.
    Deny(release::DenyArgs),
    /// Install the program and use each library from outside the checkout.
    Install(install::Args),
    /// Time the workloads, alone or against other libraries.
    Bench(bench::Args),
    /// Simulate workloads on 4 to 64 cores, from the times of their tasks on this machine.
    #[command(disable_help_flag = true)]
    Cores {
        /// The workloads, and any flags; `--help` lists them
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Draw the README's chart from the table in docs/performance.md.
    Chart,
    /// Check the error bounds of the element-wise functions over the range of `f32`.
    Accuracy(accuracy::Args),
    /// Feed damaged input to the parsers: search with libFuzzer, or try seeded corruptions.
    Fuzz(fuzz::Args),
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
        Task::Manual(args) => manual::run(&args),
        Task::Cross(args) => cross::run(&args),
        Task::Sanitize(suite) => sanitize::valgrind(&suite),
        Task::Stress(args) => sanitize::stress(&args),
        Task::Semver(args) => release::semver(&args),
        Task::Deny(args) => release::deny(&args),
        Task::Install(args) => install::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Cores { args } => process::hand_over("cores", &args),
        Task::Chart => bench::chart::run(),
        Task::Accuracy(args) => accuracy::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Calibrate(args) => calibrate::run(&args),
        Task::Passes { args } => process::hand_over("passes", &args),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
