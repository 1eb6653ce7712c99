//! Moving a patch between strided memory and a register.

use rten_simd::{Isa, SimdOp};

use crate::{DType, Layout, SimdLevel, View, ViewMut};

/// Rows of elements, with strides in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Grid {
    pub first: *mut u8,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl Grid {
    /// Rows of `cols` elements with nothing between them.
    #[inline]
    pub(super) fn packed(first: *mut u8, cols: usize, size: usize) -> Self {
        Self { first, row_stride: (cols * size) as isize, col_stride: size as isize }
    }

    /// The address of an element.
    #[inline(always)]
    pub(super) fn at(&self, row: usize, col: usize) -> *mut u8 {
        self.first.wrapping_offset(row as isize * self.row_stride + col as isize * self.col_stride)
    }
}

/// Copies `rows` by `cols` elements of `size` bytes.
///
/// # Safety
/// Those of `from` must be readable and those of `to` writable, and none may be in both.
pub(super) unsafe fn transfer(
    level: SimdLevel,
    from: Grid,
    to: Grid,
    (rows, cols): (usize, usize),
    size: usize,
) {
    level.dispatch(Transfer { from, to, rows, cols, size });
}

/// Like [`transfer`], through [`crate::copy`], which is slower to start but transposes in registers.
///
/// # Safety
/// As for [`transfer`], and the elements must be aligned.
pub(super) unsafe fn transpose(
    level: SimdLevel,
    from: Grid,
    to: Grid,
    (rows, cols): (usize, usize),
    size: usize,
) {
    let log_size = size.trailing_zeros();
    let dtype = [DType::U8, DType::U16, DType::U32, DType::U64][log_size as usize];
    let layout = |grid: Grid| {
        let strides = [grid.row_stride >> log_size, grid.col_stride >> log_size];
        Layout::new(&[rows, cols], &strides).expect("a patch lies within memory")
    };
    // SAFETY: by this function's contract.
    let (source, destination) = unsafe {
        (
            View::from_raw(from.first, dtype, layout(from)),
            ViewMut::from_raw(to.first, dtype, layout(to)),
        )
    };
    crate::copy(level, source, destination).expect("the views have one type and shape");
}

/// Sets `rows` by `cols` elements of `size` bytes to the one that `pattern` repeats.
///
/// # Safety
/// Those of `to` must be writable.
#[inline]
pub(super) unsafe fn fill(
    level: SimdLevel,
    mut pattern: [u8; 8],
    to: Grid,
    (rows, cols): (usize, usize),
    size: usize,
) {
    /// From here on the C library knows better ways to store than a loop.
    const MEMSET_BYTES: usize = 2048;
    if to.col_stride == size as isize && cols * size >= MEMSET_BYTES && pattern == [pattern[0]; 8] {
        // SAFETY: each row is a run of writable elements.
        (0..rows).for_each(|row| unsafe { to.at(row, 0).write_bytes(pattern[0], cols * size) });
    } else {
        let from = Grid { first: pattern.as_mut_ptr(), row_stride: 0, col_stride: 0 };
        // SAFETY: every element of `from` is the start of `pattern`, a local.
        unsafe { transfer(level, from, to, (rows, cols), size) };
    }
}

struct Transfer {
    from: Grid,
    to: Grid,
    rows: usize,
    cols: usize,
    size: usize,
}

impl SimdOp for Transfer {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        let size = self.size as isize;
        let are_runs = self.from.col_stride == size && self.to.col_stride == size;
        // SAFETY: only `transfer` makes a `Transfer`, and its caller vouches for the elements.
        unsafe {
            match (are_runs, self.cols * self.size, self.size) {
                (true, 32.., _) => self.runs::<32>(),
                (true, 16.., _) => self.runs::<16>(),
                (true, 8.., _) => self.runs::<8>(),
                (_, _, 1) => self.elements::<u8, 32>(),
                (_, _, 2) => self.elements::<u16, 16>(),
                (_, _, 4) => self.elements::<u32, 8>(),
                _ => self.elements::<u64, 4>(),
            }
        }
    }
}

impl Transfer {
    /// Copies rows in pieces of `N` bytes, of which the last may overlap the one before.
    ///
    /// # Safety
    /// As for [`transfer`], and each row must be a run of at least `N` bytes on both sides.
    #[inline(always)]
    unsafe fn runs<const N: usize>(&self) {
        let last = self.cols * self.size - N;
        for row in 0..self.rows {
            let (from, to) = (self.from.at(row, 0), self.to.at(row, 0));
            // SAFETY: no piece starts after `last`, so each ends within the row.
            let copy = |at| unsafe { *to.add(at).cast::<[u8; N]>() = *from.add(at).cast() };
            let mut at = 0;
            while at < last {
                copy(at);
                at += N;
            }
            copy(last);
        }
    }

    /// Copies one element at a time, or `N` at a time where a row repeats one.
    ///
    /// # Safety
    /// As for [`transfer`], and `T` must have the elements' size.
    #[inline(always)]
    unsafe fn elements<T: Copy, const N: usize>(&self) {
        let Self { from, to, rows, cols, .. } = *self;
        let repeats = from.col_stride == 0 && to.col_stride == size_of::<T>() as isize && cols >= N;
        for row in 0..rows {
            // SAFETY: every access is to columns below `cols` of this row.
            unsafe {
                if repeats {
                    let piece = [from.at(row, 0).cast::<T>().read_unaligned(); N];
                    let run = to.at(row, 0).cast::<T>();
                    for at in 0..cols / N {
                        run.add(at * N).cast::<[T; N]>().write(piece);
                    }
                    run.add(cols - N).cast::<[T; N]>().write(piece);
                } else {
                    for col in 0..cols {
                        *to.at(row, col).cast() = from.at(row, col).cast::<T>().read_unaligned();
                    }
                }
            }
        }
    }
}
