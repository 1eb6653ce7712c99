//! Borrowed strided memory of any element type.
//!
//! A view borrows its own elements and nothing between them, so two threads may write views that
//! interleave. That is why a view holds a pointer and never a slice over its whole span.

mod dense_rows;
mod layout;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

pub(crate) use dense_rows::DenseRows;
pub use layout::{Layout, MAX_RANK};

use crate::{DType, Element, Error, Result};

/// A shared borrow of strided elements.
#[derive(Clone, Copy)]
pub struct View<'a> {
    first: *const u8,
    dtype: DType,
    layout: Layout,
    borrow: PhantomData<&'a [u8]>,
}

/// An exclusive borrow of strided elements, no two of which are the same.
pub struct ViewMut<'a> {
    first: *mut u8,
    dtype: DType,
    layout: Layout,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a `View` grants what a `&[T]` does, and every `Element` is `Sync`.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}
// SAFETY: a `ViewMut` grants what a `&mut [T]` does, and every `Element` is `Send` and `Sync`.
unsafe impl Send for ViewMut<'_> {}
// SAFETY: as above.
unsafe impl Sync for ViewMut<'_> {}

/// The methods that reading and writing views share. Each result names a subset of the elements,
/// none more often than before.
macro_rules! shared_methods {
    ($view:ident) => {
        impl $view<'_> {
            /// The type of the elements.
            #[inline]
            pub fn dtype(&self) -> DType {
                self.dtype
            }

            /// The shape and the strides.
            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.layout
            }

            /// The size of each dimension.
            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.layout.shape()
            }

            /// The distance in elements between neighbours along each dimension.
            #[inline]
            pub fn strides(&self) -> &[isize] {
                self.layout.strides()
            }

            /// The number of positions.
            #[inline]
            pub fn len(&self) -> usize {
                self.layout.len()
            }

            /// Whether there are no positions.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.layout.is_empty()
            }

            /// Keeps `range` of dimension `dim`.
            #[inline]
            pub fn slice(mut self, dim: usize, range: Range<usize>) -> Result<Self> {
                let offset = self.layout.slice(dim, range)?;
                Ok(self.advance(offset))
            }

            /// Fixes dimension `dim` at `index` and removes it.
            #[inline]
            pub fn index(mut self, dim: usize, index: usize) -> Result<Self> {
                let offset = self.layout.index(dim, index)?;
                Ok(self.advance(offset))
            }

            /// Exchanges two dimensions.
            #[inline]
            pub fn swap_dims(mut self, a: usize, b: usize) -> Result<Self> {
                self.layout.swap_dims(a, b)?;
                Ok(self)
            }

            /// The same row-major sequence in another shape. Any dimension can be split; merging
            /// is an error unless the strides line up.
            pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
                self.layout = self.layout.reshape(shape)?;
                Ok(self)
            }

            /// The same bits as another type of the same size.
            pub fn reinterpret(mut self, dtype: DType) -> Result<Self> {
                if dtype.size() != self.dtype.size() {
                    let (expected, found) = (dtype, self.dtype);
                    return Err(Error::TypeMismatch { kernel: "reinterpret", expected, found });
                }
                self.dtype = dtype;
                Ok(self)
            }

            #[inline]
            fn advance(mut self, elements: isize) -> Self {
                let bytes = elements.wrapping_mul(self.dtype.size() as isize);
                self.first = self.first.wrapping_offset(bytes);
                self
            }
        }

        impl fmt::Debug for $view<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({} {:?})", stringify!($view), self.dtype, self.layout)
            }
        }
    };
}

shared_methods!(View);
shared_methods!(ViewMut);

