//! The operations, and the checks on their arguments.

use tilegraph::{DType, DebugName, Graph, Sequence, Tensor};

use crate::emit::{Product, Schedule, emit_gradient};
use crate::plan::problem::is_product_type;
use crate::{Error, Result, SparseOptions, SparseTensor};

/// `sparse · dense` in a new tensor of the dense operand's type: `[m, k]` by `[k, n]`, or
/// `[groups, m, k]` by `[groups, k, n]`. Either operand may be a transpose.
pub fn sparse_dense(
    graph: &mut Graph,
    sparse: &SparseTensor,
    dense: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    sparse_dense_with(graph, sparse, dense, &SparseOptions::new(), program, name)
}

/// Like [`sparse_dense`], with options.
pub fn sparse_dense_with(
    graph: &mut Graph,
    sparse: &SparseTensor,
    dense: &Tensor,
    options: &SparseOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::new(graph, sparse, false, name)?.multiply(graph, dense, None, options, program)
}

/// Like [`sparse_dense`], but writes `output`, which is any writable view and decides the result's
/// type. If it has no tile mapping, it is given one.
pub fn sparse_dense_into(
    graph: &mut Graph,
    sparse: &SparseTensor,
    dense: &Tensor,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    sparse_dense_into_with(graph, sparse, dense, output, &SparseOptions::new(), program, name)
}

/// Like [`sparse_dense_into`], with options.
pub fn sparse_dense_into_with(
    graph: &mut Graph,
    sparse: &SparseTensor,
    dense: &Tensor,
    output: &Tensor,
    options: &SparseOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    Call::new(graph, sparse, false, name)?
        .multiply(graph, dense, Some(output), options, program)
        .map(drop)
}

/// `dense · sparse` in a new tensor of the dense operand's type: `[n, m]` by `[m, k]`, or
/// `[groups, n, m]` by `[groups, m, k]`. Either operand may be a transpose. A layer with weights
/// `[outputs, inputs]` is `dense_sparse(x, weights.transpose())`, which is the faster orientation.
pub fn dense_sparse(
    graph: &mut Graph,
    dense: &Tensor,
    sparse: &SparseTensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    dense_sparse_with(graph, dense, sparse, &SparseOptions::new(), program, name)
}

/// Like [`dense_sparse`], with options.
pub fn dense_sparse_with(
    graph: &mut Graph,
    dense: &Tensor,
    sparse: &SparseTensor,
    options: &SparseOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call::new(graph, sparse, true, name)?.multiply(graph, dense, None, options, program)
}

/// Like [`dense_sparse`], but writes `output`, which is any writable view and decides the result's
/// type. If it has no tile mapping, it is given one.
pub fn dense_sparse_into(
    graph: &mut Graph,
    dense: &Tensor,
    sparse: &SparseTensor,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    dense_sparse_into_with(graph, dense, sparse, output, &SparseOptions::new(), program, name)
}

/// Like [`dense_sparse_into`], with options.
pub fn dense_sparse_into_with(
    graph: &mut Graph,
    dense: &Tensor,
    sparse: &SparseTensor,
    output: &Tensor,
    options: &SparseOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    Call::new(graph, sparse, true, name)?
        .multiply(graph, dense, Some(output), options, program)
        .map(drop)
}

/// The gradient of `y = sparse · x` with respect to `x`, which is `sparseᵀ · y_grad`.
///
/// For `y = x · sparse`, pass the transpose of each argument and transpose the result.
pub fn input_grad(
    graph: &mut Graph,
    sparse: &SparseTensor,
    y_grad: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    sparse_dense(graph, &sparse.transpose(), y_grad, program, name)
}

/// The gradient of `y = sparse · x` with respect to the stored values, which is `y_grad · xᵀ` at
/// their positions. It has the type, order and tiles of [`SparseTensor::values`], with zeros in the
/// unused slots.
///
/// For `y = x · sparse`, pass the transpose of each argument.
pub fn weight_grad(
    graph: &mut Graph,
    sparse: &SparseTensor,
    x: &Tensor,
    y_grad: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, sparse, false, name)?;
    let left = call.check_dense(graph, y_grad, 0, None)?;
    let right = call.check_dense(graph, x, 1, Some(left.shape()[2]))?;
    let dense = if sparse.transposed { [&right, &left] } else { [&left, &right] };
    let (gradient, steps) = emit_gradient(graph, sparse, dense, name)?;
    program.add(steps);
    Ok(gradient)
}

/// An operation, seen as a sparse matrix times dense ones with a dimension of groups.
struct Call<'a> {
    name: &'a str,
    full_name: DebugName,
    /// The sparse matrix as the left operand.
    sparse: SparseTensor,
    /// Whether the caller has it on the right, so that all the caller's tensors are transposes.
    swapped: bool,
}

impl<'a> Call<'a> {
    fn new(graph: &Graph, sparse: &SparseTensor, swapped: bool, name: &'a str) -> Result<Self> {
        sparse.plan.check_graph(graph)?;
        let sparse = if swapped { sparse.transpose() } else { sparse.clone() };
        let call = Self { name, full_name: graph.debug_name(name), sparse, swapped };
        graph.check_mapped(&call.sparse.indices, &call)?;
        graph.check_mapped(&call.sparse.values, &call)?;
        Ok(call)
    }

