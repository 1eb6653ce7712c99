//! Tensors that have room for more rows than a run uses.

use ops_slice::{OutOfRange, SliceOptions, Update};
use tilegraph::Tensor;

use super::lookup::Gather;
use crate::error::require;
use crate::graph::op::exactly;
use crate::{Aliasing, Backward, Builder, Lowering, Op, Result, Value, ValueInfo};

/// Takes a tensor and a number of rows, and shows only that many. Every result that is made from
/// them then has the same run-time extent.
#[derive(Debug)]
pub(crate) struct Live;

impl Op for Live {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [rows, _] = exactly(inputs)?;
        Ok(vec![rows.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut tilegraph::Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].without_extents().with_extent(0, &x[1])?)
    }
}

/// Takes a table and a vector of indices, and gives those rows, or zeros for an index of -1.
#[derive(Debug)]
pub(crate) struct TakeRows;

impl Op for TakeRows {
    fn takes_stored_types(&self) -> bool {
        true
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Gather { dim: 0, groups: 0 }.infer(inputs)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (table, indices) = (cx.input(0)?, cx.input(1)?);
        let options = SliceOptions::new().out_of_range(OutOfRange::Zero);
        Gather { dim: 0, groups: 0 }.emit(cx, &table, &indices, &options)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let table = b.info(cx.input(0)?)?.clone();
        cx.set(0, b.apply_one(SumRows(table), &[cx.input(1)?, cx.grad()?])?)
    }
}

/// Takes indices and a row for each. Gives such a table of their sums, in which an index of -1 has no place.
#[derive(Debug)]
struct SumRows(ValueInfo);

impl Op for SumRows {
    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![self.0.clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (indices, rows) = (cx.input(0)?, cx.input(1)?);
        let table = cx.graph.add_mapped_variable(self.0.dtype(), self.0.shape(), cx.name)?;
        ops_elementwise::fill(cx.graph, &table, 0, cx.program, cx.name)?;
        let options = SliceOptions::new().out_of_range(OutOfRange::Skip).update(Update::Add);
        ops_slice::multi_update_with(
            cx.graph, &table, &rows, &indices, 0, &options, cx.program, cx.name,
        )?;
        cx.set_output(0, table)
    }
}

impl Builder {
    /// `x`, of which a run uses only the first `count` rows. So one program of a [`Session`](crate::Session)
    /// serves any number of rows, with the same arithmetic for each, and its time follows that number.
    ///
    /// What is computed from it has as many rows, and the rest of an output is not written. It may meet
    /// attention, [`write_rows`](Self::write_rows), and operators that treat each row alone. Any other is
    /// refused when the graph is compiled. For sizes that vary in other ways, use a [`Runner`](crate::Runner).
    pub fn first_rows(&mut self, x: Value, count: Value) -> Result<Value> {
        let (rows, number) = (self.info(x)?, self.info(count)?);
        require!(rows.rank() > 0 && !rows.varies(), "{rows} must have a fixed number of rows");
        require!(
            number.dtype().is_integer() && number.len() == 1,
            "the count must be one integer, not {number}"
        );
        let count = self.reshape(count, [1])?;
        self.apply_one(Live, &[x, count])
    }
}
