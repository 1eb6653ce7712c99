//! Gathering and scattering rows that a list names.

mod combine;
mod stream;
mod walk;

use walk::Walk;

use crate::{DType, Error, Result, Scalar, SimdLevel, View, ViewMut};

/// How [`Rows::combine`] joins an old value with a new one. Integers wrap, and NaN spreads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowOp {
    /// The old value plus this scale times the new one.
    Add(Scalar),
    /// The product.
    Mul,
    /// The greater.
    Max,
    /// The lesser.
    Min,
}

/// Moves rows from one view to another, for each `[source row, destination row]` of a list in turn.
///
/// The leading dimensions of a view count its rows, in row-major order. The rest are the shape of a
/// row, which is the same in both views.
///
/// ```
/// use kernels::internal::Rows;
/// use kernels::{SimdLevel, View, ViewMut};
///
/// let (table, mut picked) = ([1, 2, 3, 4, 5, 6], [9; 4]);
/// let (source, destination) = (View::new(&table, &[3, 2])?, ViewMut::new(&mut picked, &[2, 2])?);
/// Rows::new(SimdLevel::detect(), 1).copy(source, destination, &[[2, 0], [Rows::ZEROS, 1]])?;
/// assert_eq!(picked, [5, 6, 0, 0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    level: SimdLevel,
    row_rank: usize,
    streams: bool,
}

impl Rows {
    /// As a source row of [`copy`](Self::copy), a row of zeros.
    pub const ZEROS: u32 = u32::MAX;

    /// The kernel for rows that are the last `row_rank` dimensions.
    pub fn new(level: SimdLevel, row_rank: usize) -> Self {
        Self { level, row_rank, streams: false }
    }

    /// Whether [`copy`](Self::copy) may write past the caches, which saves reading the destination
    /// first. That is faster if the whole result is too large to stay in them.
    #[must_use]
    pub fn streaming(self, streams: bool) -> Self {
        Self { streams, ..self }
    }

    /// Copies the rows bit for bit.
    ///
    /// # Errors
    /// The types or the shapes of the rows differ, or a row does not exist. Nothing is written.
    pub fn copy(
        &self,
        source: View<'_>,
        destination: ViewMut<'_>,
        pairs: &[[u32; 2]],
    ) -> Result<()> {
        if source.dtype() != destination.dtype() {
            let (expected, found) = (source.dtype(), destination.dtype());
            return Err(Error::TypeMismatch { kernel: "copying rows", expected, found });
        }
        let size = source.dtype().size();
        let walk = Walk::new(source, destination, self.row_rank, pairs, true)?;
        match walk.run() * size {
            1 => copy_runs(&walk, 1),
            2 => copy_runs(&walk, 2),
            4 => copy_runs(&walk, 4),
            8 => copy_runs(&walk, 8),
            16 => copy_runs(&walk, 16),
            32 => copy_runs(&walk, 32),
            bytes if self.streams && stream::suits(bytes) => {
                self.level.dispatch(stream::StreamRuns { walk: &walk, bytes })
            }
            bytes => copy_runs(&walk, bytes),
        }
        Ok(())
    }

    /// Joins each source row into its destination row.
    ///
    /// The views have one type of number, or one has `f32` and the other 16-bit floats. Those are
    /// computed in `f32`, and a row is rounded once for all neighbouring pairs that end in it.
    ///
    /// # Errors
    /// As for [`copy`](Self::copy).
    pub fn combine(
        &self,
        op: RowOp,
        source: View<'_>,
        destination: ViewMut<'_>,
        pairs: &[[u32; 2]],
    ) -> Result<()> {
        use DType::{BF16, Bool, F16, F32};
        let (kernel, types) = ("combining rows", (source.dtype(), destination.dtype()));
        match types {
            (dtype, _) if dtype == Bool || dtype.is_stored_only() => {
                return Err(Error::UnsupportedType { kernel, dtype });
            }
            (F16 | BF16, F32) | (F32, F16 | BF16) => {}
            (expected, found) if expected != found => {
                return Err(Error::TypeMismatch { kernel, expected, found });
            }
            _ => {}
        }
        let walk = Walk::new(source, destination, self.row_rank, pairs, false)?;
        combine::run(self.level, op, &walk);
        Ok(())
    }
}

/// Copies runs of `bytes`. Where that is a constant, each is a few moves.
#[inline(always)]
fn copy_runs(walk: &Walk<'_>, bytes: usize) {
    for strip in walk.strips() {
        for (pair, &[from, _]) in walk.pairs().iter().enumerate() {
            let (source, destination) = strip.visit(pair);
            // SAFETY: a run is `bytes` of each view, and they cannot overlap since one is exclusive.
            unsafe {
                match from {
                    Rows::ZEROS => destination.write_bytes(0, bytes),
                    _ => destination.copy_from_nonoverlapping(source, bytes),
                }
            }
        }
    }
}
