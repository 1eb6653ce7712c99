//! AVX2 and AVX-512.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{MOVER_LANES, Mover, Vector, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(pub(crate) __m256);

impl Vector for Avx2 {
    const LANES: usize = 8;
    const TILE_ROWS: usize = 6;
    const TILE_VECTORS: usize = 2;
    type Mover = Self;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }

    intrinsics! {
        fn splat(value: f32) -> Self {
            Self(_mm256_set1_ps(value))
        }
        fn load(from: *const f32) -> Self {
            Self(_mm256_loadu_ps(from))
        }
        fn load_f16(from: *const f16) -> Self {
            Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())))
        }
        fn load_bf16(from: *const bf16) -> Self {
            let bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits)))
        }
        fn store(self, to: *mut f32) {
            _mm256_storeu_ps(to, self.0);
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn clamp(self, low: Self, high: Self) -> Self {
            // Each gives its second operand if that is NaN.
            Self(_mm256_min_ps(high.0, _mm256_max_ps(low.0, self.0)))
        }
        fn load_first(from: *const f32, count: usize) -> Self {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Self(_mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)))
        }
        fn store_first(self, to: *mut f32, count: usize) {
            // A masked store is microcoded on AMD's cores.
            if count == Self::LANES {
                return self.store(to);
            }
            let (mut rest, mut to) = (_mm256_castps256_ps128(self.0), to);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (rest, to) = (_mm256_extractf128_ps::<1>(self.0), to.add(4));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}

impl Mover for Avx2 {
    intrinsics! {
        fn store_f16(self, to: *mut f16) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        }
        fn store_bf16(self, to: *mut bf16) {
            // Rounds to nearest even. A NaN from arithmetic is quiet, so truncating keeps it one.
            let bits = _mm256_castps_si256(self.0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let is_number = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_ORD_Q>(self.0, self.0));
            let bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
            let bias = _mm256_and_si256(bias, is_number);
            let upper = _mm256_srli_epi32::<16>(_mm256_add_epi32(bits, bias));
            let (low, high) = (_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper));
            _mm_storeu_si128(to.cast(), _mm_packus_epi32(low, high));
        }
        fn transpose(rows: &mut [Self; MOVER_LANES]) {
            // Two perfect shuffles transpose each 4x4 quarter; then two quarters change places.
            for _ in 0..2 {
                let old = *rows;
                for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                    rows[to].0 = _mm256_unpacklo_ps(old[from].0, old[from + 2].0);
                    rows[to + 1].0 = _mm256_unpackhi_ps(old[from].0, old[from + 2].0);
                }
            }
            for row in 0..4 {
                let (top, bottom) = (rows[row].0, rows[row + 4].0);
                rows[row].0 = _mm256_permute2f128_ps::<0x20>(top, bottom);
                rows[row + 4].0 = _mm256_permute2f128_ps::<0x31>(top, bottom);
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Avx512(pub(crate) __m512);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const TILE_ROWS: usize = 6;
    const TILE_VECTORS: usize = 4;
    const PREFETCH_STEPS: Option<usize> = Some(8);
    // Moving data is bound by memory, so wider registers would gain little.
    type Mover = Avx2;

    #[inline(never)]
    #[target_feature(enable = "avx512f")]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }

    intrinsics! {
        fn splat(value: f32) -> Self {
            Self(_mm512_set1_ps(value))
        }
        fn load(from: *const f32) -> Self {
            Self(_mm512_loadu_ps(from))
        }
        fn load_f16(from: *const f16) -> Self {
            Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())))
        }
        fn load_bf16(from: *const bf16) -> Self {
            let bits = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)))
        }
        fn store(self, to: *mut f32) {
            _mm512_storeu_ps(to, self.0);
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn clamp(self, low: Self, high: Self) -> Self {
            // Each gives its second operand if that is NaN.
            Self(_mm512_min_ps(high.0, _mm512_max_ps(low.0, self.0)))
        }
        fn load_first(from: *const f32, count: usize) -> Self {
            Self(_mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from))
        }
        fn store_first(self, to: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, self.0);
        }
    }
}

#[inline(always)]
pub(super) fn prefetch<const NEAR: bool>(address: *const i8) {
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe {
        if NEAR {
            _mm_prefetch::<_MM_HINT_T0>(address)
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address)
        }
    }
}
