//! The order of dimensions that this crate works in, and checks that all its functions share.

use tilegraph::{DType, Graph, Tensor};

use crate::{Error, Result};

/// `[batch, channels, field…]` as `[batch, depth, height, width, channels]`.
pub(crate) fn channels_last(x: &Tensor) -> Result<Tensor> {
    Ok(x.reshape_partial(2..2, vec![1; 5 - x.rank()])?.move_dim(1, 4)?)
}

/// A new tensor of `[batch, channels, field…]`, whose channels lie side by side. It is not mapped.
pub(crate) fn add_activations(
    graph: &mut Graph,
    dtype: DType,
    shape: &[usize],
    name: &str,
) -> Result<Tensor> {
    let stored = [&shape[..1], &shape[2..], &shape[1..2]].concat();
    Ok(graph.add_variable(dtype, stored, name)?.move_dim(shape.len() - 1, 1)?)
}

/// Spreads activations evenly over the tiles, in the order of their memory.
pub(crate) fn map_activations(graph: &mut Graph, x: &Tensor) -> Result<()> {
    Ok(graph.map_linearly(&x.move_dim(1, x.rank() - 1)?)?)
}

pub(crate) fn check_type(dtype: DType) -> Result<()> {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => Ok(()),
        _ => Err(Error::BadType { dtype }),
    }
}

/// Checks that `tensor` is the graph's, is whole, and has this type and shape.
pub(crate) fn check_operand(
    graph: &Graph,
    name: &str,
    role: &'static str,
    tensor: &Tensor,
    (dtype, shape): (DType, &[usize]),
) -> Result<()> {
    let name = graph.debug_name(name);
    graph.check_owns(tensor, format_args!("`{name}`"))?;
    check_type(dtype)?;
    if (tensor.dtype(), tensor.shape()) != (dtype, shape) {
        return Err(Error::BadOperand {
            name,
            role,
            tensor: tensor.info(),
            dtype,
            shape: shape.into(),
        });
    }
    if tensor.has_extents() {
        return Err(Error::HasExtents { name, tensor: tensor.info() });
    }
    Ok(())
}