    fn multiply(
        &self,
        graph: &mut Graph,
        dense: &Tensor,
        output: Option<&Tensor>,
        options: &SparseOptions,
        program: &mut Sequence,
    ) -> Result<Tensor> {
        let (epilogue, given) = (&options.epilogue, dense);
        let dense = self.check_dense(graph, given, 1, None)?;
        let n = dense.shape()[2];
        let dtype = output.map(Tensor::dtype).or(options.output_type).unwrap_or(dense.dtype());
        let (shape, inputs) = (self.shape(0, n), [given, &self.sparse.values]);
        let operands = || epilogue.operands().iter().chain(&options.scales);
        let inputs = Vec::from_iter(inputs.into_iter().chain(operands()));
        inputs.iter().try_for_each(|input| graph.check_mapped(input, self))?;
        if let Some(output) = output {
            self.check_output(graph, output, n, &inputs)?;
        } else if !is_product_type(dtype) {
            return Err(Error::OutputType { name: self.full_name.clone(), dtype });
        }
        let refuse = |problem| Error::BadEpilogue { name: self.full_name.clone(), problem };
        epilogue.compile(dtype, &shape).map_err(refuse)?;
        let is_unfit = |it: &&Tensor| it.dtype() != DType::F32 || it.broadcast_to(&shape).is_err();
        if let Some(scales) = options.scales.as_ref().filter(is_unfit) {
            let problem = format!("must be of f32 and broadcast to {shape:?}, to scale the sums");
            return Err(self.refuse(scales, problem));
        }
        let spread = |operand: &Tensor| self.check_dense_layout(&operand.broadcast_to(&shape)?);
        let operands = operands().map(spread).collect::<Result<Vec<_>>>()?;

        // Every check comes before the graph is changed.
        let output = match output {
            Some(output) => output.clone(),
            None => graph.add_variable(dtype, &shape, self.name)?,
        };
        let mut live = self.inward(&output)?;
        if !graph.is_mapped(&output) {
            Schedule::new(&self.sparse.plan.0, self.sparse.transposed.into(), n)
                .map(graph, &live)?;
        }
        if dense.shape()[1] > 0 {
            live = live.with_extents_of(&dense.slice(1, 0..1)?)?;
        }
        for operand in &operands {
            live = live.with_extents_of(operand)?;
        }
        let operands = operands.iter().map(|operand| operand.with_extents_of(&live));
        let product = Product {
            sparse: self.sparse.clone(),
            dense,
            output: live.clone(),
            is_scaled: options.scales.is_some(),
            epilogue: epilogue.expr().cloned(),
            multiplies_zeros: options.multiplies_zeros,
            operands: operands.collect::<Result<_, _>>()?,
        };
        program.add(product.emit(graph, self.name)?);
        let live = if self.swapped { live.transpose()? } else { live };
        Ok(if output.rank() == 2 { live.index(0, 0)? } else { live })
    }

    /// The caller's shape for a dense tensor along `side` of the sparse matrix.
    fn shape(&self, side: usize, n: usize) -> Vec<usize> {
        let mut shape = self.sparse.shape();
        let rank = shape.len();
        let rows = shape[rank - 2 + side];
        shape[rank - 2..].copy_from_slice(&if self.swapped { [n, rows] } else { [rows, n] });
        shape
    }

    /// The caller's tensor as [groups, rows, n].
    fn inward(&self, tensor: &Tensor) -> Result<Tensor> {
        let tensor = if self.swapped { tensor.transpose()? } else { tensor.clone() };
        Ok(if tensor.rank() == 2 { tensor.unsqueeze([0])? } else { tensor })
    }

    /// [`Self::inward`], if the tensor can run along `side` of the sparse matrix, with `n` columns.
    fn check_dense(
        &self,
        graph: &Graph,
        tensor: &Tensor,
        side: usize,
        n: Option<usize>,
    ) -> Result<Tensor> {
        graph.check_mapped(tensor, self)?;
        self.check_form(tensor, side, n)
    }

    fn check_output(
        &self,
        graph: &Graph,
        output: &Tensor,
        n: usize,
        inputs: &[&Tensor],
    ) -> Result<()> {
        graph.check_owns(output, self)?;
        self.check_form(output, 0, Some(n))?;
        output.check_writable(self)?;
        let Some(input) = inputs.iter().find(|input| input.intersects(output)) else {
            return Ok(());
        };
        Err(Error::Overlap {
            name: self.full_name.clone(),
            input: input.info(),
            output: output.info(),
        })
    }

    /// What [`Self::check_dense`] asks of a tensor's type, shape and extents.
    fn check_form(&self, tensor: &Tensor, side: usize, n: Option<usize>) -> Result<Tensor> {
        if !is_product_type(tensor.dtype()) {
            return Err(self.refuse(tensor, "must be of f16, bf16 or f32; cast it first".into()));
        }
        let own = tensor.shape().iter().rev().nth(self.swapped.into());
        let shape = self.shape(side, n.or(own.copied()).unwrap_or(1));
        if tensor.shape() != shape {
            let sparse =
                if self.swapped { self.sparse.transpose() } else { self.sparse.clone() }.shape();
            let problem = format!(
                "must have shape {shape:?}, to go with a sparse matrix of shape {sparse:?}"
            );
            return Err(self.refuse(tensor, problem));
        }
        self.check_dense_layout(tensor)
    }

    /// [`Self::inward`], unless an extent hides rows that the pattern may name.
    fn check_dense_layout(&self, tensor: &Tensor) -> Result<Tensor> {
        let inward = self.inward(tensor)?;
        if inward.has_extent_along(1) {
            let problem =
                "has an extent along a side of the sparse matrix; call `without_extents_along`";
            return Err(self.refuse(tensor, problem.into()));
        }
        Ok(inward)
    }

    fn refuse(&self, tensor: &Tensor, problem: String) -> Error {
        Error::BadOperand { name: self.full_name.clone(), tensor: tensor.info(), problem }
    }
}

impl std::fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sparse product `{}`", self.full_name)
    }
}
