//! Joining what different keys contribute to one query.

use bytemuck::Zeroable;

use super::{FewQueries, KERNEL, NanRows, REGISTERS, check_operand};
use crate::nn::arithmetic::{Arithmetic, Job, Real, computed_in, for_vectors};
use crate::nn::staging::{ALIGNMENT, Scratch, Stager};
use crate::{DType, Element, Error, Result, SimdLevel, View, ViewMut};

/// Turns the parts that [`FewQueries`] wrote for one query into the results that
/// [`Attention::forward`](super::Attention::forward) gives. It adds them up in their order.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MergeParts {
    level: SimdLevel,
    nan_rows: NanRows,
}

impl MergeParts {
    /// For parts that were made under the rule `nan_rows`.
    pub fn new(level: SimdLevel, nan_rows: NanRows) -> Self {
        Self { level, nan_rows }
    }

    /// Bytes of scratch that serve any call with at most these heads and this size of value.
    pub fn scratch_bytes(dtype: DType, heads: usize, value_size: usize) -> usize {
        let len = heads.saturating_mul(value_size.saturating_add(FewQueries::STATISTICS));
        len.saturating_mul(dtype.size().max(4) + size_of::<u16>()).saturating_add(3 * ALIGNMENT)
    }

    /// Writes `output`, `[heads, value_size]`, and `log_sum_exp`, `[heads, 2]`, from `parts`,
    /// `[parts, heads, value_size + 2]`, of which each is contiguous. With no parts, the query has
    /// seen no key.
    pub fn run(
        self,
        parts: View,
        output: ViewMut,
        log_sum_exp: ViewMut,
        scratch: &mut [u8],
    ) -> Result<()> {
        let dtype = computed_in(KERNEL, output.dtype())?;
        let (&[count, ..], &[heads, value_size]) = (parts.shape(), output.shape()) else {
            let (left, right) = (parts.shape().into(), output.shape().into());
            return Err(Error::ShapeMismatch { kernel: KERNEL, left, right });
        };
        check_operand(dtype, &parts, &[count, heads, value_size + FewQueries::STATISTICS])?;
        check_operand(dtype, &log_sum_exp.as_view(), &[heads, 2])?;
        Merge { settings: self, parts, output, log_sum_exp, scratch }
            .dispatch::<REGISTERS>(self.level, dtype)
    }
}

struct Merge<'a, 'b, 'c> {
    settings: MergeParts,
    parts: View<'a>,
    output: ViewMut<'b>,
    log_sum_exp: ViewMut<'c>,
    scratch: &'a mut [u8],
}

impl Job for Merge<'_, '_, '_> {
    #[inline(always)]
    fn run<A: Arithmetic>(self, a: A) -> Result<()> {
        let Self { settings: MergeParts { level, nan_rows }, parts, output, log_sum_exp, scratch } =
            self;
        let (heads, value_size, width) = (output.shape()[0], output.shape()[1], parts.shape()[2]);
        let needed = MergeParts::scratch_bytes(A::Scalar::DTYPE, heads, value_size);
        let mut scratch = Scratch::new(KERNEL, scratch, needed)?;
        let mixed = scratch.take::<A::Scalar>(heads * value_size);
        let statistics = scratch.take::<[A::Scalar; 2]>(heads);
        let mut stager = Stager { level, halves: scratch.take(heads * width) };
        let parts = (0..parts.shape()[0]).map(|part| parts.index(0, part)?.as_slice::<A::Scalar>());

        mixed.fill(A::Scalar::zeroed());
        statistics.fill([A::Scalar::from_f64(f64::NEG_INFINITY), A::Scalar::zeroed()]);
        for part in parts.clone() {
            for (part, [maximum, _]) in part?.chunks_exact(width).zip(&mut *statistics) {
                *maximum = if part[value_size] > *maximum { part[value_size] } else { *maximum };
            }
        }
        for part in parts {
            for (head, part) in part?.chunks_exact(width).enumerate() {
                let [maximum, sum] = &mut statistics[head];
                let factor = decay(a, part[value_size].into(), (*maximum).into(), nan_rows);
                let mixed = &mut mixed[head * value_size..][..value_size];
                for_vectors!(A, value_size, |at| {
                    let (new, old) = (a.load(&part[at.clone()]), a.load(&mixed[at.clone()]));
                    a.store(a.mul_add(new, factor, old), &mut mixed[at]);
                });
                let [new, old] = [part[value_size + 1].into(), (*sum).into()];
                a.store(a.mul_add(a.splat(new), factor, a.splat(old)), std::slice::from_mut(sum));
            }
        }

        let if_hidden = if nan_rows == NanRows::Kept { f64::NAN } else { 0.0 };
        for (head, [_, sum]) in statistics.iter_mut().enumerate() {
            let total = a.splat((*sum).into());
            let factor = a.if_equal(total, 0.0, if_hidden, a.splat(1.0) / total);
            let mixed = &mut mixed[head * value_size..][..value_size];
            for_vectors!(A, value_size, |at| {
                a.store(a.load(&mixed[at.clone()]) * factor, &mut mixed[at]);
            });
            a.store(a.log(total), std::slice::from_mut(sum));
        }
        stager.write(mixed, value_size, output)?;
        stager.write(statistics.as_flattened(), 2, log_sum_exp)
    }
}

/// The factor that makes weights relative to a part's maximum relative to the `overall` one.
#[inline(always)]
fn decay<A: Arithmetic>(a: A, maximum: f64, overall: f64, nan_rows: NanRows) -> A::Vector {
    // Parts are multiplied even by zero, so that a value that is not finite still gives NaN.
    if overall == f64::NEG_INFINITY || (overall == f64::INFINITY && nan_rows == NanRows::Zeroed) {
        return a.splat(0.0);
    }
    a.exp_of_gap(a.splat(maximum) - a.splat(overall))
}
