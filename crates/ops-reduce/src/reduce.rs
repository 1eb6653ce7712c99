//! The entry points of reductions.

use ops_elementwise::fill;
use tilegraph::{Graph, Program, Sequence, Tensor};

use crate::log_add::log_add;
use crate::request::Dims;
use crate::stages::Steps;
use crate::{Error, ReduceOp, ReduceOptions, ReduceRequest, Result};

/// Combines the elements of `x` along `dims`, in any order, and removes those dimensions.
pub fn reduce(
    graph: &mut Graph,
    op: ReduceOp,
    x: &Tensor,
    dims: impl AsRef<[usize]>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    reduce_with(graph, op, x, dims, &ReduceOptions::new(), program, name)
}

/// Like [`reduce`], with a scale or another type of result.
pub fn reduce_with(
    graph: &mut Graph,
    op: ReduceOp,
    x: &Tensor,
    dims: impl AsRef<[usize]>,
    options: &ReduceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let reduction = ReduceRequest::new(op, x, dims).options(options);
    Ok(reduce_many(graph, &[reduction], program, name)?.remove(0))
}

/// Like [`reduce`], but writes `output`, whose shape may differ by dimensions of size 1.
///
/// If `output` is spread over enough tiles, the last stage runs on them. If it has no tile mapping,
/// it is given one.
pub fn reduce_into(
    graph: &mut Graph,
    op: ReduceOp,
    x: &Tensor,
    dims: impl AsRef<[usize]>,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    reduce_into_with(graph, op, x, dims, output, &ReduceOptions::new(), program, name)
}

/// Like [`reduce_into`], with a scale, or adding to `output`.
#[allow(clippy::too_many_arguments, reason = "all the operations have this form")]
pub fn reduce_into_with(
    graph: &mut Graph,
    op: ReduceOp,
    x: &Tensor,
    dims: impl AsRef<[usize]>,
    output: &Tensor,
    options: &ReduceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let reduction = ReduceRequest::new(op, x, dims).output(output).options(options);
    reduce_many(graph, &[reduction], program, name).map(drop)
}

/// Runs reductions side by side, in as many steps as the longest needs, and returns their results.
/// None may use another's output. Each log-add has steps of its own.
pub fn reduce_many(
    graph: &mut Graph,
    reductions: &[ReduceRequest],
    program: &mut Sequence,
    name: &str,
) -> Result<Vec<Tensor>> {
    let full_name = graph.debug_name(name);
    let dims = reductions.iter().map(|reduction| reduction.check(graph, &full_name));
    let dims = dims.collect::<Result<Vec<Dims>>>()?;
    let (mut reductions, mut padding) = (reductions.to_vec(), Sequence::new());
    let mut is_padded = vec![false; reductions.len()];
    'attempt: loop {
        let (mut steps, mut log_adds, mut results) = (Steps::default(), Sequence::new(), vec![]);
        for (index, (reduction, dims)) in reductions.iter_mut().zip(&dims).enumerate() {
            let result = match reduction.op {
                ReduceOp::LogAdd => log_add(graph, reduction, dims, &mut log_adds, name),
                _ => steps.add(graph, reduction, dims, name),
            };
            match result {
                Err(Error::Graph(tilegraph::Error::FieldExtent { .. })) if !is_padded[index] => {
                    reduction.input = pad(&mut graph.scope(name), reduction, dims, &mut padding)?;
                    is_padded[index] = true;
                    continue 'attempt;
                }
                result => results.push(result?),
            }
        }
        program.add(padding);
        steps.finish(program);
        program.add(log_adds);
        return Ok(results);
    }
}

/// A copy of the input with the identity where it is dead. This serves for extents that no vertex
/// can follow, such as a length for each of the rows that are being summed.
fn pad(
    graph: &mut Graph,
    reduction: &ReduceRequest,
    dims: &Dims,
    program: &mut Sequence,
) -> Result<Tensor> {
    let x = &reduction.input;
    let padded = graph.clone_tensor(&dims.passing_extents(x), "padded")?;
    // All of it, since a write under an extent leaves only what was written in full.
    fill(graph, &padded.without_extents(), reduction.op.identity(x.dtype()), program, "pad")?;
    program.add(Program::copy(x, &padded)?);
    Ok(padded)
}
