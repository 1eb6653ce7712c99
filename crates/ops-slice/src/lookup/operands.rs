//! Checking the tensors of a lookup, and seeing them as matrices.

use std::ops::Range;

use tilegraph::{Graph, Sequence, Tensor};

use super::MAX_ROWS;
use crate::check::Call;
use crate::embedding::Problem;
use crate::strip::staged;
use crate::{Operand, Result, SliceOptions};

pub(super) struct Operands<'a> {
    pub(super) table: &'a Tensor,
    indices: &'a Tensor,
    pub(super) dim: usize,
    pub(super) options: &'a SliceOptions,
    pub(super) problem: Problem,
    /// The table with a row for each group and position along `dim`.
    pub(super) matrix: Tensor,
    pub(super) slices_shape: Vec<usize>,
    /// The dimensions of the slices that stand in place of `dim`.
    pub(super) lookup_dims: Range<usize>,
}

impl<'a> Operands<'a> {
    pub(super) fn new(
        call: &Call,
        table: &'a Tensor,
        indices: &'a Tensor,
        dim: usize,
        options: &'a SliceOptions,
    ) -> Result<Self> {
        let (shape, group_dims) = (table.shape(), options.group_dims);
        call.dims(shape, &[dim])?;
        if dim < group_dims {
            return Err(call.bad_dims(shape, &[dim], "the one indexed must come after the groups"));
        }
        call.integers("indices", indices)?;
        let groups = &shape[..group_dims];
        let needed = format_args!("start with the groups of {table}, which are {groups:?}");
        call.require(indices.shape().starts_with(groups), "indices", indices, needed)?;

        let lookups = &indices.shape()[group_dims..];
        let matrix = as_matrix(&table.without_extents(), group_dims, dim..dim + 1)?;
        let needed = format_args!("have at most {MAX_ROWS} rows");
        call.require(matrix.shape()[0] <= MAX_ROWS, "table", table, needed)?;
        call.require(indices.len() <= MAX_ROWS, "indices", indices, needed)?;
        let problem = Problem {
            dtype: table.dtype(),
            groups: groups.iter().product(),
            rows: shape[dim],
            columns: matrix.shape()[1],
            lookups: lookups.iter().product(),
        };
        let elements = indices.len().saturating_mul(problem.columns);
        call.require(elements <= isize::MAX as usize >> 8, "indices", indices, "be fewer")?;
        if let Some(plan) = &options.plan {
            let Problem { dtype, groups, rows, columns, lookups } = plan.grid.problem;
            let needed = format_args!(
                "be what the plan is for: {groups} x {rows} rows of {columns} {dtype}"
            );
            call.require(
                Problem { lookups, ..problem } == plan.grid.problem,
                "table",
                table,
                needed,
            )?;
        }
        let slices_shape = [&shape[..dim], lookups, &shape[dim + 1..]].concat();
        let lookup_dims = dim..dim + lookups.len();
        Ok(Self { table, indices, dim, options, problem, matrix, slices_shape, lookup_dims })
    }

    /// `slices` without extents, with a row for each index.
    pub(super) fn slices_matrix(&self, slices: &Tensor) -> Result<Tensor> {
        as_matrix(&slices.without_extents(), self.options.group_dims, self.lookup_dims.clone())
    }

    /// `slices` with the extents of the indices.
    pub(super) fn with_live_lookups(&self, slices: &Tensor) -> Result<Tensor> {
        let (group_dims, trailing) = (self.options.group_dims, self.table.rank() - self.dim - 1);
        let ones = [vec![group_dims; self.dim - group_dims], vec![self.indices.rank(); trailing]];
        Ok(slices.with_extents_of(&self.indices.unsqueeze(ones.concat())?)?)
    }

    /// Checks `slices`, and gives the indices that are live both in themselves and there.
    pub(super) fn live_indices(
        &self,
        call: &Call,
        role: &'static str,
        slices: &Tensor,
    ) -> Result<Tensor> {
        call.matches(role, slices, self.table, &self.slices_shape)?;
        let matrix = as_matrix(slices, self.options.group_dims, self.lookup_dims.clone())?;
        let (true, Ok(row)) = (slices.has_extents(), matrix.index(0, 0)) else {
            return Ok(self.indices.clone());
        };
        // A count that differs between columns cuts a row into more parts than its strides do.
        let parts =
            |row: &Tensor| row.all_positions().map(|all| all.split_strided(&[row])).transpose();
        let whole_rows = !matrix.has_extent_along(1)
            && parts(&row)?.map(|parts| parts.len())
                == parts(&row.without_extents())?.map(|parts| parts.len());
        call.require(
            whole_rows,
            role,
            slices,
            "have extents only along the dimensions of the indices",
        )?;
        Ok(self.indices.with_extents_of(&matrix.slice(1, 0..1)?.reshape(self.indices.shape())?)?)
    }

    /// The scale of an addition, as a tensor of no dimensions that the update does not write.
    pub(super) fn scale(
        &self,
        call: &Call,
        graph: &mut Graph,
        scale: &Operand,
        program: &mut Sequence,
    ) -> Result<Tensor> {
        let Some(tensor) = scale.tensor() else {
            let number = graph.add_mapped_variable(self.problem.accumulator(), [], "scale")?;
            let value = scale.to_expr(&mut Vec::new());
            ops_elementwise::map_into(graph, &value, &[], &number, program, "scale")?;
            return Ok(number);
        };
        graph.check_owns(tensor, call)?;
        let (dtype, given) = (self.problem.dtype, tensor.dtype());
        let (suits, kind) = match dtype.is_float() {
            true => (given.is_float(), "float"),
            false => (given.is_integer(), "integer"),
        };
        call.require(
            suits && tensor.len() == 1,
            "scale",
            tensor,
            format_args!("be a single {kind}"),
        )?;
        let tensor = tensor.without_extents().reshape([])?;
        if tensor.intersects(self.table) { staged(graph, &tensor, program) } else { Ok(tensor) }
    }
}

/// The matrix whose rows lie along the groups and then `dims`.
fn as_matrix(tensor: &Tensor, group_dims: usize, dims: Range<usize>) -> Result<Tensor> {
    let row_dims = group_dims + dims.len();
    let tensor = tensor.move_dims(Vec::from_iter(dims), Vec::from_iter(group_dims..row_dims))?;
    Ok(tensor.flatten_dims(row_dims..tensor.rank())?.flatten_dims(0..row_dims)?)
}
