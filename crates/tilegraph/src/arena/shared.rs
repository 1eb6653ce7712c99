//! A buffer that many engines read, and one at a time writes.

use std::fmt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use kernels::SimdLevel;

use super::Buffer;
use crate::Result;
use crate::graph::Transfer;

/// The lock is not `RwLock`, since a run holds any number of these and cannot allocate for guards.
#[derive(Debug)]
pub(crate) struct SharedBuffer {
    buffer: Buffer,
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

impl SharedBuffer {
    pub(crate) fn zeroed(len: usize, what: impl fmt::Display) -> Result<Self> {
        Ok(Self {
            buffer: Buffer::untouched(len, what)?,
            holders: Mutex::default(),
            released: Condvar::new(),
        })
    }

    /// The first byte, which only a holder of the lock may use.
    pub(super) fn start(&self) -> *mut u8 {
        self.buffer.start()
    }

    /// Counts the buffer against the memory limit, before it is first used.
    pub(super) fn count(&self, what: impl fmt::Display) -> Result<()> {
        self.buffer.count(what)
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
