//! A convolution's tensors in one form, whatever their rank, and whichever pass they belong to.

use tilegraph::Tensor;

use super::problem::Geometry;
use crate::Result;
use crate::layout::channels_last;

/// `[batch, depth, height, width, groups, channels of a group]`.
pub(super) fn grouped_activations(x: &Tensor, groups: usize) -> Result<Tensor> {
    Ok(channels_last(x)?.reshape_partial(4..5, [groups, x.dim(1)? / groups])?)
}

/// `[groups, depth, height, width, inputs of a group, outputs of a group]`.
pub(super) fn grouped_weights(w: &Tensor, groups: usize) -> Result<Tensor> {
    let by_group = channels_last(w)?.reshape_partial(0..1, [groups, w.dim(0)? / groups])?;
    Ok(by_group.move_dim(1, 5)?)
}

/// Each is grouped as above.
#[derive(Clone)]
pub(super) struct Operands {
    pub(super) input: Tensor,
    pub(super) weights: Tensor,
    pub(super) output: Tensor,
    /// `[groups, outputs of a group]`.
    pub(super) bias: Option<Tensor>,
    /// These have the output's shape.
    pub(super) residual: Option<Tensor>,
    pub(super) of_epilogue: Vec<Tensor>,
}

impl Operands {
    /// The same, with `view` applied to every tensor that has the output's shape.
    pub(super) fn viewing_output(&self, view: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self {
            output: view(&self.output)?,
            residual: self.residual.as_ref().map(&view).transpose()?,
            of_epilogue: self.of_epilogue.iter().map(&view).collect::<Result<_>>()?,
            ..self.clone()
        })
    }

    /// One convolution that gives the output channels of all these, which have the same input.
    pub(super) fn joined(parts: &[&Self]) -> Result<Self> {
        let join = |field: &dyn Fn(&Self) -> Option<&Tensor>| {
            let all = parts.iter().map(|&part| field(part)).collect::<Option<Vec<_>>>();
            all.map(|all| Tensor::concat(all.iter().copied(), all[0].rank() - 1)).transpose()
        };
        let of_epilogue = (0..parts[0].of_epilogue.len())
            .map(|index| Tensor::concat(parts.iter().map(|part| &part.of_epilogue[index]), 5));
        Ok(Self {
            input: parts[0].input.clone(),
            weights: Tensor::concat(parts.iter().map(|part| &part.weights), 5)?,
            output: Tensor::concat(parts.iter().map(|part| &part.output), 5)?,
            bias: join(&|part| part.bias.as_ref())?,
            residual: join(&|part| part.residual.as_ref())?,
            of_epilogue: of_epilogue.collect::<Result<_, _>>()?,
        })
    }

    /// The operands of [`Geometry::as_depthwise`].
    pub(super) fn as_depthwise(&self, geometry: &Geometry) -> Result<Self> {
        let each_alone = [geometry.groups * geometry.outputs, 1];
        let alone = |x: &Tensor| Ok(x.reshape_partial(x.rank() - 2..x.rank(), each_alone)?);
        Ok(Self {
            input: self.input.upsample(4, geometry.outputs)?,
            weights: self
                .weights
                .move_dim(5, 1)?
                .reshape_partial(0..2, each_alone)?
                .move_dim(1, 5)?,
            bias: self.bias.as_ref().map(alone).transpose()?,
            ..self.viewing_output(alone)?
        })
    }
}
