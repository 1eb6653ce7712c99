//! The two gradients of a convolution.

use tilegraph::{Graph, Sequence, Tensor};

use super::emit::emit;
use super::operands::{Operands, grouped_activations, grouped_weights};
use super::problem::{Geometry, product};
use super::{geometry_of, prepare};
use crate::layout::check_operand;
use crate::split::indices;
use crate::window::{Axis, output_shape};
use crate::{ConvOptions, Error, Result, Window};

/// The most phases of a transposed convolution, each of which may be a step.
const MAX_PHASES: usize = 4096;
const FEW_CHANNELS: usize = 8;

/// The transpose of the [`convolution`](crate::convolution) whose input has `shape`, and so the
/// gradient of that input. `input` has the shape of that convolution's result, and the weights are its.
///
/// Outputs whose positions differ by a multiple of the stride form a *phase*, which is a plain
/// convolution with some of the taps. So no zero is inserted or multiplied.
#[expect(clippy::too_many_arguments, reason = "they are a convolution's, and the shape")]
pub fn transposed_convolution(
    graph: &mut Graph,
    input: &Tensor,
    weights: &Tensor,
    shape: impl AsRef<[usize]>,
    window: &Window,
    options: &ConvOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (dtype, shape) = (input.dtype(), shape.as_ref());
    check_operand(graph, name, "weights", weights, (dtype, weights.shape()))?;
    let forward = geometry_of(dtype, shape, weights.shape(), window, options.groups)?;
    let expected = output_shape(forward.batch, weights.dim(0)?, &forward.axes, shape.len() - 2);
    check_operand(graph, name, "input", input, (dtype, &expected))?;
    let phases = forward.axes.map(|axis| axis.stride.min(axis.input));
    if product(&phases) > MAX_PHASES {
        let problem =
            format!("its strides multiply to {}, and the limit is {MAX_PHASES}", product(&phases));
        return Err(Error::BadWindow {
            input: shape.into(),
            kernel: window.kernel().into(),
            problem,
        });
    }

    let (output, mut all, epilogue) = prepare(graph, [input, weights], shape, options, name)?;
    all.weights = all.weights.transpose()?;
    let mut parts = Vec::new();
    for phase in indices(phases) {
        let (mut operands, mut axes) = (all.clone(), forward.axes);
        for (dim, axis) in axes.iter_mut().enumerate() {
            let (whole, taps) = (*axis, Taps::of_phase(axis, phase[dim]));
            let every = |x: &Tensor, first: usize, step: usize| -> Result<Tensor> {
                Ok(x.slice(1 + dim, first..x.shape()[1 + dim])?.subsample(1 + dim, step)?)
            };
            operands = operands.viewing_output(|x| every(x, phase[dim], whole.stride))?;
            operands.weights = every(&operands.weights, taps.first, taps.step)?.reverse(1 + dim)?;
            *axis = taps.axis(&whole, phase[dim]);
        }
        parts.push((axes, operands));
    }
    // Few channels leave vectors idle, so phases that read the same inputs become more channels.
    let may_join = forward.inputs < FEW_CHANNELS && forward.outputs > 1;
    for alike in parts.chunk_by(|first, second| may_join && first.0 == second.0) {
        let operands = Operands::joined(&Vec::from_iter(alike.iter().map(|part| &part.1)))?;
        let (axes, outputs) = (alike[0].0, forward.inputs * alike.len());
        let geometry = Geometry { inputs: forward.outputs, outputs, axes, ..forward };
        emit(&mut graph.scope(name), geometry, &operands, (options, epilogue.as_ref()), program)?;
    }
    Ok(output)
}

/// The evenly spaced taps through which a strided convolution reads the inputs of one phase.
struct Taps {
    first: usize,
    step: usize,
}

