//! The few vector operations that the products and convolutions need, and the tile shape of each instruction set.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::Pod;
use half::{bf16, f16};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2, Avx512};

/// Bytes in a cache line.
pub(crate) const LINE: usize = 64;

/// Evaluates an expression with `$V` naming the [`Vector`] of a level.
macro_rules! with_vector {
    ($level:expr, $V:ident => $body:expr) => {
        with_vector!(@arms $level, $V, $body,
            Portable, "x86_64" Avx2, "x86_64" Avx512, "aarch64" Neon)
    };
    (@arms $level:expr, $V:ident, $body:expr, $($($arch:literal)? $kind:ident),*) => {
        match $level.kind() {
            $($(#[cfg(target_arch = $arch)])? $crate::simd::Kind::$kind => {
                type $V = $crate::vector::$kind;
                $body
            })*
        }
    };
}
pub(crate) use with_vector;

/// A register of `f32`s.
///
/// Every method is unsafe because the CPU must have the instructions. Those that take a pointer
/// also access `LANES` elements through it, or the count given, at any element's alignment.
pub(crate) trait Vector: Copy {
    const LANES: usize;
    /// Rows of the tile of accumulators, at most 6.
    const TILE_ROWS: usize;
    /// Vectors across that tile: 2 or 4.
    const TILE_VECTORS: usize;
    /// Columns of that tile, and so of a panel.
    const WIDTH: usize = Self::LANES * Self::TILE_VECTORS;
    /// How many steps ahead to prefetch a panel, if the hardware cannot keep up by itself.
    const PREFETCH_STEPS: Option<usize> = None;

    /// The vector that packs operands and writes results. Its lanes divide this one's.
    type Mover: Mover;

    /// Runs `body` in a function of its own, compiled with this vector's instructions. The
    /// closure must be `#[inline(always)]`.
    unsafe fn enter(body: impl FnOnce());

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_f16(from: *const f16) -> Self;
    unsafe fn load_bf16(from: *const bf16) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// `self * factor + addend`, rounded once wherever the instruction set can.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Each lane, brought within bounds that are numbers. A NaN stays one.
    unsafe fn clamp(self, low: Self, high: Self) -> Self;

    // The compiler turns these into plain additions and multiplications.
    intrinsics! {
        fn mul(self, other: Self) -> Self {
            self.mul_add(other, Self::splat(-0.0))
        }
        fn add(self, other: Self) -> Self {
            self.mul_add(Self::splat(1.0), other)
        }
        fn sub(self, other: Self) -> Self {
            other.mul_add(Self::splat(-1.0), self)
        }
    }

    // These take a count of lanes that is usually all of them.
    intrinsics! {
        fn load_lanes(from: *const f32, count: usize) -> Self {
            if count == Self::LANES { Self::load(from) } else { Self::load_first(from, count) }
        }
        fn store_lanes(self, to: *mut f32, count: usize) {
            if count == Self::LANES { self.store(to) } else { self.store_first(to, count) }
        }
    }

    /// Loads only `count` lanes, which may be none. The others are zero.
    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let lane = |lane| {
            // SAFETY: the caller vouches for `count` elements.
            if lane < count { unsafe { from.add(lane).read() } } else { 0.0 }
        };
        // SAFETY: the array holds a vector.
        unsafe { Self::load(std::array::from_fn::<_, MOST_LANES, _>(lane).as_ptr()) }
    }

    /// Stores only `count` lanes, from 1 to all.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        let mut lanes = [0.0; MOST_LANES];
        // SAFETY: the array holds a vector, and the caller vouches for `count` elements.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for (lane, &value) in lanes[..Self::LANES].iter().enumerate() {
                if lane < count {
                    to.add(lane).write(value);
                }
            }
        }
    }
}

/// The most lanes that a [`Vector`] has.
pub(crate) const MOST_LANES: usize = 16;

/// The most lanes that a [`Mover`] has.
pub(crate) const MOVER_LANES: usize = 8;

/// A [`Vector`] that can also transpose and narrow, under the same rules.
pub(crate) trait Mover: Vector {
    unsafe fn store_f16(self, to: *mut f16);
    unsafe fn store_bf16(self, to: *mut bf16);
    /// Transposes the square that the first `LANES` vectors form.
    unsafe fn transpose(rows: &mut [Self; MOVER_LANES]);
}

/// A type in memory that is an `f32` in registers. The rules are [`Vector`]'s.
pub(crate) trait Float: Pod {
    unsafe fn load<V: Vector>(from: *const Self) -> V;
    unsafe fn store<V: Mover>(vector: V, to: *mut Self);

    /// Loads only `count` lanes. The others are zero.
    #[inline(always)]
    unsafe fn load_first<V: Mover>(from: *const Self, count: usize) -> V {
        // SAFETY: the caller vouches for `count` elements, and only `f32` has its size.
        unsafe {
            if size_of::<Self>() == size_of::<f32>() {
                return V::load_first(from.cast(), count);
            }
            let lane = |lane| if lane < count { from.add(lane).read() } else { Self::zeroed() };
            Self::load(std::array::from_fn::<_, MOVER_LANES, _>(lane).as_ptr())
        }
    }
}

macro_rules! float {
    ($type:ty, $load:ident, $store:ident) => {
        impl Float for $type {
            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self) -> V {
                // SAFETY: the caller's promise is the same.
                unsafe { V::$load(from) }
            }

            #[inline(always)]
            unsafe fn store<V: Mover>(vector: V, to: *mut Self) {
                // SAFETY: the caller's promise is the same.
                unsafe { vector.$store(to) }
            }
        }
    };
}

float!(f32, load, store);
float!(f16, load_f16, store_f16);
float!(bf16, load_bf16, store_bf16);

/// Evaluates an expression with `$T` naming the [`Float`] of a type that is known to be one.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F16 => {
                type $T = half::f16;
                $body
            }
            $crate::DType::BF16 => {
                type $T = half::bf16;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}
pub(crate) use with_float;

/// Defines methods of [`Vector`] or [`Mover`] that are a few intrinsics each.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $output:ty)? $body:block)*) => {$(
        #[inline(always)]
        unsafe fn $name($($parameters)*) $(-> $output)? {
            // SAFETY: the caller vouches for the instructions, and for the elements behind any
            // pointer.
            unsafe { $body }
        }
    )*};
}
pub(crate) use intrinsics;

/// Hints that the line at `address`, which may be any address, is about to be used.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    hint::<true>(address.cast());
}

/// Like [`prefetch`], for a line that is needed later and should wait in the second-level cache.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    hint::<false>(address.cast());
}

/// Like [`prefetch`], for a line that is about to be written, which another core may have to give up.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(address: *mut T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it never faults and changes nothing. The x86-64 CPUs that lack it treat it as no operation.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

#[cfg(target_arch = "aarch64")]
use neon::prefetch as hint;
#[cfg(target_arch = "x86_64")]
use x86::prefetch as hint;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn hint<const NEAR: bool>(_: *const i8) {}
