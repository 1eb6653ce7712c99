//! An allocator that counts, on every thread.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

struct Counting;

static TOTAL: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static BLOCKS: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS.fetch_add(1, SeqCst);
        TOTAL.fetch_add(layout.size(), SeqCst);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), SeqCst) + layout.size(), SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BLOCKS.fetch_sub(1, SeqCst);
        LIVE.fetch_sub(layout.size(), SeqCst);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes that some work asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) total: usize,
    /// The most that it held at once.
    pub(crate) peak: usize,
}

pub(crate) fn live_bytes() -> usize {
    LIVE.load(SeqCst)
}

pub(crate) fn live_blocks() -> usize {
    BLOCKS.load(SeqCst)
}

pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let (total, live) = (TOTAL.load(SeqCst), live_bytes());
    PEAK.store(live, SeqCst);
    let result = work();
    (result, Usage { total: TOTAL.load(SeqCst) - total, peak: PEAK.load(SeqCst) - live })
}