impl Taps {
    fn of_phase(axis: &Axis, phase: usize) -> Self {
        let stride = axis.stride as i64;
        let step = (1..axis.stride.min(axis.kernel))
            .find(|step| (*step as i64 * axis.dilation as i64) % stride == 0);
        let step = step.unwrap_or(axis.stride.min(axis.kernel));
        let first = (0..step).find(|&tap| (phase as i64 - axis.position(0, tap)) % stride == 0);
        Self { first: first.unwrap_or(axis.kernel), step }
    }

    /// The convolution that makes the phase, with these taps in reverse.
    fn axis(&self, forward: &Axis, phase: usize) -> Axis {
        let kernel = (forward.kernel - self.first).div_ceil(self.step);
        let last = forward.position(0, self.first + kernel.saturating_sub(1) * self.step);
        Axis {
            input: forward.output,
            output: (forward.input - phase).div_ceil(forward.stride),
            kernel,
            stride: 1,
            dilation: if kernel > 1 { self.step * forward.dilation / forward.stride } else { 1 },
            origin: if kernel > 0 { (phase as i64 - last) / forward.stride as i64 } else { 0 },
        }
    }
}

/// The gradient of a [`convolution`](crate::convolution)'s weights, from its input and the gradient of
/// its result. Of the options, only the groups, the partials, the memory proportion and the cache count.
pub fn convolution_weight_grad(
    graph: &mut Graph,
    input: &Tensor,
    output_grad: &Tensor,
    window: &Window,
    options: &ConvOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (dtype, groups) = (input.dtype(), options.groups);
    check_operand(graph, name, "input", input, (dtype, input.shape()))?;
    let channels = [output_grad.dim(1)?, input.dim(1)? / groups.max(1)];
    let shape = [&channels, window.kernel()].concat();
    let forward = geometry_of(dtype, input.shape(), &shape, window, groups)?;
    let expected = output_shape(forward.batch, shape[0], &forward.axes, shape.len() - 2);
    check_operand(graph, name, "gradient", output_grad, (dtype, &expected))?;

    let stored =
        graph.add_variable(dtype, [window.kernel(), &[shape[1], shape[0]]].concat(), name)?;
    if !graph.target().has_exchange() {
        graph.map_linearly(&stored)?;
    }
    let grad = stored.move_dims([shape.len() - 1, shape.len() - 2], [0, 1])?;

    // The gradient of the result slides over the input, and the batch is summed as channels are.
    let (x, y) = (grouped_activations(input, groups)?, grouped_activations(output_grad, groups)?);
    let mut axes = forward.axes.map(|axis| Axis {
        output: axis.kernel,
        kernel: axis.output,
        stride: axis.dilation,
        dilation: axis.stride,
        ..axis
    });
    let (mut geometry, mut views) = (
        Geometry { batch: forward.inputs, inputs: forward.batch, axes, ..forward },
        [x.move_dims([0, 5], [5, 0])?, y.permute([4, 1, 2, 3, 0, 5])?],
    );
    // With the batch as the kernel's depth instead, a depthwise gradient is depthwise too.
    if forward.is_depthwise() && forward.axes[0] == Axis::UNIT {
        axes[0] = Axis { input: forward.batch, kernel: forward.batch, ..Axis::UNIT };
        geometry = Geometry { batch: 1, axes, ..forward };
        views = [x.move_dim(0, 1)?, y.permute([4, 0, 2, 3, 1, 5])?];
    }
    let ([input, weights], output) =
        (views, grouped_weights(&grad, groups)?.move_dims([0, 4], [4, 0])?);
    let operands =
        Operands { input, weights, output, bias: None, residual: None, of_epilogue: Vec::new() };
    let plain = ConvOptions {
        memory_proportion: options.memory_proportion,
        partials_type: options.partials_type,
        cache: options.cache.clone(),
        winograd: false,
        ..ConvOptions::new()
    };
    emit(&mut graph.scope(name), geometry, &operands, (&plain, None), program)?;
    Ok(grad)
}
