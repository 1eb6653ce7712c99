//! One interface to vectors of `f32` and to single `f64`s.

use std::ops::{Add, Div, Mul, Sub};

use rten_simd::ops::BitOps;
use rten_simd::{Isa, Simd, SimdOp};

use crate::math::{self, Lanes};
use crate::vector::LINE;
use crate::{DType, Element, Error, Result, SimdLevel, streaming};

/// A type that arithmetic is done in.
pub(super) trait Real: Element + Into<f64> + PartialOrd {
    fn from_f64(value: f64) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// The type in which arithmetic on `dtype` is done.
pub(super) fn computed_in(kernel: &'static str, dtype: DType) -> Result<DType> {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => Ok(DType::F32),
        DType::F64 => Ok(DType::F64),
        _ => Err(Error::UnsupportedType { kernel, dtype }),
    }
}

/// An error unless arithmetic on `found` is done in `expected`.
pub(super) fn check_computed_in(kernel: &'static str, expected: DType, found: DType) -> Result<()> {
    if computed_in(kernel, found)? == expected {
        return Ok(());
    }
    Err(Error::TypeMismatch { kernel, expected, found })
}

/// Operations on vectors. Whatever is generic over this must be `#[inline(always)]`.
pub(super) trait Arithmetic: Copy {
    type Scalar: Real;
    type Vector: Copy
        + Add<Output = Self::Vector>
        + Sub<Output = Self::Vector>
        + Mul<Output = Self::Vector>
        + Div<Output = Self::Vector>;
    /// The lanes in a vector.
    const LEN: usize;

    fn splat(self, value: f64) -> Self::Vector;
    /// The start of `from`, and zeros if that is shorter than a vector.
    fn load(self, from: &[Self::Scalar]) -> Self::Vector;
    /// Writes as many lanes as `to` has room for.
    fn store(self, x: Self::Vector, to: &mut [Self::Scalar]);
    /// Like [`Self::store`], past the caches if `to` is whole lines.
    ///
    /// # Safety
    /// A [`fence`](crate::streaming::fence) must come before any other use of `to`.
    unsafe fn stream(self, x: Self::Vector, to: &mut [Self::Scalar]) {
        self.store(x, to);
    }
    /// `x` in the first `count` lanes, of which there is at least one, and `fill` in the others.
    fn keep(self, x: Self::Vector, count: usize, fill: f64) -> Self::Vector;
    /// `then` where `x` equals `value`, and `otherwise` elsewhere.
    fn if_equal(
        self,
        x: Self::Vector,
        value: f64,
        then: f64,
        otherwise: Self::Vector,
    ) -> Self::Vector;
    fn mul_add(self, x: Self::Vector, factor: Self::Vector, addend: Self::Vector) -> Self::Vector;
    /// The greater of the two, or `so_far` if `x` is NaN.
    fn raise(self, so_far: Self::Vector, x: Self::Vector) -> Self::Vector;
    fn exp(self, x: Self::Vector) -> Self::Vector;
    /// Like [`Self::exp`] and faster, for an `x` that is not far above zero.
    fn exp_of_gap(self, x: Self::Vector) -> Self::Vector;
    fn log(self, x: Self::Vector) -> Self::Vector;
    fn sum(self, x: Self::Vector) -> f64;
    /// The greatest lane, where none is NaN.
    fn greatest(self, x: Self::Vector) -> f64;
    /// Hints that a vector at `address`, which may be any address, is needed soon.
    fn prefetch(self, address: *const Self::Scalar);
}

/// Runs `$body` for each range `$at` that cuts `0..$len` into vectors. The last may be short.
macro_rules! for_vectors {
    ($A:ident, $len:expr, |$at:ident| $body:block) => {{
        let (len, mut start) = ($len, 0);
        while start + $A::LEN <= len {
            let $at = start..start + $A::LEN;
            $body
            start += $A::LEN;
        }
        if start < len {
            let $at = start..len;
            $body
        }
    }};
}
pub(super) use for_vectors;

/// Work that can be done in any [`Arithmetic`].
pub(super) trait Job: Sized {
    fn run<A: Arithmetic>(self, arithmetic: A) -> Result<()>;

    /// Runs in `f64` if that is `dtype`, and otherwise on `N` registers of `f32` at a time.
    fn dispatch<const N: usize>(self, level: SimdLevel, dtype: DType) -> Result<()> {
        struct Vectorised<J, const N: usize>(J);
        impl<J: Job, const N: usize> SimdOp for Vectorised<J, N> {
            type Output = Result<()>;
            #[inline(always)]
            fn eval<I: Isa>(self, isa: I) -> Result<()> {
                self.0.run(Registers::<I, N>(isa))
            }
        }
        match dtype {
            DType::F64 => self.run(Doubles),
            _ => level.dispatch(Vectorised::<Self, N>(self)),
        }
    }
}

#[derive(Clone, Copy)]
struct Registers<I, const N: usize>(I);

/// Folds the lanes of a [`Lanes`] as a tree, first across its registers and then within one.
macro_rules! fold_lanes {
    ($isa:expr, $lanes:expr, |$x:ident, $y:ident| $registers:expr, $scalars:expr) => {{
        let mut $x = Lanes::new($isa, [$lanes.registers[0]]);
        for &register in &$lanes.registers[1..] {
            let $y = Lanes::new($isa, [register]);
            $x = $registers;
        }
        let mut values = $x.registers[0].to_array();
        let mut half = Lanes::<I, 1>::LEN / 2;
        while half > 0 {
            for lane in 0..half {
                let ($x, $y) = (values[lane], values[lane + half]);
                values[lane] = $scalars;
            }
            half /= 2;
        }
        f64::from(values[0])
    }};
}

