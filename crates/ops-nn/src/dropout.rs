//! Dropout, whose mask is never stored.

use ops_elementwise::{Distribution, Expr, map_in_place};
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::call::{Call, computed_in};
use crate::{Error, Result};

/// Zeroes each element of `x` with this `probability`, and divides the others by `1 - probability`.
///
/// `seed` and `stream` hold one integer each. The mask depends only on them and on the positions,
/// never on the layout, the type or the target. Give each dropout and each step its own stream.
pub fn dropout(
    graph: &mut Graph,
    x: &Tensor,
    seed: &Tensor,
    stream: &Tensor,
    probability: f64,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::build(graph, program, name, |call| {
        let (expr, [seed, stream]) = prepare(call, x, [seed, stream], probability)?;
        call.map(&expr, &[x, &seed, &stream], "")
    })
}

/// Like [`dropout`], but replaces the values of `x`.
pub fn dropout_in_place(
    graph: &mut Graph,
    x: &Tensor,
    seed: &Tensor,
    stream: &Tensor,
    probability: f64,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    Call::build(graph, program, name, |call| {
        let (expr, [seed, stream]) = prepare(call, x, [seed, stream], probability)?;
        Ok(map_in_place(call.graph, &expr, &[x, &seed, &stream], &mut call.steps, "")?)
    })
}

/// The gradient of the `x` of a [`dropout`]. The same seed and stream give its mask again.
pub fn dropout_grad(
    graph: &mut Graph,
    y_grad: &Tensor,
    seed: &Tensor,
    stream: &Tensor,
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

/// The expression over `x`, the seed and the stream, and those two as scalars.
fn prepare(
    call: &Call,
    x: &Tensor,
    [seed, stream]: [&Tensor; 2],
    probability: f64,
) -> Result<(Expr, [Tensor; 2])> {
    call.check_floats([x])?;
    if !(0.0..=1.0).contains(&probability) {
        let (name, parameter) = (call.name(), "the probability");
        return Err(Error::Parameter { name, parameter, value: probability, rule: "from 0 to 1" });
    }
    let scalar = |role, tensor: &Tensor| {
        call.check_integers(tensor)?;
        if tensor.len() != 1 {
            call.check_shape(role, tensor, &[])?;
        }
        Ok::<_, Error>(tensor.reshape([])?)
    };
    let scalars = [scalar("the seed", seed)?, scalar("the stream", stream)?];
    let [x_value, seed, stream] = [0, 1, 2].map(Expr::input);
    Ok((dropout_expr(&x_value, &seed, &stream, probability, x.dtype()), scalars))
}
