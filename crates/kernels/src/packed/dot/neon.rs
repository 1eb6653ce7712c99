//! NEON with `sdot`, which multiplies signed bytes.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Dot, Dots, Integers, Isa};
use crate::vector::{Neon, intrinsics};

#[derive(Clone, Copy)]
pub(in crate::packed) struct Quad(int32x4_t);

impl Integers for Quad {
    type Floats = Neon;

    intrinsics! {
        fn splat(value: i32) -> Self {
            Self(vdupq_n_s32(value))
        }
        fn load(from: *const u8) -> Self {
            Self(vreinterpretq_s32_u8(vld1q_u8(from)))
        }
        fn add(self, other: Self) -> Self {
            Self(vaddq_s32(self.0, other.0))
        }
        fn mul(self, other: Self) -> Self {
            Self(vmulq_s32(self.0, other.0))
        }
        fn and(self, other: Self) -> Self {
            Self(vandq_s32(self.0, other.0))
        }
        fn xor(self, other: Self) -> Self {
            Self(veorq_s32(self.0, other.0))
        }
        fn shift_left(self, bits: i32) -> Self {
            Self(vshlq_s32(self.0, vdupq_n_s32(bits)))
        }
        fn shift_right(self, bits: i32) -> Self {
            self.shift_left(-bits)
        }
        fn to_floats(self) -> Neon {
            Neon(vcvtq_f32_s32(self.0))
        }
        fn from_floats(whole: Neon) -> Self {
            Self(vcvtq_s32_f32(whole.0))
        }
        fn as_floats(self) -> Neon {
            Neon(vreinterpretq_f32_s32(self.0))
        }
    }
}

/// The intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: Quad, left: Quad, right: Quad) -> Quad {
    // SAFETY: this function has the feature, and the instruction touches only its registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums.0, in(vreg) left.0, in(vreg) right.0,
            options(pure, nomem, nostack),
        );
    }
    sums
}

pub(in crate::packed) struct Sdot;

impl Isa for Sdot {
    type Integers = Quad;
    const TILE_ROWS: usize = 4;
    const TILE_VECTORS: usize = 4;

    #[inline(never)]
    #[target_feature(enable = "dotprod")]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }
}

impl Dots for Sdot {
    type Any = Self;
    type SmallPairs = Self;
    type Symmetric = Self;
    type Nibbles = Nibbles;
    type Levels = Self;
    type SevenBits = Self;
    type Quads = Self;
}

impl Dot for Sdot {
    type Isa = Self;

    intrinsics! {
        fn add(sums: Quad, inputs: *const u8, [weights, _]: [Quad; 2]) -> Quad {
            sdot(sums, weights, Quad::broadcast(inputs))
        }
    }
}

pub(in crate::packed) struct Nibbles;

impl Dot for Nibbles {
    type Isa = Sdot;
    const WEIGHT_BIAS: i32 = 8;
    const INPUT_BYTES: usize = 8;

    intrinsics! {
        fn add(sums: Quad, inputs: *const u8, [weights, _]: [Quad; 2]) -> Quad {
            let [low, high] = weights.nibbles();
            sdot(sdot(sums, low, Quad::broadcast(inputs)), high, Quad::broadcast(inputs.add(4)))
        }
    }
}
