//! A buffer that many engines read, and one at a time writes.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use kernels::SimdLevel;
use kernels::memory::Reservation;

use super::{ALIGNMENT, Buffer};
use crate::Result;
use crate::graph::Transfer;

/// The lock is not `RwLock`, since a run holds any number of these and cannot allocate for guards.
#[derive(Debug)]
pub(crate) struct SharedBuffer {
    /// It has `len` bytes of the slab from `offset` on, which no other buffer has.
    slab: Arc<Buffer>,
    offset: usize,
    len: usize,
    counted: OnceLock<Reservation>,
    holders: Mutex<Holders>,
    released: Condvar,
}

#[derive(Debug, Default)]
struct Holders {
    readers: usize,
    writer: bool,
    waiting_readers: usize,
    waiting_writers: usize,
}

/// Where a graph's shared buffers come from. Large ones lie end to end, so that huge pages cover them
/// all. A slab is freed with the last of its buffers.
#[derive(Debug, Default)]
pub(crate) struct Slabs {
    /// The newest slab, and the bytes of it that are taken.
    open: Option<(Arc<Buffer>, usize)>,
}

impl Slabs {
    /// A buffer of zeros.
    pub(crate) fn take(&mut self, len: usize, what: impl fmt::Display) -> Result<SharedBuffer> {
        const POOLED: Range<usize> = 256 << 10..16 << 20;
        const LARGEST: usize = 1 << 30;
        let (slab, offset) = match self.open.as_mut().filter(|it| it.0.len() - it.1 >= len) {
            _ if !POOLED.contains(&len) => (Arc::new(Buffer::untouched(len, what)?), 0),
            Some((slab, taken)) => {
                (slab.clone(), std::mem::replace(taken, *taken + len.next_multiple_of(ALIGNMENT)))
            }
            None => {
                let size = self.open.as_ref().map_or(POOLED.end, |it| LARGEST.min(4 * it.0.len()));
                let slab = Arc::new(Buffer::in_huge_pages(size, what)?);
                self.open = Some((slab.clone(), len.next_multiple_of(ALIGNMENT)));
                (slab, 0)
            }
        };
        let (counted, holders, released) = Default::default();
        Ok(SharedBuffer { slab, offset, len, counted, holders, released })
    }
}

impl SharedBuffer {
    /// The first byte, which only a holder of the lock may use.
    pub(super) fn start(&self) -> *mut u8 {
        self.slab.start().wrapping_add(self.offset)
    }

    /// Counts the buffer against the memory limit, before it is first used.
    pub(super) fn count(&self, what: impl fmt::Display) -> Result<()> {
        super::buffer::count(&self.counted, self.len, what)
    }

    /// Waits for the lock. Whoever takes several takes them in order of address.
    pub(super) fn lock(&self, write: bool) {
        let mut holders = self.holders();
        // Readers give way to a waiting writer, which a steady flow of runs would starve.
        let blocked =
            |h: &mut Holders| h.writer || if write { h.readers > 0 } else { h.waiting_writers > 0 };
        *holders.waiting(write) += 1;
        holders =
            self.released.wait_while(holders, blocked).unwrap_or_else(PoisonError::into_inner);
        *holders.waiting(write) -= 1;
        if write { holders.writer = true } else { holders.readers += 1 }
    }

    pub(super) fn unlock(&self, write: bool) {
        let mut holders = self.holders();
        if write {
            holders.writer = false
        } else {
            holders.readers -= 1
        }
        if holders.waiting_readers + holders.waiting_writers > 0 {
            self.released.notify_all();
        }
    }

    /// Reads a view of the variable that this buffer was made for.
    pub(crate) fn gather(&self, transfer: &Transfer, dense: &mut [u8]) -> Result<()> {
        super::assert_holds(dense, transfer);
        self.count(&transfer.info)?;
        self.lock(false);
        // SAFETY: the lock keeps writers out, and `dense` was checked.
        let result = unsafe {
            super::gather(SimdLevel::detect(), transfer, |_| self.start(), dense.as_mut_ptr())
        };
        self.unlock(false);
        result
    }

    /// Writes a writable view of the variable that this buffer was made for.
    pub(crate) fn scatter(&self, transfer: &Transfer, dense: &[u8]) -> Result<()> {
        super::assert_holds(dense, transfer);
        self.count(&transfer.info)?;
        self.lock(true);
        // SAFETY: the lock keeps everyone else out, and `dense` was checked.
        let result = unsafe {
            super::scatter(SimdLevel::detect(), transfer, |_| self.start(), dense.as_ptr())
        };
        self.unlock(true);
        result
    }

    fn holders(&self) -> MutexGuard<'_, Holders> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Holders {
    fn waiting(&mut self, write: bool) -> &mut usize {
        if write { &mut self.waiting_writers } else { &mut self.waiting_readers }
    }
}
