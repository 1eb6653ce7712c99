//! How a matrix of weights lies in memory, which is the same on every CPU.
//!
//! Sixteen columns make a *panel*, which is one run of bytes. A *step* is a cache line with four bytes
//! of each column: 4, 8 or 2 neighbouring elements of the inner dimension.
//!
//! ```text
//! panel = [sums, hazards] block  block  …       only 8-bit columns of one block have the first part
//! block = scales  [zero points]  [totals]  step  step  …   bf16 has only steps
//! ```
//!
//! A [compact](super::compact) format has its own blocks.

use half::bf16;

use super::hazards::Hazards;

/// Columns in a panel.
pub const PANEL_COLUMNS: usize = 16;
/// Bytes in a step, and in a number for each column.
pub(super) const STEP: usize = 4 * PANEL_COLUMNS;
/// Blocks, and the padded inner dimension, are multiples of this.
pub const BLOCK_GRAIN: usize = 8;

/// What a packed matrix holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PackedElements {
    /// From -128 to 127.
    Int8,
    /// From -8 to 7, stored with 8 added. A step's low nibbles come before its high ones.
    Int4,
    /// From 0 to 63, in a compact format only.
    Int6,
    /// Floats, with no scales.
    Bf16,
}

/// The layout of one matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedFormat {
    /// The type of each weight.
    pub elements: PackedElements,
    /// The length of each column.
    pub inner: usize,
    /// How many elements share a scale, unless whole columns do. A multiple of [`BLOCK_GRAIN`].
    pub block: Option<usize>,
    /// Whether each scale has a zero point.
    pub has_zero_points: bool,
    /// Whether each block has the total of its weights, so that rounded activations may have an offset.
    pub has_totals: bool,
    /// Whether it has 16-bit scales, and offsets in place of zero points. Its blocks are then of 16 or
    /// 32 elements and fill the columns, it has no totals, and it meets only rounded activations.
    pub is_compact: bool,
}

impl PackedElements {
    /// The bits of each.
    pub const fn bits(self) -> usize {
        match self {
            Self::Int8 => 8,
            Self::Int6 => 6,
            Self::Int4 => 4,
            Self::Bf16 => 16,
        }
    }

    /// Elements of one column in a step, unless they have 6 bits.
    pub(super) const fn in_step(self) -> usize {
        32 / self.bits()
    }
}

impl PackedFormat {
    /// Elements of a column in a block, with any padding.
    pub fn block_len(&self) -> usize {
        self.block.unwrap_or(self.inner).max(1).next_multiple_of(BLOCK_GRAIN)
    }

    /// Blocks in a column.
    pub fn blocks(&self) -> usize {
        self.inner.div_ceil(self.block_len()).max(1)
    }

    /// Bytes in a panel.
    pub fn panel_bytes(&self) -> usize {
        match self.is_compact {
            true => self.compact_place(self.blocks() - 1)[1] + self.steps_bytes(),
            false => self.header_bytes() + self.blocks() * self.block_bytes(),
        }
    }

    /// Whether its fields agree with each other.
    pub fn is_consistent(&self) -> bool {
        match (self.is_compact, self.elements, self.block) {
            (_, PackedElements::Bf16, block) => block.is_none() && !self.is_compact,
            (true, _, Some(block @ (16 | 32))) => {
                self.inner > 0 && self.inner.is_multiple_of(block) && !self.has_totals
            }
            (true, ..) | (_, PackedElements::Int6, _) => false,
            (_, _, block) => block.is_none_or(|it| it > 0 && it.is_multiple_of(BLOCK_GRAIN)),
        }
    }

    /// Whether it can meet activations that are integers already.
    pub fn takes_integers(&self) -> bool {
        self.elements == PackedElements::Int8 && self.block.is_none()
    }

    pub(super) fn padded_inner(&self) -> usize {
        self.blocks() * self.block_len()
    }

    pub(super) fn header_bytes(&self) -> usize {
        if self.takes_integers() { 2 * STEP } else { 0 }
    }

    /// The bytes of a block that come before its steps.
    pub(super) fn scales_bytes(&self) -> usize {
        match self.elements {
            PackedElements::Bf16 => 0,
            _ => STEP * (1 + usize::from(self.has_zero_points) + usize::from(self.has_totals)),
        }
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.scales_bytes() + self.steps_bytes()
    }

    /// The bytes of a block's steps.
    pub(super) fn steps_bytes(&self) -> usize {
        self.block_len() * self.elements.bits() / 8 * PANEL_COLUMNS
    }

