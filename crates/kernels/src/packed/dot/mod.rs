//! The instructions that multiply a step of weights by a few activations. None saturates.

#[cfg(target_arch = "aarch64")]
pub(super) mod neon;
pub(super) mod portable;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

use std::marker::PhantomData;

use super::compact::GROUP;
use super::format::ROUNDER;
use super::window::CHUNK;
use crate::vector::{Vector, intrinsics};

/// A register of `i32`s, whose arithmetic wraps. The rules are [`Vector`]'s.
pub(super) trait Integers: Copy {
    /// It has as many lanes.
    type Floats: Vector;

    unsafe fn splat(value: i32) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn and(self, other: Self) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn shift_left(self, bits: i32) -> Self;
    /// Copies the sign bit.
    unsafe fn shift_right(self, bits: i32) -> Self;
    unsafe fn to_floats(self) -> Self::Floats;
    unsafe fn from_floats(whole: Self::Floats) -> Self;
    /// The same bits.
    unsafe fn as_floats(self) -> Self::Floats;

    /// The same value. It stops the compiler from regrouping a chain of sums, which would spill its terms.
    #[inline(always)]
    unsafe fn settled(self) -> Self {
        self
    }

    intrinsics! {
        fn broadcast(from: *const u8) -> Self {
            Self::splat(from.cast::<i32>().read_unaligned())
        }
        fn nibbles(self) -> [Self; 2] {
            let low = Self::splat(0x0f0f_0f0f);
            [self.and(low), self.shift_right(4).and(low)]
        }
    }
}

/// An instruction set, and the tile of sums that suits its registers.
pub(super) trait Isa {
    type Integers: Integers;
    const TILE_ROWS: usize;
    const TILE_VECTORS: usize;

    /// As [`Vector::enter`].
    unsafe fn enter(body: impl FnOnce());

    /// The nearest place of each byte in the [window](super::window) from `low`, and a bit for each
    /// that is outside it.
    #[inline(always)]
    unsafe fn confine(bytes: &[u8; CHUNK], low: u8) -> ([u8; CHUNK], u32) {
        let outside =
            bytes.iter().rfold(0, |all, it| all << 1 | u32::from(it.wrapping_sub(low) >> 7));
        (bytes.map(|byte| byte.saturating_sub(low).min(127)), outside)
    }

    /// The largest size of some floats, as its bits. Those of NaN are larger than any others.
    #[inline(always)]
    unsafe fn reach(floats: &[[f32; GROUP]]) -> u32 {
        floats.as_flattened().iter().fold(0, |most, it| most.max(it.abs().to_bits()))
    }

    /// Rounds each float times `factor` to a byte, which it must fit, and gives the sum of those.
    #[inline(always)]
    unsafe fn round(floats: &[[f32; GROUP]], factor: f32, bytes: &mut [[u8; GROUP]]) -> i32 {
        let pairs = floats.as_flattened().iter().zip(bytes.as_flattened_mut());
        pairs.fold(0, |sum, (value, byte)| {
            *byte = (value * factor + ROUNDER).to_bits() as u8;
            sum + i32::from(*byte as i8)
        })
    }
}

/// One way to add a step of products to a register of sums.
pub(super) trait Dot {
    type Isa: Isa;
    /// Whether activations have 128 added, and are `u8`s.
    const UNSIGNED_INPUTS: bool = false;
    /// What each weight has added when it is multiplied.
    const WEIGHT_BIAS: i32 = 0;
    /// The steps that one call takes.
    const STEPS: usize = 1;
    /// Bytes of one row's activations in those.
    const INPUT_BYTES: usize = 4;

    /// What depends on only one operand is computed once for a tile, by the compiler.
    unsafe fn add(sums: Sums<Self>, inputs: *const u8, weights: [Sums<Self>; 2]) -> Sums<Self>;
}

/// One way to add the products of a word of weights in each lane with four signed activations.
pub(super) trait LevelDot {
    type Isa: Isa;
    /// What each weight has added when it is multiplied.
    const WEIGHT_BIAS: i32 = 0;
    /// Whether each partial sum is two halves of 16 bits.
    const IS_NARROW: bool = false;

    unsafe fn add_word(
        partial: <Self::Isa as Isa>::Integers,
        inputs: *const u8,
        weights: <Self::Isa as Isa>::Integers,
    ) -> <Self::Isa as Isa>::Integers;

    #[inline(always)]
    unsafe fn widen(partial: <Self::Isa as Isa>::Integers) -> <Self::Isa as Isa>::Integers {
        partial
    }
}

/// It suits those that take one step of bytes.
impl<D: Dot> LevelDot for D {
    type Isa = D::Isa;
    const WEIGHT_BIAS: i32 = D::WEIGHT_BIAS;

