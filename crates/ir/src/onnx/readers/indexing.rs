//! Gathers and scatters.

use ops_slice::Update;

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::indexing::Reduction;
use crate::ops::lookup::{Gather, Scatter};
use crate::{BinaryOp, DType, Result, Value};

const REPEATS: &str = "Of updates that replace one element, the last wins.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Gather", 1, |r| {
        let [table, indices] = r.inputs()?;
        let dim = r.axis(table, 0)?;
        r.check_known_indices(table, indices, dim)?;
        r.gather(table, indices, dim)
    }),
    Operator::new("GatherElements", 11, |r| {
        let [table, indices] = r.inputs()?;
        let dim = r.axis(table, 0)?;
        r.gather_elements(table, indices, dim)
    }),
    Operator::new("GatherND", 11, gather_nd),
    Operator::new("ReverseSequence", 10, reverse_sequence),
    Operator::new("Scatter", 9, scatter_elements).until(10).note(REPEATS),
    Operator::new("ScatterElements", 11, scatter_elements).note(REPEATS),
    Operator::new("ScatterND", 11, scatter_nd).note(REPEATS),
    Operator::new("TensorScatter", 24, tensor_scatter),
];

fn reduction(r: &Reader<'_>) -> Result<Reduction> {
    let all = [
        ("none", Reduction::Update(Update::Replace)),
        ("add", Reduction::Update(Update::Add)),
        ("mul", Reduction::Update(Update::Mul)),
        ("max", Reduction::Update(Update::Max)),
        ("min", Reduction::Update(Update::Min)),
        ("mean", Reduction::Mean),
    ];
    match r.opset() {
        ..16 => Ok(all[0].1),
        16..18 => r.choice("reduction", &all[..3]),
        18..29 => r.choice("reduction", &all[..5]),
        _ => r.choice("reduction", &all),
    }
}

fn gather_nd(r: &mut Reader<'_>) -> Result<Value> {
    let [table, coordinates] = r.inputs()?;
    let groups = if r.opset() < 12 { 0 } else { r.attribute_or("batch_dims", 0usize)? };
    let inputs = r.merge_coordinates(table, coordinates, groups)?;
    r.apply_one(Gather { dim: groups, groups }, &inputs)
}

fn scatter_elements(r: &mut Reader<'_>) -> Result<Value> {
    let (inputs, reduction) = (r.inputs()?, reduction(r)?);
    let dim = r.axis(inputs[0], 0)?;
    r.scatter_elements(reduction, inputs, dim)
}

fn scatter_nd(r: &mut Reader<'_>) -> Result<Value> {
    let ([table, coordinates, updates], reduction) = (r.inputs()?, reduction(r)?);
    let ([rows, indices], shape) = (r.merge_coordinates(table, coordinates, 0)?, r.sizes(table)?);
    let rows =
        r.scatter_reduced(reduction, Gather { dim: 0, groups: 0 }, [rows, indices, updates])?;
    r.reshape_to(rows, shape)
}

/// Writes each sample's new rows into its part of a cache.
fn tensor_scatter(r: &mut Reader<'_>) -> Result<Value> {
    let [cache, rows] = r.inputs()?;
    let (dim, shape) = (r.axis(cache, -2)?, r.shape(cache)?);
    let is_circular = r.choice("mode", &[("linear", false), ("circular", true)])?;
    require!(dim > 0, "its axis must not be 0, which is the batch's");
    let count = r.info(rows)?.dim(dim)?;
    require!(count <= shape[dim], "it writes {count} rows to a cache of {}", shape[dim]);
    let starts = r.optional_input(2).map_or_else(|| r.full(DType::I64, [shape[0]], 0), Ok)?;
    let (starts, steps) = (r.reshape(starts, [shape[0], 1])?, r.iota(DType::I64, [count])?);
    let mut places = r.add(starts, steps)?;
    if is_circular {
        places = r.with_number(BinaryOp::Rem, places, shape[dim].max(1))?;
    }
    let scatter = Scatter { at: Gather { dim, groups: 1 }, update: Update::Replace };
    r.apply_one(scatter, &[cache, places, rows])
}

fn reverse_sequence(r: &mut Reader<'_>) -> Result<Value> {
    let [x, lengths] = r.inputs()?;
    let axes = [r.attribute_or("batch_axis", 1usize)?, r.attribute_or("time_axis", 0)?];
    require!(matches!(axes, [0, 1] | [1, 0]), "its batch and time axes are {axes:?}, not 0 and 1");
    let (info, given) = (r.info(x)?, r.info(lengths)?);
    let (batch, steps) = (info.size(axes[0])?, info.size(axes[1])?);
    require!(
        given.dtype().is_integer() && given.rank() == 1 && given.size(0)?.equals(&batch),
        "its lengths are {given}, but must be an integer for each of {batch} sequences"
    );
    let lengths = r.cast(lengths, DType::I64).and_then(|it| r.reshape_dims(it, 1..1, &[1]))?;
    let (times, last) = (r.range(&steps)?, r.with_number(BinaryOp::Sub, lengths, 1)?);
    let (is_live, mirrored) = (r.binary(BinaryOp::Less, times, lengths)?, r.sub(last, times)?);
    let sources = r.select(is_live, mirrored, times)?;
    // Too great a length reads past the end, which fails the run. So does a negative one.
    let (is_negative, past_end) =
        (r.with_number(BinaryOp::Less, lengths, 0)?, r.size_value(steps)?);
    let inputs = [r.move_dim(x, axes[0], 0)?, r.select(is_negative, past_end, sources)?];
    r.apply_one(Gather { dim: 1, groups: 1 }, &inputs).and_then(|y| r.move_dim(y, 0, axes[0]))
}
