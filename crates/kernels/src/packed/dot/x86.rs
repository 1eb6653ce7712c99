//! AVX2, AVX-VNNI, and AVX-512 with VNNI or BF16.
//!
//! AVX2's `vpmaddubsw` adds two products of a `u8` and an `i8` in 16 bits, and saturates. Each way
//! here that uses it keeps those sums in range.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Dot, Dots, FourWay, GROUP, Integers, Isa, UnsignedInputs};
use crate::vector::{Avx2, Avx512, intrinsics};

#[derive(Clone, Copy)]
pub(in crate::packed) struct Ymm(__m256i);

impl Integers for Ymm {
    type Floats = Avx2;

    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn settled(mut self) -> Self {
        // SAFETY: there is no instruction.
        unsafe {
            asm!("/* {} */", inout(ymm_reg) self.0, options(nomem, nostack, preserves_flags))
        };
        self
    }

    intrinsics! {
        fn splat(value: i32) -> Self {
            Self(_mm256_set1_epi32(value))
        }
        fn load(from: *const u8) -> Self {
            Self(_mm256_loadu_si256(from.cast()))
        }
        fn add(self, other: Self) -> Self {
            Self(_mm256_add_epi32(self.0, other.0))
        }
        fn mul(self, other: Self) -> Self {
            Self(_mm256_mullo_epi32(self.0, other.0))
        }
        fn and(self, other: Self) -> Self {
            Self(_mm256_and_si256(self.0, other.0))
        }
        fn xor(self, other: Self) -> Self {
            Self(_mm256_xor_si256(self.0, other.0))
        }
        fn shift_left(self, bits: i32) -> Self {
            Self(_mm256_sllv_epi32(self.0, Self::splat(bits).0))
        }
        fn shift_right(self, bits: i32) -> Self {
            Self(_mm256_srav_epi32(self.0, Self::splat(bits).0))
        }
        fn to_floats(self) -> Avx2 {
            Avx2(_mm256_cvtepi32_ps(self.0))
        }
        fn from_floats(whole: Avx2) -> Self {
            Self(_mm256_cvttps_epi32(whole.0))
        }
        fn as_floats(self) -> Avx2 {
            Avx2(_mm256_castsi256_ps(self.0))
        }
    }
}

#[derive(Clone, Copy)]
pub(in crate::packed) struct Zmm(__m512i);

impl Integers for Zmm {
    type Floats = Avx512;

    intrinsics! {
        fn splat(value: i32) -> Self {
            Self(_mm512_set1_epi32(value))
        }
        fn load(from: *const u8) -> Self {
            Self(_mm512_loadu_si512(from.cast()))
        }
        fn add(self, other: Self) -> Self {
            Self(_mm512_add_epi32(self.0, other.0))
        }
        fn mul(self, other: Self) -> Self {
            Self(_mm512_mullo_epi32(self.0, other.0))
        }
        fn and(self, other: Self) -> Self {
            Self(_mm512_and_si512(self.0, other.0))
        }
        fn xor(self, other: Self) -> Self {
            Self(_mm512_xor_si512(self.0, other.0))
        }
        fn shift_left(self, bits: i32) -> Self {
            Self(_mm512_sllv_epi32(self.0, Self::splat(bits).0))
        }
        fn shift_right(self, bits: i32) -> Self {
            Self(_mm512_srav_epi32(self.0, Self::splat(bits).0))
        }
        fn to_floats(self) -> Avx512 {
            Avx512(_mm512_cvtepi32_ps(self.0))
        }
        fn from_floats(whole: Avx512) -> Self {
            Self(_mm512_cvttps_epi32(whole.0))
        }
        fn as_floats(self) -> Avx512 {
            Avx512(_mm512_castsi512_ps(self.0))
        }
    }
}

