//! Reading strided elements of any type as rows of a wide type, and writing results back.

use std::marker::PhantomData;
use std::slice;

use super::vectorised;
use crate::math::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::{Bool, DType, Element, SimdLevel, bf16, f16};

/// The most elements in a block that has to be gathered.
pub(super) const CAPACITY: usize = 2048;

/// Rows of a view's elements, with strides in elements.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub first: *const u8,
    pub dtype: DType,
    pub rows: usize,
    pub cols: usize,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl Grid {
    /// One row, which starts `offset` elements from `base`.
    #[inline]
    pub(super) fn line(
        base: *const u8,
        dtype: DType,
        offset: isize,
        len: usize,
        stride: isize,
    ) -> Self {
        let first = base.wrapping_offset(offset * dtype.size() as isize);
        Self { first, dtype, rows: 1, cols: len, row_stride: 0, col_stride: stride }
    }

    /// `rows` of this row, `row_stride` apart.
    #[inline]
    pub(super) fn stacked(self, rows: usize, row_stride: isize) -> Self {
        Self { rows, row_stride, ..self }
    }
}

/// A type in which elements of several types are read: floats as a float that is no narrower,
/// signed integers as `i64`, and the rest as `u64`.
pub(super) trait Wide: Element + PartialOrd + Default {
    /// Converts the grid's elements into `to`, row after row.
    ///
    /// # Safety
    /// They must be readable, and `to` must have one element for each.
    unsafe fn gather(level: SimdLevel, from: Grid, to: &mut [Self]);
}

/// A wide type from which results are stored.
pub(super) trait Total: Wide {
    /// Converts `values` into the one row of `to`.
    ///
    /// # Safety
    /// It must be writable, and have one element for each value.
    unsafe fn store(level: SimdLevel, values: &[Self], to: Grid);
    /// The sum, wrapping for integers.
    fn plus(self, other: Self) -> Self;
    /// The product, for which an integer type is given only 1.
    fn scaled(self, scale: f64) -> Self;
}

/// Contiguous rows of `S`.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, S> {
    first: *const S,
    pub rows: usize,
    pub cols: usize,
    stride: isize,
    borrow: PhantomData<&'a [S]>,
}

impl<'a, S> Block<'a, S> {
    #[inline(always)]
    pub(super) fn row(self, row: usize) -> &'a [S] {
        assert!(row < self.rows);
        // SAFETY: `Loader::load` made the block from readable rows.
        unsafe { slice::from_raw_parts(self.first.offset(row as isize * self.stride), self.cols) }
    }
}

/// Makes blocks, in place where it can. Its buffer costs nothing until it is needed.
pub(super) struct Loader<S> {
    level: SimdLevel,
    buffer: Option<[S; CAPACITY]>,
}

impl<S: Wide> Loader<S> {
    #[inline(always)]
    pub(super) fn new(level: SimdLevel) -> Self {
        Self { level, buffer: None }
    }

    /// Whether rows of this type and stride are used where they lie, so that any size will do.
    #[inline]
    pub(super) fn is_direct(dtype: DType, col_stride: isize) -> bool {
        dtype == S::DTYPE && col_stride == 1
    }

    /// # Safety
    /// The grid must stay readable while the block is used.
    #[inline]
    pub(super) unsafe fn load(&mut self, grid: Grid) -> Block<'_, S> {
        let Grid { rows, cols, .. } = grid;
        let (first, stride) = if Self::is_direct(grid.dtype, grid.col_stride) {
            (grid.first.cast(), grid.row_stride)
        } else {
            let buffer = self.buffer.get_or_insert_with(|| [S::default(); CAPACITY]);
            let buffer = &mut buffer[..rows * cols];
            // SAFETY: the grid is readable, and the buffer has been cut to its size.
            unsafe { S::gather(self.level, grid, buffer) };
            (buffer.as_ptr(), cols as isize)
        };
        Block { first, rows, cols, stride, borrow: PhantomData }
    }
}

