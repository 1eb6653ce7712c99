//! What the codelets of a lookup share: their arguments, and listing pairs of rows for the kernel.

use kernels::internal::Rows;
use tilegraph::{DType, Vertex, VertexInfo};

use crate::cost::Lookups;

pub(super) const TABLE: usize = 0;
pub(super) const SLICES: usize = 1;
pub(super) const ROW_NUMBERS: usize = 2;

/// The pairs that go to the kernel at a time.
pub(crate) const BATCH: usize = 256;
pub(crate) const PAIR_BYTES: usize = size_of::<[u32; 2]>();

/// A vertex's block of the table.
pub(super) struct Block {
    pub(super) kernel: Rows,
    first_row: u32,
    pub(super) rows: u32,
}

impl Block {
    pub(super) fn new(vertex: &Vertex<'_>, table_shape: &[usize]) -> Self {
        let (row_rank, first_row) = (vertex.args()[0] as usize, vertex.args()[1] as u32);
        let rows = table_shape[..table_shape.len() - row_rank].iter().product::<usize>() as u32;
        Self { kernel: Rows::new(vertex.simd(), row_rank), first_row, rows }
    }

    /// The place of a row in the block, and whether it is in the block at all.
    #[inline]
    pub(super) fn find(&self, row: u32) -> (u32, bool) {
        let place = row.wrapping_sub(self.first_row);
        (place, place < self.rows)
    }
}

/// The sizes of a vertex whose slices hold `dtype`.
pub(super) fn measure(vertex: &VertexInfo<'_>, dtype: DType) -> Lookups {
    let shape = vertex.shape(SLICES);
    let (rows, columns) = shape.split_at(shape.len() - vertex.args()[0] as usize);
    let (count, columns) = (rows.iter().product(), columns.iter().product());
    Lookups { count, hits: vertex.args()[2] as usize, columns, dtype }
}

/// Hands `consume` the pairs that `pair` makes and keeps, given each lookup and its row number.
#[inline]
pub(super) fn in_batches(
    numbers: &[u32],
    pair: impl Fn(u32, u32) -> ([u32; 2], bool),
    mut consume: impl FnMut(&[[u32; 2]]) -> kernels::Result<()>,
) -> kernels::Result<()> {
    const RUN: usize = u64::BITS as usize;
    let (mut pairs, mut len) = ([[0; 2]; BATCH + RUN], 0);
    for (run, numbers) in numbers.chunks(RUN).enumerate() {
        // A vertex may keep very few, so they are tested in a loop that vectorises.
        let (first, mut flags) = ((run * RUN) as u32, [0u8; RUN]);
        for (at, (flag, &row)) in flags.iter_mut().zip(numbers).enumerate() {
            *flag = pair(first + at as u32, row).1.into();
        }
        let mut kept = to_bits(flags);
        while kept != 0 {
            let at = kept.trailing_zeros();
            pairs[len] = pair(first + at, numbers[at as usize]).0;
            (len, kept) = (len + 1, kept & (kept - 1));
        }
        if len >= BATCH {
            consume(&pairs[..std::mem::take(&mut len)])?;
        }
    }
    if len > 0 { consume(&pairs[..len]) } else { Ok(()) }
}

/// A bit for each flag, which is 0 or 1.
#[inline]
fn to_bits(flags: [u8; 64]) -> u64 {
    // The product moves the low bit of each byte to its own place in the top byte.
    let byte = |&eight| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | byte(eight))
}
