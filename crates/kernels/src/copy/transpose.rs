//! Transposing a plane in registers.
//!
//! Interleaving the first half of `N` rows with the second half, `log2(N)` times over, transposes
//! an `N` by `N` square. That one rule serves every element size and instruction set.

use super::plane::{LINE, Mover, Plane};
use crate::SimdLevel;
use crate::simd::Kind;

/// Bytes in a row of a square.
const ROW: usize = 16;

/// A register that holds one row of each of `SQUARES` squares.
///
/// The methods are unsafe because the CPU must have the instructions.
trait Register: Copy {
    const SQUARES: usize;

    /// Reads a row at `from`, and one more for each further square, `stride` bytes on.
    unsafe fn load(from: *const u8, stride: isize) -> Self;
    /// Writes the rows side by side.
    unsafe fn store(self, to: *mut u8);
    /// Alternates the `SIZE`-byte elements of two rows, which makes two rows.
    unsafe fn interleave<const SIZE: usize>(self, other: Self) -> [Self; 2];
}

/// A mover for `plane`, if it is a transpose of at least a square and `level` has registers.
#[inline]
pub(super) fn select(level: SimdLevel, plane: &Plane) -> Option<Mover> {
    let Plane { run, inner, outer } = *plane;
    let transposes = inner.to == run as isize && outer.from == run as isize;
    if !transposes || inner.count.min(outer.count) * run < ROW {
        return None;
    }
    macro_rules! by_size {
        ($($mover:ident)::+) => {
            match run {
                1 => Some($($mover)::+::<1, 16>),
                2 => Some($($mover)::+::<2, 8>),
                4 => Some($($mover)::+::<4, 4>),
                8 => Some($($mover)::+::<8, 2>),
                _ => None,
            }
        };
    }
    match level.kind() {
        Kind::Portable => None,
        #[cfg(target_arch = "x86_64")]
        Kind::Avx2 | Kind::Avx512 => by_size!(x86::mover),
        #[cfg(target_arch = "aarch64")]
        Kind::Neon => by_size!(neon::mover),
    }
}

