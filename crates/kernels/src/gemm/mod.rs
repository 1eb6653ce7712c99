//! Dense matrix products.

mod ahead;
mod blocked;
mod direct;
mod dots;
mod interleaved;
pub(crate) mod matrix;
pub(crate) mod microkernel;
mod output;
pub(crate) mod pack;
pub(crate) mod peak;
mod plan;
mod scalar;
mod small;
mod strips;
#[cfg(test)]
mod tests;
mod transposing;

use matrix::Matrix;
use microkernel::MAX_ADDENDS;
use output::Output;
use plan::Limits;

use crate::internal::CacheSizes;
use crate::vector::{LINE, Vector, with_vector};
use crate::{DType, Error, Layout, MAX_RANK, Result, SimdLevel, View, ViewMut};

/// A matrix product, `out = scale * lhs·rhs`, optionally added to what `out` holds.
///
/// The operands and the output may be any mix of `f32`, `f16` and `bf16`. Sums are kept in `f32`
/// over the whole inner dimension, so a 16-bit output is rounded to its type once. Otherwise all
/// three have one type: `f64`, or an integer of 32 or 64 bits, which wraps.
///
/// Within one release, the bits of a result (a NaN's apart) depend on its row, its column, the
/// types and the level, and never on strides or on how a larger product was cut into calls by rows
/// and columns.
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
    scale: f64,
    accumulate: bool,
    interleaved: bool,
}

impl Gemm {
    /// The most addends that [`Self::run_group`] takes.
    #[doc(hidden)] // For `ops-matmul`.
    pub const MAX_ADDENDS: usize = MAX_ADDENDS;

    /// The plain product `out = lhs·rhs`, blocked for this CPU's caches.
    pub fn new(level: SimdLevel) -> Self {
        Self {
            level,
            caches: CacheSizes::detect(),
            scale: 1.0,
            accumulate: false,
            interleaved: false,
        }
    }

    /// Multiplies each finished sum by `scale`, rounded to the type of the sums. For integers it
    /// must be a whole number below 2⁵³ in size.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    /// Whether to add to the output in place of overwriting it.
    pub fn accumulate(self, on: bool) -> Self {
        Self { accumulate: on, ..self }
    }

    /// Whether to deal each `f32` sum of 16 steps or more to several chains of multiply-adds, in
    /// place of one. That changes its bits, so all calls for one product must agree on it.
    #[doc(hidden)] // As is the rule for choosing it.
    pub fn interleaved(self, on: bool) -> Self {
        Self { interleaved: on, ..self }
    }

    /// Whether a whole product is faster [interleaved](Self::interleaved), given which operands are
    /// dense along the inner dimension.
    #[doc(hidden)] // For `ops-matmul`, and the benchmark that stands in for it.
    pub fn gains_by_interleaving(rows: usize, columns: usize, [lhs, rhs]: [bool; 2]) -> bool {
        match columns {
            // Many rows that lie side by side fill the vectors by themselves.
            1 => lhs || rows <= 32,
            _ => rhs && (rows == 1 || lhs && (rows.min(columns) <= 3 || rows.max(columns) <= 8)),
        }
    }

    /// Columns in a panel of a prepacked right operand. It depends on the level alone.
    pub fn panel_width(&self) -> usize {
        with_vector!(self.level, V => V::WIDTH)
    }

    /// Rows of the microkernel's tile. A product is best cut at multiples of it.
    #[doc(hidden)] // For the planner of `ops-matmul`.
    pub fn tile_rows(&self) -> usize {
        with_vector!(self.level, V => V::TILE_ROWS)
    }

    /// Bytes of scratch, at any alignment, that serve a product of `[m, k]` by `[k, n]` or anything
    /// smaller, with any strides and types.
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
    /// Shapes or types that do not agree, or too little scratch. [`Self::scratch_bytes`] is always
    /// enough, though some products need less.
    #[inline]
    pub fn run(
        &self,
        lhs: View<'_>,
        rhs: View<'_>,
        mut out: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        // Inlined, this spares the caller a copy of each view.
        self.run_borrowed(&lhs, &rhs, &mut out, scratch)
    }

