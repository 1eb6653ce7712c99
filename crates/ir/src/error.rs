//! What can go wrong.

use std::fmt::Display;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in a graph, a model file, or the data given to a session.
///
/// Its message is complete, and its wording may change between releases.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("{node}: {cause}")]
    #[non_exhaustive]
    InNode { node: String, cause: Box<Error> },
    #[error("{cause}\nthe inputs are {inputs}")]
    #[non_exhaustive]
    ForInputs { inputs: String, cause: Box<Error> },
    #[error("{problem}")]
    #[non_exhaustive]
    Invalid { problem: String },
    #[error("the name `{name}` is given to two values; rename one")]
    #[non_exhaustive]
    DuplicateName { name: String },
    #[error("there is no {kind} `{name}`; {hint}")]
    #[non_exhaustive]
    UnknownName { kind: &'static str, name: String, hint: String },
    #[error("a value or function of another graph was used; make it again with this builder")]
    ForeignValue,
    #[error("{value} is used outside the subgraph that makes it; return it from there")]
    #[non_exhaustive]
    OutOfScope { value: String },
    #[error("subgraphs are nested more than {limit} deep; flatten some")]
    #[non_exhaustive]
    TooDeep { limit: usize },
    #[error("it has no gradient; implement `Op::grad`, or freeze the weights that feed it")]
    NoGradient,
    #[error(
        "ONNX has no such operator; compose it of others, or implement `Op::export` if it is yours"
    )]
    NoExport,
    #[error("the label in row {row} is {label}, but the classes run from 0 to {}", classes - 1)]
    #[non_exhaustive]
    LabelOutOfRange { row: usize, label: i64, classes: usize },
    #[error(
        "the file does not settle what PyTorch would train:{doubts}\n\
         A file from `torch.onnx.export(..., dynamo=True, optimize=False)` needs none of these flags"
    )]
    #[non_exhaustive]
    UnsettledParameters { doubts: String },
    #[error("{}", out_of_range(*index, table, *rows, input.as_deref()))]
    #[non_exhaustive]
    IndexOutOfRange { index: i128, table: String, rows: usize, input: Option<String> },
    #[error("the {what} is {value} at step {step}; check the data, or lower the learning rate")]
    #[non_exhaustive]
    Diverged { what: &'static str, value: f64, step: u64 },
    #[error(
        "the pipeline has {stages} stages, and so needs at least {stages} micro-batches in a run, but there \
         are {batches}; give it more, or use fewer chips"
    )]
    #[non_exhaustive]
    TooFewMicroBatches { stages: usize, batches: usize },
    #[error("the run was cancelled")]
    Cancelled,
    #[error("the graph is ill-formed after `{pass}`, which is a bug in this crate: {problem}")]
    #[non_exhaustive]
    IllFormed { pass: &'static str, problem: String },
    #[error("cannot resume from {}: {problem}", path.display())]
    #[non_exhaustive]
    BadCheckpoint { path: std::path::PathBuf, problem: String },

    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Onnx(#[from] crate::onnx::OnnxError),
    #[error(transparent)]
    Graph(Box<tilegraph::Error>),
    #[error(transparent)]
    Format(Box<formats::Error>),
    #[error(transparent)]
    Elementwise(Box<ops_elementwise::Error>),
    #[error(transparent)]
    Reduce(Box<ops_reduce::Error>),
    #[error(transparent)]
    Slice(Box<ops_slice::Error>),
    #[error(transparent)]
    MatMul(Box<ops_matmul::Error>),
    #[error(transparent)]
    Sparse(Box<ops_sparse::Error>),
    #[error(transparent)]
    Conv(Box<ops_conv::Error>),
    #[error(transparent)]
    Nn(Box<ops_nn::Error>),
}

fn out_of_range(index: i128, table: &str, rows: usize, input: Option<&str>) -> String {
    let table = format!("outside the table `{table}`, which has {rows} rows");
    match input {
        Some(input) => format!(
            "the input `{input}` holds the token {index}, which is {table}; check that the \
             tokenizer is the model's own"
        ),
        None => format!(
            "the index {index} is {table}; if it is a position, an input is too long for the model"
        ),
    }
}

// The libraries' errors are boxed to keep every result small.
macro_rules! from_libraries {
    ($($Variant:ident $library:ident),*) => {$(
        impl From<$library::Error> for Error {
            fn from(error: $library::Error) -> Self {
                Self::$Variant(Box::new(error))
            }
        }
    )*};
}

from_libraries! {
    Graph tilegraph, Format formats, Elementwise ops_elementwise, Reduce ops_reduce,
    Slice ops_slice, MatMul ops_matmul, Sparse ops_sparse, Conv ops_conv, Nn ops_nn
}

impl Error {
    /// An operator's refusal of its operands or parameters. The node's name is added for you.
    pub fn invalid(problem: impl Display) -> Self {
        Self::Invalid { problem: problem.to_string() }
    }

    /// A failure of your own, from an [`Op`](crate::Op) or from [deferred](crate::Data::deferred)
    /// data.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// The error itself, without those around it that only say where it arose. Match on this.
    pub fn innermost(&self) -> &Self {
        let mut error = self;
        while let Self::InNode { cause, .. } | Self::ForInputs { cause, .. } = error {
            error = cause;
        }
        error
    }

    pub(crate) fn in_node(self, node: impl Display) -> Self {
        Self::InNode { node: node.to_string(), cause: Box::new(self) }
    }

    /// Suggests the nearest of the `known` names, or lists them if they are few.
    pub(crate) fn unknown_name<'a>(
        kind: &'static str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        const LISTED: usize = 8;
        let known: Vec<&str> = known.into_iter().collect();
        let nearest = known.iter().min_by_key(|other| strsim::levenshtein(name, other));
        let hint = match nearest {
            None => "there are none".into(),
            Some(nearest) if known.len() > LISTED => format!("the nearest is `{nearest}`"),
            Some(_) => format!("choose from `{}`", known.join("`, `")),
        };
        Self::UnknownName { kind, name: name.into(), hint }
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
