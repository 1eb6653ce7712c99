//! The caller's slices, lent to a run.

use std::marker::PhantomData;

use kernels::Element;

use crate::graph::Slot;
use crate::{Input, Output, Result};

/// A slice lent to a run as the storage of an [`Input`] or an [`Output`].
#[derive(Debug)]
pub struct Binding<'a> {
    pub(super) slot: &'a Slot,
    /// The slice, which has the tensor's type and length, and is exclusive if `writable`.
    pub(super) start: *mut u8,
    pub(super) writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl Input {
    /// Lends `values`, which are the tensor in row-major order.
    pub fn bind<'a, T: Element>(&'a self, values: &'a [T]) -> Result<Binding<'a>> {
        self.0.info.check_data::<T>(values.len())?;
        Ok(Binding {
            slot: &self.0,
            start: values.as_ptr().cast_mut().cast(),
            writable: false,
            borrow: PhantomData,
        })
    }
}

impl Output {
    /// Lends `values`, which are the tensor in row-major order.
    pub fn bind<'a, T: Element>(&'a self, values: &'a mut [T]) -> Result<Binding<'a>> {
        self.0.info.check_data::<T>(values.len())?;
        Ok(Binding {
            slot: &self.0,
            start: values.as_mut_ptr().cast(),
            writable: true,
            borrow: PhantomData,
        })
    }
}
