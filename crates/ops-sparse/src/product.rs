//! The operations, and the checks on their arguments.

use kernels::MapProgram;
use tilegraph::{DebugName, Graph, Sequence, Tensor};

use crate::codelet::MAX_OPERANDS;
use crate::emit::{Product, Schedule, emit_gradient};
use crate::plan::problem::is_product_type;
use crate::{Epilogue, Error, Result, SparseOptions, SparseTensor};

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

/// `output = sparse · dense`, where `output` is any writable, mapped view.
pub fn sparse_dense_into(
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

/// `output = dense · sparse`, where `output` is any writable, mapped view.
pub fn dense_sparse_into(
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

/// The gradient of `y = sparse · x` with respect to `x`, which is `sparseᵀ · y_gradient`.
///
/// For `y = x · sparse`, pass the transpose of each argument and transpose the result.
pub fn input_grad(
    graph: &mut Graph,
    sparse: &SparseTensor,
    y_gradient: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    sparse_dense(graph, &sparse.transpose(), y_gradient, program, name)
}

/// The gradient of `y = sparse · x` with respect to the stored values, which is `y_gradient · xᵀ` at
/// their positions. It has the type, order and tiles of [`SparseTensor::values`], with zeros in the
/// unused slots.
///
/// For `y = x · sparse`, pass the transpose of each argument.
pub fn weight_grad(
    graph: &mut Graph,
    sparse: &SparseTensor,
    y_gradient: &Tensor,
    x: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, sparse, false, name)?;
    let left = call.check_dense(graph, y_gradient, 0, None)?;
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
        call.check_mapped(graph, &call.sparse.indices)?;
        call.check_mapped(graph, &call.sparse.values)?;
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
        let output = match output {
            Some(output) => output.clone(),
            None => {
                let dtype = options.output_type.unwrap_or(dense.dtype());
                let output = graph.add_variable(dtype, self.shape(0, n), self.name)?;
                let schedule = Schedule::new(&self.sparse.plan.0, self.sparse.transposed.into(), n);
                schedule.map(graph, &self.inward(&output)?)?;
                output
            }
        };
        let mut live = self.check_dense(graph, &output, 0, Some(n))?;
        output.check_writable(self)?;
        let inputs = [given, &self.sparse.values].into_iter().chain(epilogue.operands());
        for input in inputs {
            self.check_mapped(graph, input)?;
            if input.intersects(&output) {
                return Err(
                    self.refuse(&output, format!("shares elements with {input}; write to a clone"))
                );
            }
        }

        if dense.shape()[1] > 0 {
            live = live.with_extents_of(&dense.slice(1, 0..1)?)?;
        }
        let mut operands = Vec::new();
        for operand in epilogue.operands() {
            let operand = self.check_dense_layout(&operand.broadcast_to(output.shape())?)?;
            live = live.with_extents_of(&operand)?;
            operands.push(operand);
        }
        let operands = operands.iter().map(|operand| operand.with_extents_of(&live));
        let product = Product {
            sparse: self.sparse.clone(),
            dense,
            output: live.clone(),
            epilogue: self.compile_epilogue(epilogue, &output)?,
            operands: operands.collect::<Result<_, _>>()?,
        };
        program.add(product.emit(graph, self.name)?);
        let live = if self.swapped { live.transpose()? } else { live };
        Ok(if output.rank() == 2 { live.index(0)? } else { live })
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
        self.check_mapped(graph, tensor)?;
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

    fn check_mapped(&self, graph: &Graph, tensor: &Tensor) -> Result<()> {
        graph.check_owns(tensor, self)?;
        if graph.is_mapped(tensor) {
            return Ok(());
        }
        Err(tilegraph::Error::Unmapped { op: self.to_string(), tensor: tensor.info() }.into())
    }

    fn compile_epilogue(&self, epilogue: &Epilogue, output: &Tensor) -> Result<Option<MapProgram>> {
        let Some(expr) = epilogue.expr() else { return Ok(None) };
        let types =
            Vec::from_iter([output].into_iter().chain(epilogue.operands()).map(Tensor::dtype));
        let problem = match expr.compile_in_place(&types) {
            _ if epilogue.operands().len() > MAX_OPERANDS => {
                format!("has {} tensors; the limit is {MAX_OPERANDS}", epilogue.operands().len())
            }
            Err(error) => format!("does not suit its types: {error}"),
            Ok(map) if map.result_type() != output.dtype() => {
                format!(
                    "gives {}, but the output is {}; cast it",
                    map.result_type(),
                    output.dtype()
                )
            }
            Ok(map) if map.reads_position() => {
                "uses positions or random numbers; apply it with `map` instead".into()
            }
            Ok(map) => return Ok(Some(map)),
        };
        Err(Error::BadEpilogue { name: self.full_name.clone(), problem })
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
