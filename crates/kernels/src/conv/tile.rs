//! The innermost loop of the dense methods: a tile of pixels by channels, held in registers.

use crate::vector::{LINE, Vector, prefetch_far};

/// The most pixels in a tile.
pub(super) const MOST_ROWS: usize = 6;
/// Steps in one turn of the loop, which prefetches as much as one of them reads.
pub(super) const UNROLL: usize = 4;

/// Evaluates a body, in a function with `$V`'s instructions, for a tile of at least `$rows` and of
/// exactly `$vectors`. The heights are even, which halves the code.
macro_rules! with_tile {
    ($V:ident, $rows:expr, $vectors:expr, $ROWS:ident, $VECTORS:ident => $body:expr) => {
        with_tile!(@shapes $V, $rows, $vectors, $ROWS, $VECTORS, $body,
            2 1, 2 2, 2 3, 2 4, 4 1, 4 2, 4 3, 4 4, 6 1, 6 2, 6 3, 6 4)
    };
    (@shapes $V:ident, $rows:expr, $vectors:expr, $ROWS:ident, $VECTORS:ident, $body:expr,
        $($height:literal $width:literal),*) => {
        match ($rows.next_multiple_of(2), $vectors) {
            // The `const` conditions keep shapes that `V` never uses from being compiled.
            $(($height, $width) => if const { $height <= $V::TILE_ROWS && $width <= $V::TILE_VECTORS } {
                const $ROWS: usize = $height;
                const $VECTORS: usize = $width;
                $V::enter(#[inline(always)] || $body)
            })*
            _ => unreachable!("no tile has this shape"),
        }
    };
}
pub(super) use with_tile;

/// Adds the product of `depth` inputs of each pixel and as many dense rows of `weights`. It
/// prefetches from `ahead`, and moves that on.
///
/// # Safety
/// The CPU must have `V`'s instructions, and the inputs and weights must be readable.
#[inline(always)]
pub(super) unsafe fn accumulate<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    inputs: [*const f32; ROWS],
    mut weights: *const f32,
    depth: usize,
    ahead: &mut *const f32,
) {
    let width = VECTORS * V::LANES;
    // SAFETY: every index is below `depth`.
    unsafe {
        macro_rules! step {
            ($index:expr) => {
                let mut held = [V::splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    held[vector] = V::load(weights.add(vector * V::LANES));
                }
                for row in 0..ROWS {
                    let input = V::splat(inputs[row].add($index).read());
                    for vector in 0..VECTORS {
                        sums[row][vector] = input.mul_add(held[vector], sums[row][vector]);
                    }
                }
                weights = weights.add(width);
            };
        }
        let mut index = 0;
        while index + UNROLL <= depth {
            for line in (0..width).step_by(LINE / size_of::<f32>()) {
                prefetch_far(ahead.wrapping_add(line));
            }
            *ahead = ahead.wrapping_add(width);
            for offset in 0..UNROLL {
                step!(index + offset);
            }
            index += UNROLL;
        }
        for index in index..depth {
            step!(index);
        }
    }
}
