//! The kernels that change an element's type, or only move it.

use rten_simd::{Isa, SimdOp};

use super::kernel::{Block, Formula, Kernel, Lane, kernel};
use super::scalar::{FromScalar, Scalar};
use crate::math::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::{Bool, DType, Element, SimdLevel};

/// Like `with_element`, for the types that arithmetic is done in: all but the 16-bit floats.
macro_rules! with_computed {
    ($dtype:expr, $T:ident => $body:expr) => {
        crate::with_element!(@arms $dtype, $T, $body, Bool Bool, I8 i8, U8 u8, I16 i16, U16 u16,
            I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
}

/// The type in which arithmetic on `dtype` is done.
pub(super) fn computed_in(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

/// The cast between two types. A 16-bit float goes only to and from `f32`.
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
    match (from, to) {
        (DType::F16, DType::F32) => by_block!(widen_f16),
        (DType::BF16, DType::F32) => by_block!(widen_bf16),
        (DType::F32, DType::F16) => by_block!(narrow_f16),
        (DType::F32, DType::BF16) => by_block!(narrow_bf16),
        (DType::Bool, DType::F32) => Kernel::levelled::<To<f32>, Bool, 1>(),
        (DType::I32, DType::F32) => kernel!(levelled i32, (x), x as f32),
        _ => with_computed!(from, T => with_computed!(to, R => Kernel::plain::<To<R>, T, 1>())),
    }
}

/// The step to `f32` on the way to a 16-bit float: see [`Scalar::round_to_odd`].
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
