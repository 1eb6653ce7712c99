//! The operands, from files or drawn at random.

use anyhow::{Context, Result, ensure};
use formats::memory::{self, Reservation};
use formats::{Array, mtx};
use ops_sparse::Coo;
use tilegraph::DType;

use super::Spmm;
use crate::arrays::ArrayFile;
use crate::data::Random;

/// PopLibs' default for the side of a random matrix.
const DEFAULT_SIDE: usize = 16;

pub(super) struct Inputs {
    pub(super) dtype: DType,
    pub(super) shards: usize,
    /// The sparse matrices' shape, before it is padded to whole blocks.
    pub(super) shape: [usize; 2],
    pub(super) n: usize,
    block: usize,
    /// Absent if the matrix is a file's.
    density: Option<f64>,
    /// In blocks of the padded shape. A file's serves every shard, and random ones come when drawn.
    matrices: Vec<Coo<f64>>,
    dense: Option<Array>,
    /// What the random matrices count against the limit on memory.
    _drawn: Reservation,
}

impl Inputs {
    /// Reads the files, and checks that they make a product.
    pub(super) fn read(flags: &Spmm, shards: usize) -> Result<Self> {
        let file = flags.lhs.as_ref().map(mtx::read).transpose()?;
        let dense = flags.rhs.as_ref().map(|file| ArrayFile::new(file).read("rhs")).transpose()?;
        let rows_of_dense = dense.as_ref().and_then(|dense| dense.shape().first().copied());
        let side = flags.left_square_matrix_size.or(rows_of_dense).unwrap_or(DEFAULT_SIDE);
        let shape @ [m, k] = file.as_ref().map_or([side; 2], mtx::Matrix::shape);
        ensure!(m.max(k) <= u32::MAX as usize, "a side may be at most {}", u32::MAX);
        ensure!(
            shards == 1 || m == k,
            "only a square matrix can be sharded, and this is {m} by {k}"
        );
        let mut n = flags.right_matrix_cols;
        if let Some((path, dense)) = flags.rhs.as_ref().zip(dense.as_ref()) {
            let (path, found) = (path.display(), dense.shape());
            ensure!(
                rows_of_dense == Some(k) && found.len() <= 2,
                "`{path}` has shape {found:?}, but a sparse matrix of {m} by {k} needs [{k}, N] or [{k}]"
            );
            n = found.get(1).copied().unwrap_or(1);
        }
        let dtype = flags.data_type.unwrap_or(if file.is_some() { DType::F32 } else { DType::F16 });
        let (block, density) = (flags.block_size, file.is_none().then_some(flags.density));
        let mut inputs = Self {
            dtype,
            shards,
            shape,
            n,
            block,
            density,
            matrices: Vec::new(),
            dense,
            _drawn: Reservation::default(),
        };
        if let Some(file) = file {
            let matrix = Coo::from_entries(inputs.padded_shape(), file.into_entries())?;
            inputs.matrices.push(if block == 1 { matrix } else { matrix.to_blocks([block; 2])? });
        }
        Ok(inputs)
    }

    pub(super) fn padded_shape(&self) -> [usize; 2] {
        self.shape.map(|side| side.next_multiple_of(self.block))
    }

    /// A vector gives a vector.
    pub(super) fn output_shape(&self) -> Vec<usize> {
        let rank = self.dense.as_ref().map_or(2, |dense| dense.shape().len());
        [self.shape[0], self.n][..rank].into()
    }

    /// The blocks to plan for. Two draws in five exceed their mean, so there is room for six standard
    /// deviations more.
    pub(super) fn capacity(&self) -> usize {
        let Some(density) = self.density else { return self.matrices[0].rows().len() };
        let mean = density * (self.shape[0].div_ceil(self.block) as f64).powi(2);
        (mean + 6.0 * (mean * (1.0 - density)).sqrt() + 6.0) as usize
    }

    pub(super) fn matrix(&self, shard: usize) -> &Coo<f64> {
        &self.matrices[shard % self.matrices.len()]
    }

    /// Draws each shard's matrix, unless there are matrices already.
    pub(super) fn draw_matrices(&mut self, random: &mut Random) -> Result<()> {
        if let Some(density) = self.density.filter(|_| self.matrices.is_empty()) {
            let (blocks, each) =
                (self.capacity().saturating_mul(self.shards), self.block.pow(2) + 1);
            self._drawn = memory::reserve(blocks.saturating_mul(each * size_of::<f64>()))
                .with_context(|| format!("cannot draw {blocks} random blocks; lower --density"))?;
            self.matrices =
                (0..self.shards).map(|_| self.draw(density, random)).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// Stores each block with the chance `density`, in time proportional to those that are stored.
    fn draw(&self, density: f64, random: &mut Random) -> Result<Coo<f64>> {
        let (block, side, capacity) =
            (self.block, self.shape[0].div_ceil(self.block), self.capacity());
        let (mut rows, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let too_many = || format!("{capacity} random blocks do not fit in memory; lower --density");
        values.try_reserve(capacity.saturating_mul(block * block)).ok().with_context(too_many)?;
        let mut next = 0usize;
        while density > 0.0 && rows.len() < capacity {
            let gap = (-random.between(0.0, 1.0)).ln_1p() / (-density).ln_1p();
            next = next.saturating_add(gap as usize);
            if next >= side * side {
                break;
            }
            let (row, column) = (next / side, next % side);
            rows.push(row as u32);
            columns.push(column as u32);
            values.extend((0..block * block).map(|at| {
                let is_padding =
                    (row * block + at / block).max(column * block + at % block) >= self.shape[0];
                if is_padding { 0.0 } else { random.between(-1.0, 1.0) }
            }));
            next += 1;
        }
        Ok(Coo::from_blocks(self.padded_shape(), [block; 2], rows, columns, values)?)
    }

    /// The dense operand in the product's type.
    pub(super) fn dense(&self, random: &mut Random) -> Result<Array> {
        let array = match &self.dense {
            Some(given) if given.dtype().is_float() => return Ok(given.convert(self.dtype)?),
            Some(given) => Array::from_vec(given.shape(), given.to_f64())?,
            None => {
                let mut signs = Array::zeros(DType::F32, &[self.shape[1], self.n])?;
                signs.as_mut_slice()?.fill_with(|| random.between(-1.0, 1.0).signum() as f32);
                signs
            }
        };
        Ok(array.convert(self.dtype)?)
    }
}
