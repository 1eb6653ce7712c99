//! Batch normalisation.

use ops_elementwise::{BinaryOp, UnaryOp};

use crate::error::require;
use crate::graph::formula::computed_in;
use crate::graph::info::Shape;
use crate::graph::provenance::Role;
use crate::onnx::{Operator, Reader};
use crate::ops::batch_norm::TrainableBatchNorm;
use crate::{Builder, Result, Size, Value};

pub(super) const OPERATORS: &[Operator] = &[Operator::multiple(
    "BatchNormalization",
    7,
    batch_norm,
)
.note(
    "Stored statistics get no gradient, and in training mode a trainer updates them. Before opset \
     14, the two saved ones are refused.",
)];

fn batch_norm(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let ([x, given @ ..], opset) = (r.inputs::<5>()?, r.opset());
    let (epsilon, momentum) = (r.number("epsilon", 1e-5)?, r.number("momentum", 0.9)?);
    let training = r.flag("training_mode", 14, opset < 14 && (1..5).any(|i| r.wants(i)))?;
    let info = r.info(x)?.clone();
    require!(info.dtype().is_float() && info.rank() > 0, "it takes a batch of floats, not {info}");
    let own = if opset >= 9 || r.flag("spatial", 7, true)? { 1..2 } else { 1..info.rank() };
    let dims = Shape::from_iter((0..info.rank()).filter(|dim| !own.contains(dim)));
    let (shape, wide) = (crate::ops::reduce::kept_shape(&info, &dims), computed_in(info.dtype()));
    let aligned = |b: &mut Builder, x| b.cast(x, wide).and_then(|x| b.reshape_to(x, &shape[1..]));

    let (scale, bias, x) = (aligned(r, given[0])?, aligned(r, given[1])?, r.cast(x, wide)?);
    let normalise = |b: &mut Builder, deviation, variance| {
        let spread = b.with_number(BinaryOp::Add, variance, epsilon)?;
        let factor = b.unary(UnaryOp::Sqrt, spread).and_then(|spread| b.div(scale, spread))?;
        let y = b.mul(deviation, factor).and_then(|y| b.add(y, bias))?;
        b.cast(y, info.dtype())
    };
    // Statistics that the graph computes are operands like any other.
    let stored = [given[2], given[3]].map(|statistic| r.graph().weight_under(statistic));
    let [mean, variance] = [0, 1].map(|i| {
        let statistic = if stored[i].is_some() { r.detach(given[2 + i])? } else { given[2 + i] };
        aligned(r, statistic)
    });
    let running = [mean?, variance?];
    let by_running =
        |b: &mut Builder| b.sub(x, running[0]).and_then(|it| normalise(b, it, running[1]));

    // The dynamo exporter writes a batch norm for inference, although its module was training.
    let facts = stored[0].and_then(|it| r.provenance().weights.get(r.graph()[it].name.as_ref()?));
    if !training && facts.is_none_or(|facts| facts.role != Role::RunningStatistic) {
        return Ok(vec![by_running(r)?]);
    }
    let mean = r.mean(x, &dims).and_then(|mean| aligned(r, mean))?;
    let deviation = r.sub(x, mean)?;
    let variance = r.unary(UnaryOp::Square, deviation)?;
    let variance = r.mean(variance, &dims).and_then(|variance| aligned(r, variance))?;
    let by_batch = normalise(r, deviation, variance)?;
    let as_written = if training { by_batch } else { by_running(r)? };

    // PyTorch's running variance is the unbiased estimate, and ONNX's is not.
    let sizes = info.sizes();
    let count = Size::product(dims.iter().map(|&dim| &sizes[dim]));
    let estimate = match count.fixed().map(|count| count as f64) {
        _ if !r.provenance().is_from_pytorch || count.is_at_most(1) => variance,
        Some(count) => r.scale(variance, count / (count - 1.0))?,
        None => {
            let sum = r.with_size(BinaryOp::Mul, variance, &count)?;
            r.with_size(BinaryOp::Div, sum, &(count - 1))?
        }
    };
    let marked = [as_written, by_batch, given[2], mean, given[3], estimate];
    let mut outputs = vec![r.apply_one(TrainableBatchNorm { momentum }, &marked)?];
    for (i, new) in [mean, variance].into_iter().enumerate().filter(|_| training) {
        let (old, new) = (r.scale(running[i], momentum)?, r.scale(new, 1.0 - momentum)?);
        let like = r.info(given[2 + i])?.clone();
        let blend = r.add(old, new).and_then(|blend| r.cast(blend, like.dtype()))?;
        outputs.push(r.reshape(blend, like.shape())?);
    }
    Ok(outputs)
}
