//! Products whose blocks have 4, 8 or 16 elements on a side.

#![expect(clippy::needless_range_loop, reason = "the indices also make addresses")]

use super::elements::Operands;
use super::sweep::{Pass, from_column, vector_at};
use crate::gemm::microkernel::Rows;
use crate::vector::{LINE, Vector, prefetch};

/// Rows in a tile of sums, which divides every block size.
const TILE_ROWS: usize = 4;
/// Dense rows that a tile takes in before it is stored. They stay in the first-level cache while
/// the other tiles of the same blocks use them.
const DEPTH: usize = 64;

pub(super) struct Blocks<'a> {
    pub(super) operands: Operands<'a>,
    pub(super) block: usize,
    pub(super) transposed: bool,
}

/// Blocks that add to the same rows of sums.
struct Strip<'a> {
    block: usize,
    values: *const f32,
    /// The distances within a block between rows of the sums, and between rows of `dense`.
    strides: [usize; 2],
    /// For each block, its rows of `dense`, counted in blocks.
    sources: &'a [u16],
    dense: Rows,
    sums: Rows,
}

impl Pass for Blocks<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize) {
        let Operands { section, values, dense, sums } = self.operands;
        let [dense, sums] = [from_column(dense, column), from_column(sums, column)];
        let (block, area) = (self.block, self.block * self.block);
        let mut floats = values.floats(section.end_slot() * area);
        // Transposed, each block of a row adds to other sums.
        let (strides, together) =
            if self.transposed { ([1, block], 1) } else { ([block, 1], DEPTH / block) };
        for run in section.runs() {
            let mut slot = run.first_slot;
            for (row, columns) in run.rows.iter().zip(run.columns.chunks(run.length)) {
                for columns in columns.chunks(together) {
                    let (target, sources) = match self.transposed {
                        true => (columns[0], std::slice::from_ref(row)),
                        false => (*row, columns),
                    };
                    let sums = sums.skip(usize::from(target) * block);
                    // SAFETY: the section's check proved that these slots exist, and that its
                    // indices are those for which the caller vouches.
                    unsafe {
                        let (values, _) = floats.at::<V>(slot * area, sources.len() * area);
                        Strip { block, values, strides, sources, dense, sums }.add::<V, N>();
                    }
                    slot += columns.len();
                }
            }
        }
    }
}

impl Strip<'_> {
    #[inline(always)]
    unsafe fn add<V: Vector, const N: usize>(&self) {
        // SAFETY: the tiles together are `N` vectors wide.
        unsafe {
            match (N, V::TILE_VECTORS) {
                (1 | 2, _) | (4, 4) => self.add_tiles::<V, N>(0, 1),
                (_, 4) => self.add_tiles::<V, 4>(0, N / 4),
                // Twelve sums, three factors and a value just fill sixteen registers.
                (8, _) if V::LANES == 8 => {
                    self.add_tiles::<V, 3>(0, 2);
                    self.add_tiles::<V, 2>(6, 1);
                }
                _ => self.add_tiles::<V, 2>(0, N / 2),
            }
        }
    }

    /// Does all the rows of `count` tiles of `VECTORS`, from vector `first` on.
    #[inline(always)]
    unsafe fn add_tiles<V: Vector, const VECTORS: usize>(&self, first: usize, count: usize) {
        let Self { block, strides: [across, down], .. } = *self;
        for tile in 0..count {
            let column = (first + tile * VECTORS) * V::LANES;
            let dense = from_column(self.dense, column);
            let mut ahead = self.values.wrapping_add(self.sources.len() * block * block);
            for top in (0..block).step_by(TILE_ROWS) {
                let to = from_column(self.sums, column).skip(top);
                // SAFETY: the caller vouches for the instructions, the blocks and their rows.
                unsafe {
                    let mut sums = [[V::splat(0.0); VECTORS]; TILE_ROWS];
                    for row in 0..TILE_ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector] = V::load(vector_at::<V>(to, row, vector));
                        }
                    }
                    for (index, &source) in self.sources.iter().enumerate() {
                        let mut values = self.values.add(index * block * block + top * across);
                        let mut dense = dense.skip(usize::from(source) * block);
                        for _ in 0..block / 4 {
                            // Over all of a tile's rows, this fetches the next strip's values.
                            prefetch(ahead);
                            ahead = ahead.wrapping_byte_add(LINE);
                            for _ in 0..4 {
                                step(&mut sums, values, across, dense);
                                (values, dense) = (values.wrapping_add(down), dense.skip(1));
                            }
                        }
                    }
                    for row in 0..TILE_ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector].store(vector_at::<V>(to, row, vector));
                        }
                    }
                }
            }
        }
    }
}

/// Adds the outer product of values that are `across` apart and the first row of `dense`.
#[inline(always)]
unsafe fn step<V: Vector, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; TILE_ROWS],
    values: *const f32,
    across: usize,
    dense: Rows,
) {
    // SAFETY: as in `add_tiles`.
    unsafe {
        let mut held = [V::splat(0.0); VECTORS];
        for vector in 0..VECTORS {
            held[vector] = V::load(vector_at::<V>(dense, 0, vector));
        }
        for row in 0..TILE_ROWS {
            let value = V::splat(values.add(row * across).read());
            for vector in 0..VECTORS {
                sums[row][vector] = value.mul_add(held[vector], sums[row][vector]);
            }
        }
    }
}
