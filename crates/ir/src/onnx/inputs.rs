//! Checks what a model is given against what it declares.

use std::borrow::Cow;

use formats::Array;
use indexmap::IndexMap;

use super::import::Given;
use super::{Dim, OnnxError, Port};
use crate::{Error, Result, ValueInfo};

/// The shapes of a model's inputs, for [`Model::graph`](super::Model::graph).
///
/// ```
/// let shapes = ir::onnx::Shapes::new().dim("batch", 1).dim("sequence", 128);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Shapes<'a> {
    dims: IndexMap<String, usize>,
    shapes: IndexMap<String, Vec<usize>>,
    arrays: IndexMap<String, &'a Array>,
}

impl<'a> Shapes<'a> {
    /// No sizes yet, which is enough for a model whose shapes are all fixed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of a named dimension, in each input that is not given a shape of its own.
    pub fn dim(mut self, name: &str, size: usize) -> Self {
        self.dims.insert(name.into(), size);
        self
    }

    /// The shape of one input.
    pub fn shape(mut self, input: &str, shape: impl AsRef<[usize]>) -> Self {
        self.shapes.insert(input.into(), shape.as_ref().into());
        self
    }

    /// The shape of one input, and its values in case some other shape depends on them.
    pub fn array(mut self, input: &str, array: &'a Array) -> Self {
        self.arrays.insert(input.into(), array);
        self
    }
}

/// The inputs that a model declares.
#[derive(Clone, Copy)]
pub(super) struct Declared<'m>(pub &'m [Port]);

