//! Gathers and scatters.

use ops_slice::Update;

use crate::onnx::{Operator, Reader};
use crate::ops::indexing::Reduction;
use crate::ops::lookup::Gather;
use crate::{Result, Value};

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
