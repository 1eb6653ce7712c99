//! What can go wrong with an array or a file.

use std::io;
use std::path::PathBuf;

use kernels::DType;

use crate::{mtx, npy};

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

    /// A file could not be written.
    #[error("cannot write `{}`: {}", path.display(), describe(cause, "no such folder"))]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },

    /// A file does not hold an array that [`npy::read`] accepts.
    #[error("cannot read `{}`: {defect}", path.display())]
    #[non_exhaustive]
    Npy { path: PathBuf, defect: npy::Defect },

    /// A file does not hold a matrix that [`mtx::read`] accepts. Lines count from 1, and 0 stands
    /// for the whole file.
    #[error("cannot read `{}`{}: {defect}", path.display(), at_line(*line))]
    #[non_exhaustive]
    MatrixMarket { path: PathBuf, line: u64, defect: mtx::Defect },

    /// The values given for an array do not fill its shape.
    #[error("shape {shape:?} has {expected} elements, but {given} were given")]
    #[non_exhaustive]
    Length { shape: Vec<usize>, expected: usize, given: usize },

    /// An array's size overflows, or its memory could not be allocated.
    #[error("an array of type {dtype} and shape {shape:?} does not fit in memory")]
    #[non_exhaustive]
    TooLarge { dtype: DType, shape: Vec<usize> },

    /// Elements were borrowed as a type that they do not have.
    #[error("the array holds {actual}, not {requested}; convert it first")]
    #[non_exhaustive]
    WrongType { actual: DType, requested: DType },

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

/// The system's words for a missing path leave open which part of it is missing.
fn describe(cause: &io::Error, not_found: &str) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound if cause.raw_os_error().is_some() => not_found.to_owned(),
        _ => cause.to_string(),
    }
}

fn at_line(line: u64) -> String {
    if line == 0 { String::new() } else { format!(", line {line}") }
}
