//! Products with weights of 8, 4 or 16 bits.

mod codelet;
mod columns;
mod format;
mod options;
mod plan;
mod range;

use std::ops::Range;
use std::sync::Arc;

use codelet::{Lhs, QuantisedMatMul};
pub use columns::{quantised_columns, unpacked_columns};
pub use format::QuantisedFormat;
use kernels::MapProgram;
use kernels::internal::{PANEL_COLUMNS, PackedElements, Patches};
use ops_elementwise::Expr;
pub use options::{Activations, QuantisedOptions};
pub use range::value_range;
use tilegraph::{DType, Graph, Sequence, Tensor, TileMapping};

use crate::{Epilogue, Error, Result};

/// `lhs · weights`, where `lhs` is `[rows, inner]`, and `weights` holds the bytes that `format` packed.
///
/// A left operand of `f32` gives `f32`. One of `u8` or `i8` needs 8-bit weights without blocks, and gives
/// exact sums as `i32` unless it has a [scale](QuantisedOptions::scale). Its rows may have a run-time
/// extent. Sums of integers never saturate, and are the same on every CPU. They are `i32`s, so one of more
/// than 33,025 terms may wrap.
///
/// ```
/// use ops_matmul::{Activations, QuantisedFormat, QuantisedOptions, quantised_matmul};
/// use tilegraph::{Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let format = QuantisedFormat::int8([2, 3]);
/// let bytes = format.pack_floats(&[0.5, -1.0, 0.25, 2.0, 0.0, 1.0])?;
/// let weights = graph.add_constant(format.packed_shape()?, &bytes, "weights")?;
/// let x = graph.add_constant([1, 2], &[1.0f32, 2.0], "x")?;
/// let options = QuantisedOptions::new().activations(Activations::Rows);
/// let y = quantised_matmul(&mut graph, &x, &weights, &format, &options, &mut program, "y")?;
///
/// let result = graph.host_read(&y, "y")?;
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// let errors = engine.read::<f32>(&result)?.into_iter().zip([4.5, -1.0, 2.25]);
/// assert!(errors.map(|(got, exact)| (got - exact).abs()).all(|error| error < 0.02));
/// # Ok::<(), ops_matmul::Error>(())
/// ```
pub fn quantised_matmul(
    graph: &mut Graph,
    lhs: &Tensor,
    weights: &Tensor,
    format: &QuantisedFormat,
    options: &QuantisedOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let (full_name, packed_shape) = (graph.debug_name(name), format.packed_shape()?);
    let numbers =
        Vec::from_iter(options.zero_point.iter().chain(&options.scale).chain(&options.bias));
    let inputs = [lhs, weights]
        .into_iter()
        .chain(numbers.iter().copied())
        .chain(options.epilogue.operands());
    let op = format!("matmul `{full_name}`");
    inputs.clone().chain(&options.output).try_for_each(|it| graph.check_mapped(it, &op))?;
    let (kind, rows) =
        check_operands(lhs, (weights, packed_shape), format, options).map_err(|problem| {
            Error::BadOperands {
                name: full_name.clone(),
                lhs: lhs.info(),
                rhs: weights.info(),
                problem,
            }
        })?;
    let shape = [rows, format.columns];
    let epilogue = compile_epilogue(kind.sums_type(), shape, options)
        .map_err(|problem| Error::BadEpilogue { name: full_name.clone(), problem })?;
    if let Some(output) = &options.output {
        output.check_writable(&op)?;
        if output.shape() != shape {
            return Err(Error::OutputShape {
                name: full_name,
                output: output.info(),
                shape: shape.into(),
            });
        } else if let Some(input) = inputs.into_iter().find(|input| input.intersects(output)) {
            return Err(Error::Overlap {
                name: full_name,
                input: input.info(),
                output: output.info(),
            });
        }
    }

    let dtype = epilogue.as_ref().map_or(kind.sums_type(), MapProgram::result_type);
    let mut output =
        options.output.clone().map_or_else(|| graph.add_variable(dtype, shape, name), Ok)?;
    if output.is_empty() {
        return Ok(output);
    }
    let codelet = Arc::new(QuantisedMatMul {
        format: format.packed,
        lhs: kind,
        patches: options.patches,
        has_bias: options.bias.is_some(),
        epilogue,
    });
    let (is_ragged, memory_proportion) = (lhs.has_extents(), options.memory_proportion);
    let cuts = plan::Problem { codelet: &codelet, shape, is_ragged, memory_proportion }.cuts(graph);
    let (tiles, across) = (graph.tiles(), cuts[1].len() - 1);
    if options.output.is_none() && !graph.target().has_exchange() {
        graph.map_linearly(&output)?;
    } else if options.output.is_none() {
        let mapping =
            TileMapping::grid(shape, cuts.clone(), |at| (at[0] * across + at[1]) % tiles)?;
        graph.set_tile_mapping(&output, &mapping)?;
    }
    if is_ragged {
        output = output.with_extents_of(&lhs.slice(1, 0..1)?)?;
    }
    let spread = |x: &Tensor| x.without_extents().broadcast_to(shape)?.with_extents_of(&output);
    let operands = options.epilogue.operands().iter().map(spread).collect::<Result<Vec<_>, _>>()?;

    let (graph, blocks) = (graph.scope(name), (cuts[0].len() - 1) * across);
    let at_once = if graph.target().follows_cpu() { blocks } else { tiles };
    for first in (0..blocks).step_by(at_once) {
        let mut set = graph.compute_set("multiply");
        for number in first..blocks.min(first + at_once) {
            let [rows, columns] = [(0, number / across), (1, number % across)]
                .map(|(dim, at)| cuts[dim][at]..cuts[dim][at + 1]);
            let (own_lhs, arguments) = match &options.patches {
                Some(patches) => image_under(lhs, patches, &rows)?,
                None => (lhs.slice(0, rows.clone())?, [0; 2]),
            };
            let panels = weights
                .slice(0, columns.start / PANEL_COLUMNS..columns.end.div_ceil(PANEL_COLUMNS))?;
            let blocks = [&output]
                .into_iter()
                .chain(&operands)
                .map(|it| it.block([rows.clone(), columns.clone()]));
            let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
            let numbers = numbers.iter().map(|&it| {
                if it.len() > 1 { it.slice(0, columns.clone()) } else { Ok(it.clone()) }
            });
            let numbers = numbers.collect::<Result<Vec<_>, _>>()?;
            let fields = Vec::from_iter(
                [&own_lhs, &panels, &blocks[0]].into_iter().chain(&numbers).chain(&blocks[1..]),
            );
            // On the host neighbouring blocks stay together, so that a thread reads the rows that it wrote.
            let tile = (number - first) * tiles.min(at_once) / at_once;
            set.add_vertex_with(tile, &codelet, &fields, &arguments)?;
        }
        program.add(set);
    }
    Ok(output)
}

