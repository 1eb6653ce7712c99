//! Batch normalisation, spelled out, and the marks by which a trainer finds its statistics.

use super::elementwise::Cast;
use crate::graph::{Origin, Values};
use crate::{Backward, Builder, Graph, Lowering, Op, Result, Value, ValueInfo};

/// Takes the result as the file has it, and the one that training uses. Then, for the mean and the
/// variance, it takes the running statistic and the batch's own. It gives its first input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrainableBatchNorm {
    /// The share of each running statistic that a batch leaves.
    pub(crate) momentum: f64,
}

impl Op for TrainableBatchNorm {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let result = cx.input(0)?;
        cx.set_output(0, result)
    }

    fn grad(&self, _: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, cx.grad()?)
    }
}

impl Graph {
    /// Leaves of each batch norm only what the file says.
    pub(crate) fn unmark_batch_norms(&mut self) -> Result<()> {
        self.rewrite(|b, id| {
            let node = &b.graph()[id];
            Ok(node.op_as::<TrainableBatchNorm>().map(|_| Values::from_slice(&node.inputs[..1])))
        })
    }

    /// The weight that `value` is, but for its type and shape.
    pub(crate) fn weight_under(&self, mut value: Value) -> Option<Value> {
        while let Some(node) = self.producer(value) {
            let is_reshape = node.op_as::<super::view::Reshape>().is_some();
            value = (is_reshape || node.op_as::<Cast>().is_some()).then(|| node.inputs[0])?;
        }
        matches!(self[value].origin, Origin::Weight(_)).then_some(value)
    }
}
