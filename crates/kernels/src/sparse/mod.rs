//! Products of a sparse matrix and a dense one.
//!
//! The dense columns are cut into panels. For each panel, every section of a bucket that lies in
//! the caller's window is checked, has its rows of the dense operand packed if they are used often
//! enough, and is swept by one of the passes in `elements`, `blocks` and `sample`.

mod absent;
mod affine;
mod blocks;
mod bucket;
mod elements;
mod sample;
mod source;
mod sweep;
mod values;
mod writer;

use std::ops::Range;

pub use affine::scale_and_shift_rows;
pub use bucket::{Bucket, Window};
pub use writer::BucketWriter;

use self::blocks::Blocks;
use self::bucket::{Entry, Section};
use self::elements::Operands;
use self::sample::Sample;
use self::source::Source;
use self::sweep::{panel_width, sweep};
use self::values::Values;
use crate::gemm::microkernel::Rows;
use crate::vector::{LINE, Vector, with_vector};
use crate::{DType, Error, Layout, Result, SimdLevel, View, ViewMut};

const KERNEL: &str = "spmm";

/// Receives finished `f32` sums for a range of the dense columns.
type Finish<'a> = dyn FnMut(Range<usize>, ViewMut<'_>) -> Result<()> + 'a;

/// Products with the blocks of a [`Bucket`] that lie in a [`Window`] of a sparse matrix.
///
/// Operands may be any mix of `f32`, `f16` and `bf16`, and the values also `i8`. Sums are in `f32`. Their
/// bits depend on the values, the bucket and the level, and never on strides. By default absent blocks take no part,
/// so an infinity in the dense operand reaches only the sums that use it.
///
/// ```
/// use kernels::internal::{Bucket, BucketWriter, Spmm, Window};
/// use kernels::{SimdLevel, View};
///
/// // The matrix [[0, 2], [3, 0]].
/// let (stored, mut values, mut writer) = ([2.0f32, 3.0], Vec::new(), BucketWriter::new(1));
/// writer.add_section(&[[0, 1], [1, 0]], &mut |range| values.extend(&stored[range]))?;
/// let words = writer.finish();
/// let bucket = Bucket::new(&words, [2, 2], 1, 2)?;
///
/// let spmm = Spmm::new(SimdLevel::detect(), Window { rows: 0..2, columns: 0..2 });
/// let (values, dense) = (View::new::<f32>(&values, &[2])?, View::new(&[10.0f32, 100.0], &[2, 1])?);
/// let mut product = Vec::new();
/// spmm.multiply(&bucket, values, dense, &mut vec![0; spmm.multiply_scratch_bytes(1)], &mut |_, sums| {
///     Ok(product.extend(sums.as_view().iter::<f32>()?))
/// })?;
/// assert_eq!(product, [200.0, 30.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Spmm {
    level: SimdLevel,
    window: Window,
    transposed: bool,
    multiplies_zeros: bool,
    packed: [usize; 2],
}

impl Spmm {
    /// The product with the part of the matrix in `window`.
    pub fn new(level: SimdLevel, window: Window) -> Self {
        Self { level, window, transposed: false, multiplies_zeros: false, packed: [usize::MAX; 2] }
    }

    /// Whether [`Self::multiply`] takes the transpose of the sparse matrix.
    pub fn transposed(self, transposed: bool) -> Self {
        Self { transposed, ..self }
    }

    /// Whether [`Self::multiply`] gives NaN where an absent element meets one that is not finite,
    /// as a dense product does.
    pub fn multiplies_zeros(self, multiplies_zeros: bool) -> Self {
        Self { multiplies_zeros, ..self }
    }

    /// Keeps scratch for sections of at most this height and width in elements, not for the whole
    /// window. A larger section is an error, unless the dense operand is `f32` with dense rows.
    pub fn section_limit(self, packed: [usize; 2]) -> Self {
        Self { packed, ..self }
    }

    /// Dense columns that are multiplied together. A product is best cut at multiples of it.
    pub fn panel_width(level: SimdLevel) -> usize {
        with_vector!(level, V => panel_width::<V>())
    }

    /// Bytes of scratch, at any alignment, for [`Self::multiply`] with at most `n` dense columns.
    pub fn multiply_scratch_bytes(&self, n: usize) -> usize {
        self.scratch_bytes(self.multiply_rows(), n)
    }

    /// Bytes of scratch, at any alignment, for [`Self::sample`] with at most `n` dense columns.
    pub fn sample_scratch_bytes(&self, n: usize) -> usize {
        self.scratch_bytes(self.packed_rows(), n)
    }