/// Gives how the left operand is read, and the number of rows.
fn check_operands(
    lhs: &Tensor,
    (weights, packed_shape): (&Tensor, [usize; 2]),
    format: &QuantisedFormat,
    options: &QuantisedOptions,
) -> Result<(Lhs, usize), String> {
    let (packed, dtype, proportion) = (format.packed, lhs.dtype(), options.memory_proportion);
    let (rows, inner) = match (lhs.shape(), options.patches) {
        (&[rows, inner], None) => (rows, inner),
        (&[batch, _, _, channels], Some(Patches { kernel, field, .. })) if dtype != DType::F32 => {
            (batch * field[0] * field[1], kernel[0] * kernel[1] * channels)
        }
        _ => return Err("give a left operand of [rows, inner], or an image of bytes".into()),
    };
    let is_number = |tensor: &Option<Tensor>, wanted: DType| {
        tensor
            .as_ref()
            .is_none_or(|it| (it.dtype(), it.len(), it.has_extents()) == (wanted, 1, false))
    };
    let is_vector = |tensor: &Option<Tensor>| {
        tensor.as_ref().is_none_or(|it| {
            (it.dtype(), it.shape(), it.has_extents()) == (DType::F32, &[format.columns][..], false)
        })
    };
    let (has_zero_point, has_scale) = (options.zero_point.is_some(), options.scale.is_some());
    let has_other_extents = options.patches.is_some() || inner == 0 || lhs.has_extent_along(1);
    let problem = if inner != packed.inner {
        format!("the first has {inner} columns but the weights have {} rows", packed.inner)
    } else if (weights.dtype(), weights.shape()) != (DType::U8, &packed_shape[..]) {
        format!("the format packs its weights as u8{packed_shape:?}")
    } else if weights.has_extents() || lhs.has_extents() && has_other_extents {
        "only the rows of a matrix may have a run-time extent".into()
    } else if proportion.is_nan() || proportion < 0.0 {
        format!("the memory proportion is {proportion}; give one from 0 to 1")
    } else if dtype == DType::F32 && (has_zero_point || has_scale) {
        "floats take neither a zero point nor a scale".into()
    } else if !is_number(&options.zero_point, dtype)
        || !is_number(&options.scale, DType::F32) && !is_vector(&options.scale)
    {
        format!(
            "the zero point must be one {dtype}, and the scale one f32 or f32[{}]",
            format.columns
        )
    } else if !is_vector(&options.bias)
        || options.bias.is_some() && dtype != DType::F32 && !has_scale
    {
        format!("the bias must be f32[{}], and the sums floats", format.columns)
    } else {
        let rounds = packed.elements != PackedElements::Bf16;
        let kind = match (dtype, options.activations) {
            (DType::I8 | DType::U8, _) if packed.takes_integers() => {
                Lhs::Bytes { dtype, has_zero_point, has_scale }
            }
            (DType::I8 | DType::U8, _) => {
                return Err("bytes need 8-bit weights without blocks".into());
            }
            (DType::F32, Activations::Floats) if !packed.is_compact => {
                if rows == 1 {
                    Lhs::Vector
                } else {
                    Lhs::Floats
                }
            }
            (DType::F32, Activations::Rows) if rounds && packed.block.is_none() => {
                Lhs::Rounded(packed.block_len())
            }
            (DType::F32, Activations::Blocks(size))
                if rounds
                    && format::is_block(size)
                    && packed.block.is_none_or(|own| own == size) =>
            {
                Lhs::Rounded(size)
            }
            (DType::F32, activations) => {
                let remedy = match packed.block {
                    _ if !rounds => {
                        "leave them as floats, since the weights are no integers".into()
                    }
                    Some(own) => format!("round them in the weights' own blocks of {own}"),
                    None => "round them by rows, or in blocks of a multiple of 8".into(),
                };
                return Err(format!(
                    "activations in {activations:?} do not suit these weights; {remedy}"
                ));
            }
            _ => return Err("cast the left operand to f32, u8 or i8".into()),
        };
        return Ok((kind, rows));
    };
    Err(problem)
}

