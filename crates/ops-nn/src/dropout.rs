//! Dropout, whose mask is never stored.

use ops_elementwise::{Distribution, Expr, Operand, map_in_place};
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::call::{Call, computed_in};
use crate::{Error, Result};

/// Zeroes each element of `x` with this `probability`, and divides the others by `1 - probability`.
///
/// `seed` and `stream` are integers, or tensors of one integer. The mask depends only on them and
/// on the positions, never on the layout, the type or the target. Give each dropout and each step
/// its own stream.
pub fn dropout(
    graph: &mut Graph,
    x: &Tensor,
    seed: impl Into<Operand>,
    stream: impl Into<Operand>,
    probability: f64,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        let (expr, inputs) = prepare(call, x, [seed.into(), stream.into()], probability)?;
        call.map(&expr, &Vec::from_iter(&inputs), "")
    })
}

/// Like [`dropout`], but replaces the values of `x`.
pub fn dropout_in_place(
    graph: &mut Graph,
    x: &Tensor,
    seed: impl Into<Operand>,
    stream: impl Into<Operand>,
    probability: f64,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    Call::build(graph, program, name, |call| {
        let (expr, inputs) = prepare(call, x, [seed.into(), stream.into()], probability)?;
        Ok(map_in_place(call.graph, &expr, &Vec::from_iter(&inputs), &mut call.steps, "")?)
    })
}

/// The gradient of the `x` of a [`dropout`]. The same seed and stream give its mask again.
pub fn dropout_grad(
    graph: &mut Graph,
    y_grad: &Tensor,
    seed: impl Into<Operand>,
    stream: impl Into<Operand>,
    probability: f64,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    dropout(graph, y_grad, seed, stream, probability, program, name)
}

/// [`dropout`] of an `x` of type `dtype`, or its gradient, as an expression to fuse with others.
/// Mapping it is an error unless `probability` is from 0 to 1.
pub fn dropout_expr(x: &Expr, seed: &Expr, stream: &Expr, probability: f64, dtype: DType) -> Expr {
    let kept = 1.0 - probability;
    let mask =
        Expr::random(Distribution::Bernoulli { probability: kept }, DType::Bool, seed, stream);
    mask.select(x.cast(computed_in(dtype)) * kept.recip(), 0.0).cast(dtype)
}

/// The expression and its inputs: `x`, and then any seed and stream as scalars.
fn prepare(
    call: &Call,
    x: &Tensor,
    [seed, stream]: [Operand; 2],
    probability: f64,
) -> Result<(Expr, Vec<Tensor>)> {
    call.check_floats([x])?;
    if !(0.0..=1.0).contains(&probability) {
        let (name, parameter) = (call.name(), "the probability");
        return Err(Error::BadParameter {
            name,
            parameter,
            value: probability,
            rule: "from 0 to 1",
        });
    }
    let mut inputs = vec![x.clone()];
    let mut scalar = |role, operand: Operand| -> Result<Expr> {
        let Some(tensor) = operand.tensor() else { return Ok(operand.to_expr(&mut Vec::new())) };
        call.check_integers(tensor)?;
        if tensor.len() != 1 {
            call.check_shape(role, tensor, &[])?;
        }
        inputs.push(tensor.reshape([])?);
        Ok(Expr::input(inputs.len() - 1))
    };
    let (seed, stream) = (scalar("the seed", seed)?, scalar("the stream", stream)?);
    Ok((dropout_expr(&Expr::input(0), &seed, &stream, probability, x.dtype()), inputs))
}
