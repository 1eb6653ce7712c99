//! What can go wrong with an array or a file.

use std::io;
use std::path::{Path, PathBuf};

use kernels::DType;
use kernels::memory::Shortage;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message is complete: it names the file, if there is one, and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A file is absent, or the system would not let it be read.
    #[error("cannot read `{}`: {}", path.display(), describe(cause, "no such file"))]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },

    /// A file was overwritten while its tensors were still needed.
    #[error("`{}` has changed since it was opened; load it again", path.display())]
    #[non_exhaustive]
    FileChanged { path: PathBuf },

    /// A file could not be written.
    #[error("cannot write `{}`: {}", path.display(), describe(cause, "no such folder"))]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },

    /// A file is of another format, is damaged, or holds what is not supported. In a text file,
    /// `line` counts from 1.
    #[error("cannot read `{}`{}: {problem}", path.display(), at_line(*line))]
    #[non_exhaustive]
    BadFile { path: PathBuf, line: Option<u64>, problem: String },

    /// An archive has no array of that name.
    #[error("`{}` has no array `{name}`; it holds {}", path.display(), list(names))]
    #[non_exhaustive]
    UnknownArray { path: PathBuf, name: String, names: Vec<String> },

    /// An array or a matrix would pass the [memory limit](crate::memory), or could not be allocated.
    #[error("no memory for {what}: {cause}")]
    #[non_exhaustive]
    OutOfMemory { what: String, cause: Shortage },

    /// The values given for an array do not fill its shape.
    #[error("shape {shape:?} has {expected} elements, but {given} were given")]
    #[non_exhaustive]
    LengthMismatch { shape: Vec<usize>, expected: usize, given: usize },

    /// Elements were borrowed as a type that they do not have.
    #[error("the array holds {found}, not {expected}; convert it first")]
    #[non_exhaustive]
    TypeMismatch { expected: DType, found: DType },

    /// A conversion would change the kind of the elements.
    #[error(
        "cannot convert {from} to {to}: only floats convert to floats, \
         and integers or bools to integers"
    )]
    #[non_exhaustive]
    Conversion { from: DType, to: DType },

    /// An integer does not fit the type it is converted to. `index` counts in row-major order.
    #[error("element {index} is {value}, which does not fit in {to}")]
    #[non_exhaustive]
    OutOfRange { index: usize, value: i128, to: DType },
}

impl Error {
    pub(crate) fn no_memory(dtype: DType, shape: &[usize], cause: Shortage) -> Self {
        Self::OutOfMemory { what: format!("an array of {dtype} {shape:?}"), cause }
    }
}

/// A reader's failure, before it knows its file.
#[derive(Debug)]
pub(crate) enum Failure {
    Io(io::Error),
    Defect(String),
    Other(Error),
}

impl Failure {
    pub(crate) fn defect(problem: impl ToString) -> Self {
        Self::Defect(problem.to_string())
    }

    pub(crate) fn in_file(self, path: &Path, line: Option<u64>) -> Error {
        match self {
            Self::Io(cause) => Error::Read { path: path.into(), cause },
            Self::Defect(problem) => Error::BadFile { path: path.into(), line, problem },
            Self::Other(Error::OutOfMemory { what, cause }) => {
                Error::OutOfMemory { what: format!("{what} in `{}`", path.display()), cause }
            }
            Self::Other(error) => error,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// The system's words for a missing path leave open which part of it is missing.
fn describe(cause: &io::Error, not_found: &str) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound if cause.raw_os_error().is_some() => not_found.to_owned(),
        _ => cause.to_string(),
    }
}

fn at_line(line: Option<u64>) -> String {
    line.map(|line| format!(", line {line}")).unwrap_or_default()
}

pub(crate) fn list(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown = names.iter().take(SHOWN).map(|name| format!("`{}`", name.escape_debug()));
    let shown = Vec::from_iter(shown).join(", ");
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown,
        count => format!("{shown} and {} more", count - SHOWN),
    }
}
