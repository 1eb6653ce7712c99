//! Which elements a norm takes together.

use tilegraph::Tensor;

use crate::call::Call;
use crate::{Error, Result};

/// A kind of norm, with its options.
///
/// ```
/// let like_poplibs = ops_nn::Norm::group(4).strided_groups(true).unbiased(true).epsilon(1e-3);
/// assert_ne!(like_poplibs, ops_nn::Norm::group(4));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Norm {
    over: Over,
    pub(super) centred: bool,
    pub(super) unbiased: bool,
    pub(super) epsilon: f64,
    strided_groups: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Over {
    DimsFrom(usize),
    Groups(usize),
}

impl Norm {
    /// Layer norm: over the dimensions from `first_dim` on. The statistics have the dimensions
    /// before it. The scale and the bias broadcast to the operand.
    pub fn layer(first_dim: usize) -> Self {
        let over = Over::DimsFrom(first_dim);
        Self { over, centred: true, unbiased: false, epsilon: 1e-5, strided_groups: false }
    }

    /// RMS norm: like [`layer`](Self::layer), but the mean is taken to be zero.
    pub fn rms(first_dim: usize) -> Self {
        Self { centred: false, ..Self::layer(first_dim) }
    }

    /// Group norm of `[batch, channels, ..]`: over each item's channels in a group, and all later
    /// dimensions. The statistics are `[batch, groups]`, and the scale and the bias `[channels]`.
    pub fn group(groups: usize) -> Self {
        Self { over: Over::Groups(groups), ..Self::layer(1) }
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Whether the variance of `n` elements divides by `n - 1`. By default it divides by `n`.
    pub fn unbiased(self, unbiased: bool) -> Self {
        Self { unbiased, ..self }
    }

    /// Whether channel `c` is in group `c % groups`, as in PopLibs. By default a group's channels
    /// are neighbours, as in PyTorch and ONNX.
    pub fn strided_groups(self, strided_groups: bool) -> Self {
        Self { strided_groups, ..self }
    }

    /// The first dimension that is summed over.
    pub(super) fn first_dim(&self) -> usize {
        match self.over {
            Over::DimsFrom(first) => first,
            Over::Groups(_) => 1,
        }
    }

    /// The shape of the statistics of `x`, if this norm suits it.
    pub(super) fn statistics_shape(&self, call: &Call, x: &Tensor) -> Result<Vec<usize>> {
        let (name, tensor) = (call.name(), x.info());
        if !(0.0..f64::INFINITY).contains(&self.epsilon) {
            let (value, rule) = (self.epsilon, "finite and not negative");
            return Err(Error::BadParameter { name, parameter: "epsilon", value, rule });
        }
        match (self.over, x.shape()) {
            (Over::DimsFrom(dim), shape) => {
                Ok(shape.get(..dim).ok_or(Error::NoSuchDim { name, tensor, dim })?.into())
            }
            (Over::Groups(groups @ 1..), &[batch, channels, ..]) if channels % groups == 0 => {
                Ok(vec![batch, groups])
            }
            (Over::Groups(groups), _) => Err(Error::BadGroups { name, tensor, groups }),
        }
    }

    /// A tensor of the operand's shape, as a matrix with a row for each statistic.
    pub(super) fn rows(&self, call: &Call, tensor: &Tensor) -> Result<Tensor> {
        call.check_no_extents(tensor, self.first_dim()..tensor.rank())?;
        let (tensor, first) = match self.over {
            Over::DimsFrom(first) => (tensor.clone(), first),
            Over::Groups(groups) if self.strided_groups => {
                let split = tensor.reshape_partial(1..2, [tensor.dim(1)? / groups, groups])?;
                (split.move_dim(2, 1)?, 2)
            }
            Over::Groups(groups) => {
                (tensor.reshape_partial(1..2, [groups, tensor.dim(1)? / groups])?, 2)
            }
        };
        Ok(tensor.flatten_dims(first..tensor.rank())?.flatten_dims(0..first)?)
    }

    /// A scale or a bias, with the rank of `x` and sizes that broadcast to it.
    pub(super) fn align_parameter(
        &self,
        call: &Call,
        role: &'static str,
        parameter: &Tensor,
        x: &Tensor,
    ) -> Result<Tensor> {
        let mut shape = vec![1; x.rank()];
        if let Over::Groups(_) = self.over {
            call.check_shape(role, parameter, &x.shape()[1..2])?;
            shape[1] = parameter.len();
        } else {
            call.broadcast(role, parameter, x.shape())?;
            shape[x.rank() - parameter.rank()..].copy_from_slice(parameter.shape());
        }
        Ok(parameter.reshape(shape)?)
    }

    /// A statistic, with the rank of `x` and sizes that broadcast to it.
    pub(super) fn align_statistic(&self, statistic: &Tensor, x: &Tensor) -> Result<Tensor> {
        let spread = match self.over {
            Over::DimsFrom(_) => statistic.clone(),
            Over::Groups(groups) if self.strided_groups => {
                statistic.repeat(1, x.dim(1)? / groups)?
            }
            Over::Groups(groups) => statistic.upsample(1, x.dim(1)? / groups)?,
        };
        Ok(spread.unsqueeze(vec![spread.rank(); x.rank() - spread.rank()])?)
    }

    /// A view of the extents of `x` that broadcasts to its statistics, if it has any.
    pub(super) fn live_statistics(&self, x: &Tensor) -> Result<Option<Tensor>> {
        let live = crate::call::outline(x, self.first_dim()..x.rank())?;
        let grouped = matches!(self.over, Over::Groups(_));
        Ok(live.map(|live| if grouped { live.unsqueeze([1]) } else { Ok(live) }).transpose()?)
    }
}
