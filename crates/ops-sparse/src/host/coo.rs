//! The coordinate form, through which the others convert.

use std::borrow::Cow;

use super::{Csc, Csr, Frame, HostMatrix, Value, filled};
use crate::Result;

/// A sparse matrix as a list of entries, each a row, a column and a block of values.
///
/// As in SciPy, indices count blocks from 0, a block's values are in row-major order, entries come
/// in any order, duplicates add up, and stored zeros are part of the pattern.
///
/// ```
/// let matrix = ops_sparse::Coo::new([2, 4], vec![1, 0, 1], vec![3, 0, 3], vec![1.0, 2.0, 4.0])?;
/// assert_eq!(matrix.to_dense()?, [2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 5.0]);
/// assert_eq!(matrix.to_csr()?.starts(), [0, 1, 2]);
/// assert_eq!(matrix.to_blocks([2, 2])?.columns(), [0, 1]);
/// # Ok::<(), ops_sparse::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Coo<T> {
    pub(super) frame: Frame,
    /// Rows, then columns.
    pub(super) indices: [Vec<u32>; 2],
    pub(super) values: Vec<T>,
}

impl<T: Value> Coo<T> {
    /// The matrix with one value at each row and column.
    pub fn new(
        shape: [usize; 2],
        rows: Vec<u32>,
        columns: Vec<u32>,
        values: Vec<T>,
    ) -> Result<Self> {
        Self::from_blocks(shape, [1, 1], rows, columns, values)
    }

    /// The matrix with a block of values at each row and column.
    pub fn from_blocks(
        shape: [usize; 2],
        block: [usize; 2],
        rows: Vec<u32>,
        columns: Vec<u32>,
        values: Vec<T>,
    ) -> Result<Self> {
        let frame = Frame::new(shape, block)?;
        if rows.len() != columns.len() {
            let (rows, columns) = (rows.len(), columns.len());
            return Err(frame.invalid(format!("it lists {rows} rows but {columns} columns")));
        }
        frame.check_values(rows.len(), values.len())?;
        frame.check_indices(0, &rows)?;
        frame.check_indices(1, &columns)?;
        Ok(Self { frame, indices: [rows, columns], values })
    }

    /// The matrix with these rows, columns and values.
    pub fn from_entries(
        shape: [usize; 2],
        entries: impl IntoIterator<Item = (u32, u32, T)>,
    ) -> Result<Self> {
        let (rows, columns, values) = entries.into_iter().collect();
        Self::new(shape, rows, columns, values)
    }

    /// The elements of a row-major matrix that are not zero.
    pub fn from_dense(shape: [usize; 2], dense: &[T]) -> Result<Self> {
        Frame::new(shape, [1, 1])?.check_values(shape[0] * shape[1], dense.len())?;
        let stored = dense.iter().enumerate().filter(|(_, value)| value.to_f64() != 0.0);
        let entry = |(at, &value)| ((at / shape[1]) as u32, (at % shape[1]) as u32, value);
        Self::from_entries(shape, stored.map(entry))
    }

    /// The numbers of rows and columns, in elements.
    pub fn shape(&self) -> [usize; 2] {
        self.frame.shape
    }

    /// The rows and columns in each block.
    pub fn block(&self) -> [usize; 2] {
        self.frame.block
    }

    /// Each entry's row.
    pub fn rows(&self) -> &[u32] {
        &self.indices[0]
    }

    /// Each entry's column.
    pub fn columns(&self) -> &[u32] {
        &self.indices[1]
    }

    /// Each entry's block of values.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The values, to be changed in place.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// The row, column and value of each stored element, in the order of the values.
    pub fn elements(&self) -> impl Iterator<Item = (usize, usize, T)> {
        let [height, width] = self.block();
        let corners = self.positions().map(move |[i, j]| (i as usize * height, j as usize * width));
        corners.zip(self.values.chunks(height * width)).flat_map(move |((top, left), block)| {
            let values = block.iter().enumerate();
            values.map(move |(at, &value)| (top + at / width, left + at % width, value))
        })
    }

    /// All the elements in row-major order.
    pub fn to_dense(&self) -> Result<Vec<T>> {
        let [rows, columns] = self.shape();
        let mut dense = filled("the elements", self.frame.shape, rows * columns, T::from_f64(0.0))?;
        for (row, column, value) in self.elements() {
            add(&mut dense[row * columns + column], value);
        }
        Ok(dense)
    }

    /// The same matrix in compressed rows, sorted and with duplicates summed.
    pub fn to_csr(&self) -> Result<Csr<T>> {
        Csr::compress(self)
    }

    /// The same matrix in compressed columns, sorted and with duplicates summed.
    pub fn to_csc(&self) -> Result<Csc<T>> {
        Csc::compress(self)
    }

    /// The same matrix in blocks of this shape, sorted by row and then column and with duplicates
    /// summed. A block is stored if any of its elements was, and zeros fill the rest of it.
    pub fn to_blocks(&self, block: [usize; 2]) -> Result<Self> {
        self.in_blocks(block).map(Cow::into_owned)
    }

