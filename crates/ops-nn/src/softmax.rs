//! Softmax and its logarithm, along any dimension.

use kernels::internal::RowFn;
use tilegraph::{Graph, Sequence, Tensor};

use crate::call::{Call, live_with};
use crate::rows::Rowwise;
use crate::{Error, Result};

/// `exp(x) / sum(exp(x))` along `dim`, in a new row-major tensor.
///
/// A row that holds NaN or infinity, or nothing but minus infinity, gives NaN throughout. A result
/// below the least normal `f32` may be zero. An extent along `dim` shortens the rows.
pub fn softmax(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| along(call, RowFn::Softmax, x, None, None, dim))
}

/// Like [`softmax`], but writes `output`, which is given tiles if it has none.
pub fn softmax_into(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let op = RowFn::Softmax;
    Call::build(graph, program, name, |call| along(call, op, x, None, Some(output), dim).map(drop))
}

/// Like [`softmax`], but replaces the values of `x`.
pub fn softmax_in_place(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    softmax_into(graph, x, dim, x, program, name)
}

/// The gradient of a [`softmax`]'s operand, from its result `y` and the gradient of that.
pub fn softmax_grad(
    graph: &mut Graph,
    y: &Tensor,
    y_grad: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let op = RowFn::SoftmaxGrad;
    Call::build(graph, program, name, |call| along(call, op, y, Some(y_grad), None, dim))
}

/// `x - log(sum(exp(x)))` along `dim`, with the rules of [`softmax`].
pub fn log_softmax(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| along(call, RowFn::LogSoftmax, x, None, None, dim))
}

/// Like [`log_softmax`], but writes `output`, which is given tiles if it has none.
pub fn log_softmax_into(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let op = RowFn::LogSoftmax;
    Call::build(graph, program, name, |call| along(call, op, x, None, Some(output), dim).map(drop))
}

/// Like [`log_softmax`], but replaces the values of `x`.
pub fn log_softmax_in_place(
    graph: &mut Graph,
    x: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    log_softmax_into(graph, x, dim, x, program, name)
}

/// The gradient of a [`log_softmax`]'s operand, from its result `y` and the gradient of that.
pub fn log_softmax_grad(
    graph: &mut Graph,
    y: &Tensor,
    y_grad: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let op = RowFn::LogSoftmaxGrad;
    Call::build(graph, program, name, |call| along(call, op, y, Some(y_grad), None, dim))
}

/// `tensor` as a matrix whose rows lie along `dim`. A scalar is one row of one element.
pub(crate) fn rows_along(call: &Call, tensor: &Tensor, dim: usize) -> Result<Tensor> {
    match tensor.rank() {
        0 if dim == 0 => Ok(tensor.reshape([1, 1])?),
        rank if dim < rank => Ok(tensor.move_dim(dim, rank - 1)?.flatten_dims(0..rank - 1)?),
        _ => Err(Error::NoSuchDim { name: call.name(), tensor: tensor.info(), dim }),
    }
}

fn along(
    call: &mut Call,
    op: RowFn,
    x: &Tensor,
    grad: Option<&Tensor>,
    output: Option<&Tensor>,
    dim: usize,
) -> Result<Tensor> {
    call.check_floats([x].into_iter().chain(grad))?;
    let mut rowwise = Rowwise::new(op, rows_along(call, x, dim)?);
    if let Some(grad) = grad {
        call.check_shape("the gradient", grad, x.shape())?;
        rowwise.inputs[1] = Some(rows_along(call, grad, dim)?);
    }
    let output = match output {
        Some(output) => call.check_output(output, x, None).map(|()| output.clone())?,
        None => call.variable(x.dtype(), x.shape(), "")?,
    };
    rowwise.output = Some(rows_along(call, &output, dim)?);
    rowwise.emit(call)?;
    live_with(&output, [x].into_iter().chain(grad))
}
