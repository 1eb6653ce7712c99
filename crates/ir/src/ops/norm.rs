//! Layer, RMS and group norm.

use ops_reduce::ReduceOp;
use tilegraph::Tensor;

use crate::error::require;
use crate::graph::Values;
use crate::graph::formula::computed_in;
use crate::graph::info::{Shape, broadcast_sizes, sizes_agree};
use crate::{Aliasing, Backward, Builder, Lowering, Op, Result, Value, ValueInfo};

/// Which elements a norm takes together, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NormKind {
    /// The dimensions from this one on. The scale and the bias broadcast to the operand.
    Layer(usize),
    /// Like `Layer`, but the mean is taken to be zero.
    Rms(usize),
    /// This many runs of the channels of `[batch, channels, ..]`, each with all later dimensions.
    /// The scale and the bias are `[channels]`.
    Group(usize),
}

/// Takes the operand, and then the scale and the bias if it has them. Gives the result, the mean
/// and the inverse standard deviation. Those two lack the dimensions that are summed over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Norm {
    pub(crate) kind: NormKind,
    pub(crate) epsilon: f64,
    pub(crate) scale: bool,
    pub(crate) bias: bool,
}

impl Norm {
    fn options(&self) -> ops_nn::Norm {
        let norm = match self.kind {
            NormKind::Layer(dim) => ops_nn::Norm::layer(dim),
            NormKind::Rms(dim) => ops_nn::Norm::rms(dim),
            NormKind::Group(groups) => ops_nn::Norm::group(groups),
        };
        norm.epsilon(self.epsilon)
    }

    /// The part of the operand's gradient that comes through the statistics.
    fn statistics_grad(&self, b: &mut Builder, cx: &Backward) -> Result<Option<Value>> {
        let centred = !matches!(self.kind, NormKind::Rms(_));
        let (mean_grad, inverse_grad) = (cx.output_grad(1).filter(|_| centred), cx.output_grad(2));
        let (x, statistics) = (b.info(cx.input(0)?)?.clone(), b.info(cx.output(1)?)?.clone());
        if x.is_empty() || mean_grad.or(inverse_grad).is_none() {
            return Ok(None);
        }
        let (rows, count) = (statistics.len(), x.len() / statistics.len());
        let mut sum = b.reshape(mean_grad.unwrap_or(cx.output(1)?), [rows, 1])?;
        if let Some(grad) = inverse_grad {
            let (mean, inverse) = (b.reshape(cx.output(1)?, [rows, 1])?, cx.output(2)?);
            let cube = b.mul(inverse, inverse).and_then(|square| b.mul(square, inverse))?;
            let slope = b.mul(cube, grad).and_then(|slope| b.reshape(slope, [rows, 1]))?;
            let wide = b.cast(cx.input(0)?, statistics.dtype())?;
            let deviation = b.reshape(wide, [rows, count]).and_then(|x| b.sub(mean, x))?;
            let term = b.mul(deviation, slope)?;
            sum = if mean_grad.is_some() { b.add(sum, term)? } else { term };
        }
        let grad = b.scale(sum, (count as f64).recip()).and_then(|sum| b.cast(sum, x.dtype()))?;
        b.broadcast_to(grad, [rows, count]).and_then(|grad| b.reshape(grad, x.shape())).map(Some)
    }
}

