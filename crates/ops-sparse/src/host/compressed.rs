//! Compressed rows and compressed columns, which differ only in the side that is compressed.

use std::borrow::Cow;

use super::{Coo, Frame, HostMatrix, Value, filled};
use crate::Result;

#[derive(Clone, Debug, PartialEq)]
struct Compressed<T> {
    frame: Frame,
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<T>,
}

impl<T: Value> Compressed<T> {
    fn checked(self, major: usize) -> Result<Self> {
        let Self { frame, starts, indices, values } = &self;
        let (needed, entries) = (frame.blocks(major) + 1, indices.len());
        if starts.len() != needed {
            return Err(frame.invalid(format!("it needs {needed} starts, not {}", starts.len())));
        }
        if starts[0] != 0 || starts[needed - 1] != entries || !starts.is_sorted() {
            let problem = format!("the starts must ascend from 0 to the {entries} entries");
            return Err(frame.invalid(problem));
        }
        frame.check_values(entries, values.len())?;
        frame.check_indices(1 - major, indices)?;
        Ok(self)
    }

    fn compress(matrix: &Coo<T>, major: usize) -> Result<Self> {
        let Coo { frame, mut indices, values } = matrix.sorted_along(major);
        let mut starts = filled("the starts", frame.shape, frame.blocks(major) + 1, 0)?;
        indices[major].iter().for_each(|&line| starts[line as usize + 1] += 1);
        (1..starts.len()).for_each(|line| starts[line] += starts[line - 1]);
        Ok(Self { frame, starts, indices: std::mem::take(&mut indices[1 - major]), values })
    }

    fn expand(&self, major: usize) -> Coo<T> {
        let lines = self.starts.windows(2).enumerate();
        let lines = lines.flat_map(|(line, ends)| (ends[0]..ends[1]).map(move |_| line as u32));
        let mut indices = [lines.collect(), self.indices.clone()];
        indices.rotate_left(major);
        Coo { frame: self.frame, indices, values: self.values.clone() }
    }
}

macro_rules! compressed_form {
    ($name:ident, $major:literal, $line:literal, $across:ident, $scipy:literal) => {
        #[doc = concat!("A sparse matrix in compressed ", $line, "s, as SciPy's ", $scipy, ".")]
        ///
        #[doc = concat!("The entries of ", $line, " `i` are `starts[i]..starts[i + 1]`.")]
        /// Starts and indices count blocks, and the rest is as in a [`Coo`], through which it converts.
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name<T>(Compressed<T>);

        impl<T: Value> $name<T> {
            /// The matrix with one value in each entry.
            pub fn new(
                shape: [usize; 2],
                starts: Vec<usize>,
                $across: Vec<u32>,
                values: Vec<T>,
            ) -> Result<Self> {
                Self::from_blocks(shape, [1, 1], starts, $across, values)
            }

            /// The matrix with a row-major block of values in each entry.
            pub fn from_blocks(
                shape: [usize; 2],
                block: [usize; 2],
                starts: Vec<usize>,
                $across: Vec<u32>,
                values: Vec<T>,
            ) -> Result<Self> {
                let frame = Frame::new(shape, block)?;
                Compressed { frame, starts, indices: $across, values }.checked($major).map(Self)
            }

            /// The numbers of rows and columns, in elements.
            pub fn shape(&self) -> [usize; 2] {
                self.0.frame.shape
            }

            /// The rows and columns in each block.
            pub fn block(&self) -> [usize; 2] {
                self.0.frame.block
            }

            #[doc = concat!("Where each ", $line, "'s entries start, and then their number.")]
            pub fn starts(&self) -> &[usize] {
                &self.0.starts
            }

            #[doc = concat!("Each entry's place within its ", $line, ".")]
            pub fn $across(&self) -> &[u32] {
                &self.0.indices
            }

            /// Each entry's block of values.
            pub fn values(&self) -> &[T] {
                &self.0.values
            }

            /// The values, to be changed in place.
            pub fn values_mut(&mut self) -> &mut [T] {
                &mut self.0.values
            }

            /// The same entries, in the same order.
            pub fn to_coo(&self) -> Coo<T> {
                self.0.expand($major)
            }

            pub(super) fn compress(matrix: &Coo<T>) -> Result<Self> {
                Compressed::compress(matrix, $major).map(Self)
            }
        }

        impl<T: Value> HostMatrix for $name<T> {
            type Value = T;

            fn as_coo(&self) -> Cow<'_, Coo<T>> {
                Cow::Owned(self.to_coo())
            }
        }
    };
}

compressed_form!(Csr, 0, "row", columns, "`csr_array` and `bsr_array`");
compressed_form!(Csc, 1, "column", rows, "`csc_array`");