macro_rules! isa {
    ($name:ident: $integers:ty, $rows:literal by $vectors:literal, $features:literal) => {
        pub(in crate::packed) struct $name;

        impl Isa for $name {
            type Integers = $integers;
            const TILE_ROWS: usize = $rows;
            const TILE_VECTORS: usize = $vectors;

            #[inline(never)]
            #[target_feature(enable = $features)]
            unsafe fn enter(body: impl FnOnce()) {
                body();
            }

            #[inline(always)]
            unsafe fn confine(bytes: &[u8; 32], low: u8) -> ([u8; 32], u32) {
                // SAFETY: each of these instruction sets includes AVX2.
                unsafe {
                    let (bytes, low) = (Ymm::load(bytes.as_ptr()).0, _mm256_set1_epi8(low as i8));
                    let moved =
                        _mm256_min_epu8(_mm256_subs_epu8(bytes, low), _mm256_set1_epi8(127));
                    let outside = _mm256_movemask_epi8(_mm256_sub_epi8(bytes, low));
                    (std::mem::transmute::<__m256i, [u8; 32]>(moved), outside as u32)
                }
            }

            intrinsics! {
                fn reach(floats: &[[f32; GROUP]]) -> u32 {
                    let mut most = Ymm::splat(0).0;
                    for eight in floats.as_flattened().as_chunks::<8>().0 {
                        let sizes = Ymm::load(eight.as_ptr().cast()).and(Ymm::splat(i32::MAX));
                        most = _mm256_max_epi32(most, sizes.0);
                    }
                    let four = _mm_max_epi32(_mm256_castsi256_si128(most), _mm256_extracti128_si256::<1>(most));
                    let two = _mm_max_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
                    _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_shuffle_epi32::<1>(two))) as u32
                }
                fn round(floats: &[[f32; GROUP]], factor: f32, bytes: &mut [[u8; GROUP]]) -> i32 {
                    let (factor, mut sums) = (_mm256_set1_ps(factor), _mm_setzero_si128());
                    for (floats, bytes) in floats.iter().zip(bytes) {
                        let first = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(floats.as_ptr()), factor));
                        let last = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(floats[8..].as_ptr()), factor));
                        let mixed = _mm256_packs_epi32(first, last);
                        let mixed = _mm_packs_epi16(_mm256_castsi256_si128(mixed), _mm256_extracti128_si256::<1>(mixed));
                        _mm_storeu_si128(bytes.as_mut_ptr().cast(), _mm_shuffle_epi32::<0b1101_1000>(mixed));
                        let unsigned = _mm_xor_si128(mixed, _mm_set1_epi8(i8::MIN));
                        sums = _mm_add_epi32(sums, _mm_sad_epu8(unsigned, _mm_setzero_si128()));
                    }
                    _mm_cvtsi128_si32(sums) + _mm_extract_epi32::<2>(sums) - (128 * GROUP * floats.len()) as i32
                }
            }
        }
    };
}

isa!(PlainAvx2: Ymm, 4 by 2, "avx2,fma,f16c");
isa!(AvxVnni: Ymm, 6 by 2, "avx2,fma,f16c,avxvnni");
isa!(Avx512Vnni: Zmm, 6 by 4, "avx512f,avx512bw,avx512vl,avx512vnni");
isa!(Avx512Bf16: Zmm, 6 by 4, "avx512f,avx512bw,avx512vl,avx512bf16");

impl FourWay for AvxVnni {
    intrinsics! {
        fn dot(sums: Ymm, unsigned: Ymm, signed: Ymm) -> Ymm {
            Ymm(_mm256_dpbusd_avx_epi32(sums.0, unsigned.0, signed.0))
        }
    }
}

impl FourWay for Avx512Vnni {
    intrinsics! {
        fn dot(sums: Zmm, unsigned: Zmm, signed: Zmm) -> Zmm {
            Zmm(_mm512_dpbusd_epi32(sums.0, unsigned.0, signed.0))
        }
    }
}

/// The sums are the bits of floats.
impl Dot for Avx512Bf16 {
    type Isa = Self;

    intrinsics! {
        fn add(sums: Zmm, inputs: *const u8, [weights, _]: [Zmm; 2]) -> Zmm {
            let inputs = std::mem::transmute::<__m512i, __m512bh>(Zmm::broadcast(inputs).0);
            let weights = std::mem::transmute::<__m512i, __m512bh>(weights.0);
            Zmm(_mm512_castps_si512(_mm512_dpbf16_ps(sums.as_floats().0, inputs, weights)))
        }
    }
}

/// Whether the CPU has [`Avx512Bf16`], and it beats `f32`. Intel's instruction does not.
pub(in crate::packed) fn has_fast_bf16() -> bool {
    static IS_AMD: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth");
    is_x86_feature_detected!("avx512bf16") && *IS_AMD
}

