//! Aligned, zeroed allocations that fail with an error.

use std::alloc::{self, Layout};
use std::fmt;
use std::ptr::NonNull;

use kernels::Element;

use crate::{Error, Result};

/// Buffers and variables start on a cache line.
pub(crate) const ALIGNMENT: usize = 64;

/// Owned bytes, like a `Box<[u8]>` that starts at a multiple of [`ALIGNMENT`].
pub(crate) struct Buffer {
    allocation: NonNull<u8>,
    layout: Layout,
    len: usize,
}

// SAFETY: a buffer owns its bytes, and its safe methods follow the borrow of the buffer.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn zeroed(len: usize, what: impl fmt::Display) -> Result<Self> {
        // Aligning by hand lets the allocator hand out untouched pages, where it would otherwise
        // write every zero itself.
        let layout = Layout::from_size_align(len.saturating_add(ALIGNMENT), 1).ok();
        let buffer = layout.and_then(|layout| {
            // SAFETY: the size is not zero.
            let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
            Some(Self { allocation, layout, len })
        });
        buffer.ok_or_else(|| Error::OutOfMemory { what: what.to_string(), bytes: len })
    }

    pub(crate) fn copy_of<T: Element>(values: &[T], what: impl fmt::Display) -> Result<Self> {
        let mut buffer = Self::zeroed(size_of_val(values), what)?;
        buffer.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        Ok(buffer)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The first byte. Writing through it needs exclusive access by some other means.
    pub(super) fn start(&self) -> *mut u8 {
        self.allocation.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the allocation holds `len` initialised bytes from `start`.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `zeroed` made the allocation with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}

pub(crate) fn zeroed_vec<T: Element>(len: usize, what: impl fmt::Display) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory {
        what: what.to_string(),
        bytes: len.saturating_mul(size_of::<T>()),
    })
}
