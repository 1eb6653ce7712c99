//! Tensors that are made from their positions.

use formats::Array;
use ops_elementwise::{Expr, Scalar};
use tilegraph::DType;

use crate::graph::formula;
use crate::{Builder, Lowering, Op, Result, Size, Value, ValueInfo};

/// Takes nothing, and counts from 0 in row-major order.
#[derive(Debug)]
pub(crate) struct Iota(pub(crate) ValueInfo);

impl Op for Iota {
    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![self.0.clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let y = match cx.destination(0) {
            Some(y) => y,
            None => cx.graph.add_mapped_variable(self.0.dtype(), self.0.shape(), cx.name)?,
        };
        let count = Expr::position().cast(y.dtype());
        ops_elementwise::map_into(cx.graph, &count, &[], &y, cx.program, cx.name)?;
        cx.set_output(0, y)
    }

    fn evaluate(&self, _: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        formula::evaluate(&Expr::position().cast(y.dtype()), &[], y)
    }
}

impl Builder {
    /// 0, 1, 2 and so on, in row-major order.
    pub fn iota(&mut self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.apply_one(Iota(ValueInfo::new(dtype, shape)), &[])
    }

    /// The `i64`s from 0 up to `len`, which may vary.
    pub fn range(&mut self, len: impl Into<Size>) -> Result<Value> {
        self.apply_one(Iota(ValueInfo::sized(DType::I64, [len.into()])), &[])
    }

    /// A constant with `value` at every position. It takes no memory for them.
    pub fn full(
        &mut self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        value: impl Into<Scalar>,
    ) -> Result<Value> {
        let scalar = self.scalar(dtype, value)?;
        self.broadcast_to(scalar, shape)
    }

    pub(crate) fn filled(&mut self, info: &ValueInfo, value: impl Into<Scalar>) -> Result<Value> {
        self.scalar(info.dtype(), value).and_then(|scalar| self.expand(scalar, info.sizes()))
    }

    /// A constant with the type and shape of `like`.
    pub(crate) fn full_like(&mut self, like: Value, value: impl Into<Scalar>) -> Result<Value> {
        let info = self.info(like)?.clone();
        self.filled(&info, value)
    }
}
