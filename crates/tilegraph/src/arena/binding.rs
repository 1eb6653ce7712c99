//! The caller's slices, lent to a run.

use std::marker::PhantomData;

use kernels::Element;

use crate::graph::Slot;
use crate::{Input, Output, Result};

/// A slice lent to a run as the storage of an [`Input`] or an [`Output`].
#[derive(Debug)]
pub struct Binding<'a> {
    pub(super) slot: &'a Slot,
    /// The slice, which has the tensor's type and `len` elements, and is exclusive if `writable`.
    pub(super) start: *mut u8,
    pub(super) len: usize,
    pub(super) writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl Input {
    /// Lends `values`, which are the tensor in row-major order.
    pub fn bind<'a, T: Element>(&'a self, values: &'a [T]) -> Result<Binding<'a>> {
        self.0.info.check_data::<T>(values.len())?;
        self.bind_prefix(values)
    }

    /// Lends only the first elements of the tensor, for a program that
    /// [takes that](crate::Executable::takes_prefix_of). A run whose extents reach further fails.
    pub fn bind_prefix<'a, T: Element>(&'a self, values: &'a [T]) -> Result<Binding<'a>> {
        Binding::new(&self.0, std::ptr::from_ref(values).cast_mut(), false)
    }
}

impl Output {
    /// Lends `values`, which are the tensor in row-major order.
    pub fn bind<'a, T: Element>(&'a self, values: &'a mut [T]) -> Result<Binding<'a>> {
        self.0.info.check_data::<T>(values.len())?;
        self.bind_prefix(values)
    }

    /// Like [`Input::bind_prefix`].
    pub fn bind_prefix<'a, T: Element>(&'a self, values: &'a mut [T]) -> Result<Binding<'a>> {
        Binding::new(&self.0, values, true)
    }
}

impl<'a> Binding<'a> {
    fn new<T: Element>(slot: &'a Slot, values: *mut [T], writable: bool) -> Result<Self> {
        let (len, whole) = (values.len(), slot.info.shape().iter().product());
        if T::DTYPE != slot.info.dtype() || len > whole {
            slot.info.check_data::<T>(len)?;
        }
        Ok(Self { slot, start: values.cast(), len, writable, borrow: PhantomData })
    }
}
