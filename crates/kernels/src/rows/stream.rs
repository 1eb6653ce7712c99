//! Copying rows with stores that pass the caches by.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::Rows;
use super::walk::Walk;
use crate::streaming::{fence, stream};
use crate::vector::{LINE, prefetch_far};

/// How far ahead the source is fetched. Streamed stores hold the first-level cache's buffers, so
/// the lines wait in the second level.
const AHEAD_BYTES: usize = 8192;

/// Whether runs of `bytes` are worth streaming. Only whole lines gain.
pub(super) fn suits(bytes: usize) -> bool {
    bytes >= 4 * LINE
}

/// Copies runs of `bytes`, a length that this [`suits`].
pub(super) struct StreamRuns<'a> {
    pub(super) walk: &'a Walk<'a>,
    pub(super) bytes: usize,
}

impl SimdOp for StreamRuns<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { walk, bytes } = self;
        let (pairs, ahead) = (walk.pairs(), AHEAD_BYTES.div_ceil(bytes));
        // Streamed stores are ordered only by a fence, so a row must not be written twice between two.
        let mut last = None;
        for strip in walk.strips() {
            for (pair, &[from, to]) in pairs.iter().enumerate() {
                if last.replace(to).is_some_and(|last| last >= to) {
                    fence();
                }
                let (source, destination) = strip.addresses(pair);
                let (later, _) = strip.addresses((pair + ahead).min(pairs.len() - 1));
                // SAFETY: a run is `bytes` of each view, and they cannot overlap since one is
                // exclusive. A fence comes before any other use of the destination.
                unsafe {
                    match from {
                        Rows::ZEROS => destination.write_bytes(0, bytes),
                        _ => copy_run(isa, source, destination, bytes, later),
                    }
                }
            }
        }
        fence();
    }
}

/// Streams the whole lines of the destination, and copies its ends as usual. With each line it
/// prefetches one of a `later` run.
///
/// # Safety
/// As for `copy_nonoverlapping` of at least a line, and a [`fence`] must follow.
#[inline(always)]
unsafe fn copy_run<I: Isa>(isa: I, from: *const u8, to: *mut u8, bytes: usize, later: *const u8) {
    let head = to.addr().wrapping_neg() % LINE;
    let end = head + (bytes - head) / LINE * LINE;
    // SAFETY: the three parts make up the run, and the middle one is of aligned lines. A register
    // is loaded at any alignment, and moves its bits unchanged.
    unsafe {
        if head > 0 {
            to.copy_from_nonoverlapping(from, head);
        }
        for line in (head..end).step_by(LINE) {
            prefetch_far(later.wrapping_add(line));
            let lanes = from.add(line).cast::<[f32; LINE / size_of::<f32>()]>().read_unaligned();
            for at in (0..LINE).step_by(size_of::<I::F32>()) {
                let register = isa.f32().load_ptr(lanes.as_ptr().byte_add(at));
                stream::<I>(register, to.add(line + at));
            }
        }
        if end < bytes {
            to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
        }
    }
}