impl<'a> View<'a> {
    /// The start of `data` in row-major order.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::strided(data, 0, Layout::row_major(shape)?)
    }

    /// The elements of `data` that `layout` reaches from `offset`.
    pub fn strided<T: Element>(data: &'a [T], offset: usize, layout: Layout) -> Result<Self> {
        check_bounds(data.len(), offset, &layout)?;
        // SAFETY: every element lies in `data`, which stays borrowed.
        Ok(unsafe { Self::from_raw(data.as_ptr().wrapping_add(offset).cast(), T::DTYPE, layout) })
    }

    /// The elements that `layout` reaches from `first`.
    ///
    /// # Safety
    /// Each of them must be aligned, initialised and in the allocation of `first`, and nothing
    /// may write it during `'a`.
    #[inline]
    pub unsafe fn from_raw(first: *const u8, dtype: DType, layout: Layout) -> Self {
        Self { first, dtype, layout, borrow: PhantomData }
    }

    /// The address of the first position.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.first
    }

    /// Stretches dimensions of size 1, and adds leading ones, as NumPy does.
    pub fn broadcast_to(self, shape: &[usize]) -> Result<Self> {
        Ok(Self { layout: self.layout.broadcast_to(shape)?, ..self })
    }

    /// The elements as a slice, if they are contiguous and of type `T`.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_slice::<T>(self.dtype, &self.layout)?;
        if self.is_empty() {
            return Ok(&[]);
        }
        // SAFETY: the view's elements are exactly this run of `T`s.
        Ok(unsafe { std::slice::from_raw_parts(self.first.cast(), self.len()) })
    }

    /// The element at `index`, which has one entry for each dimension.
    #[inline]
    pub fn get<T: Element>(&self, index: &[usize]) -> Result<T> {
        check_type::<T>(self.dtype)?;
        let offset = offset_of(&self.layout, index)?;
        // SAFETY: the index is in range, so this is one of the view's `T`s.
        Ok(unsafe { self.first.cast::<T>().offset(offset).read() })
    }

    /// The elements in row-major order.
    pub fn iter<T: Element>(&self) -> Result<impl ExactSizeIterator<Item = T> + use<'a, T>> {
        check_type::<T>(self.dtype)?;
        let view = *self;
        Ok(self.layout.offsets().map(move |offset| {
            // SAFETY: each offset is that of one of the view's `T`s, borrowed for `'a`.
            unsafe { view.as_ptr().cast::<T>().offset(offset).read() }
        }))
    }

    /// The element at `index` of a view of any integer type or of `bool`, widened. This is how
    /// run-time offsets, lengths and predicates are read.
    #[inline]
    pub fn get_integer(&self, index: &[usize]) -> Result<i128> {
        Ok(match self.dtype {
            DType::Bool => self.get::<crate::Bool>(index)?.get().into(),
            DType::I8 => self.get::<i8>(index)?.into(),
            DType::U8 => self.get::<u8>(index)?.into(),
            DType::I16 => self.get::<i16>(index)?.into(),
            DType::U16 => self.get::<u16>(index)?.into(),
            DType::I32 => self.get::<i32>(index)?.into(),
            DType::U32 => self.get::<u32>(index)?.into(),
            DType::I64 => self.get::<i64>(index)?.into(),
            DType::U64 => self.get::<u64>(index)?.into(),
            dtype => return Err(Error::UnsupportedType { kernel: "reading an index", dtype }),
        })
    }
}

