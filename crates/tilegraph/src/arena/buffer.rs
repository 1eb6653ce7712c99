//! Aligned, zeroed allocations that fail with an error.

use std::alloc::{self, Layout};
use std::fmt;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kernels::Element;
use kernels::memory::{self, Reservation, Shortage};

use crate::{Error, Result};

/// Buffers and variables start on a cache line.
pub(crate) const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Owned bytes, like a `Box<[u8]>` that starts at a multiple of [`ALIGNMENT`].
pub(crate) struct Buffer {
    allocation: NonNull<u8>,
    /// The bytes before the first.
    skipped: usize,
    layout: Layout,
    len: usize,
    serial: u64,
    counted: OnceLock<Reservation>,
}

// SAFETY: a buffer owns its bytes, and its safe methods follow the borrow of the buffer.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn zeroed(len: usize, what: impl fmt::Display) -> Result<Self> {
        let counted = memory::reserve(len).map_err(|cause| no_memory(&what, cause))?;
        let mut buffer = Self::untouched(len, what)?;
        buffer.counted = counted.into();
        Ok(buffer)
    }

    /// Pages that take no memory yet, and do not [count](Self::count) against the limit. So a model
    /// that is larger than this machine can still be profiled.
    pub(crate) fn untouched(len: usize, what: impl fmt::Display) -> Result<Self> {
        Self::aligned(len, ALIGNMENT, what)
    }

    /// Counts the buffer against the memory limit, unless it already is. Call it before any use.
    #[inline]
    pub(super) fn count(&self, what: impl fmt::Display) -> Result<()> {
        count(&self.counted, self.len, what)
    }

    /// Like [`Self::untouched`], but made of whole huge pages unless it is far smaller than one.
    pub(crate) fn in_huge_pages(len: usize, what: impl fmt::Display) -> Result<Self> {
        let alignment = if len >= HUGE_PAGE / 8 { HUGE_PAGE } else { ALIGNMENT };
        let whole = len.checked_next_multiple_of(alignment).unwrap_or(len);
        Self::aligned(whole, alignment, what)
    }

    fn aligned(len: usize, alignment: usize, what: impl fmt::Display) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        // Aligning by hand lets the allocator hand out untouched pages, where it would otherwise
        // write every zero itself.
        let layout = Layout::from_size_align(len.saturating_add(alignment), 1).ok();
        let buffer = layout.and_then(|layout| {
            // SAFETY: the size is not zero.
            let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
            advise_huge_pages(allocation.as_ptr(), layout.size());
            let skipped = allocation.addr().get().wrapping_neg() % alignment;
            let (serial, counted) = (MADE.fetch_add(1, Relaxed), OnceLock::new());
            Some(Self { allocation, skipped, layout, len, serial, counted })
        });
        buffer.ok_or_else(|| no_memory(what, Shortage::of(len)))
    }

    pub(crate) fn copy_of<T: Element>(values: &[T], what: impl fmt::Display) -> Result<Self> {
        let mut buffer = Self::zeroed(size_of_val(values), what)?;
        buffer.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        Ok(buffer)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// A number that no other buffer has.
    pub(super) fn serial(&self) -> u64 {
        self.serial
    }

    /// The first byte. Writing through it needs exclusive access by some other means.
    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.allocation.as_ptr().wrapping_add(self.skipped)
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

/// Reserves `len` bytes of the memory limit in `counted`, unless that has been done.
#[inline]
pub(super) fn count(
    counted: &OnceLock<Reservation>,
    len: usize,
    what: impl fmt::Display,
) -> Result<()> {
    if counted.get().is_none() {
        let reserved = memory::reserve(len).map_err(|cause| no_memory(what, cause))?;
        counted.get_or_init(|| reserved);
    }
    Ok(())
}

/// Asks for huge pages wherever a whole one fits. They spare the TLB, take far fewer faults to fill,
/// and spread a block evenly over the sets of a cache.
#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, len: usize) {
    let first = start.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
    let len = (start.addr() + len).saturating_sub(first.addr()) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within one allocation, and the advice changes no byte. If it is
        // refused, the pages stay small.
        unsafe { libc::madvise(first.cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: *mut u8, _: usize) {}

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
    let bytes = len.saturating_mul(size_of::<T>());
    // The vector is the caller's, so it must fit but is not counted afterwards.
    let _fits = memory::reserve(bytes).map_err(|cause| no_memory(&what, cause))?;
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| no_memory(what, Shortage::of(bytes)))
}

#[cold]
fn no_memory(what: impl fmt::Display, cause: Shortage) -> Error {
    Error::OutOfMemory { what: what.to_string(), cause }
}
