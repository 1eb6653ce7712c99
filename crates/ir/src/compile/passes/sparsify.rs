//! Marks the products whose weights have enough zeros to be multiplied as sparse matrices.
//!
//! A weight is stored once for every shape that is compiled, so the choice reads the weight alone.

use tilegraph::{DType, Target};

use crate::compile::options::WeightType;
use crate::graph::{NodeId, Uses, Values};
use crate::ops::matmul::MatMul;
use crate::ops::sparse::{self, TYPICAL_ROWS};
use crate::{Graph, Result, SessionOptions, Value};

/// Smaller matrices stay in the nearest caches, where a dense product is quick anyway.
const LEAST_ELEMENTS: usize = 1 << 14;
/// The sparse product must win for this few rows of activations too.
const FEW_ROWS: usize = 8;
/// The rate of a product of bytes over that of floats, as their planners have them.
const BYTES_GAIN: f64 = 1.5;

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    if !options.sparse_weights
        || !options.target.follows_cpu()
        || options.is_training
        || graph.updates_weights()
    {
        return Ok(());
    }
    let uses = graph.uses();
    graph.rewrite(|b, id| {
        let (graph, inputs) = (b.graph(), b.graph()[id].inputs.clone());
        let Some(&op) = graph[id].op_as::<MatMul>().filter(|op| !op.is_mixed) else {
            return Ok(None);
        };
        for side in [1, 0] {
            let is_one_matrix = graph[inputs[1]].info.rank() == 2;
            if is_one_matrix && pays(graph, &uses, inputs[side], options)? {
                let dtype = match (options.weights, graph[inputs[side]].info.dtype()) {
                    (Some(_), _) => DType::I8,
                    (None, DType::F32) => options.precision.unwrap_or(DType::F32),
                    (None, narrow) => narrow,
                };
                let product = b.apply_one(MatMul { sparse: Some((side, dtype)), ..op }, &inputs)?;
                return Ok(Some(Values::from_slice(&[product])));
            }
        }
        Ok(None)
    })
}

fn pays(graph: &Graph, uses: &Uses, matrix: Value, options: &SessionOptions) -> Result<bool> {
    let (info, Some(parts)) = (&graph[matrix].info, sparse::parts(graph, matrix)) else {
        return Ok(false);
    };
    // Any other reader would need a dense copy beside the sparse one.
    let only_multiplied = |value| {
        let multiplies = |id: &NodeId| graph[*id].op_as::<MatMul>().is_some();
        let joins = |id: &NodeId| graph[*id].outputs[0] == matrix;
        !uses.is_returned(value) && uses.readers(value).iter().all(|id| multiplies(id) || joins(id))
    };
    if !matches!(info.dtype(), DType::F32 | DType::F16 | DType::BF16)
        || info.len() < LEAST_ELEMENTS
        || !parts.iter().map(|part| part.0).chain([matrix]).all(only_multiplied)
    {
        return Ok(false);
    }
    let mut stored = 0;
    for (_, data) in parts {
        if data.blocks().is_some() {
            return Ok(false);
        }
        // A matrix of nothing but zeros is waiting to be written.
        match data.nonzeros_if_few()? {
            None | Some(0) => return Ok(false),
            Some(count) => stored += count,
        }
    }
    let sides = [info.shape()[0], info.shape()[1]].map(|side| side as f64);
    // A level and its index take 24 bits. A dense product of bytes is also the faster one to beat.
    let (bits, gain) = match options.weights {
        None => (usize::MAX, 1.0),
        Some(WeightType::Int8) => (9, BYTES_GAIN),
        Some(WeightType::Int4) => (5, BYTES_GAIN),
    };
    if 24 * stored > bits.saturating_mul(info.len()) {
        return Ok(false);
    }
    Ok([FEW_ROWS, TYPICAL_ROWS].into_iter().all(|rows| {
        let [dense, sparse] = cycles(&options.target, sides, stored as f64, rows);
        sparse * gain < dense
    }))
}

/// One core's cycles for a dense and for a sparse product, at the rates that their planners use.
/// The sparse one also turns the activations round on their way in and out.
fn cycles(target: &Target, [inner, columns]: [f64; 2], stored: f64, rows: usize) -> [f64; 2] {
    const FETCH_EACH: f64 = 1.0 / 3.0;
    const TURN_EACH: f64 = 1.5;
    let lanes = target.simd().lanes();
    let (vectors, panels, rows) = (rows.div_ceil(lanes), rows.div_ceil(64), rows as f64);
    let dense = inner * columns * (rows / (2 * lanes) as f64 + FETCH_EACH);
    let multiply = stored * (2.0 * panels as f64 + 0.6 * vectors as f64);
    [dense, multiply + TURN_EACH * rows * (inner + columns)]
}
