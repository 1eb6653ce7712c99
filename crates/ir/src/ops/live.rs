//! Tensors that have room for more rows than a run uses.

use ops_slice::{OutOfRange, SliceOptions};
use tilegraph::Tensor;

use super::lookup::Gather;
use crate::graph::op::exactly;
use crate::{Aliasing, Lowering, Op, Result, ValueInfo};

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
}