    /// The values of the column that is number `lane` in `panel`.
    ///
    /// # Panics
    /// If the panel is too short, or the format is not of integers.
    pub fn read_column(&self, panel: &[u8], lane: usize, values: &mut [f32]) {
        if self.is_compact {
            return self.read_compact(panel, lane, values);
        }
        let blocks = panel[self.header_bytes()..].chunks_exact(self.block_bytes());
        for (block, values) in blocks.zip(values.chunks_mut(self.block_len())) {
            let word = |line: usize| block[line * STEP..].as_chunks::<4>().0[lane];
            let scale = f32::from_ne_bytes(word(0));
            let zero_point = if self.has_zero_points { f32::from_ne_bytes(word(1)) } else { 0.0 };
            let steps = values.chunks_mut(self.elements.in_step());
            for (values, bytes) in steps.zip((self.scales_bytes() / STEP..).map(word)) {
                for (at, value) in values.iter_mut().enumerate() {
                    let integer = match self.elements {
                        PackedElements::Int4 => (bytes[at % 4] >> (at / 4 * 4) & 15) as i8 - 8,
                        _ => bytes[at] as i8,
                    };
                    *value = (f32::from(integer) - zero_point) * scale;
                }
            }
        }
    }

    /// Writes one block of one column of `matrix`, whose bytes start as zeros. Each of `values`
    /// stands for `(value - zero_point) * scale`.
    ///
    /// # Panics
    /// If that block is outside the matrix, or the format is not of integers.
    pub fn write_block(
        &self,
        matrix: &mut [u8],
        [block, column]: [usize; 2],
        values: &[i8],
        [scale, zero_point]: [f32; 2],
    ) {
        let lane = 4 * (column % PANEL_COLUMNS);
        let panel =
            &mut matrix[column / PANEL_COLUMNS * self.panel_bytes()..][..self.panel_bytes()];
        let (header, blocks) = panel.split_at_mut(self.header_bytes());
        let block = &mut blocks[block * self.block_bytes()..][..self.block_bytes()];
        let (numbers, steps) = block.split_at_mut(self.scales_bytes());
        let sum: i64 = values.iter().map(|&value| i64::from(value)).sum();
        let total = (sum as f32 - zero_point * values.len() as f32) * scale;
        let all = [Some(scale), self.has_zero_points.then_some(zero_point), Some(total)];
        for (to, number) in numbers.chunks_exact_mut(STEP).zip(all.into_iter().flatten()) {
            to[lane..][..4].copy_from_slice(&number.to_ne_bytes());
        }
        let in_step = self.elements.in_step();
        for (step, values) in steps.chunks_exact_mut(STEP).zip(values.chunks(in_step)) {
            let mut all = [0; 8];
            all.iter_mut().zip(values).for_each(|(to, &value)| *to = value as u8);
            let nibble = |place: usize| all[place].wrapping_add(8) & 15;
            let bytes: [u8; 4] = match self.elements {
                PackedElements::Int4 => std::array::from_fn(|at| nibble(at) | nibble(at + 4) << 4),
                _ => std::array::from_fn(|at| all[at]),
            };
            step[lane..][..4].copy_from_slice(&bytes);
        }
        if !header.is_empty() {
            let centred =
                values.iter().map(|&value| i32::from(value).wrapping_sub(zero_point as i32));
            header[lane..][..4].copy_from_slice(&centred.fold(0, i32::wrapping_add).to_ne_bytes());
            bytemuck::from_bytes_mut::<Hazards>(&mut header[STEP..]).add_column(values);
        }
    }

    /// Writes the elements of one column of a `bf16` matrix from `first` on.
    ///
    /// # Panics
    /// If they are outside the matrix.
    pub fn write_bf16(&self, matrix: &mut [u8], [first, column]: [usize; 2], values: &[f32]) {
        let panel =
            &mut matrix[column / PANEL_COLUMNS * self.panel_bytes()..][..self.panel_bytes()];
        for (place, &value) in (first..).zip(values) {
            let at = place / 2 * STEP + 4 * (column % PANEL_COLUMNS) + 2 * (place % 2);
            panel[at..][..2].copy_from_slice(&bf16::from_f32(value).to_le_bytes());
        }
    }
}

/// Adding it leaves the nearest integer in the low bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;

/// Rounds `values` to integers from `-greatest` to `greatest`, which is at most 127, and gives the
/// scale that they then have. That is NaN if any value is not finite.
#[inline(always)]
pub fn quantise_symmetric(values: &[f32], greatest: f32, to: &mut [i8]) -> f32 {
    let reach = f32::from_bits(values.iter().fold(0, |most, x| most.max(x.to_bits() << 1)) >> 1);
    let factor = greatest / reach;
    if !reach.is_finite() || !factor.is_finite() {
        to.fill(0);
        return reach * 0.0;
    }
    for (to, value) in to.iter_mut().zip(values) {
        *to = (value * factor + ROUNDER).to_bits() as i8;
    }
    reach / greatest
}
