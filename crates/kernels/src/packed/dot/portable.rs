//! VNNI's instruction in plain Rust.

use std::array::from_fn;

use super::{FourWay, Integers, Isa};
use crate::vector::{Portable, Vector, intrinsics};

/// `N` lanes, with a tile of `ROWS` by `VECTORS`. Tests choose those of other CPUs.
#[derive(Clone, Copy)]
pub(in crate::packed) struct Plain<
    const N: usize = 4,
    const ROWS: usize = 2,
    const VECTORS: usize = 4,
>(pub(in crate::packed) [i32; N]);

impl<const N: usize, const ROWS: usize, const VECTORS: usize> Plain<N, ROWS, VECTORS> {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(i32, i32) -> i32) -> Self {
        Self(from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}

#[expect(unused_unsafe, reason = "the macro is made for intrinsics")]
impl<const N: usize, const ROWS: usize, const VECTORS: usize> Integers for Plain<N, ROWS, VECTORS> {
    type Floats = Portable<N>;

    intrinsics! {
        fn splat(value: i32) -> Self {
            Self([value; N])
        }
        fn load(from: *const u8) -> Self {
            Self(from.cast::<[i32; N]>().read_unaligned())
        }
        fn add(self, other: Self) -> Self {
            self.zip(other, i32::wrapping_add)
        }
        fn mul(self, other: Self) -> Self {
            self.zip(other, i32::wrapping_mul)
        }
        fn and(self, other: Self) -> Self {
            self.zip(other, |x, y| x & y)
        }
        fn xor(self, other: Self) -> Self {
            self.zip(other, |x, y| x ^ y)
        }
        fn shift_left(self, bits: i32) -> Self {
            Self(from_fn(|lane| self.0[lane] << bits))
        }
        fn shift_right(self, bits: i32) -> Self {
            Self(from_fn(|lane| self.0[lane] >> bits))
        }
        fn to_floats(self) -> Portable<N> {
            Portable::load(from_fn::<_, N, _>(|lane| self.0[lane] as f32).as_ptr())
        }
        fn from_floats(whole: Portable<N>) -> Self {
            let mut lanes = [0.0; N];
            whole.store(lanes.as_mut_ptr());
            Self(from_fn(|lane| lanes[lane] as i32))
        }
        fn as_floats(self) -> Portable<N> {
            Portable::load(self.0.as_ptr().cast())
        }
    }
}

impl<const N: usize, const ROWS: usize, const VECTORS: usize> Isa for Plain<N, ROWS, VECTORS> {
    type Integers = Self;
    const TILE_ROWS: usize = ROWS;
    const TILE_VECTORS: usize = VECTORS;

    #[inline(never)]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }
}

impl<const N: usize, const ROWS: usize, const VECTORS: usize> FourWay for Plain<N, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn dot(sums: Self, unsigned: Self, signed: Self) -> Self {
        let products = unsigned.zip(signed, |unsigned, signed| {
            let product = |bits: i32| (unsigned >> bits & 255) * (signed << (24 - bits) >> 24);
            product(0) + product(8) + product(16) + product(24)
        });
        sums.zip(products, i32::wrapping_add)
    }
}