impl Declared<'_> {
    /// The arrays in the model's order, each with the type that the model wants.
    pub(super) fn arrange<'a>(self, inputs: &[(&str, &'a Array)]) -> Result<Vec<Cow<'a, Array>>> {
        let mut arranged = vec![None; self.0.len()];
        for &(name, array) in inputs {
            let index = self.position(name)?;
            if arranged[index].replace(self.conform(&self.0[index], array)?).is_some() {
                return Err(self.refuse(name, "is given twice".into()).into());
            }
        }
        let given = |(port, array): (&Port, Option<_>)| {
            array.ok_or_else(|| self.refuse(port.name(), "is missing".into()).into())
        };
        self.0.iter().zip(arranged).map(given).collect()
    }

    /// Each input's type and shape, and its values if there are any.
    pub(super) fn resolve<'a>(
        self,
        shapes: &Shapes<'a>,
    ) -> Result<Vec<(ValueInfo, Option<Cow<'a, Array>>)>> {
        for name in shapes.shapes.keys().chain(shapes.arrays.keys()) {
            self.position(name)?;
        }
        let is_declared = |name: &str| {
            let mut dims = self.0.iter().flat_map(|port| port.dims().unwrap_or_default());
            dims.any(|dim| matches!(dim, Dim::Named(own) if own == name))
        };
        if let Some(name) = shapes.dims.keys().find(|name| !is_declared(name)) {
            return Err(self.refuse_dim(name, "is not one of the model's").into());
        }
        let own_shape = |port: &Port| match shapes.arrays.get(port.name()) {
            Some(array) => Some(array.shape()),
            None => shapes.shapes.get(port.name()).map(Vec::as_slice),
        };
        let mut sizes = IndexMap::new();
        for port in self.0 {
            sizes.extend(named_sizes(port, own_shape(port).unwrap_or_default()));
        }
        sizes.extend(shapes.dims.iter().map(|(name, &size)| (&**name, size)));

        let resolve = |port: &Port| {
            if let Some(array) = shapes.arrays.get(port.name()) {
                let array = self.conform(port, array)?;
                return Ok((ValueInfo::new(array.dtype(), array.shape()), Some(array)));
            }
            let shape =
                own_shape(port).map_or_else(|| self.shape(port, &sizes), |s| Ok(s.into()))?;
            self.check_shape(port, &shape)?;
            let untyped = || self.refuse(port.name(), "has no type, so give its values".into());
            Ok((ValueInfo::new(port.dtype().ok_or_else(untyped)?, shape), None))
        };
        self.0.iter().map(resolve).collect()
    }

    /// The failure of an import, with what the inputs' shapes may have to do with it.
    pub(super) fn explain(self, error: Error, inputs: &[Given<'_>]) -> Error {
        if let Some(disagreement) = self.disagreement(inputs) {
            return disagreement.into();
        }
        if !matches!(error, Error::InNode { .. }) || self.0.iter().all(Port::is_fixed) {
            return error;
        }
        let describe =
            |(port, given): (&Port, &Given<'_>)| format!("`{}` {}", port.name(), given.info);
        let inputs = Vec::from_iter(self.0.iter().zip(inputs).map(describe)).join(", ");
        Error::ForInputs { inputs, cause: Box::new(error) }
    }

    /// Exporters reuse a name for sizes that may differ, so that alone is no mistake. But it is the
    /// likely cause of an import's failure.
    fn disagreement(self, inputs: &[Given<'_>]) -> Option<OnnxError> {
        let mut first = IndexMap::new();
        for (port, Given { info, .. }) in self.0.iter().zip(inputs) {
            for (dim, size) in named_sizes(port, info.shape()) {
                let (other, there) = *first.entry(dim).or_insert((port.name(), size));
                if there != size {
                    let problem = format!("has {dim} = {size}, but in `{other}` it is {there}");
                    return Some(self.refuse(port.name(), problem));
                }
            }
        }
        None
    }

    fn shape(self, port: &Port, sizes: &IndexMap<&str, usize>) -> Result<Vec<usize>, OnnxError> {
        let unnamed =
            || self.refuse(port.name(), "has a dimension with no name, so give its shape".into());
        let size = |dim: &Dim| match dim {
            &Dim::Fixed(size) => Ok(size),
            Dim::Named(name) => {
                sizes.get(&**name).copied().ok_or_else(|| self.refuse_dim(name, "needs a size"))
            }
            Dim::Unknown => Err(unnamed()),
        };
        port.dims().ok_or_else(unnamed)?.iter().map(size).collect()
    }

    fn conform<'a>(self, port: &Port, array: &'a Array) -> Result<Cow<'a, Array>, OnnxError> {
        self.check_shape(port, array.shape())?;
        let dtype = port.dtype().unwrap_or(array.dtype());
        if dtype == array.dtype() {
            return Ok(Cow::Borrowed(array));
        }
        array.convert(dtype).map(Cow::Owned).map_err(|cause| {
            let problem = match cause {
                formats::Error::Conversion { .. } => format!("has type {}", array.dtype()),
                _ => format!("cannot be converted, as {cause}"),
            };
            self.refuse(port.name(), problem)
        })
    }

    fn check_shape(self, port: &Port, shape: &[usize]) -> Result<(), OnnxError> {
        let fits = |(dim, &size): (&Dim, _)| !matches!(dim, &Dim::Fixed(fixed) if fixed != size);
        match port.dims() {
            Some(dims) if dims.len() != shape.len() || !dims.iter().zip(shape).all(fits) => {
                Err(self.refuse(port.name(), format!("has the shape {shape:?}")))
            }
            _ => Ok(()),
        }
    }

    fn position(self, name: &str) -> Result<usize, OnnxError> {
        let position = self.0.iter().position(|port| port.name() == name);
        position.ok_or_else(|| self.refuse(name, "is not one of the model's".into()))
    }

    fn refuse(self, input: &str, problem: String) -> OnnxError {
        OnnxError::Input { name: input.into(), problem, wanted: self.in_words() }
    }

    fn refuse_dim(self, dim: &str, problem: &'static str) -> OnnxError {
        OnnxError::Dimension { name: dim.into(), problem, wanted: self.in_words() }
    }

    fn in_words(self) -> String {
        match self.0 {
            [] => "no input".into(),
            ports => Vec::from_iter(ports.iter().map(Port::to_string)).join(", "),
        }
    }
}

fn named_sizes<'p>(port: &'p Port, shape: &[usize]) -> impl Iterator<Item = (&'p str, usize)> {
    port.dims().unwrap_or_default().iter().zip(shape).filter_map(|(dim, &size)| match dim {
        Dim::Named(name) => Some((&**name, size)),
        _ => None,
    })
}
