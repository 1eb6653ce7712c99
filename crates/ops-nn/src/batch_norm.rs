//! Batch normalisation.

use ops_elementwise::Expr;
use tilegraph::{Graph, Sequence, Tensor};

use crate::call::{Call, computed_in};
use crate::{Error, Result};

/// Options for [`batch_norm`]. By default it trains: each channel's statistics are the batch's.
#[derive(Clone, Debug)]
#[must_use]
pub struct BatchNormOptions {
    epsilon: f64,
    statistics: Option<[Tensor; 2]>,
}

impl Default for BatchNormOptions {
    fn default() -> Self {
        Self { epsilon: 1e-5, statistics: None }
    }
}

impl BatchNormOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Uses this mean and variance, each `[channels]`, as inference does.
    pub fn statistics(self, mean: &Tensor, variance: &Tensor) -> Self {
        Self { statistics: Some([mean.clone(), variance.clone()]), ..self }
    }
}

/// The result of a [`batch_norm`], with the statistics that it used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNormalised {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
    pub output: Tensor,
    /// `[channels]`. The batch's is in `f32`, or `f64` for an operand of that type.
    pub mean: Tensor,
    /// Like the mean. The batch's divides by its number of elements, `n`. PyTorch's running variance
    /// follows `n / (n - 1)` times this.
    pub variance: Tensor,
}

/// The gradients of the operands of a [`batch_norm`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNormGrads {
    /// It has the type of `x`.
    pub x: Tensor,
    /// It has the type of the scale.
    pub scale: Tensor,
    /// It has the type of the scale too.
    pub bias: Tensor,
}

/// Normalises each channel of `[batch, channels, ..]` over all its other dimensions. The scale and
/// the bias are `[channels]`.
///
/// The batch's variance is taken about its mean, so a large offset costs no accuracy. An empty batch
/// has zeros for both. `x` may have extents only if the statistics are given.
///
/// ```
/// use ops_nn::{BatchNormOptions, batch_norm};
/// use tilegraph::{Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
/// let x = graph.add_constant([2, 2], &[1.0f32, 10.0, 3.0, 2.0], "x")?;
/// let scale = graph.add_constant([2], &[1.0f32, 2.0], "scale")?;
/// let bias = graph.add_constant([2], &[0.0f32, 5.0], "bias")?;
/// let options = BatchNormOptions::new().epsilon(0.0);
/// let norm = batch_norm(&mut graph, &x, &scale, &bias, &options, &mut program, "norm")?;
///
/// let (y, mean) = (graph.host_read(&norm.output, "y")?, graph.host_read(&norm.mean, "mean")?);
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&y)?, [-1.0, 7.0, 1.0, 3.0]);
/// assert_eq!(engine.read::<f32>(&mean)?, [2.0, 6.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn batch_norm(
    graph: &mut Graph,
    x: &Tensor,
    scale: &Tensor,
    bias: &Tensor,
    options: &BatchNormOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<BatchNormalised> {
    Call::build(graph, program, name, |call| {
        let channels = Channels::new(call, x, options)?;
        channels.check(call, [("the scale", scale), ("the bias", bias)])?;
        let [mean, variance] = match &options.statistics {
            Some(statistics) => statistics.clone(),
            None => channels.statistics(call)?,
        };
        channels.check(call, [("the mean", &mean), ("the variance", &variance)])?;
        let [a, b, c, d] = channels.inputs();
        let factor =
            call.map(&(&a / (&b + options.epsilon).sqrt()), &[scale, &variance], "factor")?;
        let expr = ((a - b) * c + d).cast(x.dtype());
        let output = channels.map(call, &expr, &[x], &[&mean, &factor, bias], "")?;
        Ok(BatchNormalised { output, mean, variance })
    })
}