/// What turns the sums into the output, unless the kernel can write them there. The error completes
/// "the epilogue".
fn compile_epilogue(
    sums: DType,
    shape: [usize; 2],
    options: &QuantisedOptions,
) -> Result<Option<MapProgram>, String> {
    let (operands, given) = (options.epilogue.operands(), options.output.as_ref());
    let is_direct = |it: &Tensor| {
        it.dtype() == sums && it.without_extents().strides().is_some_and(|of| of.last() == Some(&1))
    };
    if options.epilogue.expr().is_none() && given.is_none_or(is_direct) {
        return Ok(None);
    } else if operands.len() > Epilogue::MAX_OPERANDS {
        return Err(format!(
            "has {} tensors; the limit is {}",
            operands.len(),
            Epilogue::MAX_OPERANDS
        ));
    } else if let Some(operand) = operands.iter().find(|it| it.broadcast_to(shape).is_err()) {
        return Err(format!("cannot broadcast {operand} to the output's shape {shape:?}"));
    }
    let types = Vec::from_iter([sums].into_iter().chain(operands.iter().map(Tensor::dtype)));
    match options.epilogue.expr().cloned().unwrap_or(Expr::input(0)).compile(&types) {
        Err(error) => Err(format!("does not suit the types {types:?}: {error}")),
        Ok(map) if given.is_some_and(|it| it.dtype() != map.result_type()) => {
            Err(format!("gives {}, which is not the output's type; cast it", map.result_type()))
        }
        Ok(map) if map.reads_position() => {
            Err("uses positions or random numbers; apply it with `map` instead".into())
        }
        Ok(map) => Ok(Some(map)),
    }
}

/// The part of an image that some output pixels read, with the codelet's arguments.
fn image_under(
    image: &Tensor,
    patches: &Patches,
    pixels: &Range<usize>,
) -> Result<(Tensor, [i64; 2])> {
    let ([down, across], height) = (patches.field, image.dim(1)?);
    let [first, last] = [pixels.start, pixels.end - 1].map(|pixel| pixel / across);
    let (samples, mut lines) = (first / down..last / down + 1, 0..height);
    if samples.len() == 1 {
        let line = |output: usize, reach: usize| {
            let position = patches.origin[0] + (output % down * patches.strides[0] + reach) as i64;
            position.clamp(0, height as i64) as usize
        };
        lines = line(first, 0)
            ..line(last, patches.kernel[0].saturating_sub(1) * patches.dilations[0] + 1);
    }
    let arguments = [pixels.start - samples.start * down * across, lines.start].map(|it| it as i64);
    Ok((image.block([samples, lines])?, arguments))
}
