//! One call of a function: its checks, its temporaries and its steps.

use ops_elementwise::Expr;
use ops_reduce::{ReduceOp, ReduceOptions, reduce_with};
use tilegraph::{DType, DebugName, Graph, Sequence, Tensor};

use crate::{Error, Result};

/// The type in which arithmetic on floats of type `dtype` is done.
pub(crate) fn computed_in(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// Names that are given to it go inside the call's own, and the empty one is the call's own.
pub(crate) struct Call<'a> {
    pub(crate) graph: &'a mut Graph,
    pub(crate) steps: Sequence,
    name: DebugName,
}

impl<'a> Call<'a> {
    /// A part of the call `name` that has steps of its own, such as the body of a loop.
    pub(crate) fn within(graph: &'a mut Graph, name: DebugName) -> Self {
        Self { graph, steps: Sequence::new(), name }
    }

    /// Runs `build`, and adds its steps to `program` only if it succeeds.
    pub(crate) fn build<T>(
        graph: &mut Graph,
        program: &mut Sequence,
        name: &str,
        build: impl FnOnce(&mut Call) -> Result<T>,
    ) -> Result<T> {
        let mut scope = graph.scope(name);
        let mut call =
            Call { name: scope.debug_name(""), graph: &mut scope, steps: Sequence::new() };
        let built = build(&mut call)?;
        if !call.steps.is_empty() {
            program.add(call.steps);
        }
        Ok(built)
    }

    pub(crate) fn name(&self) -> DebugName {
        self.name.clone()
    }

    /// Checks that the tensors are this graph's, and are floats that are computed in one type.
    pub(crate) fn check_floats<'t>(
        &self,
        tensors: impl IntoIterator<Item = &'t Tensor>,
    ) -> Result<()> {
        let mut first = None;
        for tensor in tensors {
            self.graph.check_owns(tensor, format_args!("`{}`", self.name))?;
            let first = *first.get_or_insert(tensor);
            if !tensor.dtype().is_float() {
                return Err(Error::NotFloat { name: self.name(), tensor: tensor.info() });
            }
            if computed_in(tensor.dtype()) != computed_in(first.dtype()) {
                let (first, other) = (first.info(), tensor.info());
                return Err(Error::MixedPrecision { name: self.name(), first, other });
            }
        }
        Ok(())
    }

    pub(crate) fn check_integers(&self, tensor: &Tensor) -> Result<()> {
        self.graph.check_owns(tensor, format_args!("`{}`", self.name))?;
        let refuse = || Error::NotInteger { name: self.name(), tensor: tensor.info() };
        tensor.dtype().is_integer().then_some(()).ok_or_else(refuse)
    }

    pub(crate) fn check_shape(
        &self,
        role: &'static str,
        tensor: &Tensor,
        expected: &[usize],
    ) -> Result<()> {
        if tensor.shape() == expected {
            return Ok(());
        }
        let (tensor, expected) = (tensor.info(), expected.into());
        Err(Error::BadShape { name: self.name(), role, tensor, expected })
    }

    pub(crate) fn broadcast(
        &self,
        role: &'static str,
        tensor: &Tensor,
        expected: &[usize],
    ) -> Result<Tensor> {
        tensor.broadcast_to(expected).map_err(|_| {
            let (tensor, expected) = (tensor.info(), expected.into());
            Error::BadBroadcast { name: self.name(), role, tensor, expected }
        })
    }

    pub(crate) fn check_no_extents(
        &self,
        tensor: &Tensor,
        dims: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        match dims.into_iter().find(|&dim| tensor.has_extent_along(dim)) {
            Some(dim) => Err(Error::BadExtent { name: self.name(), tensor: tensor.info(), dim }),
            None => Ok(()),
        }
    }

    /// Checks that `output` can take the result for `x`. It may be `x`, but meets no other operand.
    pub(crate) fn check_output<'t>(
        &self,
        output: &Tensor,
        x: &'t Tensor,
        others: impl IntoIterator<Item = &'t Tensor>,
    ) -> Result<()> {
        self.check_floats([x, output])?;
        self.check_shape("the output", output, x.shape())?;
        output.check_writable(format_args!("`{}`", self.name))?;
        let in_place = output.dtype() == x.dtype() && output.is_same_view(x);
        let mut apart = others.into_iter().chain((!in_place).then_some(x));
        match apart.find(|input| input.intersects(output)) {
            Some(input) => Err(Error::Overlap {
                name: self.name(),
                output: output.info(),
                input: input.info(),
            }),
            None => Ok(()),
        }
    }

    /// A variable on no tile yet.
    pub(crate) fn variable(&mut self, dtype: DType, shape: &[usize], name: &str) -> Result<Tensor> {
        Ok(self.graph.add_variable(dtype, shape, name)?)
    }

    pub(crate) fn map(&mut self, expr: &Expr, inputs: &[&Tensor], name: &str) -> Result<Tensor> {
        Ok(ops_elementwise::map(self.graph, expr, inputs, &mut self.steps, name)?)
    }

    /// The sum of the live elements along `dims`, which it removes, as `dtype`.
    pub(crate) fn sum(
        &mut self,
        x: &Tensor,
        dims: &[usize],
        dtype: DType,
        name: &str,
    ) -> Result<Tensor> {
        let options = ReduceOptions::new().output_type(dtype);
        Ok(reduce_with(self.graph, ReduceOp::Add, x, dims, &options, &mut self.steps, name)?)
    }
}

/// `tensor`, live only where all of `others`, broadcast to its shape, are live too.
pub(crate) fn live_with<'t>(
    tensor: &Tensor,
    others: impl IntoIterator<Item = &'t Tensor>,
) -> Result<Tensor> {
    Ok(others.into_iter().try_fold(tensor.clone(), |live, other| live.with_extents_of(other))?)
}

/// A view that lacks dimensions `dims` and has the other dimensions' extents, if there are any.
pub(crate) fn outline(tensor: &Tensor, dims: std::ops::Range<usize>) -> Result<Option<Tensor>> {
    if !tensor.has_extents() {
        return Ok(None);
    }
    let whole = dims.clone().fold(tensor.clone(), |tensor, dim| tensor.without_extents_along(dim));
    let first = dims.clone().try_fold(whole, |tensor, dim| tensor.slice(dim, 0..1))?;
    Ok(Some(first.squeeze(Vec::from_iter(dims))?))
}
