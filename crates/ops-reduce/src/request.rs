//! What is asked of a reduction, and checking it.

use ops_elementwise::Operand;
use tilegraph::{DType, DebugName, Graph, Tensor};

use crate::{Error, ReduceOp, Result};

/// The type of a reduction's result, and what is done with it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReduceOptions {
    pub(crate) output_type: Option<DType>,
    pub(crate) scale: Option<Operand>,
    pub(crate) accumulate: bool,
}

impl ReduceOptions {
    /// The defaults: the input's type, no scale, and an output that is replaced.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type of a new result. An output that is given keeps its own.
    pub fn output_type(self, dtype: DType) -> Self {
        Self { output_type: Some(dtype), ..self }
    }

    /// Multiplies a sum of floats by a number, or by a tensor of one float, before it is rounded.
    /// [`ReduceOp::LogAdd`] works on logarithms, so it adds the scale.
    pub fn scale(self, scale: impl Into<Operand>) -> Self {
        Self { scale: Some(scale.into()), ..self }
    }

    /// Adds a sum to what the given output holds. [`ReduceOp::LogAdd`] log-adds it.
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }
}

/// One of the reductions of [`reduce_many`](crate::reduce_many).
#[derive(Clone, Debug)]
#[must_use]
pub struct ReduceRequest {
    pub(crate) input: Tensor,
    pub(crate) dims: Vec<usize>,
    pub(crate) op: ReduceOp,
    pub(crate) output: Option<Tensor>,
    pub(crate) options: ReduceOptions,
}

impl ReduceRequest {
    /// Reduces dimensions `dims` of `x` into a new tensor.
    pub fn new(op: ReduceOp, x: &Tensor, dims: impl AsRef<[usize]>) -> Self {
        let (input, dims) = (x.clone(), dims.as_ref().into());
        Self { input, dims, op, output: None, options: ReduceOptions::new() }
    }

    /// Writes `output`, as [`reduce_into`](crate::reduce_into) does.
    pub fn output(self, output: &Tensor) -> Self {
        Self { output: Some(output.clone()), ..self }
    }

    /// Replaces the default options.
    pub fn options(self, options: &ReduceOptions) -> Self {
        Self { options: options.clone(), ..self }
    }

    pub(crate) fn output_type(&self) -> DType {
        let given = self.output.as_ref().map(Tensor::dtype);
        given.or(self.options.output_type).unwrap_or(self.input.dtype())
    }

    pub(crate) fn scale_tensor(&self) -> Option<&Tensor> {
        self.options.scale.as_ref()?.tensor()
    }

    pub(crate) fn check(&self, graph: &Graph, name: &DebugName) -> Result<Dims> {
        let inputs = std::iter::once(&self.input).chain(self.scale_tensor());
        for tensor in inputs.clone().chain(&self.output) {
            graph.check_owns(tensor, format_args!("`{name}`"))?;
        }
        let dims = Dims::new(&self.input, &self.dims, name)?;
        self.op.check_types(&self.input, self.output_type(), name)?;
        self.check_options(name)?;
        let (Some(output), name) = (&self.output, name.clone()) else { return Ok(dims) };
        let sizes =
            |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
        if sizes(output.shape()) != sizes(&dims.kept_shape) {
            return Err(Error::OutputShape { name, shape: dims.kept_shape, output: output.info() });
        }
        output.check_writable(format_args!("`{name}`"))?;
        if let Some(input) = inputs.into_iter().find(|input| input.intersects(output)) {
            return Err(Error::Overlap { name, input: input.info(), output: output.info() });
        }
        Ok(dims)
    }

    fn check_options(&self, name: &DebugName) -> Result<()> {
        let (Self { op, input, options, .. }, name) = (self, name.clone());
        let (what, allowed) =
            if options.scale.is_some() && !(op.is_sum() && input.dtype().is_float()) {
                ("scaled", "sums of floats")
            } else if options.accumulate && !(op.is_sum() && self.output.is_some()) {
                ("accumulated", "sums into a given output")
            } else {
                return match self.scale_tensor() {
                    Some(scale) if scale.len() != 1 || !scale.dtype().is_float() => {
                        Err(Error::BadScale { name, scale: scale.info() })
                    }
                    _ => Ok(()),
                };
            };
        Err(Error::BadOption { name, op: *op, tensor: input.info(), what, allowed })
    }
}

/// A tensor's dimensions, parted into those that stay and those that go.
#[derive(Clone, Debug)]
pub(crate) struct Dims {
    kept: Vec<usize>,
    pub reduced: Vec<usize>,
    pub kept_shape: Vec<usize>,
    pub reduced_shape: Vec<usize>,
    /// How many elements of one output are neighbours in row-major order.
    pub innermost_reduced: usize,
}

impl Dims {
    pub(crate) fn new(x: &Tensor, dims: &[usize], name: &DebugName) -> Result<Self> {
        let (reduced, kept): (Vec<usize>, Vec<usize>) =
            (0..x.rank()).partition(|dim| dims.contains(dim));
        if reduced.len() != dims.len() {
            return Err(Error::BadDims { name: name.clone(), tensor: x.info(), dims: dims.into() });
        }
        let sizes = |dims: &[usize]| dims.iter().map(|&dim| x.shape()[dim]).collect();
        let inner = kept.iter().rfind(|&&dim| x.shape()[dim] > 1).map_or(0, |dim| dim + 1);
        Ok(Self {
            kept_shape: sizes(&kept),
            reduced_shape: sizes(&reduced),
            innermost_reduced: x.shape()[inner..].iter().product(),
            kept,
            reduced,
        })
    }

    /// For each dimension, whether it goes.
    pub(crate) fn is_reduced(&self) -> Vec<bool> {
        (0..self.kept.len() + self.reduced.len()).map(|dim| self.reduced.contains(&dim)).collect()
    }

    pub(crate) fn outputs(&self) -> usize {
        self.kept_shape.iter().product()
    }

    /// Those of `depth` tensors of `shape`, stacked along a first dimension that goes.
    pub(crate) fn stacked(depth: usize, shape: &[usize]) -> Self {
        Self {
            kept: (1..=shape.len()).collect(),
            reduced: vec![0],
            kept_shape: shape.into(),
            reduced_shape: vec![depth],
            innermost_reduced: if shape.iter().any(|&size| size > 1) { 1 } else { depth },
        }
    }

    /// `x` with the kept dimensions merged into its first, and the reduced ones after that.
    pub(crate) fn arrange(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.permute([&self.kept[..], &self.reduced].concat())?.flatten_dims(0..self.kept.len())?)
    }

    /// `x` without the extents that cannot pass to a result.
    pub(crate) fn passing_extents(&self, x: &Tensor) -> Tensor {
        self.reduced.iter().fold(x.clone(), |x, &dim| x.without_extents_varying_along(dim))
    }

    /// `result`, which has the kept shape, with the extents that pass to it from `x`.
    pub(crate) fn live_result(&self, result: &Tensor, x: &Tensor) -> Result<Tensor> {
        let passing = self.passing_extents(x);
        if !passing.has_extents() {
            return Ok(result.clone());
        }
        let heads = passing.permute([&self.reduced[..], &self.kept].concat())?;
        Ok(result.with_extents_of(&heads.at(vec![0; self.reduced.len()])?)?)
    }
}
