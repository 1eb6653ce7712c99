//! The inputs and outputs that a model declares.

use std::fmt;

use tilegraph::DType;

use super::OnnxError;
use super::file::element_type;
use super::file::proto::{DimProto, TypeProto, ValueInfoProto};

/// One dimension of a model's input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size, known by a name such as `batch`.
    Named(String),
    /// Any size.
    Unknown,
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// An input or output as the model declares it. It prints as `name: f32 [batch, 384]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    /// The error is the name of a type that is not supported.
    dtype: Option<Result<DType, String>>,
    dims: Option<Vec<Dim>>,
}

impl Port {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its element type, if the model gives one that is supported.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype.as_ref()?.as_ref().ok().copied()
    }

    /// Its dimensions, if the model gives its rank.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.dims.as_deref()
    }

    /// Whether the model allows it only one shape.
    pub(crate) fn is_fixed(&self) -> bool {
        self.dims().is_some_and(|dims| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))))
    }

    pub(super) fn new(proto: &ValueInfoProto) -> Self {
        let tensor = proto.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
        let shape = tensor.and_then(|tensor| tensor.shape.as_ref());
        Self {
            name: proto.name.clone(),
            dtype: proto.kind.as_ref().and_then(dtype),
            dims: shape.map(|shape| shape.dim.iter().map(dim).collect()),
        }
    }

    /// Refuses a type that is not supported. `role` is `input` or `output`.
    pub(super) fn check_type(&self, role: &str) -> Result<(), OnnxError> {
        let Some(Err(kind)) = self.dtype.clone() else { return Ok(()) };
        Err(OnnxError::UnsupportedType { what: format!("{role} `{}`", self.name), kind })
    }
}

fn dtype(kind: &TypeProto) -> Option<Result<DType, String>> {
    let others = [
        (&kind.sequence, "sequence"),
        (&kind.map, "map"),
        (&kind.opaque, "opaque"),
        (&kind.sparse_tensor, "sparse tensor"),
        (&kind.optional, "optional"),
    ];
    match others.iter().find(|(field, _)| field.is_some()) {
        Some(&(_, name)) => Some(Err(name.into())),
        None => {
            let code = kind.tensor.as_ref()?.elem_type;
            (code != 0).then(|| element_type::from_code(code.into()))
        }
    }
}

fn dim(proto: &DimProto) -> Dim {
    // Some exporters write -1, or the name `?`, for a size that varies.
    match (proto.value.map(usize::try_from), proto.param.as_deref()) {
        (Some(Ok(size)), _) => Dim::Fixed(size),
        (_, None | Some("" | "?")) => Dim::Unknown,
        (_, Some(name)) => Dim::Named(name.into()),
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        match &self.dtype {
            Some(Ok(dtype)) => write!(f, "{dtype}")?,
            Some(Err(kind)) => f.write_str(kind)?,
            None => f.write_str("any type")?,
        }
        let Some(dims) = &self.dims else { return f.write_str(" of any shape") };
        write!(f, " [{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
    }
}
