//! The arithmetic of scatters.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use rten_simd::{Isa, SimdOp};

use super::RowOp;
use super::walk::Walk;
use crate::math::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::{DType, Element, SimdLevel, bf16, f16};

/// The elements of a 16-bit run that are widened at a time.
const PIECE: usize = 256;

/// Does every pair of `walk`, whose types [`Rows::combine`](super::Rows::combine) has accepted.
pub(super) fn run(level: SimdLevel, op: RowOp, walk: &Walk<'_>) {
    match walk.types() {
        [DType::F32, DType::F32] => level.dispatch(Floats { op, walk }),
        [DType::F16 | DType::BF16 | DType::F32, _] => level.dispatch(Widened { level, op, walk }),
        [DType::F64, _] => in_place::<f64>(op, walk),
        [DType::I8, _] => in_place::<i8>(op, walk),
        [DType::U8 | DType::Bool, _] => in_place::<u8>(op, walk),
        [DType::I16, _] => in_place::<i16>(op, walk),
        [DType::U16, _] => in_place::<u16>(op, walk),
        [DType::I32, _] => in_place::<i32>(op, walk),
        [DType::U32, _] => in_place::<u32>(op, walk),
        [DType::I64, _] => in_place::<i64>(op, walk),
        [DType::U64, _] => in_place::<u64>(op, walk),
        [other, _] => unreachable!("{other} has no arithmetic"),
    }
}

trait Number: Element + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($($number:ty),* => $plus:path, $times:path) => {$(
        impl Number for $number {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}

numbers!(f32, f64 => std::ops::Add::add, std::ops::Mul::mul);
numbers!(i8, u8, i16, u16, i32, u32, i64, u64 => Self::wrapping_add, Self::wrapping_mul);

/// An operation with its scale in the type of the arithmetic.
#[derive(Clone, Copy)]
struct Fold<T>(RowOp, T);

impl<T: Number> Fold<T> {
    fn new(op: RowOp) -> Self {
        Self(op, if let RowOp::Add(scale) = op { scale.to_element() } else { T::zeroed() })
    }

    /// The product and the sum round separately, so every level gives the same bits.
    #[inline(always)]
    #[allow(clippy::eq_op, reason = "it finds NaN in any type")]
    fn apply(self, old: &mut [T], new: &[T]) {
        #[inline(always)]
        fn each<T: Copy>(old: &mut [T], new: &[T], join: impl Fn(T, T) -> T) {
            for (old, &new) in old.iter_mut().zip(new) {
                *old = join(*old, new);
            }
        }
        match self.0 {
            RowOp::Add(_) => each(old, new, |x, y| x.plus(self.1.times(y))),
            RowOp::Mul => each(old, new, T::times),
            RowOp::Max => each(old, new, |x, y| if x > y || x != x { x } else { y }),
            RowOp::Min => each(old, new, |x, y| if x < y || x != x { x } else { y }),
        }
    }
}

/// Both views hold `T`.
#[inline(always)]
fn in_place<T: Number>(op: RowOp, walk: &Walk<'_>) {
    let (fold, len) = (Fold::<T>::new(op), walk.run());
    for strip in walk.strips() {
        for pair in 0..walk.pairs().len() {
            let (from, to) = strip.visit(pair);
            // SAFETY: each is a run of its view, and the destination is exclusive.
            unsafe {
                fold.apply(from_raw_parts_mut(to.cast(), len), from_raw_parts(from.cast(), len))
            };
        }
    }
}

struct Floats<'a> {
    op: RowOp,
    walk: &'a Walk<'a>,
}

impl SimdOp for Floats<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        in_place::<f32>(self.op, self.walk);
    }
}

/// At least one view holds 16-bit floats.
struct Widened<'a> {
    level: SimdLevel,
    op: RowOp,
    walk: &'a Walk<'a>,
}

impl SimdOp for Widened<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        let Self { level, op, walk } = self;
        let (fold, [from_type, to_type]) = (Fold::<f32>::new(op), walk.types());
        let (mut totals, mut terms) = ([0.0; PIECE], [0.0; PIECE]);
        for strip in walk.strips() {
            let mut first = 0;
            for group in walk.pairs().chunk_by(|a, b| a[1] == b[1]) {
                for at in (0..walk.run()).step_by(PIECE) {
                    let len = PIECE.min(walk.run() - at);
                    let (totals, terms) = (&mut totals[..len], &mut terms[..len]);
                    let to = strip.addresses(first).1.wrapping_add(at * to_type.size());
                    // SAFETY: each address is that of `len` elements of a run, of the type given.
                    unsafe {
                        load(level, to_type, to, totals);
                        for pair in first..first + group.len() {
                            let (from, _) =
                                if at == 0 { strip.visit(pair) } else { strip.addresses(pair) };
                            load(level, from_type, from.add(at * from_type.size()), terms);
                            fold.apply(totals, terms);
                        }
                        store(level, to_type, totals, to);
                    }
                }
                first += group.len();
            }
        }
    }
}

/// # Safety
/// `from` holds as many elements as `to`, of `dtype`, which is a float of 16 or 32 bits.
#[inline(always)]
unsafe fn load(level: SimdLevel, dtype: DType, from: *const u8, to: &mut [f32]) {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        match dtype {
            DType::F16 => widen_f16(level, from_raw_parts(from.cast::<f16>(), to.len()), to),
            DType::BF16 => widen_bf16(level, from_raw_parts(from.cast::<bf16>(), to.len()), to),
            _ => to.copy_from_slice(from_raw_parts(from.cast(), to.len())),
        }
    }
}

/// # Safety
/// As for [`load`], and nothing else uses the elements at `to`.
#[inline(always)]
unsafe fn store(level: SimdLevel, dtype: DType, from: &[f32], to: *mut u8) {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        match dtype {
            DType::F16 => narrow_f16(level, from, from_raw_parts_mut(to.cast(), from.len())),
            DType::BF16 => narrow_bf16(level, from, from_raw_parts_mut(to.cast(), from.len())),
            _ => from_raw_parts_mut(to.cast(), from.len()).copy_from_slice(from),
        }
    }
}
