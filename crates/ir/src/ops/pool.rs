//! Pooling.

use ops_conv::{Pooling, Window};
use tilegraph::DType;

use super::conv::check_type;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Lowering, Op, Result, Value, ValueInfo};

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub(crate) pooling: Pooling,
    pub(crate) window: Window,
    /// Whether a second output has the position of each maximum within its field.
    pub(crate) has_positions: bool,
}

impl Op for Pool {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        check_type(x)?;
        let shape = ops_conv::pool_shape(x.shape(), &self.window)?;
        let positions = self.has_positions.then(|| ValueInfo::new(DType::I64, &shape));
        Ok([x.with_shape(shape)].into_iter().chain(positions).collect())
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, window) = (cx.input(0)?, &self.window);
        if !self.has_positions {
            let y = ops_conv::pool(cx.graph, self.pooling, &x, window, cx.program, cx.name)?;
            return cx.set_output(0, y);
        }
        let (y, positions) =
            ops_conv::max_pool_with_positions(cx.graph, &x, window, cx.program, cx.name)?;
        cx.set_output(0, y).and_then(|()| cx.set_output(1, positions))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (mut x, grad) = (cx.input(0)?, cx.grad()?);
        // The others need only its shape, so it need not stay in memory.
        if !matches!(self.pooling, Pooling::Max | Pooling::Lp(_)) {
            x = b.full_like(x, 0)?;
        }
        cx.set(0, b.apply_one(PoolGrad(self.clone()), &[x, grad])?)
    }
}

/// Takes a pooling's input, and the gradient of its result.
#[derive(Debug)]
struct PoolGrad(Pool);

impl Op for PoolGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, grad, Pool { pooling, window, .. }) = (cx.input(0)?, cx.input(1)?, &self.0);
        let grad = ops_conv::pool_grad(cx.graph, *pooling, &x, &grad, window, cx.program, cx.name)?;
        cx.set_output(0, grad)
    }
}

impl Builder {
    /// Pools each channel of `x`, which is `[batch, channels, field…]`.
    pub fn pool(&mut self, pooling: Pooling, x: Value, window: &Window) -> Result<Value> {
        self.apply_one(Pool { pooling, window: window.clone(), has_positions: false }, &[x])
    }
}
