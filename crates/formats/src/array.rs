//! An owned array whose element type is known at run time.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use kernels::memory::{self, Reservation, Shortage};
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
    _counted: Reservation,
}

impl Array {
    /// An array of zeros. Fails if it would pass the [`memory`] limit.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let refuse = |cause| Error::no_memory(dtype, shape, cause);
        let bytes = byte_count(dtype, shape)?;
        let _counted = memory::reserve(bytes).map_err(refuse)?;
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        let mut storage = Vec::new();
        storage.try_reserve_exact(lines).map_err(|_| refuse(Shortage::of(bytes)))?;
        storage.resize(lines, CacheLine::zeroed());
        Ok(Self { dtype, shape: shape.to_vec(), len: bytes / dtype.size(), storage, _counted })
    }

    /// Copies row-major `values` to aligned storage, and frees them. Fails unless they fill `shape`
    /// exactly. An [`ArrayView`](crate::ArrayView) copies nothing.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Self::from_slice(shape, &values)
    }

    /// Copies row-major `values`. Fails unless they fill `shape` exactly.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        check_len(T::DTYPE, shape, values.len())?;
        let mut array = Self::zeros(T::DTYPE, shape)?;
        array.elements_mut().copy_from_slice(values);
        Ok(array)
    }

    /// The same elements in another shape, without a copy. Fails unless they fill it exactly.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        check_len(self.dtype, shape, self.len)?;
        Ok(Self { shape: shape.to_vec(), ..self })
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

    fn expect_type(&self, expected: DType) -> Result<()> {
        if expected == self.dtype {
            Ok(())
        } else {
            Err(Error::TypeMismatch { expected, found: self.dtype })
        }
    }
}

/// The size of an array, unless it overflows. As in NumPy, a zero dimension does not excuse the
/// others, so every stride of an array that exists can be computed.
pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)));
    match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(bytes) => Ok(if shape.contains(&0) { 0 } else { bytes }),
        None => Err(Error::no_memory(dtype, shape, Shortage::of(usize::MAX))),
    }
}

pub(crate) fn check_len(dtype: DType, shape: &[usize], given: usize) -> Result<()> {
    match byte_count(dtype, shape)? / dtype.size() {
        expected if expected == given => Ok(()),
        expected => Err(Error::LengthMismatch { shape: shape.to_vec(), expected, given }),
    }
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
