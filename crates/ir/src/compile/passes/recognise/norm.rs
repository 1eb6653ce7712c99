//! Layer norm and RMS norm: first the quotient, and then a scale and a bias on any norm.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;

use super::Facts;
use crate::ops::norm::{Norm, NormKind};
use crate::ops::reduce::{Mean, Reduce};
use crate::ops::view::{Broadcast, Reshape};
use crate::{Builder, Graph, Result, Size, Value};

/// Replaces `d / sqrt(mean(d²) + epsilon)`, where `d` is `x` or `x - mean(x)`.
pub(super) fn replace(b: &mut Builder, facts: &mut Facts, y: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let quotient = graph.binary_of(BinaryOp::Div, y).map(|pair| (pair, 0.5));
    let products = graph.either_order(BinaryOp::Mul, y).map(|pair| (pair, -0.5));
    let mut found = quotient.into_iter().chain(products).filter_map(|([d, spread], power)| {
        let padded = base_of(graph, spread, power, 3).filter(|_| graph.are_alike(d, y))?;
        let mut sums = graph.either_order(BinaryOp::Add, padded);
        let (variance, epsilon) = sums
            .find_map(|[variance, epsilon]| Some((variance, graph.number(epsilon)?)))
            .unwrap_or((padded, 0.0));
        let (square, dim) = row_mean_of(graph, variance)?;
        let is_square = graph.binary_of(BinaryOp::Mul, square) == Some([d, d])
            || base_of(graph, square, 2.0, 1) == Some(d);
        let fits = graph.are_alike(square, d) && (0.0..f64::INFINITY).contains(&epsilon);
        (is_square && fits).then_some((d, dim, epsilon))
    });
    let Some((d, dim, epsilon)) = found.next() else { return Ok(None) };

    let difference = graph.binary_of(BinaryOp::Sub, d);
    let centred = difference
        .filter(|&[x, mean]| graph.are_alike(x, d) && row_mean_of(graph, mean) == Some((x, dim)));
    // Where something else uses the mean or the difference, the rest is still an RMS norm.
    let choices = [centred.map(|[x, _]| (NormKind::Layer(dim), x)), Some((NormKind::Rms(dim), d))];
    match choices.into_iter().flatten().find(|&(_, x)| facts.is_private(graph, y, &[x])) {
        Some((kind, x)) => Ok(Some(b.norm(kind, x, None, None, epsilon)?[0])),
        None => Ok(None),
    }
}

/// Moves a factor or an addend that is the same for every row into the norm before it.
pub(super) fn absorb_affine(b: &mut Builder, facts: &mut Facts, y: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let products = graph.either_order(BinaryOp::Mul, y).map(|pair| (pair, true));
    let sums = graph.either_order(BinaryOp::Add, y).map(|pair| (pair, false));
    let mut found = products.chain(sums).filter_map(|([normed, parameter], is_scale)| {
        let (&norm, inputs) = graph.made_by::<Norm>(normed)?;
        let (NormKind::Layer(dim) | NormKind::Rms(dim)) = norm.kind else { return None };
        let row = graph[y].info.rank().checked_sub(dim)?;
        // A residual must not pass for a bias when there happens to be one row.
        let fits = !(norm.bias || is_scale && norm.scale)
            && graph.are_alike(normed, y)
            && graph.sizes_of(parameter).iter().rev().skip(row).all(|size| *size == 1)
            && (graph[parameter].info.rank() <= row
                || graph.is_stored(graph.unarranged(parameter)));
        let inputs = [inputs, &[parameter]].concat();
        let norm = Norm { scale: norm.scale || is_scale, bias: !is_scale, ..norm };
        (fits && parameter != normed && facts.is_private(graph, y, &inputs))
            .then_some((norm, inputs))
    });
    found.next().map(|(norm, inputs)| b.apply_one(norm, &inputs)).transpose()
}

/// The `x` for which `value` is `x` to this power, by at most `steps` operations.
fn base_of(graph: &Graph, value: Value, power: f64, steps: usize) -> Option<Value> {
    let unary = [
        (UnaryOp::Sqrt, 0.5),
        (UnaryOp::Rsqrt, -0.5),
        (UnaryOp::Reciprocal, -1.0),
        (UnaryOp::Square, 2.0),
    ];
    let (base, exponent) = if let Some([base, exponent]) = graph.binary_of(BinaryOp::Pow, value) {
        (base, graph.number(exponent)?)
    } else if let Some([one, base]) = graph.binary_of(BinaryOp::Div, value) {
        (graph.number(one) == Some(1.0)).then_some((base, -1.0))?
    } else if let Some((_, inputs)) = graph.made_by::<Broadcast>(value) {
        (inputs[0], 1.0)
    } else {
        unary.into_iter().find_map(|(op, power)| Some((graph.unary_of(op, value)?, power)))?
    };
    match exponent {
        _ if exponent == power => Some(base),
        1.0 | -1.0 if steps > 1 => base_of(graph, base, power / exponent, steps - 1),
        _ => None,
    }
}

/// If `value` is the mean of some `x` over all its dimensions from one on, in a shape that lines up
/// with `x`, that `x` and that dimension.
fn row_mean_of(graph: &Graph, value: Value) -> Option<(Value, usize)> {
    let value = graph.made_by::<Broadcast>(value).map_or(value, |made| made.1[0]);
    let flat = |value| graph.made_by::<Reshape>(value).map_or(value, |made| made.1[0]);
    let (x, dims) = match graph.made_by::<Mean>(flat(value)) {
        Some((Mean { dims }, inputs)) => (inputs[0], dims),
        None => {
            let (sum, factor) = graph.scaled_from(flat(value))?;
            let (Reduce { op: ReduceOp::Add, dims }, &[x]) = graph.made_by(flat(sum))? else {
                return None;
            };
            let sizes = graph.sizes_of(x);
            let count = Size::product(dims.iter().map(|&dim| &sizes[dim])).fixed()?;
            ((factor * count as f64 - 1.0).abs() < 1e-7).then_some((x, dims))?
        }
    };
    let (shape, &first) = (graph.sizes_of(x), dims.first()?);
    let kept =
        (0..shape.len()).rev().map(|dim| if dim < first { shape[dim].clone() } else { 1.into() });
    let given = graph.sizes_of(value).into_iter().rev().chain(std::iter::repeat(1.into()));
    let lines_up = graph[value].info.rank() <= shape.len() && kept.zip(given).all(|(a, b)| a == b);
    let is_fixed = !shape[first..].iter().any(Size::varies);
    (first + dims.len() == shape.len() && lines_up && is_fixed).then_some((x, first))
}
