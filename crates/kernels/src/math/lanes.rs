//! A few vector registers of `f32` that act as one number.

use std::ops::{Add, Div, Mul, Neg, Sub};

use rten_simd::ops::{BitOps, FloatOps, IntOps, MaskOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd};

/// The most lanes in one register.
const MAX_WIDTH: usize = 16;

/// `N` registers of `f32`. Working on several at once hides the latency of a polynomial.
///
/// Every function that handles one must be `#[inline(always)]`, up to the `SimdOp::eval`.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<I: Isa, const N: usize = 4> {
    isa: I,
    pub registers: [I::F32; N],
}

/// A truth value for each lane of a [`Lanes`].
#[derive(Clone, Copy)]
pub(crate) struct Mask<I: Isa, const N: usize> {
    isa: I,
    registers: [I::M32; N],
}

/// A [`Lanes`], or an `f32` that stands for the same value in every lane.
pub(crate) trait Operand<I: Isa>: Copy {
    fn register(self, isa: I, index: usize) -> I::F32;
}

impl<I: Isa, const N: usize> Operand<I> for Lanes<I, N> {
    #[inline(always)]
    fn register(self, _: I, index: usize) -> I::F32 {
        self.registers[index]
    }
}

impl<I: Isa> Operand<I> for f32 {
    #[inline(always)]
    fn register(self, isa: I, _: usize) -> I::F32 {
        isa.f32().splat(self)
    }
}

/// Defines a method by what it does to one register of `self` and of each operand.
macro_rules! by_register {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($isa:ident, $x:ident $(, $operand:ident)*) -> $Out:ident $body:block
    )*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(self $(, $operand: impl Operand<I>)*) -> $Out<I, N> {
            let $isa = self.isa;
            let mut registers = [by_register!(@blank $Out, $isa); N];
            for (index, register) in registers.iter_mut().enumerate() {
                let $x = self.registers[index];
                $(let $operand = $operand.register($isa, index);)*
                *register = $body;
            }
            $Out { isa: $isa, registers }
        }
    )*};
    (@blank Lanes, $isa:ident) => { $isa.f32().zero() };
    (@blank Mask, $isa:ident) => { $isa.f32().first_n_mask(0) };
}

impl<I: Isa, const N: usize> Lanes<I, N> {
    /// The lanes in one register.
    const WIDTH: usize = size_of::<I::F32>() / size_of::<f32>();
    /// The lanes in all registers.
    pub(crate) const LEN: usize = N * Self::WIDTH;
    /// x86's minimum and maximum give their second operand for a NaN or a tie. Others' differ.
    const IS_X86: bool = cfg!(target_arch = "x86_64") && Self::WIDTH > 4;

    #[inline(always)]
    pub(crate) fn new(isa: I, registers: [I::F32; N]) -> Self {
        Self { isa, registers }
    }

    #[inline(always)]
    pub(crate) fn splat(isa: I, value: f32) -> Self {
        Self::new(isa, [isa.f32().splat(value); N])
    }

    /// `value` in every lane.
    #[inline(always)]
    pub(crate) fn constant(self, value: f32) -> Self {
        Self::splat(self.isa, value)
    }

    /// Reads up to [`Self::LEN`] of `len` values. Any other lanes are zero.
    ///
    /// # Safety
    /// `len` values must be readable from `first`.
    #[inline(always)]
    pub(crate) unsafe fn load(isa: I, first: *const f32, len: usize) -> Self {
        let (ops, mut lanes) = (isa.f32(), Self::splat(isa, 0.0));
        // SAFETY: a register is read whole only if it ends within `len`, and otherwise is masked.
        unsafe {
            if len >= Self::LEN {
                for (index, register) in lanes.registers.iter_mut().enumerate() {
                    *register = ops.load_ptr(first.add(index * Self::WIDTH));
                }
                return lanes;
            }
            for (index, register) in lanes.registers.iter_mut().enumerate() {
                let at = index * Self::WIDTH;
                if at < len {
                    *register = ops.load_ptr_mask(first.add(at), Self::first_lanes(isa, len - at));
                }
            }
        }
        lanes
    }

