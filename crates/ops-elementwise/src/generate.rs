//! Values that come from no other tensor: constants, counts and random numbers.

use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::{Distribution, Expr, Operand, Result, Scalar, map_into};

/// Sets every element of `tensor` to `value`, which is cast to its type.
pub fn fill(
    graph: &mut Graph,
    tensor: &Tensor,
    value: impl Into<Scalar>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    map_into(graph, &Expr::constant(tensor.dtype(), value), &[], tensor, program, name)
}

/// Sets `tensor` to `start`, `start + 1` and so on, in row-major order. `start` is a number or a
/// tensor of one element. Integers wrap, and floats are rounded once.
pub fn iota(
    graph: &mut Graph,
    tensor: &Tensor,
    start: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let (start, mut inputs) = (start.into().into_scalar(&graph.debug_name(name))?, Vec::new());
    let exact = if tensor.dtype().is_float() { DType::F64 } else { tensor.dtype() };
    let first = start.to_expr(&mut inputs);
    let first = if start.tensor().is_some() { first.cast(exact) } else { first };
    let expr = (Expr::position().cast(exact) + first).cast(tensor.dtype());
    map_into(graph, &expr, &inputs, tensor, program, name)
}

/// A new tensor of random numbers: see [`random_into`].
#[allow(clippy::too_many_arguments, reason = "none has a default")]
pub fn random(
    graph: &mut Graph,
    distribution: Distribution,
    dtype: DType,
    shape: impl AsRef<[usize]>,
    seed: impl Into<Operand>,
    stream: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let output = graph.add_mapped_variable(dtype, shape, name)?;
    random_into(graph, distribution, seed, stream, &output, program, name)?;
    Ok(output)
}

/// Fills `output` with random numbers. `seed` and `stream` are integers, or tensors of one integer.
///
/// A number depends on those two and on its row-major position, and never on the tile mapping or
/// the number of threads. There is no hidden state: for fresh numbers, change the seed or stream.
pub fn random_into(
    graph: &mut Graph,
    distribution: Distribution,
    seed: impl Into<Operand>,
    stream: impl Into<Operand>,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let (full_name, mut inputs) = (graph.debug_name(name), Vec::new());
    let seed = seed.into().into_scalar(&full_name)?;
    let stream = stream.into().into_scalar(&full_name)?;
    let (seed, stream) = (seed.to_expr(&mut inputs), stream.to_expr(&mut inputs));
    let expr = Expr::random(distribution, output.dtype(), seed, stream);
    map_into(graph, &expr, &inputs, output, program, name)
}
