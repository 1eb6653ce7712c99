//! The native part of the Python package `tilegraph`. Its manual is `docs/python.md`.
//!
//! ```python
//! import tilegraph
//!
//! outputs = tilegraph.InferenceSession("model.onnx").run(None, {"x": x})
//! ```
#![cfg(feature = "extension")]

mod arrays;
mod call;
mod errors;
mod options;
mod profile;
mod session;
mod sparse;
mod text;
mod trainer;

#[pyo3::pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::call::{after_fork, before_fork};
    #[pymodule_export]
    use crate::errors::{Error, FileError, InternalError, InvalidArgument, UnsupportedError};
    #[pymodule_export]
    use crate::{
        options::Options,
        profile::Profile,
        session::{OnnxModel, Session},
        sparse::SparseProduct,
        text::{Classifier, Embedder, Generator, TextModel},
        trainer::{Trainer, Training},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
