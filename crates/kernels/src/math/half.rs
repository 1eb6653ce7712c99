//! Widening 16-bit floats to `f32`, and rounding back to nearest even, a slice at a time.
//!
//! Each function converts as many elements as the shorter of its slices has.

use half::{bf16, f16};
use rten_simd::ops::{BitOps, Extend, NarrowSaturate};
use rten_simd::{Isa, SimdOp};

use crate::SimdLevel;

/// The elements in a piece: a whole number of registers of `f16` at every level.
const PIECE: usize = 32;

/// Defines a conversion by what it does to one piece. The tail is padded to a piece.
macro_rules! conversion {
    ($name:ident($from:ident: $From:ty, $to:ident: $To:ty, $isa:pat) $piece:block) => {
        pub(crate) fn $name(level: SimdLevel, from: &[$From], to: &mut [$To]) {
            #[inline(always)]
            fn piece<I: Isa>($from: &[$From; PIECE], $to: &mut [$To; PIECE], $isa: I) $piece

            struct Convert<'a>(&'a [$From], &'a mut [$To]);
            impl SimdOp for Convert<'_> {
                type Output = ();
                #[inline(always)]
                fn eval<I: Isa>(self, isa: I) {
                    let len = self.0.len().min(self.1.len());
                    let (from, from_tail) = self.0[..len].as_chunks();
                    let (to, to_tail) = self.1[..len].as_chunks_mut();
                    for (from, to) in from.iter().zip(to) {
                        piece(from, to, isa);
                    }
                    if !from_tail.is_empty() {
                        let (mut from, mut to) = ([<$From>::default(); _], [<$To>::default(); _]);
                        from[..from_tail.len()].copy_from_slice(from_tail);
                        piece(&from, &mut to, isa);
                        to_tail.copy_from_slice(&to[..to_tail.len()]);
                    }
                }
            }
            level.dispatch(Convert(from, to));
        }
    };
}

conversion!(widen_f16(from: f16, to: f32, isa) {
    let (halves, floats) = (isa.f16(), isa.f32());
    for at in (0..PIECE).step_by(halves.len()) {
        // SAFETY: a register ends within the piece, and both kinds of `f16` are a `u16` of bits.
        let packed = unsafe { halves.load_ptr(from.as_ptr().add(at).cast()) };
        floats.store(halves.extend_low(packed), &mut to[at..]);
        floats.store(halves.extend_high(packed), &mut to[at + floats.len()..]);
    }
});

conversion!(narrow_f16(from: f32, to: f16, isa) {
    let (halves, floats) = (isa.f16(), isa.f32());
    for at in (0..PIECE).step_by(halves.len()) {
        let (low, high) = (floats.load(&from[at..]), floats.load(&from[at + floats.len()..]));
        // Despite its name, this overflows to infinity.
        let packed = floats.narrow_saturate(low, high);
        // SAFETY: a register ends within the piece, and both kinds of `f16` are a `u16` of bits.
        unsafe { halves.store_ptr(packed, to.as_mut_ptr().add(at).cast()) };
    }
});

conversion!(widen_bf16(from: bf16, to: f32, _) {
    // The copy shows the compiler that no store changes what is still to be loaded.
    for (from, to) in { *from }.iter().zip(to) {
        *to = f32::from_bits(u32::from(from.to_bits()) << 16);
    }
});

conversion!(narrow_bf16(from: f32, to: bf16, _) {
    const QUIET: u32 = 1 << 22;
    for (from, to) in from.iter().zip(to) {
        let bits = from.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        *to = bf16::from_bits(((if from.is_nan() { bits | QUIET } else { rounded }) >> 16) as u16);
    }
});
