//! The products of [`streamed`](super::streamed) for the usual cache, whose rows are dense and whole vectors.
//! They are widened in registers, and the sums across lanes of several keys come from one transposition.

use std::array::from_fn;

use super::blocks::cut;
use super::streamed::{CHUNK, Pitched};
use crate::vector::{Float, LINE, MOVER_LANES, Mover, Vector, prefetch, with_float, with_vector};
use crate::view::DenseRows;
use crate::{DType, Element, SimdLevel, View};

/// The rows of queries that meet a key at once, and the keys or vectors that each meets.
const MOST_ROWS: usize = 4;
const ACROSS: usize = 2;

/// Whether the functions here take these keys or values.
pub(super) fn suits(matrix: &View) -> bool {
    matches!(matrix.dtype(), DType::F32 | DType::F16 | DType::BF16)
        && !matrix.is_empty()
        && matrix.strides()[1] == 1
        && matrix.shape()[1].is_multiple_of(ACROSS * MOVER_LANES)
}

/// Runs `$function::<V, T, N>` on each chunk of `$matrix` and each group of `N` among `$rows` rows. The
/// first group fetches the next chunk.
macro_rules! in_groups {
    ($level:expr, $rows:expr, $matrix:expr, $function:ident($($argument:expr),*)) => {
        assert!(suits($matrix));
        with_vector!($level, W => with_float!($matrix.dtype(), T => {
            type V = <W as Vector>::Mover;
            let matrix = DenseRows::<T>::new($matrix).expect("it was checked");
            let lead = CHUNK as isize * $matrix.strides()[0];
            // SAFETY: the level vouches for the instructions, and the rows are whole pairs of vectors.
            unsafe {
                W::enter(#[inline(always)] || for keys in cut(0..matrix.rows(), CHUNK) {
                    for group in cut(0..$rows, MOST_ROWS) {
                        let lead = if group.start == 0 { lead } else { 0 };
                        let chunk = Chunk { matrix, first: keys.start, len: keys.len(), lead };
                        match group.len() {
                            1 => $function::<V, T, 1>(chunk, group.start, $($argument),*),
                            2 => $function::<V, T, 2>(chunk, group.start, $($argument),*),
                            3 => $function::<V, T, 3>(chunk, group.start, $($argument),*),
                            _ => $function::<V, T, MOST_ROWS>(chunk, group.start, $($argument),*),
                        }
                    }
                });
            }
        }));
    };
}

/// As [`streamed::pair`](super::streamed::pair). Each row of scores has room for whole vectors.
pub(super) fn pair(level: SimdLevel, rows: usize, q: &[f32], k: &View, scores: &mut Pitched<f32>) {
    in_groups!(level, rows, k, pair_group(q, scores));
}

/// As [`streamed::mix`](super::streamed::mix).
pub(super) fn mix(
    level: SimdLevel,
    rows: usize,
    weights: &Pitched<f32>,
    v: &View,
    mixed: &mut Pitched<f32>,
) {
    in_groups!(level, rows, v, mix_group(weights, mixed));
}

#[derive(Clone, Copy)]
struct Chunk<'a, T> {
    matrix: DenseRows<'a, T>,
    first: usize,
    len: usize,
    /// The elements from a row to the one that is to be fetched meanwhile.
    lead: isize,
}

/// # Safety
/// The CPU must have `V`'s instructions, and the rows must be whole vectors.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn pair_group<V: Mover, T: Float + Element, const ROWS: usize>(
    Chunk { matrix, first, len, lead }: Chunk<T>,
    first_row: usize,
    q: &[f32],
    scores: &mut Pitched<f32>,
) {
    let size = matrix.columns();
    let q = q[first_row * size..][..ROWS * size].as_ptr();
    // SAFETY: every load is within a row of `q` or of the keys, and every store within a slice.
    unsafe {
        for keys in cut(first..first + len, V::LANES) {
            let mut products = [[V::splat(0.0); MOVER_LANES]; ROWS];
            for lane in (0..V::LANES).step_by(ACROSS) {
                // Past the end the last key is repeated.
                let keys: [_; ACROSS] =
                    from_fn(|at| matrix.row((keys.start + lane + at).min(keys.end - 1)).as_ptr());
                for line in 0..(size * size_of::<T>()).div_ceil(LINE) {
                    keys.iter().for_each(|key| {
                        prefetch(key.wrapping_offset(lead).wrapping_byte_add(line * LINE))
                    });
                }
                let mut sums = [[V::splat(0.0); ACROSS]; ROWS];
                for turn in 0..size / (2 * V::LANES) {
                    for column in [2 * turn * V::LANES, (2 * turn + 1) * V::LANES] {
                        for at in 0..ACROSS {
                            let key = T::load::<V>(keys[at].add(column));
                            for row in 0..ROWS {
                                sums[row][at] =
                                    V::load(q.add(row * size + column)).mul_add(key, sums[row][at]);
                            }
                        }
                    }
                }
                for row in 0..ROWS {
                    products[row][lane..lane + ACROSS].copy_from_slice(&sums[row]);
                }
            }
            for (row, mut products) in products.into_iter().enumerate() {
                V::transpose(&mut products);
                let mut sum = products[0];
                for lane in 1..V::LANES {
                    sum = sum.add(products[lane]);
                }
                sum.store(
                    scores.elements[(first_row + row) * scores.pitch + keys.start..][..V::LANES]
                        .as_mut_ptr(),
                );
            }
        }
    }
}

/// # Safety
/// The CPU must have `V`'s instructions, and the rows must be whole pairs of vectors.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn mix_group<V: Mover, T: Float + Element, const ROWS: usize>(
    Chunk { matrix, first, len, lead }: Chunk<T>,
    first_row: usize,
    weights: &Pitched<f32>,
    mixed: &mut Pitched<f32>,
) {
    let weights: [_; ROWS] =
        from_fn(|row| &weights.elements[(first_row + row) * weights.pitch + first..][..len]);
    // SAFETY: every load is within a row of the values, and every store within a slice.
    unsafe {
        for column in (0..matrix.columns()).step_by(ACROSS * V::LANES) {
            let mut sums = [[V::splat(0.0); ACROSS]; ROWS];
            for key in 0..len {
                let from = matrix.row(first + key).as_ptr().add(column);
                prefetch(from.wrapping_offset(lead));
                for at in 0..ACROSS {
                    let value = T::load::<V>(from.add(at * V::LANES));
                    for row in 0..ROWS {
                        sums[row][at] = V::splat(weights[row][key]).mul_add(value, sums[row][at]);
                    }
                }
            }
            for row in 0..ROWS {
                let to = &mut mixed.elements[(first_row + row) * mixed.pitch + column..]
                    [..ACROSS * V::LANES];
                for at in 0..ACROSS {
                    let to = to.as_mut_ptr().add(at * V::LANES);
                    V::load(to).add(sums[row][at]).store(to);
                }
            }
        }
    }
}
