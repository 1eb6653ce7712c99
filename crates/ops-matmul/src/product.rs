//! The operations, and the checks on their arguments.

use tilegraph::{DType, DebugName, Graph, Sequence, Tensor};

use crate::emit::{Factor, Product};
use crate::plan::{PerDim, Problem};
use crate::{Error, MatMulOptions, MatMulPlan, Operand, Result};

/// `lhs · rhs` in a new tensor of the left operand's type.
pub fn matmul(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    matmul_with(graph, lhs, rhs, &MatMulOptions::new(), program, name)
}

/// Like [`matmul`], with options.
pub fn matmul_with(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    options: &MatMulOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    Call { lhs, rhs, scale: None, output: None, options }.add(graph, program, name)
}

/// Like [`matmul`], but writes `output`, which is any writable view and decides the result's type.
/// If it has no tile mapping, it is given one.
pub fn matmul_into(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    matmul_into_with(graph, lhs, rhs, output, &MatMulOptions::new(), program, name)
}

/// Like [`matmul_into`], with options.
///
/// One of the epilogue's tensors may be `output` itself, and then stands for its old values: that
/// is how a weight is updated by its gradient, which is never stored.
pub fn matmul_into_with(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    output: &Tensor,
    options: &MatMulOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let options = &options.clone().output_type(output.dtype());
    let call = Call { lhs, rhs, scale: None, output: Some(output), options };
    call.add(graph, program, name).map(drop)
}

/// `output += scale × lhs · rhs`, with an output as for [`matmul_into`].
///
/// `scale` is a number, or a tensor of one `f32` that each run reads.
/// For a product of integers it must be whole, and below 2⁵³ in size.
pub fn matmul_accumulate(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    scale: impl Into<Operand>,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    matmul_accumulate_with(graph, lhs, rhs, scale, output, &MatMulOptions::new(), program, name)
}

/// Like [`matmul_accumulate`], with options. Any epilogue works on the sum.
#[allow(clippy::too_many_arguments, reason = "the same order as every other operation")]
pub fn matmul_accumulate_with(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    scale: impl Into<Operand>,
    output: &Tensor,
    options: &MatMulOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let options = &options.clone().output_type(output.dtype());
    let call = Call { lhs, rhs, scale: Some(&scale.into()), output: Some(output), options };
    call.add(graph, program, name).map(drop)
}

/// The arguments of any of the operations.
struct Call<'a> {
    lhs: &'a Tensor,
    rhs: &'a Tensor,
    scale: Option<&'a Operand>,
    output: Option<&'a Tensor>,
    options: &'a MatMulOptions,
}

impl Call<'_> {
    /// Adds the product and returns its output. Every check comes before the graph is changed.
    fn add(&self, graph: &mut Graph, program: &mut Sequence, name: &str) -> Result<Tensor> {
        let (full_name, epilogue) = (graph.debug_name(name), &self.options.epilogue);
        let problem = self.problem(graph, &full_name)?;
        let (PerDim([groups, rows, inner, columns]), dtype) = (problem.sizes, problem.types.output);
        let shape = &[groups, rows, columns][usize::from(!problem.grouped)..];
        let scale = self.scale.map(|scale| factor(scale, dtype, &full_name)).transpose()?;
        let old_output = self.check_tensors(graph, shape, &full_name)?;
        let refuse = |problem| Error::BadEpilogue { name: full_name, problem };
        epilogue.compile(dtype, shape).map_err(refuse)?;

        let plan = MatMulPlan::solve(graph, problem, self.options);
        let output = match self.output {
            Some(output) if graph.is_mapped(output) => output.clone(),
            Some(output) => plan.map_output(graph, output).map(|()| output.clone())?,
            None => plan.create_output(graph, name)?,
        };

        // From here on every tensor has a dimension of groups.
        let grouped = |tensor: &Tensor| tensor.unsqueeze(&[0][..3 - tensor.rank()]);
        let (lhs, rhs, mut output) = (grouped(self.lhs)?, grouped(self.rhs)?, grouped(&output)?);
        if inner > 0 {
            output = output.with_extents_of(&lhs.without_extents_along(2).slice(2, 0..1)?)?;
            output = output.with_extents_of(&rhs.without_extents_along(1).slice(1, 0..1)?)?;
        }
        for operand in epilogue.operands() {
            output = output.with_extents_of(operand)?;
        }
        let spread = |x: &Tensor| grouped(&x.broadcast_to(shape)?)?.with_extents_of(&output);
        let operands = epilogue.operands().iter().map(spread).collect::<Result<_, _>>()?;
        let epilogue = epilogue.expr().cloned();
        let mut product = Product { plan, lhs, rhs, output, scale, epilogue, operands, old_output };
        program.add(product.emit(graph, name)?);
        Ok(product.output.reshape(shape)?)
    }

    fn problem(&self, graph: &Graph, name: &DebugName) -> Result<Problem> {
        let Self { lhs, rhs, options, .. } = *self;
        let problem =
            Problem::new(graph, (lhs.dtype(), lhs.shape()), (rhs.dtype(), rhs.shape()), options);
        let mut problem = problem.map_err(|problem| Error::BadOperands {
            name: name.clone(),
            lhs: lhs.info(),
            rhs: rhs.info(),
            problem,
        })?;
        problem.ragged =
            graph.target().follows_cpu() && lhs.without_extents_along(lhs.rank() - 1).has_extents();
        Ok(problem)
    }

    /// Checks that the inputs can be read and any output written. The answer is which of the
    /// epilogue's tensors is the output itself, if one is.
    fn check_tensors(
        &self,
        graph: &Graph,
        shape: &[usize],
        name: &DebugName,
    ) -> Result<Option<usize>> {
        let (op, operands) = (format!("matmul `{name}`"), self.options.epilogue.operands());
        let others = [self.lhs, self.rhs].into_iter().chain(self.scale.and_then(Operand::tensor));
        let mut inputs = Vec::from_iter(operands.iter().chain(others));
        inputs.iter().try_for_each(|input| graph.check_mapped(input, &op))?;
        let (Some(output), name) = (self.output, name.clone()) else { return Ok(None) };
        graph.check_owns(output, &op)?;
        if output.shape() != shape {
            return Err(Error::OutputShape { name, output: output.info(), shape: shape.into() });
        }
        output.check_writable(&op)?;
        let is_output = |x: &Tensor| x.dtype() == output.dtype() && x.is_same_view(output);
        let old_output = operands.iter().position(is_output).filter(|_| self.scale.is_none());
        if let Some(index) = old_output {
            inputs.remove(index);
        }
        match inputs.into_iter().find(|input| input.intersects(output)) {
            Some(input) => Err(Error::Overlap { name, input: input.info(), output: output.info() }),
            None => Ok(old_output),
        }
    }
}

/// The checked scale of a product of type `dtype`.
fn factor(scale: &Operand, dtype: DType, name: &DebugName) -> Result<Factor> {
    if let Some(scale) = scale.tensor() {
        if scale.len() != 1 || scale.dtype() != DType::F32 {
            return Err(Error::BadScale { name: name.clone(), scale: scale.info() });
        }
        return Ok(Factor::Tensor(scale.without_extents().reshape([])?));
    }
    let scale = scale.number().expect("an operand that is no tensor is a number");
    let rounded = scale.to_f64();
    if dtype.is_integer() && !(rounded.fract() == 0.0 && rounded.abs() < 2f64.powi(53)) {
        return Err(Error::InexactScale { name: name.clone(), dtype, scale });
    }
    Ok(Factor::Constant(rounded))
}