/// Widens the even and the odd bytes to 16 bits.
impl FourWay for PlainAvx2 {
    intrinsics! {
        fn dot(sums: Ymm, unsigned: Ymm, signed: Ymm) -> Ymm {
            let even = _mm256_madd_epi16(
                unsigned.and(Ymm::splat(0x00ff_00ff)).0,
                _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(signed.0)),
            );
            let odd = _mm256_madd_epi16(
                _mm256_srli_epi16::<8>(unsigned.0),
                _mm256_srai_epi16::<8>(signed.0),
            );
            sums.add(Ymm(even)).add(Ymm(odd))
        }
    }
}

pub(in crate::packed) struct Avx2Dots;

impl Dots for Avx2Dots {
    type Any = UnsignedInputs<PlainAvx2>;
    type SmallPairs = Pairs;
    type Symmetric = MovedSign;
    type Nibbles = NibblePairs;
    type Levels = NarrowLevels;
    const HAS_WINDOWS: bool = true;
    type SevenBits = Pairs;
    type Quads = Quads;
}

/// # Safety
/// The CPU must have AVX2.
#[inline(always)]
unsafe fn add_pairs(sums: Ymm, pairs: __m256i) -> Ymm {
    // SAFETY: the caller's promise is the same.
    unsafe { sums.add(Ymm(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))) }
}

/// No sum passes 255 × 128, or 128 × 256.
pub(in crate::packed) struct Pairs;

impl Dot for Pairs {
    type Isa = PlainAvx2;
    const UNSIGNED_INPUTS: bool = true;

    intrinsics! {
        fn add(sums: Ymm, inputs: *const u8, [weights, _]: [Ymm; 2]) -> Ymm {
            add_pairs(sums, _mm256_maddubs_epi16(Ymm::broadcast(inputs).0, weights.0))
        }
    }
}

/// Two steps share one widening.
pub(in crate::packed) struct Quads;

impl Dot for Quads {
    type Isa = PlainAvx2;
    const UNSIGNED_INPUTS: bool = true;
    const STEPS: usize = 2;
    const INPUT_BYTES: usize = 8;

    intrinsics! {
        fn add(sums: Ymm, inputs: *const u8, weights: [Ymm; 2]) -> Ymm {
            let first = _mm256_maddubs_epi16(Ymm::broadcast(inputs).0, weights[0].0);
            let second = _mm256_maddubs_epi16(Ymm::broadcast(inputs.add(4)).0, weights[1].0);
            add_pairs(sums, _mm256_add_epi16(first, second))
        }
    }
}

/// The weights give their signs to the activations, which are not -128. No sum passes 2 × 128 × 127.
pub(in crate::packed) struct MovedSign;

impl Dot for MovedSign {
    type Isa = PlainAvx2;

    intrinsics! {
        fn add(sums: Ymm, inputs: *const u8, [weights, _]: [Ymm; 2]) -> Ymm {
            let inputs = _mm256_sign_epi8(Ymm::broadcast(inputs).0, weights.0);
            add_pairs(sums, _mm256_maddubs_epi16(_mm256_abs_epi8(weights.0), inputs))
        }
    }
}

/// No sum of four passes 4 × 15 × 128, so both nibbles share one widening.
pub(in crate::packed) struct NibblePairs;

impl Dot for NibblePairs {
    type Isa = PlainAvx2;
    const WEIGHT_BIAS: i32 = 8;
    const INPUT_BYTES: usize = 8;

    intrinsics! {
        fn add(sums: Ymm, inputs: *const u8, [weights, _]: [Ymm; 2]) -> Ymm {
            let [low, high] = weights.nibbles();
            let first = _mm256_maddubs_epi16(low.0, Ymm::broadcast(inputs).0);
            let second = _mm256_maddubs_epi16(high.0, Ymm::broadcast(inputs.add(4)).0);
            add_pairs(sums, _mm256_add_epi16(first, second))
        }
    }
}

/// Eight words of 4 bits, or two of 6, share one widening: no sum passes 16 × 15 × 127, or 4 × 63 × 127.
pub(in crate::packed) struct NarrowLevels;

impl super::LevelDot for NarrowLevels {
    type Isa = PlainAvx2;
    const IS_NARROW: bool = true;

    intrinsics! {
        fn add_word(partial: Ymm, inputs: *const u8, weights: Ymm) -> Ymm {
            Ymm(_mm256_add_epi16(partial.0, _mm256_maddubs_epi16(weights.0, Ymm::broadcast(inputs).0)))
        }
        fn widen(partial: Ymm) -> Ymm {
            add_pairs(Ymm::splat(0), partial.0)
        }
    }
}
