//! Cutting the left operand into strips, each at most a tile high, and packing them.

use std::ops::Range;

use super::matrix::Matrix;
use super::microkernel::Rows;
use crate::DType;
use crate::vector::{Float, MOVER_LANES, Mover, Vector, prefetch_far, with_float};

/// Dense columns that are copied side by side, so that their cache misses overlap.
const GROUP: usize = 8;

/// Cuts `rows` into the fewest strips. The last two are made alike if one would be half a tile or
/// less, since so short a strip is bound by reading the right operand.
#[inline(always)]
pub(super) fn strips<V: Vector>(mut rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let height = match rows.len() {
            0 => return None,
            left if left <= V::TILE_ROWS => left,
            left if 2 * left <= 3 * V::TILE_ROWS => left.div_ceil(2),
            _ => V::TILE_ROWS,
        };
        rows.start += height;
        Some(rows.start - height..rows.start)
    })
}

/// Copies the [`strips`] of `rows`, over the steps `inner`, to one of `to` each, in the form of
/// [`Strip::packed`](super::microkernel::Strip::packed).
///
/// # Safety
/// The CPU must have `V`'s instructions, and all of `source` must be readable. Each of `to` must
/// have room for its strip and a vector more.
pub(super) unsafe fn pack_strips<V: Vector>(
    source: &Matrix,
    rows: Range<usize>,
    inner: Range<usize>,
    to: Rows,
) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        with_float!(source.dtype, T => {
            V::Mover::enter(#[inline(always)] || pack_as::<V, T>(*source, rows, inner, to))
        })
    }
}

/// A step's last vector may spill into the next step's place, so steps are stored in ascending
/// order, and the vectors of each in descending order.
#[inline(always)]
unsafe fn pack_as<V: Vector, T: Float>(
    source: Matrix,
    rows: Range<usize>,
    inner: Range<usize>,
    to: Rows,
) {
    let (lanes, depth) = (V::Mover::LANES, inner.len());
    let steps_of = |index: usize| Rows {
        first: to.row(index),
        stride: (V::TILE_ROWS * size_of::<f32>()) as isize,
    };
    let squares = source.has_dense_rows() && depth >= lanes;
    let copies = source.has_dense_columns() && !squares;
    let at_once = if copies { GROUP } else { depth };
    let corner = source.strip_at(0, inner.start);
    for first in (0..depth).step_by(at_once) {
        let count = at_once.min(depth - first);
        for (index, strip) in strips::<V>(rows.clone()).enumerate() {
            let to = steps_of(index).skip(first);
            let from = corner.rows.skip(strip.start).shift(corner.step * first as isize);
            let steps = Rows { first: from.first, stride: source.column_stride };
            let whole_vectors = strip.start + V::TILE_ROWS.next_multiple_of(lanes) <= source.rows;
            // SAFETY: each way reads these steps of rows of the source, and stores at most a
            // vector past the last step.
            unsafe {
                if squares {
                    transpose_rows::<V, T>(from, strip.len(), count, to);
                } else if copies && whole_vectors && count == GROUP {
                    copy_steps::<V, T>(steps, GROUP, to);
                } else if copies && whole_vectors {
                    copy_steps::<V, T>(steps, count, to);
                } else if copies && source.dtype == DType::F32 {
                    for step in 0..count {
                        for row in (0..strip.len().div_ceil(lanes)).rev().map(|at| at * lanes) {
                            let live = lanes.min(strip.len() - row);
                            V::Mover::load_first(steps.row(step).cast::<f32>().add(row), live)
                                .store(to.row(step).cast::<f32>().add(row));
                        }
                    }
                } else {
                    gather::<V::Mover, T>(from, strip.len(), steps, count, to);
                }
            }
        }
    }
}

/// Packs `count` dense `steps`, each of which can be read in whole vectors.
#[inline(always)]
unsafe fn copy_steps<V: Vector, T: Float>(mut steps: Rows, count: usize, to: Rows) {
    let lanes = V::Mover::LANES;
    for step in 0..count {
        prefetch_far(steps.row(GROUP));
        for row in (0..V::TILE_ROWS.div_ceil(lanes)).rev().map(|at| at * lanes) {
            // SAFETY: the caller vouches for the vector, and for the room.
            unsafe {
                let vector: V::Mover = T::load(steps.first.cast::<T>().add(row));
                vector.store(to.row(step).cast::<f32>().add(row));
            }
        }
        steps = steps.skip(1);
    }
}

/// Packs `depth` steps, at least a vector's worth, of `height` dense rows.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn transpose_rows<V: Vector, T: Float>(from: Rows, height: usize, depth: usize, to: Rows) {
    let lanes = V::Mover::LANES;
    for first in (0..depth).step_by(lanes) {
        // The last square overlaps the one before it, and missing rows repeat the last.
        let first = first.min(depth - lanes);
        for top in (0..V::TILE_ROWS.div_ceil(lanes)).rev().map(|at| at * lanes) {
            // SAFETY: every load is of these rows and steps, and the caller vouches for the room.
            unsafe {
                let mut square = [V::Mover::splat(0.0); MOVER_LANES];
                for lane in 0..lanes.min(V::TILE_ROWS - top) {
                    let row = from.row((top + lane).min(height - 1));
                    square[lane] = T::load(row.cast::<T>().add(first));
                }
                V::Mover::transpose(&mut square);
                for step in 0..lanes {
                    square[step].store(to.row(first + step).cast::<f32>().add(top));
                }
            }
        }
    }
}

/// Packs `count` of `steps` of `height` rows, an element at a time.
#[inline(always)]
unsafe fn gather<V: Mover, T: Float>(
    from: Rows,
    height: usize,
    steps: Rows,
    count: usize,
    to: Rows,
) {
    for step in 0..count {
        for row in 0..height {
            // SAFETY: the caller vouches for each element, and for its place.
            unsafe {
                let element = Rows { first: steps.row(step), ..from }.row(row).cast::<T>().read();
                let vector: V = T::load([element; MOVER_LANES].as_ptr());
                vector.store_first(to.row(step).cast::<f32>().add(row), 1);
            }
        }
    }
}
