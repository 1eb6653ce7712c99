//! The logarithm of a sum of exponentials, as a maximum, a map and a sum.

use std::f64::consts::LN_2;

use ops_elementwise::{Expr, map, map_into};
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::request::Dims;
use crate::{ReduceOp, ReduceRequest, Result, reduce};

/// Adds a checked log-add, and returns its result.
pub(crate) fn log_add(
    graph: &mut Graph,
    reduction: &ReduceRequest,
    dims: &Dims,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (x, dtype, graph) = (&reduction.input, reduction.output_type(), &mut *graph.scope(name));
    let wide = if x.dtype() == DType::F64 || dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let input = |index| Expr::input(index).cast(wide);
    // Subtracting an infinite maximum would make NaN of a result that is merely infinite.
    let shift = input(1).is_finite().select(input(1), 0);

    let max = reduce(graph, ReduceOp::Max, x, &dims.reduced, program, "max")?;
    let places = dims.reduced.iter().enumerate().map(|(before, dim)| dim - before);
    let spread = max.without_extents().unsqueeze(Vec::from_iter(places))?;
    let terms = map(graph, &(input(0) - &shift).exp(), &[x, &spread], program, "terms")?;
    let sum = reduce(graph, ReduceOp::Add, &terms, &dims.reduced, program, "sum")?;

    let scale = reduction.scale_tensor().map(|scale| scale.reshape([])).transpose()?;
    let (mut inputs, mut result) = (vec![&sum, &max], input(0).log() + shift);
    if let Some(scale) = &scale {
        result = result + input(inputs.len());
        inputs.push(scale);
    } else if let Some(number) = reduction.options.scale.as_ref().and_then(|scale| scale.number()) {
        result = result + number;
    }
    let Some(output) = &reduction.output else {
        return Ok(map(graph, &result.cast(dtype), &inputs, program, "log")?);
    };
    let output = output.reshape(&dims.kept_shape)?;
    if reduction.options.accumulate {
        let old = input(inputs.len());
        inputs.push(&output);
        let gain = (-(&old - &result).abs()).exp().log1p();
        result = old.max(&result) + old.eq(&result).select(LN_2, gain);
    }
    map_into(graph, &result.cast(dtype), &inputs, &output, program, "log")?;
    Ok(output.with_extents_of(&sum)?)
}