impl<I: Isa, const N: usize> Arithmetic for Registers<I, N> {
    type Scalar = f32;
    type Vector = Lanes<I, N>;
    const LEN: usize = Lanes::<I, N>::LEN;

    #[inline(always)]
    fn splat(self, value: f64) -> Lanes<I, N> {
        Lanes::splat(self.0, value as f32)
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Lanes<I, N> {
        // SAFETY: the slice has this many values.
        unsafe { Lanes::load(self.0, from.as_ptr(), from.len()) }
    }

    #[inline(always)]
    fn store(self, x: Lanes<I, N>, to: &mut [f32]) {
        // SAFETY: the slice has this many values.
        unsafe { x.store(to.as_mut_ptr(), to.len()) }
    }

    #[inline(always)]
    unsafe fn stream(self, x: Lanes<I, N>, to: &mut [f32]) {
        if to.len() < Self::LEN || !to.as_ptr().addr().is_multiple_of(LINE) {
            return self.store(x, to);
        }
        let to = to.as_mut_ptr().cast::<u8>();
        for (index, register) in x.registers.into_iter().enumerate() {
            // SAFETY: the slice is aligned and holds every register, and the caller will fence.
            unsafe { streaming::stream::<I>(register, to.add(index * size_of::<I::F32>())) };
        }
    }

    #[inline(always)]
    fn keep(self, x: Lanes<I, N>, count: usize, fill: f64) -> Lanes<I, N> {
        const LANE_NUMBERS: [f32; 64] = {
            let (mut numbers, mut lane) = ([0.0; 64], 0);
            while lane < numbers.len() {
                numbers[lane] = lane as f32;
                lane += 1;
            }
            numbers
        };
        if count >= Self::LEN {
            return x;
        }
        self.load(&LANE_NUMBERS[..Self::LEN]).lt(count as i32 as f32).select(x, fill as f32)
    }

    #[inline(always)]
    fn if_equal(self, x: Lanes<I, N>, value: f64, then: f64, other: Lanes<I, N>) -> Lanes<I, N> {
        x.eq(value as f32).select(then as f32, other)
    }

    #[inline(always)]
    fn mul_add(self, x: Lanes<I, N>, factor: Lanes<I, N>, addend: Lanes<I, N>) -> Lanes<I, N> {
        x.mul_add(factor, addend)
    }

    #[inline(always)]
    fn raise(self, so_far: Lanes<I, N>, x: Lanes<I, N>) -> Lanes<I, N> {
        so_far.at_least(x)
    }

    #[inline(always)]
    fn exp(self, x: Lanes<I, N>) -> Lanes<I, N> {
        math::exp(x)
    }

    #[inline(always)]
    fn exp_of_gap(self, x: Lanes<I, N>) -> Lanes<I, N> {
        math::exp_of_gap(x)
    }

    #[inline(always)]
    fn log(self, x: Lanes<I, N>) -> Lanes<I, N> {
        math::log(x)
    }

    #[inline(always)]
    fn sum(self, lanes: Lanes<I, N>) -> f64 {
        fold_lanes!(self.0, lanes, |x, y| x + y, x + y)
    }

    #[inline(always)]
    fn greatest(self, lanes: Lanes<I, N>) -> f64 {
        fold_lanes!(self.0, lanes, |x, y| x.at_least(y), if y > x { y } else { x })
    }

    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        for line in 0..(Self::LEN * size_of::<f32>()).div_ceil(LINE) {
            self.0.f32().prefetch(address.wrapping_byte_add(line * LINE));
        }
    }
}

#[derive(Clone, Copy)]
struct Doubles;

impl Arithmetic for Doubles {
    type Scalar = f64;
    type Vector = f64;
    const LEN: usize = 1;

    fn splat(self, value: f64) -> f64 {
        value
    }

    fn load(self, from: &[f64]) -> f64 {
        from[0]
    }

    fn store(self, x: f64, to: &mut [f64]) {
        to[0] = x;
    }

    fn keep(self, x: f64, _: usize, _: f64) -> f64 {
        x
    }

    fn if_equal(self, x: f64, value: f64, then: f64, otherwise: f64) -> f64 {
        if x == value { then } else { otherwise }
    }

    fn mul_add(self, x: f64, factor: f64, addend: f64) -> f64 {
        x * factor + addend
    }

    fn raise(self, so_far: f64, x: f64) -> f64 {
        // A loop over `f64::max` crashes Rust 1.94's vectoriser for AArch64.
        if x > so_far { x } else { so_far }
    }

    fn exp(self, x: f64) -> f64 {
        libm::exp(x)
    }

    fn exp_of_gap(self, x: f64) -> f64 {
        libm::exp(x)
    }

    fn log(self, x: f64) -> f64 {
        libm::log(x)
    }

    fn sum(self, x: f64) -> f64 {
        x
    }

    fn greatest(self, x: f64) -> f64 {
        x
    }

    fn prefetch(self, _: *const f64) {}
}
