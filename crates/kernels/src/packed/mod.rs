//! Products with weights of 8, 4 or 16 bits, which are [packed](format) once.
//!
//! Lanes are columns, and a few activations of a row are broadcast. Sums of integers are exact and
//! the same on every CPU.

mod compact;
mod dot;
mod expand;
mod fit;
mod format;
mod hazards;
mod peak;
mod rows;
#[cfg(test)]
mod tests;
mod tile;
mod window;

use std::marker::PhantomData;

use dot::{Dot, Dots, Isa, with_dots};
pub use fit::{FITTED_BLOCK, fit_levels};
pub use format::{BLOCK_GRAIN, PANEL_COLUMNS, PackedElements, PackedFormat, quantise_symmetric};
use hazards::Hazards;
pub use peak::integer_products_at_peak;
pub use rows::Patches;
use rows::Rows;
use window::Window;

use crate::vector::LINE;
use crate::{DType, Error, Result, SimdLevel, ViewMut};

/// The left operand of a [`PackedProduct`], in row-major order.
#[derive(Clone, Copy, Debug)]
pub enum PackedLhs<'a> {
    /// Rows of floats. With `bf16` weights they may be rounded to that type.
    Floats(&'a [f32]),
    /// The one row of a whole product. It is summed in another order than `Floats`.
    Vector(&'a [f32]),
    /// Rows of floats, of which each block of this many is rounded to signed bytes with a scale. That
    /// is the weights' own block, if they have one, and otherwise a multiple of [`BLOCK_GRAIN`].
    Rounded(&'a [f32], usize),
    /// Rows of bytes, for a format that [takes them](PackedFormat::takes_integers).
    Integers(PackedBytes<'a>),
}

/// Activations that are bytes already.
#[derive(Clone, Copy, Debug)]
pub struct PackedBytes<'a> {
    /// The rows, or else the image.
    pub bytes: &'a [u8],
    /// Whether they are `i8`s, and not `u8`s.
    pub are_signed: bool,
    /// The byte that stands for 0.
    pub zero_point: u8,
    /// One, or one for each column. They are used only if the output is of floats.
    pub scales: &'a [f32],
    /// For an image: how it makes rows, its shape, and the output pixel of the first row.
    pub patches: Option<(Patches, [usize; 4], usize)>,
}

/// `output = lhs · weights + bias`.
#[derive(Clone, Copy, Debug)]
pub struct PackedProduct<'a> {
    /// The instructions to use.
    pub level: SimdLevel,
    /// How the weights lie.
    pub format: PackedFormat,
    /// Empty, or one for each column of an output of floats.
    pub bias: &'a [f32],
}

/// The most that the inner dimension or a block may be, so that no size overflows.
const MAX_INNER: usize = 1 << 26;

impl<'a> PackedProduct<'a> {
    /// Whether `bf16` weights meet an instruction that is faster than those for `f32`.
    pub fn has_fast_bf16(level: SimdLevel) -> bool {
        match level.kind() {
            #[cfg(target_arch = "x86_64")]
            crate::simd::Kind::Avx512 => dot::x86::has_fast_bf16(),
            _ => false,
        }
    }

    /// Bytes of scratch for this many rows, which `stay_floats` or else are or become integers.
    pub fn scratch_bytes(&self, rows: usize, stay_floats: bool) -> usize {
        if self.format.inner.max(self.format.block.unwrap_or(0)) > MAX_INNER {
            return usize::MAX;
        }
        let len = self.format.padded_inner();
        LINE.saturating_add(match (stay_floats, self.format.elements) {
            (false, _) => {
                let blocks = self.format.block.map_or(len / BLOCK_GRAIN, |_| self.format.blocks());
                Rows::scratch_bytes(rows, len, blocks)
                    .saturating_add(window::scratch_bytes(rows, len))
            }
            (true, PackedElements::Bf16) => Rows::scratch_bytes(rows, 2 * len, 1)
                .max(expand::scratch_bytes(self.level, &self.format, rows)),
            (true, _) => expand::scratch_bytes(self.level, &self.format, rows),
        })
    }

    /// Fills `output`, which is `[rows, columns]` with dense rows. It is of `f32`, or for exact sums
    /// of integers of `i32`. `weights` holds the panels of its columns.
    ///
    /// # Errors
    /// Operands that do not suit each other, or too little scratch.
    pub fn run(
        &self,
        lhs: PackedLhs<'_>,
        weights: &[u8],
        output: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        // SAFETY: the macro has detected the instructions.
        unsafe { with_dots!(self.level, D => self.run_with::<D>(lhs, weights, output, scratch)) }
    }

    /// # Safety
    /// The CPU must have `D`'s instructions.
    unsafe fn run_with<D: Dots>(
        &self,
        lhs: PackedLhs<'_>,
        weights: &[u8],
        mut output: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let Some((job, scratch)) = self.check(&lhs, weights, &mut output, scratch)? else {
            return Ok(());
        };
        // SAFETY: the job was checked against the operands, which are borrowed until this returns.
        unsafe {
            match (lhs, self.format.elements) {
                (PackedLhs::Vector(floats), _) => {
                    expand::multiply_row::<<D::Any as Dot>::Isa>(&job, floats, scratch);
                    job.add_bias();
                }
                #[cfg(target_arch = "x86_64")]
                (PackedLhs::Floats(floats), PackedElements::Bf16)
                    if Self::has_fast_bf16(self.level) =>
                {
                    job.narrowed::<dot::x86::Avx512Bf16>(self.level, floats, scratch);
                }
                (PackedLhs::Floats(floats), _) => {
                    expand::multiply::<<D::Any as Dot>::Isa>(
                        self.level,
                        &job,
                        floats,
                        output.reborrow(),
                        scratch,
                    )?;
                    Job { first: output.as_mut_ptr().cast(), ..job }.add_bias();
                }
                (PackedLhs::Rounded(floats, _), _) if self.format.is_compact => {
                    compact::multiply::<D>(&job, floats, scratch);
                }
                (PackedLhs::Rounded(floats, block), PackedElements::Int4) => {
                    job.rounded::<D::Nibbles>(floats, block, scratch);
                }
                (PackedLhs::Rounded(floats, block), _) => {
                    job.rounded::<D::Symmetric>(floats, block, scratch)
                }
                (PackedLhs::Integers(bytes), _) => {
                    let bytes = PackedBytes {
                        scales: if output.dtype() == DType::F32 { bytes.scales } else { &[] },
                        ..bytes
                    };
                    job.integers::<D>(bytes, scratch);
                }
            }
        }
        Ok(())
    }

    /// Gives the job and the aligned scratch, unless the output is empty.
    fn check<'w, 's>(
        &self,
        lhs: &PackedLhs<'_>,
        weights: &'w [u8],
        output: &mut ViewMut<'_>,
        scratch: &'s mut [u8],
    ) -> Result<Option<(Job<'w>, &'s mut [u8])>>
    where
        'a: 'w,
    {
        let (format, dtype) = (self.format, output.dtype());
        let refuse = |problem| {
            Err(Error::NotAPackedProduct {
                inner: format.inner,
                output: output.shape().into(),
                problem,
            })
        };
        let (&[rows, columns], &[row_stride, column_stride]) = (output.shape(), output.strides())
        else {
            return refuse("the output must be a matrix");
        };
        let needed =
            self.scratch_bytes(rows, matches!(lhs, PackedLhs::Floats(_) | PackedLhs::Vector(_)));
        if output.is_empty() {
            return Ok(None);
        } else if scratch.len() < needed {
            return Err(Error::ScratchTooSmall {
                kernel: "packed product",
                needed,
                given: scratch.len(),
            });
        }
        let is_block = |block: usize| block > 0 && block.is_multiple_of(BLOCK_GRAIN);
        let are_rows = |len: usize| rows.checked_mul(format.inner) == Some(len);
        let suits = match *lhs {
            PackedLhs::Floats(floats) => are_rows(floats.len()),
            PackedLhs::Vector(floats) => are_rows(floats.len()) && rows == 1,
            PackedLhs::Rounded(floats, block) => {
                are_rows(floats.len())
                    && is_block(block)
                    && format.block.map_or(!format.has_totals, |own| own == block)
                    && format.elements != PackedElements::Bf16
            }
            PackedLhs::Integers(PackedBytes { bytes, patches, scales, .. }) => {
                let product =
                    |sizes: &[usize]| sizes.iter().try_fold(1usize, |all, &it| all.checked_mul(it));
                format.takes_integers()
                    && (dtype == DType::I32 || [1, columns].contains(&scales.len()))
                    && patches.map_or(
                        are_rows(bytes.len()),
                        |(Patches { kernel, field, .. }, shape, first)| {
                            product(&shape) == Some(bytes.len())
                                && product(&[kernel[0], kernel[1], shape[3]]) == Some(format.inner)
                                && product(&[shape[0], field[0], field[1]])
                                    .is_some_and(|all| first.saturating_add(rows) <= all)
                        },
                    )
            }
        };
        let is_exact = dtype == DType::I32 && matches!(lhs, PackedLhs::Integers(_));
        let suits = suits && (!format.is_compact || matches!(lhs, PackedLhs::Rounded(..)));
        if !suits || !format.is_consistent() {
            return refuse("the left operand or its blocks do not suit the weights");
        } else if columns.div_ceil(PANEL_COLUMNS).checked_mul(format.panel_bytes())
            != Some(weights.len())
        {
            return refuse("the weights must be the panels of its columns");
        } else if !self.bias.is_empty() && (dtype, self.bias.len()) != (DType::F32, columns) {
            return refuse("a bias needs an output of floats, and a number for each column");
        } else if dtype != DType::F32 && !is_exact || columns > 1 && column_stride != 1 {
            return refuse("the output must have dense rows of f32, or of i32 for exact sums");
        }
        let (panel_bytes, padded_inner) = (format.panel_bytes(), format.padded_inner());
        let first = output.as_mut_ptr().cast();
        let job = Job {
            format,
            panel_bytes,
            padded_inner,
            weights,
            bias: self.bias,
            rows,
            columns,
            first,
            row_stride,
        };
        let skipped = scratch.as_ptr().addr().wrapping_neg() % LINE;
        Ok(Some((job, &mut scratch[skipped..])))
    }
}

/// A product whose operands have been checked. The output is not empty, and has 4-byte elements.
struct Job<'a> {
    format: PackedFormat,
    panel_bytes: usize,
    padded_inner: usize,
    weights: &'a [u8],
    bias: &'a [f32],
    rows: usize,
    columns: usize,
    first: *mut f32,
    row_stride: isize,
}

