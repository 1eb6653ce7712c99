//! Arguments that may be either a tensor or a number.

use kernels::Scalar;
use tilegraph::{DebugName, Tensor, bf16, f16};

use crate::{Error, Expr, Result};

/// A tensor, or a plain number that takes the type of the other operands.
///
/// Pass a `&Tensor` or a number wherever a function takes `impl Into<Operand>`.
#[derive(Clone, Debug)]
pub struct Operand(Source);

#[derive(Clone, Debug)]
enum Source {
    Tensor(Tensor),
    Number(Scalar),
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self(Source::Tensor(tensor.clone()))
    }
}

macro_rules! from_numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Operand {
            fn from(number: $number) -> Self {
                Self(Source::Number(number.into()))
            }
        }
    )*};
}

from_numbers!(Scalar, bool, i8, u8, i16, u16, i32, u32, i64, u64, usize, f16, bf16, f32, f64);

impl Operand {
    /// The tensor, unless this is a number.
    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.0 {
            Source::Tensor(tensor) => Some(tensor),
            Source::Number(_) => None,
        }
    }

    /// The number, unless this is a tensor.
    pub fn number(&self) -> Option<Scalar> {
        match self.0 {
            Source::Tensor(_) => None,
            Source::Number(number) => Some(number),
        }
    }

    /// This operand in an expression over `inputs`, to which it adds its tensor if it has one.
    pub fn to_expr<'a>(&'a self, inputs: &mut Vec<&'a Tensor>) -> Expr {
        match &self.0 {
            Source::Number(number) => Expr::from(*number),
            Source::Tensor(tensor) => {
                inputs.push(tensor);
                Expr::input(inputs.len() - 1)
            }
        }
    }

    /// The same single value, with no dimensions.
    pub(crate) fn into_scalar(self, name: &DebugName) -> Result<Self> {
        match self.tensor() {
            None => Ok(self),
            Some(tensor) if tensor.len() == 1 => Ok(Self(Source::Tensor(tensor.reshape([])?))),
            Some(tensor) => Err(Error::NotAScalar { name: name.clone(), tensor: tensor.info() }),
        }
    }
}
