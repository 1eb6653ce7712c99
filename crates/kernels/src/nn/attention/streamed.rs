//! The two products of a few rows with many keys or values, which go at the speed of memory.
//!
//! [`Gemm`](crate::Gemm) would wait for each row: one head's rows of a cache have gaps between them,
//! which hardware prefetchers follow poorly. Here the work on one chunk of rows fetches the next.

use std::ops::Range;

use super::blocks::cut;
use super::in_place;
use crate::nn::arithmetic::{Arithmetic, Real, for_vectors};
use crate::nn::staging::Stager;
use crate::view::DenseRows;
use crate::{Result, View};

/// The keys or values in a chunk. Two chunks stay within the first-level cache.
pub(super) const CHUNK: usize = 32;

/// Calls `$function::<_, N>` for each group of `N` among `$rows` rows, with the group's first row
/// as its last argument. The sums of four rows fill half the registers.
macro_rules! in_groups {
    ($rows:expr, $function:ident($($argument:expr),*)) => {
        for group in cut(0..$rows, 4) {
            match group.len() {
                1 => $function::<_, 1>($($argument,)* group.start),
                2 => $function::<_, 2>($($argument,)* group.start),
                3 => $function::<_, 3>($($argument,)* group.start),
                _ => $function::<_, 4>($($argument,)* group.start),
            }
        }
    };
}

/// Rows in scratch that start `pitch` elements apart.
pub(super) struct Pitched<'a, S> {
    pub(super) elements: &'a mut [S],
    pub(super) pitch: usize,
}

impl<S: Real> Pitched<'_, S> {
    /// They must be of `f32`.
    fn floats(&mut self) -> Pitched<'_, f32> {
        Pitched { elements: bytemuck::cast_slice_mut(self.elements), pitch: self.pitch }
    }
}

/// Brings rows of any float type and strides into the type of the arithmetic.
pub(super) struct RowReader<'a, S> {
    pub(super) stager: Stager<'a>,
    pub(super) buffer: &'a mut [S],
}

impl<S: Real> RowReader<'_, S> {
    /// The rows of `matrix`: where they lie if possible, and otherwise a copy.
    #[inline(always)]
    pub(super) fn read<'s>(&'s mut self, matrix: View<'s>) -> Result<DenseRows<'s, S>> {
        if let Some(rows) = DenseRows::new(&matrix) {
            return Ok(rows);
        }
        self.stager.read(matrix, self.buffer, matrix.shape()[1])?;
        let copy = View::new(self.buffer, matrix.shape())?;
        Ok(DenseRows::new(&copy).expect("the copy is dense"))
    }
}

/// Rows that will be needed next.
#[derive(Clone, Copy)]
struct Upcoming {
    first: *const u8,
    /// In bytes, from row to row and from element to element.
    strides: [isize; 2],
    shape: [usize; 2],
}

impl Upcoming {
    /// The rows of `matrix` from `start` on.
    #[inline(always)]
    fn new(matrix: &View, start: usize) -> Self {
        let size = matrix.dtype().size() as isize;
        let strides = [0, 1].map(|dim| matrix.strides()[dim].wrapping_mul(size));
        let first = matrix.as_ptr().wrapping_offset(strides[0].wrapping_mul(start as isize));
        Self { first, strides, shape: [matrix.shape()[0] - start, matrix.shape()[1]] }
    }

    /// Asks for the vector at `column` of a row, if there is such a row.
    #[inline(always)]
    fn fetch<A: Arithmetic>(&self, a: A, row: usize, column: usize) {
        if row < self.shape[0] {
            let down = self.strides[0].wrapping_mul(row as isize);
            let across = self.strides[1].wrapping_mul(column as isize);
            a.prefetch(self.first.wrapping_offset(down.wrapping_add(across)).cast());
        }
    }

    #[inline(always)]
    fn fetch_row<A: Arithmetic>(&self, a: A, row: usize) {
        for vector in 0..self.shape[1].div_ceil(A::LEN) {
            self.fetch(a, row, vector * A::LEN);
        }
    }
}

