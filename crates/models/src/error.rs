//! What can go wrong.

use std::fmt::Display;
use std::path::PathBuf;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A model that cannot be used, or an input that does not suit it.
///
/// Its message is complete, and its wording may change between releases.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("cannot find the model `{name}`: {problem}")]
    #[non_exhaustive]
    NotFound { name: String, problem: String },
    #[error("`{model}` has no {file}; {remedy}")]
    #[non_exhaustive]
    MissingFile { model: String, file: String, remedy: String },
    #[error("cannot use `{}`: {problem}", path.display())]
    #[non_exhaustive]
    BadFile { path: PathBuf, problem: String },
    #[error("cannot download {url}: {problem}")]
    #[non_exhaustive]
    Download { url: String, problem: String },
    #[error("the architecture `{name}` is not implemented; those that are: {known}")]
    #[non_exhaustive]
    UnknownArchitecture { name: String, known: String },
    #[error("`{key}` is {value} in `{}`, {problem}", path.display())]
    #[non_exhaustive]
    Setting { path: PathBuf, key: String, value: String, problem: String },
    #[error("the tensor `{name}` {problem}")]
    #[non_exhaustive]
    Tensor { name: String, problem: String },
    #[error("the {what} has {tokens} tokens, but the context holds {context}; shorten it")]
    #[non_exhaustive]
    TooLong { what: &'static str, tokens: usize, context: usize },
    #[error("cannot save to `{}`: {problem}", path.display())]
    #[non_exhaustive]
    Destination { path: PathBuf, problem: String },
    #[error("the chat template failed: {problem}")]
    #[non_exhaustive]
    Template { problem: String },
    #[error("{problem}")]
    #[non_exhaustive]
    Invalid { problem: String },
    #[error(transparent)]
    Graph(Box<ir::Error>),
    #[error(transparent)]
    Format(Box<formats::Error>),
}

impl Error {
    /// A refusal of your own, as from an [`Architecture`](crate::Architecture).
    pub fn invalid(problem: impl Display) -> Self {
        Self::Invalid { problem: problem.to_string() }
    }

    pub(crate) fn bad_file(path: impl Into<PathBuf>, problem: impl Display) -> Self {
        Self::BadFile { path: path.into(), problem: problem.to_string() }
    }
}

impl From<ir::Error> for Error {
    fn from(error: ir::Error) -> Self {
        // A runner passes on the errors of the function that builds its graphs.
        match error {
            ir::Error::Other(other) => other.downcast().map_or_else(
                |other| Self::Graph(Box::new(ir::Error::Other(other))),
                |own: Box<Self>| *own,
            ),
            error => Self::Graph(Box::new(error)),
        }
    }
}

impl From<formats::Error> for Error {
    fn from(error: formats::Error) -> Self {
        Self::Format(Box::new(error))
    }
}

/// Returns [`Error::invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid(format_args!($($message)+)));
        }
    };
}
pub(crate) use require;
