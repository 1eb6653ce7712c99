//! Reductions.

use ops_elementwise::UnaryOp;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::axes::dim_of;
use crate::graph::formula::computed_in;
use crate::graph::info::Shape;
use crate::onnx::{Operator, Reader};
use crate::ops::reduce::{kept_shape, mean};
use crate::{Builder, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ReduceL1", 1, |r| {
        over_axes(r, 18, |b, x, dims| {
            b.unary(UnaryOp::Abs, x).and_then(|x| b.reduce(ReduceOp::Add, x, dims))
        })
    }),
    Operator::new("ReduceL2", 1, |r| over_axes(r, 18, length)),
    Operator::new("ReduceLogSum", 1, |r| {
        over_axes(r, 18, |b, x, dims| {
            b.computed_as(real_type(b, x)?, x, |b, x| {
                b.reduce(ReduceOp::Add, x, dims).and_then(|sum| b.unary(UnaryOp::Log, sum))
            })
        })
    }),
    Operator::new("ReduceLogSumExp", 1, |r| {
        over_axes(r, 18, |b, x, dims| {
            b.computed_as(real_type(b, x)?, x, |b, x| b.reduce(ReduceOp::LogAdd, x, dims))
        })
    }),
    Operator::new("ReduceMax", 1, |r| extreme(r, ReduceOp::Max, ReduceOp::Or)),
    Operator::new("ReduceMean", 1, |r| over_axes(r, 18, mean)),
    Operator::new("ReduceMin", 1, |r| extreme(r, ReduceOp::Min, ReduceOp::And)),
    Operator::new("ReduceProd", 1, |r| {
        over_axes(r, 18, |b, x, dims| b.reduce(ReduceOp::Mul, x, dims))
    }),
    Operator::new("ReduceSum", 1, |r| {
        over_axes(r, 13, |b, x, dims| b.reduce(ReduceOp::Add, x, dims))
    }),
    Operator::new("ReduceSumSquare", 1, |r| {
        over_axes(r, 18, |b, x, dims| b.reduce(ReduceOp::SquareAdd, x, dims))
    }),
];

/// Reads a reduction whose axes are an input from opset `since` on.
fn over_axes(
    r: &mut Reader<'_>,
    since: i64,
    reduce: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let (x, axes) = (r.input(0)?, r.list("axes", since, 1)?.unwrap_or_default());
    let info = r.info(x)?.clone();
    let mut listed =
        vec![!r.flag("noop_with_empty_axes", since, false)? && axes.is_empty(); info.rank()];
    for axis in axes {
        listed[dim_of(axis, info.rank())?] = true;
    }
    let dims = Shape::from_iter((0..info.rank()).filter(|&dim| listed[dim]));
    let y = reduce(r, x, &dims)?;
    if r.flag("keepdims", 1, true)? { r.reshape_to(y, kept_shape(&info, &dims)) } else { Ok(y) }
}

/// A float type in which a sum of the elements of `x` has room.
fn real_type(b: &Builder, x: Value) -> Result<DType> {
    let dtype = b.info(x)?.dtype();
    Ok(if dtype.is_float() { computed_in(dtype) } else { DType::F64 })
}

fn extreme(r: &mut Reader<'_>, of_numbers: ReduceOp, of_bools: ReduceOp) -> Result<Value> {
    over_axes(r, 18, |b, x, dims| {
        b.reduce(if b.info(x)?.dtype() == DType::Bool { of_bools } else { of_numbers }, x, dims)
    })
}

fn length(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    b.computed_as(real_type(b, x)?, x, |b, x| {
        // The root is kept away from zero, where its slope would make the gradient NaN.
        let [nonzero, zeros] =
            b.reduce(ReduceOp::SquareAdd, x, dims).and_then(|x| b.zeros_apart(x))?;
        b.unary(UnaryOp::Sqrt, nonzero).and_then(|root| b.sub(root, zeros))
    })
}
