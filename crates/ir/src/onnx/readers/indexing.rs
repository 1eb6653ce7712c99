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
    let ([rows, indices], shape) = (r.merge_coordinates(table, coordinates, 0)?, r.shape(table)?);
    let rows =
        r.scatter_reduced(reduction, Gather { dim: 0, groups: 0 }, [rows, indices, updates])?;
    r.reshape(rows, shape)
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