impl<'a> ViewMut<'a> {
    /// The start of `data` in row-major order.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::strided(data, 0, Layout::row_major(shape)?)
    }

    /// The elements of `data` that `layout` reaches from `offset`. Each stride must be longer
    /// than the span of the smaller ones, which proves that no element is named twice.
    pub fn strided<T: Element>(data: &'a mut [T], offset: usize, layout: Layout) -> Result<Self> {
        check_bounds(data.len(), offset, &layout)?;
        if !layout.is_contiguous() && !layout.is_one_to_one() {
            let (shape, strides) = (layout.shape().into(), layout.strides().into());
            return Err(Error::MayAlias { shape, strides });
        }
        let first = data.as_mut_ptr().wrapping_add(offset).cast();
        // SAFETY: the elements are distinct and lie in `data`, which stays exclusively borrowed.
        Ok(unsafe { Self::from_raw(first, T::DTYPE, layout) })
    }

    /// The elements that `layout` reaches from `first`.
    ///
    /// # Safety
    /// They must be distinct, aligned, initialised and in the allocation of `first`, and nothing
    /// else may read or write them during `'a`.
    #[inline]
    pub unsafe fn from_raw(first: *mut u8, dtype: DType, layout: Layout) -> Self {
        Self { first, dtype, layout, borrow: PhantomData }
    }

    /// The address of the first position.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.first
    }

    /// The same elements, for reading.
    #[inline]
    pub fn as_view(&self) -> View<'_> {
        View { first: self.first, dtype: self.dtype, layout: self.layout, borrow: PhantomData }
    }

    /// The same elements for a shorter time, so that this view can be used again afterwards.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { borrow: PhantomData, ..*self }
    }

    /// The parts before and from `index` along `dim`.
    pub fn split_at(self, dim: usize, index: usize) -> Result<(Self, Self)> {
        let size = self.layout.size_of(dim)?;
        let twin = Self { borrow: PhantomData, ..self };
        Ok((twin.slice(dim, 0..index)?, self.slice(dim, index..size)?))
    }

    /// The elements as a slice, if they are contiguous and of type `T`.
    #[inline]
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        check_slice::<T>(self.dtype, &self.layout)?;
        if self.is_empty() {
            return Ok(&mut []);
        }
        // SAFETY: the view's elements are exactly this run of `T`s, and the view is consumed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.first.cast(), self.len()) })
    }

    /// Stores `value` at `index`, which has one entry for each dimension.
    #[inline]
    pub fn set<T: Element>(&mut self, index: &[usize], value: T) -> Result<()> {
        check_type::<T>(self.dtype)?;
        let offset = offset_of(&self.layout, index)?;
        // SAFETY: the index is in range, so this is one of the view's `T`s.
        unsafe { self.first.cast::<T>().offset(offset).write(value) };
        Ok(())
    }

    /// The elements in row-major order.
    pub fn iter_mut<T: Element>(&mut self) -> Result<impl ExactSizeIterator<Item = &mut T>> {
        check_type::<T>(self.dtype)?;
        let first = self.first.cast::<T>();
        // SAFETY: each offset is that of a different one of the view's `T`s.
        Ok(self.layout.offsets().map(move |offset| unsafe { &mut *first.offset(offset) }))
    }
}

fn check_bounds(len: usize, offset: usize, layout: &Layout) -> Result<()> {
    let inside = |end: isize| offset.checked_add_signed(end).is_some_and(|at| at < len);
    if layout.is_empty() || <[isize; 2]>::from(layout.reach()).into_iter().all(inside) {
        return Ok(());
    }
    let (shape, strides) = (layout.shape().into(), layout.strides().into());
    Err(Error::OutsideSlice { shape, strides, offset, len })
}

#[inline]
fn check_type<T: Element>(found: DType) -> Result<()> {
    if found == T::DTYPE {
        return Ok(());
    }
    Err(Error::TypeMismatch { kernel: "view", expected: T::DTYPE, found })
}

#[inline]
fn check_slice<T: Element>(dtype: DType, layout: &Layout) -> Result<()> {
    check_type::<T>(dtype)?;
    if layout.is_contiguous() { Ok(()) } else { Err(layout.cannot_view_as("a slice")) }
}

#[inline]
fn offset_of(layout: &Layout, index: &[usize]) -> Result<isize> {
    let shape = layout.shape();
    if index.len() != shape.len() || index.iter().zip(shape).any(|(i, n)| i >= n) {
        return Err(layout.cannot_view_as(format!("the element at {index:?}")));
    }
    Ok(index.iter().zip(layout.strides()).map(|(&i, stride)| i as isize * stride).sum())
}
