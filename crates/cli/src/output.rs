//! The standard streams. A reader that stops early, such as `head`, changes neither what a command
//! does nor its exit status.

use std::fmt::Display;
use std::io::{self, Write};

pub(crate) struct Stdout(io::StdoutLock<'static>);

impl Stdout {
    pub(crate) fn lock() -> Self {
        Self(io::stdout().lock())
    }
}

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

/// A line that is no part of the result.
pub(crate) fn note(note: impl Display) {
    let _ = writeln!(io::stderr(), "{note}");
}

pub(crate) fn warn(warning: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {warning}");
}

pub(crate) fn error(error: &anyhow::Error) {
    // The libraries' advice knows nothing of flags.
    let flags = [
        ("raise the limit", "--host-memory"),
        ("name the one to use", "--text-field, --pair-field or --label-field"),
        ("have that one replaced", "--force"),
        ("give a smaller window", "--context"),
    ];
    let message = flags.iter().fold(format!("{error:#}"), |all, (advice, flag)| {
        all.replace(advice, &format!("{advice} with {flag}"))
    });
    let _ = writeln!(io::stderr(), "error: {message}");
}
