//! An owned array whose element type is known at run time.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use kernels::{DType, Element, with_element};

use crate::{Error, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Row-major elements of one [`DType`], with a shape. They start on a 64-byte boundary.
///
/// An empty shape means a scalar. Arrays are equal if their types, shapes and values are, so one
/// that holds a NaN is not equal to itself.
///
/// ```
/// use formats::{Array, DType};
///
/// let mut array = Array::zeros(DType::F32, &[2, 2])?;
/// array.as_mut_slice::<f32>()?[3] = 0.5;
/// assert_eq!(array.to_f64(), [0.0, 0.0, 0.0, 0.5]);
/// # Ok::<(), formats::Error>(())
/// ```
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    len: usize,
    storage: Vec<CacheLine>,
}

impl Array {
    /// An array of zeros. Fails if it does not fit in memory.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let too_large = || Error::TooLarge { dtype, shape: shape.to_vec() };
        let bytes = byte_count(dtype, shape).ok_or_else(too_large)?;
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        let mut storage = Vec::new();
        storage.try_reserve_exact(lines).map_err(|_| too_large())?;
        storage.resize(lines, CacheLine::zeroed());
        Ok(Self { dtype, shape: shape.to_vec(), len: bytes / dtype.size(), storage })
    }

    /// Moves row-major `values` to aligned storage. Fails unless they fill `shape` exactly.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        if let Some(bytes) = byte_count(T::DTYPE, shape)
            && bytes != size_of_val(&*values)
        {
            let expected = bytes / size_of::<T>();
            return Err(Error::Length { shape: shape.to_vec(), expected, given: values.len() });
        }
        let mut array = Self::zeros(T::DTYPE, shape)?;
        array.elements_mut().copy_from_slice(&values);
        Ok(array)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some dimension has size zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements. Fails unless `T` is their type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.expect_type(T::DTYPE)?;
        Ok(self.elements())
    }

    /// The elements, for writing. Fails unless `T` is their type.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect_type(T::DTYPE)?;
        Ok(self.elements_mut())
    }

    /// The elements' bytes, in this machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        self.elements()
    }

    /// The elements' bytes, for writing. Every bit pattern is a valid element.
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        self.elements_mut()
    }

    /// The bytes viewed as `T`, whose size must divide that of an element.
    pub(crate) fn elements<T: Pod>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.storage)[..self.len * self.dtype.size() / size_of::<T>()]
    }

    pub(crate) fn elements_mut<T: Pod>(&mut self) -> &mut [T] {
        let count = self.len * self.dtype.size() / size_of::<T>();
        &mut bytemuck::cast_slice_mut(&mut self.storage)[..count]
    }

    fn expect_type(&self, requested: DType) -> Result<()> {
        if requested == self.dtype {
            Ok(())
        } else {
            Err(Error::WrongType { actual: self.dtype, requested })
        }
    }
}

/// The size of an array, unless it overflows. As in NumPy, a zero dimension does not excuse the
/// others, so every stride of an array that exists can be computed.
pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Option<usize> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)))?;
    isize::try_from(bytes).ok()?;
    Some(if shape.contains(&0) { 0 } else { bytes })
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype
            && self.shape == other.shape
            && with_element!(self.dtype, T => self.elements::<T>() == other.elements::<T>())
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{} {:?} ", self.dtype, self.shape)?;
        let mut list = f.debug_list();
        with_element!(self.dtype, T => list.entries(self.elements::<T>().iter().take(SHOWN)));
        if self.len > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}