    intrinsics! {
        fn add_word(partial: Sums<D>, inputs: *const u8, weights: Sums<D>) -> Sums<D> {
            D::add(partial, inputs, [weights; 2])
        }
    }
}

pub(super) type Sums<D> = <<D as Dot>::Isa as Isa>::Integers;

/// The ways that a CPU has, by the operands that each takes.
pub(super) trait Dots {
    /// Any bytes.
    type Any: Dot;
    /// Any activations, and weights whose pairs add up to no more than 128 in size.
    type SmallPairs: Dot;
    /// Signed activations other than -128, and any weights.
    type Symmetric: Dot;
    /// Signed activations, and 4-bit weights.
    type Nibbles: Dot;
    /// Signed activations other than -128, and weights from 0 to 63.
    type Levels: LevelDot;
    /// Whether it pays to keep activations [within 7 bits](super::window), for the next two.
    const HAS_WINDOWS: bool = false;
    /// Activations up to 128, and any weights.
    type SevenBits: Dot;
    /// Activations below 128. A turn with [large quads](super::hazards) may come out wrong.
    type Quads: Dot<Isa = <Self::SevenBits as Dot>::Isa>;
}

/// An instruction that adds four products of a `u8` and an `i8` to each lane, as VNNI's does.
pub(super) trait FourWay: Isa {
    unsafe fn dot(
        sums: Self::Integers,
        unsigned: Self::Integers,
        signed: Self::Integers,
    ) -> Self::Integers;
}

impl<F: FourWay> Dots for F {
    type Any = UnsignedInputs<F>;
    type SmallPairs = UnsignedInputs<F>;
    type Symmetric = UnsignedWeights<F>;
    type Nibbles = Nibbles<F>;
    type Levels = Levels<F>;
    type SevenBits = UnsignedInputs<F>;
    type Quads = UnsignedInputs<F>;
}

pub(super) struct UnsignedInputs<F>(PhantomData<F>);

impl<F: FourWay> Dot for UnsignedInputs<F> {
    type Isa = F;
    const UNSIGNED_INPUTS: bool = true;

    intrinsics! {
        fn add(sums: F::Integers, inputs: *const u8, [weights, _]: [F::Integers; 2]) -> F::Integers {
            F::dot(sums, Integers::broadcast(inputs), weights)
        }
    }
}

pub(super) struct UnsignedWeights<F>(PhantomData<F>);

impl<F: FourWay> Dot for UnsignedWeights<F> {
    type Isa = F;
    const WEIGHT_BIAS: i32 = 128;

    intrinsics! {
        fn add(sums: F::Integers, inputs: *const u8, [weights, _]: [F::Integers; 2]) -> F::Integers {
            F::dot(sums, weights.xor(Integers::splat(TOP_BITS)), Integers::broadcast(inputs))
        }
    }
}

pub(super) struct Levels<F>(PhantomData<F>);

impl<F: FourWay> Dot for Levels<F> {
    type Isa = F;

    intrinsics! {
        fn add(sums: F::Integers, inputs: *const u8, [weights, _]: [F::Integers; 2]) -> F::Integers {
            F::dot(sums, weights, Integers::broadcast(inputs))
        }
    }
}

pub(super) struct Nibbles<F>(PhantomData<F>);

impl<F: FourWay> Dot for Nibbles<F> {
    type Isa = F;
    const WEIGHT_BIAS: i32 = 8;
    const INPUT_BYTES: usize = 8;

    intrinsics! {
        fn add(sums: F::Integers, inputs: *const u8, [weights, _]: [F::Integers; 2]) -> F::Integers {
            let [low, high] = weights.nibbles();
            let sums = F::dot(sums, low, Integers::broadcast(inputs));
            F::dot(sums, high, Integers::broadcast(inputs.add(4)))
        }
    }
}

const TOP_BITS: i32 = 0x8080_8080_u32 as i32;

/// Evaluates an expression with `$D` naming the best [`Dots`] of a level.
macro_rules! with_dots {
    ($level:expr, $D:ident => $body:expr) => {
        match $level.kind() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx512 if is_x86_feature_detected!("avx512vnni") => {
                type $D = $crate::packed::dot::x86::Avx512Vnni;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx2 if is_x86_feature_detected!("avxvnni") => {
                type $D = $crate::packed::dot::x86::AvxVnni;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx2 | $crate::simd::Kind::Avx512 => {
                type $D = $crate::packed::dot::x86::Avx2Dots;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Kind::Neon if std::arch::is_aarch64_feature_detected!("dotprod") => {
                type $D = $crate::packed::dot::neon::Sdot;
                $body
            }
            _ => {
                type $D = $crate::packed::dot::portable::Plain;
                $body
            }
        }
    };
}
pub(super) use with_dots;
