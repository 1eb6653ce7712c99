//! Dense matrix products.

mod ahead;
mod blocked;
pub(crate) mod matrix;
pub(crate) mod microkernel;
mod output;
pub(crate) mod pack;
mod plan;
mod scalar;
#[cfg(test)]
mod tests;
mod transposing;
pub(crate) mod vector;

use matrix::Matrix;
use output::Output;
use plan::Limits;
use vector::{LINE, Vector};

use crate::{CacheSizes, DType, Error, Layout, Result, SimdLevel, View, ViewMut};

/// Evaluates an expression with `$V` naming the [`Vector`] of a level.
macro_rules! with_vector {
    ($level:expr, $V:ident => $body:expr) => {
        with_vector!(@arms $level, $V, $body,
            Portable, "x86_64" Avx2, "x86_64" Avx512, "aarch64" Neon)
    };
    (@arms $level:expr, $V:ident, $body:expr, $($($arch:literal)? $kind:ident),*) => {
        match $level.kind() {
            $($(#[cfg(target_arch = $arch)])? $crate::simd::Kind::$kind => {
                type $V = $crate::gemm::vector::$kind;
                $body
            })*
        }
    };
}
pub(crate) use with_vector;

/// A matrix product, `out = scale * lhs·rhs`, optionally added to what `out` holds.
///
/// The operands and the output may be any mix of `f32`, `f16` and `bf16`. Sums are kept in `f32`
/// over the whole inner dimension, so a 16-bit output is rounded to its type once. Otherwise all
/// three have one type: `f64`, or an integer of 32 or 64 bits, which wraps.
///
/// Each sum is one chain of multiply-adds in the order of the inner dimension. So the bits of a
/// result (a NaN's apart) depend on its row, its column, the types and the level, and never on
/// strides or on how a larger product was cut into calls by rows and columns.
///
/// ```
/// use kernels::{Gemm, SimdLevel, View, ViewMut};
///
/// let (lhs, rhs, mut out) = ([1.0f32, 2.0, 3.0, 4.0], [5.0f32, 6.0], [100.0f32; 2]);
/// let gemm = Gemm::new(SimdLevel::detect()).accumulate(true);
/// let mut scratch = vec![0; gemm.scratch_bytes(2, 2, 1)];
/// let (lhs, rhs) = (View::new(&lhs, &[2, 2])?, View::new(&rhs, &[2, 1])?);
/// gemm.run(lhs, rhs, ViewMut::new(&mut out, &[2, 1])?, &mut scratch)?;
/// assert_eq!(out, [117.0, 139.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    level: SimdLevel,
    caches: CacheSizes,
    scale: f32,
    accumulate: bool,
}

impl Gemm {
    /// The plain product `out = lhs·rhs`, blocked for this CPU's caches.
    pub fn new(level: SimdLevel) -> Self {
        Self { level, caches: CacheSizes::detect(), scale: 1.0, accumulate: false }
    }

    /// Multiplies each finished sum by `scale`, which for integers must be a whole number.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Whether to add to the output in place of overwriting it.
    pub fn accumulate(self, on: bool) -> Self {
        Self { accumulate: on, ..self }
    }

    /// Columns in a panel of a prepacked right operand. It depends on the level alone.
    pub fn panel_width(&self) -> usize {
        with_vector!(self.level, V => V::WIDTH)
    }

    /// Rows of the microkernel's tile. A product is best cut at multiples of it.
    pub fn tile_rows(&self) -> usize {
        with_vector!(self.level, V => V::TILE_ROWS)
    }

    /// Bytes of scratch, at any alignment, that serve a product of `[m, k]` by `[k, n]` or anything
    /// smaller, with any strides and types. It stays under three times [`CacheSizes::l2`].
    pub fn scratch_bytes(&self, m: usize, k: usize, n: usize) -> usize {
        with_vector!(self.level, V => self.scratch_bytes_for::<V>(m, k, n))
    }

