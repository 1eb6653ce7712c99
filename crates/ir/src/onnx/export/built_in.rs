//! The built-in operators that ONNX can express.

use super::{Wire, Writer};
use crate::graph::{Node, control};
use crate::ops::{
    activation, arithmetic, attention, batch_norm, conv, cumsum, dropout, elementwise, generate,
    lookup, loss, matmul, norm, pool, quantise, ranking, reduce, shape, softmax, uniform, view,
};
use crate::{Op, Result};

/// [`Op::export`] for a built-in operator, whose own module knows no file format.
pub(super) trait Export: Op {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>>;
}

type Downcast = fn(&Node) -> Option<&dyn Export>;

const EXPORTS: &[Downcast] = &[
    downcast::<activation::Activate>,
    downcast::<activation::Curve>,
    downcast::<arithmetic::Clamp>,
    downcast::<arithmetic::SignedPower>,
    downcast::<attention::Attention>,
    downcast::<batch_norm::TrainableBatchNorm>,
    downcast::<control::Control>,
    downcast::<conv::Conv>,
    downcast::<cumsum::CumSum>,
    downcast::<dropout::Dropout>,
    downcast::<dropout::SplitStream>,
    downcast::<elementwise::Unary>,
    downcast::<elementwise::Gated>,
    downcast::<elementwise::Binary>,
    downcast::<elementwise::Select>,
    downcast::<elementwise::Cast>,
    downcast::<generate::Iota>,
    downcast::<lookup::Gather>,
    downcast::<lookup::Scatter>,
    downcast::<loss::Distance>,
    downcast::<loss::CrossEntropy>,
    downcast::<matmul::MatMul>,
    downcast::<norm::Norm>,
    downcast::<pool::Pool>,
    downcast::<quantise::Dequantise>,
    downcast::<quantise::Quantise>,
    downcast::<quantise::ValueRange>,
    downcast::<ranking::ArgExtreme>,
    downcast::<ranking::TopK>,
    downcast::<crate::ops::recurrent::RecurrentLayer>,
    downcast::<reduce::Reduce>,
    downcast::<reduce::Mean>,
    downcast::<shape::Detach>,
    downcast::<softmax::Softmax>,
    downcast::<uniform::Uniform>,
    downcast::<view::Reshape>,
    downcast::<view::Permute>,
    downcast::<view::Slice>,
    downcast::<view::Broadcast>,
    downcast::<view::Concat>,
];

fn downcast<T: Export>(node: &Node) -> Option<&dyn Export> {
    node.op_as::<T>().map(|op| op as _)
}

pub(super) fn export(node: &Node, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
    match EXPORTS.iter().find_map(|downcast| downcast(node)) {
        Some(op) => op.write(w),
        None => node.op.export(w),
    }
}