/// # Safety
/// As for [`Wide::gather`], with elements of type `T`.
unsafe fn gather_as<T: Copy, S>(from: Grid, to: &mut [S], convert: impl Fn(T) -> S) {
    let Grid { rows, cols, row_stride, col_stride, .. } = from;
    // SAFETY: it is called only for the grid's rows and columns.
    let read = |row: usize, col: usize, col_stride: isize| unsafe {
        convert(
            *from.first.cast::<T>().offset(row as isize * row_stride + col as isize * col_stride),
        )
    };
    if col_stride != 1 && rows >= 8 && row_stride.unsigned_abs() < col_stride.unsigned_abs() {
        // Follow memory, so that each cache line is visited once.
        for col in 0..cols {
            (0..rows).for_each(|row| to[row * cols + col] = read(row, col, col_stride));
        }
        return;
    }
    for (row, to) in to.chunks_exact_mut(cols).enumerate() {
        let to = to.iter_mut().enumerate();
        match col_stride {
            1 => to.for_each(|(col, to)| *to = read(row, col, 1)),
            _ => to.for_each(|(col, to)| *to = read(row, col, col_stride)),
        }
    }
}

/// # Safety
/// As for [`Wide::gather`], with elements of type `T`.
unsafe fn gather_halves<T: Element>(
    level: SimdLevel,
    from: Grid,
    to: &mut [f32],
    widen: fn(SimdLevel, &[T], &mut [f32]),
) {
    let first = from.first.cast::<T>();
    let is_one_run = from.rows == 1 || from.row_stride == from.cols as isize;
    // SAFETY: each slice is one row of the grid, or all of it where its rows follow each other.
    unsafe {
        if from.col_stride == 1 && is_one_run {
            widen(level, slice::from_raw_parts(first, to.len()), to);
        } else if from.col_stride == 1 && from.cols >= 32 {
            for (row, to) in to.chunks_exact_mut(from.cols).enumerate() {
                let start = first.offset(row as isize * from.row_stride);
                widen(level, slice::from_raw_parts(start, from.cols), to);
            }
        } else {
            let packed = &mut [T::zeroed(); CAPACITY][..to.len()];
            gather_as(from, packed, |x: T| x);
            widen(level, packed, to);
        }
    }
}

/// # Safety
/// As for [`Total::store`], with elements of type `T`.
#[inline(always)]
unsafe fn store_as<S: Copy, T>(values: &[S], to: Grid, convert: impl Fn(S) -> T) {
    // SAFETY: it is called only for the row's columns.
    let write = |at: isize, value: S| unsafe {
        to.first.cast::<T>().cast_mut().offset(at).write(convert(value));
    };
    let values = values.iter().enumerate();
    match to.col_stride {
        1 => values.for_each(|(col, &value)| write(col as isize, value)),
        stride => values.for_each(|(col, &value)| write(col as isize * stride, value)),
    }
}

/// Rounds to `f32` and then to `T`, as a sum kept in `f32` would be.
///
/// # Safety
/// As for [`Total::store`], with elements of type `T`.
unsafe fn store_halves<T: Element>(
    level: SimdLevel,
    values: &[f64],
    to: Grid,
    narrow: fn(SimdLevel, &[f32], &mut [T]),
) {
    const PIECE: usize = 128;
    let (mut floats, mut halves) = ([0.0; PIECE], [T::zeroed(); PIECE]);
    for (index, values) in values.chunks(PIECE).enumerate() {
        floats.iter_mut().zip(values).for_each(|(to, &value)| *to = value as f32);
        narrow(level, &floats[..values.len()], &mut halves);
        let offset = (index * PIECE) as isize * to.col_stride;
        let piece = Grid::line(to.first, to.dtype, offset, values.len(), to.col_stride);
        // SAFETY: the piece is part of the row.
        unsafe { store_as(&halves[..values.len()], piece, |half| half) };
    }
}