    /// Writes the first `len` lanes, or all if there are no more than that.
    ///
    /// # Safety
    /// `len` values must be writable from `first`.
    #[inline(always)]
    pub(crate) unsafe fn store(self, first: *mut f32, len: usize) {
        let ops = self.isa.f32();
        // SAFETY: a register is written whole only if it ends within `len`, and otherwise is masked.
        unsafe {
            if len >= Self::LEN {
                for (index, &register) in self.registers.iter().enumerate() {
                    ops.store_ptr(register, first.add(index * Self::WIDTH));
                }
                return;
            }
            for (index, &register) in self.registers.iter().enumerate() {
                let at = index * Self::WIDTH;
                if at + Self::WIDTH <= len {
                    ops.store_ptr(register, first.add(at));
                } else if at < len {
                    let mask = Self::first_lanes(self.isa, len - at);
                    ops.store_ptr_mask(register, first.add(at), mask);
                }
            }
        }
    }

    /// The mask of a register's first `count` lanes, where `count` is below 2^31.
    #[inline(always)]
    fn first_lanes(isa: I, count: usize) -> I::M32 {
        const INDICES: [i32; MAX_WIDTH] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        isa.i32().gt(isa.i32().splat(count as i32), isa.i32().load(&INDICES))
    }

    /// Applies `f` to each lane. Where it is one instruction, the compiler uses the vector form.
    #[inline(always)]
    pub(crate) fn each(mut self, f: impl Fn(f32) -> f32) -> Self {
        for register in &mut self.registers {
            let mut values = register.to_array();
            for lane in 0..Self::WIDTH {
                values[lane] = f(values[lane]);
            }
            *register = self.isa.f32().load(values.as_ref());
        }
        self
    }

    /// Like [`Self::each`], for a function that is costly and seldom needed.
    #[inline(always)]
    pub(crate) fn each_rarely(mut self, f: fn(f32) -> f32) -> Self {
        #[cold]
        #[inline(never)]
        fn apply(values: &mut [f32], f: fn(f32) -> f32) {
            values.iter_mut().for_each(|value| *value = f(*value));
        }
        for register in &mut self.registers {
            let mut values = [0.0; MAX_WIDTH];
            self.isa.f32().store(*register, &mut values);
            apply(&mut values[..Self::WIDTH], f);
            *register = self.isa.f32().load(&values);
        }
        self
    }

    /// Whether [`Self::mul_add`] rounds only once. The compiler folds this to a constant.
    #[inline(always)]
    pub(crate) fn has_fused_multiply_add(self) -> bool {
        let ops = self.isa.f32();
        let (above, below) = (ops.splat(1.0 + f32::EPSILON), ops.splat(1.0 - f32::EPSILON));
        ops.mul_add(above, below, ops.splat(-1.0)).to_array()[0] != 0.0
    }

    /// The polynomial with these coefficients, from the constant term up.
    #[inline(always)]
    pub(crate) fn polynomial<const TERMS: usize>(self, coefficients: [f32; TERMS]) -> Self {
        let mut sum = self.constant(coefficients[TERMS - 1]);
        for term in (0..TERMS - 1).rev() {
            sum = sum.mul_add(self, coefficients[term]);
        }
        sum
    }

    #[inline(always)]
    pub(crate) fn sqrt(self) -> Self {
        self.each(f32::sqrt)
    }

    #[inline(always)]
    pub(crate) fn recip(self) -> Self {
        self.constant(1.0) / self
    }

    /// The greater, or NaN if either is NaN, or `other` in a tie.
    #[inline(always)]
    pub(crate) fn max(self, other: Self) -> Self {
        self.eq(self).select(other.at_least(self), self)
    }

