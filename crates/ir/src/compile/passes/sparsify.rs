//! Marks the products whose weights have enough zeros to be multiplied as sparse matrices.
//!
//! A weight is stored once for every shape that is compiled, so the choice reads the weight alone.

use tilegraph::{DType, Target};

use crate::graph::{NodeId, Uses, Values};
use crate::ops::matmul::MatMul;
use crate::ops::sparse::{self, TYPICAL_ROWS};
use crate::{Graph, Result, SessionOptions, Value};

/// Smaller matrices stay in the nearest caches, where a dense product is quick anyway.
const LEAST_ELEMENTS: usize = 1 << 14;
/// The sparse product must win for this few rows of activations too.
const FEW_ROWS: usize = 8;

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
            if is_one_matrix && pays(graph, &uses, inputs[side], &options.target)? {
                let product = b.apply_one(MatMul { sparse: Some(side), ..op }, &inputs)?;
                return Ok(Some(Values::from_slice(&[product])));
            }
        }
        Ok(None)
    })
}

fn pays(graph: &Graph, uses: &Uses, matrix: Value, target: &Target) -> Result<bool> {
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
        // A matrix of nothing but zeros is waiting to be written.
        match data.nonzeros_if_few()? {
            None | Some(0) => return Ok(false),
            Some(count) => stored += count,
        }
    }
    let sides = [info.shape()[0], info.shape()[1]].map(|side| side as f64);
    Ok([FEW_ROWS, TYPICAL_ROWS].into_iter().all(|rows| {
        let [dense, sparse] = cycles(target, sides, stored as f64, rows);
        sparse < dense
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
