//! Vectors as arrays, which the compiler vectorises as it can.

use std::array::from_fn;

use half::{bf16, f16};

use super::{MOVER_LANES, Mover, Vector, intrinsics};

/// `N` lanes, with a tile of `ROWS` by `VECTORS`. The default fits sixteen 128-bit registers;
/// tests choose others, to stand in for instruction sets that the CPU lacks.
#[derive(Clone, Copy)]
pub(crate) struct Portable<const N: usize = 4, const ROWS: usize = 4, const VECTORS: usize = 2>(
    [f32; N],
);

impl<const N: usize, const ROWS: usize, const VECTORS: usize> Vector
    for Portable<N, ROWS, VECTORS>
{
    const LANES: usize = N;
    const TILE_ROWS: usize = ROWS;
    const TILE_VECTORS: usize = VECTORS;
    type Mover = Portable;

    #[inline(never)]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; N])
    }

    // Not fused: without the instruction, `f32::mul_add` is a call into the maths library.
    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] * factor.0[lane] + addend.0[lane]))
    }

    #[inline(always)]
    unsafe fn clamp(self, low: Self, high: Self) -> Self {
        Self(from_fn(|lane| {
            let raised = if self.0[lane] < low.0[lane] { low.0[lane] } else { self.0[lane] };
            if raised > high.0[lane] { high.0[lane] } else { raised }
        }))
    }

    intrinsics! {
        fn load(from: *const f32) -> Self {
            Self(from.cast::<[f32; N]>().read())
        }
        fn load_f16(from: *const f16) -> Self {
            Self(from.cast::<[f16; N]>().read().map(widen_f16))
        }
        fn load_bf16(from: *const bf16) -> Self {
            Self(from.cast::<[u16; N]>().read().map(|bits| f32::from_bits(u32::from(bits) << 16)))
        }
        fn store(self, to: *mut f32) {
            to.cast::<[f32; N]>().write(self.0);
        }
    }
}

impl Mover for Portable {
    intrinsics! {
        fn store_f16(self, to: *mut f16) {
            to.cast::<[f16; 4]>().write(self.0.map(f16::from_f32));
        }
        fn store_bf16(self, to: *mut bf16) {
            to.cast::<[bf16; 4]>().write(self.0.map(bf16::from_f32));
        }
    }

    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MOVER_LANES]) {
        let columns: [Self; 4] = from_fn(|column| Self(from_fn(|row| rows[row].0[column])));
        rows[..4].copy_from_slice(&columns);
    }
}

/// Widens without a branch, so that it vectorises.
#[inline(always)]
fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let magnitude = bits & 0x7fff;
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let normal = (magnitude << 13) + (rebias << 23);
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits((bits & 0x8000) << 16 | if magnitude < 0x400 { subnormal } else { normal })
}