    /// Quantises the matrix for a plan of `i8`. It gives the nearest whole numbers from -127 to 127, and for each
    /// row the [scale](crate::SparseOptions::scales) that they are multiples of. Every value must be finite.
    pub fn to_levels(&self) -> Result<(Coo<f32>, Vec<f32>)> {
        const TOP: f64 = i8::MAX as f64;
        let matrix = self.in_blocks([1, 1])?;
        let rows = matrix.rows().iter().map(|&row| row as usize);
        let entries = rows.zip(matrix.values().iter().map(|value| value.to_f64()));
        let mut largest = filled("the scales", self.shape(), self.shape()[0], f64::MIN_POSITIVE)?;
        for (row, value) in entries.clone() {
            if !((value / TOP) as f32).is_finite() {
                let problem = format!("row {row} holds {value}, which cannot be quantised");
                return Err(crate::Error::BadMatrix {
                    shape: self.shape(),
                    block: self.block(),
                    problem,
                });
            }
            largest[row] = largest[row].max(value.abs());
        }
        let levels =
            entries.map(|(row, value)| (value / largest[row] * TOP).round_ties_even() as f32);
        let (rows, columns) = (matrix.rows().to_vec(), matrix.columns().to_vec());
        let scales = largest.iter().map(|size| (size / TOP) as f32).collect();
        Ok((Coo::new(self.shape(), rows, columns, levels.collect())?, scales))
    }

    /// The transpose.
    pub fn transpose(&self) -> Self {
        let Frame { shape: [rows, columns], block: [height, width] } = self.frame;
        let values = self.values.chunks(height * width).flat_map(|block| {
            (0..block.len()).map(move |at| block[at % height * width + at / height])
        });
        Self {
            frame: Frame { shape: [columns, rows], block: [width, height] },
            indices: [self.columns().into(), self.rows().into()],
            values: values.collect(),
        }
    }

    pub(crate) fn positions(&self) -> impl Iterator<Item = [u32; 2]> {
        self.rows().iter().zip(self.columns()).map(|(&row, &column)| [row, column])
    }

    /// [`Self::to_blocks`], without a copy if the matrix is already in that form.
    pub(crate) fn in_blocks(&self, block: [usize; 2]) -> Result<Cow<'_, Self>> {
        let frame = Frame::new(self.shape(), block)?;
        if frame != self.frame {
            return self.reblocked(frame).map(Cow::Owned);
        }
        if self.positions().is_sorted_by(|a, b| a < b) {
            return Ok(Cow::Borrowed(self));
        }
        Ok(Cow::Owned(self.sorted_along(0)))
    }

    /// The entries in order of their index along `major` and then the other, with duplicates summed.
    pub(super) fn sorted_along(&self, major: usize) -> Self {
        let mut sorted =
            Self { frame: self.frame, indices: Default::default(), values: Vec::new() };
        let area = self.frame.area();
        let order = sorted_order(self.positions().map(|at| [at[major], at[1 - major]]));
        for same in order.chunk_by(|a, b| a.0 == b.0) {
            let (at, first) = same[0];
            sorted.indices[major].push(at[0]);
            sorted.indices[1 - major].push(at[1]);
            let start = sorted.values.len();
            sorted.values.extend(&self.values[first * area..][..area]);
            for &(_, entry) in &same[1..] {
                let duplicate = &self.values[entry * area..];
                sorted.values[start..].iter_mut().zip(duplicate).for_each(|(sum, &x)| add(sum, x));
            }
        }
        sorted
    }

    fn reblocked(&self, frame: Frame) -> Result<Self> {
        let [height, width] = frame.block;
        let place = |row: usize, column: usize| [(row / height) as u32, (column / width) as u32];
        let mut places = Vec::from_iter(self.elements().map(|(row, column, _)| place(row, column)));
        places.sort_unstable();
        places.dedup();
        let len = places.len().saturating_mul(frame.area());
        let mut values = filled("the blocks", frame.shape, len, T::from_f64(0.0))?;
        for (row, column, value) in self.elements() {
            let entry = places.partition_point(|&other| other < place(row, column));
            add(&mut values[(entry * height + row % height) * width + column % width], value);
        }
        let indices = [0, 1].map(|side| places.iter().map(|at| at[side]).collect());
        Ok(Self { frame, indices, values })
    }
}

impl<T: Value> HostMatrix for Coo<T> {
    type Value = T;

    fn as_coo(&self) -> Cow<'_, Self> {
        Cow::Borrowed(self)
    }
}

fn sorted_order(keys: impl Iterator<Item = [u32; 2]>) -> Vec<([u32; 2], usize)> {
    let mut order = Vec::from_iter(keys.zip(0..));
    order.sort_unstable_by_key(|&([high, low], entry)| {
        (u64::from(high) << 32 | u64::from(low), entry)
    });
    order
}

fn add<T: Value>(sum: &mut T, value: T) {
    *sum = T::from_f64(sum.to_f64() + value.to_f64());
}