    /// The lesser, or NaN if either is NaN, or `other` in a tie.
    #[inline(always)]
    pub(crate) fn min(self, other: Self) -> Self {
        self.eq(self).select(other.at_most(self), self)
    }

    /// The lanes' bits, shifted left.
    #[inline(always)]
    pub(crate) fn shift_left<const BITS: i32>(mut self) -> Self {
        for register in &mut self.registers {
            *register =
                self.isa.i32().shift_left::<BITS>(register.reinterpret_cast()).reinterpret_cast();
        }
        self
    }

    /// The lanes' bits, shifted right and filled with the sign.
    #[inline(always)]
    pub(crate) fn shift_right<const BITS: i32>(mut self) -> Self {
        for register in &mut self.registers {
            *register =
                self.isa.i32().shift_right::<BITS>(register.reinterpret_cast()).reinterpret_cast();
        }
        self
    }

    by_register! {
        /// `self * factor + addend`, fused where the level can.
        fn mul_add(isa, x, factor, addend) -> Lanes { isa.f32().mul_add(x, factor, addend) }
        /// `minuend - self * factor`, fused where the level can.
        fn mul_sub_from(isa, x, factor, minuend) -> Lanes {
            isa.f32().mul_sub_from(x, factor, minuend)
        }
        fn abs(isa, x) -> Lanes { isa.f32().abs(x) }
        /// `limit` where `self` is above it. NaN stays.
        fn at_most(isa, x, limit) -> Lanes {
            let ops = isa.f32();
            if Self::IS_X86 { ops.min(limit, x) } else { ops.select(limit, x, ops.lt(limit, x)) }
        }
        /// `limit` where `self` is below it. NaN stays.
        fn at_least(isa, x, limit) -> Lanes {
            let ops = isa.f32();
            if Self::IS_X86 { ops.max(limit, x) } else { ops.select(limit, x, ops.gt(limit, x)) }
        }

        fn lt(isa, x, y) -> Mask { isa.f32().lt(x, y) }
        fn le(isa, x, y) -> Mask { isa.f32().le(x, y) }
        fn eq(isa, x, y) -> Mask { isa.f32().eq(x, y) }

        fn and_bits(isa, x, y) -> Lanes { isa.f32().and(x, y) }
        fn xor_bits(isa, x, y) -> Lanes { isa.f32().xor(x, y) }
        /// The difference of the lanes' bits as integers.
        fn sub_bits(isa, x, y) -> Lanes {
            isa.i32().sub(x.reinterpret_cast(), y.reinterpret_cast()).reinterpret_cast()
        }
        /// The value of the lanes' bits as signed integers.
        fn bits_to_float(isa, x) -> Lanes { isa.i32().to_float(x.reinterpret_cast()) }
        /// Where the sign bit is set.
        fn has_sign(isa, x) -> Mask { isa.i32().lt(x.reinterpret_cast(), isa.i32().zero()) }
        /// `self`, negated where `other` has its sign bit set.
        fn times_sign_of(isa, x, other) -> Lanes {
            let ops = isa.f32();
            ops.xor(x, ops.and(other, ops.splat(-0.0)))
        }
    }
}

impl<I: Isa, const N: usize> Mask<I, N> {
    by_register! {
        /// `yes` in the lanes that are true, and `no` in the others.
        fn select(isa, mask, yes, no) -> Lanes { isa.f32().select(yes, no, mask) }
    }

    #[inline(always)]
    pub(crate) fn all(self) -> bool {
        let mut all = self.registers[0];
        for &register in &self.registers[1..] {
            all = self.isa.m32().and(all, register);
        }
        self.isa.m32().all(all)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<I: Isa, const N: usize, Y: Operand<I>> $Trait<Y> for Lanes<I, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(mut self, y: Y) -> Self {
                for (index, x) in self.registers.iter_mut().enumerate() {
                    *x = self.isa.f32().$method(*x, y.register(self.isa, index));
                }
                self
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<I: Isa, const N: usize> Neg for Lanes<I, N> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        self.xor_bits(-0.0)
    }
}
