//! Checks what a model is given against what it declares.

use std::collections::HashSet;

use formats::{Array, ArrayView};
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
    constants: HashSet<String>,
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

    /// The shape of one input. The graph has an [optional](super::Model::optional_inputs) one only if
    /// it is given a shape or an array.
    pub fn shape(mut self, input: &str, shape: impl AsRef<[usize]>) -> Self {
        self.shapes.insert(input.into(), shape.as_ref().into());
        self
    }

    /// The shape of one input, and its values in case some other shape depends on them.
    pub fn array(mut self, input: &str, array: &'a Array) -> Self {
        self.arrays.insert(input.into(), array);
        self
    }

    /// Builds the values of one input into the graph, which then lacks that input.
    pub fn constant(mut self, input: &str, array: &'a Array) -> Self {
        self.constants.insert(input.into());
        self.array(input, array)
    }
}

/// The values of an input: the caller's own, or a copy in the type that the model wants.
pub(crate) enum InputValues<'a> {
    Borrowed(ArrayView<'a>),
    Owned(Array),
}

impl InputValues<'_> {
    pub(crate) fn view(&self) -> ArrayView<'_> {
        match self {
            Self::Borrowed(view) => *view,
            Self::Owned(array) => array.into(),
        }
    }

    pub(crate) fn info(&self) -> ValueInfo {
        ValueInfo::new(self.view().dtype(), self.view().shape())
    }
}

/// An input with its type and shape, and its values if there are any.
pub(super) struct Resolved<'a> {
    port: usize,
    pub(super) is_constant: bool,
    info: ValueInfo,
    pub(super) values: Option<InputValues<'a>>,
}

impl Resolved<'_> {
    pub(super) fn given(&self) -> Given<'_> {
        let &Self { port, is_constant, .. } = self;
        Given {
            port,
            is_constant,
            info: self.info.clone(),
            values: self.values.as_ref().map(InputValues::view),
        }
    }

    pub(super) fn into_owned(self) -> Result<Resolved<'static>> {
        let Self { port, is_constant, info, values } = self;
        let values = values.map(|it| it.view().to_array().map(InputValues::Owned)).transpose()?;
        Ok(Resolved { port, is_constant, info, values })
    }
}

/// The inputs that a model declares.
#[derive(Clone, Copy)]
pub(super) struct Declared<'m> {
    pub(super) ports: &'m [Port],
    /// This many of the first have no default.
    pub(super) required: usize,
}

impl<'m> Declared<'m> {
    pub(super) fn required(self) -> &'m [Port] {
        &self.ports[..self.required]
    }

    /// The arrays in the model's order, each with its place and the type that the model wants. An
    /// input without one is held in a state.
    pub(super) fn arrange<'a>(
        self,
        inputs: &[(&str, Option<ArrayView<'a>>)],
    ) -> Result<Vec<(usize, Option<InputValues<'a>>)>> {
        let mut arranged = Vec::new();
        for &(name, array) in inputs {
            let place = self.position(name)?;
            if arranged.iter().any(|&(other, _)| other == place) {
                return Err(self.refuse(name, "is given twice".into()).into());
            }
            arranged
                .push((place, array.map(|it| self.conform(&self.ports[place], it)).transpose()?));
        }
        arranged.sort_by_key(|input| input.0);
        match (0..self.required).find(|&place| arranged.get(place).is_none_or(|it| it.0 != place)) {
            Some(place) => Err(self.refuse(self.ports[place].name(), "is missing".into()).into()),
            None => Ok(arranged),
        }
    }

    /// Each input that is required or has a shape of its own.
    pub(super) fn resolve<'a>(self, shapes: &Shapes<'a>) -> Result<Vec<Resolved<'a>>> {
        for name in shapes.shapes.keys().chain(shapes.arrays.keys()) {
            self.position(name)?;
        }
        let is_declared = |name: &str| {
            let mut dims = self.ports.iter().flat_map(|port| port.dims().unwrap_or_default());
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
        for port in self.ports {
            sizes.extend(named_sizes(port, own_shape(port).unwrap_or_default()));
        }
        sizes.extend(shapes.dims.iter().map(|(name, &size)| (&**name, size)));

        let resolve = |port: &Port| -> Result<_> {
            if let Some(array) = shapes.arrays.get(port.name()) {
                let values = self.conform(port, (*array).into())?;
                return Ok((values.info(), Some(values)));
            }
            let shape =
                own_shape(port).map_or_else(|| self.shape(port, &sizes), |s| Ok(s.into()))?;
            self.check_shape(port, &shape)?;
            let untyped = || self.refuse(port.name(), "has no type, so give its values".into());
            Ok((ValueInfo::new(port.dtype().ok_or_else(untyped)?, shape), None))
        };
        let ports = self.ports.iter().enumerate();
        let ports =
            ports.filter(|&(place, port)| place < self.required || own_shape(port).is_some());
        let resolved = ports.map(|(port, declared)| {
            let (info, values) = resolve(declared)?;
            Ok(Resolved {
                port,
                is_constant: shapes.constants.contains(declared.name()),
                info,
                values,
            })
        });
        resolved.collect()
    }

    /// The failure of an import, with what the inputs' shapes may have to do with it.
    pub(super) fn explain(self, error: Error, inputs: &[Given<'_>]) -> Error {
        if let Some(disagreement) = self.disagreement(inputs) {
            return disagreement.into();
        }
        if !matches!(error, Error::InNode { .. }) || self.ports.iter().all(Port::is_fixed) {
            return error;
        }
        let describe = |it: &Given<'_>| format!("`{}` {}", self.ports[it.port].name(), it.info);
        let inputs = Vec::from_iter(inputs.iter().map(describe)).join(", ");
        Error::ForInputs { inputs, cause: Box::new(error) }
    }

    /// Exporters reuse a name for sizes that may differ, so that alone is no mistake. But it is the
    /// likely cause of an import's failure.
    fn disagreement(self, inputs: &[Given<'_>]) -> Option<OnnxError> {
        let mut first = IndexMap::new();
        for (port, info) in inputs.iter().map(|it| (&self.ports[it.port], &it.info)) {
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

    pub(super) fn conform<'a>(
        self,
        port: &Port,
        array: ArrayView<'a>,
    ) -> Result<InputValues<'a>, OnnxError> {
        self.check_shape(port, array.shape())?;
        let dtype = port.dtype().unwrap_or(array.dtype());
        if dtype == array.dtype() {
            return Ok(InputValues::Borrowed(array));
        }
        array.to_array().and_then(|it| it.convert(dtype)).map(InputValues::Owned).map_err(|cause| {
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

    pub(super) fn position(self, name: &str) -> Result<usize, OnnxError> {
        let position = self.ports.iter().position(|port| port.name() == name);
        position.ok_or_else(|| self.refuse(name, "is not one of the model's".into()))
    }

    fn refuse(self, input: &str, problem: String) -> OnnxError {
        OnnxError::Input { name: input.into(), problem, wanted: self.in_words() }
    }

    fn refuse_dim(self, dim: &str, problem: &'static str) -> OnnxError {
        OnnxError::Dimension { name: dim.into(), problem, wanted: self.in_words() }
    }

    fn in_words(self) -> String {
        match self.required() {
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