/// Each unsafe method needs a CPU with `D`'s instructions, and the operands that were checked.
impl Job<'_> {
    #[inline(always)]
    fn output(&self, row: usize, column: usize) -> *mut f32 {
        self.first.wrapping_offset(row as isize * self.row_stride).wrapping_add(column)
    }

    /// Where the first block of the vector that starts at `column` lies.
    #[inline(always)]
    fn blocks_of(&self, column: usize) -> *const u8 {
        let panel = column / PANEL_COLUMNS * self.panel_bytes;
        self.weights[panel + self.format.header_bytes() + 4 * (column % PANEL_COLUMNS)..].as_ptr()
    }

    unsafe fn rounded<D: Dot>(&self, floats: &[f32], block: usize, scratch: &mut [u8]) {
        let block = block.min(self.padded_inner);
        let mut rows =
            Rows::new(self.rows, self.padded_inner, self.padded_inner.div_ceil(block), scratch);
        // SAFETY: the rows are signed and above -128, with a summary for each block.
        unsafe {
            D::Isa::enter(
                #[inline(always)]
                || rows.quantise(floats, self.format.inner, block, self.format.has_totals),
            );
            tile::multiply(self, &rows, &tile::Scaled::<D>(block, PhantomData));
        }
    }

    #[cfg(any(test, target_arch = "x86_64"))]
    unsafe fn narrowed<D: Dot>(&self, level: SimdLevel, floats: &[f32], scratch: &mut [u8]) {
        let mut rows = Rows::new(self.rows, 2 * self.padded_inner, 1, scratch);
        rows.narrow(level, floats, self.format.inner);
        // SAFETY: the rows are of `bf16`, and padded with zeros.
        unsafe { tile::multiply(self, &rows, &tile::Unscaled::<D>(PhantomData)) }
    }

    /// For the kernels that do not add it themselves.
    unsafe fn add_bias(&self) {
        for row in 0..self.rows {
            // SAFETY: a bias is as long as a row of the output, which is of floats.
            let results =
                unsafe { std::slice::from_raw_parts_mut(self.output(row, 0), self.bias.len()) };
            results.iter_mut().zip(self.bias).for_each(|(result, bias)| *result += bias);
        }
    }

    /// Takes the fastest way in which these operands cannot overflow.
    unsafe fn integers<D: Dots>(&self, lhs: PackedBytes<'_>, scratch: &mut [u8]) {
        /// Putting a turn right costs what quads save in this many.
        const TURNS_FOR_EACH: usize = 12;
        let panels = || self.weights.chunks_exact(self.panel_bytes).map(Hazards::of);
        // SAFETY: the caller's promise is the same.
        unsafe {
            if D::HAS_WINDOWS {
                let large: Option<usize> = panels().map(|it| Some(it.large_quads()?.len())).sum();
                let turns = panels().len() * self.padded_inner / 8;
                let is_done = match large.is_some_and(|large| large * TURNS_FOR_EACH <= turns) {
                    true => self.exact::<D::Quads, D::SevenBits>(lhs, true, scratch),
                    false => self.exact::<D::SevenBits, D::SevenBits>(lhs, true, scratch),
                };
                if is_done {
                    return;
                }
            }
            match panels().any(Hazards::has_large_pairs) {
                true => self.exact::<D::Any, D::Any>(lhs, false, scratch),
                false => self.exact::<D::SmallPairs, D::SmallPairs>(lhs, false, scratch),
            };
        }
    }

    /// Gives false, and does nothing, if activations that are to be `confined` to a window will not be.
    unsafe fn exact<D: Dot, O: Dot<Isa = D::Isa>>(
        &self,
        lhs: PackedBytes<'_>,
        confined: bool,
        scratch: &mut [u8],
    ) -> bool {
        let PackedBytes { bytes, are_signed, zero_point, scales, patches } = lhs;
        let (inner, len) = (self.format.inner, self.padded_inner);
        let (scratch, rest) = scratch.split_at_mut(Rows::scratch_bytes(self.rows, len, 1));
        let outliers = bytemuck::cast_slice_mut(&mut rest[..window::scratch_bytes(self.rows, len)]);
        let mut rows = Rows::new(self.rows, len, 1, scratch);
        let flip = if are_signed == D::UNSIGNED_INPUTS { 0x80 } else { 0 };
        let sums_are_signed = self.format.has_zero_points.then_some(!D::UNSIGNED_INPUTS);
        let low = if confined { (zero_point ^ flip).saturating_sub(64).min(128) } else { 0 };
        let held = (zero_point ^ flip) - low;
        let (mut fits, mut window) = (true, Window::new(low, self.rows, outliers));
        // SAFETY: the rows have the sign that `D` reads, and one summary each.
        unsafe {
            D::Isa::enter(
                #[inline(always)]
                || {
                    for (number, (row, summaries)) in rows.each().enumerate() {
                        match patches {
                            Some((patches, shape, first)) => patches.read(
                                bytes,
                                shape,
                                first + number,
                                zero_point,
                                &mut row[..inner],
                            ),
                            None => row[..inner].copy_from_slice(&bytes[number * inner..][..inner]),
                        }
                        let summary = &mut summaries[0];
                        summary.sum = rows::settle(row, inner, flip, sums_are_signed);
                        if confined && !window.confine::<D::Isa>(number, row, inner, summary) {
                            fits = false;
                            break;
                        }
                    }
                },
            );
            let finish = tile::Exact::<D, O> {
                zero_point: if D::UNSIGNED_INPUTS { held.into() } else { (held as i8).into() },
                scales: (!scales.is_empty()).then_some(scales),
                outliers: if confined { outliers } else { &[] },
                dot: PhantomData,
            };
            if fits {
                tile::multiply(self, &rows, &finish);
            }
        }
        fits
    }
}