impl Op for Norm {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let count = 1 + usize::from(self.scale) + usize::from(self.bias);
        require!(inputs.len() == count, "it takes {count} inputs, not {}", inputs.len());
        require!(inputs.iter().all(|x| x.dtype().is_float()), "it takes floats; cast the inputs");
        let (x, epsilon) = (inputs[0], self.epsilon);
        require!(
            (0.0..f64::INFINITY).contains(&epsilon),
            "epsilon must be finite and not negative"
        );
        let shape = match self.kind {
            NormKind::Layer(dim) | NormKind::Rms(dim) => {
                require!(dim <= x.rank(), "{x} has no dimension {dim}");
                let fits = sizes_agree(&broadcast_sizes(inputs)?, &x.sizes());
                require!(fits, "the scale and the bias must broadcast to {x}");
                x.sizes()[..dim].to_vec()
            }
            NormKind::Group(groups) => {
                let channels = x.dim(1)?;
                let divides = groups > 0 && channels.is_multiple_of(groups);
                require!(divides, "{channels} channels do not make {groups} equal groups");
                let fits = inputs[1..].iter().all(|parameter| parameter.shape() == [channels]);
                require!(fits, "the scale and the bias must have the shape [{channels}]");
                vec![x.size(0)?, groups.into()]
            }
        };
        let statistic = ValueInfo::sized(computed_in(x.dtype()), shape);
        Ok(vec![x.clone(), statistic.clone(), statistic])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::MayOverwrite(0)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (inputs, kind) = (cx.inputs()?, self.options());
        let (x, scale) = (&inputs[0], inputs.get(1).filter(|_| self.scale));
        let bias = inputs.last().filter(|_| self.bias);
        let norm = match cx.destination(0) {
            Some(y) => ops_nn::norm_into(cx.graph, x, scale, bias, &kind, &y, cx.program, cx.name),
            None => ops_nn::norm(cx.graph, x, scale, bias, &kind, cx.program, cx.name),
        }?;
        cx.set_output(0, norm.output)?;
        cx.set_output(1, norm.mean)?;
        cx.set_output(2, norm.inv_std_dev)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let through_statistics = self.statistics_grad(b, cx)?;
        let Some(grad) = cx.output_grad(0) else {
            return through_statistics.map_or(Ok(()), |grad| cx.set(0, grad));
        };
        let mut inputs = vec![cx.input(0)?, cx.output(1)?, cx.output(2)?, grad];
        inputs.extend(self.scale.then(|| cx.inputs()[1]));
        if cx.wants(0) {
            let x_grad = b.apply_one(NormGrad(*self), &inputs)?;
            cx.set(0, through_statistics.map_or(Ok(x_grad), |more| b.add(x_grad, more))?)?;
        }
        if self.scale && cx.wants(1) {
            cx.set(1, b.apply_one(NormScaleGrad(*self), &inputs)?)?;
        }
        let last = cx.inputs().len() - 1;
        if self.bias && cx.wants(last) {
            let mut bias_grad = b.cast(grad, b.info(cx.input(last)?)?.dtype())?;
            if let NormKind::Group(_) = self.kind {
                let dims = Shape::from_iter((0..b.info(grad)?.rank()).filter(|&dim| dim != 1));
                bias_grad = b.reduce(ReduceOp::Add, bias_grad, dims)?;
            }
            cx.set(last, bias_grad)?;
        }
        Ok(())
    }
}

/// Takes a norm's operand, its two statistics, the gradient of its result, and any scale.
#[derive(Debug)]
pub(crate) struct NormGrad(pub(crate) Norm);

impl Op for NormGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let ([x, mean, inverse, grad], kind) = (grad_operands(cx)?, self.0.options());
        let scale = self.0.scale.then(|| cx.input(4)).transpose()?;
        let (scale, program) = (scale.as_ref(), &mut *cx.program);
        let x_grad = ops_nn::norm_grad(
            cx.graph, &x, scale, &mean, &inverse, &grad, &kind, program, cx.name,
        )?;
        cx.set_output(0, x_grad)
    }
}

/// Takes what [`NormGrad`] does.
#[derive(Debug)]
pub(crate) struct NormScaleGrad(pub(crate) Norm);

impl Op for NormScaleGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[4].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let ([x, mean, inverse, grad], kind) = (grad_operands(cx)?, self.0.options());
        let scale = cx.input(4)?;
        let scale_grad = ops_nn::norm_scale_grad(
            cx.graph, &x, &scale, &mean, &inverse, &grad, &kind, cx.program, cx.name,
        )?;
        cx.set_output(0, scale_grad)
    }
}

fn grad_operands(cx: &mut Lowering<'_>) -> Result<[Tensor; 4]> {
    Ok([cx.input(0)?, cx.input(1)?, cx.input(2)?, cx.input(3)?])
}

/// Norms. `epsilon` is added to the variance, which divides by the number of elements.
impl Builder {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias` over the last dimension.
    pub fn layer_norm(
        &mut self,
        x: Value,
        scale: Value,
        bias: Value,
        epsilon: f64,
    ) -> Result<Value> {
        let kind = NormKind::Layer(self.info(x)?.rank().saturating_sub(1));
        Ok(self.norm(kind, x, Some(scale), Some(bias), epsilon)?[0])
    }

    /// `x / sqrt(mean(x * x) + epsilon) * scale` over the last dimension.
    pub fn rms_norm(&mut self, x: Value, scale: Value, epsilon: f64) -> Result<Value> {
        let kind = NormKind::Rms(self.info(x)?.rank().saturating_sub(1));
        Ok(self.norm(kind, x, Some(scale), None, epsilon)?[0])
    }

    /// Normalises `[batch, channels, ..]` over each of `groups` runs of channels, together with all
    /// later dimensions. The scale and the bias are `[channels]`.
    pub fn group_norm(
        &mut self,
        x: Value,
        scale: Value,
        bias: Value,
        groups: usize,
        epsilon: f64,
    ) -> Result<Value> {
        Ok(self.norm(NormKind::Group(groups), x, Some(scale), Some(bias), epsilon)?[0])
    }

    /// The three outputs of a [`Norm`].
    pub(crate) fn norm(
        &mut self,
        kind: NormKind,
        x: Value,
        scale: Option<Value>,
        bias: Option<Value>,
        epsilon: f64,
    ) -> Result<Vec<Value>> {
        let op = Norm { kind, epsilon, scale: scale.is_some(), bias: bias.is_some() };
        self.apply(op, &Values::from_iter([x].into_iter().chain(scale).chain(bias)))
    }
}
