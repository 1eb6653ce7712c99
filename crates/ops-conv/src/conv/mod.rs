//! Convolution. Its gradients are convolutions too, of other views of the same tensors.

mod codelet;
mod emit;
pub(crate) mod gradients;
mod host;
mod methods;
mod operands;
pub(crate) mod options;
pub(crate) mod plan;
mod problem;
mod tiles;

use kernels::MapProgram;
use operands::{Operands, grouped_activations, grouped_weights};
use problem::Geometry;
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::layout::{add_activations, check_operand, check_type, map_activations};
use crate::window::output_shape;
use crate::{ConvOptions, Error, Result, Window};

/// Slides `weights` of `[outputs, inputs / groups, kernel…]` over `input` of `[batch, inputs, field…]`,
/// and gives `[batch, outputs, field…]`. As in every framework, the kernel is not flipped.
pub fn convolution(
    graph: &mut Graph,
    input: &Tensor,
    weights: &Tensor,
    window: &Window,
    options: &ConvOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (dtype, groups) = (input.dtype(), options.groups);
    check_operand(graph, name, "input", input, (dtype, input.shape()))?;
    check_operand(graph, name, "weights", weights, (dtype, weights.shape()))?;
    let geometry = geometry_of(dtype, input.shape(), weights.shape(), window, groups)?;
    let shape = output_shape(geometry.batch, weights.dim(0)?, &geometry.axes, input.rank() - 2);
    let (output, operands, epilogue) = prepare(graph, [input, weights], &shape, options, name)?;
    emit::emit(&mut graph.scope(name), geometry, &operands, (options, epilogue.as_ref()), program)?;
    Ok(output)
}

/// The shape of a [`convolution`]'s result, or why these shapes make none.
pub fn convolution_shape(
    input_shape: impl AsRef<[usize]>,
    weights_shape: impl AsRef<[usize]>,
    window: &Window,
    groups: usize,
) -> Result<Vec<usize>> {
    let (input, weights) = (input_shape.as_ref(), weights_shape.as_ref());
    let Geometry { batch, axes, .. } = geometry_of(DType::F32, input, weights, window, groups)?;
    Ok(output_shape(batch, weights[0], &axes, input.len() - 2))
}

fn geometry_of(
    dtype: DType,
    input: &[usize],
    weights: &[usize],
    window: &Window,
    groups: usize,
) -> Result<Geometry> {
    let refuse = |problem: String| {
        Err(Error::BadShapes { input: input.into(), weights: weights.into(), problem })
    };
    check_type(dtype)?;
    let axes = window.axes(input)?;
    let (&[outputs, inputs, ref kernel @ ..], channels) = (weights, input[1]) else {
        return refuse("the weights need dimensions of outputs, inputs and the kernel".into());
    };
    if kernel != window.kernel() {
        return refuse(format!("their kernel is not the window's, which is {:?}", window.kernel()));
    }
    if groups == 0 || channels % groups != 0 || outputs % groups != 0 {
        return refuse(format!(
            "{groups} groups must divide both the {channels} input and the {outputs} output channels"
        ));
    }
    if inputs != channels / groups {
        return refuse(format!(
            "the weights read {inputs} channels, but with {groups} as the number of groups each has {}",
            channels / groups
        ));
    }
    Ok(Geometry { dtype, batch: input[0], groups, inputs, outputs: outputs / groups, axes })
}

/// Makes a result of this shape, and checks what the options do to it. Gives the result, the grouped
/// operands and the compiled epilogue.
fn prepare(
    graph: &mut Graph,
    [input, weights]: [&Tensor; 2],
    shape: &[usize],
    options: &ConvOptions,
    name: &str,
) -> Result<(Tensor, Operands, Option<MapProgram>)> {
    let ConvOptions { groups, bias, residual, bounds: [low, high], epilogue, .. } = options;
    let dtype = input.dtype();
    bias.iter()
        .try_for_each(|bias| check_operand(graph, name, "bias", bias, (dtype, &shape[1..2])))?;
    residual
        .iter()
        .try_for_each(|it| check_operand(graph, name, "residual", it, (dtype, shape)))?;
    if low.is_nan() || high.is_nan() || low > high {
        return Err(Error::BadOption {
            option: "bounds",
            problem: format!("{low} and {high} must be in order"),
        });
    }
    if let Some(operand) = epilogue.operands().iter().find(|operand| operand.has_extents()) {
        return Err(Error::HasExtents { name: graph.debug_name(name), tensor: operand.info() });
    }
    let compiled = epilogue
        .compile(dtype, shape)
        .map_err(|problem| Error::BadOption { option: "epilogue", problem })?;

    let output = add_activations(graph, dtype, shape, name)?;
    if !graph.target().has_exchange() {
        map_activations(graph, &output)?;
    }
    let grouped = |x: &Tensor| grouped_activations(&x.broadcast_to(shape)?, *groups);
    let operands = Operands {
        input: grouped_activations(input, *groups)?,
        weights: grouped_weights(weights, *groups)?,
        output: grouped(&output)?,
        bias: bias.as_ref().map(|bias| bias.reshape([*groups, shape[1] / groups])).transpose()?,
        residual: residual.as_ref().map(grouped).transpose()?,
        of_epilogue: epilogue.operands().iter().map(grouped).collect::<Result<_>>()?,
    };
    Ok((output, operands, compiled))
}
