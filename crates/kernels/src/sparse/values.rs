//! A bucket's values, which are widened a few at a time so that each pass exists only for `f32`.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::vector::{Float, LINE, MOVER_LANES, Vector, prefetch, with_float};
use crate::{DType, View};

/// The most values that are widened at once.
pub(super) const WIDENED: usize = 1024;

/// The slots of a bucket, as `f32`, `f16`, `bf16` or `i8`.
#[derive(Clone, Copy)]
pub(super) struct Values {
    first: *const u8,
    dtype: DType,
}

impl Values {
    pub(super) fn new(values: &View<'_>) -> Self {
        Self { first: values.as_ptr(), dtype: values.dtype() }
    }

    /// A reader of the values before `end`.
    #[inline(always)]
    pub(super) fn floats(self, end: usize) -> Floats {
        Floats { values: self, end, widened: 0..0, buffer: [MaybeUninit::uninit(); WIDENED] }
    }
}

/// Values as `f32`s, where they lie or in a buffer, which is filled ahead of what is asked for.
pub(super) struct Floats {
    values: Values,
    end: usize,
    /// Those that the buffer holds.
    widened: Range<usize>,
    buffer: [MaybeUninit<f32>; WIDENED],
}

impl Floats {
    /// The address of the values from `start` on, and how many follow it: `least`, or more.
    ///
    /// # Safety
    /// The CPU must have `V`'s instructions, and all the values before the end must exist. `least`
    /// of them, at most [`WIDENED`], must follow `start`, and `start` may not fall between calls.
    #[inline(always)]
    pub(super) unsafe fn at<V: Vector>(
        &mut self,
        start: usize,
        least: usize,
    ) -> (*const f32, usize) {
        let Values { first, dtype } = self.values;
        if dtype == DType::F32 {
            return (first.cast::<f32>().wrapping_add(start), self.end - start);
        }
        if start + least > self.widened.end {
            self.widened = start..self.end.min(start + WIDENED);
            let from = first.wrapping_add(start * dtype.size());
            // SAFETY: the caller's promise is the same.
            unsafe { widen::<V::Mover>(from, dtype, &mut self.buffer[..self.widened.len()]) };
        }
        (self.buffer[start - self.widened.start..].as_ptr().cast(), self.widened.end - start)
    }
}

/// # Safety
/// The CPU must have `V`'s instructions, and `from` must start as many values as `to` has.
#[inline(never)]
unsafe fn widen<V: Vector>(from: *const u8, dtype: DType, to: &mut [MaybeUninit<f32>]) {
    let (len, to) = (to.len(), to.as_mut_ptr().cast::<f32>());
    // SAFETY: only `len` values are read and written. The last few go through an array.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                // As many follow as were taken, so they are fetched while these are multiplied.
                let bytes = len * dtype.size();
                (bytes..2 * bytes).step_by(LINE).for_each(|at| prefetch(from.wrapping_add(at)));
                if dtype == DType::I8 {
                    let levels = std::slice::from_raw_parts(from.cast::<i8>(), len);
                    let floats = std::slice::from_raw_parts_mut(to.cast(), len);
                    return widen_levels(levels, floats);
                }
                with_float!(dtype, T => {
                    let (from, whole) = (from.cast::<T>(), len / V::LANES * V::LANES);
                    for at in (0..whole).step_by(V::LANES) {
                        <T as Float>::load::<V>(from.add(at)).store(to.add(at));
                    }
                    if whole < len {
                        let mut last = [T::default(); MOVER_LANES];
                        last.as_mut_ptr().copy_from_nonoverlapping(from.add(whole), len - whole);
                        <T as Float>::load::<V>(last.as_ptr()).store_first(to.add(whole), len - whole);
                    }
                });
            },
        );
    }
}

/// As arguments, the slices are known not to overlap, which lets the loop be vectorised.
#[inline(always)]
fn widen_levels(levels: &[i8], floats: &mut [MaybeUninit<f32>]) {
    floats.iter_mut().zip(levels).for_each(|(to, &level)| _ = to.write(level.into()));
}
