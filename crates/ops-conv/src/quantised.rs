//! Convolution of bytes, as a quantised product whose vertices gather their own patches.

use kernels::internal::Patches;
use ops_matmul::{QuantisedFormat, QuantisedOptions, quantised_matmul};
use tilegraph::{Graph, Sequence, Tensor};

use crate::layout::channels_last;
use crate::window::output_shape;
use crate::{Error, Result, Window};

/// Slides 8-bit weights over `input`, which is `[batch, channels, field…]` of `u8` or `i8`, in one or two
/// dimensions and one group. Padding holds the zero point.
///
/// `weights` holds the bytes that `format` packed of a matrix `[kernel… × channels, outputs]`. The result
/// and the options are as for [`quantised_matmul`], with tensors of `[batch, outputs, field…]`.
#[allow(clippy::too_many_arguments, reason = "the same order as every other operation")]
pub fn quantised_convolution(
    graph: &mut Graph,
    input: &Tensor,
    weights: &Tensor,
    format: &QuantisedFormat,
    window: &Window,
    options: &QuantisedOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (axes, outputs) = (window.axes(input.shape())?, format.shape()[1]);
    if input.rank() > 4 {
        let problem =
            "a convolution of bytes has one or two dimensions; cast the operands to floats".into();
        return Err(Error::BadShapes {
            input: input.shape().into(),
            weights: format.shape().into(),
            problem,
        });
    }
    let (shape, field) =
        (output_shape(input.dim(0)?, outputs, &axes, input.rank() - 2), [axes[1], axes[2]]);
    let patches = Patches {
        kernel: field.map(|axis| axis.kernel),
        strides: field.map(|axis| axis.stride),
        dilations: field.map(|axis| axis.dilation),
        origin: field.map(|axis| axis.origin),
        field: field.map(|axis| axis.output),
    };
    let last = shape.len() - 1;
    let as_rows = |x: &Tensor| x.broadcast_to(&shape)?.move_dim(1, last)?.flatten_dims(0..last);
    let options = options.clone().viewing_output(as_rows)?.patches(patches);
    let image = channels_last(input)?.squeeze([1])?;
    let rows = quantised_matmul(graph, &image, weights, format, &options, program, name)
        .map_err(|error| Error::Product(error.into()))?;
    Ok(rows.reshape([&shape[..1], &shape[2..], &[outputs]].concat())?.move_dim(last, 1)?)
}
