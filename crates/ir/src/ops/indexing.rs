//! The element-wise and many-dimensional forms of [gather and scatter](super::lookup).

use ops_elementwise::BinaryOp;
use ops_slice::Update;
use tilegraph::DType;

use super::lookup::{Gather, Scatter};
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::graph::info::sizes_agree;
use crate::{Builder, Result, Value, ValueInfo};

/// How a scatter combines an element with its updates.
#[derive(Clone, Copy)]
pub(crate) enum Reduction {
    Update(Update),
    Mean,
}

impl Builder {
    /// For each position of `indices`, the element of `table` that has the same coordinates, but
    /// for the index along `dim`. This is NumPy's `take_along_axis`.
    pub fn gather_elements(&mut self, table: Value, indices: Value, dim: usize) -> Result<Value> {
        let (block, _) = self.indexed_block(table, indices, dim)?;
        let last = self.info(table)?.rank() - 1;
        let inputs = [self.move_dim(block, dim, last)?, self.move_dim(indices, dim, last)?];
        let elements = self.apply_one(Gather { dim: last, groups: last }, &inputs)?;
        self.move_dim(elements, last, dim)
    }

    /// `table`, with `updates` where [`gather_elements`](Self::gather_elements) would read them.
    pub(crate) fn scatter_elements(
        &mut self,
        reduction: Reduction,
        [table, indices, updates]: [Value; 3],
        dim: usize,
    ) -> Result<Value> {
        let (block, rest) = self.indexed_block(table, indices, dim)?;
        let (last, shape) = (self.info(table)?.rank() - 1, self.sizes(indices)?);
        require!(
            sizes_agree(&self.sizes(updates)?, &shape),
            "the updates must have the indices' shape {shape:?}"
        );
        let mut inputs = [block, indices, updates];
        for input in &mut inputs {
            *input = self.move_dim(*input, dim, last)?;
        }
        let block = self.scatter_reduced(reduction, Gather { dim: last, groups: last }, inputs)?;
        let block = self.move_dim(block, last, dim)?;
        rest.into_iter()
            .rev()
            .try_fold(block, |block, (dim, rest)| self.concat(&[block, rest], dim))
    }

    /// The corner of `table` that `indices` reaches, and what was cut off along each dimension.
    fn indexed_block(
        &mut self,
        mut table: Value,
        indices: Value,
        dim: usize,
    ) -> Result<(Value, Vec<(usize, Value)>)> {
        let (sizes, reached, mut rest) = (self.sizes(table)?, self.sizes(indices)?, Vec::new());
        self.info(table)?.size(dim)?;
        let others = (0..sizes.len()).filter(|&other| other != dim);
        require!(
            sizes.len() == reached.len()
                && others.clone().all(|i| reached[i].is_at_most(&sizes[i])),
            "indices of shape {reached:?} must fit in the shape {sizes:?}, but for dimension {dim}"
        );
        for other in others.filter(|&other| !reached[other].equals(&sizes[other])) {
            rest.push((
                other,
                self.narrow(table, other, &reached[other], &sizes[other] - &reached[other])?,
            ));
            table = self.narrow(table, other, 0, &reached[other])?;
        }
        Ok((table, rest))
    }

    /// `table` with the dimensions that the last one of `coordinates` covers merged, from `first`
    /// on, and the indices into that.
    pub(crate) fn merge_coordinates(
        &mut self,
        table: Value,
        coordinates: Value,
        first: usize,
    ) -> Result<[Value; 2]> {
        let (sizes, shape) = (self.sizes(table)?, self.sizes(coordinates)?);
        let (count, outer) =
            shape.split_last().map_or((usize::MAX, &[][..]), |it| (it.0.pin(), it.1));
        require!(
            first <= outer.len() && first.saturating_add(count) <= sizes.len(),
            "indices of shape {shape:?} do not suit the shape {sizes:?} with {first} batch dimensions"
        );
        let table = self.flatten_dims(table, first..first + count)?;
        if count == 1 {
            return Ok([table, self.reshape_to(coordinates, outer)?]);
        }
        let mut flat = self.filled(&ValueInfo::sized(DType::I64, outer), 0)?;
        for (i, size) in sizes[first..first + count].iter().enumerate() {
            let coordinate = self.slice(coordinates, outer.len(), i..i + 1)?;
            let coordinate = self.reshape_to(coordinate, outer)?;
            // Looking a coordinate up checks it against its own dimension, and wraps it.
            let position = self.range(size).and_then(|all| self.gather(all, coordinate, 0))?;
            flat = self.with_size(BinaryOp::Mul, flat, size)?;
            flat = self.add(flat, position)?;
        }
        Ok([table, flat])
    }

    pub(crate) fn scatter_reduced(
        &mut self,
        reduction: Reduction,
        at: Gather,
        [table, indices, updates]: [Value; 3],
    ) -> Result<Value> {
        let (dtype, given) = (self.info(table)?.dtype(), self.info(updates)?.dtype());
        require!(dtype == given, "the updates must be {dtype}, not {given}");
        let (wide, update) = match (reduction, dtype) {
            (Reduction::Update(Update::Add | Update::Max), DType::Bool) => (DType::U8, Update::Max),
            (Reduction::Update(Update::Mul | Update::Min), DType::Bool) => (DType::U8, Update::Min),
            (Reduction::Update(update), _) => (dtype, update),
            (Reduction::Mean, DType::Bool | DType::U64) => (dtype, Update::Add),
            (Reduction::Mean, _) if dtype.is_float() => (computed_in(dtype), Update::Add),
            (Reduction::Mean, _) => (DType::I64, Update::Add),
        };
        let (op, updates) = (Scatter { at, update }, self.cast(updates, wide)?);
        self.computed_as(wide, table, |b, table| {
            let mut result = b.apply_one(op, &[table, indices, updates])?;
            if let Reduction::Mean = reduction {
                let ones = [b.full_like(table, 1)?, indices, b.full_like(updates, 1)?];
                let counts = b.apply_one(op, &ones)?;
                if wide.is_integer() {
                    result =
                        b.binary(BinaryOp::Mod, result, counts).and_then(|r| b.sub(result, r))?;
                }
                result = b.div(result, counts)?;
            }
            Ok(result)
        })
    }
}
