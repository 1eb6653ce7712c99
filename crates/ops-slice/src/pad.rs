//! Padding, as a view.

use kernels::Scalar;
use tilegraph::{Graph, Tensor, with_element};

use crate::Result;
use crate::check::Call;

/// What fills the new positions. Each example pads `a b c` by two at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// One value, cast to the tensor's type: `0 0 a b c 0 0`.
    Constant(Scalar),
    /// The nearest element: `a a a b c c c`.
    Edge,
    /// The mirror image about the nearest element: `c b a b c b a`.
    Reflect,
    /// The other end: `b c a b c a b`.
    Wrap,
}

/// The view of `tensor` with `amounts[i]` more positions before and after it along `dims[i]`.
///
/// A negative amount removes positions, before any are added. Padding may be longer than the
/// tensor, as in NumPy. The view repeats elements or holds a constant, so it cannot be written.
/// Extents along the other dimensions stay.
///
/// ```
/// # use ops_slice::Padding;
/// # use tilegraph::{Engine, Graph, Sequence, Target};
/// let mut graph = Graph::new(Target::host());
/// let x = graph.add_constant([3], &[1, 2, 3], "x")?;
/// let padded = ops_slice::pad(&mut graph, &x, [0], &[(1, 2)], Padding::Reflect, "padded")?;
/// let result = graph.host_read(&padded, "padded")?;
/// let mut engine = Engine::new(&graph.compile(Sequence::new())?)?;
/// assert_eq!(engine.read::<i32>(&result)?, [2, 1, 2, 3, 2, 1]);
/// # Ok::<(), ops_slice::Error>(())
/// ```
pub fn pad(
    graph: &mut Graph,
    tensor: &Tensor,
    dims: impl AsRef<[usize]>,
    amounts: &[(isize, isize)],
    padding: Padding,
    name: &str,
) -> Result<Tensor> {
    let (call, dims) = (Call::new(graph, "pad", name, &[])?, dims.as_ref());
    graph.check_owns(tensor, &call)?;
    call.dims(tensor.shape(), dims)?;
    if dims.len() != amounts.len() {
        return Err(call.bad_dims(tensor.shape(), dims, "give one pair of amounts for each"));
    }
    let constant = match padding {
        Padding::Constant(value) => Some(with_element!(tensor.dtype(), T => {
            graph.add_constant([], &[value.to_element::<T>()], name)?
        })),
        _ => None,
    };
    let mut padded = tensor.clone();
    for (&dim, &(before, after)) in dims.iter().zip(amounts) {
        let [front, back] = [before, after].map(|amount| amount.min(0).unsigned_abs());
        let (size, removed) = (tensor.shape()[dim], front.saturating_add(back));
        let needed = format_args!("have {removed} positions to remove from dimension {dim}");
        call.require(removed <= size, "input", tensor, needed)?;
        padded = padded.slice(dim, front..size - back)?;

        let added = [before, after].map(|amount| amount.max(0).unsigned_abs());
        if added == [0, 0] {
            continue;
        }
        let needed = format_args!("have no extent along dimension {dim}");
        call.require(!tensor.has_extent_along(dim), "input", tensor, needed)?;
        let needed = format_args!("keep a position of dimension {dim} to repeat");
        call.require(constant.is_some() || removed < size, "input", tensor, needed)?;
        let [head, tail] = match &constant {
            Some(constant) => added.map(|len| block_of(constant, &padded, dim, len)),
            None => repeats(&padded, dim, added, padding)?.map(Ok),
        };
        padded = Tensor::concat([&head?, &padded, &tail?], dim)?;
    }
    Ok(padded)
}

/// `constant` in the shape and extents of `like`, but with `len` positions along `dim`.
fn block_of(constant: &Tensor, like: &Tensor, dim: usize, len: usize) -> Result<Tensor> {
    let mut shape = like.shape().to_vec();
    shape[dim] = len;
    let block = constant.broadcast_to(shape)?;
    Ok(if like.is_empty() { block } else { block.with_extents_of(&like.slice(dim, 0..1)?)? })
}

/// The positions before and after `tensor`, which are its own.
fn repeats(
    tensor: &Tensor,
    dim: usize,
    [before, after]: [usize; 2],
    padding: Padding,
) -> Result<[Tensor; 2]> {
    // What follows a tensor's end. What precedes its start follows the end of its reverse.
    let sequel = |tensor: &Tensor, len: usize| -> Result<Tensor> {
        let size = tensor.shape()[dim];
        let period = match padding {
            Padding::Reflect if size > 1 => {
                let back = tensor.slice(dim, 0..size - 1)?.reverse(dim)?;
                if len < size {
                    back
                } else {
                    Tensor::concat([&back, &tensor.slice(dim, 1..size)?], dim)?
                }
            }
            Padding::Wrap => tensor.clone(),
            _ => tensor.slice(dim, size - 1..size)?,
        };
        let (whole, rest) = (len / period.shape()[dim], len % period.shape()[dim]);
        Ok(Tensor::concat([&period.repeat(dim, whole)?, &period.slice(dim, 0..rest)?], dim)?)
    };
    Ok([sequel(&tensor.reverse(dim)?, before)?.reverse(dim)?, sequel(tensor, after)?])
}
