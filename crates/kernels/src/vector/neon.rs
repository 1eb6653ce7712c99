//! NEON.

use std::arch::aarch64::*;
use std::arch::asm;

use half::{bf16, f16};

use super::{MOVER_LANES, Mover, Vector, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Neon(pub(crate) float32x4_t);

impl Vector for Neon {
    const LANES: usize = 4;
    const TILE_ROWS: usize = 6;
    const TILE_VECTORS: usize = 4;
    type Mover = Self;

    #[inline(never)]
    unsafe fn enter(body: impl FnOnce()) {
        body();
    }

    intrinsics! {
        fn splat(value: f32) -> Self {
            Self(vdupq_n_f32(value))
        }
        fn load(from: *const f32) -> Self {
            Self(vld1q_f32(from))
        }
        fn load_f16(from: *const f16) -> Self {
            let wide: float32x4_t;
            asm!(
                "fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) vld1_u16(from.cast()),
                options(pure, nomem, nostack),
            );
            Self(wide)
        }
        fn load_bf16(from: *const bf16) -> Self {
            Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast()))))
        }
        fn store(self, to: *mut f32) {
            vst1q_f32(to, self.0);
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(vfmaq_f32(addend.0, self.0, factor.0))
        }
        fn clamp(self, low: Self, high: Self) -> Self {
            Self(vminq_f32(high.0, vmaxq_f32(low.0, self.0)))
        }
    }
}

impl Mover for Neon {
    intrinsics! {
        fn store_f16(self, to: *mut f16) {
            let narrow: uint16x4_t;
            asm!(
                "fcvtn {:v}.4h, {:v}.4s", lateout(vreg) narrow, in(vreg) self.0,
                options(pure, nomem, nostack),
            );
            vst1_u16(to.cast(), narrow);
        }
        fn store_bf16(self, to: *mut bf16) {
            // Rounds to nearest even. A NaN from arithmetic is quiet, so truncating keeps it one.
            let bits = vreinterpretq_u32_f32(self.0);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            let bias = vandq_u32(vaddq_u32(odd, vdupq_n_u32(0x7fff)), vceqq_f32(self.0, self.0));
            vst1_u16(to.cast(), vaddhn_u32(bits, bias));
        }
        fn transpose(rows: &mut [Self; MOVER_LANES]) {
            for _ in 0..2 {
                let old = *rows;
                for row in 0..2 {
                    rows[2 * row].0 = vzip1q_f32(old[row].0, old[row + 2].0);
                    rows[2 * row + 1].0 = vzip2q_f32(old[row].0, old[row + 2].0);
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn prefetch<const NEAR: bool>(address: *const i8) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        if NEAR {
            asm!(
                "prfm pldl1keep, [{}]", in(reg) address,
                options(readonly, nostack, preserves_flags),
            );
        } else {
            asm!(
                "prfm pldl2keep, [{}]", in(reg) address,
                options(readonly, nostack, preserves_flags),
            );
        }
    }
}
