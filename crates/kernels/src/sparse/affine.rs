//! Scaling and shifting the rows of a panel of sums. As a map, each number would first be spread along its row.

use rten_simd::{Isa, SimdOp};

use super::{KERNEL, mismatch};
use crate::view::DenseRows;
use crate::{DType, Error, Result, SimdLevel, View, ViewMut};

/// Multiplies each row of `sums` by a factor and then adds an addend, rounding after each. All three
/// are `f32` matrices of one shape, and only the first column of `factors` and `addends` is read.
///
/// # Errors
/// Shapes or types that do not agree, or sums whose rows are not dense.
pub fn scale_and_shift_rows(
    level: SimdLevel,
    sums: ViewMut<'_>,
    [factors, addends]: [Option<View<'_>>; 2],
) -> Result<()> {
    for view in [Some(sums.as_view()), factors, addends].into_iter().flatten() {
        if view.dtype() != DType::F32 {
            return Err(Error::UnsupportedType { kernel: KERNEL, dtype: view.dtype() });
        }
        if view.shape() != sums.shape() {
            return Err(mismatch(view.shape(), sums.shape()));
        }
    }
    if DenseRows::<f32>::new(&sums.as_view()).is_none() {
        return Err(mismatch(sums.shape(), &[sums.len()]));
    }
    if !sums.is_empty() {
        let numbers = [factors, addends].map(|it| DenseRows::new(&it?.slice(1, 0..1).ok()?));
        level.dispatch(ScaleAndShift { sums, numbers });
    }
    Ok(())
}

struct ScaleAndShift<'a, 'b> {
    sums: ViewMut<'a>,
    numbers: [Option<DenseRows<'b, f32>>; 2],
}

impl SimdOp for ScaleAndShift<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, _: I) {
        let (first, stride) = (self.sums.as_mut_ptr().cast::<f32>(), self.sums.strides()[0]);
        let ([factors, addends], columns) = (self.numbers, self.sums.shape()[1]);
        for row in 0..self.sums.shape()[0] {
            let factor = factors.map_or(1.0, |it| it.row(row)[0]);
            // Only the negative zero leaves every number as it is.
            let addend = addends.map_or(-0.0, |it| it.row(row)[0]);
            // SAFETY: the view borrows this row of `f32`s exclusively, and it was found to be dense.
            let sums = unsafe {
                std::slice::from_raw_parts_mut(first.offset(row as isize * stride), columns)
            };
            sums.iter_mut().for_each(|sum| *sum = *sum * factor + addend);
        }
    }
}
