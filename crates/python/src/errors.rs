//! Our errors as Python's exceptions.

use ir::onnx::OnnxError;
use ir::{formats, ops_sparse, tilegraph};
use pyo3::exceptions::PyException;
use pyo3::{PyErr, create_exception};

create_exception!(tilegraph, Error, PyException, "The base of every error of tilegraph.");
create_exception!(tilegraph, InvalidArgument, Error, "A model, an input or a setting is wrong.");
create_exception!(
    tilegraph,
    UnsupportedError,
    Error,
    "tilegraph does not have what was asked for."
);
create_exception!(
    tilegraph,
    FileError,
    Error,
    "A file cannot be found, read, written or downloaded."
);
create_exception!(tilegraph, InternalError, Error, "A fault in tilegraph itself.");

/// An exception, which `?` makes of any of the crates' errors.
#[derive(Debug)]
pub(crate) struct Failure(PyErr);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) fn invalid(message: impl ToString) -> Failure {
    Failure(InvalidArgument::new_err(message.to_string()))
}

/// The value that has this name among `choices`.
pub(crate) fn choose<T, const N: usize>(
    what: &str,
    name: &str,
    choices: [(&str, T); N],
) -> Result<T> {
    let names = choices.each_ref().map(|it| it.0).join(", ");
    let chosen = choices.into_iter().find(|it| it.0 == name).map(|it| it.1);
    chosen
        .ok_or_else(|| invalid(format_args!("the {what} is `{name}`, but must be one of {names}")))
}

type Class = fn(String) -> PyErr;

fn class_of_format(error: &formats::Error) -> Class {
    use formats::Error::{FileChanged, Read, Write};
    match error {
        Read { .. } | Write { .. } | FileChanged { .. } => FileError::new_err,
        _ => InvalidArgument::new_err,
    }
}

fn class_of(error: &ir::Error) -> Class {
    use OnnxError::{FileChanged, Read, UnsupportedOperators, UnsupportedType};
    match error {
        ir::Error::InNode { cause, .. } | ir::Error::ForInputs { cause, .. } => class_of(cause),
        ir::Error::Onnx(Read { .. } | FileChanged { .. }) => FileError::new_err,
        ir::Error::Onnx(UnsupportedOperators { .. } | UnsupportedType { .. })
        | ir::Error::NoGradient => UnsupportedError::new_err,
        ir::Error::Format(error) => class_of_format(error),
        ir::Error::IllFormed { .. } => InternalError::new_err,
        _ => InvalidArgument::new_err,
    }
}

impl From<ir::Error> for Failure {
    fn from(error: ir::Error) -> Self {
        Self(class_of(&error)(error.to_string()))
    }
}

impl From<models::Error> for Failure {
    fn from(error: models::Error) -> Self {
        use models::Error::{Download, Format, Graph, MissingFile, NotFound, UnknownArchitecture};
        let class: Class = match &error {
            NotFound { .. } | MissingFile { .. } | Download { .. } => FileError::new_err,
            UnknownArchitecture { .. } => UnsupportedError::new_err,
            Graph(error) => class_of(error),
            Format(error) => class_of_format(error),
            _ => InvalidArgument::new_err,
        };
        Self(class(error.to_string()))
    }
}

macro_rules! through_ir {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                ir::Error::from(error).into()
            }
        }
    )*};
}
through_ir!(formats::Error, tilegraph::Error, ops_sparse::Error);

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
