//! Describing a quantised matrix, and making its bytes.

use std::fmt;

use kernels::internal::{
    BLOCK_GRAIN, FITTED_BLOCK, PANEL_COLUMNS, PackedElements, PackedFormat, PackedProduct,
    fit_levels, quantise_symmetric,
};
use tilegraph::{Target, f16};

use crate::{Error, Result};

/// The most elements in a column or a block.
const MAX_INNER: usize = 1 << 26;

/// How a matrix of `[inner, columns]` is stored in fewer bits.
///
/// An integer `q` stands for `(q - zero point) × scale`. Each column has one scale, or one for each
/// [block](Self::blocks). The integers, scales and zero points are packed into one tensor of `u8`, in
/// the order in which the kernels read them. That order may change between releases, so do not store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct QuantisedFormat {
    pub(super) packed: PackedFormat,
    pub(super) columns: usize,
}

impl QuantisedFormat {
    /// Integers from -128 to 127.
    pub fn int8(shape: [usize; 2]) -> Self {
        Self::new(PackedElements::Int8, shape)
    }

    /// Integers from -8 to 7, two to a byte.
    pub fn int4(shape: [usize; 2]) -> Self {
        Self::new(PackedElements::Int4, shape)
    }

    /// `bf16` floats, with no scales. Where the CPU multiplies them faster than `f32`, the activations
    /// are rounded to `bf16` too.
    pub fn bf16(shape: [usize; 2]) -> Self {
        Self::new(PackedElements::Bf16, shape)
    }

    /// Levels of 4, 6 or 8 `bits`, with an `f16` scale for each `block` of 16 or 32, and perhaps an `f16`
    /// offset. That is the room which a GGUF file's weights take. It needs activations in the same blocks.
    #[doc(hidden)] // For `ir`, as is `write_levels`.
    pub fn compact(shape: [usize; 2], bits: usize, block: usize, has_offsets: bool) -> Self {
        let elements = match bits {
            4 => PackedElements::Int4,
            6 => PackedElements::Int6,
            _ => PackedElements::Int8,
        };
        let format = Self::new(elements, shape).blocks(block).zero_points(has_offsets);
        Self { packed: PackedFormat { is_compact: true, ..format.packed }, ..format }
    }

    /// Blocks of 32 weights of 4 bits, each with a 16-bit scale and offset that are fitted to its floats. There
    /// is none unless the blocks fill the columns.
    #[doc(hidden)] // As above.
    pub fn fitted(shape: [usize; 2]) -> Option<Self> {
        Some(Self::compact(shape, 4, FITTED_BLOCK, true)).filter(|it| it.packed.is_consistent())
    }

    /// Whether this target's CPU multiplies [`bf16`](Self::bf16) weights faster than `f32` ones.
    #[doc(hidden)] // For `ir`.
    pub fn is_bf16_fast(target: &Target) -> bool {
        target.follows_cpu() && PackedProduct::has_fast_bf16(target.simd())
    }

    fn new(elements: PackedElements, [inner, columns]: [usize; 2]) -> Self {
        Self {
            packed: PackedFormat {
                elements,
                inner,
                block: None,
                has_zero_points: false,
                has_totals: false,
                is_compact: false,
            },
            columns,
        }
    }

    /// Gives each run of this many elements of a column its own scale. It is a multiple of 8.
    pub fn blocks(self, size: usize) -> Self {
        Self { packed: PackedFormat { block: Some(size), ..self.packed }, ..self }
    }

    /// Whether each scale has a zero point. By default none has.
    pub fn zero_points(self, has_zero_points: bool) -> Self {
        Self { packed: PackedFormat { has_zero_points, ..self.packed }, ..self }
    }

    /// Whether each block also stores the total of its weights. [Rounded](crate::Activations::Blocks)
    /// activations then span their own range, and not one around zero, which is up to a bit more precise.
    pub fn totals(self, has_totals: bool) -> Self {
        Self { packed: PackedFormat { has_totals, ..self.packed }, ..self }
    }

    /// The columns in each row of the [packed tensor](Self::packed_shape).
    #[doc(hidden)] // For `ir`.
    pub const PANEL_COLUMNS: usize = PANEL_COLUMNS;

