//! The ways to reduce, and the types that each takes.

use std::fmt;

use kernels::Scalar;
use kernels::internal::FoldOp;
use tilegraph::{DType, DebugName, Tensor};

use crate::{Error, Result};

/// How a reduction combines elements.
///
/// A reduction of floats may give any float type, and a sum or product of integers any integer
/// type. Otherwise the result has the type of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum of floats or integers. That of none is 0.
    Add,
    /// The sum of the squares of floats or integers.
    SquareAdd,
    /// The product of floats or integers. That of none is 1.
    Mul,
    /// The greatest float or integer, or NaN if there is one. That of none is the type's least.
    Max,
    /// The least float or integer, or NaN if there is one. That of none is the type's greatest.
    Min,
    /// Whether every `bool` is true.
    And,
    /// Whether any `bool` is true.
    Or,
    /// The logarithm of the sum of the exponentials of floats, in its stable form. That of none is
    /// minus infinity.
    LogAdd,
}

impl ReduceOp {
    /// Every operation.
    pub const ALL: &'static [Self] = &[
        Self::Add,
        Self::SquareAdd,
        Self::Mul,
        Self::Max,
        Self::Min,
        Self::And,
        Self::Or,
        Self::LogAdd,
    ];

    /// The result for no elements of type `dtype`.
    pub fn identity(self, dtype: DType) -> Scalar {
        if self == Self::LogAdd { FoldOp::Max.identity(dtype) } else { self.fold().identity(dtype) }
    }

    /// What the first stage does.
    pub(crate) fn fold(self) -> FoldOp {
        match self {
            Self::Add | Self::LogAdd => FoldOp::Sum,
            Self::SquareAdd => FoldOp::SumOfSquares,
            Self::Mul => FoldOp::Product,
            Self::Max | Self::Or => FoldOp::Max,
            Self::Min | Self::And => FoldOp::Min,
        }
    }

    pub(crate) fn is_sum(self) -> bool {
        matches!(self, Self::Add | Self::SquareAdd | Self::LogAdd)
    }

    pub(crate) fn check_types(self, input: &Tensor, output: DType, name: &DebugName) -> Result<()> {
        let (dtype, name, tensor) = (input.dtype(), name.clone(), input.info());
        let (takes, needed) = match self {
            Self::And | Self::Or => (dtype == DType::Bool, "bools"),
            Self::LogAdd => (dtype.is_float(), "floats"),
            _ => (dtype.is_float() || dtype.is_integer(), "floats or integers"),
        };
        if !takes {
            return Err(Error::InputType { name, tensor, needed });
        }
        let (gives, needed) = match self {
            _ if dtype.is_float() => (output.is_float(), "a float type"),
            Self::Add | Self::SquareAdd | Self::Mul => (output.is_integer(), "an integer type"),
            _ => (output == dtype, dtype.name()),
        };
        if !gives {
            let needed = needed.into();
            return Err(Error::OutputType { name, op: self, tensor, dtype: output, needed });
        }
        Ok(())
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Add => "sum",
            Self::SquareAdd => "sum of squares",
            Self::Mul => "product",
            Self::Max => "maximum",
            Self::Min => "minimum",
            Self::And => "logical and",
            Self::Or => "logical or",
            Self::LogAdd => "log-sum-exp",
        })
    }
}
