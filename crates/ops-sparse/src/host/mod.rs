//! Sparse matrices in the host's memory, with SciPy's conventions.

mod compressed;
mod coo;

use std::borrow::Cow;

pub use compressed::{Csc, Csr};
pub use coo::Coo;
use tilegraph::{Element, bf16, f16};

use crate::{Error, Result};

/// A type that a host matrix holds: `f16`, `bf16`, `f32` or `f64`.
pub trait Value: Element {
    /// The same number, exactly.
    fn to_f64(self) -> f64;
    /// The nearest value.
    fn from_f64(value: f64) -> Self;
}

macro_rules! values {
    ($($type:ty: $round:expr),*) => {$(
        impl Value for $type {
            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                $round(value)
            }
        }
    )*};
}

values!(f16: f16::from_f64, bf16: bf16::from_f64, f32: |value| value as f32, f64: f64::from);

/// A sparse matrix in any form, which can list its entries.
pub trait HostMatrix {
    /// The type of its values.
    type Value: Value;

    /// The same blocks, in any order.
    fn as_coo(&self) -> Cow<'_, Coo<Self::Value>>;
}

impl<M: HostMatrix> HostMatrix for &M {
    type Value = M::Value;

    fn as_coo(&self) -> Cow<'_, Coo<Self::Value>> {
        (**self).as_coo()
    }
}

/// A matrix's shape and its blocks' shape, which divides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Frame {
    shape: [usize; 2],
    block: [usize; 2],
}

impl Frame {
    fn new(shape: [usize; 2], block: [usize; 2]) -> Result<Self> {
        let frame = Self { shape, block };
        if shape.iter().chain(&block).any(|&side| side > u32::MAX as usize) {
            return Err(frame.invalid(format!("a side may be at most {}", u32::MAX)));
        }
        if block.contains(&0) || shape[0] % block[0] + shape[1] % block[1] != 0 {
            return Err(frame.invalid("the blocks must divide the shape; pad it".into()));
        }
        Ok(frame)
    }

    fn area(self) -> usize {
        self.block[0] * self.block[1]
    }

    /// The number of blocks along `side`.
    fn blocks(self, side: usize) -> usize {
        self.shape[side] / self.block[side]
    }

    fn check_indices(self, side: usize, indices: &[u32]) -> Result<()> {
        let (name, count) = (["row", "column"][side], self.blocks(side));
        let Some(entry) = indices.iter().position(|&index| index as usize >= count) else {
            return Ok(());
        };
        let index = indices[entry];
        Err(self.invalid(format!("entry {entry} has {name} {index}, which is not in 0..{count}")))
    }

    fn check_values(self, blocks: usize, values: usize) -> Result<()> {
        let needed = blocks.saturating_mul(self.area());
        if needed == values {
            return Ok(());
        }
        Err(self.invalid(format!("{blocks} entries take {needed} values, not {values}")))
    }

    fn invalid(self, problem: String) -> Error {
        Error::BadMatrix { shape: self.shape, block: self.block, problem }
    }
}

/// `len` copies of `value`, where `len` follows from a matrix's `shape` and so may be absurd.
pub(crate) fn filled<T: Clone>(
    what: &'static str,
    shape: [usize; 2],
    len: usize,
    value: T,
) -> Result<Vec<T>> {
    let mut filled = Vec::new();
    filled.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { what, shape })?;
    filled.resize(len, value);
    Ok(filled)
}
