//! ONNX models, and running them.

use std::path::PathBuf;

use ir::onnx::{Dim, Port};
use ir::{Model, Runner, RunnerOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::arrays::{self, to_numpy, type_string};
use crate::call::{detached, interruptible};
use crate::errors::{Result, invalid};
use crate::options::Options;

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct OnnxModel(pub(crate) Model);

/// A name, a type and a shape, as onnxruntime gives them.
type Described = (String, Option<String>, Vec<Py<PyAny>>);

/// The fields of `ModelMetadata`, in order.
type Metadata = (String, String, String, String, String, i64, Vec<(String, String)>);

fn describe(py: Python<'_>, ports: &[Port]) -> PyResult<Vec<Described>> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        _ => Ok(py.None()),
    };
    let one = |port: &Port| {
        let shape = port.dims().unwrap_or_default().iter().map(size).collect::<PyResult<_>>()?;
        Ok((port.name().into(), port.dtype().map(type_string), shape))
    };
    ports.iter().map(one).collect()
}

#[pymethods]
impl OnnxModel {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> Result<Self> {
        detached(py, || Ok(Self(Model::load(path)?)))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: PyBackedBytes) -> Result<Self> {
        detached(py, || Ok(Self(Model::from_bytes(data)?)))
    }

    /// The inputs, the inputs that have a default, and the outputs.
    fn ports(&self, py: Python<'_>) -> PyResult<Vec<Vec<Described>>> {
        [self.0.inputs(), self.0.optional_inputs(), self.0.outputs()]
            .iter()
            .map(|it| describe(py, it))
            .collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        self.0.files().map(PathBuf::from).collect()
    }

    fn metadata(&self) -> Metadata {
        let it = self.0.metadata();
        // onnxruntime gives this number for a model that has no version.
        let version = it.version.unwrap_or(i64::MAX);
        (
            it.producer,
            it.graph_name,
            it.domain,
            it.description,
            it.graph_description,
            version,
            it.properties,
        )
    }
}

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Session {
    runner: Runner,
    outputs: Vec<String>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, model: &OnnxModel, options: &Options) -> Result<Self> {
        let outputs = model.0.outputs().iter().map(|port| port.name().into()).collect();
        let options = RunnerOptions::new().session_options(options.0.clone());
        detached(py, || Ok(Self { runner: Runner::new(&model.0, &options)?, outputs }))
    }

    fn run<'py>(
        &self,
        names: Option<Vec<String>>,
        feed: &Bound<'py, PyDict>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let (py, names) =
            (feed.py(), names.as_deref().filter(|it| !it.is_empty()).unwrap_or(&self.outputs));
        if let Some(name) = names.iter().find(|name| !self.outputs.contains(name)) {
            return Err(invalid(format_args!(
                "there is no output `{name}`; the model has {}",
                self.outputs.join(", ")
            )));
        }
        let inputs = arrays::inputs(feed)?;
        let views = inputs
            .iter()
            .map(|(name, it)| Ok((&**name, it.view()?)))
            .collect::<Result<Vec<_>>>()?;
        let mut outputs = detached(py, || {
            let prepared = self.runner.prepare_borrowed(&views)?;
            interruptible(|is_cancelled| Ok(prepared.run_until(is_cancelled)?))
        })?;
        let mut given = Vec::<Bound<'py, PyAny>>::with_capacity(names.len());
        for (place, name) in names.iter().enumerate() {
            given.push(match names[..place].iter().position(|earlier| earlier == name) {
                Some(earlier) => given[earlier].call_method0("copy")?,
                None => to_numpy(py, outputs.take(name)?)?,
            });
        }
        Ok(given)
    }
}
