//! The kernels that change an element's type, or only move it.

use rten_simd::{Isa, SimdOp};

use super::kernel::{Block, Formula, Kernel, Lane, kernel};
use super::scalar::{FromScalar, Scalar};
use crate::math::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::{Bool, DType, Element, I4, SimdLevel, U4};

/// Like `with_element`, for the types that arithmetic is done in: all but the narrow ones.
macro_rules! with_computed {
    ($dtype:expr, $T:ident => $body:expr) => {
        crate::with_element!(@arms $dtype, $T, $body, Bool Bool, I8 i8, U8 u8, I16 i16, U16 u16,
            I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
}

/// The type in which arithmetic on `dtype` is done.
pub(super) fn computed_in(dtype: DType) -> DType {
    match dtype {
        DType::I4 => DType::I8,
        DType::U4 => DType::U8,
        _ if matches!(dtype, DType::F16 | DType::BF16) || dtype.is_fp8() => DType::F32,
        _ => dtype,
    }
}

/// The cast between two types. A narrow one goes only to and from the type that it is computed in.
pub(super) fn cast(from: DType, to: DType) -> Kernel {
    struct To<R>(R);
    impl<T: Into<Scalar>, R: FromScalar + Element> Formula<T, 1> for To<R> {
        #[inline(always)]
        fn apply([x]: [T; 1]) -> impl Lane {
            R::from_scalar(x.into())
        }
    }
    macro_rules! by_block {
        ($convert:ident) => {{
            // SAFETY: the runs have the types that this kernel was chosen for. Those differ in
            // size, so the output is not the argument and overlaps nothing.
            let run = |level, block: &Block| unsafe {
                let from = std::slice::from_raw_parts(block.args[0].cast(), block.len);
                $convert(level, from, std::slice::from_raw_parts_mut(block.out.cast(), block.len))
            };
            Kernel::new(run, to)
        }};
    }
    macro_rules! with_stored {
        ($dtype:expr, $T:ident => $body:expr) => {
            crate::with_element!(@arms $dtype, $T, $body, F8E4M3 crate::F8E4M3, F8E4M3Fnuz crate::F8E4M3Fnuz,
                F8E5M2 crate::F8E5M2, F8E5M2Fnuz crate::F8E5M2Fnuz)
        };
    }
    match (from, to) {
        _ if from.is_fp8() => with_stored!(from, T => Kernel::plain::<To<f32>, T, 1>()),
        _ if to.is_fp8() => with_stored!(to, R => Kernel::plain::<To<R>, f32, 1>()),
        (DType::I4, _) => Kernel::plain::<To<i8>, I4, 1>(),
        (DType::U4, _) => Kernel::plain::<To<u8>, U4, 1>(),
        (_, DType::I4) => Kernel::plain::<To<I4>, i8, 1>(),
        (_, DType::U4) => Kernel::plain::<To<U4>, u8, 1>(),
        (DType::I8, DType::F32) => kernel!(levelled i8, (x), f32::from(x)),
        (DType::U8, DType::F32) => kernel!(levelled u8, (x), f32::from(x)),
        (DType::F32, DType::I8) => kernel!(levelled f32, (x), truncated(x, -128.0, 127.0) as i8),
        (DType::F32, DType::U8) => kernel!(levelled f32, (x), truncated(x, 0.0, 255.0) as u8),
        (DType::F16, DType::F32) => by_block!(widen_f16),
        (DType::BF16, DType::F32) => by_block!(widen_bf16),
        (DType::F32, DType::F16) => by_block!(narrow_f16),
        (DType::F32, DType::BF16) => by_block!(narrow_bf16),
        (DType::Bool, DType::F32) => Kernel::levelled::<To<f32>, Bool, 1>(),
        (DType::I32, DType::F32) => kernel!(levelled i32, (x), x as f32),
        _ => with_computed!(from, T => with_computed!(to, R => Kernel::plain::<To<R>, T, 1>())),
    }
}

/// A saturating cast in a form that the compiler vectorises, as it does not `as`.
#[inline(always)]
pub(super) fn truncated(x: f32, low: f32, high: f32) -> i32 {
    let number = if x.is_nan() { 0.0 } else { x };
    let raised = if number < low { low } else { number };
    // SAFETY: the value is a number within the bounds of a byte.
    unsafe { if raised > high { high } else { raised }.to_int_unchecked() }
}

/// The step to `f32` on the way to a narrower float: see [`Scalar::round_to_odd`].
pub(super) fn round_to_odd(from: DType) -> Kernel {
    struct Odd;
    impl<T: Into<Scalar>> Formula<T, 1> for Odd {
        #[inline(always)]
        fn apply([x]: [T; 1]) -> impl Lane {
            x.into().round_to_odd()
        }
    }
    with_computed!(from, T => Kernel::plain::<Odd, T, 1>())
}

/// Picks the first or second argument by the third, moving bits and never looking at them.
pub(super) fn select(dtype: DType) -> Kernel {
    struct Select<'a, T>(&'a Block<'a>, std::marker::PhantomData<T>);
    impl<T: Element> SimdOp for Select<'_, T> {
        type Output = ();
        #[inline(always)]
        fn eval<I: Isa>(self, _: I) {
            let Block { args: [a, b, condition], out, len, .. } = *self.0;
            for i in 0..len {
                // SAFETY: only `Kernel::run` makes this loop, so `i` is inside each run.
                unsafe {
                    let (a, b) = (*a.cast::<T>().add(i), *b.cast::<T>().add(i));
                    let picked = std::hint::select_unpredictable(*condition.add(i) != 0, a, b);
                    out.cast::<T>().add(i).write(picked);
                }
            }
        }
    }
    fn run<T: Element>(level: SimdLevel, block: &Block) {
        level.dispatch(Select::<T>(block, std::marker::PhantomData));
    }
    let run = match dtype.size() {
        1 => run::<u8>,
        2 => run::<u16>,
        4 => run::<u32>,
        _ => run::<u64>,
    };
    Kernel::new(run, dtype)
}
