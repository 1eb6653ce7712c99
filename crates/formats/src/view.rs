//! A borrowed array whose element type is known at run time.

use std::fmt;

use kernels::{DType, Element};

use crate::array::check_len;
use crate::{Array, Result};

/// Row-major elements that the caller owns, with a shape.
///
/// ```
/// use formats::{Array, ArrayView};
///
/// let ids = vec![101i64, 7592, 102];
/// let view = ArrayView::new(&[1, 3], &ids)?;
/// assert_eq!(view.to_array()?, Array::from_slice(&[1, 3], &ids)?);
/// # Ok::<(), formats::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ArrayView<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl<'a> ArrayView<'a> {
    /// Borrows `values`. Fails unless they fill `shape` exactly.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Result<Self> {
        check_len(T::DTYPE, shape, values.len())?;
        Ok(Self { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice(values) })
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The size of each dimension, outermost first.
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes, in this machine's byte order. They are aligned for their type.
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// A copy. Fails if it would pass the [`memory`](crate::memory) limit.
    pub fn to_array(self) -> Result<Array> {
        let mut array = Array::zeros(self.dtype, self.shape)?;
        array.as_mut_bytes().copy_from_slice(self.bytes);
        Ok(array)
    }
}

impl<'a> From<&'a Array> for ArrayView<'a> {
    fn from(array: &'a Array) -> Self {
        Self { dtype: array.dtype(), shape: array.shape(), bytes: array.as_bytes() }
    }
}

impl fmt::Debug for ArrayView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArrayView({} {:?})", self.dtype, self.shape)
    }
}
