//! The `tilegraph` program: flags, files and printing around the libraries.

mod commands;
mod data;
mod job;
mod model_flags;
mod packed_attention;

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

/// Standard output. A reader that stops early, such as `head`, changes neither what the command
/// does nor its exit status.
struct Stdout(io::StdoutLock<'static>);

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_unread(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_unread(self.0.flush(), ())
    }
}

fn unless_unread<T>(result: io::Result<T>, done: T) -> io::Result<T> {
    result.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(done) } else { Err(error) },
    )
}

fn main() -> ExitCode {
    let cli = commands::with_options_files(std::env::args_os()).map(Cli::parse_from);
    let Err(error) = cli.and_then(|cli| cli.command.run(&mut Stdout(io::stdout().lock()))) else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}