/// Sets each of `rows` rows of `scores` to the products of that row of `q` with every key. It ends
/// by fetching the first of the values `v`.
#[inline(always)]
pub(super) fn pair<A: Arithmetic>(
    a: A,
    rows: usize,
    q: &[A::Scalar],
    [k, v]: [&View; 2],
    scores: &mut Pitched<A::Scalar>,
    reader: &mut RowReader<A::Scalar>,
) -> Result<()> {
    let (count, first) = (k.shape()[0], Upcoming::new(k, 0));
    for key in 0..CHUNK {
        first.fetch_row(a, key);
    }
    if in_place::suits(k) {
        in_place::pair(reader.stager.level, rows, bytemuck::cast_slice(q), k, &mut scores.floats());
        let values = Upcoming::new(v, 0);
        for key in 0..CHUNK {
            values.fetch_row(a, key);
        }
        return Ok(());
    }
    for keys in cut(0..count, CHUNK) {
        let next = if keys.end < count { Upcoming::new(k, keys.end) } else { Upcoming::new(v, 0) };
        let chunk = reader.read(k.slice(0, keys.clone())?)?;
        in_groups!(rows, pair_group(a, q, chunk, next, scores, keys.start));
    }
    Ok(())
}

#[inline(always)]
fn pair_group<A: Arithmetic, const ROWS: usize>(
    a: A,
    q: &[A::Scalar],
    chunk: DenseRows<A::Scalar>,
    next: Upcoming,
    scores: &mut Pitched<A::Scalar>,
    first_key: usize,
    first_row: usize,
) {
    let size = chunk.columns();
    let q: [_; ROWS] = std::array::from_fn(|row| &q[(first_row + row) * size..][..size]);
    for index in 0..chunk.rows() {
        if first_row == 0 {
            next.fetch_row(a, index);
        }
        let (key, mut sums) = (chunk.row(index), [a.splat(0.0); ROWS]);
        for_vectors!(A, size, |at| {
            let key = a.load(&key[at.clone()]);
            for (sum, q) in sums.iter_mut().zip(q) {
                *sum = a.mul_add(a.load(&q[at.clone()]), key, *sum);
            }
        });
        for (row, sum) in sums.into_iter().enumerate() {
            let at = (first_row + row) * scores.pitch + first_key + index;
            scores.elements[at] = A::Scalar::from_f64(a.sum(sum));
        }
    }
}

/// Adds to each of `rows` rows of `mixed` the values `v`, as that row of `weights` mixes them.
#[inline(always)]
pub(super) fn mix<A: Arithmetic>(
    a: A,
    rows: usize,
    weights: &mut Pitched<A::Scalar>,
    v: &View,
    mixed: &mut Pitched<A::Scalar>,
    reader: &mut RowReader<A::Scalar>,
) -> Result<()> {
    if in_place::suits(v) {
        in_place::mix(reader.stager.level, rows, &weights.floats(), v, &mut mixed.floats());
        return Ok(());
    }
    for keys in cut(0..v.shape()[0], CHUNK) {
        let (chunk, next) = (reader.read(v.slice(0, keys.clone())?)?, Upcoming::new(v, keys.end));
        in_groups!(rows, mix_group(a, weights, chunk, next, mixed, &keys));
    }
    Ok(())
}

#[inline(always)]
fn mix_group<A: Arithmetic, const ROWS: usize>(
    a: A,
    weights: &Pitched<A::Scalar>,
    chunk: DenseRows<A::Scalar>,
    next: Upcoming,
    mixed: &mut Pitched<A::Scalar>,
    keys: &Range<usize>,
    first_row: usize,
) {
    let weights: [_; ROWS] = std::array::from_fn(|row| {
        &weights.elements[(first_row + row) * weights.pitch + keys.start..][..chunk.rows()]
    });
    for_vectors!(A, chunk.columns(), |at| {
        let mut sums = [a.splat(0.0); ROWS];
        for index in 0..chunk.rows() {
            if first_row == 0 {
                next.fetch(a, index, at.start);
            }
            let value = a.load(&chunk.row(index)[at.clone()]);
            for (sum, weights) in sums.iter_mut().zip(weights) {
                *sum = a.mul_add(a.splat(weights[index].into()), value, *sum);
            }
        }
        for (row, sum) in sums.into_iter().enumerate() {
            let to = &mut mixed.elements[(first_row + row) * mixed.pitch..][at.clone()];
            a.store(a.load(to) + sum, to);
        }
    });
}
