//! Stores that pass the caches by, and so need not read the lines that they replace.

use rten_simd::{Isa, Simd};

use crate::cache::CacheSizes;

/// Whether a result of this size is better written past the caches. One as large as 32
/// second-level caches would not stay in the last level either, and only x86-64 has the stores.
pub fn is_worth_streaming(bytes: usize) -> bool {
    cfg!(target_arch = "x86_64") && bytes >= 32 * CacheSizes::detect().l2()
}

/// Stores a register past the caches, or as usual where its instruction set cannot.
///
/// # Safety
/// `to` must be writable and aligned for the whole register. A [`fence`] must come before any other
/// use of that memory.
#[inline(always)]
pub(crate) unsafe fn stream<I: Isa>(register: I::F32, to: *mut u8) {
    let lanes = register.to_array();
    let from = lanes.as_ref().as_ptr();
    // SAFETY: the caller vouches for `to`, and an `I` with registers this wide has the instructions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::*;
            match size_of::<I::F32>() {
                64 => _mm512_stream_ps(to.cast(), _mm512_loadu_ps(from)),
                32 => _mm256_stream_ps(to.cast(), _mm256_loadu_ps(from)),
                16 => _mm_stream_ps(to.cast(), _mm_loadu_ps(from)),
                bytes => to.copy_from_nonoverlapping(from.cast(), bytes),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_nonoverlapping(from.cast(), size_of::<I::F32>());
    }
}

/// Orders every [`stream`] so far before whatever follows.
#[inline(always)]
pub(crate) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