    /// Runs one of several products, cut to the part that all its matrices have.
    ///
    /// Each view is as for [`run`](Self::run), after a leading dimension of groups. The operands
    /// may have more rows and columns than `out`, and the inner dimension is the shorter of theirs.
    /// If either operand is empty, whatever its shape, the product is zero.
    ///
    /// Up to [`Self::MAX_ADDENDS`] `addends` are added to each sum in turn, before it is scaled. They
    /// are `f32`s of the output's shape with dense rows. The product must then be of floats, have
    /// operands that are not empty, and not be interleaved.
    ///
    /// # Errors
    /// As for `run`, or if a view lacks the group.
    #[doc(hidden)] // For the codelet of `ops-matmul`, whose extents these rules follow.
    pub fn run_group(
        &self,
        group: usize,
        lhs: &View<'_>,
        rhs: &View<'_>,
        addends: &[View<'_>],
        out: &mut ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let shapes = [lhs.shape(), rhs.shape(), out.shape()];
        let is_zero = lhs.is_empty() || rhs.is_empty();
        if !addends.is_empty() && !out.is_empty() {
            let fits = |it: &View<'_>| {
                it.dtype() == DType::F32
                    && it.shape() == out.shape()
                    && (it.strides().last() == Some(&1) || it.shape().last() == Some(&1))
            };
            let is_fused = self.is_vectorised([lhs.dtype(), rhs.dtype(), out.dtype()])?
                && !(is_zero || self.interleaved || addends.len() > MAX_ADDENDS);
            if let Some(addend) = addends.iter().find(|it| !is_fused || !fits(it)) {
                return Err(addend.layout().cannot_view_as("an addend of this product"));
            }
        }
        if is_zero || out.is_empty() {
            let out = out.reborrow().index(0, group)?;
            return if self.accumulate { Ok(()) } else { self.write_zeros(out) };
        }
        let (Some([m, k, n]), true) = (shared_extents(shapes), shapes.iter().all(|s| group < s[0]))
        else {
            let [lhs, rhs, out] = shapes.map(Vec::from);
            return Err(Error::NotAProduct { lhs, rhs, out });
        };
        let lhs = Matrix::of_group(lhs.as_ptr(), lhs.dtype(), lhs.layout(), group, [m, k]);
        let rhs = Matrix::of_group(rhs.as_ptr(), rhs.dtype(), rhs.layout(), group, [k, n]);
        let out = Matrix::of_group(out.as_mut_ptr(), out.dtype(), out.layout(), group, [m, n]);
        let mut added = [out; MAX_ADDENDS];
        for (matrix, view) in added.iter_mut().zip(addends) {
            *matrix = Matrix::of_group(view.as_ptr(), view.dtype(), view.layout(), group, [m, n]);
        }
        let addends = &added[..addends.len()];
        // SAFETY: the matrices agree and are parts of the views, and the level proves its
        // instructions.
        unsafe {
            with_vector!(self.level, V => self.multiply::<V>(&lhs, &rhs, addends, &out, scratch))
        }
    }

    fn run_borrowed(
        &self,
        lhs: &View<'_>,
        rhs: &View<'_>,
        out: &mut ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        // SAFETY: holding a level proves that the CPU has its instructions.
        unsafe { with_vector!(self.level, V => self.run_with::<V>(lhs, rhs, out, scratch)) }
    }

    #[inline(always)]
    fn scratch_bytes_for<V: Vector>(&self, m: usize, k: usize, n: usize) -> usize {
        let limits = Limits::new::<V>(self.caches);
        // The transposed product may be the one that runs.
        let blocks = limits.scratch::<V>(m, k, n).max(limits.scratch::<V>(n, k, m));
        (blocks + interleaved::scratch(m, n)) * size_of::<f32>() + LINE
    }

    /// # Safety
    /// The CPU must have `V`'s instructions.
    unsafe fn run_with<V: Vector>(
        &self,
        lhs: &View<'_>,
        rhs: &View<'_>,
        out: &mut ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let [_, k, n] = extents(lhs.shape(), rhs.shape(), out.shape())?;
        if out.is_empty() || k == 0 {
            self.is_vectorised([lhs.dtype(), rhs.dtype(), out.dtype()])?;
            return if self.accumulate { Ok(()) } else { self.write_zeros(out.reborrow()) };
        }
        let lhs = Matrix::new(lhs.as_ptr(), lhs.dtype(), lhs.layout(), k);
        let rhs = Matrix::new(rhs.as_ptr(), rhs.dtype(), rhs.layout(), n);
        let out = Matrix::new(out.as_mut_ptr(), out.dtype(), out.layout(), n);
        // SAFETY: the views are held and agree, and the caller vouches for the instructions.
        unsafe { self.multiply::<V>(&lhs, &rhs, &[], &out, scratch) }
    }

