//! The gradients of a norm's operand, scale and bias.

use kernels::internal::RowFn;
use ops_elementwise::Expr;
use tilegraph::{Graph, Sequence, Tensor};

use super::{Norm, spread};
use crate::Result;
use crate::call::{Call, computed_in, live_with};
use crate::rows::Rowwise;

/// The gradient of the `x` of a [`norm`](crate::norm), from the statistics that it returned and
/// the gradient of its output.
pub fn norm_grad(
    graph: &mut Graph,
    x: &Tensor,
    scale: Option<&Tensor>,
    mean: &Tensor,
    inv_std_dev: &Tensor,
    output_grad: &Tensor,
    kind: &Norm,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        check(call, kind, x, scale, [mean, inv_std_dev], output_grad)?;
        let scale = spread(call, kind, "the scale", scale, x)?;
        let op = RowFn::NormGrad { centred: kind.centred, unbiased: kind.unbiased };
        let mut rowwise = Rowwise::new(op, kind.rows(call, x)?);
        rowwise.inputs[1] = Some(kind.rows(call, output_grad)?);
        rowwise.inputs[2] = scale.as_ref().map(|scale| kind.rows(call, scale)).transpose()?;
        rowwise.values = [Some(mean.clone()), Some(inv_std_dev.clone())];
        let x_grad = call.variable(x.dtype(), x.shape(), "")?;
        rowwise.output = Some(kind.rows(call, &x_grad)?);
        rowwise.emit(call)?;
        let statistics = [kind.align_statistic(mean, x)?, kind.align_statistic(inv_std_dev, x)?];
        live_with(&x_grad, [x, output_grad].into_iter().chain(&scale).chain(&statistics))
    })
}

/// The gradient of the `scale` of a [`norm`](crate::norm), with its type and shape. The values of
/// `scale` are not read.
pub fn norm_scale_grad(
    graph: &mut Graph,
    x: &Tensor,
    scale: &Tensor,
    mean: &Tensor,
    inv_std_dev: &Tensor,
    output_grad: &Tensor,
    kind: &Norm,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        check(call, kind, x, Some(scale), [mean, inv_std_dev], output_grad)?;
        let aligned = kind.align_parameter(call, "the scale", scale, x)?;
        let statistics = [kind.align_statistic(mean, x)?, kind.align_statistic(inv_std_dev, x)?];
        let inputs = [x, &statistics[0], &statistics[1], output_grad];
        let input = |index| Expr::input(index).cast(computed_in(x.dtype()));
        let terms = call.map(&((input(0) - input(1)) * input(2) * input(3)), &inputs, "terms")?;
        sum_to(call, &terms, &aligned, scale)
    })
}

/// The gradient of the `bias` of a [`norm`](crate::norm), with its type and shape. The values of
/// `bias` are not read.
pub fn norm_bias_grad(
    graph: &mut Graph,
    bias: &Tensor,
    output_grad: &Tensor,
    kind: &Norm,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        call.check_floats([output_grad, bias])?;
        kind.statistics_shape(call, output_grad)?;
        let aligned = kind.align_parameter(call, "the bias", bias, output_grad)?;
        sum_to(call, output_grad, &aligned, bias)
    })
}

fn check(
    call: &Call,
    kind: &Norm,
    x: &Tensor,
    scale: Option<&Tensor>,
    [mean, inv_std_dev]: [&Tensor; 2],
    output_grad: &Tensor,
) -> Result<()> {
    call.check_floats([x, mean, inv_std_dev, output_grad].into_iter().chain(scale))?;
    let shape = kind.statistics_shape(call, x)?;
    call.check_shape("the mean", mean, &shape)?;
    call.check_shape("the inverse standard deviation", inv_std_dev, &shape)?;
    call.check_shape("the output's gradient", output_grad, x.shape())
}

/// Sums `terms` over the dimensions along which `aligned`, a view of `parameter`, is broadcast.
fn sum_to(call: &mut Call, terms: &Tensor, aligned: &Tensor, parameter: &Tensor) -> Result<Tensor> {
    let dims = Vec::from_iter((0..terms.rank()).filter(|&dim| aligned.shape()[dim] == 1));
    Ok(call.sum(terms, &dims, parameter.dtype(), "")?.reshape(parameter.shape())?)
}