    /// Multiplies the window by `dense`, which has a row for each of its columns, and gives `finish`
    /// a sum for each of its rows, a panel of columns at a time. Transposed, the two change places.
    /// `values` is contiguous, and holds all the bucket's slots.
    ///
    /// # Errors
    /// Corrupt indices, shapes or types that do not agree, or too little scratch.
    pub fn multiply(
        &self,
        bucket: &Bucket<'_>,
        values: View<'_>,
        dense: View<'_>,
        scratch: &mut [u8],
        finish: &mut Finish<'_>,
    ) -> Result<()> {
        let n = columns_of(&dense, self.sides(&self.window)[1].len())?;
        if values.dtype() != DType::I8 {
            check_float(values.dtype())?;
        }
        let stored = bucket.slots.saturating_mul(bucket.block.pow(2));
        if values.len() != stored || !values.layout().is_contiguous() {
            return Err(mismatch(values.shape(), &[stored]));
        }
        let scratch = self.carve(scratch, self.multiply_rows(), n)?;
        // SAFETY: holding a level proves that the CPU has its instructions, and the rest is checked.
        unsafe {
            with_vector!(self.level, V => self.multiply_with::<V>(bucket, values, dense, scratch, finish))
        }
    }

    /// Adds `left·rightᵀ` at the window's blocks to `sums`, which holds the bucket's slots from
    /// `first_slot` on, and may end early. `left` has a row for each of the window's rows, and
    /// `right` for each of its columns.
    ///
    /// # Errors
    /// Corrupt indices, shapes or types that do not agree, or too little scratch.
    pub fn sample(
        &self,
        bucket: &Bucket<'_>,
        [left, right]: [View<'_>; 2],
        first_slot: usize,
        sums: &mut [f32],
        scratch: &mut [u8],
    ) -> Result<()> {
        let n = columns_of(&left, self.window.rows.len())?;
        if columns_of(&right, self.window.columns.len())? != n {
            return Err(mismatch(left.shape(), right.shape()));
        }
        let [left_slab, right_slab] = self.carve(scratch, self.packed_rows(), n)?;
        let sources = [
            Source::new(&left, self.window.rows.start, left_slab),
            Source::new(&right, self.window.columns.start, right_slab),
        ];
        // SAFETY: as in `multiply`.
        unsafe {
            with_vector!(self.level, V => self.sample_with::<V>(bucket, sources, n, first_slot, sums))
        }
    }

    /// # Safety
    /// The CPU must have `V`'s instructions, and the arguments must have passed `multiply`'s checks.
    unsafe fn multiply_with<V: Vector>(
        &self,
        bucket: &Bucket<'_>,
        values: View<'_>,
        dense: View<'_>,
        [sums, slab]: [&mut [f32]; 2],
        finish: &mut Finish<'_>,
    ) -> Result<()> {
        let [targets, sources] = self.sides(&self.window);
        let mut source = Source::new(&dense, sources.start, slab);
        for columns in panels::<V>(dense.shape()[1]) {
            let stride =
                if columns.len() == 1 { 1 } else { columns.len().next_multiple_of(V::LANES) };
            let sums = &mut sums[..targets.len() * stride];
            sums.fill(0.0);
            let bytes = (stride * size_of::<f32>()) as isize;
            let all_sums = Rows { first: sums.as_mut_ptr().cast(), stride: bytes };
            // The dense rows before this one are known to be finite.
            let mut finite_until = sources.start;
            for entry in bucket.entries() {
                let entry = entry?;
                if !entry.is_selected_by(&self.window)? {
                    continue;
                }
                let [written, read] = self.sides(&entry.window);
                // SAFETY: the section lies in the window, whose rows `dense` and `sums` have, and
                // its slots in the bucket, which `values` holds. Neither is swept past its width.
                unsafe {
                    let section = check::<V>(&entry)?;
                    let uses = entry.slots.len() * bucket.block.pow(2);
                    let slab = source.slab::<V>(read, columns.clone(), uses)?;
                    let sums = all_sums.skip(written.start - targets.start);
                    let operands =
                        Operands { section, values: Values::new(&values), dense: slab.rows, sums };
                    let (transposed, width) = (self.transposed, slab.width.min(stride));
                    match bucket.block {
                        1 => elements::add::<V>(operands, transposed, width),
                        block => sweep::<V>(&Blocks { operands, block, transposed }, width),
                    }
                    // Packed rows are in cache, so they are far quicker to check than the operand.
                    if self.multiplies_zeros
                        && read.contains(&finite_until)
                        && self.is_finite(source.packed(&slab, read.len()))?
                    {
                        finite_until = read.end;
                    }
                }
            }
            if self.multiplies_zeros {
                let panel = dense.slice(1, columns.clone())?;
                let unchecked = panel.slice(0, finite_until - sources.start..sources.len())?;
                if !self.is_finite(Some(unchecked))? {
                    self.add_absent(bucket, panel, sums, stride)?;
                }
            }
            let layout = Layout::new(&[targets.len(), columns.len()], &[stride as isize, 1])?;
            finish(columns, ViewMut::strided(sums, 0, layout)?)?;
        }
        Ok(())
    }

    /// # Safety
    /// The CPU must have `V`'s instructions, and the sources must have `n` columns of the window's
    /// rows and of its columns.
    unsafe fn sample_with<V: Vector>(
        &self,
        bucket: &Bucket<'_>,
        [mut left, mut right]: [Source<'_>; 2],
        n: usize,
        first_slot: usize,
        sums: &mut [f32],
    ) -> Result<()> {
        let (block, area) = (bucket.block, bucket.block.pow(2));
        let slots = first_slot..first_slot.saturating_add(sums.len() / area);
        for columns in panels::<V>(n) {
            for entry in bucket.entries() {
                let entry = entry?;
                let shared = entry.slots.start.max(slots.start)..entry.slots.end.min(slots.end);
                if shared.is_empty() || !entry.is_selected_by(&self.window)? {
                    continue;
                }
                // SAFETY: the section lies in the window, and `sums` holds all of `slots`.
                unsafe {
                    let sample = Sample {
                        section: check::<V>(&entry)?,
                        block,
                        // Each of these rows is read only once.
                        left: left.slab::<V>(&entry.window.rows, columns.clone(), 0)?.rows,
                        right: right
                            .slab::<V>(&entry.window.columns, columns.clone(), shared.len() * area)?
                            .rows,
                        slots: slots.clone(),
                        sums: sums.as_mut_ptr(),
                    };
                    sweep::<V>(&sample, columns.len());
                }
            }
        }
        Ok(())
    }

    /// The rows of the sums, and those of the dense operand.
    fn sides<'a>(&self, window: &'a Window) -> [&'a Range<usize>; 2] {
        let Window { rows, columns } = window;
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }

    fn packed_rows(&self) -> [usize; 2] {
        [self.packed[0].min(self.window.rows.len()), self.packed[1].min(self.window.columns.len())]
    }

    fn multiply_rows(&self) -> [usize; 2] {
        [self.sides(&self.window)[0].len(), self.packed_rows()[usize::from(!self.transposed)]]
    }

    /// Bytes in whole cache lines for each of two blocks of `rows` of a panel.
    fn block_bytes(&self, rows: [usize; 2], n: usize) -> [usize; 2] {
        let width = n.min(Self::panel_width(self.level)).next_multiple_of(self.level.lanes());
        rows.map(|rows| {
            rows.saturating_mul(width * size_of::<f32>()).saturating_add(LINE - 1) / LINE * LINE
        })
    }

    fn scratch_bytes(&self, rows: [usize; 2], n: usize) -> usize {
        self.block_bytes(rows, n).into_iter().fold(LINE, usize::saturating_add)
    }

    fn carve<'a>(
        &self,
        scratch: &'a mut [u8],
        rows: [usize; 2],
        n: usize,
    ) -> Result<[&'a mut [f32]; 2]> {
        let (needed, given) = (self.scratch_bytes(rows, n), scratch.len());
        if given < needed {
            return Err(Error::ScratchTooSmall { kernel: KERNEL, needed, given });
        }
        let skipped = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let aligned = &mut scratch[skipped..][..needed - LINE];
        let (first, second) = aligned.split_at_mut(self.block_bytes(rows, n)[0]);
        Ok([first, second].map(bytemuck::cast_slice_mut))
    }
}