impl Wide for f32 {
    unsafe fn gather(level: SimdLevel, from: Grid, to: &mut [f32]) {
        // SAFETY: each arm reads the grid's own type.
        unsafe {
            match from.dtype {
                DType::F16 => gather_halves(level, from, to, widen_f16),
                DType::BF16 => gather_halves(level, from, to, widen_bf16),
                DType::F32 => gather_as(from, to, |x: f32| x),
                other => unreachable!("{other} is not read as f32"),
            }
        }
    }
}

impl Wide for f64 {
    unsafe fn gather(_: SimdLevel, from: Grid, to: &mut [f64]) {
        // SAFETY: each arm reads the grid's own type.
        unsafe {
            match from.dtype {
                DType::F16 => gather_as(from, to, |x: f16| x.to_f32().into()),
                DType::BF16 => gather_as(from, to, |x: bf16| x.to_f32().into()),
                DType::F32 => gather_as(from, to, |x: f32| x.into()),
                DType::F64 => gather_as(from, to, |x: f64| x),
                other => unreachable!("{other} is not read as f64"),
            }
        }
    }
}

impl Total for f64 {
    unsafe fn store(level: SimdLevel, values: &[f64], to: Grid) {
        // SAFETY: each arm writes the grid's own type.
        unsafe {
            match to.dtype {
                DType::F16 => store_halves(level, values, to, narrow_f16),
                DType::BF16 => store_halves(level, values, to, narrow_bf16),
                DType::F32 => vectorised::<f32, _>(
                    level,
                    #[inline(always)]
                    || store_as(values, to, |x| x as f32),
                ),
                DType::F64 => store_as(values, to, |x| x),
                other => unreachable!("{other} is not stored from f64"),
            }
        }
    }

    #[inline(always)]
    fn plus(self, other: f64) -> f64 {
        self + other
    }

    #[inline(always)]
    fn scaled(self, scale: f64) -> f64 {
        self * scale
    }
}

impl Wide for u64 {
    unsafe fn gather(_: SimdLevel, from: Grid, to: &mut [u64]) {
        // SAFETY: each arm reads the grid's own type, or one of its size.
        unsafe {
            match from.dtype {
                DType::Bool => gather_as(from, to, |x: Bool| x.get().into()),
                DType::I8 => gather_as(from, to, |x: i8| x as u64),
                DType::U8 => gather_as(from, to, |x: u8| x.into()),
                DType::I16 => gather_as(from, to, |x: i16| x as u64),
                DType::U16 => gather_as(from, to, |x: u16| x.into()),
                DType::I32 => gather_as(from, to, |x: i32| x as u64),
                DType::U32 => gather_as(from, to, |x: u32| x.into()),
                DType::I64 | DType::U64 => gather_as(from, to, |x: u64| x),
                other => unreachable!("{other} is not read as an integer"),
            }
        }
    }
}

impl Wide for i64 {
    unsafe fn gather(level: SimdLevel, from: Grid, to: &mut [i64]) {
        // SAFETY: the contract is the same.
        unsafe { u64::gather(level, from, bytemuck::cast_slice_mut(to)) }
    }
}

impl Total for u64 {
    unsafe fn store(_: SimdLevel, values: &[u64], to: Grid) {
        // SAFETY: each arm writes a type of the grid's size.
        unsafe {
            match (to.dtype, to.dtype.size()) {
                (DType::Bool, _) => store_as(values, to, |x| Bool::from(x != 0)),
                (_, 1) => store_as(values, to, |x| x as u8),
                (_, 2) => store_as(values, to, |x| x as u16),
                (_, 4) => store_as(values, to, |x| x as u32),
                _ => store_as(values, to, |x| x),
            }
        }
    }

    #[inline(always)]
    fn plus(self, other: u64) -> u64 {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn scaled(self, _: f64) -> u64 {
        self
    }
}