/// The gradients of a [`batch_norm`] with the same options, from the statistics that it returned and
/// the gradient of its output. Statistics that were given count as constants.
pub fn batch_norm_grad(
    graph: &mut Graph,
    x: &Tensor,
    scale: &Tensor,
    mean: &Tensor,
    variance: &Tensor,
    output_grad: &Tensor,
    options: &BatchNormOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<BatchNormGrads> {
    Call::build(graph, program, name, |call| {
        let channels = Channels::new(call, x, options)?;
        let parameters = [("the scale", scale), ("the mean", mean), ("the variance", variance)];
        channels.check(call, parameters)?;
        call.check_floats([x, output_grad])?;
        call.check_shape("the output's gradient", output_grad, x.shape())?;
        let output_grad = &output_grad.with_extents_of(x)?;

        let [a, b, c, d, e, f, g] = channels.inputs();
        let inverse = call.map(&(&a + options.epsilon).sqrt().recip(), &[variance], "inverse")?;
        let normalised = (&b - &c) * &d;
        let (whole, statistics) = ([output_grad, x], [mean, &inverse]);
        let terms = channels.map(call, &(&a * &normalised), &whole, &statistics, "terms")?;
        let scale_grad = channels.sum(call, &terms, "scale")?;
        let bias_grad = channels.sum(call, output_grad, "bias")?;

        // Through the batch's statistics, each element moves the results of all the others.
        let own = match options.statistics {
            Some(_) => a.clone(),
            None => &a - (normalised * f + g) / channels.count(),
        };
        let (expr, others) =
            ((own * d * e).cast(x.dtype()), [mean, &inverse, scale, &scale_grad, &bias_grad]);
        let (x, cast) = (channels.map(call, &expr, &whole, &others, "x")?, a.cast(scale.dtype()));
        let [scale, bias] = [scale_grad, bias_grad].map(|grad| call.map(&cast, &[&grad], "cast"));
        Ok(BatchNormGrads { x, scale: scale?, bias: bias? })
    })
}

/// A checked operand.
struct Channels<'a>(&'a Tensor);

impl<'a> Channels<'a> {
    fn new(call: &Call, x: &'a Tensor, options: &BatchNormOptions) -> Result<Self> {
        call.check_floats([x])?;
        let name = call.name();
        if x.rank() < 2 {
            let (role, dims) = ("the operand", "[batch, channels, ..]");
            return Err(Error::BadRank { name, role, tensor: x.info(), dims });
        }
        if !(0.0..f64::INFINITY).contains(&options.epsilon) {
            let (value, rule) = (options.epsilon, "finite and not negative");
            return Err(Error::BadParameter { name, parameter: "epsilon", value, rule });
        }
        call.check_no_extents(x, (0..x.rank()).filter(|_| options.statistics.is_none()))?;
        Ok(Self(x))
    }

    fn check<const N: usize>(&self, call: &Call, all: [(&'static str, &Tensor); N]) -> Result<()> {
        all.into_iter().try_for_each(|(role, parameter)| {
            call.check_floats([self.0, parameter])?;
            call.check_shape(role, parameter, &self.0.shape()[1..2])
        })
    }

    /// The number of elements in a channel, or 1 if there are none.
    fn count(&self) -> f64 {
        (self.0.len() / self.0.shape()[1].max(1)).max(1) as f64
    }

    /// The first inputs of an expression, in the type that it is computed in.
    fn inputs<const N: usize>(&self) -> [Expr; N] {
        std::array::from_fn(|index| Expr::input(index).cast(computed_in(self.0.dtype())))
    }

    /// Maps `expr` over tensors of the operand's shape, and then some of `[channels]`.
    fn map(
        &self,
        call: &mut Call,
        expr: &Expr,
        whole: &[&Tensor],
        per_channel: &[&Tensor],
        name: &str,
    ) -> Result<Tensor> {
        let aligned = per_channel.iter().map(|it| it.unsqueeze(vec![1; self.0.rank() - 2]));
        let aligned = aligned.collect::<Result<Vec<_>, _>>()?;
        call.map(expr, &Vec::from_iter(whole.iter().copied().chain(&aligned)), name)
    }

    fn sum(&self, call: &mut Call, terms: &Tensor, name: &str) -> Result<Tensor> {
        let dims = Vec::from_iter((0..terms.rank()).filter(|&dim| dim != 1));
        call.sum(terms, &dims, computed_in(self.0.dtype()), name)
    }

    /// The batch's mean and variance.
    fn statistics(&self, call: &mut Call) -> Result<[Tensor; 2]> {
        let [a, b] = self.inputs();
        let average = |call: &mut Call, terms: &Tensor, name| {
            let sum = self.sum(call, terms, name)?;
            call.map(&(&a / self.count()), &[&sum], name)
        };
        let mean = average(call, self.0, "mean")?;
        let squares = self.map(call, &(&a - b).square(), &[self.0], &[&mean], "squares")?;
        Ok([mean, average(call, &squares, "variance")?])
    }
}
