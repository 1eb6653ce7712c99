//! What every operator with a [formula](crate::Op::formula) gets for free.

use formats::Array;
use ops_elementwise::Expr;
use tilegraph::{DType, MAX_RANK, SimdLevel, View, ViewMut, with_element};

use crate::graph::info::broadcast_sizes;
use crate::{Error, Lowering, Result, ValueInfo};

fn missing(inputs: usize, method: &str) -> Error {
    Error::invalid(format_args!("it has no formula for {inputs} inputs, and no `Op::{method}`"))
}

/// The type that arithmetic on floats of type `dtype` is done in.
pub(crate) fn computed_in(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// Floats of type `dtype` in the type that they are computed in, so that a formula rounds once.
pub(crate) fn widened(inputs: &[Expr], dtype: DType) -> Vec<Expr> {
    inputs.iter().map(|input| input.cast(computed_in(dtype))).collect()
}

pub(crate) fn infer(formula: Option<Expr>, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
    let formula = formula.ok_or_else(|| missing(inputs.len(), "infer"))?;
    let types = Vec::from_iter(inputs.iter().map(|input| input.dtype()));
    Ok(vec![ValueInfo::sized(formula.result_type(&types)?, broadcast_sizes(inputs)?)])
}

pub(crate) fn lower(cx: &mut Lowering<'_>) -> Result<()> {
    let (graph, node) = cx.node();
    let formula = node.op.formula_of(&graph.infos(&node.inputs));
    let formula = formula.ok_or_else(|| missing(node.inputs.len(), "lower"))?;
    let inputs = cx.inputs()?;
    let inputs = Vec::from_iter(&inputs);
    let output = match cx.destination(0) {
        Some(output) => {
            ops_elementwise::map_into(cx.graph, &formula, &inputs, &output, cx.program, cx.name)?;
            inputs.iter().try_fold(output, |output, input| output.with_extents_of(input))?
        }
        None => ops_elementwise::map(cx.graph, &formula, &inputs, cx.program, cx.name)?,
    };
    cx.set_output(0, output)
}

/// Runs the kernel itself, with no graph.
pub(crate) fn evaluate(
    formula: &Expr,
    inputs: &[&Array],
    output: &ValueInfo,
) -> Result<Option<Array>> {
    if output.rank() > MAX_RANK {
        return Ok(None);
    }
    let types: Vec<DType> = inputs.iter().map(|input| input.dtype()).collect();
    let (program, shape) = (formula.compile(&types)?, output.shape());
    let mut views = Vec::new();
    for input in inputs {
        let view =
            with_element!(input.dtype(), T => View::new(input.as_slice::<T>()?, input.shape()));
        views.push(view.and_then(|view| view.broadcast_to(shape)).map_err(Error::invalid)?);
    }
    let mut result = Array::zeros(output.dtype(), shape)?;
    let view = with_element!(output.dtype(), T => ViewMut::new(result.as_mut_slice::<T>()?, shape));
    let mut scratch = vec![0; program.scratch_bytes()];
    view.and_then(|view| program.run(SimdLevel::detect(), &views, view, &mut scratch))
        .map_err(Error::invalid)?;
    Ok(Some(result))
}
