//! The `tilegraph` program: flags, files and printing around the libraries.

mod arrays;
mod commands;
mod data;
mod files;
mod flags;
mod job;
mod output;
mod packed_attention;
mod texts;

use std::process::ExitCode;

use clap::Parser;

/// Tensor programs for tile machines, run on this CPU.
///
/// An open re-creation of Poplar, independent of Graphcore.
#[derive(Debug, Parser)]
#[command(name = "tilegraph", bin_name = "tilegraph", version, arg_required_else_help = true)]
#[command(
    after_help = "Exit status: 0 for success, 1 for a failed check or bad input, 2 for bad usage."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn run() -> anyhow::Result<()> {
    let arguments = commands::with_options_files(std::env::args_os())?;
    Cli::parse_from(flags::spread_lists(arguments)).command.run(&mut output::Stdout::lock())
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    output::error(&error);
    ExitCode::from(if error.is::<flags::BadUsage>() { 2 } else { 1 })
}
