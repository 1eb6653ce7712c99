//! What an element-wise operation refuses.

use kernels::Scalar;
use tilegraph::{DType, DebugName, TensorInfo};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in an expression or its operands. Nothing has been added to the program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("the expression reads input {index}, but has only {given}; they count from 0")]
    #[non_exhaustive]
    NoSuchInput { index: usize, given: usize },
    #[error("the number {value} is no {dtype}; cast the other operand, or use `Expr::constant`")]
    #[non_exhaustive]
    BadLiteral { value: Scalar, dtype: DType },
    #[error("a random seed or stream must be an integer, not {dtype}")]
    #[non_exhaustive]
    BadSeed { dtype: DType },
    #[error(transparent)]
    Kernel(#[from] kernels::Error),
    /// One of the four above, with the call in which it arose.
    #[error("`{name}`{}: {cause}", of(inputs))]
    #[non_exhaustive]
    BadExpr { name: DebugName, inputs: Vec<TensorInfo>, cause: Box<Error> },
    #[error(
        "`{name}`: {left} and {right} do not broadcast: from the right, sizes must match or be 1"
    )]
    #[non_exhaustive]
    BadBroadcast { name: DebugName, left: TensorInfo, right: TensorInfo },
    #[error("`{name}`: {input} does not broadcast to the shape of the output, {output}")]
    #[non_exhaustive]
    OutputShape { name: DebugName, input: TensorInfo, output: TensorInfo },
    #[error("`{name}` gives {result}, which {output} cannot hold; cast it, or make a new tensor")]
    #[non_exhaustive]
    OutputType { name: DebugName, result: DType, output: TensorInfo },
    #[error(
        "`{name}`: input {index}, {input}, shares elements with the output {output} but is not \
         the same view; copy it first, or make a new tensor"
    )]
    #[non_exhaustive]
    Overlap { name: DebugName, index: usize, input: TensorInfo, output: TensorInfo },
    #[error("`{name}` works in place on its first tensor, but was given none")]
    #[non_exhaustive]
    NoTensors { name: DebugName },
    #[error("`{name}` has {given} inputs, and the limit is {limit}; split the expression")]
    #[non_exhaustive]
    TooManyInputs { name: DebugName, given: usize, limit: usize },
    #[error("`{name}`: {tensor} must have one element")]
    #[non_exhaustive]
    NotAScalar { name: DebugName, tensor: TensorInfo },
    #[error("`{name}`: {scale} cannot scale {tensor}; floats take any float, integers their type")]
    #[non_exhaustive]
    ScaleType { name: DebugName, scale: TensorInfo, tensor: TensorInfo },
    #[error("loop `{name}` cannot count in steps of 0; the least step is 1")]
    #[non_exhaustive]
    ZeroStep { name: DebugName },
    #[error(transparent)]
    Graph(#[from] tilegraph::Error),
}

fn of(inputs: &[TensorInfo]) -> String {
    let listed: Vec<String> = inputs.iter().map(TensorInfo::to_string).collect();
    if listed.is_empty() { String::new() } else { format!(" of {}", listed.join(", ")) }
}
