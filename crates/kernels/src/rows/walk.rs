//! The addresses of the runs of listed rows, with prefetching.

use std::marker::PhantomData;

use super::Rows;
use crate::vector::{LINE, prefetch};
use crate::{DType, Error, Layout, Result, View, ViewMut};

/// How far ahead rows are fetched, which covers the latency of memory.
const AHEAD_BYTES: usize = 2048;
/// How much of a run is fetched. By then the CPU has noticed the stream.
const FETCHED_BYTES: usize = 1024;

/// Two views, and pairs of their rows that are known to exist.
///
/// A row is cut into runs, each of neighbouring elements in both views.
pub(super) struct Walk<'a> {
    sides: [Side; 2],
    pairs: &'a [[u32; 2]],
    run: usize,
    /// The pairs between the one in use and the one being fetched.
    ahead: usize,
    views: PhantomData<ViewMut<'a>>,
}

struct Side {
    first: *mut u8,
    dtype: DType,
    rows: Layout,
    /// The starts of a row's runs.
    runs: Layout,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        source: View<'a>,
        mut destination: ViewMut<'a>,
        row_rank: usize,
        pairs: &'a [[u32; 2]],
        allows_zeros: bool,
    ) -> Result<Self> {
        let (from, to) = (*source.layout(), *destination.layout());
        let depth = |layout: &Layout| layout.shape().len().checked_sub(row_rank);
        let depths = depth(&from).zip(depth(&to));
        let Some((a, b)) = depths.filter(|&(a, b)| from.shape()[a..].iter().eq(&to.shape()[b..]))
        else {
            let (left, right) = (from.shape().into(), to.shape().into());
            return Err(Error::ShapeMismatch { kernel: "moving rows", left, right });
        };
        let (mut outer, mut run) = (row_rank, 1);
        while let Some(dim) = outer.checked_sub(1) {
            let size = from.shape()[a + dim];
            if size > 1 && [from.strides()[a + dim], to.strides()[b + dim]] != [run as isize; 2] {
                break;
            }
            (outer, run) = (dim, run * size);
        }
        let side = |first, dtype, layout: &Layout, depth: usize| -> Result<Side> {
            let (shape, strides, runs) = (layout.shape(), layout.strides(), depth..depth + outer);
            let rows = Layout::new(&shape[..depth], &strides[..depth])?;
            Ok(Side {
                first,
                dtype,
                rows,
                runs: Layout::new(&shape[runs.clone()], &strides[runs])?,
            })
        };
        let sides = [
            side(source.as_ptr().cast_mut(), source.dtype(), &from, a)?,
            side(destination.as_mut_ptr(), destination.dtype(), &to, b)?,
        ];
        // Adding one in 32 bits takes the row of zeros to the bottom.
        let source_end = |row: u32| match allows_zeros {
            true => u64::from(row.wrapping_add(1)),
            false => u64::from(row) + 1,
        };
        const { assert!(Rows::ZEROS.wrapping_add(1) == 0) };
        let ends = pairs.iter().fold([0, 0], |[a, b], &[from, to]| {
            [source_end(from).max(a), (u64::from(to) + 1).max(b)]
        });
        for (side, end) in sides.iter().zip(ends) {
            if end > side.rows.len() as u64 {
                let (shape, start) = (vec![side.rows.len()], (end - 1) as usize);
                return Err(Error::OutOfRange {
                    shape,
                    dim: 0,
                    start,
                    end: start.saturating_add(1),
                });
            }
        }
        let ahead = (AHEAD_BYTES / (run * source.dtype().size()).max(1)).clamp(2, 16);
        let pairs = if run == 0 { &[] } else { pairs };
        Ok(Self { sides, pairs, run, ahead, views: PhantomData })
    }

    /// The elements in a run. If there are pairs, that is at least one.
    pub(super) fn run(&self) -> usize {
        self.run
    }

    pub(super) fn pairs(&self) -> &'a [[u32; 2]] {
        self.pairs
    }

    pub(super) fn types(&self) -> [DType; 2] {
        [self.sides[0].dtype, self.sides[1].dtype]
    }

    #[inline(always)]
    pub(super) fn strips(&self) -> impl Iterator<Item = Strip<'_>> {
        let [from, to] = &self.sides;
        from.runs.offsets().zip(to.runs.offsets()).map(|(a, b)| Strip {
            columns: [Column::new(from, a, self.run), Column::new(to, b, self.run)],
            pairs: self.pairs,
            ahead: self.ahead,
        })
    }
}

/// The same run of every row of both views.
pub(super) struct Strip<'a> {
    columns: [Column<'a>; 2],
    pairs: &'a [[u32; 2]],
    ahead: usize,
}

impl Strip<'_> {
    /// The starts of a pair's two runs. It also prefetches a later pair's.
    #[inline(always)]
    pub(super) fn visit(&self, pair: usize) -> (*const u8, *mut u8) {
        if let Some(&[from, to]) = self.pairs.get(pair + self.ahead) {
            self.columns[0].fetch(from);
            self.columns[1].fetch(to);
        }
        self.addresses(pair)
    }

    /// The starts of a pair's two runs. That of a row of zeros means nothing.
    #[inline(always)]
    pub(super) fn addresses(&self, pair: usize) -> (*const u8, *mut u8) {
        let [from, to] = self.pairs[pair];
        (self.columns[0].address(from), self.columns[1].address(to))
    }
}

/// The same run of every row of one view.
struct Column<'a> {
    first: *mut u8,
    /// The bytes between rows, unless several dimensions count them.
    step: Option<isize>,
    rows: &'a Layout,
    size: isize,
    fetched: usize,
}

impl<'a> Column<'a> {
    #[inline(always)]
    fn new(side: &'a Side, offset: isize, run: usize) -> Self {
        let size = side.dtype.size() as isize;
        let step =
            if let [stride] = side.rows.strides() { Some(stride.wrapping_mul(size)) } else { None };
        let (first, rows) = (side.first.wrapping_offset(offset.wrapping_mul(size)), &side.rows);
        Self {
            first,
            step,
            rows,
            size,
            fetched: run.saturating_mul(size as usize).min(FETCHED_BYTES),
        }
    }

    #[inline(always)]
    fn address(&self, row: u32) -> *mut u8 {
        self.first.wrapping_offset(match self.step {
            Some(step) => step.wrapping_mul(row as isize),
            None => offset_of(self.rows, row as usize).wrapping_mul(self.size),
        })
    }

    #[inline(always)]
    fn fetch(&self, row: u32) {
        let (start, mut at) = (self.address(row), 0);
        while at < self.fetched {
            prefetch(start.wrapping_add(at));
            at += LINE;
        }
    }
}

fn offset_of(rows: &Layout, mut row: usize) -> isize {
    let dims = rows.shape().iter().zip(rows.strides()).rev();
    dims.fold(0, |offset, (&size, &stride)| {
        let digit = row % size.max(1);
        row /= size.max(1);
        offset + digit as isize * stride
    })
}