    /// `[inner, columns]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.packed.inner, self.columns]
    }

    /// The shape of the tensor of `u8` that holds such a matrix.
    pub fn packed_shape(&self) -> Result<[usize; 2]> {
        let PackedFormat { elements, inner, block, has_zero_points, has_totals, .. } = self.packed;
        if let Some(block) = block.filter(|&it| !is_block(it)) {
            return self.refuse(format!(
                "the block size is {block}; give a multiple of {BLOCK_GRAIN} up to {MAX_INNER}"
            ));
        } else if elements == PackedElements::Bf16 && (block.is_some() || has_zero_points) {
            return self.refuse("bf16 has neither blocks nor zero points".into());
        } else if has_totals && block.is_none() {
            return self.refuse("only blocks have totals".into());
        } else if !self.packed.is_consistent() {
            return self
                .refuse("compact blocks have 16 or 32 elements, and fill the columns".into());
        } else if inner > MAX_INNER || self.columns > MAX_INNER {
            return self.refuse(format!("a side may be at most {MAX_INNER}"));
        }
        Ok([self.columns.div_ceil(PANEL_COLUMNS), self.packed.panel_bytes()])
    }

    /// Rounds a row-major matrix, and gives its packed bytes. A block with a value that is not finite
    /// makes its column's results NaN.
    pub fn pack_floats(&self, values: &[f32]) -> Result<Vec<u8>> {
        let (mut bytes, [inner, columns]) = (self.zeros()?, self.shape());
        self.check_len("values", values.len(), [inner, columns])?;
        let mut line = vec![0.0; inner];
        for column in 0..columns {
            line.iter_mut().enumerate().for_each(|(row, to)| *to = values[row * columns + column]);
            self.write_floats(&mut bytes, [0, column], &line);
        }
        Ok(bytes)
    }

    /// Packs a row-major matrix that is quantised already. The scales are `[blocks, columns]`. So are
    /// the zero points, or else they are empty. Subtract 128 or 8 from unsigned values and their zero points.
    pub fn pack_integers(
        &self,
        values: &[i8],
        scales: &[f32],
        zero_points: &[f32],
    ) -> Result<Vec<u8>> {
        let (mut bytes, [inner, columns], blocks) =
            (self.zeros()?, self.shape(), self.packed.blocks());
        self.check_len("values", values.len(), [inner, columns])?;
        self.check_len("scales", scales.len(), [blocks, columns])?;
        let with_zero_points = if self.packed.has_zero_points { blocks } else { 0 };
        self.check_len("zero points", zero_points.len(), [with_zero_points, columns])?;
        match (self.packed.elements, values.iter().find(|value| !(-8..8).contains(*value))) {
            (PackedElements::Bf16, _) => {
                return self.refuse("bf16 holds no integers; pack floats".into());
            }
            (PackedElements::Int4, Some(value)) => {
                return self.refuse(format!("{value} is not from -8 to 7"));
            }
            _ => {}
        }
        if let Some(zero_point) =
            zero_points.iter().find(|it| self.packed.takes_integers() && it.fract() != 0.0)
        {
            return self.refuse(format!(
                "the zero point of a whole column must be an integer, not {zero_point}"
            ));
        }
        let mut line = vec![0; inner];
        for column in 0..columns {
            line.iter_mut().enumerate().for_each(|(row, to)| *to = values[row * columns + column]);
            self.write_integers(&mut bytes, column, &line, |block| {
                [scales, zero_points]
                    .map(|all| all.get(block * columns + column).copied().unwrap_or(0.0))
            });
        }
        Ok(bytes)
    }

    /// Rounds and writes some of a column, from `row` on. They are whole blocks, but for the last.
    #[doc(hidden)] // For `ir`, which reads a file a part at a time into bytes that start as zeros.
    pub fn write_floats(&self, bytes: &mut [u8], [row, column]: [usize; 2], values: &[f32]) {
        if self.packed.elements == PackedElements::Bf16 {
            return self.packed.write_bf16(bytes, [row, column], values);
        } else if self.packed.is_compact {
            assert_eq!(
                Some(*self),
                Self::fitted(self.shape()),
                "only that format is made from floats"
            );
            let panel = &mut bytes[column / PANEL_COLUMNS * self.packed.panel_bytes()..];
            for (block, values) in (row / FITTED_BLOCK..).zip(values.as_chunks().0) {
                let (levels, [scale, offset]) = fit_levels(values);
                self.packed.write_compact(
                    panel,
                    [block, column % PANEL_COLUMNS],
                    &levels,
                    [&[scale], &[offset]],
                );
            }
            return;
        }
        let len = self.packed.block_len();
        let mut integers = vec![0; len.min(values.len())];
        for (block, values) in (row / len..).zip(values.chunks(len)) {
            let integers = &mut integers[..values.len()];
            let numbers = self.round(values, integers);
            self.packed.write_block(bytes, [block, column], integers, numbers);
        }
    }

    /// Writes a whole column. `numbers` gives the scale and the zero point of a block.
    #[doc(hidden)] // As above.
    pub fn write_integers(
        &self,
        bytes: &mut [u8],
        column: usize,
        values: &[i8],
        numbers: impl Fn(usize) -> [f32; 2],
    ) {
        for (block, values) in values.chunks(self.packed.block_len()).enumerate() {
            self.packed.write_block(bytes, [block, column], values, numbers(block));
        }
    }

    /// Writes a whole column of a [compact](Self::compact) matrix, from its scales and any offsets.
    #[doc(hidden)]
    pub fn write_levels(
        &self,
        bytes: &mut [u8],
        column: usize,
        levels: &[u8],
        numbers: [&[f16]; 2],
    ) {
        let panel = &mut bytes[column / PANEL_COLUMNS * self.packed.panel_bytes()..];
        self.packed.write_compact(panel, [0, column % PANEL_COLUMNS], levels, numbers);
    }

    /// How many rows [`write_floats`](Self::write_floats) must be given at once.
    #[doc(hidden)] // As above.
    pub fn rows_at_once(&self) -> usize {
        if self.packed.elements == PackedElements::Bf16 { 1 } else { self.packed.block_len() }
    }

    /// Gives the scale and the zero point.
    fn round(&self, values: &[f32], integers: &mut [i8]) -> [f32; 2] {
        let least: f32 = if self.packed.elements == PackedElements::Int8 { -128.0 } else { -8.0 };
        if least == -128.0 && !self.packed.has_zero_points
            || !values.iter().all(|it| it.is_finite())
        {
            return [quantise_symmetric(values, 127.0, integers), 0.0];
        }
        let (low, high) =
            values.iter().fold((0f32, 0f32), |(low, high), &it| (low.min(it), high.max(it)));
        let scale = match self.packed.has_zero_points {
            true => high / (-2.0 * least - 1.0) - low / (-2.0 * least - 1.0),
            // With so few levels, the one that has no opposite is worth using.
            false => (if -low > high { low } else { high }) / least,
        };
        let level = |value: f32| if scale == 0.0 { 0.0 } else { (value / scale).round_ties_even() };
        let zero_point = if self.packed.has_zero_points { least - level(low) } else { 0.0 };
        for (to, &value) in integers.iter_mut().zip(values) {
            *to = (level(value) + zero_point).clamp(least, -least - 1.0) as i8;
        }
        [scale, zero_point]
    }

    fn zeros(&self) -> Result<Vec<u8>> {
        let ([panels, panel_bytes], mut bytes) = (self.packed_shape()?, Vec::new());
        if bytes.try_reserve_exact(panels.saturating_mul(panel_bytes)).is_err() {
            return self.refuse("there is not enough memory for them".into());
        }
        bytes.resize(panels * panel_bytes, 0);
        Ok(bytes)
    }

    fn check_len(&self, what: &str, len: usize, shape: [usize; 2]) -> Result<()> {
        if shape[0].checked_mul(shape[1]) == Some(len) {
            return Ok(());
        }
        self.refuse(format!("they need {shape:?} {what}, but {len} are given"))
    }

    fn refuse<T>(&self, problem: String) -> Result<T> {
        Err(Error::BadQuantisation { shape: self.shape(), problem })
    }
}

impl fmt::Display for QuantisedFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{:?}", self.packed.elements, self.shape())?;
        self.packed.block.iter().try_for_each(|block| write!(f, " in blocks of {block}"))?;
        if self.packed.is_compact {
            return f.write_str(if self.packed.has_zero_points {
                ", compact, with offsets"
            } else {
                ", compact"
            });
        }
        f.write_str(if self.packed.has_totals { " with totals" } else { "" })?;
        f.write_str(if self.packed.has_zero_points { " with zero points" } else { "" })
    }
}

pub(super) fn is_block(size: usize) -> bool {
    (1..=MAX_INNER).contains(&size) && size.is_multiple_of(BLOCK_GRAIN)
}
