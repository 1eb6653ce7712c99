//! The `tilegraph` program: flags, files and printing around the libraries.

mod commands;
mod data;
mod job;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Tensor programs for tile machines, run on this CPU.
///
/// An open re-creation of Poplar, independent of Graphcore.
#[derive(Debug, Parser)]
#[command(name = "tilegraph", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let cli = commands::with_options_files(std::env::args_os()).map(Cli::parse_from);
    let Err(error) = cli.and_then(|cli| cli.command.run(&mut io::stdout().lock())) else {
        return ExitCode::SUCCESS;
    };
    // A reader that stops early, such as `head`, is no failure.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}
