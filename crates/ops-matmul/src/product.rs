//! The operations, and the checks on their arguments.

use tilegraph::{DType, DebugName, Graph, Sequence, Tensor};

use crate::emit::Product;
use crate::epilogue::MAX_OPERANDS;
use crate::options::Factor;
use crate::plan::{PerDim, Problem};
use crate::{Error, MatMulOptions, Plan, Result, Scale};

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
    let plan = plan(graph, lhs, rhs, options, name)?;
    let output = plan.create_output(graph, name)?;
    let mut product = check(graph, plan, [lhs, rhs, &output], None, options, name)?;
    program.add(product.emit(graph, name)?);
    Ok(product.output.reshape(output.shape())?)
}

/// `output = lhs · rhs`, where `output` is any writable, mapped view. Its type takes the place of
/// the options' output type. One of the epilogue's tensors may be `output` itself, and then stands
/// for its old values: that is how a weight is updated by its gradient, which is never stored.
pub fn matmul_into(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    output: &Tensor,
    options: &MatMulOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let plan = plan(graph, lhs, rhs, &options.clone().output_type(output.dtype()), name)?;
    program.add(check(graph, plan, [lhs, rhs, output], None, options, name)?.emit(graph, name)?);
    Ok(())
}

/// `output += scale × lhs · rhs`. Any epilogue then works on the sum.
#[allow(clippy::too_many_arguments, reason = "the same order as every other operation")]
pub fn matmul_accumulate(
    graph: &mut Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    output: &Tensor,
    scale: impl Into<Scale>,
    options: &MatMulOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let plan = plan(graph, lhs, rhs, &options.clone().output_type(output.dtype()), name)?;
    let mut product = check(graph, plan, [lhs, rhs, output], Some(scale.into().0), options, name)?;
    program.add(product.emit(graph, name)?);
    Ok(())
}

fn plan(
    graph: &Graph,
    lhs: &Tensor,
    rhs: &Tensor,
    options: &MatMulOptions,
    name: &str,
) -> Result<Plan> {
    let problem =
        Problem::new(graph, (lhs.dtype(), lhs.shape()), (rhs.dtype(), rhs.shape()), options);
    let refuse = |problem| Error::BadOperands {
        name: graph.debug_name(name),
        lhs: lhs.info(),
        rhs: rhs.info(),
        problem,
    };
    let mut problem = problem.map_err(refuse)?;
    let inner = lhs.shape().len() - 1;
    problem.ragged = graph.target().is_host() && lhs.without_extents_along(inner).has_extents();
    Ok(Plan::solve(graph, problem, options))
}

/// Checks the arguments, gives every tensor a dimension of groups, and works out the output's
/// extents.
fn check(
    graph: &Graph,
    plan: Plan,
    [lhs, rhs, output]: [&Tensor; 3],
    scale: Option<Factor>,
    options: &MatMulOptions,
    name: &str,
) -> Result<Product> {
    let (name, epilogue) = (graph.debug_name(name), &options.epilogue);
    let op = format!("matmul `{name}`");
    let PerDim([groups, rows, inner, columns]) = plan.problem.sizes;
    let shape = &[groups, rows, columns][usize::from(!plan.problem.grouped)..];
    if output.shape() != shape {
        return Err(Error::OutputShape { name, output: output.info(), shape: shape.into() });
    }
    output.check_writable(&op)?;
    let scale = scale.map(|scale| check_scale(scale, output.dtype(), &name)).transpose()?;
    let scale_tensor = if let Some(Factor::Tensor(scale)) = &scale { Some(scale) } else { None };
    let inputs: Vec<_> =
        [lhs, rhs].into_iter().chain(scale_tensor).chain(epilogue.operands()).collect();
    for tensor in inputs.iter().copied().chain([output]) {
        graph.check_owns(tensor, &op)?;
        if !graph.is_mapped(tensor) {
            return Err(tilegraph::Error::Unmapped { op, tensor: tensor.info() }.into());
        }
    }
    let is_output = |x: &Tensor| x.dtype() == output.dtype() && x.is_same_view(output);
    let old_output = epilogue.operands().iter().position(is_output).filter(|_| scale.is_none());
    let mut apart = inputs;
    if let Some(index) = old_output {
        apart.remove(2 + index);
    }
    if let Some(operand) = apart.into_iter().find(|input| input.intersects(output)) {
        return Err(Error::OutputOverlaps { name, output: output.info(), operand: operand.info() });
    }
    if epilogue.operands().len() > MAX_OPERANDS {
        let problem =
            format!("has {} tensors; the limit is {MAX_OPERANDS}", epilogue.operands().len());
        return Err(Error::BadEpilogue { name, problem });
    }

    let grouped = |tensor: &Tensor| {
        if plan.problem.grouped { Ok(tensor.clone()) } else { tensor.unsqueeze([0]) }
    };
    let (lhs, rhs, mut output) = (grouped(lhs)?, grouped(rhs)?, grouped(output)?);
    if inner > 0 {
        output = output.with_extents_of(&lhs.without_extents_along(2).slice(2, 0..1)?)?;
        output = output.with_extents_of(&rhs.without_extents_along(1).slice(1, 0..1)?)?;
    }
    let mut operands = Vec::new();
    for operand in epilogue.operands() {
        let refuse = |_| Error::BadEpilogue {
            name: name.clone(),
            problem: format!("cannot broadcast {operand} to the output's shape {shape:?}"),
        };
        operands.push(grouped(&operand.broadcast_to(shape).map_err(refuse)?)?);
        output = output.with_extents_of(operand)?;
    }
    let operands = operands
        .iter()
        .map(|operand| operand.with_extents_of(&output))
        .collect::<Result<_, _>>()?;
    let epilogue = epilogue.expr().cloned();
    Ok(Product { plan, lhs, rhs, output, scale, epilogue, operands, old_output })
}

fn check_scale(scale: Factor, dtype: DType, name: &DebugName) -> Result<Factor> {
    match scale {
        Factor::Constant(scale) if dtype.is_integer() && scale.fract() != 0.0 => {
            Err(Error::FractionalScale { name: name.clone(), dtype, scale })
        }
        Factor::Tensor(scale) if scale.len() != 1 || scale.dtype() != DType::F32 => {
            Err(Error::BadScale { name: name.clone(), scale: scale.info() })
        }
        Factor::Tensor(scale) => Ok(Factor::Tensor(scale.without_extents().reshape([])?)),
        constant => Ok(constant),
    }
}