/// Transposes a plane of `SIZE`-byte elements, `N` of which fill a row. The plane is at least
/// `N` long on its outer axis and `N * R::SQUARES` on its inner one.
#[inline(always)]
unsafe fn transpose<R: Register, const SIZE: usize, const N: usize>(
    plane: Plane,
    from: *const u8,
    to: *mut u8,
) {
    let Plane { inner, outer, .. } = plane;
    let (height, band) = (N * R::SQUARES, 2 * LINE / SIZE);
    // A band of source rows is swept from end to end, which writes whole lines of the destination.
    for first in (0..inner.count).step_by(band) {
        for column in (0..outer.count).step_by(N) {
            for row in (first..inner.count.min(first + band)).step_by(height) {
                // The last squares overlap those before them.
                let row = row.min(inner.count - height) as isize;
                let column = column.min(outer.count - N) as isize;
                // SAFETY: the squares lie within the plane.
                unsafe {
                    let from = from.offset(row * inner.from + column * SIZE as isize);
                    let to = to.offset(column * outer.to + row * SIZE as isize);
                    squares::<R, SIZE, N>(from, inner.from, to, outer.to);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn squares<R: Register, const SIZE: usize, const N: usize>(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
) {
    let next_square = from_stride.wrapping_mul(N as isize);
    // SAFETY: the caller vouches for the instructions, `N * R::SQUARES` rows to read and `N` to
    // write.
    unsafe {
        let mut rows = [R::load(from, next_square); N];
        for (index, row) in rows.iter_mut().enumerate().skip(1) {
            *row = R::load(from.offset(index as isize * from_stride), next_square);
        }
        for _ in 0..N.ilog2() {
            let old = rows;
            for index in 0..N / 2 {
                [rows[2 * index], rows[2 * index + 1]] =
                    old[index].interleave::<SIZE>(old[index + N / 2]);
            }
        }
        for (index, row) in rows.iter().enumerate() {
            row.store(to.offset(index as isize * to_stride));
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Plane, Register, transpose};

    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn mover<const SIZE: usize, const N: usize>(
        plane: &Plane,
        from: *const u8,
        to: *mut u8,
    ) {
        // SAFETY: `select` found room for one square, and two are used only where they fit.
        unsafe {
            if plane.inner.count >= 2 * N {
                transpose::<__m256i, SIZE, N>(*plane, from, to);
            } else {
                transpose::<__m128i, SIZE, N>(*plane, from, to);
            }
        }
    }

    impl Register for __m256i {
        const SQUARES: usize = 2;

        #[inline(always)]
        unsafe fn load(from: *const u8, stride: isize) -> Self {
            // SAFETY: the caller vouches for AVX2 and for both rows.
            unsafe { _mm256_loadu2_m128i(from.offset(stride).cast(), from.cast()) }
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut u8) {
            // SAFETY: the caller vouches for AVX2 and for both rows.
            unsafe { _mm256_storeu_si256(to.cast(), self) }
        }

        #[inline(always)]
        unsafe fn interleave<const SIZE: usize>(self, other: Self) -> [Self; 2] {
            // SAFETY: the caller vouches for AVX2.
            unsafe {
                match SIZE {
                    1 => [_mm256_unpacklo_epi8(self, other), _mm256_unpackhi_epi8(self, other)],
                    2 => [_mm256_unpacklo_epi16(self, other), _mm256_unpackhi_epi16(self, other)],
                    4 => [_mm256_unpacklo_epi32(self, other), _mm256_unpackhi_epi32(self, other)],
                    _ => [_mm256_unpacklo_epi64(self, other), _mm256_unpackhi_epi64(self, other)],
                }
            }
        }
    }

    impl Register for __m128i {
        const SQUARES: usize = 1;

        #[inline(always)]
        unsafe fn load(from: *const u8, _: isize) -> Self {
            // SAFETY: the caller vouches for the row.
            unsafe { _mm_loadu_si128(from.cast()) }
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut u8) {
            // SAFETY: the caller vouches for the row.
            unsafe { _mm_storeu_si128(to.cast(), self) }
        }

        #[inline(always)]
        unsafe fn interleave<const SIZE: usize>(self, other: Self) -> [Self; 2] {
            // SAFETY: every x86-64 has SSE2.
            unsafe {
                match SIZE {
                    1 => [_mm_unpacklo_epi8(self, other), _mm_unpackhi_epi8(self, other)],
                    2 => [_mm_unpacklo_epi16(self, other), _mm_unpackhi_epi16(self, other)],
                    4 => [_mm_unpacklo_epi32(self, other), _mm_unpackhi_epi32(self, other)],
                    _ => [_mm_unpacklo_epi64(self, other), _mm_unpackhi_epi64(self, other)],
                }
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::{Plane, Register, transpose};

    pub(super) unsafe fn mover<const SIZE: usize, const N: usize>(
        plane: &Plane,
        from: *const u8,
        to: *mut u8,
    ) {
        // SAFETY: `select` found room for one square.
        unsafe { transpose::<uint8x16_t, SIZE, N>(*plane, from, to) }
    }

    impl Register for uint8x16_t {
        const SQUARES: usize = 1;

        #[inline(always)]
        unsafe fn load(from: *const u8, _: isize) -> Self {
            // SAFETY: the caller vouches for NEON and for the row.
            unsafe { vld1q_u8(from) }
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut u8) {
            // SAFETY: the caller vouches for NEON and for the row.
            unsafe { vst1q_u8(to, self) }
        }

        #[inline(always)]
        unsafe fn interleave<const SIZE: usize>(self, other: Self) -> [Self; 2] {
            macro_rules! zip {
                ($view:ident, $low:ident, $high:ident, $bytes:ident) => {{
                    let (left, right) = ($view(self), $view(other));
                    [$bytes($low(left, right)), $bytes($high(left, right))]
                }};
            }
            // SAFETY: the caller vouches for NEON.
            unsafe {
                match SIZE {
                    1 => [vzip1q_u8(self, other), vzip2q_u8(self, other)],
                    2 => zip!(vreinterpretq_u16_u8, vzip1q_u16, vzip2q_u16, vreinterpretq_u8_u16),
                    4 => zip!(vreinterpretq_u32_u8, vzip1q_u32, vzip2q_u32, vreinterpretq_u8_u32),
                    _ => zip!(vreinterpretq_u64_u8, vzip1q_u64, vzip2q_u64, vreinterpretq_u8_u64),
                }
            }
        }
    }
}