    /// # Safety
    /// The CPU must have `V`'s instructions. The matrices must make a product and not be empty, the
    /// operands must be readable, and the output writable. Any addends must pass
    /// [`Self::run_group`]'s checks.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(
        &self,
        lhs: &Matrix,
        rhs: &Matrix,
        addends: &[Matrix],
        out: &Matrix,
        scratch: &mut [u8],
    ) -> Result<()> {
        let output = Output { matrix: *out, scale: self.scale as f32, accumulate: self.accumulate };
        // SAFETY: the caller's promise is the same.
        unsafe {
            let is_plain = addends.is_empty() && !self.interleaves(rhs.rows);
            if is_plain && small::multiply::<V>(lhs, rhs, &output) {
                return Ok(());
            }
            self.multiply_in_scratch::<V>(lhs, rhs, addends, &output, scratch)
        }
    }

    fn interleaves(&self, depth: usize) -> bool {
        self.interleaved && depth >= interleaved::LEAST_DEPTH
    }

    /// # Safety
    /// As for [`Self::multiply`].
    #[inline(never)]
    unsafe fn multiply_in_scratch<V: Vector>(
        &self,
        lhs: &Matrix,
        rhs: &Matrix,
        addends: &[Matrix],
        output: &Output,
        scratch: &mut [u8],
    ) -> Result<()> {
        if !self.is_vectorised([lhs.dtype, rhs.dtype, output.matrix.dtype])? {
            // SAFETY: the caller's promise, and the types were checked.
            unsafe { scalar::multiply(*lhs, *rhs, *output, self.scale) };
            return Ok(());
        }
        let needed = self.scratch_bytes_for::<V>(lhs.rows, lhs.columns, rhs.columns);
        if scratch.len() < needed {
            return Err(Error::ScratchTooSmall { kernel: "gemm", needed, given: scratch.len() });
        }
        let skipped = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let scratch = bytemuck::cast_slice_mut(&mut scratch[skipped..][..needed - LINE]);
        let limits = Limits::new::<V>(self.caches);
        // SAFETY: the caller's promise is the same.
        unsafe {
            if self.interleaves(rhs.rows) {
                interleaved::multiply::<V>(limits, lhs, rhs, output, scratch);
            } else if addends.is_empty() && direct::suits::<V>(limits, lhs, rhs, output) {
                direct::multiply::<V>(lhs, rhs, output, scratch);
            } else {
                blocked::multiply::<V>(limits, *lhs, *rhs, addends, *output, scratch);
            }
        }
        Ok(())
    }

    /// Whether these types of the operands and the output have vector kernels, if they have any.
    #[inline(always)]
    fn is_vectorised(&self, types: [DType; 3]) -> Result<bool> {
        if types.iter().all(|dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16)) {
            return Ok(true);
        }
        scalar::check(types[0], types[1], types[2], self.scale).map(|()| false)
    }

    fn write_zeros(&self, out: ViewMut<'_>) -> Result<()> {
        let layout = Layout::new(out.shape(), &[0; MAX_RANK][..out.shape().len()])?;
        // SAFETY: every position is one constant, which is as large and as aligned as any element.
        let zeros =
            unsafe { View::from_raw(std::ptr::from_ref(&0u64).cast(), out.dtype(), layout) };
        crate::copy(self.level, zeros, out)
    }
}

/// `[m, k, n]` for [`Gemm::run_group`], if the operands cover the output.
#[inline(always)]
fn shared_extents([lhs, rhs, out]: [&[usize]; 3]) -> Option<[usize; 3]> {
    let (&[_, rows, k], &[_, m, n]) = (lhs, out) else { return None };
    let (depth, columns) = match *rhs {
        [_, depth, columns] => (depth, columns),
        [_, panels, depth, width] => (depth, panels * width),
        _ => return None,
    };
    (rows >= m && columns >= n).then_some([m, k.min(depth), n])
}

/// `[m, k, n]`, if the shapes make a product.
#[inline(always)]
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
