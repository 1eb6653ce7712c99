//! Layer, RMS and group norm.

mod grad;
mod options;

pub use grad::{norm_bias_grad, norm_grad, norm_scale_grad};
use kernels::internal::RowFn;
pub use options::Norm;
use tilegraph::{Graph, Sequence, Tensor};

use crate::Result;
use crate::call::{Call, computed_in, live_with};
use crate::rows::Rowwise;

/// The result of a [`norm`], with the statistics that its gradients need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Normalised {
    /// `(x - mean) * inv_std_dev * scale + bias`.
    pub output: Tensor,
    /// In `f32`, or `f64` for an operand of that type. It is zero for RMS norm.
    pub mean: Tensor,
    /// `1 / sqrt(variance + epsilon)`, with the type and shape of the mean.
    pub inv_std_dev: Tensor,
}

/// The [`Norm::layer`] of `x` over its last dimension.
pub fn layer_norm(
    graph: &mut Graph,
    x: &Tensor,
    scale: &Tensor,
    bias: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let kind = Norm::layer(x.rank().saturating_sub(1));
    Ok(norm(graph, x, Some(scale), Some(bias), &kind, program, name)?.output)
}

/// The [`Norm::rms`] of `x` over its last dimension.
pub fn rms_norm(
    graph: &mut Graph,
    x: &Tensor,
    scale: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let kind = Norm::rms(x.rank().saturating_sub(1));
    Ok(norm(graph, x, Some(scale), None, &kind, program, name)?.output)
}

/// The [`Norm::group`] of `x`.
pub fn group_norm(
    graph: &mut Graph,
    x: &Tensor,
    scale: &Tensor,
    bias: &Tensor,
    groups: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Ok(norm(graph, x, Some(scale), Some(bias), &Norm::group(groups), program, name)?.output)
}

/// Any norm of `x`, in a new row-major tensor, with its statistics.
///
/// The variance is taken about the mean, so a large offset costs no accuracy. The dimensions that
/// are summed over cannot have extents.
pub fn norm(
    graph: &mut Graph,
    x: &Tensor,
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    kind: &Norm,
    program: &mut Sequence,
    name: &str,
) -> Result<Normalised> {
    Call::build(graph, program, name, |call| normalise(call, x, scale, bias, None, kind))
}

/// Like [`norm`], but writes `output`, which may be `x` itself and is given tiles if it has none.
pub fn norm_into(
    graph: &mut Graph,
    x: &Tensor,
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    kind: &Norm,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Normalised> {
    Call::build(graph, program, name, |call| normalise(call, x, scale, bias, Some(output), kind))
}

fn normalise(
    call: &mut Call,
    x: &Tensor,
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    output: Option<&Tensor>,
    kind: &Norm,
) -> Result<Normalised> {
    call.check_floats([x].into_iter().chain(scale).chain(bias))?;
    let shape = kind.statistics_shape(call, x)?;
    let (scale, bias) =
        (spread(call, kind, "the scale", scale, x)?, spread(call, kind, "the bias", bias, x)?);
    let &Norm { centred, unbiased, epsilon, .. } = kind;
    let mut rowwise = Rowwise::new(RowFn::Norm { centred, unbiased, epsilon }, kind.rows(call, x)?);
    for (slot, parameter) in rowwise.inputs[1..].iter_mut().zip([&scale, &bias]) {
        *slot = parameter.as_ref().map(|parameter| kind.rows(call, parameter)).transpose()?;
    }

    let parameters = || scale.iter().chain(&bias);
    let output = match output {
        Some(output) => call.check_output(output, x, parameters()).map(|()| output.clone())?,
        None => call.variable(x.dtype(), x.shape(), "")?,
    };
    rowwise.output = Some(kind.rows(call, &output)?);
    let mean = call.variable(computed_in(x.dtype()), &shape, "mean")?;
    let inv_std_dev = call.variable(mean.dtype(), &shape, "inv_std_dev")?;
    rowwise.results = [Some(mean.clone()), Some(inv_std_dev.clone())];
    rowwise.emit(call)?;

    let output = live_with(&output, parameters().chain([x]))?;
    let live = kind.live_statistics(&output)?;
    let (mean, inv_std_dev) = (live_with(&mean, &live)?, live_with(&inv_std_dev, &live)?);
    Ok(Normalised { output, mean, inv_std_dev })
}

/// A scale or a bias in the shape of `x`.
fn spread(
    call: &Call,
    kind: &Norm,
    role: &'static str,
    parameter: Option<&Tensor>,
    x: &Tensor,
) -> Result<Option<Tensor>> {
    let Some(parameter) = parameter else { return Ok(None) };
    Ok(Some(kind.align_parameter(call, role, parameter, x)?.broadcast_to(x.shape())?))
}