/// [`Entry::check`], compiled for `V`, whose instructions the CPU must have.
unsafe fn check<'a, V: Vector>(entry: &'a Entry<'a>) -> Result<Section<'a>> {
    let mut section = None;
    // SAFETY: the caller's promise is the same.
    unsafe {
        V::enter(
            #[inline(always)]
            || section = Some(entry.check()),
        )
    };
    section.expect("`enter` runs its closure")
}

fn panels<V: Vector>(n: usize) -> impl Iterator<Item = Range<usize>> {
    (0..n).step_by(panel_width::<V>()).map(move |first| first..n.min(first + panel_width::<V>()))
}

/// The columns of `dense`, if it is a matrix of floats with this many `rows`.
fn columns_of(dense: &View<'_>, rows: usize) -> Result<usize> {
    check_float(dense.dtype())?;
    match *dense.shape() {
        [found, columns] if found == rows => Ok(columns),
        _ => Err(mismatch(dense.shape(), &[rows])),
    }
}

fn check_float(dtype: DType) -> Result<()> {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => Ok(()),
        _ => Err(Error::UnsupportedType { kernel: KERNEL, dtype }),
    }
}

#[cold]
fn mismatch(left: &[usize], right: &[usize]) -> Error {
    Error::ShapeMismatch { kernel: KERNEL, left: left.into(), right: right.into() }
}