    /// Multiplies `lhs`, of shape `[m, k]`, by `rhs` into `out`, of shape `[m, n]`.
    ///
    /// `rhs` is either `[k, n]`, or panels of columns `[p, k, w]` in which column `j` is
    /// `(j / w, j % w)` and columns from `n` on are ignored. Panels of [`Self::panel_width`] with
    /// strides `[_, w, 1]` are the fastest, as they need no packing.
    ///
    /// # Errors
    /// Shapes or types that do not agree, or less scratch than [`Self::scratch_bytes`].
    pub fn run(
        &self,
        lhs: View<'_>,
        rhs: View<'_>,
        out: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        // SAFETY: holding a level proves that the CPU has its instructions.
        unsafe { with_vector!(self.level, V => self.run_with::<V>(&lhs, &rhs, out, scratch)) }
    }

    fn scratch_bytes_for<V: Vector>(&self, m: usize, k: usize, n: usize) -> usize {
        let limits = Limits::new::<V>(self.caches);
        // The transposed product may be the one that runs.
        limits.scratch::<V>(m, k, n).max(limits.scratch::<V>(n, k, m)) * size_of::<f32>() + LINE
    }

    /// # Safety
    /// The CPU must have `V`'s instructions.
    unsafe fn run_with<V: Vector>(
        &self,
        lhs: &View<'_>,
        rhs: &View<'_>,
        mut out: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let [m, k, n] = extents(lhs.shape(), rhs.shape(), out.shape())?;
        let vectorised = [lhs.dtype(), rhs.dtype(), out.dtype()]
            .iter()
            .all(|dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16));
        if !vectorised {
            scalar::check(lhs.dtype(), rhs.dtype(), out.dtype(), self.scale)?;
        }
        if out.is_empty() || k == 0 {
            return if self.accumulate { Ok(()) } else { self.write_zeros(out) };
        }

        let lhs = Matrix::new(lhs.as_ptr(), lhs.dtype(), lhs.layout(), k);
        let rhs = Matrix::new(rhs.as_ptr(), rhs.dtype(), rhs.layout(), n);
        let matrix = Matrix::new(out.as_mut_ptr(), out.dtype(), out.layout(), n);
        let output = Output { matrix, scale: self.scale, accumulate: self.accumulate };
        if !vectorised {
            // SAFETY: the views are held, and their shapes and types were checked.
            unsafe { scalar::multiply(lhs, rhs, output) };
            return Ok(());
        }
        let (needed, given) = (self.scratch_bytes_for::<V>(m, k, n), scratch.len());
        if given < needed {
            return Err(Error::ScratchTooSmall { kernel: "gemm", needed, given });
        }
        let skipped = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let scratch = bytemuck::cast_slice_mut(&mut scratch[skipped..][..needed - LINE]);
        // SAFETY: as above, and the caller vouches for the instructions.
        unsafe { blocked::multiply::<V>(Limits::new::<V>(self.caches), lhs, rhs, output, scratch) };
        Ok(())
    }

    fn write_zeros(&self, out: ViewMut<'_>) -> Result<()> {
        let layout = Layout::new(out.shape(), &[0, 0])?;
        // SAFETY: every position is one constant, which is as large and as aligned as any element.
        let zeros =
            unsafe { View::from_raw(std::ptr::from_ref(&0u64).cast(), out.dtype(), layout) };
        crate::copy(self.level, zeros, out)
    }
}

/// `[m, k, n]`, if the shapes make a product.
fn extents(lhs: &[usize], rhs: &[usize], out: &[usize]) -> Result<[usize; 3]> {
    if let (&[m, k], &[rows, n]) = (lhs, out) {
        let rhs_fits = match *rhs {
            [depth, columns] => depth == k && columns == n,
            [panels, depth, width] => depth == k && panels * width >= n,
            _ => false,
        };
        if rhs_fits && rows == m {
            return Ok([m, k, n]);
        }
    }
    Err(Error::NotAProduct { lhs: lhs.into(), rhs: rhs.into(), out: out.into() })
}
