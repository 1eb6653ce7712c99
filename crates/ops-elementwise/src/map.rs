//! Turning an expression and its operands into one compute set.

use std::sync::Arc;

use kernels::MapProgram;
use tilegraph::{CloneMethod, DType, DebugName, Graph, Sequence, Target, Tensor, TileMapping};

use crate::codelet::{MAX_INPUTS, Map, TileRate};
use crate::{Error, Expr, Result};

/// A new tensor that holds `expr` at each position, where [`Expr::input`] numbers `inputs`.
///
/// Its shape is that to which all the inputs broadcast, whether or not the expression reads them.
pub fn map(
    graph: &mut Graph,
    expr: &Expr,
    inputs: &[&Tensor],
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, inputs, name)?;
    let shape = common_shape(inputs, &call.name)?;
    let code = call.compile(expr, &vec![false; inputs.len()], None)?;
    let output = match best_spread(graph, inputs, &shape) {
        Some((model, _)) => {
            let model = model.without_extents().reshape(&shape)?;
            graph.clone_as(&model, code.result_type(), CloneMethod::default(), name)?
        }
        None => graph.add_mapped_variable(code.result_type(), &shape, name)?,
    };
    let output = live_part(&output, inputs)?;
    emit(graph, Map(code, TileRate::OfProgram), inputs, &output, program, name)?;
    Ok(output)
}

/// Like [`map`], but writes `output`, on whose tiles the work runs. The inputs broadcast to its
/// shape, and any of them may be `output` itself. An output with no tile mapping is given one.
pub fn map_into(
    graph: &mut Graph,
    expr: &Expr,
    inputs: &[&Tensor],
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    map_at_rate(graph, expr, TileRate::OfProgram, inputs, output, program, name)
}

pub(crate) fn map_at_rate(
    graph: &mut Graph,
    expr: &Expr,
    rate: TileRate,
    inputs: &[&Tensor],
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let call = Call::new(graph, inputs, name)?;
    graph.check_owns(output, format_args!("`{}`", call.name))?;
    output.check_writable(format_args!("`{}`", call.name))?;
    let is_output = (0..inputs.len()).map(|index| call.is_output(index, output));
    let is_output = is_output.collect::<Result<Vec<bool>>>()?;
    let code = call.compile(expr, &is_output, Some(output))?;
    if !graph.is_mapped(output) {
        match best_spread(graph, inputs, output.shape()) {
            Some((_, mapping)) => graph.set_tile_mapping(output, &mapping)?,
            None => graph.map_linearly(output)?,
        }
    }
    let others = inputs.iter().zip(is_output).filter(|(_, is_output)| !is_output);
    let others: Vec<&Tensor> = others.map(|(&input, _)| input).collect();
    emit(graph, Map(code, rate), &others, &live_part(output, inputs)?, program, name)
}

/// Like [`map`], but replaces the values of the first of `tensors`.
pub fn map_in_place(
    graph: &mut Graph,
    expr: &Expr,
    tensors: &[&Tensor],
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let first = tensors.first().ok_or_else(|| Error::NoTensors { name: graph.debug_name(name) })?;
    map_into(graph, expr, tensors, first, program, name)
}

/// The modelled cycles of a [`map`] on a tile that holds a block of this shape, for planners.
#[doc(hidden)] // Only for the planner of `ops-matmul`.
pub fn map_cycles(
    target: &Target,
    expr: &Expr,
    input_types: &[DType],
    block: impl AsRef<[usize]>,
) -> Result<u64> {
    Ok(Map(expr.compile(input_types)?, TileRate::OfProgram).cycles_over(target, block.as_ref()))
}

/// The shape to which all of `tensors` broadcast, by NumPy's rule.
pub fn broadcast_shape(tensors: &[&Tensor]) -> Result<Vec<usize>> {
    common_shape(tensors, &"broadcast_shape".into())
}

/// The inputs of one operation, and its name for errors.
struct Call<'a> {
    name: DebugName,
    inputs: &'a [&'a Tensor],
}

