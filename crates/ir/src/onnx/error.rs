//! What can be wrong with an ONNX file, or with what a model is given.

use std::path::PathBuf;
use std::{fmt, io};

/// A failure in reading, running or writing an ONNX model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum OnnxError {
    /// A file is absent, or the system would not let it be read.
    #[error("cannot read `{}`: {}", path.display(), describe(cause))]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },

    /// A file was overwritten while a model still needed its weights from it.
    #[error("`{}` has changed since the model was loaded; load it again", path.display())]
    #[non_exhaustive]
    FileChanged { path: PathBuf },

    /// A file is of another format, or damaged.
    #[error("`{}` is not an ONNX {expected}: {reason}", path.display())]
    #[non_exhaustive]
    NotOnnx { path: PathBuf, expected: &'static str, reason: String },

    /// A stored tensor's elements do not agree with its type and shape.
    #[error("tensor `{name}` is malformed: {defect}")]
    #[non_exhaustive]
    MalformedTensor { name: String, defect: String },

    /// The file that holds a tensor is missing, too short, or not the model's to read.
    #[error("the external data `{location}` of tensor `{tensor}` {reason}")]
    #[non_exhaustive]
    ExternalData { tensor: String, location: String, reason: String },

    /// A value is not a tensor of bools, or of 8- to 64-bit integers, or of 16- to 64-bit floats.
    #[error("{what} has type {kind}, which is not supported")]
    #[non_exhaustive]
    UnsupportedType { what: String, kind: String },

    /// A model has operators that nothing declares.
    #[error("the model has operators that are not supported:{}", lines(operators))]
    #[non_exhaustive]
    UnsupportedOperators { operators: Vec<Unsupported> },

    /// Nothing defines a name that is used.
    #[error("{user} uses `{name}`, which no input, initialiser or node defines")]
    #[non_exhaustive]
    UnknownName { user: String, name: String },

    /// A name is defined twice.
    #[error("{definer} defines `{name}`, which is already defined")]
    #[non_exhaustive]
    DuplicateName { definer: String, name: String },

    /// Nodes depend on their own outputs.
    #[error("nodes form a cycle: {nodes}")]
    #[non_exhaustive]
    Cycle { nodes: String },

    /// A model is beyond one of the documented limits.
    #[error("the model is too large: {what} exceeds the limit of {limit}")]
    #[non_exhaustive]
    Limit { what: String, limit: usize },

    /// An input is missing, unknown, misshapen or mistyped.
    #[error("input `{name}` {problem}; the model takes {wanted}")]
    #[non_exhaustive]
    Input { name: String, problem: String, wanted: String },

    /// An input is longer than the model allows, as when it has more tokens than there are positions.
    #[error(
        "input `{name}` is too long for the model: it has {length} along axis {axis}, and the model \
         takes at most {limit}; shorten it, or split it"
    )]
    #[non_exhaustive]
    InputTooLong { name: String, axis: usize, length: usize, limit: usize },

    /// A named dimension has no size, or is not one of the model's.
    #[error("dimension `{name}` {problem}; the model takes {wanted}")]
    #[non_exhaustive]
    Dimension { name: String, problem: &'static str, wanted: String },
}

impl OnnxError {
    pub(super) fn too_deep() -> Self {
        let what = "the nesting of its functions and subgraphs".into();
        Self::Limit { what, limit: crate::limits::MAX_NESTING }
    }
}

/// An operator that a model uses and nothing declares, with the nodes that use it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsupported {
    /// Its name, after its domain if that is not ONNX's own.
    pub operator: String,
    /// The version of the domain that the model imports.
    pub opset: i64,
    /// The names of the nodes, or `#` and a number for those without one.
    pub nodes: Vec<String>,
    /// The versions that are supported, if any is.
    pub(super) supported: Option<String>,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        write!(f, "{} (opset {}", self.operator, self.opset)?;
        if let Some(supported) = &self.supported {
            write!(f, "; supported for {supported}")?;
        }
        let shown = &self.nodes[..self.nodes.len().min(SHOWN)];
        let plural = if self.nodes.len() == 1 { "" } else { "s" };
        write!(f, ") in node{plural} `{}`", shown.join("`, `"))?;
        match self.nodes.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

fn lines(operators: &[Unsupported]) -> String {
    operators.iter().flat_map(|operator| ["\n  ".into(), operator.to_string()]).collect()
}

fn describe(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => "no such file".into(),
        io::ErrorKind::IsADirectory => "it is a folder; name the file in it".into(),
        _ => cause.to_string(),
    }
}
