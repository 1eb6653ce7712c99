//! Copying rows with stores that pass the caches by.

use super::Rows;
use super::walk::Walk;
use crate::gemm::vector::LINE;

/// Whether runs of `bytes` are worth streaming. Only whole lines gain, and only x86-64 has the stores.
pub(super) fn suits(bytes: usize) -> bool {
    cfg!(target_arch = "x86_64") && bytes >= 4 * LINE
}

/// Copies runs of `bytes`, a length that this [`suits`].
pub(super) fn copy_runs(walk: &Walk<'_>, bytes: usize) {
    // Streamed stores are ordered only by a fence, so a row must not be written twice between two.
    let mut last = None;
    for strip in walk.strips() {
        for (pair, &[from, to]) in walk.pairs().iter().enumerate() {
            if last.replace(to).is_some_and(|last| last >= to) {
                fence();
            }
            let (source, destination) = strip.visit_source(pair);
            // SAFETY: a run is `bytes` of each view, and they cannot overlap since one is exclusive.
            // A fence comes before any other use of the destination.
            unsafe {
                match from {
                    Rows::ZEROS => destination.write_bytes(0, bytes),
                    _ => copy_run(source, destination, bytes),
                }
            }
        }
    }
    fence();
}

/// Streams the whole lines of the destination, and copies its ends as usual.
///
/// # Safety
/// As for `copy_nonoverlapping` of at least a line, and a [`fence`] must follow.
#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, bytes: usize) {
    let head = to.addr().wrapping_neg() % LINE;
    let end = head + (bytes - head) / LINE * LINE;
    // SAFETY: the three parts make up the run, and the middle one is of aligned lines.
    unsafe {
        if head > 0 {
            to.copy_from_nonoverlapping(from, head);
        }
        for at in (head..end).step_by(LINE) {
            stream_line(from.add(at), to.add(at));
        }
        if end < bytes {
            to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
        }
    }
}

/// # Safety
/// As for [`copy_run`] of one line, with `to` aligned to it.
#[inline(always)]
unsafe fn stream_line(from: *const u8, to: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..LINE).step_by(16) {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
        // SAFETY: the caller vouches for the line, and every x86-64 has SSE2.
        unsafe { _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast())) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for the line.
    unsafe {
        to.copy_from_nonoverlapping(from, LINE);
    }
}

#[inline(always)]
fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