impl<'a> Call<'a> {
    fn new(graph: &Graph, inputs: &'a [&'a Tensor], name: &str) -> Result<Self> {
        let name = graph.debug_name(name);
        if inputs.len() > MAX_INPUTS {
            return Err(Error::TooManyInputs { name, given: inputs.len(), limit: MAX_INPUTS });
        }
        inputs.iter().try_for_each(|input| graph.check_owns(input, format_args!("`{name}`")))?;
        Ok(Self { name, inputs })
    }

    /// Whether an input is the output's old value. It is an error if it cannot be used at all.
    fn is_output(&self, index: usize, output: &Tensor) -> Result<bool> {
        let (name, input) = (self.name.clone(), self.inputs[index]);
        let Ok(spread) = input.without_extents().broadcast_to(output.shape()) else {
            return Err(Error::OutputShape { name, input: input.info(), output: output.info() });
        };
        if !spread.intersects(output) {
            Ok(false)
        } else if input.dtype() == output.dtype() && spread.is_same_view(output) {
            Ok(true)
        } else {
            Err(Error::Overlap { name, index, input: input.info(), output: output.info() })
        }
    }

    fn compile(
        &self,
        expr: &Expr,
        is_output: &[bool],
        output: Option<&Tensor>,
    ) -> Result<MapProgram> {
        let explain = |cause| Error::BadExpr {
            name: self.name.clone(),
            inputs: self.inputs.iter().map(|input| input.info()).collect(),
            cause: Box::new(cause),
        };
        let types: Vec<DType> = self.inputs.iter().map(|input| input.dtype()).collect();
        let lowered = expr.lower(&types, |index| is_output[index], output.map(Tensor::dtype));
        let (builder, result) = lowered.map_err(explain)?;
        if let Some(output) = output.filter(|output| output.dtype() != result.dtype()) {
            let (name, result) = (self.name.clone(), result.dtype());
            return Err(Error::OutputType { name, result, output: output.info() });
        }
        builder.finish(result).map_err(|cause| explain(cause.into()))
    }
}

fn common_shape(tensors: &[&Tensor], name: &DebugName) -> Result<Vec<usize>> {
    // From the innermost dimension outwards, each size with the tensor that set it.
    let mut sizes: Vec<(usize, &Tensor)> = Vec::new();
    for &tensor in tensors {
        for (dim, &size) in tensor.shape().iter().rev().enumerate() {
            match sizes.get_mut(dim) {
                None => sizes.push((size, tensor)),
                Some(known) if known.0 == 1 => *known = (size, tensor),
                Some(known) if size == 1 || size == known.0 => {}
                Some((_, other)) => {
                    let (left, right) = (other.info(), tensor.info());
                    return Err(Error::BadBroadcast { name: name.clone(), left, right });
                }
            }
        }
    }
    Ok(sizes.iter().rev().map(|&(size, _)| size).collect())
}

/// The input to lay a result out like: the first on the most tiles, of those that have an element
/// of their own for each position. A variable goes before a constant, whose tiles nobody chose.
fn best_spread<'a>(
    graph: &Graph,
    inputs: &[&'a Tensor],
    shape: &[usize],
) -> Option<(&'a Tensor, TileMapping)> {
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size))?;
    let whole = inputs.iter().filter(|input| input.len() == len && !input.contains_aliases());
    let mapped = whole.filter_map(|&input| Some((input, graph.tile_mapping(input).ok()?)));
    mapped
        .rev()
        .max_by_key(|(input, mapping)| (!input.contains_constant(), mapping.used_tiles().count()))
}

fn live_part(output: &Tensor, inputs: &[&Tensor]) -> Result<Tensor> {
    Ok(inputs.iter().try_fold(output.clone(), |live, input| live.with_extents_of(input))?)
}

/// Adds a vertex for each part of a tile's share over which every operand is strided.
fn emit(
    graph: &Graph,
    codelet: Map,
    inputs: &[&Tensor],
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let spread = inputs.iter().map(|input| input.without_extents().broadcast_to(output.shape()));
    let spread = spread.collect::<Result<Vec<_>, _>>()?;
    let operands: Vec<&Tensor> = std::iter::once(output).chain(&spread).collect();
    let (codelet, mut set) = (Arc::new(codelet), graph.compute_set(name));
    for (tile, region) in graph.tile_mapping(output)?.iter() {
        for part in region.split_strided(&operands)? {
            // With the output's extents, an input that is only partly written can be a temporary.
            let live = output.select(&part)?;
            let inputs = spread.iter().map(|input| input.select(&part)?.with_extents_of(&live));
            let views = std::iter::once(Ok(live.clone())).chain(inputs);
            let views = views.collect::<Result<Vec<_>, _>>()?;
            let mut positions = Vec::new();
            if codelet.0.reads_position() {
                positions.push(part.start() as i64);
                positions.extend(part.strides().into_iter().map(|stride| stride as i64));
            }
            set.add_vertex_with(tile, &codelet, &Vec::from_iter(&views), &positions)?;
        }
    }
    program.add(set);
    Ok(())
}
