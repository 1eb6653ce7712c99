//! The checks on arguments that the operations share.

use std::fmt;

use tilegraph::{DebugName, Graph, Tensor};

use crate::{Error, Result};

/// One call of an operation, as its errors name it.
pub(crate) struct Call {
    pub(crate) op: &'static str,
    pub(crate) name: DebugName,
}

impl Call {
    /// Checks that `tensors` belong to `graph` and have tiles.
    pub(crate) fn new(
        graph: &Graph,
        op: &'static str,
        name: &str,
        tensors: &[&Tensor],
    ) -> Result<Self> {
        let call = Self { op, name: graph.debug_name(name) };
        tensors.iter().try_for_each(|tensor| graph.check_mapped(tensor, &call))?;
        Ok(call)
    }

    /// An error unless `holds`. `needed` completes "it must".
    pub(crate) fn require(
        &self,
        holds: bool,
        role: &'static str,
        tensor: &Tensor,
        needed: impl fmt::Display,
    ) -> Result<()> {
        if holds {
            return Ok(());
        }
        let (op, name) = (self.op, self.name.clone());
        Err(Error::BadOperand { op, name, role, tensor: tensor.info(), needed: needed.to_string() })
    }

    pub(crate) fn integers(&self, role: &'static str, tensor: &Tensor) -> Result<()> {
        self.require(tensor.dtype().is_integer(), role, tensor, "hold integers")
    }

    /// An error unless `tensor` has the type of `like`, and `shape`.
    pub(crate) fn matches(
        &self,
        role: &'static str,
        tensor: &Tensor,
        like: &Tensor,
        shape: &[usize],
    ) -> Result<()> {
        let matches = tensor.dtype() == like.dtype() && tensor.shape() == shape;
        self.require(matches, role, tensor, format_args!("be {}{shape:?}", like.dtype()))
    }

    /// An error unless `dims` are distinct dimensions of `shape`.
    pub(crate) fn dims(&self, shape: &[usize], dims: &[usize]) -> Result<()> {
        let is_new = |(i, dim): (usize, &usize)| *dim < shape.len() && !dims[..i].contains(dim);
        if dims.iter().enumerate().all(is_new) {
            return Ok(());
        }
        Err(self.bad_dims(shape, dims, "each must be below the rank and appear once"))
    }

    pub(crate) fn bad_dims(&self, shape: &[usize], dims: &[usize], rule: &'static str) -> Error {
        let (op, name) = (self.op, self.name.clone());
        Error::BadDims { op, name, shape: shape.into(), dims: dims.into(), rule }
    }

    /// An error unless `dims` are distinct dimensions of `shape`, and `sizes` fit in them.
    pub(crate) fn window(&self, shape: &[usize], dims: &[usize], sizes: &[usize]) -> Result<()> {
        self.dims(shape, dims)?;
        let fits = |(&dim, &size): (&usize, &usize)| size <= shape[dim];
        if dims.len() == sizes.len() && dims.iter().zip(sizes).all(fits) {
            return Ok(());
        }
        let (op, name) = (self.op, self.name.clone());
        let (shape, dims, sizes) = (shape.into(), dims.into(), sizes.into());
        Err(Error::BadWindow { op, name, shape, dims, sizes })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.op, self.name)
    }
}
